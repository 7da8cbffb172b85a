//! The real file system. What differs between systems is in one file for each.

#[cfg(not(target_os = "linux"))]
compile_error!("pagewal runs only on Linux");

#[path = "linux.rs"]
mod platform;

use std::any::Any;
use std::ffi::OsString;
use std::fs;
use std::io::{self, IoSlice};
use std::path::Path;

pub(super) use platform::prefer_huge_pages;

use super::{Blocks, File, OpenMode, SyncKind, Vfs};

/// The operating system's file system: the default [`Vfs`].
#[derive(Clone, Copy, Debug, Default)]
pub struct OsVfs;

impl Vfs for OsVfs {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn File>> {
        let mut options = fs::OpenOptions::new();
        options.read(true).write(mode.write).create(mode.create);
        let file = platform::open(options, path, mode)?;
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        Ok(Box::new(OsFile(file)))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name())).collect()
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        fs::create_dir(dir)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        platform::sync_dir(dir)
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        let file =
            fs::File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        file.try_lock()?;
        Ok(Box::new(Lock(file)))
    }

    fn blocks(&self, path: &Path) -> io::Result<Blocks> {
        platform::blocks(path)
    }
}

struct Lock(fs::File);

impl Drop for Lock {
    /// Closing alone would leave it locked while a child that is being spawned shares the file.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

struct OsFile(fs::File);

impl File for OsFile {
    fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        platform::read_at(&self.0, buf, offset)
    }

    fn write_at(&self, bufs: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        platform::write_at(&self.0, bufs, offset)
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        uninterrupted(|| platform::allocate(&self.0, size))
    }

    fn sync(&self, kind: SyncKind) -> io::Result<()> {
        uninterrupted(|| platform::sync(&self.0, kind))
    }
}

/// A call that a signal interrupted has not failed, so this retries nothing that has.
fn uninterrupted(call: impl Fn() -> io::Result<()>) -> io::Result<()> {
    loop {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}
