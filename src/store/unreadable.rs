//! Tells a block that cannot be read from a read that failed.
//!
//! A block is unreadable only if it fails again and again while another block of its file reads.
//! Any other failure may be a passing fault or a disconnected disk, and no record may be dropped
//! because of one.

use std::io;

use crate::error::{Error, ErrorKind, Result};
use crate::vfs::AlignedBuf;

/// Whether `error` can be the fault of the medium.
pub fn is_suspect(error: &Error) -> bool {
    use io::ErrorKind::{OutOfMemory, PermissionDenied, UnexpectedEof};
    let is_other =
        |os: &io::Error| matches!(os.kind(), OutOfMemory | PermissionDenied | UnexpectedEof);
    error.kind() == ErrorKind::Io
        && error.offset().is_some()
        && !error.io_error().is_some_and(is_other)
}

/// Reads `block` from `offset` again, up to three times. The error is marked as unreadable only if
/// a block at one of the offsets `others` could be read between the tries, which shows that the
/// device still works.
pub fn read_again(
    read: &mut dyn FnMut(&mut [u8], u64) -> Result<()>,
    (block, offset): (&mut [u8], u64),
    others: [u64; 2],
) -> Result<()> {
    let Err(failure) = read(block, offset).or_else(|_| read(block, offset)) else { return Ok(()) };
    let mut other = AlignedBuf::new(block.len(), block.len().next_power_of_two() as u64)?;
    if !others.into_iter().any(|at| at != offset && read(&mut other, at).is_ok()) {
        return Err(failure);
    }
    read(block, offset)
        .map_err(|error| if is_suspect(&error) { error.into_unreadable(offset) } else { error })
}
