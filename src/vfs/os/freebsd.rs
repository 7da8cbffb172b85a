//! FreeBSD 13 or later. Its `fdatasync` may skip what leads to new blocks, so it is enough only
//! because every segment gets all its blocks, and an `fsync`, before it is used.

use std::fs::{File, OpenOptions};
use std::io::{self, IoSlice};
use std::ops::Range;
use std::path::Path;

use rustix::fs::FallocateFlags;

use super::rules::{Platform, SyncCall};
use super::unix::{memory_page, open_with, write_through_flag};
pub use super::unix::{open_dir, read_at, write_at};
use crate::vfs::{Blocks, OpenMode};

pub const PLATFORM: Platform = Platform::FreeBsd;

pub fn open(options: OpenOptions, path: &Path, mode: OpenMode) -> io::Result<File> {
    let direct = if mode.direct { libc::O_DIRECT } else { 0 };
    open_with(options, path, write_through_flag(mode) | direct)
}

pub fn write_vectored_at(file: &File, bufs: &[IoSlice<'_>], at: u64) -> Option<io::Result<usize>> {
    Some(rustix::io::pwritev(file, bufs, at).map_err(Into::into))
}

/// `posix_fallocate`.
pub fn allocate(file: &File, growth: Range<u64>) -> io::Result<()> {
    Ok(rustix::fs::fallocate(file, FallocateFlags::empty(), 0, growth.end)?)
}

pub fn has_data_sync(_: &File) -> bool {
    true
}

pub fn sync(file: &File, call: SyncCall) -> io::Result<()> {
    match call {
        SyncCall::Fdatasync => Ok(rustix::fs::fdatasync(file)?),
        SyncCall::Fsync => Ok(rustix::fs::fsync(file)?),
        _ => Err(io::ErrorKind::Unsupported.into()),
    }
}

pub fn blocks(path: &Path) -> io::Result<Blocks> {
    Ok(PLATFORM.blocks(memory_page(), None, Some(rustix::fs::statfs(path)?.f_iosize)))
}
