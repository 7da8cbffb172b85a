//! What every Unix does alike. Each call on a name starts from a directory, or from [`CWD`].

#![allow(unsafe_code)]

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

pub use rustix::fs::CWD;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::{Errno, retry_on_intr};

use crate::vfs::{Identity, OpenMode};

pub type Base<'a> = BorrowedFd<'a>;

/// Where to start from to reach `path`, which is `rest` within the open directory `dir`.
pub fn within<'a>(dir: &'a File, _path: &'a Path, rest: &'a Path) -> (Base<'a>, &'a Path) {
    (dir.as_fd(), if rest.as_os_str().is_empty() { Path::new(".") } else { rest })
}

fn open_at(
    base: Base<'_>,
    path: &Path,
    flags: OFlags,
    permissions: u32,
) -> rustix::io::Result<File> {
    let permissions = Mode::from_bits_truncate(permissions as _);
    let open = || rustix::fs::openat(base, path, flags | OFlags::CLOEXEC, permissions);
    retry_on_intr(open).map(File::from)
}

pub fn open_with(
    base: Base<'_>,
    path: &Path,
    mode: OpenMode,
    flags: libc::c_int,
) -> io::Result<File> {
    let mut flags = OFlags::from_bits_retain(flags as _);
    flags |= if mode.write { OFlags::RDWR } else { OFlags::RDONLY };
    flags.set(OFlags::CREATE, mode.create);
    // Without `O_NONBLOCK`, opening a FIFO in a segment's place could hang. With the flag, opening
    // a file on which another process has a lease fails, so open it again without the flag, which
    // waits for the lease to end.
    match open_at(base, path, flags | OFlags::NONBLOCK, mode.permissions) {
        Err(Errno::WOULDBLOCK) => Ok(open_at(base, path, flags, mode.permissions)?),
        opened => Ok(opened?),
    }
}

/// From libc, because rustix's `OFlags::DSYNC` is `O_SYNC` on Linux.
#[cfg(any(target_os = "linux", target_vendor = "apple", target_os = "freebsd"))]
pub fn write_through_flag(mode: OpenMode) -> libc::c_int {
    match mode.write_through {
        None => 0,
        Some(crate::vfs::WriteThrough::Data) => libc::O_DSYNC,
        Some(crate::vfs::WriteThrough::DataAndMetadata) => libc::O_SYNC,
    }
}

pub fn open_lock(base: Base<'_>, path: &Path) -> io::Result<File> {
    open_with(base, path, OpenMode::CREATE, 0)
}

/// Opens a directory to start from.
pub fn hold_dir(base: Base<'_>, dir: &Path) -> io::Result<File> {
    Ok(open_at(base, dir, OFlags::RDONLY | OFlags::DIRECTORY, 0)?)
}

/// Calls `sync` on the open directory. `held` is used if given, so that no new descriptor is
/// needed.
pub fn with_dir(
    base: Base<'_>,
    dir: &Path,
    held: Option<&File>,
    sync: impl Fn(&File) -> io::Result<()>,
) -> io::Result<()> {
    held.map_or_else(|| sync(&hold_dir(base, dir)?), &sync)
}

pub fn list(base: Base<'_>, dir: &Path) -> io::Result<Vec<OsString>> {
    let mut names = Vec::new();
    for entry in rustix::fs::Dir::new(hold_dir(base, dir)?)? {
        names.push(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned());
    }
    names.retain(|name| name != "." && name != "..");
    Ok(names)
}

pub fn create_dir(base: Base<'_>, dir: &Path) -> io::Result<()> {
    Ok(rustix::fs::mkdirat(base, dir, Mode::from(0o777))?)
}

pub fn rename(from: (Base<'_>, &Path), to: (Base<'_>, &Path)) -> io::Result<()> {
    Ok(rustix::fs::renameat(from.0, from.1, to.0, to.1)?)
}

pub fn remove(base: Base<'_>, path: &Path) -> io::Result<()> {
    Ok(rustix::fs::unlinkat(base, path, AtFlags::empty())?)
}

pub fn identify(base: Base<'_>, path: &Path) -> io::Result<Identity> {
    let own = rustix::fs::statat(base, path, AtFlags::SYMLINK_NOFOLLOW)?;
    if FileType::from_raw_mode(own.st_mode) != FileType::Symlink {
        return Ok(identity_of(&own));
    }
    let target = rustix::fs::statat(base, path, AtFlags::empty())?;
    Ok(Identity { is_linked: true, ..identity_of(&target) })
}

pub fn identify_open(file: &File) -> io::Result<Identity> {
    Ok(identity_of(&rustix::fs::fstat(file)?))
}

#[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
fn identity_of(stat: &Stat) -> Identity {
    let join = |high: u64, low: u64| u128::from(high) << 64 | u128::from(low);
    Identity {
        id: join(stat.st_dev as u64, stat.st_ino as u64),
        size: stat.st_size as u64,
        // `ctime` rather than `mtime`, which `cp -p` sets back.
        version: join(stat.st_ctime as u64, stat.st_ctime_nsec as u64),
        is_linked: stat.st_nlink > 1,
        permissions: Some(stat.st_mode as u32 & 0o777),
    }
}

pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

pub fn read_at(file: &File, buf: &mut [u8], offset: u64) -> io::Result<usize> {
    file.read_at(buf, offset)
}

pub fn write_at(file: &File, buf: &[u8], offset: u64) -> io::Result<usize> {
    file.write_at(buf, offset)
}

/// From libc, because rustix reads `/proc` for it before Linux 6.4, and panics if it cannot.
pub fn memory_page() -> u64 {
    // SAFETY: the call takes no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) }.max(4096) as u64
}
