//! Overwriting what a log no longer holds, for `erase_freed`.

use crate::error::{ErrorKind, Result};
use crate::format::segment::SegmentNo;
use crate::lsn::Lsn;
use crate::store::{Handle, Segments};
use crate::vfs::{AlignedBuf, OpenMode, SyncKind};

const PIECE: u64 = 256 << 10;

/// Opens a segment for [`erase_from`], unless there is nothing to erase. An error may pass.
///
/// A file with a second link is someone else's too, and is left alone.
pub fn open_to_erase(files: &Segments, number: SegmentNo) -> Result<Option<Handle>> {
    if files.dir.is_linked(&number.file_name()) {
        return Ok(None);
    }
    match files.open(number, OpenMode::WRITE) {
        // A file that is missing is `Damaged`.
        Err(error) if matches!(error.kind(), ErrorKind::Full | ErrorKind::Damaged) => Ok(None),
        opened => opened.map(Some),
    }
}

/// Sees that the segment has only zeros from `from` on, durably. An error must poison the log: a retry
/// could find zeros in the cache that the disk lacks.
///
/// A file on a full disk that copies on write is left alone, since zeros would not reach its old blocks.
pub fn erase_from(files: &Segments, mut handle: Handle, from: Lsn) -> Result<()> {
    match overwrite(files, &mut handle, from) {
        // Also if nothing was written: the zeros may be those of a killed process, and only in the cache.
        Ok(()) => files.sync(&handle, SyncKind::Data),
        Err(error) if matches!(error.kind(), ErrorKind::Full | ErrorKind::Damaged) => Ok(()),
        Err(error) => Err(error),
    }
}

/// Both of these, for what the segment holds from `from` on.
pub fn erase_past(files: &Segments, number: SegmentNo, from: Lsn) -> Result<()> {
    let erase = |handle| erase_from(files, handle, from.max(files.layout.start_of(number)));
    open_to_erase(files, number)?.map_or(Ok(()), erase)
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
