//! A model of a network volume: any write takes the same time however many are in flight, and is
//! durable when it returns, so a sync adds nothing. It has no limit on bandwidth or on requests.
//!
//! The bytes go to the page cache and are never synced, which keeps the real disk out of the times.

use std::any::Any;
use std::ffi::OsString;
use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use pagewal::vfs::{Blocks, File, Identity, OpenMode, OsVfs, Runtime, SyncKind, Vfs};

pub const WRITE_TIME: Duration = Duration::from_millis(2);

#[derive(Debug)]
pub struct Volume(Box<dyn Vfs>);

impl Volume {
    pub fn new() -> Volume {
        Volume(Box::new(OsVfs))
    }
}

impl Vfs for Volume {
    fn open(&self, path: &Path, mut mode: OpenMode) -> io::Result<Box<dyn File>> {
        (mode.direct, mode.write_through) = (false, None);
        Ok(Box::new(RemoteFile(self.0.open(path, mode)?)))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        self.0.list(dir)
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        self.0.create_dir(dir)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.0.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.0.remove(path)
    }

    fn sync_dir(&self, _dir: &Path) -> io::Result<()> {
        Ok(())
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        self.0.lock(path)
    }

    fn blocks(&self, path: &Path) -> io::Result<Blocks> {
        self.0.blocks(path)
    }

    fn absolute(&self, path: &Path) -> io::Result<PathBuf> {
        self.0.absolute(path)
    }

    fn open_dir(&self, dir: &Path) -> io::Result<Box<dyn Vfs>> {
        Ok(Box::new(Volume(self.0.open_dir(dir)?)))
    }

    fn identify(&self, path: &Path) -> io::Result<Identity> {
        self.0.identify(path)
    }

    fn runtime(&self) -> Runtime {
        self.0.runtime()
    }
}

struct RemoteFile(Box<dyn File>);

impl File for RemoteFile {
    fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        self.0.read_at(buf, offset)
    }

    fn write_at(&self, bufs: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        let began = Instant::now();
        let written = self.0.write_at(bufs, offset);
        thread::sleep(WRITE_TIME.saturating_sub(began.elapsed()));
        written
    }

    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        self.0.allocate(size)
    }

    fn sync(&self, _kind: SyncKind) -> io::Result<()> {
        Ok(())
    }

    fn identify(&self) -> io::Result<Identity> {
        self.0.identify()
    }

    fn own_blocks(&self) -> io::Result<()> {
        self.0.own_blocks()
    }
}
