//! The simulated scheduler: a virtual clock, and background tasks stepped on the caller's thread.
//!
//! A task runs only when its bell has rung or its time has come, as on a thread, so a lost wake-up
//! shows as a deadlock here.

use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;

use super::{Event, Join, Moment, Next, Scheduler, Task, Ticket};

/// A wait with no deadline that lasts this long is taken to be endless.
const FOREVER: Duration = Duration::from_secs(3600);
const DEADLOCK: &str = "the simulation is deadlocked: a call waits for something that no background \
                        step can bring about. Use `SimDisk::with_threads` for several threads";

pub struct Steps {
    this: Weak<Steps>,
    state: Mutex<State>,
}

struct State {
    now: Moment,
    rng: Rng,
    tasks: Vec<Entry>,
}

struct Entry {
    task: Arc<dyn Task>,
    ticket: Ticket,
    wake_at: Option<Moment>,
    running: bool,
}

impl Entry {
    fn is_free(&self) -> bool {
        !self.running && !self.task.is_blocked()
    }

    fn is_due(&self, now: Moment) -> bool {
        self.task.bell().ticket() != self.ticket || self.wake_at.is_some_and(|at| at <= now)
    }
}

impl State {
    fn find(&self, task: &Arc<dyn Task>) -> Option<usize> {
        self.tasks.iter().position(|entry| Arc::ptr_eq(&entry.task, task))
    }
}

impl Steps {
    pub fn new(seed: u64) -> Arc<Steps> {
        let state =
            Mutex::new(State { now: Moment::ZERO, rng: Rng::with_seed(seed), tasks: Vec::new() });
        Arc::new_cyclic(|this| Steps { this: this.clone(), state })
    }

    pub fn tick(&self, time: Duration) {
        self.state.lock().now += time;
    }

    /// Steps one task that is due, chosen at random. Tells whether there was one.
    pub fn step(&self) -> bool {
        let mut state = self.state.lock();
        let State { now, rng, tasks } = &mut *state;
        let now = *now;
        let due: Vec<_> =
            tasks.iter_mut().filter(|entry| entry.is_due(now) && entry.is_free()).collect();
        let Some(entry) = rng.choice(due) else { return false };
        (entry.running, entry.ticket) = (true, entry.task.bell().ticket());
        let task = entry.task.clone();
        drop(state);

        let next = task.step(now);
        let mut state = self.state.lock();
        let index = state.find(&task).expect("only its own step removes a task");
        let entry = &mut state.tasks[index];
        entry.running = false;
        match next {
            Next::Again => entry.wake_at = Some(now),
            Next::BellOr(moment) => entry.wake_at = Some(moment),
            Next::Bell => entry.wake_at = None,
            Next::Done => drop(state.tasks.remove(index)),
        }
        true
    }

    /// Runs tasks, letting time pass when none is due, until `done` or `deadline`.
    pub fn run(&self, deadline: Moment, done: impl Fn() -> bool) {
        while !done() {
            if self.step() {
                continue;
            }
            let mut state = self.state.lock();
            if state.now >= deadline {
                return;
            }
            let timers = state
                .tasks
                .iter()
                .filter(|entry| entry.is_free())
                .filter_map(|entry| entry.wake_at);
            state.now = timers.fold(deadline, Moment::min).max(state.now);
        }
    }

    fn run_until(&self, done: impl Fn() -> bool) {
        self.run(self.now().saturating_add(FOREVER), &done);
        assert!(done(), "{DEADLOCK}");
    }
}

impl Scheduler for Steps {
    fn now(&self) -> Moment {
        self.state.lock().now
    }

    fn random(&self) -> u64 {
        self.state.lock().rng.u64(..)
    }

    fn start(&self, _name: &str, task: Arc<dyn Task>) -> io::Result<Join> {
        let (ticket, wake_at) = (task.bell().ticket(), Some(Moment::ZERO));
        self.state.lock().tasks.push(Entry { task: task.clone(), ticket, wake_at, running: false });
        let this = self.this.upgrade().expect("in use");
        Ok(Box::new(move || {
            this.run_until(|| {
                let state = this.state.lock();
                state.find(&task).is_none_or(|index| state.tasks[index].running)
            });
        }))
    }

    fn wait(&self, event: &Event, ticket: Ticket, deadline: Option<Moment>) {
        let notified = || event.ticket() != ticket;
        match deadline {
            Some(deadline) => self.run(deadline, notified),
            None => self.run_until(notified),
        }
    }

    fn pause(&self, _attempt: u32) {
        assert!(self.step(), "{DEADLOCK}");
    }
}
