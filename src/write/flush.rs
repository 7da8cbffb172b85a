//! Flushing: from a caller's LSN to a round of group commit, and on to the writer.

use std::panic::{AssertUnwindSafe, catch_unwind};

use parking_lot::MutexGuard;

use super::Log;
use super::group::{Rounds, Urgency};
use super::writer::Writer;
use crate::error::{Error, ErrorKind, Result};
use crate::format::record::HEADER_BYTES;
use crate::lsn::Lsn;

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

    /// Lets the mark move up to the durable end.
    pub(super) fn raise_barrier(&self) -> Result<()> {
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

    fn note_round(&self, time: std::time::Duration) {
        self.counters.flushes.record(time);
    }
}
