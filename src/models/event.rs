//! Waiting and waking.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use loom::sync::atomic::AtomicU32;

use super::{check, spawn};
use crate::runtime::Event;

/// The count is relaxed, so that all ordering has to come from the event.
#[derive(Default)]
struct Counter {
    count: AtomicU32,
    changed: Event,
}

impl Counter {
    fn add(&self) {
        self.count.fetch_add(1, Relaxed);
        self.changed.notify();
    }

    fn wait_for(&self, count: u32) {
        loop {
            let ticket = self.changed.ticket();
            if self.count.load(Relaxed) >= count {
                return;
            }
            self.changed.block(ticket, None);
        }
    }
}

#[test]
fn one_notification_wakes_every_waiter() {
    check(3, || {
        let counter = Rc::<Counter>::default();
        let waiters = [(); 2].map(|()| spawn(&counter, |counter| counter.wait_for(1)));
        counter.add();
        waiters.into_iter().for_each(|waiter| waiter.join().unwrap());
    });
}

#[test]
fn a_waiter_that_sleeps_again_misses_neither_of_two_notifiers() {
    check(2, || {
        let counter = Rc::<Counter>::default();
        let notifiers = [(); 2].map(|()| spawn(&counter, Counter::add));
        counter.wait_for(2);
        notifiers.into_iter().for_each(|notifier| notifier.join().unwrap());
    });
}

#[test]
fn a_wait_that_times_out_costs_no_other_waiter_its_wake_up() {
    check(4, || {
        let counter = Rc::<Counter>::default();
        let waiter = spawn(&counter, |counter| counter.wait_for(1));
        counter.changed.block(counter.changed.ticket(), Some(Duration::ZERO));
        counter.add();
        waiter.join().unwrap();
    });
}
