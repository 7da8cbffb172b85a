//! Gathers published pages into writes, and syncs them.
//!
//! A run of pages is one write, cut only at a segment's end, and a segment is behind a real barrier
//! before the next is written. So only the current file ever needs a sync.

use std::io;

use super::Log;
use super::custody::CHECK_INTERVAL;
use super::files::Segment;
use super::ring::Drain;
use crate::error::{Context, Result};
use crate::format::segment::SegmentNo;
use crate::lsn::Lsn;
use crate::runtime::Moment;
use crate::vfs::{AlignedBuf, SyncKind};

pub struct Writer {
    drain: Drain,
    segment: Option<Segment>,
    /// The unfinished last block goes out from here: memory that the kernel reads never changes.
    last_block: AlignedBuf,
    written: Lsn,
    /// A batch end past `written`, to report once it has been written.
    coming: Option<Lsn>,
    /// Some write has not been through the sync method.
    needs_sync: bool,
    /// Some write has not been through a real barrier.
    needs_barrier: bool,
    /// When the files are next due for a look.
    check_at: Moment,
}

impl Writer {
    pub fn new(drain: Drain, end: Lsn, block: u64) -> Result<Writer> {
        Ok(Writer {
            drain,
            segment: None,
            last_block: AlignedBuf::new(block as usize, block)?,
            written: end,
            coming: None,
            needs_sync: false,
            needs_barrier: false,
            check_at: Moment::ZERO,
        })
    }

    pub fn close(&mut self) {
        self.segment = None;
    }

    /// Writes what is published, but at most half the ring, so that appends can refill one half
    /// while the other is written. Tells whether there was anything.
    pub fn write_ahead(&mut self, log: &Log) -> Result<bool> {
        self.check_files(log)?;
        let published = self.drain.poll();
        let most = self.written.plus(log.ring.size() / 2).align_down(log.segments.block);
        let (before, end) = (self.written, published.bytes.min(most));
        self.note_batch_end(log, published.batch_end);
        self.write(log, end, false)?;
        Ok(end > before)
    }

    /// Writes up to the batch end `end`, and takes it through the method if asked to. Does nothing,
    /// and says so, while an append below `end` is unpublished.
    pub fn write_batches(&mut self, log: &Log, end: Lsn, sync: bool) -> Result<bool> {
        if self.drain.poll().bytes < end {
            return Ok(false);
        }
        self.check_files(log)?;
        self.write(log, end, sync)?;
        self.note_batch_end(log, end);
        if sync && self.needs_sync {
            self.sync_all(log)?;
        }
        // Again, since a sync can take any time.
        self.check_files(log).map(|()| true)
    }

    fn check_files(&mut self, log: &Log) -> Result<()> {
        let now = log.watch.scheduler.now();
        if now >= self.check_at {
            log.check_files_in_use()?;
            self.check_at = now + CHECK_INTERVAL;
        }
        Ok(())
    }

    /// Puts everything written behind a real barrier, whatever the method.
    pub fn barrier(&mut self, log: &Log) -> Result<()> {
        if let (true, Some(segment)) = (self.needs_barrier, &self.segment) {
            if log.durable {
                self.sync_all(log)?;
            } else {
                log.segments.sync(&segment.plain, SyncKind::Data)?;
                log.counters.syncs.add(1);
                (self.needs_sync, self.needs_barrier) = (false, false);
            }
        }
        log.barrier.raise(log.written.get());
        Ok(())
    }

    /// With `pad_flushes`, only a batch end on a block boundary counts.
    fn note_batch_end(&mut self, log: &Log, end: Lsn) {
        if end.offset_in(log.epoch.pad_unit) != 0 {
            return;
        }
        if end <= self.written {
            let before = log.written.get();
            if log.written.raise(end) {
                log.custody.note_written(before..end, log.segments.block);
            }
        } else {
            self.coming.get_or_insert(end);
        }
    }

    fn write(&mut self, log: &Log, end: Lsn, sync: bool) -> Result<()> {
        let layout = log.segments.layout;
        while self.written < end {
            let number = layout.segment_of(self.written);
            if self.segment.as_ref().is_none_or(|segment| segment.plain.number != number) {
                self.switch(log, number)?;
            }
            let to = end.min(layout.end_of(number));
            // Syncing a write by itself says nothing of the writes before it.
            let alone = sync && to == end && !self.needs_sync;
            self.gather(log, to, alone)?;
            if let Some(coming) = self.coming.take() {
                self.note_batch_end(log, coming);
            }
        }
        Ok(())
    }

    fn switch(&mut self, log: &Log, number: SegmentNo) -> Result<()> {
        self.barrier(log)?;
        log.check_segment_in_use()?;
        // First, so that its descriptor is free for the next.
        self.segment = None;
        self.segment = Some(log.enter_segment(number)?);
        log.keeper_bell.notify();
        Ok(())
    }

    /// One write of every block that has changed up to `to`, synced by itself if it is `alone`.
    fn gather(&mut self, log: &Log, to: Lsn, alone: bool) -> Result<()> {
        let (layout, block) = (log.segments.layout, log.segments.block);
        let (from, whole) = (self.written.align_down(block), to.align_down(block));
        let [before_wrap, after_wrap] = self.drain.bytes(from, whole);
        let [partial, _] = self.drain.bytes(whole, to);
        self.last_block[..partial.len()].copy_from_slice(partial);
        self.last_block[partial.len()..].fill(0);
        let last = if partial.is_empty() { partial } else { &self.last_block };

        let segment = self.segment.as_mut().expect("switched to");
        let handle = segment.through.as_mut().filter(|_| alone).unwrap_or(&mut segment.plain);
        let (offset, len) = (layout.file_offset(from), to.align_up(block).since(from));
        let written = log.segments.write_at(handle, [before_wrap, after_wrap, last], offset);
        written.map_err(|error| error.at(self.written))?;

        self.written = to;
        self.drain.release(whole);
        log.notify_room();
        let pages = to.align_up(layout.page_size).since(from.align_down(layout.page_size));
        log.counters.writes.add(1);
        log.counters.bytes_written.add(len);
        log.counters.pages_written.add(pages / layout.page_size);

        (self.needs_sync, self.needs_barrier) = (true, true);
        if alone {
            let synced = log.method.sync_write(&*handle.file, offset..offset + len);
            self.after_sync(log, synced)?;
        }
        Ok(())
    }

    fn sync_all(&mut self, log: &Log) -> Result<()> {
        let synced = log.method.sync_all(&*self.segment.as_ref().expect("written to").plain.file);
        self.after_sync(log, synced)
    }

    fn after_sync(&mut self, log: &Log, synced: io::Result<()>) -> Result<()> {
        if synced.is_err() {
            let path = log.segments.path(log.segments.layout.segment_before(self.written));
            let action = format!("sync a segment with {}", log.method.name());
            return synced.context(&action, &path).map_err(|error| error.at(log.watch.end.get()));
        }
        log.counters.syncs.add(1);
        self.needs_sync = false;
        self.needs_barrier &= !log.durable;
        Ok(())
    }
}
