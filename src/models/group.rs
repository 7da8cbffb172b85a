//! Leading and following, over a log that only counts.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use loom::cell::Cell;
use loom::sync::atomic::AtomicU64;

use super::host::{Clock, failure, progress};
use super::{check, spawn};
use crate::error::{ErrorKind, Result};
use crate::flush::CommitDelay;
use crate::flush::group::{Group, Rounds, Urgency};
use crate::lsn::Lsn;
use crate::progress::Progress;
use crate::ring::Ring;
use crate::runtime::Host;

const FIXED: CommitDelay = CommitDelay::Fixed { delay: Duration::from_millis(1), siblings: 0 };

/// Each record is one byte. Nothing here orders threads, so that the group has to.
struct Counting {
    group: Group,
    progress: Progress,
    ring: Arc<Ring>,
    clock: Arc<Clock>,
    synced: AtomicU64,
    /// Loom reports two leaders at once as a race on this.
    rounds: Cell<u32>,
    failing_round: Option<u32>,
}

impl Counting {
    fn new(delay: CommitDelay, deadlines_come: bool, failing_round: Option<u32>) -> Rc<Counting> {
        let clock = Clock::new(deadlines_come, false);
        let (progress, ring) = progress(&Host::new(clock.clone()), 16);
        Rc::new(Counting {
            group: Group::new(delay, false),
            progress,
            ring,
            clock,
            synced: AtomicU64::new(0),
            rounds: Cell::new(0),
            failing_round,
        })
    }

    fn commit(&self, urgency: Urgency) -> Result<()> {
        let target = self.ring.skip(1);
        self.group.flush(self, &self.progress, target.into(), urgency)?;
        assert!(self.synced.load(Relaxed) >= target, "acknowledged before it was durable");
        Ok(())
    }

    fn gather(&self) -> Result<()> {
        self.commit(Urgency::Gather)
    }
}

impl Rounds for Counting {
    fn make_durable(&self, goal: Lsn, _may_overlap: bool) -> Result<Lsn> {
        self.progress.check_healthy()?;
        assert!(goal > self.progress.durable(), "a round with nothing to do");
        let round = self.rounds.replace(self.rounds.get() + 1);
        self.clock.now.fetch_add(1, Relaxed);
        if self.failing_round == Some(round) {
            return Err(self.progress.fail(failure()));
        }
        self.synced.store(goal.into(), Relaxed);
        self.progress.raise_written(goal);
        Ok(goal)
    }

    fn note_round(&self, _time: Duration) {}
}

/// Commits once with each urgency, all at the same time.
fn commit_together(log: &Rc<Counting>, urgencies: &[Urgency]) -> Vec<Result<()>> {
    let start = |&urgency| spawn(log, move |log| log.commit(urgency));
    let others: Vec<_> = urgencies[1..].iter().map(start).collect();
    let own = log.commit(urgencies[0]);
    others.into_iter().map(|other| other.join().unwrap()).chain([own]).collect()
}

fn assert_all_commit(log: &Rc<Counting>, urgencies: &[Urgency]) {
    commit_together(log, urgencies).into_iter().for_each(Result::unwrap);
    assert_eq!(log.progress.durable(), log.progress.head());
    assert!(!log.group.is_busy());
}

#[test]
fn every_committer_returns_durable_with_one_leader_at_a_time() {
    check(2, || {
        assert_all_commit(&Counting::new(CommitDelay::None, true, None), &[Urgency::Gather; 3]);
    });
}

#[test]
fn an_incomplete_group_starts_at_its_deadline() {
    check(2, || assert_all_commit(&Counting::new(FIXED, true, None), &[Urgency::Gather; 3]));
}

#[test]
fn a_committer_that_wakes_early_goes_on_watching_the_deadline() {
    let delay = CommitDelay::Fixed { delay: Duration::from_millis(2), siblings: 0 };
    check(3, move || assert_all_commit(&Counting::new(delay, true, None), &[Urgency::Gather; 2]));
}

#[test]
fn an_urgent_flush_beside_a_gathering_group_leaves_nobody_behind() {
    let urgencies = [Urgency::Now, Urgency::Gather, Urgency::Gather];
    check(2, move || assert_all_commit(&Counting::new(FIXED, true, None), &urgencies));
}

#[test]
fn an_urgent_flush_waits_for_no_deadline() {
    check(4, || {
        let log = Counting::new(FIXED, false, None);
        let target = log.ring.skip(1);
        let gathering = spawn(&log, move |log| {
            log.group.flush(log, &log.progress, target.into(), Urgency::Gather)
        });
        log.commit(Urgency::Now).unwrap();
        gathering.join().unwrap().unwrap();
        assert_eq!(log.rounds.get(), 1);
    });
}

#[test]
fn an_adaptive_group_does_not_wait_for_ever_for_a_committer_that_has_left() {
    check(2, || {
        let log = Counting::new(CommitDelay::Adaptive, true, None);
        // The pacer waits only once most of the syncs that it remembers have taken time.
        (0..3).for_each(|_| log.gather().unwrap());
        let leaver = spawn(&log, |log| (0..2).try_for_each(|_| log.gather()));
        (0..3).for_each(|_| log.gather().unwrap());
        leaver.join().unwrap().unwrap();
        assert!(!log.group.is_busy());
    });
}

#[test]
fn a_failed_round_wakes_everyone_and_acknowledges_only_earlier_rounds() {
    for (delay, round) in [(FIXED, 0), (CommitDelay::None, 1)] {
        check(2, move || {
            let log = Counting::new(delay, true, Some(round));
            let outcomes = commit_together(&log, &[Urgency::Gather; 3]);
            let errors: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
            assert!(errors.iter().all(|error| error.kind() == ErrorKind::Poisoned));
            assert_eq!(errors.len() as u64, 3 - log.synced.load(Relaxed));
        });
    }
}

#[test]
fn a_failure_elsewhere_wakes_a_gathering_group() {
    check(3, || {
        let log = Counting::new(FIXED, false, None);
        let committers = [(); 2].map(|()| spawn(&log, Counting::gather));
        log.progress.fail(failure());
        for committer in committers {
            assert_eq!(committer.join().unwrap().unwrap_err().kind(), ErrorKind::Poisoned);
        }
    });
}
