//! Group commit: who leads a round, who waits, and how they wake.
//!
//! The flusher that completes a group leads it and does the I/O itself, so no round starts with a
//! hand-over. While a group is incomplete, exactly one of its members watches the deadline. A round
//! ends in one broadcast, and those whom it covered return without taking a lock.

use std::time::Duration;

use super::pacer::{CommitDelay, Pacer};
use crate::error::Result;
use crate::lsn::Lsn;
use crate::runtime::Watch;
use crate::runtime::primitives::Mutex;

/// The log, as a leader sees it.
pub trait Rounds {
    /// The end of the last append.
    fn head(&self) -> Lsn;

    /// Makes the log durable up to at least `goal`, and tells how far. It has poisoned the watch
    /// if it fails, and it does not panic.
    fn make_durable(&self, goal: Lsn) -> Result<Lsn>;

    /// Takes note of how long that took.
    fn note_round(&self, time: Duration);
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// A committer: counted, and willing to wait for the others.
    Gather,
    /// Neither.
    Now,
}

pub struct Group {
    /// Never held across I/O or a wait.
    state: Mutex<State>,
}

struct State {
    /// The goal of the round in progress.
    leading: Option<Lsn>,
    rounds: u64,
    /// Committers whom the round in progress covers.
    covered: u32,
    /// Committers who need another round.
    waiting: u32,
    /// One of them is watching the deadline.
    watched: bool,
    pacer: Pacer,
}

impl Group {
    pub fn new(delay: CommitDelay) -> Group {
        let pacer = Pacer::new(delay);
        let state =
            State { leading: None, rounds: 0, covered: 0, waiting: 0, watched: false, pacer };
        Group { state: Mutex::new(state) }
    }

    /// Whether someone is leading, or is about to.
    #[cfg_attr(not(feature = "sim"), allow(dead_code, reason = "only a simulation asks"))]
    pub fn is_busy(&self) -> bool {
        let state = self.state.lock();
        state.leading.is_some() || state.watched
    }

    /// Returns once `watch` has reached `target`, which is at most the head.
    pub fn flush(
        &self,
        log: &impl Rounds,
        watch: &Watch,
        target: Lsn,
        urgency: Urgency,
    ) -> Result<()> {
        let mut uncounted = urgency == Urgency::Gather;
        let mut watching = None;
        loop {
            let ticket = watch.changed.ticket();
            if let Some(outcome) = watch.outcome(target) {
                return outcome;
            }
            let mut state = self.state.lock();
            // The end moves only under this lock, so whoever goes on is woken by a later round.
            if watch.end.get() >= target {
                return Ok(());
            }
            if std::mem::take(&mut uncounted) {
                let is_covered = state.leading.is_some_and(|goal| target <= goal);
                *(if is_covered { &mut state.covered } else { &mut state.waiting }) += 1;
            }
            let mut deadline = None;
            if state.leading.is_none() {
                let (waiting, now) = (state.waiting, watch.scheduler.now());
                let hold =
                    state.pacer.hold_until(waiting, now).filter(|_| urgency == Urgency::Gather);
                if hold.is_none() {
                    let goal = state.begin(log.head());
                    drop(state);
                    return self.lead(log, watch, goal, now);
                }
                if !state.watched || watching == Some(state.rounds) {
                    (state.watched, watching, deadline) = (true, Some(state.rounds), hold);
                }
            }
            let crowd = state.pacer.crowd();
            drop(state);
            // Whoever watches the deadline must not be late for it.
            if let Some(deadline) = deadline {
                watch.scheduler.wait_precisely(&watch.changed, ticket, deadline);
            } else {
                watch.scheduler.linger(&watch.changed, ticket, crowd);
                watch.scheduler.wait(&watch.changed, ticket, None);
            }
        }
    }

    fn lead(&self, log: &impl Rounds, watch: &Watch, goal: Lsn, began: Duration) -> Result<()> {
        let reached = log.make_durable(goal);
        let now = watch.scheduler.now();
        // The log may have failed elsewhere during the sync.
        let reached = reached.and_then(|end| watch.check_healthy().map(|()| end));
        let mut state = self.state.lock();
        if let Ok(end) = reached {
            watch.end.set(end);
        }
        state.leading = None;
        let (covered, waiting) = (state.covered, state.waiting);
        state.pacer.finish_round(covered, waiting, began..now);
        drop(state);
        watch.notify();
        log.note_round(now.saturating_sub(began));
        reached.map(drop)
    }
}

impl State {
    fn begin(&mut self, goal: Lsn) -> Lsn {
        self.leading = Some(goal);
        self.rounds += 1;
        self.covered = std::mem::take(&mut self.waiting);
        self.watched = false;
        goal
    }
}
