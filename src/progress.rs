//! How far an open log has got, and whether it still runs. Every other part asks here.
//!
//! Each position is a batch end and only rises, in this order, which is asserted as they move:
//!
//! ```text
//! first <= mark <= synced <= written <= head     and     durable <= written
//! ```

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Poll, Waker};
use std::time::Duration;

use crate::error::{Error, Result};
use crate::lsn::Lsn;
use crate::ring::Ring;
use crate::runtime::primitives::{AtomicLsn, AtomicU32};
use crate::runtime::{Call, Event, Host, Place, Waiters, event};
use crate::stats::{Counters, Stats};

/// What has befallen a log, as bits of its health. None is ever taken back.
#[derive(Clone, Copy)]
pub enum Fate {
    /// No append or checkpoint is accepted.
    Closing = 1,
    /// The last flush is done, and the background tasks are to end.
    Stopping = 2,
    /// Nothing is read either, and no position will move.
    Closed = 4,
    /// Nothing is accepted, written or acknowledged.
    Failed = 8,
}

pub struct Progress {
    pub host: Host,
    pub counters: Arc<Counters>,
    /// Its head is the end of the last append.
    pub ring: Arc<Ring>,
    opened_at: Lsn,
    /// Handed to the operating system.
    written: AtomicLsn,
    /// Through the sync method, and so acknowledged.
    durable: AtomicLsn,
    /// Known to be through a real sync, whatever the method. The mark may move this far.
    synced: AtomicLsn,
    /// The control file says that the log is synced this far.
    mark: AtomicLsn,
    /// The control file says that nothing below is needed.
    first: AtomicLsn,
    /// Loads pair with the update in `declare`.
    health: AtomicU32,
    /// Set before `Fate::Failed` is.
    failure: OnceLock<Error>,
    /// Where a truncation ends the log. Set before `Fate::Closing` is.
    cut: OnceLock<Lsn>,
    /// Those who wait for `durable`, by position.
    waiters: Arc<Waiters>,
    listeners: parking_lot::Mutex<Listeners>,
}

/// All that a change of health wakes.
#[derive(Clone, Default)]
struct Listeners {
    queues: Vec<Weak<Waiters>>,
    bells: Vec<Arc<Event>>,
}

impl Progress {
    /// For a log that starts at `first`, and is synced and marked up to the ring's head.
    pub fn new(host: &Host, counters: Arc<Counters>, ring: &Arc<Ring>, first: Lsn) -> Progress {
        let (end, waiters) = (ring.head(), Waiters::new(host));
        let listeners = Listeners { queues: vec![Arc::downgrade(&waiters)], bells: Vec::new() };
        Progress {
            host: host.clone(),
            counters,
            ring: ring.clone(),
            opened_at: end,
            written: AtomicLsn::new(end),
            durable: AtomicLsn::new(end),
            synced: AtomicLsn::new(end),
            mark: AtomicLsn::new(end),
            first: AtomicLsn::new(first),
            health: AtomicU32::new(0),
            failure: OnceLock::new(),
            cut: OnceLock::new(),
            waiters,
            listeners: listeners.into(),
        }
    }

    /// A wait queue for another part. Every change of health wakes all who are in it.
    pub fn new_queue(&self) -> Arc<Waiters> {
        let queue = Waiters::new(&self.host);
        let queues = &mut self.listeners.lock().queues;
        if queues.len() == queues.capacity() {
            queues.retain(|queue| queue.strong_count() > 0);
            queues.reserve(queues.len());
        }
        queues.push(Arc::downgrade(&queue));
        queue
    }

    /// A bell for a background task. Every change of health rings it.
    pub fn new_bell(&self) -> Arc<Event> {
        let bell = Arc::<Event>::default();
        self.listeners.lock().bells.push(bell.clone());
        bell
    }

    // Positions.

    pub fn head(&self) -> Lsn {
        self.ring.head()
    }

    pub fn written(&self) -> Lsn {
        self.written.get()
    }

    #[inline]
    pub fn durable(&self) -> Lsn {
        self.durable.get()
    }

    pub fn synced(&self) -> Lsn {
        self.synced.get()
    }

    pub fn mark(&self) -> Lsn {
        self.mark.get()
    }

    #[inline]
    pub fn first(&self) -> Lsn {
        self.first.get()
    }

    /// Whether enough has been appended, and not written, to be worth a write of its own.
    pub fn has_backlog(&self) -> bool {
        self.ring.has_backlog(self.head())
    }

    /// Whether an append has reserved its range and is still being copied.
    pub fn is_filling(&self) -> bool {
        self.ring.published().batch_end < self.head()
    }

    /// Tells whether that is news.
    pub fn raise_written(&self, end: Lsn) -> bool {
        assert!(end <= self.head(), "only what was appended is written");
        self.written.raise(end)
    }

    /// Wakes nobody, since the group calls it under its lock. [`announce`](Self::announce) does.
    pub fn raise_durable(&self, end: Lsn) {
        assert!(end <= self.written(), "only what was written is durable");
        self.durable.raise(end);
    }

    pub fn raise_synced(&self, end: Lsn) {
        assert!(end <= self.written(), "only what was written is synced");
        self.synced.raise(end);
    }

    /// Takes note of what the control file now says, durably.
    pub fn raise_stored(&self, first: Lsn, mark: Lsn) {
        assert!(first <= mark && mark <= self.synced(), "only what was synced is stored");
        self.mark.raise(mark);
        self.first.raise(first);
    }

