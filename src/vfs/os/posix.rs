//! Any other Unix: plain writes and `fsync`.

use std::fs::File;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::path::Path;

use super::rules::{Platform, SyncCall, caveat};
use super::unix::{Base, memory_page, open_with};
use crate::vfs::{Blocks, OpenMode};

pub const PLATFORM: Platform = Platform::Posix;

pub fn open(base: Base<'_>, path: &Path, mode: OpenMode) -> io::Result<File> {
    if mode.direct {
        return Err(io::ErrorKind::Unsupported.into());
    }
    open_with(base, path, mode, mode.write_through.map_or(0, |_| libc::O_SYNC))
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
    let caveat = caveat(std::env::consts::OS, "");
    path.metadata().map(|_| Blocks { caveat, ..PLATFORM.blocks(memory_page(), None, None) })
}
