//! Time, randomness, background work and waiting: all that a simulation has to take over.
//!
//! The log never reads a clock, starts a thread or sleeps except through a [`Scheduler`].

mod baton;
mod errands;
mod event;
mod host;
mod notifier;
mod pool;
pub mod primitives;
mod process;
mod proxy;
mod scheduler;
#[cfg(feature = "sim")]
mod steps;
mod threads;
mod waiters;
mod watch;

pub use baton::{Baton, Held};
pub use errands::{Errands, WouldWait, catching_panic};
pub use event::Event;
#[cfg(all(test, pagewal_loom))]
pub use event::Ticket;
pub use host::Host;
pub(crate) use notifier::event;
pub use notifier::report_here;
pub use pool::Workers;
pub use process::Process;
pub use proxy::{Answer, Proxy};
pub use scheduler::{Join, Moment, Next, Scheduler, Task};
#[cfg(feature = "sim")]
pub use steps::Steps;
pub use threads::Threads;
pub use waiters::{ANY_CHANGE, Alarm, Call, Place, Waiters};
pub use watch::{DiskCall, Watch};