    /// How far the log must get to cover `lsn` and the batch that starts there. Positions stop only
    /// at batch ends, so reaching one byte into a batch means covering all of it.
    pub fn target(&self, action: &str, lsn: Lsn) -> Result<Lsn> {
        if lsn < self.durable() {
            return Ok(lsn.plus(1));
        }
        let head = self.head();
        if lsn > head { Err(Error::past_end(action, lsn, head)) } else { Ok(lsn.plus(1).min(head)) }
    }

    pub fn stats(&self) -> Stats {
        self.counters.snapshot(self.ring.records(), self.head().since(self.opened_at))
    }

    // Health.

    #[inline]
    pub fn is(&self, fate: Fate) -> bool {
        self.health.load(Acquire) & fate as u32 != 0
    }

    /// Ends appends, and wakes every waiter and task to look at the new health.
    pub fn declare(&self, fate: Fate) {
        // The health first, then the ring. In the other order:
        //   closer:   closes the ring
        //   appender: is refused by the ring, finds the log healthy, and has no error to give
        self.health.fetch_or(fate as u32, AcqRel);
        self.ring.close();
        let Listeners { queues, bells } = self.listeners.lock().clone();
        queues.iter().filter_map(Weak::upgrade).for_each(|queue| queue.wake_all());
        bells.iter().for_each(|bell| bell.notify());
    }

    /// Poisons the log, and gives the error that all callers get from now on: the first one.
    pub fn fail(&self, cause: Error) -> Error {
        let is_first = self.failure.set(cause.into_poison()).is_ok();
        let error = self.failure.get().expect("just set").clone();
        if is_first {
            let event = event!(ERROR, error = error.to_string(); "the log is poisoned");
            self.host.notifier.report(event);
        }
        self.declare(Fate::Failed);
        error
    }

    /// Runs I/O only on a log that has not failed, and poisons the log if the I/O fails or panics.
    pub fn guard<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check_healthy()?;
        catch_unwind(AssertUnwindSafe(work))
            .unwrap_or_else(|_| Err(Error::panicked()))
            .map_err(|error| self.fail(error))
    }

    /// Whether the log may write.
    pub fn check_healthy(&self) -> Result<()> {
        match self.is(Fate::Failed) {
            true => Err(self.failure.get().expect("set before the health").clone()),
            false => Ok(()),
        }
    }

    /// Whether the log takes new work.
    pub fn check_accepting(&self) -> Result<()> {
        self.check_healthy()?;
        if self.is(Fate::Closing) { Err(self.closed()) } else { Ok(()) }
    }

    /// Whether the log may be read, as one that has failed still may.
    #[inline]
    pub fn check_open(&self) -> Result<()> {
        self.host.process.check()?;
        if self.is(Fate::Closed) { Err(self.closed()) } else { Ok(()) }
    }

    #[cold]
    fn closed(&self) -> Error {
        self.cut.get().map_or_else(Error::closed, |&end| Error::cut(end))
    }

    /// From now on no caller is told that the log has reached anything past `end`.
    pub fn cut_at(&self, end: Lsn) {
        self.cut.get_or_init(|| end);
    }

    /// The durable end, short of what is being dropped: a truncation flushes that too. The cut is read last,
    /// since it is set before that flush.
    #[inline]
    pub fn acknowledged(&self) -> Lsn {
        let durable = self.durable();
        self.cut.get().map_or(durable, |&end| durable.min(end))
    }

    /// The last step of telling a caller that the log has reached `target`.
    #[inline]
    pub fn check_uncut(&self, target: Lsn) -> Result<()> {
        self.cut.get().filter(|&&end| end < target).map_or(Ok(()), |&end| Err(Error::cut(end)))
    }

    /// Lets an append that is being copied finish.
    pub fn pause(&self, pauses: &mut u32) -> Result<()> {
        self.host.scheduler.pause(*pauses);
        *pauses = pauses.saturating_add(1);
        self.check_healthy()
    }

    // Waiting for the durable end.

    /// Wakes those whom the durable end has reached.
    pub fn announce(&self) {
        self.waiters.wake(self.durable().into());
    }

    /// How a wait for the durable end to reach `target` ends; `None` while it has to go on.
    pub fn outcome(&self, target: Lsn) -> Option<Result<()>> {
        if let Err(forked) = self.host.process.check() {
            return Some(Err(forked));
        }
        // The health first, then the position. In the other order:
        //   waiter: finds the durable end short of its target
        //   closer: flushes that far, closes
        //   waiter: finds the log closed, and gives an error for a record that is durable
        let stopped = self.check_healthy().and_then(|()| self.check_open());
        if self.durable() >= target { Some(Ok(())) } else { stopped.err().map(Err) }
    }

    /// Has a committer woken once the durable end has reached `target`.
    pub fn enlist(&self, target: Lsn) -> Call {
        self.waiters.enlist(target.into())
    }

    /// Blocks until the durable end reaches `target`, and tells whether that was within `timeout`.
    pub fn wait(&self, target: Lsn, timeout: Duration) -> Result<bool> {
        let deadline = self.host.scheduler.now().checked_add(timeout);
        let outcome = self.waiters.wait_until(target.into(), deadline, || self.outcome(target));
        let has_reached = outcome.transpose()?.is_some();
        self.check_uncut(target).map(|()| has_reached)
    }

    pub fn poll(&self, place: &mut Option<Place>, target: Lsn, waker: &Waker) -> Poll<Result<()>> {
        let polled = self.waiters.poll(place, (target.into(), waker), || self.outcome(target));
        polled.map(|outcome| outcome.and_then(|()| self.check_uncut(target)))
    }
}
