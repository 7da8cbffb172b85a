//! The line of appends that wait, first come first served.
//!
//! Once one of them meets an obstacle the line is *barred*, and newcomers join it. Free room is then
//! *granted* from the front, and only those with a grant, and the first, may try to reserve. So a
//! large append gets its turn, and only those are woken who can go on. The bar is lifted when the
//! first leaves and all others have a grant, since waiting in line costs a context switch.
//!
//! A future that has been woken may never be polled, and would then hold up everyone. After a while
//! all futures are *dismissed*. Each that is polled again gets its old place back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::progress::Progress;
use crate::runtime::primitives::{AtomicBool, Mutex};
use crate::runtime::{Event, Moment, Place, Waiters};

/// How long a future that has been woken is waited for. That doubles each time it is too slow, so
/// that one on a busy executor is served in the end.
const FIRST_PATIENCE: Duration = Duration::from_millis(25);
const MOST_PATIENCE: Duration = Duration::from_millis(1600);

pub struct Line {
    queue: Mutex<Queue>,
    /// Changed under the lock. A newcomer that reads a stale value only goes first, or joins a line
    /// that lets it through, so it orders nothing.
    is_barred: AtomicBool,
    /// Those who wait for their turn, by number.
    pub turns: Arc<Waiters>,
    /// That of whoever calls [`Line::dismiss_if_stalled`].
    watchdog_bell: Arc<Event>,
}

#[derive(Default)]
struct Queue {
    entries: BTreeMap<u64, Entry>,
    last_number: u64,
    /// Over all entries.
    bytes: u64,
    futures: usize,
    /// Entries up to this number have a grant, for this many bytes.
    granted: u64,
    granted_bytes: u64,
}

/// What one in line can do.
pub enum Standing {
    MayTry,
    /// It would have a grant if there were room for this many bytes.
    Needs(u64),
}

struct Entry {
    turn: Turn,
    /// Where it waits, unless it is a thread.
    place: Option<Place>,
    /// When it was first seen to have been woken, since it last tried.
    woken_at: Option<Moment>,
}

/// One append's standing in the line.
#[derive(Clone, Copy)]
pub struct Turn {
    pub number: u64,
    size: u64,
    /// Only a future has any.
    patience: Option<Duration>,
}

impl Queue {
    fn is_first(&self, turn: &Turn) -> bool {
        self.entries.keys().next() == Some(&turn.number)
    }

    fn first_without_grant(&self) -> Option<Turn> {
        self.entries.range(self.granted + 1..).next().map(|(_, entry)| entry.turn)
    }

    /// Shares out `room`, the bytes that the log can take just now. Gives the last number to wake:
    /// that of the first without a grant, whose job it is to get more room.
    fn grant(&mut self, room: u64) -> u64 {
        while let Some(next) = self.first_without_grant() {
            if self.granted_bytes + next.size > room {
                return next.number;
            }
            (self.granted, self.granted_bytes) = (next.number, self.granted_bytes + next.size);
        }
        self.granted
    }

    fn revoke_grants(&mut self) {
        (self.granted, self.granted_bytes) = (0, 0);
    }

    fn remove(&mut self, number: u64) -> Option<Entry> {
        self.entries.remove(&number).inspect(|entry| {
            self.bytes -= entry.turn.size;
            self.futures -= usize::from(entry.turn.patience.is_some());
            if number <= self.granted {
                self.granted_bytes -= entry.turn.size;
            }
        })
    }
}

impl Line {
    pub fn new(progress: &Progress, watchdog_bell: &Arc<Event>) -> Line {
        Line {
            queue: Mutex::default(),
            is_barred: AtomicBool::new(false),
            turns: progress.new_queue(),
            watchdog_bell: watchdog_bell.clone(),
        }
    }

    #[inline(always)]
    pub fn is_barred(&self) -> bool {
        self.is_barred.load(Relaxed)
    }

    pub fn is_empty(&self) -> bool {
        self.queue.lock().entries.is_empty()
    }

    pub fn is_first(&self, turn: &Turn) -> bool {
        self.queue.lock().is_first(turn)
    }

    /// Whoever joins must [`leave`](Self::leave).
    pub fn join(&self, size: u64, is_future: bool) -> Turn {
        let mut queue = self.queue.lock();
        queue.last_number += 1;
        let turn =
            Turn { number: queue.last_number, size, patience: is_future.then_some(FIRST_PATIENCE) };
        self.insert(&mut queue, turn);
        turn
    }

