//! The runtime of one log, as its parts are handed it.

use std::sync::Arc;

use super::notifier::Notifier;
use super::process::Process;
use super::scheduler::Scheduler;

#[derive(Clone)]
pub struct Host {
    pub scheduler: Arc<dyn Scheduler>,
    pub notifier: Arc<Notifier>,
    /// The process that opened the log.
    pub process: Process,
}

impl Host {
    /// Starts no thread.
    pub fn new(scheduler: Arc<dyn Scheduler>) -> Host {
        let notifier = Arc::new(Notifier::new(&scheduler));
        Host { scheduler, notifier, process: Process::current() }
    }
}
