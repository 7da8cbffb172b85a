//! The timed work of `test-sync`: writes and syncs at the start of one scratch file.

use std::io::{self, IoSlice};
use std::path::Path;
use std::time::{Duration, Instant};

use pagewal::sync::{Method, SyncMethod};
use pagewal::vfs::{Blocks, File, OpenMode, OsVfs, SyncKind, Vfs};
use tempfile::TempPath;

pub const PAGE: usize = 8 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    /// This many writes of this size, then one sync.
    OneSync(usize, usize),
    /// The same, with a sync after each.
    EachSynced(usize, usize),
    /// Open, write, sync, close, open, close.
    SyncBeforeReopen,
    /// Open, write, close, open, sync, close.
    SyncAfterReopen,
}

pub struct Probe {
    path: TempPath,
    /// What direct I/O must be aligned to.
    unit: Option<u64>,
    pub caveat: Option<&'static str>,
    memory: Vec<u8>,
}

fn check_interrupted() -> io::Result<()> {
    crate::interrupt::check().map_err(|_| io::ErrorKind::Interrupted.into())
}

fn write(file: &dyn File, data: &[u8], offset: u64) -> io::Result<()> {
    let is_whole = file.write_at(&[IoSlice::new(data)], offset)? == data.len();
    if is_whole { Ok(()) } else { Err(io::Error::other("a write was short; the disk may be full")) }
}

impl Probe {
    /// The file is written in full and synced, as a segment is before it is used.
    pub fn create(dir: &Path, size: u64) -> io::Result<Probe> {
        let path = tempfile::Builder::new().prefix("pagewal-test-sync-").tempfile_in(dir)?;
        let Blocks { direct: unit, caveat, .. } = OsVfs.blocks(path.path())?;
        let mut probe =
            Probe { path: path.into_temp_path(), unit, caveat, memory: vec![0; 3 * PAGE] };
        fastrand::fill(&mut probe.memory);
        let file = OsVfs.open(&probe.path, OpenMode::WRITE)?;
        for offset in (0..size).step_by(PAGE) {
            check_interrupted()?;
            write(&*file, probe.data(PAGE), offset)?;
        }
        file.sync(SyncKind::Full).map(|()| probe)
    }

    fn data(&self, len: usize) -> &[u8] {
        &self.memory[self.memory.as_ptr().addr().wrapping_neg() % PAGE..][..len]
    }

    /// Repeats `work` for `time`, and tells how often and for how long. `None` if it is refused.
    pub fn run(
        &self,
        (work, method, direct): (Work, Method, bool),
        time: Duration,
    ) -> io::Result<Option<(u64, Duration)>> {
        let size = match work {
            Work::OneSync(_, size) | Work::EachSynced(_, size) => size,
            Work::SyncBeforeReopen | Work::SyncAfterReopen => PAGE,
        };
        if direct && self.unit.is_none_or(|unit| unit > size.min(PAGE) as u64) {
            return Ok(None);
        }
        let mut mode = OpenMode::WRITE;
        (mode.direct, mode.write_through) = (direct, method.write_through());
        let timed = || {
            let file = OsVfs.open(&self.path, mode)?;
            // What an earlier test left unsynced is not this one's to pay for.
            file.sync(SyncKind::Full)?;
            let (started, mut count) = (Instant::now(), 0);
            while count == 0 || started.elapsed() < time {
                check_interrupted()?;
                self.once(&*file, (work, method, mode))?;
                count += 1;
            }
            io::Result::Ok((count, started.elapsed()))
        };
        use io::ErrorKind::{InvalidInput, Unsupported};
        match timed() {
            Err(error) if matches!(error.kind(), InvalidInput | Unsupported) => Ok(None),
            result => result.map(Some),
        }
    }

    fn once(
        &self,
        file: &dyn File,
        (work, method, mode): (Work, Method, OpenMode),
    ) -> io::Result<()> {
        let open = || OsVfs.open(&self.path, mode);
        match work {
            Work::OneSync(count, size) | Work::EachSynced(count, size) => {
                let is_each = matches!(work, Work::EachSynced(..)) || mode.write_through.is_some();
                let (data, size, total) = (self.data(size), size as u64, (count * size) as u64);
                for offset in (0..count as u64).map(|at| at * size) {
                    write(file, data, offset)?;
                    if is_each {
                        method.sync_write(file, offset..offset + size)?;
                    }
                }
                if is_each { Ok(()) } else { method.sync_write(file, 0..total) }
            }
            Work::SyncBeforeReopen => {
                let file = open()?;
                write(&*file, self.data(PAGE), 0)?;
                method.sync_all(&*file)?;
                drop(file);
                open().map(drop)
            }
            Work::SyncAfterReopen => {
                write(&*open()?, self.data(PAGE), 0)?;
                method.sync_all(&*open()?)
            }
        }
    }
}
