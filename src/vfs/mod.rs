//! The seam between the log and its files.
//!
//! [`OsVfs`] is the real file system. Implement [`Vfs`] to put the log somewhere else, or wrap one
//! to observe or disturb its I/O, and pass it to [`Options::vfs`](crate::Options::vfs).

mod buffer;
mod dir;
mod os;
mod pointers;
pub(crate) mod transfer;

use std::any::Any;
use std::ffi::OsString;
use std::fmt::{self, Debug};
use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use buffer::{AlignedBuf, LARGEST_BLOCK};
pub use dir::Dir;
pub(crate) use dir::{IN_USE, is_gone};
pub use os::OsVfs;
pub(crate) use os::{PLATFORM, Platform, is_out_of_descriptors};

use crate::runtime::{Scheduler, Threads};

/// A file system. Every method fails as its system call would.
#[allow(clippy::missing_errors_doc)]
pub trait Vfs: Debug + Send + Sync + 'static {
    /// Opens a file. Direct I/O is refused, here or at any later read or write, with
    /// [`io::ErrorKind::InvalidInput`] or [`io::ErrorKind::Unsupported`].
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn File>>;

    /// The names in a directory, in any order.
    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>>;

    /// Creates one directory, whose parent exists.
    fn create_dir(&self, dir: &Path) -> io::Result<()>;

    /// Renames a file atomically within its directory. The log never renames onto an open file.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Removes a file.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Makes the names in a directory durable.
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;

    /// Creates the file if need be, and locks it until the result is dropped or the process dies.
    /// Fails with [`io::ErrorKind::WouldBlock`] if it is locked, even by this process.
    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>>;

    /// The block sizes of the device that holds an existing file or directory.
    fn blocks(&self, path: &Path) -> io::Result<Blocks>;

    /// A form of `path` that does not depend on the process's working directory.
    fn absolute(&self, path: &Path) -> io::Result<PathBuf> {
        std::path::absolute(path)
    }

    /// Opens a directory as a handle: a file system in which `dir`, and every path below it, means
    /// this very directory, whatever becomes of its name. By default that is
    /// [`io::ErrorKind::Unsupported`], and the log then goes by names alone: it does not notice
    /// when its files are moved, deleted or linked.
    ///
    /// A handle must have [`identify`](Self::identify), as must the file system that gave it. Its
    /// [`lock`](Self::lock) of `dir` locks the directory itself. Its locks, when dropped in a
    /// forked child, must leave the parent's in force. A wrapper should wrap the handle too.
    fn open_dir(&self, dir: &Path) -> io::Result<Box<dyn Vfs>> {
        let _ = dir;
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Tells which file or directory a path leads to. By default that is
    /// [`io::ErrorKind::Unsupported`].
    fn identify(&self, path: &Path) -> io::Result<Identity> {
        let _ = path;
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Where a log on this file system gets its clock, randomness and threads. A wrapper should
    /// forward this, or a simulated disk inside it no longer replays its seed.
    fn runtime(&self) -> Runtime {
        Runtime(Arc::new(Threads::new()))
    }
}

/// A clock, randomness and threads, real or simulated. It can only be passed on: see [`Vfs::runtime`].
#[derive(Clone)]
pub struct Runtime(pub(crate) Arc<dyn Scheduler>);

impl Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").finish_non_exhaustive()
    }
}

/// An open file. Every method fails as its system call would.
#[allow(clippy::missing_errors_doc)]
pub trait File: Send + Sync {
    /// Reads at `offset`. It may be short; zero means the end of the file.
    fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize>;

    /// Writes the slices back to back at `offset`, in one call if it can. It may be short.
    fn write_at(&self, bufs: &[IoSlice<'_>], offset: u64) -> io::Result<usize>;

    /// The file's size in bytes.
    fn size(&self) -> io::Result<u64>;

    /// Grows the file to `size` bytes and reserves their space. New bytes read as zeros. After
    /// [`io::ErrorKind::Unsupported`] the log writes the zeros itself.
    fn allocate(&self, size: u64) -> io::Result<()>;

    /// Syncs the file, whichever handle wrote to it.
    ///
    /// Several handles to a file are synced at once only with [`Blocks::syncs_beside_writes`].
    fn sync(&self, kind: SyncKind) -> io::Result<()>;

    /// Tells which file this is, as [`Vfs::identify`] would. By default that is
    /// [`io::ErrorKind::Unsupported`].
    fn identify(&self) -> io::Result<Identity> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Gives the file space of its own wherever it has a hole or shares blocks with a copy, so that
    /// overwriting it needs none. Its content and size stay. By default this does nothing.
    fn own_blocks(&self) -> io::Result<()> {
        Ok(())
    }

    /// A hint that these bytes will soon be read through the page cache. It should not wait for them.
    /// By default it does nothing.
    fn will_read(&self, offset: u64, len: u64) {
        let _ = (offset, len);
    }

    /// Has the page cache let go of this file, which has just been synced. After an earlier sync that failed,
    /// it may hold bytes that the disk lacks. By default this does nothing, and a wrapper should forward it.
    fn drop_cache(&self) {}
}

/// Which file or directory something is. See [`Vfs::identify`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Identity {
    /// Differs between any two that exist at once, such as a device and an inode number together.
    pub id: u128,
    /// A file's size in bytes.
    pub size: u64,
    /// Changes when a file is written, such as the time of that. Zero if that is not known.
    pub version: u128,
    /// Whether a file has another name too: it has a second hard link, or the path is a symbolic one.
    pub is_linked: bool,
    /// A file's permission bits, where there are such.
    pub permissions: Option<u32>,
}

impl Identity {
    /// That of a file with a single name and no known version.
    pub fn new(id: u128, size: u64) -> Identity {
        Identity { id, size, version: 0, is_linked: false, permissions: None }
    }
}

/// How to open a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OpenMode {
    /// Allow writing as well as reading.
    pub write: bool,
    /// Create the file if it is missing. An existing file keeps its content.
    pub create: bool,
    /// Bypass the page cache. Addresses, offsets and lengths must then be aligned.
    pub direct: bool,
    /// Sync each write before it returns.
    pub write_through: Option<WriteThrough>,
    /// The Unix permission bits of a file that this creates, before the umask.
    pub permissions: u32,
}

