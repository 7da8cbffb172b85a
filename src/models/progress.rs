//! Waiting for the durable end while the log flushes, fails or closes.

use std::rc::Rc;
use std::time::Duration;

use super::host::{block_on, failure, host, progress};
use super::{check, spawn};
use crate::error::{ErrorKind, Result};
use crate::lsn::Lsn;
use crate::progress::{Fate, Progress};
use crate::ring::Refusal;

/// A log with two records of one byte.
fn log() -> Rc<Progress> {
    let (progress, ring) = progress(&host(), 16);
    ring.skip(2);
    Rc::new(progress)
}

fn flush(log: &Progress, end: u64) {
    log.raise_written(end.into());
    log.raise_durable(end.into());
    log.announce();
}

fn block_for(log: &Progress, end: u64) -> Result<()> {
    log.wait(end.into(), Duration::MAX).map(|is_reached| assert!(is_reached))
}

fn poll_for(log: &Progress, end: u64) -> Result<()> {
    let mut place = None;
    block_on(|waker| log.poll(&mut place, end.into(), waker))
}

#[test]
fn what_was_flushed_before_the_end_is_acknowledged_and_the_rest_refused() {
    let close: fn(&Progress) = |log| log.declare(Fate::Closed);
    let fail: fn(&Progress) = |log| drop(log.fail(failure()));
    for (stop, kind) in [(close, ErrorKind::Closed), (fail, ErrorKind::Poisoned)] {
        for waits in [[block_for, poll_for], [poll_for, block_for]] {
            check(2, move || {
                let log = log();
                let covered = spawn(&log, move |log| waits[0](log, 1));
                let left_out = spawn(&log, move |log| waits[1](log, 2));
                flush(&log, 1);
                stop(&log);
                covered.join().unwrap().unwrap();
                assert_eq!(left_out.join().unwrap().unwrap_err().kind(), kind);
            });
        }
    }
}

#[test]
fn whoever_sees_a_position_sees_those_that_it_depends_on() {
    check(3, || {
        let log = log();
        let writer = spawn(&log, |log| {
            flush(log, 2);
            log.raise_synced(2.into());
            log.raise_stored(1.into(), 2.into());
        });
        let seen = [log.first(), log.mark(), log.synced(), log.durable(), log.written()];
        assert!(seen.is_sorted(), "{seen:?}");
        writer.join().unwrap();
    });
}

#[test]
fn an_append_that_the_ring_refuses_has_an_error_to_give() {
    check(3, || {
        let (progress, ring) = progress(&host(), 16);
        let log = Rc::new(progress);
        let closer = spawn(&log, |log| log.declare(Fate::Closing));
        if let Err(Refusal::Closed) = ring.reserve(0, || Lsn::LIMIT) {
            assert_eq!(log.check_accepting().unwrap_err().kind(), ErrorKind::Closed);
        }
        closer.join().unwrap();
    });
}
