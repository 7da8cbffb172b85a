//! Any other Unix: plain writes and `fsync`.

use std::fs::{File, OpenOptions};
use std::io::{self, IoSlice};
use std::ops::Range;
use std::path::Path;

use super::rules::{Platform, SyncCall};
use super::unix::{memory_page, open_with};
pub use super::unix::{open_dir, read_at, write_at};
use crate::vfs::{Blocks, OpenMode};

pub const PLATFORM: Platform = Platform::Posix;

pub fn open(options: OpenOptions, path: &Path, mode: OpenMode) -> io::Result<File> {
    if mode.direct {
        return Err(io::ErrorKind::Unsupported.into());
    }
    open_with(options, path, mode.write_through.map_or(0, |_| libc::O_SYNC))
}

pub fn write_vectored_at(_: &File, _: &[IoSlice<'_>], _: u64) -> Option<io::Result<usize>> {
    None
}

pub fn allocate(_: &File, _: Range<u64>) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn has_data_sync(_: &File) -> bool {
    false
}

pub fn sync(file: &File, call: SyncCall) -> io::Result<()> {
    match call {
        SyncCall::Fsync => Ok(rustix::fs::fsync(file)?),
        _ => Err(io::ErrorKind::Unsupported.into()),
    }
}

pub fn blocks(path: &Path) -> io::Result<Blocks> {
    path.metadata().map(|_| PLATFORM.blocks(memory_page(), None, None))
}
