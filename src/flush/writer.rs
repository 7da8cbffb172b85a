//! Empties the ring: who gets to, and what becomes of a failure.
//!
//! There is no thread of its own. Whoever needs bytes written takes the baton and writes them: the
//! leader of a round, an append that lacks room, or the background task.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::calls::Calls;
use super::device::Device;
use super::flights::{Flights, Which};
use super::output::{Departure, Output};
use super::planner::Planner;
use crate::custody::Custody;
use crate::error::Result;
use crate::lsn::Lsn;
use crate::progress::Progress;
use crate::ring::{Drain, Ring};
use crate::runtime::primitives::AtomicLsn;
use crate::runtime::{ANY_CHANGE, Baton, Event, Held, Waiters};

pub struct Writer {
    progress: Arc<Progress>,
    ring: Arc<Ring>,
    custody: Arc<Custody>,
    calls: Arc<Calls>,
    is_durable: bool,
    output: Baton<Output>,
    flights: Arc<Flights>,
    /// Those who wait for the ring's limit, by position, or for the baton to be free.
    pub room: Arc<Waiters>,
    /// The limit that those need who cannot write for themselves.
    room_wanted: AtomicLsn,
    /// That of the background task.
    pub bell: Arc<Event>,
    /// Those that the baton's holder has yet to hear of. It orders nothing.
    slow_reads: AtomicU64,
}

/// Whom a write without a sync is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Caller,
    /// The log, which is about to read the file.
    Own,
}

impl Writer {
    pub fn new(
        progress: &Arc<Progress>,
        (ring, drain): (&Arc<Ring>, Drain),
        (planner, device, pad_unit): (Planner, Device, u64),
        custody: &Arc<Custody>,
    ) -> Writer {
        let (flights, room) = (Arc::new(Flights::new(progress)), progress.new_queue());
        let calls = device.calls.clone();
        let output =
            Output::new((progress, custody), (&flights, &room), drain, (planner, device, pad_unit));
        Writer {
            progress: progress.clone(),
            ring: ring.clone(),
            custody: custody.clone(),
            calls,
            is_durable: planner.is_durable,
            output: Baton::new(&progress.host, output),
            flights,
            room,
            room_wanted: AtomicLsn::new(Lsn::ZERO),
            bell: progress.new_bell(),
            slow_reads: AtomicU64::new(0),
        }
    }

    pub fn is_busy(&self) -> bool {
        self.output.is_taken()
    }

    /// Whether it is the writes that take the time, as on a network volume.
    pub fn has_slow_writes(&self) -> bool {
        self.calls.has_slow_writes()
    }

    /// Takes the log through the sync method up to the batch end `end`, and tells how far it got.
    /// That is less if an earlier round is still in flight, which will then tell of both.
    pub fn sync_until(&self, end: Lsn, may_overlap: bool) -> Result<Lsn> {
        let (mut pauses, mut departure) = (0, None);
        let mut round = |output: &mut Output| {
            output.begin_round(end);
            // Through the cache, the sync leaves the baton so that `write_out` can go on.
            if may_overlap || output.is_caching() {
                departure = output.depart(end, may_overlap)?;
            }
            if departure.is_none() {
                output.sync(end)?;
                // Again, since a sync can take any time.
                self.custody.check_when_due()?;
            }
            Ok(self.progress.written())
        };
        loop {
            match self.when_published(self.output.take(), end, &mut round)? {
                Some(written) => return departure.map_or(Ok(written), |rest| self.fly(rest)),
                None => self.progress.pause(&mut pauses)?,
            }
        }
    }

    /// Takes the rest of a round's steps, and tells how far the log has landed.
    fn fly(&self, Departure { number, steps, mut channel, idle }: Departure) -> Result<Lsn> {
        let flown = self.progress.guard(|| {
            steps.iter().try_for_each(|step| channel.run(step))?;
            self.custody.check_when_due()
        });
        idle.lock().push(channel);
        let landing = self.flights.finish(number);
        if !landing.written.is_empty() {
            self.custody.note_written(landing.written);
            self.room.wake(self.ring.limit().into());
        }
        flown.map(|()| landing.reached)
    }

    /// Hands the log to the operating system up to the batch end `end`.
    pub fn write_until(&self, end: Lsn, purpose: Purpose) -> Result<()> {
        let mut pauses = 0;
        let write = |output: &mut Output| {
            output.caching.write_outs += u64::from(purpose == Purpose::Caller);
            output.write(end)
        };
        let is_done = || self.progress.written() >= end;
        if self.calls.segments.cacheable_end() >= end {
            // Another's write to the cache ends sooner than this thread could sleep and wake.
            self.progress.host.scheduler.spin_until(&|| is_done() || !self.output.is_taken());
        }
        while let Some(output) = self.take_unless(is_done)? {
            if self.when_published(output, end, write)?.is_none() {
                self.progress.pause(&mut pauses)?;
            }
        }
        Ok(())
    }

    /// Takes note of a read that ended at `end` and had to go to the device. After a few in the open
    /// segment, that is written through the cache, so that it can be read that way too.
    pub fn note_slow_read(&self, end: Lsn) {
        if !self.calls.segments.may_choose_cache() || self.calls.segments.is_past_direct_writes(end)
        {
            return;
        }
        self.slow_reads.fetch_add(1, Relaxed);
        if let Some(output) = self.take_if_at_rest() {
            // An error has poisoned the log, and is none of this reader's.
            let _ = self.with(output, |output| {
                if self.progress.check_accepting().is_err() {
                    return Ok(());
                }
                output.enter_first().and_then(|()| output.adapt(&self.slow_reads))
            });
        }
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
        if self.is_durable {
            self.progress.raise_synced(self.progress.durable());
            // The log may be going idle.
            if let Some(output) = self.take_if_at_rest() {
                self.hand_on(output, Output::shed_channels);
            }
            return Ok(());
        }
        self.with(self.output.take(), Output::settle)
    }

    pub fn close(&self) {
        self.output.take().close();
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

    /// The only way to do I/O with the baton. A failure poisons the log before the baton is handed on. Otherwise:
    ///
    /// ```text
    /// first holder:  its sync fails, and the kernel forgets the pages
    /// second holder: finds the log healthy, syncs with success, and acknowledges lost records
    /// ```
    fn with<T>(
        &self,
        output: Held<'_, Output>,
        work: impl FnOnce(&mut Output) -> Result<T>,
    ) -> Result<T> {
        self.hand_on(output, |output| self.progress.guard(|| work(output)))
    }

    fn hand_on<T>(&self, mut output: Held<'_, Output>, after: impl FnOnce(&mut Output) -> T) -> T {
        let result = after(&mut output);
        drop(output);
        self.room.wake(self.ring.limit().into());
        result
    }

    fn take_if_at_rest(&self) -> Option<Held<'_, Output>> {
        (!self.flights.has(Which::All)).then(|| self.output.try_take())?
    }

    fn write_ahead(&self, output: Held<'_, Output>) -> Result<bool> {
        self.with(output, |output| {
            self.custody.check_when_due().and_then(|()| output.write_ahead())
        })
    }

    /// Does `work`, unless an append below the batch end `end` is still being copied.
    fn when_published<T>(
        &self,
        output: Held<'_, Output>,
        end: Lsn,
        work: impl FnOnce(&mut Output) -> Result<T>,
    ) -> Result<Option<T>> {
        self.with(output, |output| {
            if output.poll().bytes < end {
                return Ok(None);
            }
            self.custody.check_when_due()?;
            output.adapt(&self.slow_reads)?;
            work(output).map(Some)
        })
    }
}
