//! Threads that wait for the durable end only to read on. However many there are, a committer wakes
//! one, the *lookout*, and that wakes the rest. While commits keep coming, the lookout naps between
//! its looks, and committers wake nobody.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};
use std::time::Duration;

use crate::error::Result;
use crate::lsn::Lsn;
use crate::progress::Progress;
use crate::runtime::primitives::AtomicBool;
use crate::runtime::{ANY_CHANGE, Moment, Waiters};

/// Between two calls of the lookout lies this much time for each other follower, so that waking them
/// takes a bounded share of the processor.
const TIME_EACH: Duration = Duration::from_micros(20);
const LONGEST_NAP: Duration = Duration::from_millis(2);
/// Few followers nap too, as long as several rounds pass in this time. If not, rounds are slow or
/// the committer waits for the followers, and calls come at once: twice as many each time, up to a limit.
const SHORTEST_NAP: Duration = Duration::from_micros(250);
const MOST_PROMPT_CALLS: u32 = 256;

pub struct Followers {
    progress: Arc<Progress>,
    has_lookout: AtomicBool,
    /// Where the others wait.
    queue: Arc<Waiters>,
    /// How many threads are waiting. It orders nothing.
    count: AtomicU32,
    pace: parking_lot::Mutex<Pace>,
}

#[derive(Clone, Copy, Default)]
struct Pace {
    next_call: Moment,
    /// How many more calls come without the shortest nap.
    prompt: u32,
    /// How many did last time. Zero once a nap has paid.
    last_prompt: u32,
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
            pace: Default::default(),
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
        let has_reached = outcome.transpose()?.is_some();
        self.progress.check_uncut(target).map(|()| has_reached)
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
        let (Pace { next_call, mut prompt, mut last_prompt }, rounds) =
            (*self.pace.lock(), &self.progress.counters.flushes);
        if clock.now() < next_call {
            let before = rounds.count();
            clock.sleep_until(deadline.map_or(next_call, |deadline| deadline.min(next_call)));
            if prompt == 0 {
                let has_paid = rounds.count() >= before + 2;
                prompt = if has_paid { 0 } else { (2 * last_prompt).clamp(1, MOST_PROMPT_CALLS) };
                last_prompt = prompt;
            }
        }
        let timeout = deadline.map_or(Duration::MAX, |end| end.saturating_sub(clock.now()));
        // Each follower looks at the outcome for itself.
        let _ = self.progress.wait(seen.plus(1), timeout);

        let shortest = if prompt == 0 { SHORTEST_NAP } else { Duration::ZERO };
        let nap = (TIME_EACH * (self.count.load(Relaxed) - 1)).clamp(shortest, LONGEST_NAP);
        *self.pace.lock() =
            Pace { next_call: clock.now() + nap, prompt: prompt.saturating_sub(1), last_prompt };
        self.has_lookout.store(false, Release);
        self.queue.wake_all();
    }
}
