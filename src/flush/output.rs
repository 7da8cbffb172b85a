//! What the writer's baton gives: the ring's read side and the device. It takes the planner's steps,
//! and reports each to `Progress`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::caching::Caching;
use super::channel::{Channel, Idle};
use super::device::Device;
use super::flights::{FlightNo, Flights, Which};
use super::overlap::MOST_ROUNDS;
use super::planner::{Goal, Planner, Step, Tail, Writes};
use crate::custody::Custody;
use crate::error::Result;
use crate::lsn::Lsn;
use crate::progress::Progress;
use crate::ring::{Drain, Published};
use crate::runtime::Waiters;

pub struct Output {
    progress: Arc<Progress>,
    custody: Arc<Custody>,
    flights: Arc<Flights>,
    /// Those who wait for the ring's limit.
    room: Arc<Waiters>,
    planner: Planner,
    pad_unit: u64,
    drain: Drain,
    device: Device,
    /// As it will be once every flight has landed.
    tail: Tail,
    /// A batch end past the tail, to report once it has been written.
    next_batch_end: Option<Lsn>,
    pub caching: Caching,
}

/// The steps of a round that are taken without the baton.
pub struct Departure {
    pub number: FlightNo,
    pub steps: Vec<Step>,
    pub channel: Channel,
    /// Where the channel goes afterwards.
    pub idle: Idle,
}

impl Output {
    pub fn new(
        (progress, custody): (&Arc<Progress>, &Arc<Custody>),
        (flights, room): (&Arc<Flights>, &Arc<Waiters>),
        drain: Drain,
        (planner, device, pad_unit): (Planner, Device, u64),
    ) -> Output {
        Output {
            progress: progress.clone(),
            custody: custody.clone(),
            flights: flights.clone(),
            room: room.clone(),
            planner,
            pad_unit,
            drain,
            device,
            tail: Tail { written: progress.written(), segment: None, writes: Writes::Settled },
            next_batch_end: None,
            caching: Caching::default(),
        }
    }

    pub fn poll(&mut self) -> Published {
        self.drain.poll()
    }

    /// Writes what is published, but at most half the ring, so that appends can refill one half
    /// while the other is written. Tells whether there was anything.
    pub fn write_ahead(&mut self) -> Result<bool> {
        self.flights.wait_for(Which::Writing)?;
        let (published, before, ring) = (self.poll(), self.tail.written, &self.progress.ring);
        let most = before.plus(ring.size() / 2).align_down(ring.block);
        self.note_batch_end(published.batch_end);
        self.reach(Goal::Write(published.bytes.min(most)))?;
        Ok(self.tail.written > before)
    }

    /// Writes up to a batch end that is published.
    pub fn write(&mut self, end: Lsn) -> Result<()> {
        self.flights.wait_for(Which::Writing)?;
        self.reach(Goal::Write(end)).map(|()| self.note_batch_end(end))
    }

    pub fn begin_round(&mut self, end: Lsn) {
        assert!(end.offset_in(self.pad_unit) == 0, "a padded log is acknowledged in whole units");
        self.caching.rounds += 1;
    }

    /// Writes up to such an end, and takes all that is written through the sync method.
    pub fn sync(&mut self, end: Lsn) -> Result<()> {
        self.flights.wait_for(Which::All)?;
        self.shed_channels();
        self.reach(Goal::Sync(end)).map(|()| self.note_batch_end(end))
    }

    /// Takes all that is written through a real sync.
    pub fn settle(&mut self) -> Result<()> {
        self.flights.wait_for(Which::All)?;
        self.shed_channels();
        self.reach(Goal::Settle).map(|()| self.progress.raise_synced(self.progress.written()))
    }

