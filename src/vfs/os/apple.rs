//! macOS, where only `F_FULLFSYNC` empties the drive's cache.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::Path;

use super::rules::{Platform, SyncCall};
use super::unix::{Base, memory_page, open_with, write_through_flag};
use crate::vfs::{Blocks, OpenMode};

pub const PLATFORM: Platform = Platform::Apple;

fn checked(status: libc::c_int) -> io::Result<()> {
    if status == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

pub fn open(base: Base<'_>, path: &Path, mode: OpenMode) -> io::Result<File> {
    let file = open_with(base, path, mode, write_through_flag(mode))?;
    if mode.direct {
        rustix::fs::fcntl_nocache(&file, true)?;
    }
    Ok(file)
}

/// `None` before macOS 11, which has no `pwritev`.
pub fn write_vectored_at(file: &File, bufs: &[IoSlice<'_>], at: u64) -> Option<io::Result<usize>> {
    match rustix::io::pwritev(file, bufs, at) {
        Err(rustix::io::Errno::NOSYS) => None,
        written => Some(written.map_err(Into::into)),
    }
}

pub fn allocate(file: &File, growth: Range<u64>) -> io::Result<()> {
    let mut request = libc::fstore_t {
        fst_flags: libc::F_ALLOCATEALL,
        fst_posmode: libc::F_PEOFPOSMODE,
        fst_offset: 0,
        fst_length: (growth.end - growth.start).try_into().map_err(io::Error::other)?,
        fst_bytesalloc: 0,
    };
    // SAFETY: this command takes a pointer to an `fstore_t`, which outlives the call.
    checked(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_PREALLOCATE, &raw mut request) })?;
    file.set_len(growth.end)
}

pub fn has_data_sync(_: &File) -> bool {
    false
}

pub fn sync(file: &File, call: SyncCall) -> io::Result<()> {
    match call {
        SyncCall::FullFsync => Ok(rustix::fs::fcntl_fullfsync(file)?),
        SyncCall::Fsync => Ok(rustix::fs::fsync(file)?),
        SyncCall::BarrierFsync => {
            // SAFETY: this command takes no argument, and `file` keeps the descriptor open.
            checked(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_BARRIERFSYNC) })
        }
        _ => Err(io::ErrorKind::Unsupported.into()),
    }
}

pub fn blocks(path: &Path) -> io::Result<Blocks> {
    path.metadata().map(|_| PLATFORM.blocks(memory_page(), None, None))
}
