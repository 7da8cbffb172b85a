//! The simulated scheduler: a virtual clock, and background tasks stepped on the caller's thread.
//!
//! A task runs only when its bell has rung or its time has come, as on a thread, so a lost wake-up
//! shows as a deadlock here.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use parking_lot::Mutex;

use super::event::{Event, Ticket};
use super::scheduler::{Join, Moment, Next, Scheduler, Task};

/// A wait with no deadline that lasts this long is taken to be endless.
const FOREVER: Duration = Duration::from_secs(3600);
/// The start of 2026.
const FIRST_TIME_OF_DAY: Duration = Duration::from_secs(1_767_225_600);
const DEADLOCK: &str = "the simulation is deadlocked: a call waits for something that no background \
                        step can bring about. Use `SimDisk::with_threads` for several threads";

pub struct Steps {
    this: Weak<Steps>,
    agenda: Mutex<Agenda>,
}

type Stalls = BTreeMap<PathBuf, Moment>;

struct Agenda {
    now: Moment,
    /// When the clock was last set, and to what.
    clock: (Moment, SystemTime),
    rng: Rng,
    started: u64,
    tasks: BTreeMap<u64, Entry>,
    /// Until when each directory's disk stalls.
    stalls: Stalls,
}

struct Entry {
    /// `None` while the task's step is running.
    task: Option<Box<dyn Task>>,
    bell: Arc<Event>,
    ticket: Ticket,
    wake_at: Option<Moment>,
    /// Where it makes calls for others. Nothing else runs within its step, since that could wait for it.
    dir: Option<PathBuf>,
}

impl Agenda {
    fn is_stepping(&self) -> bool {
        self.tasks.values().any(|entry| entry.task.is_none())
    }
}

impl Entry {
    /// `is_nested` tells whether another task's step is running.
    fn is_free(&self, is_nested: bool) -> bool {
        self.task
            .as_ref()
            .is_some_and(|task| !(task.would_wait() || is_nested && task.needs_others()))
    }

    fn due(&self, stalls: &Stalls) -> Option<Moment> {
        let due = if self.bell.ticket() == self.ticket { self.wake_at? } else { Moment::ZERO };
        Some(due.max(self.stalled_until(stalls)))
    }

    fn stalled_until(&self, stalls: &Stalls) -> Moment {
        let is_on = |disk: &PathBuf| self.dir.as_ref().is_some_and(|dir| dir.starts_with(disk));
        stalls
            .iter()
            .filter(|(disk, _)| is_on(disk))
            .map(|(_, &until)| until)
            .max()
            .unwrap_or_default()
    }
}

impl Steps {
    pub fn new(seed: u64) -> Arc<Steps> {
        let (rng, tasks) = (Rng::with_seed(seed), BTreeMap::new());
        let clock = (Moment::ZERO, SystemTime::UNIX_EPOCH + FIRST_TIME_OF_DAY);
        let (now, stalls) = (Moment::ZERO, Stalls::new());
        let agenda = Mutex::new(Agenda { now, clock, rng, started: 0, tasks, stalls });
        Arc::new_cyclic(|this| Steps { this: this.clone(), agenda })
    }

    pub fn tick(&self, time: Duration) {
        self.agenda.lock().now += time;
    }

    pub fn stall(&self, dir: PathBuf, until: Moment) {
        self.agenda.lock().stalls.insert(dir, until);
    }

    /// Ends every stall, and lets the tasks that make calls for others do what is due.
    pub fn finish_calls(&self) {
        self.agenda.lock().stalls.clear();
        while self.step_one(|entry| entry.dir.is_some()) {}
    }

    pub fn set_time_of_day(&self, time: SystemTime) {
        let mut agenda = self.agenda.lock();
        agenda.clock = (agenda.now, time);
    }

    /// Steps one task that is due, chosen at random. Tells whether there was one.
    pub fn step(&self) -> bool {
        self.step_one(|_| true)
    }