    /// Does as little of [`sync`](Self::sync) as it must, and gives the rest to do without the baton.
    /// `None` if there is no channel for that, and the caller has to sync.
    pub fn depart(&mut self, end: Lsn, may_overlap: bool) -> Result<Option<Departure>> {
        let is_synced = matches!(self.tail.writes, Writes::Settled | Writes::WeaklySynced);
        if may_overlap && is_synced && !self.flights.has(Which::All) {
            self.device.open_channels(MOST_ROUNDS);
        }
        let (channels, next) =
            (&self.device.channels, self.planner.next(&self.tail, Goal::Sync(end)));
        let Some(mut channel) = channels.lock().pop() else { return Ok(None) };
        let may_carry = may_overlap && !self.is_caching();
        let writes = matches!(next, Some(Step::Write { bytes, .. })
            if may_carry && bytes.end == end && channel.load(&self.drain, &bytes));
        if writes {
            self.drain.release(end);
            self.next_batch_end = None;
        } else if self.tail.written < end {
            // Put back, since this write may leave the segment and close its channels.
            channels.lock().push(channel);
            return self.write(end).and_then(|()| self.depart(end, may_overlap));
        }
        let mut steps = Vec::new();
        while let Some(step) = self.planner.next(&self.tail, Goal::Sync(end)) {
            self.tail = self.planner.after(&self.tail, &step);
            steps.push(step);
        }
        let number = self.flights.take_off(end.max(self.progress.written()), writes);
        Ok(Some(Departure { number, steps, channel, idle: self.device.channels.clone() }))
    }

    /// Closes the channels that only overlapping rounds need.
    pub fn shed_channels(&mut self) {
        self.device.keep_channels(usize::from(self.is_caching()));
    }

    /// Whether the log has chosen to write the open segment through the page cache.
    pub fn is_caching(&self) -> bool {
        let end = self.tail.segment.map(|number| self.planner.layout.end_of(number));
        end.is_some_and(|end| self.device.calls.segments.is_past_direct_writes(end))
    }

    /// Goes over to the page cache if the load calls for that. It takes over the count of `slow_reads`.
    pub fn adapt(&mut self, slow_reads: &AtomicU64) -> Result<()> {
        if slow_reads.load(Relaxed) > 0 {
            self.caching.slow_reads += slow_reads.swap(0, Relaxed);
        }
        // Where the system caches more than a block, it could write back its neighbours' old bytes.
        if self.device.calls.segments.caches_blocks && self.tail.segment.is_some() {
            self.use_cache_if_wished()?;
        }
        Ok(())
    }

    /// Opens the segment in which the log ends, if nothing has been written yet.
    pub fn enter_first(&mut self) -> Result<()> {
        match self.tail.segment {
            None => self.take(&Step::Enter(self.planner.layout.segment_of(self.tail.written))),
            Some(_) => Ok(()),
        }
    }

    pub fn close(&mut self) {
        self.flights.wait_until_idle();
        self.device.close();
    }

    fn use_cache_if_wished(&mut self) -> Result<()> {
        // A padded log relies on no block being written again, and the system may write a page twice.
        let may_cache = self.pad_unit == 1 && self.device.calls.segments.may_choose_cache();
        if may_cache && self.caching.take_wish() {
            self.flights.wait_for(Which::All)?;
            self.device.use_cache();
        }
        Ok(())
    }

    fn reach(&mut self, goal: Goal) -> Result<()> {
        while let Some(step) = self.planner.next(&self.tail, goal) {
            self.take(&step)?;
        }
        Ok(())
    }

    fn take(&mut self, step: &Step) -> Result<()> {
        // The tail counts on the syncs in flight, and a method may allow only one at a time.
        if !matches!(step, Step::Write { .. }) {
            self.flights.wait_for(Which::All)?;
        }
        if let Step::Enter(_) = step {
            // The planner leaves only a file that is settled.
            self.progress.raise_synced(self.progress.written());
        }
        self.device.run(step, &self.drain)?;
        let has_left = self.tail.segment.is_some();
        self.tail = self.planner.after(&self.tail, step);
        match step {
            Step::Enter(_) if has_left => {
                self.caching.turn_over();
                self.use_cache_if_wished()?;
            }
            Step::Write { bytes, .. } => {
                // Appends can go on during the sync.
                self.drain.release(bytes.end.align_down(self.progress.ring.block));
                self.room.wake(self.progress.ring.limit().into());
                if let Some(end) = self.next_batch_end.take() {
                    self.note_batch_end(end);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Reports `end` as written, now or once it is. With `pad_flushes`, only a batch end on a block
    /// boundary counts. No flight may be writing.
    fn note_batch_end(&mut self, end: Lsn) {
        if end.offset_in(self.pad_unit) != 0 {
            return;
        }
        let before = self.progress.written();
        if end > self.tail.written {
            self.next_batch_end.get_or_insert(end);
        } else if self.progress.raise_written(end) {
            self.custody.note_written(before..end);
        }
    }
}
