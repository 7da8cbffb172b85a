//! Linux.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FallocateFlags, StatxFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::ioctl::{self, Opcode, Updater};
use rustix::mm::{Advice, madvise};

use super::rules::{Platform, SyncCall, caveat, linux_blocks};
use super::unix::{Base, memory_page, open_with, write_through_flag};
use crate::vfs::{Blocks, OpenMode};

pub const PLATFORM: Platform = Platform::Linux;

const TMPFS_MAGIC: u32 = 0x0102_1994;
const BTRFS_MAGIC: u32 = 0x9123_683e;
const RAMFS_MAGIC: u32 = 0x8584_58f6;

pub fn open(base: Base<'_>, path: &Path, mode: OpenMode) -> io::Result<File> {
    let direct = if mode.direct { libc::O_DIRECT } else { 0 };
    open_with(base, path, mode, write_through_flag(mode) | direct)
}

pub fn write_vectored_at(file: &File, bufs: &[IoSlice<'_>], at: u64) -> Option<io::Result<usize>> {
    Some(rustix::io::pwritev(file, bufs, at).map_err(Into::into))
}

pub fn allocate(file: &File, growth: Range<u64>) -> io::Result<()> {
    Ok(rustix::fs::fallocate(file, FallocateFlags::empty(), 0, growth.end)?)
}

/// Unshares the file's blocks, which also fills its holes. Only XFS can unshare, so elsewhere this
/// only fills the holes.
pub fn own_blocks(file: &File, size: u64) -> io::Result<()> {
    let allocate = |flags| retry_on_intr(|| rustix::fs::fallocate(file, flags, 0, size));
    let is_refused = |errno| matches!(errno, Errno::OPNOTSUPP | Errno::INVAL | Errno::NOSYS);
    let allocated = match allocate(FallocateFlags::UNSHARE_RANGE) {
        Err(errno) if is_refused(errno) => allocate(FallocateFlags::empty()),
        allocated => allocated,
    };
    match allocated {
        Err(errno) if is_refused(errno) => Ok(()),
        // XFS demands free space for the whole range, even if the file already owns every block.
        Err(Errno::NOSPC | Errno::DQUOT) if has_own_blocks(file, size) => Ok(()),
        allocated => Ok(allocated?),
    }
}

pub fn will_read(file: &File, offset: u64, len: u64) {
    // No length would mean the rest of the file.
    if let len @ Some(_) = std::num::NonZeroU64::new(len) {
        let _ = rustix::fs::fadvise(file, offset, len, rustix::fs::Advice::WillNeed);
    }
}

pub fn drop_cache(file: &File) {
    let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
}

/// Nobody can ask whether an `flock` is held without taking it, which could make a writer's open fail. So a
/// locked directory also has a read lock of the other kind, which keeps nobody out and can be asked about.
pub fn show_lock(dir: &File, is_locked: bool) {
    // SAFETY: all of its fields are integers. The zeros mean the whole file.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    lock.l_type = if is_locked { libc::F_RDLCK } else { libc::F_UNLCK } as _;
    // SAFETY: the descriptor is open, and the call only reads `lock`.
    unsafe { libc::fcntl(dir.as_raw_fd(), libc::F_OFD_SETLK, &lock) };
}

/// The kernel's `struct fiemap`, with room for one `struct fiemap_extent`.
#[derive(Default)]
#[repr(C)]
struct ExtentQuery {
    start: u64,
    length: u64,
    flags: u32,
    found: u32,
    room: u32,
    reserved: u32,
    extent_start: u64,
    extent_physical: u64,
    extent_length: u64,
    extent_reserved: [u64; 2],
    extent_flags: u32,
    extent_spare: [u32; 3],
}

/// Whether the first `size` bytes are known to have no hole and no shared block.
fn has_own_blocks(file: &File, size: u64) -> bool {
    const FS_IOC_FIEMAP: Opcode = ioctl::opcode::read_write::<[u64; 4]>(b'f', 11);
    const FIEMAP_EXTENT_SHARED: u32 = 0x2000;
    let mut start = 0;
    while start < size {
        let mut query = ExtentQuery { start, length: size - start, room: 1, ..Default::default() };
        // SAFETY: the structure is the one of this request, with as many extents as it says.
        let asked = unsafe { ioctl::ioctl(file, Updater::<FS_IOC_FIEMAP, _>::new(&mut query)) };
        let extent = query.extent_start..query.extent_start.saturating_add(query.extent_length);
        let is_shared = query.extent_flags & FIEMAP_EXTENT_SHARED != 0;
        if asked.is_err() || !extent.contains(&start) || is_shared {
            return false;
        }
        start = extent.end;
    }
    true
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
    let system = rustix::fs::statfs(path)?;
    let is_in_memory = matches!(system.f_type as u32, TMPFS_MAGIC | RAMFS_MAGIC);
    // Newer kernels accept `O_DIRECT` on tmpfs, and go through the page cache all the same.
    let align = match is_in_memory {
        true => Some(0),
        false => rustix::fs::statx(CWD, path, AtFlags::empty(), StatxFlags::DIOALIGN)
            .ok()
            .filter(|stat| stat.stx_mask & StatxFlags::DIOALIGN.bits() != 0)
            .map(|stat| u64::from(stat.stx_dio_offset_align.max(stat.stx_dio_mem_align))),
    };
    let blocks = linux_blocks(memory_page(), physical_sector(path), system.f_frsize as u64, align);
    // After a power cut, btrfs was seen to lack the checksum of a block written beside a sync.
    let blocks = Blocks { syncs_beside_writes: system.f_type as u32 != BTRFS_MAGIC, ..blocks };
    Ok(Blocks { caveat: caveat("linux", if is_in_memory { "tmpfs" } else { "" }), ..blocks })
}

/// The physical sector size, which only sysfs reports. For a partition it is in the parent device's
/// `queue`. `None` on btrfs, which has no single device.
fn physical_sector(path: &Path) -> Option<u64> {
    let device = rustix::fs::stat(path).ok()?.st_dev;
    let (major, minor) = (rustix::fs::major(device), rustix::fs::minor(device));
    ["queue", "../queue"].into_iter().find_map(|queue| {
        let path = format!("/sys/dev/block/{major}:{minor}/{queue}/physical_block_size");
        std::fs::read_to_string(path).ok()?.trim().parse().ok()
    })
}

fn advise(pages: &mut [u8], advice: Advice) -> bool {
    // SAFETY: the range is borrowed exclusively, and no advice given here changes its content.
    unsafe { madvise(pages.as_mut_ptr().cast(), pages.len(), advice) }.is_ok()
}

pub fn prefer_huge_pages(pages: &mut [u8]) {
    advise(pages, Advice::LinuxHugepage);
}

/// Sets whether a forked child gets these pages, and tells whether that worked.
pub fn set_inherited(pages: &mut [u8], is_inherited: bool) -> bool {
    advise(pages, if is_inherited { Advice::LinuxDoFork } else { Advice::LinuxDontFork })
}
