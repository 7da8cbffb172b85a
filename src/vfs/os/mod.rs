//! The real file system. Each system's calls are in a file of its own, and what decides between
//! calls is in `rules`, which runs anywhere.

mod rules;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_vendor = "apple", path = "apple.rs")]
#[cfg_attr(target_os = "freebsd", path = "freebsd.rs")]
#[cfg_attr(windows, path = "windows.rs")]
#[cfg_attr(
    all(unix, not(any(target_os = "linux", target_vendor = "apple", target_os = "freebsd"))),
    path = "posix.rs"
)]
mod system;
#[cfg(unix)]
mod unix;

use std::any::Any;
use std::ffi::OsString;
use std::io::{self, IoSlice};
use std::path::Path;
use std::{fs, thread};

use parking_lot::Mutex;
pub(crate) use rules::Platform;
pub(crate) use system::PLATFORM;
#[cfg(target_os = "linux")]
pub(super) use system::prefer_huge_pages;

use super::{AlignedBuf, Blocks, File, OpenMode, SyncKind, Vfs};

/// The operating system's file system: the default [`Vfs`].
#[derive(Clone, Copy, Debug, Default)]
pub struct OsVfs;

#[cfg(not(target_os = "linux"))]
pub(super) fn prefer_huge_pages(_: &mut [u8]) {}

/// For a call on a name, which another program may be holding for a moment.
fn patiently<T>(call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    PLATFORM.patiently(thread::sleep, call)
}

impl Vfs for OsVfs {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn File>> {
        let mut options = fs::OpenOptions::new();
        options.read(true).write(mode.write).create(mode.create);
        let file = patiently(|| system::open(options.clone(), path, mode))?;
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let has_data_sync = mode.write && system::has_data_sync(&file);
        Ok(Box::new(OsFile { file, has_data_sync, joined: Mutex::default() }))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        let entries = fs::read_dir(dir).map_err(|error| {
            // Windows has several errors for this, and one of them is "not found".
            let is_in_file = dir.ancestors().any(Path::is_file);
            if is_in_file { io::ErrorKind::NotADirectory.into() } else { error }
        })?;
        entries.map(|entry| Ok(entry?.file_name())).collect()
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        fs::create_dir(dir)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        patiently(|| fs::rename(from, to))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let Some(aside) = PLATFORM.name_for_removal(path) else { return fs::remove_file(path) };
        // A new name can need space, and a full disk is when a removal matters most.
        match self.rename(path, &aside) {
            Err(error) if error.kind() == io::ErrorKind::StorageFull => {
                return fs::remove_file(path);
            }
            renamed => renamed?,
        }
        patiently(|| fs::remove_file(&aside)).inspect_err(|_| _ = fs::rename(&aside, path))
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        // The log's parent may well be denied, and for good.
        let dir = patiently(|| match system::open_dir(dir) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(Err(error)),
            opened => opened.map(Ok),
        })??;
        PLATFORM.sync(SyncKind::Full, false, |call| system::sync(&dir, call))
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        let mut options = fs::OpenOptions::new();
        options.read(true).write(true).create(true).truncate(false);
        let file = patiently(|| options.open(path))?;
        patiently(|| Ok(file.try_lock()?))?;
        Ok(Box::new(Lock(file)))
    }

    fn blocks(&self, path: &Path) -> io::Result<Blocks> {
        system::blocks(path)
    }
}

struct Lock(fs::File);

impl Drop for Lock {
    /// Closing alone would leave it locked while a child that is being spawned shares the file, and
    /// on Windows for a while afterwards.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

struct OsFile {
    file: fs::File,
    has_data_sync: bool,
    /// Where slices are joined, on a system with no vectored write.
    joined: Mutex<AlignedBuf>,
}

impl File for OsFile {
    fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        system::read_at(&self.file, buf, offset).map_err(|error| PLATFORM.classify(error))
    }

    fn write_at(&self, bufs: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        let written = system::write_vectored_at(&self.file, bufs, offset).unwrap_or_else(|| {
            system::write_at(&self.file, rules::join(bufs, &mut self.joined.lock()), offset)
        });
        written.map_err(|error| PLATFORM.classify(error))
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        PLATFORM.allocate(self.size()?..size, |growth| system::allocate(&self.file, growth))
    }

    fn sync(&self, kind: SyncKind) -> io::Result<()> {
        PLATFORM.sync(kind, self.has_data_sync, |call| system::sync(&self.file, call))
    }
}
