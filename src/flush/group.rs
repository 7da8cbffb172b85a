//! Group commit: who leads a round, who waits, and how they wake.
//!
//! The flusher that completes a group leads it and does the I/O itself, so no round starts with a
//! hand-over. While a group is incomplete, exactly one of its members watches the deadline. A round
//! ends in one broadcast, and those whom it covered return without taking a lock.

use std::time::Duration;

use super::pacer::{CommitDelay, Pacer};
use crate::error::Result;
use crate::lsn::Lsn;
use crate::progress::Progress;
use crate::runtime::primitives::Mutex;

/// The log, as a leader sees it.
pub trait Rounds {
    /// Makes the log durable up to at least `goal`, and tells how far. It has poisoned the log if
    /// it fails, and it does not panic.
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
    members: Mutex<Members>,
}

struct Members {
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
        let members =
            Members { leading: None, rounds: 0, covered: 0, waiting: 0, watched: false, pacer };
        Group { members: Mutex::new(members) }
    }

    /// Whether someone is leading, or is about to.
    pub fn is_busy(&self) -> bool {
        let members = self.members.lock();
        members.leading.is_some() || members.watched
    }

    /// Returns once the durable end has reached `target`, which is at most the head.
    pub fn flush(
        &self,
        log: &impl Rounds,
        progress: &Progress,
        target: Lsn,
        urgency: Urgency,
    ) -> Result<()> {
        let mut uncounted = urgency == Urgency::Gather;
        let (scheduler, mut watching) = (&progress.host.scheduler, None);
        loop {
            if let Some(outcome) = progress.outcome(target) {
                return outcome;
            }
            let mut members = self.members.lock();
            // Looked at again, since the durable end moves only under this lock. Otherwise:
            //   committer: finds the durable end short of its target
            //   leader:    covers it, ends its round, and wakes those who have enlisted
            //   committer: enlists for a round that nobody needs, or leads an empty one
            if progress.durable() >= target {
                return Ok(());
            }
            if std::mem::take(&mut uncounted) {
                let is_covered = members.leading.is_some_and(|goal| target <= goal);
                *(if is_covered { &mut members.covered } else { &mut members.waiting }) += 1;
            }
            let mut deadline = None;
            if members.leading.is_none() {
                let (waiting, now) = (members.waiting, scheduler.now());
                let hold =
                    members.pacer.hold_until(waiting, now).filter(|_| urgency == Urgency::Gather);
                if hold.is_none() {
                    let goal = members.begin(progress.head());
                    drop(members);
                    return self.lead(log, progress, goal, now);
                }
                if !members.watched || watching == Some(members.rounds) {
                    (members.watched, watching, deadline) = (true, Some(members.rounds), hold);
                }
            }
            let (crowd, call) = (members.pacer.crowd(), progress.enlist_for_next_round());
            drop(members);
            if let Some(outcome) = progress.outcome(target) {
                return outcome;
            }
            // Whoever watches the deadline must not be late for it.
            if let Some(deadline) = deadline {
                scheduler.wait_precisely(&call.event, call.ticket, deadline);
            } else {
                scheduler.linger(&call.event, call.ticket, crowd);
                scheduler.wait(&call.event, call.ticket, None);
            }
        }
    }

    fn lead(
        &self,
        log: &impl Rounds,
        progress: &Progress,
        goal: Lsn,
        began: Duration,
    ) -> Result<()> {
        let reached = log.make_durable(goal);
        let now = progress.host.scheduler.now();
        // The log may have failed elsewhere during the sync.
        let reached = reached.and_then(|end| progress.check_healthy().map(|()| end));
        let mut members = self.members.lock();
        if let Ok(end) = reached {
            progress.raise_durable(end);
        }
        members.leading = None;
        let (covered, waiting) = (members.covered, members.waiting);
        members.pacer.finish_round(covered, waiting, began..now);
        drop(members);
        progress.announce();
        log.note_round(now.saturating_sub(began));
        reached.map(drop)
    }
}

impl Members {
    fn begin(&mut self, goal: Lsn) -> Lsn {
        self.leading = Some(goal);
        self.rounds += 1;
        self.covered = std::mem::take(&mut self.waiting);
        self.watched = false;
        goal
    }
}
