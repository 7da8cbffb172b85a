//! The durable end as the write path publishes it: all that readers know of the writer.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Wake, Waker};
use std::time::Duration;

use super::primitives::AtomicLsn;
use super::{Event, Place, Process, Scheduler, Wakers};
use crate::error::{Error, Result};
use crate::events::event;
use crate::lsn::Lsn;

pub struct Watch {
    pub end: AtomicLsn,
    /// Notified when `end` rises, the log fails or it closes.
    pub changed: Event,
    /// Futures that wait for `end`.
    pub wakers: Wakers,
    pub scheduler: Arc<dyn Scheduler>,
    failure: OnceLock<Error>,
    closed: AtomicBool,
    pub process: Process,
}

impl Watch {
    pub fn new(end: Lsn, scheduler: Arc<dyn Scheduler>) -> Watch {
        Watch {
            end: AtomicLsn::new(end),
            changed: Event::default(),
            wakers: Wakers::new(Arc::default()),
            scheduler,
            failure: OnceLock::new(),
            closed: AtomicBool::new(false),
            process: Process::current(),
        }
    }

    pub fn notify(&self) {
        self.changed.notify();
        self.wakers.alert(self.reached());
    }

    /// Waits for this position or less are over.
    pub fn reached(&self) -> Lsn {
        let stopped = self.failure.get().is_some() || self.closed.load(Ordering::SeqCst);
        if stopped { Lsn::LIMIT } else { self.end.get() }
    }

    /// Poisons the log, and gives the error that all callers get from now on: the first one.
    pub fn fail(&self, cause: Error) -> Error {
        let is_first = self.failure.set(cause.into_poison()).is_ok();
        let error = self.failure.get().expect("just set").clone();
        self.notify();
        if is_first {
            event!(ERROR, error = error.to_string(); "the log is poisoned");
        }
        error
    }

    pub fn close(&self) {
        self.closed.store(true, Ordering::SeqCst);
        self.notify();
    }

    pub fn check_healthy(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    #[inline]
    pub fn check_open(&self) -> Result<()> {
        self.process.check()?;
        if self.closed.load(Ordering::SeqCst) { Err(Error::closed()) } else { Ok(()) }
    }

    /// How a wait for the end to reach `target` ends; `None` while it has to go on.
    pub fn outcome(&self, target: Lsn) -> Option<Result<()>> {
        if let Err(forked) = self.process.check() {
            return Some(Err(forked));
        }
        // In this order: the end is final by the time the log is seen closed.
        let stopped = self.check_healthy().and_then(|()| self.check_open());
        if self.end.get() >= target { Some(Ok(())) } else { stopped.err().map(Err) }
    }

    pub fn poll(&self, place: &mut Place, target: Lsn, waker: &Waker) -> Poll<Result<()>> {
        self.wakers.poll(place, (target, waker), || self.outcome(target))
    }

    /// Blocks until the end reaches `target`, and tells whether that was within `timeout`. It wakes
    /// with every round's committers, which suits a target that the next round will reach.
    pub fn wait_near(&self, target: Lsn, timeout: Duration) -> Result<bool> {
        self.block_on(&self.changed, timeout, || self.outcome(target))
    }

    /// The same, but rounds that fall short of `target` do not pay for waking it.
    pub fn wait_far(&self, target: Lsn, timeout: Duration) -> Result<bool> {
        struct Alarm(Event);
        impl Wake for Alarm {
            fn wake(self: Arc<Self>) {
                self.0.notify();
            }
        }
        let (alarm, mut place) = (Arc::new(Alarm(Event::default())), Place::default());
        let waker = Waker::from(alarm.clone());
        let reached =
            self.block_on(&alarm.0, timeout, || match self.poll(&mut place, target, &waker) {
                Poll::Ready(outcome) => Some(outcome),
                Poll::Pending => None,
            });
        self.wakers.leave(&mut place);
        reached
    }

    fn block_on(
        &self,
        event: &Event,
        timeout: Duration,
        mut outcome: impl FnMut() -> Option<Result<()>>,
    ) -> Result<bool> {
        let deadline = self.scheduler.now().checked_add(timeout);
        loop {
            let ticket = event.ticket();
            if let Some(outcome) = outcome() {
                return outcome.map(|()| true);
            }
            if deadline.is_some_and(|deadline| self.scheduler.now() >= deadline) {
                return Ok(false);
            }
            self.scheduler.wait(event, ticket, deadline);
        }
    }
}
