//! Futures that wait for a position.
//!
//! A waker is a caller's code. So whoever makes progress only rings a bell, and the wakers are run
//! by the task that answers it, with no lock held: a slow one can never stall a committer.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::AcqRel};
use std::task::{Poll, Waker};

use parking_lot::Mutex;

use super::{Event, Process};
use crate::lsn::Lsn;

const NOBODY: u64 = u64::MAX;

pub struct Wakers {
    pub bell: Arc<Event>,
    process: Process,
    list: Mutex<List>,
    /// At most the lowest position in the list. Only ever touched by read-modify-writes, so that
    /// either a new waiter sees the progress, or the one who made it sees the waiter.
    lowest: AtomicU64,
}

#[derive(Default)]
struct List {
    wakers: BTreeMap<(Lsn, u64), Waker>,
    parked: u64,
}

/// One future's place in the list. The future gives it up when it is dropped.
#[derive(Default)]
pub struct Place(Option<(Lsn, u64)>);

impl Wakers {
    pub fn new(bell: Arc<Event>) -> Wakers {
        Wakers {
            bell,
            process: Process::current(),
            list: Mutex::default(),
            lowest: AtomicU64::new(NOBODY),
        }
    }

    /// Gives what `ready` does, or else has `waker` woken once `position` is reached.
    pub fn poll<T>(
        &self,
        place: &mut Place,
        (position, waker): (Lsn, &Waker),
        mut ready: impl FnMut() -> Option<T>,
    ) -> Poll<T> {
        let outcome = ready().or_else(|| {
            self.park(place, position, waker.clone());
            ready()
        });
        if outcome.is_some() {
            self.leave(place);
        }
        outcome.map_or(Poll::Pending, Poll::Ready)
    }

    fn park(&self, place: &mut Place, position: Lsn, waker: Waker) {
        let mut list = self.list.lock();
        list.parked += 1;
        let key = (position, list.parked);
        let earlier = place.0.replace(key).and_then(|key| list.wakers.remove(&key));
        list.wakers.insert(key, waker);
        self.lowest.fetch_min(position.into(), AcqRel);
        drop(list);
        drop(earlier);
    }

    pub fn leave(&self, place: &mut Place) {
        let key = place.0.take().filter(|_| self.process.is_current());
        drop(key.and_then(|key| self.list.lock().wakers.remove(&key)));
    }

    /// Rings the bell if anyone waits for `reached` or less.
    pub fn alert(&self, reached: Lsn) {
        if self.lowest.fetch_add(0, AcqRel) <= reached.into() {
            self.bell.notify();
        }
    }

    /// Wakes all who wait for `reached` or less. A waker that panics harms no other.
    pub fn wake(&self, reached: Lsn) {
        let mut list = self.list.lock();
        let later = list.wakers.split_off(&(reached.plus(1), 0));
        let due = std::mem::replace(&mut list.wakers, later);
        let lowest = list.wakers.first_key_value().map_or(NOBODY, |((at, _), _)| (*at).into());
        self.lowest.swap(lowest, AcqRel);
        drop(list);
        for waker in due.into_values() {
            let _ = catch_unwind(AssertUnwindSafe(|| waker.wake()));
        }
    }
}
