//! Records the I/O on the real file system, and can refuse direct I/O.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

use pagewal::vfs::{Blocks, OpenMode, SyncKind};

use crate::tap::{self, Tap};

#[derive(Clone, Debug)]
pub struct Call {
    pub thread: ThreadId,
    pub path: PathBuf,
    pub op: Op,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    Write(Write),
    Sync(SyncKind),
    Other(&'static str),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub mode: OpenMode,
    pub offset: u64,
    /// The address and length of each slice that is not empty.
    pub slices: Vec<(usize, usize)>,
}

impl Write {
    #[allow(clippy::len_without_is_empty, reason = "no write is empty")]
    pub fn len(&self) -> usize {
        self.slices.iter().map(|&(_, len)| len).sum()
    }

    pub fn is_aligned_to(&self, block: usize) -> bool {
        self.offset.is_multiple_of(block as u64)
            && self.slices.iter().all(|(address, len)| (address | len).is_multiple_of(block))
    }
}

/// Where direct I/O is turned down.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    /// The file system says that it has none.
    UpFront,
    /// It needs an alignment larger than any page.
    HugeSector,
    AtOpen,
    AtWrite,
    AtRead,
}

#[derive(Debug, Default)]
struct State {
    calls: Vec<Call>,
    refusal: Option<Refusal>,
}

/// Clones share their record.
#[derive(Clone, Debug, Default)]
pub struct Spy(Arc<Mutex<State>>);

impl Spy {
    /// The file system that reports to it.
    pub fn vfs(&self) -> Tap {
        let spy = self.clone();
        Tap::new(move |path, call| spy.see(path, call))
    }

    pub fn refuse(&self, refusal: Refusal) {
        self.0.lock().unwrap().refusal = Some(refusal);
    }

    /// The calls that any thread made while `work` ran.
    pub fn calls_during<T>(&self, work: impl FnOnce() -> T) -> Vec<Call> {
        self.0.lock().unwrap().calls.clear();
        work();
        std::mem::take(&mut self.0.lock().unwrap().calls)
    }

    /// What `work` did on this thread. Segments are prepared on another at any time.
    pub fn ops_of<T>(&self, work: impl FnOnce() -> T) -> Vec<Op> {
        let calls = self.calls_during(work).into_iter();
        calls.filter(|call| call.thread == thread::current().id()).map(|call| call.op).collect()
    }

    fn see(&self, path: &Path, call: tap::Call<'_>) -> io::Result<()> {
        use tap::Call::*;
        let mut state = self.0.lock().unwrap();
        let (op, refusable) = match call {
            Open(mode) => (Op::Other("open"), Some((*mode, Refusal::AtOpen))),
            Read { mode, .. } => (Op::Other("read"), Some((mode, Refusal::AtRead))),
            Write { mode, offset, bufs, .. } => {
                let filled = bufs.iter().filter(|buf| !buf.is_empty());
                let slices = filled.map(|buf| (buf.as_ptr().addr(), buf.len())).collect();
                (Op::Write(self::Write { mode, offset, slices }), Some((mode, Refusal::AtWrite)))
            }
            Sync(kind) => (Op::Sync(kind), None),
            WillRead(_) => return Ok(()),
            List => (Op::Other("list"), None),
            CreateDir => (Op::Other("create_dir"), None),
            Rename => (Op::Other("rename"), None),
            Remove => (Op::Other("remove"), None),
            SyncDir => (Op::Other("sync_dir"), None),
            Lock => (Op::Other("lock"), None),
            Size => (Op::Other("size"), None),
            Allocate => (Op::Other("allocate"), None),
            Close => return Ok(()),
            Blocks(blocks) => {
                match state.refusal {
                    Some(Refusal::UpFront) => *blocks = self::Blocks::new(blocks.physical, None),
                    Some(Refusal::HugeSector) => blocks.direct = Some(1 << 20),
                    _ => {}
                }
                return Ok(());
            }
        };
        state.calls.push(Call { thread: thread::current().id(), path: path.to_owned(), op });
        match refusable {
            Some((mode, place)) if mode.direct && state.refusal == Some(place) => {
                Err(io::ErrorKind::InvalidInput.into())
            }
            _ => Ok(()),
        }
    }
}
