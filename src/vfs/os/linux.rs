//! Linux.

#![allow(unsafe_code)]

use std::fs::{File, OpenOptions};
use std::io::{self, IoSlice};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FallocateFlags, StatxFlags};

use crate::vfs::{Blocks, OpenMode, SyncKind, WriteThrough};

const TMPFS_MAGIC: u32 = 0x0102_1994;
const RAMFS_MAGIC: u32 = 0x8584_58f6;

pub fn open(mut options: OpenOptions, path: &Path, mode: OpenMode) -> io::Result<File> {
    // From libc, because rustix's `OFlags::DSYNC` is `O_SYNC`.
    let through = match mode.write_through {
        None => 0,
        Some(WriteThrough::Data) => libc::O_DSYNC,
        Some(WriteThrough::DataAndMetadata) => libc::O_SYNC,
    };
    let direct = if mode.direct { libc::O_DIRECT } else { 0 };
    // Regular files ignore `O_NONBLOCK`. A FIFO in a segment's place would hang without it.
    options.custom_flags(through | direct | libc::O_NONBLOCK).open(path)
}

pub fn read_at(file: &File, buf: &mut [u8], offset: u64) -> io::Result<usize> {
    file.read_at(buf, offset)
}

pub fn write_at(file: &File, bufs: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
    Ok(rustix::io::pwritev(file, bufs, offset)?)
}

pub fn allocate(file: &File, size: u64) -> io::Result<()> {
    Ok(rustix::fs::fallocate(file, FallocateFlags::empty(), 0, size)?)
}

pub fn sync(file: &File, kind: SyncKind) -> io::Result<()> {
    match kind {
        SyncKind::Data => Ok(rustix::fs::fdatasync(file)?),
        SyncKind::Full | SyncKind::Fsync => Ok(rustix::fs::fsync(file)?),
        SyncKind::Ordering => Err(io::ErrorKind::Unsupported.into()),
        SyncKind::Range { offset, len } => {
            let flags = libc::SYNC_FILE_RANGE_WAIT_BEFORE
                | libc::SYNC_FILE_RANGE_WRITE
                | libc::SYNC_FILE_RANGE_WAIT_AFTER;
            // SAFETY: the call takes no pointer, and `file` keeps the descriptor open.
            let status =
                unsafe { libc::sync_file_range(file.as_raw_fd(), offset as _, len as _, flags) };
            if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
        }
    }
}

pub fn sync_dir(dir: &Path) -> io::Result<()> {
    File::open(dir)?.sync_all()
}

pub fn blocks(path: &Path) -> io::Result<Blocks> {
    let page = (rustix::param::page_size() as u64).max(4096);
    // Newer kernels accept `O_DIRECT` on tmpfs, and go through the page cache all the same.
    if matches!(rustix::fs::statfs(path)?.f_type as u32, TMPFS_MAGIC | RAMFS_MAGIC) {
        return Ok(Blocks::new(page, None));
    }
    let reported = rustix::fs::statx(CWD, path, AtFlags::empty(), StatxFlags::DIOALIGN)
        .ok()
        .filter(|stat| stat.stx_mask & StatxFlags::DIOALIGN.bits() != 0)
        .map(|stat| u64::from(stat.stx_dio_offset_align.max(stat.stx_dio_mem_align)));
    // Where the kernel does not say, guess; the first direct write is the test.
    let align = reported.unwrap_or(page);
    let physical = physical_sector(path).unwrap_or(0).max(page).max(align);
    Ok(Blocks::new(physical, (align != 0).then_some(align)))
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
