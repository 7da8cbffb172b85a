//! The real file system. Each system's calls are in a file of its own, and what decides between
//! calls is in `rules`, which runs anywhere.

mod handle;
mod lock;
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

use handle::Handle;
use lock::{Lock, Sharing};
use parking_lot::Mutex;
pub(crate) use rules::Platform;
pub(crate) use system::PLATFORM;
#[cfg(target_os = "linux")]
pub(super) use system::{prefer_huge_pages, set_inherited};

pub(crate) use self::family::is_out_of_descriptors;
pub(super) use self::family::memory_page;
use self::family::{Base, CWD};
#[cfg(windows)]
use self::system as family;
#[cfg(any(target_os = "linux", target_os = "freebsd"))]
use self::system::own_blocks;
#[cfg(unix)]
use self::unix as family;
use super::{AlignedBuf, Blocks, File, Identity, OpenMode, SyncKind, Vfs};

/// The operating system's file system: the default [`Vfs`].
#[derive(Clone, Copy, Debug, Default)]
pub struct OsVfs;

#[cfg(not(target_os = "linux"))]
pub(super) fn prefer_huge_pages(_: &mut [u8]) {}

#[cfg(not(target_os = "linux"))]
pub(super) fn set_inherited(_: &mut [u8], _: bool) -> bool {
    false
}

#[cfg(not(any(target_os = "linux", target_os = "freebsd")))]
fn own_blocks(_: &fs::File, _: u64) -> io::Result<()> {
    Ok(())
}

/// For a call on a name, which another program may be holding for a moment.
fn patiently<T>(call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    PLATFORM.patiently(thread::sleep, call)
}

/// A path, and the directory that it starts from.
#[derive(Clone, Copy)]
struct At<'a>(Base<'a>, &'a Path);

impl At<'_> {
    fn open(self, mode: OpenMode) -> io::Result<Box<dyn File>> {
        let file = patiently(|| system::open(self.0, self.1, mode))?;
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let has_data_sync = mode.write && system::has_data_sync(&file);
        Ok(Box::new(OsFile { file, has_data_sync, joined: Mutex::default() }))
    }

    fn list(self) -> io::Result<Vec<OsString>> {
        family::list(self.0, self.1)
    }

    fn create_dir(self) -> io::Result<()> {
        family::create_dir(self.0, self.1)
    }

    fn rename(self, to: At<'_>) -> io::Result<()> {
        patiently(|| family::rename((self.0, self.1), (to.0, to.1)))
    }

    fn remove(self) -> io::Result<()> {
        let At(base, path) = self;
        let Some(aside) = PLATFORM.name_for_removal(path) else {
            return family::remove(base, path);
        };
        // A new name can need space, and a full disk is when a removal matters most.
        match self.rename(At(base, &aside)) {
            Err(error) if error.kind() == io::ErrorKind::StorageFull => {
                return family::remove(base, path);
            }
            renamed => renamed?,
        }
        patiently(|| family::remove(base, &aside))
            .inspect_err(|_| _ = family::rename((base, &aside), (base, path)))
    }

    /// `held` is the directory, if that is open already.
    fn sync_dir(self, held: Option<&fs::File>) -> io::Result<()> {
        family::with_dir(self.0, self.1, held, |dir| {
            PLATFORM.sync(SyncKind::Full, false, |call| system::sync(dir, call))
        })
    }

    fn identify(self) -> io::Result<Identity> {
        family::identify(self.0, self.1)
    }
}

impl Vfs for OsVfs {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn File>> {
        At(CWD, path).open(mode)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        At(CWD, dir).list()
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        At(CWD, dir).create_dir()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        At(CWD, from).rename(At(CWD, to))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        At(CWD, path).remove()
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        At(CWD, dir).sync_dir(None)
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        Ok(Box::new(Lock::file(At(CWD, path), Sharing::Exclusive)?))
    }

    fn blocks(&self, path: &Path) -> io::Result<Blocks> {
        system::blocks(path)
    }

    fn open_dir(&self, dir: &Path) -> io::Result<Box<dyn Vfs>> {
        Handle::open(At(CWD, dir), dir)
    }

    fn identify(&self, path: &Path) -> io::Result<Identity> {
        At(CWD, path).identify()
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
        family::read_at(&self.file, buf, offset).map_err(|error| PLATFORM.classify(error))
    }

    fn write_at(&self, bufs: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        let written = system::write_vectored_at(&self.file, bufs, offset).unwrap_or_else(|| {
            family::write_at(&self.file, rules::join(bufs, &mut self.joined.lock()), offset)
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

    fn identify(&self) -> io::Result<Identity> {
        family::identify_open(&self.file)
    }

    fn own_blocks(&self) -> io::Result<()> {
        own_blocks(&self.file, self.size()?)
    }
}
