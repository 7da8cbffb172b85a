//! FreeBSD 13 or later. Its `fdatasync` may skip the metadata that points to newly allocated
//! blocks. That call is enough only because every segment gets all its blocks, and an `fsync`,
//! before use.

use std::fs::File;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::FallocateFlags;

use super::rules::{Platform, SyncCall, caveat};
use super::unix::{Base, memory_page, open_with, write_through_flag};
use crate::vfs::{Blocks, OpenMode};

pub const PLATFORM: Platform = Platform::FreeBsd;

pub fn open(base: Base<'_>, path: &Path, mode: OpenMode) -> io::Result<File> {
    let direct = if mode.direct { libc::O_DIRECT } else { 0 };
    open_with(base, path, mode, write_through_flag(mode) | direct)
}

pub fn write_vectored_at(file: &File, bufs: &[IoSlice<'_>], at: u64) -> Option<io::Result<usize>> {
    Some(rustix::io::pwritev(file, bufs, at).map_err(Into::into))
}

/// `posix_fallocate`.
pub fn allocate(file: &File, growth: Range<u64>) -> io::Result<()> {
    Ok(rustix::fs::fallocate(file, FallocateFlags::empty(), 0, growth.end)?)
}

/// UFS allocates by rewriting every block, so a file with no hole is left alone.
pub fn own_blocks(file: &File, size: u64) -> io::Result<()> {
    let holes = file.metadata()?.blocks() * 512..size;
    match PLATFORM.allocate(holes, |holes| allocate(file, holes)) {
        Err(error) if error.kind() == io::ErrorKind::Unsupported => Ok(()),
        allocated => allocated,
    }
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
    let system = rustix::fs::statfs(path)?;
    let name = system.f_fstypename.iter().take_while(|&&byte| byte != 0);
    let name = String::from_iter(name.map(|byte| char::from(byte.to_ne_bytes()[0])));
    let blocks = PLATFORM.blocks(memory_page(), None, Some(system.f_iosize));
    Ok(Blocks { caveat: caveat("freebsd", &name), ..blocks })
}
