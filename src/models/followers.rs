//! Followers who take turns as the lookout.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::host::{Clock, failure, progress};
use super::{check, spawn};
use crate::read::Followers;
use crate::runtime::Host;

#[test]
fn a_follower_wakes_when_its_record_is_durable_even_if_the_lookout_wants_a_later_one() {
    check(2, || {
        // Past zero, the longest timeout is none at all.
        let clock = Clock::new(true, false);
        clock.now.store(1, Relaxed);
        let (log, ring) = progress(&Host::new(clock), 16);
        let log = Arc::new(log);
        ring.skip(2);
        let followers = Rc::new(Followers::new(&log));
        let [near, far] = [1, 2].map(|end: u64| {
            spawn(&followers, move |followers| followers.wait(end.into(), Duration::MAX))
        });
        log.raise_written(1.into());
        log.raise_durable(1.into());
        log.announce();
        assert!(near.join().unwrap().unwrap());
        log.fail(failure());
        far.join().unwrap().unwrap_err();
    });
}
