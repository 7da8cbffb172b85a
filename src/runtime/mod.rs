//! Time, randomness, background work and waiting: all that a simulation has to take over.
//!
//! The log never reads a clock, starts a thread or sleeps except through a [`Scheduler`].

mod event;
pub mod primitives;
mod process;
#[cfg(feature = "sim")]
mod steps;
mod threads;
mod wakers;
mod watch;

use std::io;
use std::sync::Arc;
use std::time::Duration;

pub use event::{Event, Ticket};
pub use process::Process;
#[cfg(feature = "sim")]
pub use steps::Steps;
pub use threads::Threads;
pub use wakers::{Place, Wakers};
pub use watch::Watch;

/// Time since the scheduler was made.
pub type Moment = Duration;

/// Waits for a started task to finish.
pub type Join = Box<dyn FnOnce() + Send>;

/// Runs the log's background work and its waits: on threads, or step by step in a simulation.
pub trait Scheduler: Send + Sync {
    /// Never goes back.
    fn now(&self) -> Moment;

    /// For ids that must differ between logs.
    fn random(&self) -> u64;

    /// Steps `task` until it is done.
    fn start(&self, name: &str, task: Arc<dyn Task>) -> io::Result<Join>;

    /// Returns once `event` has been notified since `ticket`, at `deadline`, or for no reason.
    fn wait(&self, event: &Event, ticket: Ticket, deadline: Option<Moment>);

    /// The same for a commit delay, whose deadline may be microseconds away and has to be kept.
    fn wait_precisely(&self, event: &Event, ticket: Ticket, deadline: Moment) {
        self.wait(event, ticket, Some(deadline));
    }

    /// Called before a committer's [`wait`](Self::wait), with how many commit together. It may pass
    /// the time until `event` is notified, if that is cheaper than sleeping.
    fn linger(&self, _event: &Event, _ticket: Ticket, _crowd: u32) {}

    /// Lets a thread that is in the middle of copying a record run. It will not say when it is
    /// done, because that would cost every append a fence. `attempt` counts from zero.
    fn pause(&self, attempt: u32);
}

/// Background work, cut into steps.
pub trait Task: Send + Sync {
    /// Does what is due.
    fn step(&self, now: Moment) -> Next;

    /// Notified when there is new work.
    fn bell(&self) -> &Event;

    /// Whether a step would have to wait for someone else. A simulation, where that someone is
    /// further up the same stack, then leaves the task alone.
    #[cfg_attr(not(feature = "sim"), allow(dead_code, reason = "only a simulation asks"))]
    fn is_blocked(&self) -> bool;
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
