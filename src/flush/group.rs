//! Group commit: who leads a round, who waits, and how they wake.
//!
//! The flusher that completes a group leads it and does the I/O itself, so no round starts with a
//! hand-over. While a group is incomplete, exactly one of its members watches the deadline. A round
//! ends in one broadcast, and those whom it covered return without taking a lock.
//!
//! While rounds [overlap](Overlap), the deadline is when the next one may start beside them.

use std::collections::VecDeque;
use std::time::Duration;

use super::overlap::{Overlap, Round};
use super::pacer::{CommitDelay, Pacer};
use crate::error::Result;
use crate::lsn::Lsn;
use crate::progress::Progress;
use crate::runtime::Moment;
use crate::runtime::primitives::Mutex;

/// The log, as a leader sees it.
pub trait Rounds {
    /// Makes the log durable up to at least `goal`, and tells how far. It has poisoned the log if
    /// it fails, and it does not panic.
    ///
    /// If another round is in flight it may tell of less. The last to end then tells of both.
    fn make_durable(&self, goal: Lsn, may_overlap: bool) -> Result<Lsn>;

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
    /// The goals of the rounds in progress, in order.
    goals: VecDeque<Lsn>,
    /// How many rounds have begun.
    rounds: u64,
    /// Committers whom the last round to begin covers.
    covered: u32,
    /// Committers who need another round.
    waiting: u32,
    /// How often one of them has begun to watch the deadline, and whether one still does.
    watches: u64,
    is_watched: bool,
    pacer: Pacer,
    overlap: Overlap,
}

/// A round, as it began.
struct Lead {
    goal: Lsn,
    began: Moment,
    number: u64,
    may_overlap: bool,
    has_company: bool,
}

impl Group {
    /// Rounds overlap only if their method `is_concurrent`.
    pub fn new(delay: CommitDelay, is_concurrent: bool) -> Group {
        let members = Members {
            goals: VecDeque::new(),
            rounds: 0,
            covered: 0,
            waiting: 0,
            watches: 0,
            is_watched: false,
            pacer: Pacer::new(delay),
            overlap: Overlap::new(is_concurrent && delay == CommitDelay::Adaptive),
        };
        Group { members: Mutex::new(members) }
    }

    /// Makes rounds overlap, as if they had been taking that long.
    #[cfg(all(test, pagewal_loom))]
    pub fn start_overlapping(&self, time: Duration) {
        let (overlap, round) = (
            &mut self.members.lock().overlap,
            Round { time, had_company: false, left_waiting: true },
        );
        while !overlap.is_on() {
            overlap.note_end(&round, || time);
        }
    }

    /// Whether someone is leading, or is about to.
    pub fn is_busy(&self) -> bool {
        let members = self.members.lock();
        !members.goals.is_empty() || members.is_watched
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
        let (scheduler, mut watch) = (&progress.host.scheduler, None);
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
            let covering = members.goals.iter().position(|&goal| target <= goal);
            if std::mem::take(&mut uncounted) {
                *(if covering.is_some() { &mut members.covered } else { &mut members.waiting }) +=
                    1;
            }
            let mut deadline = None;
            if covering.is_none() && (members.goals.is_empty() || members.overlap.is_on()) {
                let now = scheduler.now();
                match members.next_start(urgency, now) {
                    Some(start) if start <= now => {
                        let lead = members.begin(progress.head(), now);
                        drop(members);
                        self.lead(log, progress, lead);
                        continue;
                    }
                    Some(start) if members.take_watch(&mut watch) => deadline = Some(start),
                    _ => {}
                }
            }
            // One broadcast wakes the first round's members and those who have no round yet.
            let later_goal = covering.filter(|&index| index > 0).map(|index| members.goals[index]);
            let call = progress.enlist(later_goal.unwrap_or(progress.durable().plus(1)));
            let crowd = if members.overlap.is_on() { 0 } else { members.pacer.crowd() };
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

    /// A failure has poisoned the log, and reaches every committer that way.
    fn lead(&self, log: &impl Rounds, progress: &Progress, lead: Lead) {
        let reached = log.make_durable(lead.goal, lead.may_overlap);
        let now = progress.host.scheduler.now();
        // The log may have failed elsewhere during the sync.
        let reached = reached.and_then(|end| progress.check_healthy().map(|()| end));
        let mut members = self.members.lock();
        match reached {
            Ok(end) if end > progress.durable() => {
                progress.raise_durable(end);
                members.goals.retain(|&goal| goal > end);
                // That may have covered the watcher. All who could take its place are woken below.
                members.is_watched = false;
            }
            Ok(_) => {}
            Err(_) => members.goals.clear(),
        }
        members.finish(&lead, now);
        drop(members);
        progress.announce();
        log.note_round(now.saturating_sub(lead.began));
    }
}

impl Members {
    /// When the next round is to start; `None` if another has to end first.
    fn next_start(&mut self, urgency: Urgency, now: Moment) -> Option<Moment> {
        if !self.goals.is_empty() {
            return self.overlap.next_start(self.goals.len());
        }
        let gathers = urgency == Urgency::Gather && !self.overlap.is_on();
        gathers.then(|| self.pacer.hold_until(self.waiting, now)).flatten().or(Some(now))
    }

    /// Whether it falls to the caller to watch the deadline. `own` is its last watch.
    fn take_watch(&mut self, own: &mut Option<u64>) -> bool {
        if !std::mem::replace(&mut self.is_watched, true) {
            self.watches += 1;
            *own = Some(self.watches);
        }
        *own == Some(self.watches)
    }

    fn begin(&mut self, goal: Lsn, began: Moment) -> Lead {
        let (has_company, may_overlap) = (!self.goals.is_empty(), self.overlap.is_on());
        self.goals.push_back(goal);
        self.rounds += 1;
        self.covered = std::mem::take(&mut self.waiting);
        self.is_watched = false;
        self.overlap.note_start(began);
        Lead { goal, began, number: self.rounds, may_overlap, has_company }
    }

    fn finish(&mut self, lead: &Lead, now: Moment) {
        let Members { covered, waiting, pacer, .. } = self;
        if !lead.may_overlap {
            pacer.finish_round(*covered, *waiting, lead.began..now);
        }
        let round = Round {
            time: now.saturating_sub(lead.began),
            had_company: lead.has_company || self.rounds > lead.number,
            left_waiting: *waiting > 0,
        };
        self.overlap.note_end(&round, || pacer.usual_round());
    }
}