    fn insert(&self, queue: &mut Queue, turn: Turn) {
        if turn.number <= queue.granted {
            queue.revoke_grants();
        }
        queue.entries.insert(turn.number, Entry { turn, place: None, woken_at: None });
        queue.bytes += turn.size;
        queue.futures += usize::from(turn.patience.is_some());
        if turn.patience.is_some() && queue.futures == 1 {
            self.watchdog_bell.notify();
        }
    }

    /// The entry of one who shows that it is alive, put back if it had been dismissed.
    fn entry<'a>(&self, queue: &'a mut Queue, turn: &mut Turn) -> &'a mut Entry {
        if !queue.entries.contains_key(&turn.number) {
            turn.patience = turn.patience.map(|patience| (2 * patience).min(MOST_PATIENCE));
            self.insert(queue, *turn);
        }
        let entry = queue.entries.get_mut(&turn.number).expect("just inserted");
        entry.woken_at = None;
        entry
    }

    pub fn standing(&self, turn: &mut Turn, room: u64) -> Standing {
        let mut queue = self.queue.lock();
        self.entry(&mut queue, turn);
        let (before, last_to_wake) = (queue.granted, queue.grant(room));
        let standing = if !self.is_barred() || turn.number <= queue.granted || queue.is_first(turn)
        {
            Standing::MayTry
        } else if turn.number == last_to_wake {
            Standing::Needs(queue.granted_bytes + turn.size)
        } else {
            // More than it needs, which spares adding up all those before it.
            Standing::Needs(queue.bytes)
        };
        let has_granted = queue.granted > before;
        drop(queue);
        if has_granted {
            self.turns.wake(last_to_wake);
        }
        standing
    }

    /// For one who has met an obstacle. Tells whether it is the first, and so is to deal with that.
    pub fn bar(&self, turn: &mut Turn) -> bool {
        let mut queue = self.queue.lock();
        self.entry(&mut queue, turn);
        // Newcomers have taken the room that was granted.
        queue.revoke_grants();
        self.is_barred.store(true, Relaxed);
        queue.is_first(turn)
    }

    /// Keeps the place where one who is not a thread waits. Gives the last one, to drop with no lock held.
    #[must_use]
    pub fn keep(&self, turn: &mut Turn, place: Place) -> Option<Place> {
        self.entry(&mut self.queue.lock(), turn).place.replace(place)
    }

    pub fn leave(&self, turn: &Turn, room: u64) {
        let mut queue = self.queue.lock();
        let (was_first, entry) = (queue.is_first(turn), queue.remove(turn.number));
        let last_to_wake = queue.grant(room);
        // Only the first lifts the bar. If anyone could, this might go on for ever:
        //   newcomer: joins, finds room for all, leaves and lifts the bar
        //   others:   take that room before the first has woken
        if was_first && queue.first_without_grant().is_none() {
            self.is_barred.store(false, Relaxed);
        }
        drop(queue);
        self.turns.wake(last_to_wake);
        drop(entry);
    }

    /// Dismisses all futures if the first in line is one that has not been polled in time. Tells when
    /// to look again, unless no future is in line.
    pub fn dismiss_if_stalled(&self, now: Moment) -> Option<Moment> {
        let mut queue = self.queue.lock();
        let next_look = Some(now + FIRST_PATIENCE).filter(|_| queue.futures > 0)?;
        let first = queue.entries.values_mut().next()?;
        let is_woken = first.place.as_ref().is_none_or(|place| !place.is_waiting());
        let patience = first.turn.patience.filter(|_| is_woken);
        if patience.is_none_or(|patience| now < *first.woken_at.get_or_insert(now) + patience) {
            return Some(next_look);
        }
        // All of them, or a thousand on one stalled executor would be waited for one after another.
        let futures = queue.entries.values().filter(|entry| entry.turn.patience.is_some());
        let numbers: Vec<u64> = futures.map(|entry| entry.turn.number).collect();
        let dismissed: Vec<Entry> =
            numbers.into_iter().filter_map(|number| queue.remove(number)).collect();
        let last_to_wake = queue.grant(0);
        if queue.entries.is_empty() {
            self.is_barred.store(false, Relaxed);
        }
        drop(queue);
        self.turns.wake(last_to_wake);
        dismissed.into_iter().filter_map(|entry| entry.place).for_each(Place::wake);
        None
    }
}
