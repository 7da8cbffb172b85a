//! What the log asks of whoever runs it: a clock, randomness, tasks and sleep.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::event::{Event, Ticket};

/// Time since the scheduler was made.
pub type Moment = Duration;

/// Waits for a started task to finish.
pub type Join = Box<dyn FnOnce() + Send>;

/// Runs the log's background work and its waits: on threads, or step by step in a simulation.
pub trait Scheduler: Send + Sync {
    /// Never goes back.
    fn now(&self) -> Moment;

    /// The time of day, which may jump either way.
    fn time_of_day(&self) -> SystemTime {
        SystemTime::now()
    }

    /// Whether workers, with the system's clock, can take its place.
    fn can_share_threads(&self) -> bool {
        false
    }

    /// For ids that must differ between logs.
    fn random(&self) -> u64;

    /// Steps `task` until it is done.
    fn start(&self, name: &str, task: Box<dyn Task>) -> io::Result<Join>;

    /// The same for a task that only tells others what has happened. A scheduler that replays runs
    /// from a seed refuses it, so that a run is the same whether or not anyone listens.
    fn start_observer(&self, name: &str, task: Box<dyn Task>) -> io::Result<Join> {
        self.start(name, task)
    }

    /// The same for a task that makes calls to the disk of `dir` on behalf of others, and never waits for
    /// anything else. A simulation holds it back while that disk stalls.
    fn start_for(&self, _dir: &Path, name: &str, task: Box<dyn Task>) -> io::Result<Join> {
        self.start(name, task)
    }

    /// Returns once `event` has been notified since `ticket`, at `deadline`, or for no reason.
    fn wait(&self, event: &Event, ticket: Ticket, deadline: Option<Moment>);

    /// The same for a commit delay, whose deadline may be microseconds away and has to be kept.
    fn wait_precisely(&self, event: &Event, ticket: Ticket, deadline: Moment) {
        self.wait(event, ticket, Some(deadline));
    }

    /// Called before a committer's [`wait`](Self::wait), with how many commit together. It may pass
    /// the time until `event` is notified, if that is cheaper than sleeping.
    fn linger(&self, _event: &Event, _ticket: Ticket, _crowd: u32) {}

    /// May keep the processor for some microseconds, or until `is_ready`, in the hope of saving a wait.
    fn spin_until(&self, _is_ready: &dyn Fn() -> bool) {}

    /// Lets a thread that is in the middle of copying a record run. It will not say when it is
    /// done, because that would cost every append a fence. `attempt` counts from zero.
    fn pause(&self, attempt: u32);

    /// Returns at `deadline`, or earlier for no reason.
    fn sleep_until(&self, deadline: Moment) {
        let nothing = Event::default();
        self.wait(&nothing, nothing.ticket(), Some(deadline));
    }
}

/// Background work, cut into steps.
pub trait Task: Send {
    /// Does what is due.
    fn step(&mut self, now: Moment) -> Next;

    /// Notified when there is new work.
    fn bell(&self) -> Arc<Event>;

    /// Whether a step would have to wait for someone else. A simulation, where that someone is
    /// further up the same stack, then leaves the task alone.
    #[cfg_attr(not(feature = "sim"), allow(dead_code, reason = "only a simulation asks"))]
    fn would_wait(&self) -> bool {
        false
    }

    /// Whether a step may wait for other tasks. A simulation then never takes it within one of theirs.
    #[cfg_attr(not(feature = "sim"), allow(dead_code, reason = "only a simulation asks"))]
    fn needs_others(&self) -> bool {
        false
    }
}

/// When a task wants its next step.
#[derive(Clone, Copy, Debug)]
pub enum Next {
    /// At once.
    Again,
    /// When its bell rings, or at this moment.
    BellOr(Moment),
    /// When its bell rings.
    Bell,
    /// Never.
    Done,
}
