//! Flushing: from a caller's LSN to a round of group commit, and on to the writer.

use std::panic::{AssertUnwindSafe, catch_unwind};

use std::time::Duration;

use parking_lot::MutexGuard;

use super::Log;
use super::group::{Rounds, Urgency};
use super::ring::Refusal;
use super::writer::Writer;
use crate::error::{Error, ErrorKind, Result};
use crate::events::event;
use crate::format::record::HEADER_BYTES;
use crate::lsn::Lsn;

/// A round that takes longer than this is reported as an event.
const SLOW_SYNC: Duration = Duration::from_millis(500);

impl Log {
    /// How far the log must get to cover `lsn` and the batch that starts there. Progress is
    /// reported only at batch ends, so reaching one byte into a batch means covering all of it.
    pub fn target(&self, action: &str, lsn: Lsn) -> Result<Lsn> {
        if lsn < self.watch.end.get() {
            return Ok(lsn.plus(1));
        }
        let head = self.head();
        if lsn > head { Err(Error::past_end(action, lsn, head)) } else { Ok(lsn.plus(1).min(head)) }
    }

    /// Returns once the durable end has reached `target`, sharing a sync with others.
    pub fn flush(&self, target: Lsn) -> Result<()> {
        if self.watch.end.get() >= target {
            return Ok(());
        }
        self.counters.commits.add(1);
        self.group.flush(self, &self.watch, target, Urgency::Gather)
    }

    /// The same for the log's own purposes: it waits for no other committer.
    pub(super) fn flush_now(&self, target: Lsn) -> Result<()> {
        self.group.flush(self, &self.watch, target, Urgency::Now)
    }

    /// Returns once everything below `target` has been handed to the operating system.
    pub fn write_out(&self, target: Lsn) -> Result<()> {
        if self.written.get() >= target {
            return Ok(());
        }
        self.drain_to(self.head(), false).map(drop)
    }

    /// Pads to the end of the current segment and flushes, so that the segment is finished.
    pub fn switch_segment(&self) -> Result<Lsn> {
        let end = self.pad(|head| {
            let end = match head.align_up(self.segments.layout.segment_size) {
                end if end == head => end,
                end => end.max(head.plus(HEADER_BYTES)),
            };
            let is_block_end = end.offset_in(self.epoch.pad_unit) == 0;
            let needed = if is_block_end { end } else { end.plus(self.headroom()) };
            if self.ring.is_closed() {
                Err(Refusal::Closed)
            } else if needed > self.prepared.get() {
                Err(Refusal::OutOfBounds(needed.minus(self.headroom())))
            } else {
                Ok(end)
            }
        })?;
        self.flush_now(end).map(|()| end)
    }

    /// Lets the mark move up to the durable end.
    pub fn raise_barrier(&self) -> Result<()> {
        if self.durable {
            self.barrier.raise(self.watch.end.get());
            return Ok(());
        }
        self.with_writer(self.writer.lock(), |writer| writer.barrier(self))
    }

    /// Writes at least up to `goal`, an earlier head, and gives the batch end that it reached.
    fn drain_to(&self, mut goal: Lsn, sync: bool) -> Result<Lsn> {
        self.watch.check_healthy()?;
        let unit = self.epoch.pad_unit;
        if goal.offset_in(unit) != 0 {
            let boundary = |head: Lsn| match head.offset_in(unit) {
                0 => head,
                _ => head.plus(HEADER_BYTES).align_up(unit),
            };
            goal = self.pad(|head| Ok(boundary(head)))?;
        }
        let mut attempt = 0;
        loop {
            let done = self.with_writer(self.writer.lock(), |writer| {
                Ok(writer.write_batches(self, goal, sync)?.then(|| self.written.get()))
            });
            match done? {
                Some(end) => return Ok(end),
                None => self.pause(&mut attempt)?,
            }
        }
    }

    /// The only way to use the writer. A failure poisons the log before the lock is released, so
    /// that no sync is ever retried.
    pub(super) fn with_writer<T>(
        &self,
        mut writer: MutexGuard<'_, Writer>,
        work: impl FnOnce(&mut Writer) -> Result<T>,
    ) -> Result<T> {
        let result = self.guarded(|| work(&mut writer));
        drop(writer);
        self.notify_room();
        result
    }

    /// Runs I/O only on a healthy log, and poisons the log if it fails or panics.
    pub(super) fn guarded<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.watch.check_healthy()?;
        let panicked =
            |_| Err(Error::new(ErrorKind::Io, "the sync method or the file system panicked"));
        catch_unwind(AssertUnwindSafe(work))
            .unwrap_or_else(panicked)
            .map_err(|error| self.fail(error))
    }
}

impl Rounds for Log {
    fn head(&self) -> Lsn {
        self.ring.head()
    }

    fn make_durable(&self, goal: Lsn) -> Result<Lsn> {
        self.drain_to(goal, true)
    }

    fn note_round(&self, time: Duration) {
        self.counters.flushes.record(time);
        if time > SLOW_SYNC {
            event!(WARN, dir = self.segments.dir.path, time = time; "a sync was slow");
        }
    }
}
