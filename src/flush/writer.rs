//! Empties the ring: takes the planner's steps on the device, and reports each to `Progress`.
//!
//! There is no thread of its own. Whoever needs bytes written takes the baton and writes them: the
//! leader of a round, an append that lacks room, or the background task.

use std::sync::Arc;

use super::device::Device;
use super::planner::{Goal, Planner, Step, Tail, Writes};
use crate::custody::{CHECK_INTERVAL, Custody};
use crate::error::Result;
use crate::lsn::Lsn;
use crate::progress::Progress;
use crate::ring::{Drain, Ring};
use crate::runtime::primitives::AtomicLsn;
use crate::runtime::{ANY_CHANGE, Baton, Event, Held, Moment, Waiters};

pub struct Writer {
    progress: Arc<Progress>,
    ring: Arc<Ring>,
    custody: Arc<Custody>,
    planner: Planner,
    pad_unit: u64,
    output: Baton<Output>,
    /// Those who wait for the ring's limit, by position, or for the baton to be free.
    pub room: Arc<Waiters>,
    /// The limit that those need who cannot write for themselves.
    room_wanted: AtomicLsn,
    /// That of the background task.
    pub bell: Arc<Event>,
}

struct Output {
    drain: Drain,
    device: Device,
    tail: Tail,
    /// A batch end past the tail, to report once it has been written.
    next_batch_end: Option<Lsn>,
    /// When the files are next due for a look.
    check_at: Moment,
}

impl Writer {
    pub fn new(
        progress: &Arc<Progress>,
        (ring, drain): (&Arc<Ring>, Drain),
        (planner, device, pad_unit): (Planner, Device, u64),
        custody: &Arc<Custody>,
    ) -> Writer {
        let tail = Tail { written: progress.written(), segment: None, writes: Writes::Settled };
        let output = Output { drain, device, tail, next_batch_end: None, check_at: Moment::ZERO };
        Writer {
            progress: progress.clone(),
            ring: ring.clone(),
            custody: custody.clone(),
            planner,
            pad_unit,
            output: Baton::new(&progress.host, output),
            room: progress.new_queue(),
            room_wanted: AtomicLsn::new(Lsn::ZERO),
            bell: progress.new_bell(),
        }
    }

    pub fn is_busy(&self) -> bool {
        self.output.is_taken()
    }

    /// Takes the log through the sync method up to the batch end `end`, and tells how far it got.
    pub fn sync_until(&self, end: Lsn) -> Result<Lsn> {
        let mut pauses = 0;
        loop {
            match self.write_batches(self.output.take(), end, Goal::Sync(end))? {
                Some(reached) => return Ok(reached),
                None => self.progress.pause(&mut pauses)?,
            }
        }
    }

    /// Hands the log to the operating system up to the batch end `end`.
    pub fn write_until(&self, end: Lsn) -> Result<()> {
        let mut pauses = 0;
        while let Some(output) = self.take_unless(|| self.progress.written() >= end)? {
            if self.write_batches(output, end, Goal::Write(end))?.is_none() {
                self.progress.pause(&mut pauses)?;
            }
        }
        Ok(())
    }

    /// Returns once the ring has space up to `needed`, writing pages out if nobody else is.
    pub fn make_room(&self, needed: Lsn) -> Result<()> {
        let mut pauses = 0;
        while let Some(output) = self.take_unless(|| self.ring.limit() >= needed)? {
            if !self.write_ahead(output)? {
                self.progress.pause(&mut pauses)?;
            }
        }
        Ok(())
    }

    /// Has the background task make that room.
    pub fn request_room(&self, needed: Lsn) {
        if self.room_wanted.raise(needed) {
            self.bell.notify();
        }
    }

    /// The background task's share: one write, if there is a backlog or room has been requested.
    /// Tells whether there may be more to do.
    pub fn write_backlog(&self, pauses: &mut u32) -> Result<bool> {
        let is_done = || {
            self.ring.limit() >= self.room_wanted.get()
                && !self.ring.has_backlog(self.ring.published().bytes)
        };
        let Some(output) = self.take_unless(is_done)? else { return Ok(false) };
        if self.write_ahead(output)? {
            *pauses = 0;
        } else {
            self.progress.pause(pauses)?;
        }
        Ok(true)
    }

