//! How far there is room, and the way to ask the keeper for more.
//!
//! An append is refused only by an attempt that began after it asked. So `Full` always means a real
//! lack of space, and never that of before a checkpoint.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::error::{Error, Result};
use crate::lsn::Lsn;
use crate::progress::Progress;
use crate::ring::Ring;
use crate::runtime::primitives::{AtomicLsn, Mutex};
use crate::runtime::{ANY_CHANGE, Event, Waiters};

/// Why there are no more segments, and how far there was room.
pub type Shortage = (Error, Lsn);

pub struct Space {
    /// How far appends are admitted: the end of the highest prepared segment, unless a file before
    /// that lacks space or cannot be opened.
    prepared: AtomicLsn,
    /// How much of that an ordinary append leaves free. It orders nothing.
    reserve: AtomicU64,
    requests: Mutex<Requests>,
    /// Those who wait for an answer.
    pub answers: Arc<Waiters>,
    pub keeper_bell: Arc<Event>,
}

#[derive(Default)]
struct Requests {
    demand: Demand,
    /// The number of the last request that has been answered.
    answered: u64,
    /// Why that answer fell short.
    shortage: Option<Shortage>,
    /// Why the next segment cannot be had, if that is the system's doing.
    trouble: Option<Error>,
    /// Whether a layer over the log may yet raise the reserve.
    is_opening: bool,
}

/// One append's request for segments.
#[derive(Clone, Copy)]
pub struct Request {
    need: Lsn,
    number: u64,
}

/// All that has been asked of the keeper since it last looked.
#[derive(Clone, Copy, Default)]
pub struct Demand {
    pub need: Lsn,
    last_request: u64,
    /// Whether an append is waiting.
    pub is_awaited: bool,
    /// Whether all files are due for a look.
    pub wants_check: bool,
}

impl Space {
    pub fn new(progress: &Progress, prepared: Lsn, keeper_bell: &Arc<Event>) -> Space {
        Space {
            prepared: AtomicLsn::new(prepared),
            reserve: AtomicU64::new(0),
            requests: Mutex::default(),
            answers: progress.new_queue(),
            keeper_bell: keeper_bell.clone(),
        }
    }

    #[inline]
    pub fn prepared(&self) -> Lsn {
        self.prepared.get()
    }

    #[inline]
    pub fn reserve(&self) -> u64 {
        self.reserve.load(Relaxed)
    }

    /// The keeper prepares it when it next runs.
    pub fn set_reserve(&self, bytes: u64) {
        self.reserve.store(bytes, Relaxed);
    }

    /// While it is set, no prepared segment is given back.
    pub fn set_opening(&self, is_opening: bool) {
        self.requests.lock().is_opening = is_opening;
    }

    pub fn trouble(&self) -> Option<Error> {
        self.requests.lock().trouble.clone()
    }

    /// Asks for segments up to `need`.
    pub fn request(&self, need: Lsn) -> Request {
        let number = self.ask(|demand| {
            (demand.need, demand.is_awaited) = (demand.need.max(need), true);
            demand.last_request += 1;
            demand.last_request
        });
        Request { need, number }
    }

    /// Asks the keeper to look at all files.
    pub fn request_check(&self) {
        self.ask(|demand| demand.wants_check = true);
    }

    /// Asks the keeper to bring the mark up to date, as it does whenever it runs.
    pub fn request_mark(&self) {
        self.ask(|_| {});
    }

    fn ask<T>(&self, change: impl FnOnce(&mut Demand) -> T) -> T {
        let outcome = change(&mut self.requests.lock().demand);
        self.keeper_bell.notify();
        outcome
    }

    /// `Ok` means that reserving is worth another try; `None` that there is no answer yet.
    pub fn answer_to(&self, request: Request) -> Option<Result<()>> {
        if self.prepared() >= request.need {
            return Some(Ok(()));
        }
        let requests = self.requests.lock();
        (requests.answered >= request.number).then(|| match &requests.shortage {
            Some((error, room)) if *room < request.need => Err(error.clone()),
            _ => Ok(()),
        })
    }

    // The keeper's side.

    pub fn take_demand(&self) -> Demand {
        let demand = &mut self.requests.lock().demand;
        std::mem::replace(demand, Demand { last_request: demand.last_request, ..Demand::default() })
    }

    /// Whether, since then, an append has begun to wait or a look at the files has fallen due.
    pub fn has_urgent_demand(&self) -> bool {
        let demand = self.requests.lock().demand;
        demand.is_awaited || demand.wants_check
    }

    pub fn admit_until(&self, prepared: Lsn) {
        self.prepared.set(prepared);
        self.answers.wake(ANY_CHANGE);
    }

    /// Admits appends only up to `end` from now on, and tells whether it does. It does not if one is
    /// under way, or if they have got past `end` less the reserve and `margin`.
    pub fn withdraw_past(&self, ring: &Ring, end: Lsn, margin: u64) -> bool {
        if self.requests.lock().is_opening {
            return false;
        }
        let before = self.prepared();
        self.prepared.set(before.min(end));
        let is_unused = ring.is_at_rest() && ring.head().plus(self.reserve() + margin) <= end;
        if !is_unused {
            self.admit_until(before);
        }
        is_unused
    }

    pub fn set_trouble(&self, trouble: Option<Error>) {
        self.requests.lock().trouble = trouble;
    }

    pub fn answer(&self, demand: Demand, shortage: Option<Shortage>) {
        if demand.is_awaited {
            let mut requests = self.requests.lock();
            (requests.answered, requests.shortage) = (demand.last_request, shortage);
            drop(requests);
            self.answers.wake(ANY_CHANGE);
        }
    }
}
