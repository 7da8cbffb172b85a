//! The real scheduler: the system's clock and randomness, and a thread for each task.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};
use std::{hint, io, process, thread};

use super::{Event, Join, Moment, Next, Scheduler, Task, Ticket};

#[derive(Clone, Copy)]
pub struct Threads {
    origin: Instant,
}

impl Threads {
    pub fn new() -> Threads {
        Threads { origin: Instant::now() }
    }

    fn run(self, task: &dyn Task) {
        loop {
            let ticket = task.bell().ticket();
            match task.step(self.now()) {
                Next::Again => {}
                Next::BellOr(moment) => self.wait(task.bell(), ticket, Some(moment)),
                Next::Bell => self.wait(task.bell(), ticket, None),
                Next::Done => return,
            }
        }
    }
}

impl Scheduler for Threads {
    fn now(&self) -> Moment {
        self.origin.elapsed()
    }

    fn random(&self) -> u64 {
        // The hasher's keys come from the system. Time and process id tell forked children apart.
        RandomState::new().hash_one((SystemTime::now(), process::id()))
    }

    fn start(&self, name: &str, task: Arc<dyn Task>) -> io::Result<Join> {
        let this = *self;
        let handle =
            thread::Builder::new().name(name.to_owned()).spawn(move || this.run(&*task))?;
        Ok(Box::new(move || {
            // A waker may drop the log on the log's own thread, which then ends by itself.
            if handle.thread().id() != thread::current().id() {
                let _ = handle.join();
            }
        }))
    }

    fn wait(&self, event: &Event, ticket: Ticket, deadline: Option<Moment>) {
        event.block(ticket, deadline.map(|deadline| deadline.saturating_sub(self.now())));
    }

    fn pause(&self, attempt: u32) {
        // Sleeping rather than yielding: beside a busy thread a yield gives up a whole time slice.
        match attempt.checked_sub(8) {
            None => (0..1 << attempt).for_each(|_| hint::spin_loop()),
            Some(sleeps) => thread::sleep(Duration::from_micros(8 << sleeps.min(7))),
        }
    }
}
