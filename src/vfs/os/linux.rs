//! Linux.

#![allow(unsafe_code)]

use std::fs::{File, OpenOptions};
use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FallocateFlags, StatxFlags};

use super::rules::{Platform, SyncCall};
use super::unix::{memory_page, open_with, write_through_flag};
pub use super::unix::{open_dir, read_at, write_at};
use crate::vfs::{Blocks, OpenMode};

pub const PLATFORM: Platform = Platform::Linux;

const TMPFS_MAGIC: u32 = 0x0102_1994;
const RAMFS_MAGIC: u32 = 0x8584_58f6;

pub fn open(options: OpenOptions, path: &Path, mode: OpenMode) -> io::Result<File> {
    let direct = if mode.direct { libc::O_DIRECT } else { 0 };
    open_with(options, path, write_through_flag(mode) | direct)
}

pub fn write_vectored_at(file: &File, bufs: &[IoSlice<'_>], at: u64) -> Option<io::Result<usize>> {
    Some(rustix::io::pwritev(file, bufs, at).map_err(Into::into))
}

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
        SyncCall::SyncFileRange { offset, len } => {
            let flags = libc::SYNC_FILE_RANGE_WAIT_BEFORE
                | libc::SYNC_FILE_RANGE_WRITE
                | libc::SYNC_FILE_RANGE_WAIT_AFTER;
            // SAFETY: the call takes no pointer, and `file` keeps the descriptor open.
            let status =
                unsafe { libc::sync_file_range(file.as_raw_fd(), offset as _, len as _, flags) };
            if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
        }
        _ => Err(io::ErrorKind::Unsupported.into()),
    }
}

pub fn blocks(path: &Path) -> io::Result<Blocks> {
    // Newer kernels accept `O_DIRECT` on tmpfs, and go through the page cache all the same.
    let align = match rustix::fs::statfs(path)?.f_type as u32 {
        TMPFS_MAGIC | RAMFS_MAGIC => Some(0),
        _ => rustix::fs::statx(CWD, path, AtFlags::empty(), StatxFlags::DIOALIGN)
            .ok()
            .filter(|stat| stat.stx_mask & StatxFlags::DIOALIGN.bits() != 0)
            .map(|stat| u64::from(stat.stx_dio_offset_align.max(stat.stx_dio_mem_align))),
    };
    Ok(PLATFORM.blocks(memory_page(), physical_sector(path), align))
}

/// Only sysfs tells. A partition's queue is its parent's, and btrfs has no single device.
fn physical_sector(path: &Path) -> Option<u64> {
    let device = rustix::fs::stat(path).ok()?.st_dev;
    let (major, minor) = (rustix::fs::major(device), rustix::fs::minor(device));
    ["queue", "../queue"].into_iter().find_map(|queue| {
        let path = format!("/sys/dev/block/{major}:{minor}/{queue}/physical_block_size");
        std::fs::read_to_string(path).ok()?.trim().parse().ok()
    })
}

pub fn prefer_huge_pages(memory: &mut [u8]) {
    let advice = rustix::mm::Advice::LinuxHugepage;
    // SAFETY: the range is borrowed exclusively, and this advice changes no content.
    let _ = unsafe { rustix::mm::madvise(memory.as_mut_ptr().cast(), memory.len(), advice) };
}
