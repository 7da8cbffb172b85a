//! Rounds that overlap: the real group and flights, over a device that only counts.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use loom::sync::atomic::AtomicU64;

use super::host::{Clock, failure, progress};
use super::{check, spawn};
use crate::error::Result;
use crate::flush::CommitDelay;
use crate::flush::flights::{Flights, Which};
use crate::flush::group::{Group, Rounds, Urgency};
use crate::lsn::Lsn;
use crate::progress::Progress;
use crate::ring::Ring;
use crate::runtime::Host;
use crate::runtime::primitives::Mutex;

/// Each record is one byte.
struct Log {
    group: Group,
    flights: Flights,
    progress: Arc<Progress>,
    ring: Arc<Ring>,
    /// Stands for the baton: how far rounds have taken off.
    tail: Mutex<u64>,
    /// A bit for each record that is on the disk.
    stored: AtomicU64,
    /// The round that starts here fails.
    failing: Option<u64>,
}

impl Log {
    /// A round may start a millisecond after the last.
    fn new(failing: Option<u64>) -> Rc<Log> {
        let (progress, ring) = progress(&Host::new(Clock::new(true, false)), 16);
        let (progress, group) = (Arc::new(progress), Group::new(CommitDelay::Adaptive, true));
        group.start_overlapping(Duration::from_millis(8));
        let (flights, tail, stored) = (Flights::new(&progress), Mutex::new(0), AtomicU64::new(0));
        Rc::new(Log { group, flights, progress, ring, tail, stored, failing })
    }

    fn commit(&self) -> Result<()> {
        let target = self.ring.skip(1);
        self.group.flush(self, &self.progress, target.into(), Urgency::Gather)?;
        let stored = self.stored.load(Relaxed).trailing_ones();
        assert!(u64::from(stored) >= target, "acknowledged before all that precedes it was stored");
        Ok(())
    }
}

impl Rounds for Log {
    fn make_durable(&self, goal: Lsn, may_overlap: bool) -> Result<Lsn> {
        assert!(may_overlap);
        let mut tail = self.tail.lock();
        let (from, to) = (*tail, u64::from(goal).max(*tail));
        *tail = to;
        let number = self.flights.take_off(goal, from < to);
        drop(tail);
        let stored = match self.failing == Some(from) {
            true => Err(self.progress.fail(failure())),
            false => Ok(self.stored.fetch_or((1 << to) - (1 << from), Relaxed)),
        };
        let landing = self.flights.finish(number);
        stored.map(|_| landing.reached)
    }

    fn note_round(&self, _time: Duration) {}
}

fn commit_together<const N: usize>(log: &Rc<Log>) -> Vec<Result<()>> {
    let others = [(); N].map(|()| spawn(log, Log::commit));
    let own = log.commit();
    others.into_iter().map(|other| other.join().unwrap()).chain([own]).collect()
}

#[test]
fn rounds_that_finish_in_any_order_are_acknowledged_in_order_and_leave_nobody_behind() {
    check(2, || {
        let log = Log::new(None);
        commit_together::<2>(&log).into_iter().for_each(Result::unwrap);
        assert_eq!(log.progress.durable(), log.progress.head());
        assert!(!log.group.is_busy() && !log.flights.has(Which::All));
    });
}

#[test]
fn a_round_that_fails_fails_those_behind_it() {
    check(3, || {
        let log = Log::new(Some(0));
        assert!(commit_together::<1>(&log).iter().all(Result::is_err));
        assert_eq!(log.progress.written(), Lsn::ZERO);
    });
}

#[test]
fn whoever_waits_for_the_flights_sees_them_landed_or_the_log_failed() {
    for fails in [false, true] {
        check(3, move || {
            let log = Log::new(None);
            let flights = [1, 2].map(|_| log.flights.take_off(log.ring.skip(1).into(), true));
            let threads = flights.map(|number| {
                spawn(&log, move |log| {
                    if fails {
                        log.progress.fail(failure());
                    }
                    log.flights.finish(number);
                })
            });
            assert_eq!(log.flights.wait_for(Which::Writing).is_err(), fails);
            assert_eq!(log.progress.written(), if fails { Lsn::ZERO } else { 2.into() });
            threads.into_iter().for_each(|thread| thread.join().unwrap());
        });
    }
}
