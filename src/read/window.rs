//! A read-ahead buffer over the log. Bytes count as buffered only up to the limit that the caller
//! gave when they were read, because the writer may still have been changing those past it.

use std::io;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::lsn::Lsn;
use crate::ring::Ring;
use crate::store::Source;
use crate::vfs::AlignedBuf;

pub const MAX_READ_AHEAD: u64 = 4 << 20;

pub struct Window {
    pub source: Arc<Source>,
    /// Where to look before the files, if every limit is a position that has been written.
    pub ring: Option<Arc<Ring>>,
    buffer: AlignedBuf,
    /// The position of the buffer's first byte; a block boundary.
    start: Lsn,
    end: Lsn,
    /// Starts at one block, for a single record, and grows as the reading goes on.
    read_ahead: u64,
    /// If not, what is in neither the buffer nor the ring is an error, and `would_block` is set.
    pub may_block: bool,
    pub would_block: bool,
}

impl Window {
    pub fn new(source: Arc<Source>) -> Window {
        let read_ahead = source.files.block;
        Window {
            source,
            ring: None,
            buffer: AlignedBuf::default(),
            start: Lsn::ZERO,
            end: Lsn::ZERO,
            read_ahead,
            may_block: true,
            would_block: false,
        }
    }

    /// Leaves an empty one.
    pub fn split_off(&mut self) -> Window {
        let empty = Window { ring: self.ring.clone(), ..Window::new(self.source.clone()) };
        std::mem::replace(self, empty)
    }

    /// The bytes from `from` on: at least up to `needed`, which is at most `limit`.
    #[inline]
    pub fn get(&mut self, from: Lsn, needed: Lsn, limit: Lsn) -> Result<&[u8]> {
        if from < self.start || needed > self.end {
            self.fill(from, needed, limit)?;
        }
        Ok(self.held(from, self.end))
    }

    /// Bytes that the last `get` gave.
    #[inline]
    pub fn held(&self, from: Lsn, to: Lsn) -> &[u8] {
        &self.buffer[from.since(self.start) as usize..to.since(self.start) as usize]
    }

    pub fn clear(&mut self) {
        self.end = self.start;
    }

    #[cold]
    fn fill(&mut self, from: Lsn, needed: Lsn, limit: Lsn) -> Result<()> {
        let (layout, block) = (self.source.files.layout, self.source.files.block);
        let start = from.align_down(block);
        // Reading ahead stops at a segment's end, so a bad segment hides no record before it.
        let ahead = start.plus(self.read_ahead).min(layout.end_of(layout.segment_before(needed)));
        let end = ahead.min(limit).max(needed);
        if end < limit {
            self.read_ahead = (self.read_ahead * 4).min(MAX_READ_AHEAD);
        }

        let overlaps = (self.start..self.end).contains(&start);
        let kept = if overlaps { self.end.align_down(block).since(start) as usize } else { 0 };
        let skipped = if overlaps { start.since(self.start) as usize } else { 0 };
        let size = end.align_up(block).since(start) as usize;
        let usual = MAX_READ_AHEAD as usize;
        if size > self.buffer.len() || (size <= usual && self.buffer.len() > usual) {
            let capacity = if size > usual { size } else { size.next_power_of_two() };
            let mut buffer = AlignedBuf::inheritable(capacity, block)?;
            buffer[..kept].copy_from_slice(&self.buffer[skipped..][..kept]);
            self.buffer = buffer;
        } else {
            self.buffer.copy_within(skipped..skipped + kept, 0);
        }

        (self.start, self.end) = (start, start.plus(kept as u64));
        let wanted = &mut self.buffer[kept..end.since(start) as usize];
        if self.ring.as_ref().is_some_and(|ring| ring.peek(self.end, wanted)) {
            self.end = end;
            return Ok(());
        }
        if !self.may_block {
            self.would_block = true;
            return Err(Error::io("read a segment", io::ErrorKind::WouldBlock.into()));
        }
        self.end = match self.source.read(self.end, &mut self.buffer[kept..size]) {
            Ok(()) => end,
            // If the unreadable block lies past the bytes that are needed, keep what was read
            // before it, so that the records there can still be returned.
            Err(error) => {
                let readable = error.lsn().filter(|&lsn| error.is_unreadable() && lsn >= needed);
                readable.ok_or(error)?
            }
        };
        Ok(())
    }
}
