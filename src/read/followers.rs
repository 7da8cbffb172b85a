//! Threads that wait for the durable end only to read on. However many there are, a committer wakes
//! one, the *lookout*, and that wakes the rest.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use crate::error::Result;
use crate::lsn::Lsn;
use crate::progress::Progress;
use crate::runtime::primitives::AtomicBool;
use crate::runtime::{ANY_CHANGE, Moment, Waiters};

/// Between two calls of the lookout lies this much time for each other follower, so that waking them
/// takes a bounded share of the processor.
const TIME_EACH: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(2);

pub struct Followers {
    progress: Arc<Progress>,
    has_lookout: AtomicBool,
    /// Where the others wait.
    queue: Arc<Waiters>,
    /// Two hints, which order nothing: how many threads are waiting, and when the lookout may next
    /// wake them, in microseconds.
    count: AtomicU32,
    next_call: AtomicU64,
}

enum Turn {
    /// The lookout's, from when the durable end was here.
    LookOut(Lsn),
    Done(Result<()>),
}

impl Followers {
    pub fn new(progress: &Arc<Progress>) -> Followers {
        Followers {
            progress: progress.clone(),
            has_lookout: AtomicBool::new(false),
            queue: progress.new_queue(),
            count: AtomicU32::new(0),
            next_call: AtomicU64::new(0),
        }
    }

    /// Blocks until the durable end reaches `target`, and tells whether that was within `timeout`.
    pub fn wait(&self, target: Lsn, timeout: Duration) -> Result<bool> {
        let clock = &self.progress.host.scheduler;
        let deadline = clock.now().checked_add(timeout);
        self.count.fetch_add(1, Relaxed);
        let outcome = loop {
            let outcome = self.progress.outcome(target);
            if outcome.is_some() || deadline.is_some_and(|deadline| clock.now() >= deadline) {
                break outcome;
            }
            match self.queue.wait_until(ANY_CHANGE, deadline, || self.turn(target)) {
                Some(Turn::LookOut(seen)) => self.look_out(seen, deadline),
                Some(Turn::Done(outcome)) => break Some(outcome),
                None => {}
            }
        };
        self.count.fetch_sub(1, Relaxed);
        Ok(outcome.transpose()?.is_some())
    }

    /// A lookout reads the durable end before it takes its post, and the others after they have found
    /// that taken. Otherwise:
    ///
    /// ```text
    /// follower: finds the durable end short of its target
    /// leader:   raises it that far
    /// lookout:  takes its post, and waits for the end to rise again
    /// follower: finds the post taken, and sleeps
    /// ```
    fn turn(&self, target: Lsn) -> Option<Turn> {
        let seen = self.progress.durable();
        if seen < target && !self.has_lookout.swap(true, AcqRel) {
            return Some(Turn::LookOut(seen));
        }
        self.progress.outcome(target).map(Turn::Done)
    }

    fn look_out(&self, seen: Lsn, deadline: Option<Moment>) {
        let clock = &self.progress.host.scheduler;
        let timeout =
            deadline.map_or(Duration::MAX, |deadline| deadline.saturating_sub(clock.now()));
        // Each follower looks at the outcome for itself.
        let _ = self.progress.wait(seen.plus(1), timeout);
        let others = self.count.load(Relaxed) - 1;
        if others > 0 {
            let due = Duration::from_micros(self.next_call.load(Relaxed));
            let due = deadline.map_or(due, |deadline| deadline.min(due));
            if clock.now() < due {
                clock.sleep_until(due);
            }
            let next = clock.now() + (TIME_EACH * others).min(LONGEST_PAUSE);
            self.next_call.store(next.as_micros() as u64, Relaxed);
        }
        self.has_lookout.store(false, Release);
        self.queue.wake_all();
    }
}
