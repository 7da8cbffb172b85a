//! Threads and futures in the line, for a ring of 16 bytes and for segments.

use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::host::{block_on, host};
use super::{check, spawn};
use crate::append::admission::{Room, Waiter, Want};
use crate::append::{Admission, Line, Pass};
use crate::error::{Error, ErrorKind, Result};
use crate::lsn::Lsn;
use crate::progress::{Fate, Progress};
use crate::ring::{Drain, Reservation, Ring};
use crate::runtime::primitives::Mutex;
use crate::runtime::{Alarm, Waiters};
use crate::space::Space;

const RING: u64 = 16;
const RECORD: u64 = RING / 4;

/// Frees the ring when the model says so, or a thread asks.
struct Output {
    ring: Arc<Ring>,
    drain: Mutex<Drain>,
    waiters: Arc<Waiters>,
}

impl Output {
    fn release(&self, end: u64) {
        let mut drain = self.drain.lock();
        drain.poll();
        drain.release(Lsn::from(end).max(self.ring.limit().minus(RING)));
        drop(drain);
        self.waiters.wake(self.ring.limit().into());
    }
}

impl Room for Output {
    fn make(&self, needed: Lsn) -> Result<()> {
        self.release(needed.minus(RING).into());
        Ok(())
    }

    fn request(&self, _needed: Lsn) {}

    fn waiters(&self) -> &Arc<Waiters> {
        &self.waiters
    }
}

struct Log {
    progress: Arc<Progress>,
    space: Arc<Space>,
    output: Arc<Output>,
    admission: Admission,
}

impl Log {
    /// One whose ring is full, with segments up to `prepared`.
    fn full(prepared: u64) -> Rc<Log> {
        let (ring, drain) = Ring::new(RING as usize, (1, 1), Lsn::ZERO, &[]).unwrap();
        let progress = Arc::new(Progress::new(&host(), Arc::default(), &ring, Lsn::ZERO));
        ring.skip(RING);
        let space = Arc::new(Space::new(&progress, prepared.into(), &Arc::default()));
        let (drain, waiters) = (Mutex::new(drain), progress.new_queue());
        let output = Arc::new(Output { ring: ring.clone(), drain, waiters });
        let line = Line::new(&progress, &Arc::default());
        let admission = Admission::new((&progress, &ring), (&space, output.clone()), line, 1);
        Rc::new(Log { progress, space, output, admission })
    }

    fn append(&self) -> Result<u64> {
        let wait = || Ok(self.admission.wait(Want::Bytes(RECORD), &pass)?.reservation);
        self.admission.at_once(RECORD, 0).map_or_else(wait, Ok).map(fill)
    }

    /// A future that has been polled once.
    fn pending(&self) -> Waiter {
        let mut waiter = self.admission.join(Want::Bytes(RECORD), true);
        let alarm = Alarm::Waker(Waker::noop().clone());
        assert!(self.admission.poll(&mut waiter, &alarm, &pass).is_pending());
        waiter
    }

    fn finish(&self, mut waiter: Waiter) -> Result<u64> {
        let appended = block_on(|waker| {
            let polled = self.admission.poll(&mut waiter, &Alarm::Waker(waker.clone()), &pass);
            polled.map_ok(|admitted| fill(admitted.reservation))
        });
        self.admission.leave(&waiter);
        appended
    }
}

fn pass() -> Result<Pass> {
    Ok(Pass::leaving(0))
}

/// Gives where it starts.
fn fill(mut reservation: Reservation<'_>) -> u64 {
    let start = reservation.range().start;
    assert!(reservation.put(&[0; RECORD as usize]));
    reservation.publish(1);
    start.into()
}

#[test]
fn a_newcomer_never_takes_the_room_of_one_who_waits_and_the_line_then_opens() {
    check(2, || {
        let log = Log::full(1000);
        let first = log.pending();
        let future = spawn(&log, |log| log.finish(first));
        let thread = spawn(&log, Log::append);
        // The future gets no other room, so it would wait for ever if the thread took this.
        log.output.release(RECORD);
        let starts = [future, thread].map(|waiter| waiter.join().unwrap().unwrap());
        assert!(starts == [RING, RING + RECORD] || starts == [RING + RECORD, RING]);
        assert!(!log.admission.line.is_barred());
    });
}

#[test]
fn threads_that_meet_a_full_ring_together_are_all_served() {
    check(2, || {
        let log = Log::full(1000);
        let other = spawn(&log, Log::append);
        let (own, other) = (log.append().unwrap(), other.join().unwrap().unwrap());
        assert_eq!((own.min(other), own.max(other)), (RING, RING + RECORD));
        assert!(!log.admission.line.is_barred());
    });
}

#[test]
fn a_future_that_is_dropped_passes_on_its_turn() {
    check(3, || {
        let log = Log::full(1000);
        let first = log.pending();
        let thread = spawn(&log, Log::append);
        log.admission.leave(&first);
        assert_eq!(thread.join().unwrap().unwrap(), RING);
    });
}

#[test]
fn a_future_that_is_never_polled_is_dismissed_and_can_come_back() {
    check(3, || {
        let log = Log::full(1000);
        let first = log.pending();
        let thread = spawn(&log, Log::append);
        log.output.release(RECORD);
        for now in [Duration::ZERO, Duration::from_secs(1)] {
            log.admission.line.dismiss_if_stalled(now);
        }
        assert_eq!(thread.join().unwrap().unwrap(), RING);
        log.output.release(2 * RECORD);
        assert_eq!(log.finish(first).unwrap(), RING + RECORD);
    });
}

#[test]
fn the_keepers_answer_serves_the_first_and_refuses_only_the_one_who_does_not_fit() {
    check(2, || {
        let log = Log::full(RING);
        log.output.release(RING);
        let [first, second] = [(); 2].map(|()| log.pending());
        let futures = spawn(&log, |log| {
            let appended = [first, second].map(|waiter| log.finish(waiter));
            // Only to end the keeper.
            log.space.request_check();
            appended
        });
        let (room, bell) = (Lsn::from(RING + RECORD), &log.space.keeper_bell);
        loop {
            let (ticket, demand) = (bell.ticket(), log.space.take_demand());
            log.space.admit_until(room);
            log.space.answer(demand, Some((Error::new(ErrorKind::Full, "full"), room)));
            if demand.wants_check {
                break;
            }
            bell.block(ticket, None);
        }
        let [first, second] = futures.join().unwrap();
        assert_eq!((first.unwrap(), second.unwrap_err().kind()), (RING, ErrorKind::Full));
    });
}

#[test]
fn closing_refuses_all_who_wait() {
    check(2, || {
        let log = Log::full(RING);
        let first = log.pending();
        let (future, thread) = (spawn(&log, |log| log.finish(first)), spawn(&log, Log::append));
        log.progress.declare(Fate::Closing);
        for waiter in [future, thread] {
            assert_eq!(waiter.join().unwrap().unwrap_err().kind(), ErrorKind::Closed);
        }
    });
}

#[test]
fn no_append_is_admitted_into_segments_that_are_given_back() {
    check(3, || {
        let log = Log::full(1000);
        log.output.release(RING);
        let append = spawn(&log, |log| log.admission.at_once(RECORD, 0).map(fill));
        let is_withdrawn = log.space.withdraw_past(&log.progress.ring, RING.into(), 0);
        assert!(append.join().unwrap().is_none() || !is_withdrawn);
    });
}
