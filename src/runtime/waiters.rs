//! The one kind of wait queue. Threads, futures and tasks wait in it alike, each under a *key*: the
//! position or turn that it needs. Whoever makes progress wakes those whose key it has reached.
//!
//! A waiter joins the queue and then looks at its condition again. Whoever changes the condition
//! then looks at the queue. Both touch `lowest` with a read-modify-write, so one of them sees the
//! other. With plain loads and stores:
//!
//! ```text
//! waiter: stores its key in `lowest`, loads the old condition, sleeps
//! waker:  stores the new condition, loads the old `lowest`, wakes nobody
//! ```

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::task::{Poll, Waker};

use super::event::{Event, Ticket};
use super::host::Host;
use super::primitives::{AtomicU64, Mutex};
use super::scheduler::Moment;

/// The key of a waiter that every wake-up of its queue concerns.
pub const ANY_CHANGE: u64 = 0;

const NOBODY: u64 = u64::MAX;

/// The serial number of the entry that all threads with one key share, so that one broadcast wakes
/// them. It stays until then, whether or not they still wait.
const THREADS: u64 = 0;

pub struct Waiters {
    host: Host,
    queue: Mutex<Queue>,
    /// At most the lowest key in the queue.
    lowest: AtomicU64,
}

#[derive(Default)]
struct Queue {
    /// By key and serial number.
    alarms: BTreeMap<(u64, u64), Alarm>,
    last_serial: u64,
}

/// How to wake one waiter.
#[derive(Clone)]
pub enum Alarm {
    /// Rung at once.
    Bell(Arc<Event>),
    /// A caller's code, which goes to the notifier.
    Waker(Waker),
}

/// What a thread sleeps on once it has joined a queue.
pub struct Call {
    pub event: Arc<Event>,
    pub ticket: Ticket,
}

/// An alarm's entry in a queue. Dropping it takes the entry out, which may drop a waker.
pub struct Place {
    waiters: Arc<Waiters>,
    id: (u64, u64),
}

impl Waiters {
    pub fn new(host: &Host) -> Arc<Waiters> {
        let (queue, lowest) = (Mutex::default(), AtomicU64::new(NOBODY));
        Arc::new(Waiters { host: host.clone(), queue, lowest })
    }

    /// Blocks until `ready` gives something.
    pub fn wait<T>(&self, key: u64, ready: impl FnMut() -> Option<T>) -> T {
        self.wait_until(key, None, ready).expect("only a deadline ends a wait early")
    }

    /// The same, but it gives `None` at `deadline`.
    pub fn wait_until<T>(
        &self,
        key: u64,
        deadline: Option<Moment>,
        mut ready: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        let scheduler = &self.host.scheduler;
        loop {
            let outcome = ready();
            if outcome.is_some() || deadline.is_some_and(|deadline| scheduler.now() >= deadline) {
                return outcome;
            }
            let call = self.enlist(key);
            if let Some(outcome) = ready() {
                return Some(outcome);
            }
            scheduler.wait(&call.event, call.ticket, deadline);
        }
    }

    /// Gives what `ready` does, or else has `waker` woken once `key` is reached.
    pub fn poll<T>(
        self: &Arc<Self>,
        place: &mut Option<Place>,
        (key, waker): (u64, &Waker),
        mut ready: impl FnMut() -> Option<T>,
    ) -> Poll<T> {
        let outcome = ready().or_else(|| {
            *place = Some(self.park(key, Alarm::Waker(waker.clone())));
            ready()
        });
        if outcome.is_some() {
            *place = None;
        }
        outcome.map_or(Poll::Pending, Poll::Ready)
    }

    /// Adds a thread. It must look at its condition again before it sleeps.
    pub fn enlist(&self, key: u64) -> Call {
        let mut queue = self.queue.lock();
        let alarm = queue.alarms.entry((key, THREADS)).or_insert_with(|| {
            self.lowest.fetch_min(key, AcqRel);
            Alarm::Bell(Arc::default())
        });
        let Alarm::Bell(event) = alarm else { unreachable!("threads share a bell") };
        Call { event: event.clone(), ticket: event.ticket() }
    }

    /// Adds an alarm. Its owner must look at its condition again before it relies on that.
    pub fn park(self: &Arc<Self>, key: u64, alarm: Alarm) -> Place {
        let mut queue = self.queue.lock();
        queue.last_serial += 1;
        let id = (key, queue.last_serial);
        queue.alarms.insert(id, alarm);
        self.lowest.fetch_min(key, AcqRel);
        Place { waiters: self.clone(), id }
    }

    /// Wakes all whose key is `reached` or less.
    pub fn wake(&self, reached: u64) {
        if self.lowest.fetch_add(0, AcqRel) > reached {
            return;
        }
        let mut queue = self.queue.lock();
        let later = queue.alarms.split_off(&(reached + 1, 0));
        let due = std::mem::replace(&mut queue.alarms, later);
        self.lowest.swap(queue.alarms.keys().next().map_or(NOBODY, |&(key, _)| key), AcqRel);
        drop(queue);
        self.ring(due.into_values());
    }

    pub fn wake_all(&self) {
        self.wake(NOBODY - 1);
    }

    fn ring(&self, alarms: impl IntoIterator<Item = Alarm>) {
        let mut wakers = Vec::new();
        for alarm in alarms {
            match alarm {
                Alarm::Bell(bell) => bell.notify(),
                Alarm::Waker(waker) => wakers.push(waker),
            }
        }
        if !wakers.is_empty() {
            self.host.notifier.wake(wakers);
        }
    }
}

impl Place {
    /// Whether its alarm is yet to be rung.
    pub fn is_waiting(&self) -> bool {
        self.waiters.queue.lock().alarms.contains_key(&self.id)
    }

    /// Rings its alarm now, unless that has been done.
    pub fn wake(self) {
        self.waiters.ring(self.take());
    }

    fn take(&self) -> Option<Alarm> {
        // The usual case needs no lock. `park` lowered `lowest` to this key, so it is higher only
        // once a wake-up has taken the entry out.
        if self.waiters.lowest.load(Relaxed) > self.id.0 {
            return None;
        }
        self.waiters.queue.lock().alarms.remove(&self.id)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        // A forked child may find the queue locked for ever.
        if self.waiters.host.process.is_current() {
            drop(self.take());
        }
    }
}