    fn step_one(&self, is_chosen: impl Fn(&Entry) -> bool) -> bool {
        let mut agenda = self.agenda.lock();
        if agenda.tasks.values().any(|entry| entry.task.is_none() && entry.dir.is_some()) {
            return false;
        }
        let is_nested = agenda.is_stepping();
        let Agenda { now, rng, tasks, stalls, .. } = &mut *agenda;
        let now = *now;
        let due: Vec<_> = tasks
            .iter_mut()
            .filter(|(_, entry)| entry.due(stalls).is_some_and(|due| due <= now))
            .filter(|(_, entry)| is_chosen(entry) && entry.is_free(is_nested))
            .collect();
        let Some((&id, entry)) = rng.choice(due) else { return false };
        entry.ticket = entry.bell.ticket();
        let mut task = entry.task.take().expect("it is free");
        drop(agenda);

        let wake_at = match task.step(now) {
            Next::Again => Some(now),
            Next::BellOr(moment) => Some(moment),
            Next::Bell => None,
            Next::Done => {
                self.agenda.lock().tasks.remove(&id);
                return true;
            }
        };
        let mut agenda = self.agenda.lock();
        let entry = agenda.tasks.get_mut(&id).expect("only its own step removes a task");
        (entry.task, entry.wake_at) = (Some(task), wake_at);
        true
    }

    /// Runs tasks, letting time pass when none is due, until `done` or `deadline`.
    pub fn run(&self, deadline: Moment, done: impl Fn() -> bool) {
        while !done() {
            if self.step() {
                continue;
            }
            let mut agenda = self.agenda.lock();
            if agenda.now >= deadline {
                return;
            }
            let is_nested = agenda.is_stepping();
            let free = agenda.tasks.values().filter(|entry| entry.is_free(is_nested));
            let timers = free.filter_map(|entry| entry.due(&agenda.stalls));
            agenda.now = timers.fold(deadline, Moment::min).max(agenda.now);
        }
    }

    fn add(&self, task: Box<dyn Task>, dir: Option<PathBuf>) -> Join {
        let (bell, mut agenda) = (task.bell(), self.agenda.lock());
        let (ticket, wake_at, id) = (bell.ticket(), Some(Moment::ZERO), agenda.started);
        agenda.started += 1;
        agenda.tasks.insert(id, Entry { task: Some(task), bell, ticket, wake_at, dir });
        let this = self.this.upgrade().expect("in use");
        // The join does not wait for a task that is in the middle of a step: that step is further
        // up this same stack, and cannot finish until the join returns. Nor does it for one that only
        // a stall keeps from ending, since on a thread that would make no call.
        Box::new(move || {
            this.run_until(|| {
                let Agenda { now, tasks, stalls, .. } = &*this.agenda.lock();
                tasks.get(&id).is_none_or(|it| it.task.is_none() || it.stalled_until(stalls) > *now)
            });
        })
    }

    fn run_until(&self, done: impl Fn() -> bool) {
        self.run(self.now().saturating_add(FOREVER), &done);
        assert!(done(), "{DEADLOCK}");
    }
}

impl Scheduler for Steps {
    fn now(&self) -> Moment {
        self.agenda.lock().now
    }

    fn time_of_day(&self) -> SystemTime {
        let Agenda { now, clock: (set_at, time), .. } = *self.agenda.lock();
        time.checked_add(now - set_at).unwrap_or(time)
    }

    fn random(&self) -> u64 {
        self.agenda.lock().rng.u64(..)
    }

    fn start(&self, _name: &str, task: Box<dyn Task>) -> io::Result<Join> {
        Ok(self.add(task, None))
    }

    fn start_for(&self, dir: &Path, _name: &str, task: Box<dyn Task>) -> io::Result<Join> {
        Ok(self.add(task, Some(dir.to_owned())))
    }

    fn start_observer(&self, _name: &str, _task: Box<dyn Task>) -> io::Result<Join> {
        Err(io::ErrorKind::Unsupported.into())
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
