//! What every Unix does alike.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

pub fn open_with(mut options: OpenOptions, path: &Path, flags: libc::c_int) -> io::Result<File> {
    // Regular files ignore `O_NONBLOCK`. A FIFO in a segment's place would hang without it.
    options.custom_flags(flags | libc::O_NONBLOCK).open(path)
}

/// From libc, because rustix's `OFlags::DSYNC` is `O_SYNC` on Linux.
#[cfg(any(target_os = "linux", target_vendor = "apple", target_os = "freebsd"))]
pub fn write_through_flag(mode: crate::vfs::OpenMode) -> libc::c_int {
    match mode.write_through {
        None => 0,
        Some(crate::vfs::WriteThrough::Data) => libc::O_DSYNC,
        Some(crate::vfs::WriteThrough::DataAndMetadata) => libc::O_SYNC,
    }
}

pub fn open_dir(dir: &Path) -> io::Result<File> {
    File::open(dir)
}

pub fn read_at(file: &File, buf: &mut [u8], offset: u64) -> io::Result<usize> {
    file.read_at(buf, offset)
}

pub fn write_at(file: &File, buf: &[u8], offset: u64) -> io::Result<usize> {
    file.write_at(buf, offset)
}

pub fn memory_page() -> u64 {
    rustix::param::page_size() as u64
}
