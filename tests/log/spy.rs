//! A wrapper around the real file system that records I/O, and can refuse direct I/O.

use std::any::Any;
use std::ffi::OsString;
use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

use pagewal::vfs::{Blocks, File, OpenMode, OsVfs, SyncKind, Vfs};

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

    fn note(&self, path: &Path, op: Op) {
        let call = Call { thread: thread::current().id(), path: path.to_owned(), op };
        self.0.lock().unwrap().calls.push(call);
    }

    fn refusal(&self) -> Option<Refusal> {
        self.0.lock().unwrap().refusal
    }

    fn admit(&self, mode: OpenMode, place: Refusal) -> io::Result<()> {
        if mode.direct && self.refusal() == Some(place) {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        Ok(())
    }
}

impl Vfs for Spy {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn File>> {
        self.note(path, Op::Other("open"));
        self.admit(mode, Refusal::AtOpen)?;
        let file = OsVfs.open(path, mode)?;
        Ok(Box::new(SpyFile { spy: self.clone(), file, path: path.to_owned(), mode }))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        self.note(dir, Op::Other("list"));
        OsVfs.list(dir)
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        self.note(dir, Op::Other("create_dir"));
        OsVfs.create_dir(dir)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.note(from, Op::Other("rename"));
        OsVfs.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.note(path, Op::Other("remove"));
        OsVfs.remove(path)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.note(dir, Op::Other("sync_dir"));
        OsVfs.sync_dir(dir)
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        self.note(path, Op::Other("lock"));
        OsVfs.lock(path)
    }

    fn blocks(&self, path: &Path) -> io::Result<Blocks> {
        let mut blocks = OsVfs.blocks(path)?;
        match self.refusal() {
            Some(Refusal::UpFront) => blocks = Blocks::new(blocks.physical, None),
            Some(Refusal::HugeSector) => blocks.direct = Some(1 << 20),
            _ => {}
        }
        Ok(blocks)
    }
}

struct SpyFile {
    spy: Spy,
    file: Box<dyn File>,
    path: PathBuf,
    mode: OpenMode,
}

impl File for SpyFile {
    fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        self.spy.note(&self.path, Op::Other("read"));
        self.spy.admit(self.mode, Refusal::AtRead)?;
        self.file.read_at(buf, offset)
    }

    fn write_at(&self, bufs: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        let filled = bufs.iter().filter(|buf| !buf.is_empty());
        let slices = filled.map(|buf| (buf.as_ptr().addr(), buf.len())).collect();
        self.spy.note(&self.path, Op::Write(Write { mode: self.mode, offset, slices }));
        self.spy.admit(self.mode, Refusal::AtWrite)?;
        self.file.write_at(bufs, offset)
    }

    fn size(&self) -> io::Result<u64> {
        self.spy.note(&self.path, Op::Other("size"));
        self.file.size()
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        self.spy.note(&self.path, Op::Other("allocate"));
        self.file.allocate(size)
    }

    fn sync(&self, kind: SyncKind) -> io::Result<()> {
        self.spy.note(&self.path, Op::Sync(kind));
        self.file.sync(kind)
    }
}
