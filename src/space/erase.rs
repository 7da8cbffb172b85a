//! Overwriting what a log no longer holds, for `erase_freed`.

use crate::error::{ErrorKind, Result};
use crate::lsn::Lsn;
use crate::store::{Handle, Segments};
use crate::vfs::{AlignedBuf, OpenMode, SyncKind};

const PIECE: u64 = 256 << 10;

/// Sees that the segment that holds `from` has only zeros from there on, durably.
///
/// A file with a second link is someone else's too, and is left alone. So is one on a full disk that
/// copies on write, where zeros would not reach the old blocks anyway.
pub fn erase_from(files: &Segments, from: Lsn) -> Result<()> {
    let number = files.layout.segment_of(from);
    if files.dir.is_linked(&number.file_name()) {
        return Ok(());
    }
    let open = files.open(number, OpenMode::WRITE);
    match open.and_then(|mut handle| overwrite(files, &mut handle, from).map(|()| handle)) {
        // Also if nothing was written: the zeros may be those of a killed process, and only in the cache.
        Ok(handle) => files.sync(&handle, SyncKind::Data),
        // A file that is missing is `Damaged`.
        Err(error) if matches!(error.kind(), ErrorKind::Full | ErrorKind::Damaged) => Ok(()),
        Err(error) => Err(error),
    }
}

fn overwrite(files: &Segments, handle: &mut Handle, from: Lsn) -> Result<()> {
    let block = files.block;
    let size = files.size(handle)?.min(files.layout.file_size()).next_multiple_of(block);
    let mut buffer = AlignedBuf::new(PIECE.min(files.layout.segment_size) as usize, block)?;
    let mut kept = from.offset_in(block) as usize;
    for offset in (files.layout.file_offset(from.align_down(block))..size).step_by(buffer.len()) {
        let len = (size - offset).min(buffer.len() as u64) as usize;
        let piece = &mut buffer[..len];
        // Reading first spares the disk from being written with the zeros that it has already.
        let is_erased = match files.read_at(handle, piece, offset) {
            Ok(()) => piece[kept..].iter().fold(0, |all, byte| all | byte) == 0,
            Err(error) if kept > 0 => return Err(error),
            Err(_) => false,
        };
        if !is_erased {
            piece[kept..].fill(0);
            files.write_at(handle, [piece], offset)?;
        }
        kept = 0;
    }
    Ok(())
}
