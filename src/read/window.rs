//! A read-ahead buffer over the stream. It trusts bytes only up to the limit that was known before
//! they were read: past that the writer may have been at work.

use std::ops::Range;
use std::sync::Arc;

use super::prefetch::{FRONT, Prefetch};
use crate::error::Result;
use crate::lsn::Lsn;
use crate::store::Segments;
use crate::vfs::AlignedBuf;

const MAX_READ_AHEAD: u64 = 4 << 20;
/// Only a larger record makes a buffer larger than this.
const USUAL_SIZE: usize = FRONT + MAX_READ_AHEAD as usize;
/// A smaller piece is not worth a thread.
const LEAST_PREFETCH: u64 = 1 << 20;

pub struct Window {
    pub segments: Arc<Segments>,
    buffer: AlignedBuf,
    /// Where in the buffer `start` lies.
    offset: usize,
    /// A block boundary.
    start: Lsn,
    end: Lsn,
    /// Starts at one block, for a single record, and grows as the reading goes on.
    read_ahead: u64,
    prefetch: Option<Prefetch>,
}

impl Window {
    pub fn new(segments: Arc<Segments>) -> Window {
        let read_ahead = segments.block;
        Window {
            segments,
            buffer: AlignedBuf::default(),
            offset: 0,
            prefetch: None,
            start: Lsn::ZERO,
            end: Lsn::ZERO,
            read_ahead,
        }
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
        let index = |lsn: Lsn| self.offset + lsn.since(self.start) as usize;
        &self.buffer[index(from)..index(to)]
    }

    pub fn clear(&mut self) {
        self.end = self.start;
        self.prefetch = None;
    }

    #[cold]
    fn fill(&mut self, from: Lsn, needed: Lsn, limit: Lsn) -> Result<()> {
        let block = self.segments.block;
        let start = from.align_down(block);
        // The whole blocks from `start` on that are already here.
        let mut kept = 0..0;
        if (self.start..self.end).contains(&start) {
            let first = self.offset + start.since(self.start) as usize;
            kept = first..first + self.end.align_down(block).since(start) as usize;
        }
        let spare = self.take_prefetched(start, kept.clone(), needed);
        if spare.is_none() {
            self.read(start, kept, needed, limit)?;
        }
        if self.read_ahead == MAX_READ_AHEAD && needed.since(start) <= FRONT as u64 {
            self.start_prefetch(spare.unwrap_or_default(), limit);
        }
        Ok(())
    }

    fn read(&mut self, start: Lsn, kept: Range<usize>, needed: Lsn, limit: Lsn) -> Result<()> {
        let (layout, block) = (self.segments.layout, self.segments.block);
        // Reading ahead stops at a segment's end, so a bad segment hides no record before it.
        let ahead = start.plus(self.read_ahead).min(layout.end_of(layout.segment_before(needed)));
        let end = ahead.min(limit).max(needed);
        if end < limit {
            self.read_ahead = (self.read_ahead * 4).min(MAX_READ_AHEAD);
        }

        let (size, kept_len) = (end.align_up(block).since(start) as usize, kept.len());
        if size > self.buffer.len() || (size <= USUAL_SIZE && self.buffer.len() > USUAL_SIZE) {
            let capacity = size.next_power_of_two().min(USUAL_SIZE).max(size);
            let mut buffer = AlignedBuf::new(capacity, block)?;
            buffer[..kept_len].copy_from_slice(&self.buffer[kept]);
            self.buffer = buffer;
        } else {
            self.buffer.copy_within(kept, 0);
        }

        (self.offset, self.start, self.end) = (0, start, start.plus(kept_len as u64));
        self.segments.read(self.end, &mut self.buffer[kept_len..size])?;
        self.end = end;
        Ok(())
    }

    /// Goes on with the prefetched piece if it is the one that is needed, and gives the old buffer.
    fn take_prefetched(
        &mut self,
        start: Lsn,
        kept: Range<usize>,
        needed: Lsn,
    ) -> Option<AlignedBuf> {
        let mut prefetch = self.prefetch.take()?;
        let offset = FRONT.checked_sub(kept.len())?;
        let fits =
            prefetch.range.start == start.plus(kept.len() as u64) && needed <= prefetch.range.end;
        let mut buffer = prefetch.finish().filter(|_| fits)?;
        buffer[offset..FRONT].copy_from_slice(&self.buffer[kept]);
        (self.offset, self.start, self.end) = (offset, start, prefetch.range.end);
        Some(std::mem::replace(&mut self.buffer, buffer))
    }

    fn start_prefetch(&mut self, spare: AlignedBuf, limit: Lsn) {
        let Segments { dir, layout, block, .. } = &*self.segments;
        let from = self.end.align_down(*block);
        let to = from.plus(MAX_READ_AHEAD).min(layout.end_of(layout.segment_of(from))).min(limit);
        if to.since(from) < LEAST_PREFETCH || !dir.vfs.scheduler().has_threads() {
            return;
        }
        let buffer =
            if spare.len() == USUAL_SIZE { Ok(spare) } else { AlignedBuf::new(USUAL_SIZE, *block) };
        self.prefetch =
            buffer.ok().map(|buffer| Prefetch::start(self.segments.clone(), from..to, buffer));
    }
}