    /// Has the next append ring the bell. Tells whether there has been none since `head`.
    pub fn doze(&self, head: Lsn) -> bool {
        self.ring.doze(head)
    }

    /// Lets the mark move up to the durable end. Under a weak method that takes a real sync.
    pub fn settle(&self) -> Result<()> {
        if self.planner.is_durable {
            self.progress.raise_synced(self.progress.durable());
            return Ok(());
        }
        self.with(self.output.take(), |output| {
            self.reach(output, Goal::Settle)?;
            self.progress.raise_synced(self.progress.written());
            Ok(())
        })
    }

    pub fn close(&self) {
        self.output.take().device.close();
    }

    /// Waits for the baton, unless its holder does what the caller wanted it for. That is why this
    /// takes no place in the baton's queue.
    fn take_unless(&self, is_done: impl Fn() -> bool) -> Result<Option<Held<'_, Output>>> {
        self.room.wait(ANY_CHANGE, || match self.progress.check_healthy() {
            _ if is_done() => Some(Ok(None)),
            Err(error) => Some(Err(error)),
            Ok(()) => self.output.try_take().map(|output| Ok(Some(output))),
        })
    }

    /// The only way to do I/O. A failure poisons the log before the baton is handed on. Otherwise:
    ///
    /// ```text
    /// first holder:  its sync fails, and the kernel forgets the pages
    /// second holder: finds the log healthy, syncs with success, and acknowledges lost records
    /// ```
    fn with<T>(
        &self,
        mut output: Held<'_, Output>,
        work: impl FnOnce(&mut Output) -> Result<T>,
    ) -> Result<T> {
        let result = self.progress.guard(|| work(&mut output));
        drop(output);
        self.room.wake(self.ring.limit().into());
        result
    }

    /// Writes what is published, but at most half the ring, so that appends can refill one half
    /// while the other is written. Tells whether there was anything.
    fn write_ahead(&self, output: Held<'_, Output>) -> Result<bool> {
        self.with(output, |output| {
            self.check_files(output)?;
            let (published, before) = (output.drain.poll(), output.tail.written);
            let most = before.plus(self.ring.size() / 2).align_down(self.ring.block);
            self.note_batch_end(output, published.batch_end);
            self.reach(output, Goal::Write(published.bytes.min(most)))?;
            Ok(output.tail.written > before)
        })
    }

    /// Reaches a goal that ends at the batch end `end`, and gives how far the log is written. Does
    /// nothing while an append below `end` is still being copied.
    fn write_batches(&self, output: Held<'_, Output>, end: Lsn, goal: Goal) -> Result<Option<Lsn>> {
        self.with(output, |output| {
            if output.drain.poll().bytes < end {
                return Ok(None);
            }
            self.check_files(output)?;
            self.reach(output, goal)?;
            self.note_batch_end(output, end);
            // Again, since a sync can take any time.
            self.check_files(output).map(|()| Some(self.progress.written()))
        })
    }

    fn reach(&self, output: &mut Output, goal: Goal) -> Result<()> {
        while let Some(step) = self.planner.next(&output.tail, goal) {
            if let Step::Enter(_) = step {
                // The planner leaves only a file that is settled.
                self.progress.raise_synced(self.progress.written());
            }
            output.device.run(&step, &output.drain)?;
            output.tail = self.planner.after(&output.tail, &step);
            if let Step::Write { bytes, .. } = step {
                // Appends can go on during the sync.
                output.drain.release(bytes.end.align_down(self.ring.block));
                self.room.wake(self.ring.limit().into());
                if let Some(end) = output.next_batch_end.take() {
                    self.note_batch_end(output, end);
                }
            }
        }
        Ok(())
    }

    /// Reports `end` as written, now or once it is. With `pad_flushes`, only a batch end on a block
    /// boundary counts.
    fn note_batch_end(&self, output: &mut Output, end: Lsn) {
        if end.offset_in(self.pad_unit) != 0 {
            return;
        }
        let before = self.progress.written();
        if end > output.tail.written {
            output.next_batch_end.get_or_insert(end);
        } else if self.progress.raise_written(end) {
            self.custody.note_written(before..end);
        }
    }

    fn check_files(&self, output: &mut Output) -> Result<()> {
        let now = self.progress.host.scheduler.now();
        if now >= output.check_at {
            self.custody.check_files_in_use()?;
            output.check_at = now + CHECK_INTERVAL;
        }
        Ok(())
    }
}
