//! The durable end as the write path publishes it: all that readers know of the writer.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use super::primitives::AtomicLsn;
use super::{Event, Scheduler};
use crate::error::{Error, Result};
use crate::lsn::Lsn;

pub struct Watch {
    pub end: AtomicLsn,
    /// Notified when `end` rises, the log fails or it closes.
    pub changed: Event,
    pub scheduler: Arc<dyn Scheduler>,
    failure: OnceLock<Error>,
    closed: AtomicBool,
}

impl Watch {
    pub fn new(end: Lsn, scheduler: Arc<dyn Scheduler>) -> Watch {
        Watch {
            end: AtomicLsn::new(end),
            changed: Event::default(),
            scheduler,
            failure: OnceLock::new(),
            closed: AtomicBool::new(false),
        }
    }

    pub fn notify(&self) {
        self.changed.notify();
    }

    /// Poisons the log, and gives the error that all callers get from now on: the first one.
    pub fn fail(&self, cause: Error) -> Error {
        let error = self.failure.get_or_init(|| cause.into_poison()).clone();
        self.notify();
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
        if self.closed.load(Ordering::SeqCst) { Err(Error::closed()) } else { Ok(()) }
    }

    /// How a wait for the end to reach `target` ends; `None` while it has to go on.
    pub fn outcome(&self, target: Lsn) -> Option<Result<()>> {
        // In this order: the end is final by the time the log is seen closed.
        let stopped = self.check_healthy().and_then(|()| self.check_open());
        if self.end.get() >= target { Some(Ok(())) } else { stopped.err().map(Err) }
    }
}
