//! The wait queue, and the baton and the errands that are built like it.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use loom::cell::Cell;
use loom::sync::atomic::AtomicU64;

use super::host::{Clock, block_on, host};
use super::{check, spawn};
use crate::runtime::{Alarm, Baton, Errands, Event, Scheduler, Waiters};

/// The count is relaxed, so that all ordering has to come from the queue.
struct Counter {
    count: AtomicU64,
    waiters: Arc<Waiters>,
}

impl Counter {
    fn new() -> Rc<Counter> {
        Rc::new(Counter { count: AtomicU64::new(0), waiters: Waiters::new(&host()) })
    }

    fn add(&self) {
        self.waiters.wake(self.count.fetch_add(1, Relaxed) + 1);
    }

    fn has(&self, count: u64) -> Option<()> {
        (self.count.load(Relaxed) >= count).then_some(())
    }

    fn block_for(&self, count: u64) {
        self.waiters.wait(count, || self.has(count));
    }

    fn poll_for(&self, count: u64) {
        let mut place = None;
        block_on(|waker| self.waiters.poll(&mut place, (count, waker), || self.has(count)));
    }
}

#[test]
fn a_thread_and_a_future_are_each_woken_at_their_own_key() {
    for (thread_key, future_key) in [(1, 2), (2, 1), (2, 2)] {
        check(2, move || {
            let counter = Counter::new();
            let thread = spawn(&counter, move |counter| counter.block_for(thread_key));
            let future = spawn(&counter, move |counter| counter.poll_for(future_key));
            counter.add();
            counter.add();
            thread.join().unwrap();
            future.join().unwrap();
        });
    }
}

#[test]
fn two_threads_with_one_key_miss_neither_of_two_wakers() {
    check(2, || {
        let counter = Counter::new();
        let waiter = spawn(&counter, |counter| counter.block_for(2));
        let waker = spawn(&counter, Counter::add);
        counter.add();
        counter.block_for(2);
        waker.join().unwrap();
        waiter.join().unwrap();
    });
}

#[test]
fn one_who_leaves_costs_no_other_its_wake_up_and_a_later_key_is_left_alone() {
    check(3, || {
        let counter = Counter::new();
        let park = |counter: &Counter, key| counter.waiters.park(key, Alarm::Bell(Arc::default()));
        let later = park(&counter, 2);
        let waiter = spawn(&counter, |counter| counter.block_for(1));
        let leaver = spawn(&counter, move |counter| drop(park(counter, 1)));
        counter.add();
        leaver.join().unwrap();
        waiter.join().unwrap();
        assert!(later.is_waiting());
    });
}

#[test]
fn a_baton_has_one_holder_and_reaches_all_who_ask() {
    check(2, || {
        // Loom reports two holders at once as a race on the cell.
        let shared = Rc::new((Baton::new(&host(), ()), Cell::new(0)));
        let count = |(baton, count): &(Baton<()>, Cell<u32>)| {
            let _held = baton.try_take().unwrap_or_else(|| baton.take());
            count.set(count.get() + 1);
        };
        let others = [(); 2].map(|()| spawn(&shared, count));
        count(&shared);
        others.into_iter().for_each(|other| other.join().unwrap());
        assert_eq!((shared.1.get(), shared.0.is_taken()), (3, false));
    });
}

#[test]
fn an_errand_that_is_posted_as_its_task_ends_is_run_and_in_order() {
    check(3, || {
        let scheduler: Arc<dyn Scheduler> = Clock::new(false, true);
        let errands = Errands::new(&scheduler, |on, task| on.start("errands", task));
        let done = Arc::new((AtomicU64::new(0), Event::default()));
        for index in 0..2 {
            let done = done.clone();
            errands.post(move || {
                done.0.compare_exchange(index, index + 1, Relaxed, Relaxed).ok();
                done.1.notify();
            });
        }
        loop {
            let ticket = done.1.ticket();
            if done.0.load(Relaxed) == 2 {
                break;
            }
            done.1.block(ticket, None);
        }
    });
}