impl OpenMode {
    /// Read an existing file.
    pub const READ: OpenMode = OpenMode {
        write: false,
        create: false,
        direct: false,
        write_through: None,
        permissions: 0o666,
    };
    /// Read and write an existing file.
    pub const WRITE: OpenMode = OpenMode { write: true, ..OpenMode::READ };
    /// Read and write a file, creating it if need be.
    pub const CREATE: OpenMode = OpenMode { create: true, ..OpenMode::WRITE };
}

/// A flag that syncs each write by itself. It does nothing for earlier writes, and on macOS and
/// Windows it may stop at the drive's cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WriteThrough {
    /// `O_DSYNC`, or `FILE_FLAG_WRITE_THROUGH` on Windows.
    Data,
    /// `O_SYNC`. On Windows it is the same as [`Data`](Self::Data).
    DataAndMetadata,
}

/// Which system call a sync is. One that the platform lacks is [`io::ErrorKind::Unsupported`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SyncKind {
    /// The cheapest call that takes overwritten data through the drive's cache: `fdatasync` on
    /// Linux and FreeBSD, a data-only flush on NTFS, and the same as [`Full`](Self::Full) elsewhere.
    Data,
    /// The strongest call, which takes data and metadata through the drive's cache: `fsync`,
    /// `F_FULLFSYNC` on macOS, `FlushFileBuffers` on Windows.
    Full,
    /// Plain `fsync`. It differs from [`Full`](Self::Full) on macOS, where it stops at the drive.
    Fsync,
    /// `F_BARRIERFSYNC` on macOS: orders writes, but does not wait for them.
    Ordering,
    /// `sync_file_range` on Linux: starts write-back and waits for it, but flushes nothing.
    Range {
        /// The first byte.
        offset: u64,
        /// How many bytes; zero means to the end of the file.
        len: u64,
    },
}

/// A device's block sizes in bytes, each a power of two, and what it does not promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Blocks {
    /// The most that an interrupted write can damage around itself: the largest of the physical
    /// sector, the file system's block and the operating system's page.
    pub physical: u64,
    /// What direct I/O must be aligned to, or `None` if there is no direct I/O here.
    pub direct: Option<u64>,
    /// Whether a direct read always comes from the device, even when the page is cached.
    pub direct_reads_device: bool,
    /// What a sync fails to do here. See [`IoMode::caveat`](crate::IoMode::caveat).
    pub caveat: Option<&'static str>,
    /// Whether a file may be written and synced through one handle while it is being synced through another,
    /// and a write that was lost then fails the next sync of each. Only so do rounds of commits overlap.
    /// [`new`](Self::new) says no.
    pub syncs_beside_writes: bool,
    /// Whether `physical` is owed to the file system's block alone.
    pub(crate) has_large_block: bool,
}

impl Blocks {
    /// The sizes of a device whose direct reads, if it has any, bypass the cache.
    pub fn new(physical: u64, direct: Option<u64>) -> Blocks {
        let direct_reads_device = direct.is_some();
        Blocks {
            physical,
            direct,
            direct_reads_device,
            caveat: None,
            has_large_block: false,
            syncs_beside_writes: false,
        }
    }

    /// Those that suit two devices which are written alike.
    pub(crate) fn common(self, other: Blocks) -> Blocks {
        let larger = if other.physical > self.physical { other } else { self };
        Blocks {
            direct: self.direct.zip(other.direct).map(|(own, other)| own.max(other)),
            direct_reads_device: self.direct_reads_device && other.direct_reads_device,
            caveat: self.caveat.or(other.caveat),
            syncs_beside_writes: self.syncs_beside_writes && other.syncs_beside_writes,
            ..larger
        }
    }
}
