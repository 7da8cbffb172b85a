//! Tells `tracing` and `metrics` how the log is doing, also while its disk hangs.
//!
//! It does no I/O. The first call to the disk starts its task, and that ends once the log is at rest.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::health::{Health, Pulse};
use crate::progress::{Fate, Progress};
use crate::runtime::{Event, Join, Moment, Next, Task, event};

const LONGEST_TICK: Duration = Duration::from_secs(1);

/// Takes the figures wherever they go.
pub type Publish = Box<dyn Fn(&Health) + Send + Sync>;

pub struct Monitor {
    progress: Arc<Progress>,
    pulse: Arc<Pulse>,
    publish: Publish,
    dir: PathBuf,
    bell: Arc<Event>,
    /// That of the last task.
    join: Mutex<Option<Join>>,
    /// The name of the health that was last reported.
    known: Mutex<&'static str>,
}

struct Ticker {
    monitor: Arc<Monitor>,
}

impl Monitor {
    pub fn start(
        (progress, pulse): (&Arc<Progress>, &Arc<Pulse>),
        publish: Publish,
        dir: PathBuf,
    ) -> Arc<Monitor> {
        let (bell, join, known) =
            (progress.new_bell(), Mutex::default(), Health::Healthy.name().into());
        let (progress, pulse) = (progress.clone(), pulse.clone());
        let monitor = Arc::new(Monitor { progress, pulse, publish, dir, bell, join, known });
        if cfg!(any(feature = "tracing", feature = "metrics")) {
            let weak = Arc::downgrade(&monitor);
            monitor.pulse.watch.listen(move || weak.upgrade().into_iter().for_each(Monitor::wake));
            (monitor.publish)(&Health::Healthy);
            monitor.clone().wake();
        }
        monitor
    }

    fn wake(self: Arc<Self>) {
        let mut join = self.join.lock();
        if !self.progress.is(Fate::Closed) {
            let ticker = Ticker { monitor: self.clone() };
            // If it cannot be started, `health` still tells.
            *join = self
                .progress
                .host
                .scheduler
                .start_observer("pagewal-monitor", Box::new(ticker))
                .ok();
        }
    }

    /// For a log that is closed.
    pub fn close(&self) {
        let join = self.join.lock().take();
        join.into_iter().for_each(|join| join());
        (self.publish)(&Health::Closed);
    }

    fn report(&self, health: Health) {
        let (dir, notifier) = (self.dir.clone(), &self.progress.host.notifier);
        match health {
            Health::Stalled { call, age } => {
                notifier.report(
                    event!(WARN, dir = dir, call = call, age = age; "the disk has stalled"),
                );
            }
            Health::Degraded(cause) => {
                notifier.report(
                    event!(WARN, dir = dir, cause = cause.to_string(); "the log is degraded"),
                );
            }
            Health::Healthy => notifier.report(event!(INFO, dir = dir; "the log is healthy again")),
            Health::Failed(_) | Health::Closed => {}
        }
    }
}

impl Task for Ticker {
    fn step(&mut self, now: Moment) -> Next {
        let Monitor { pulse, publish, known, .. } = &*self.monitor;
        let (was_used, health) = (pulse.watch.take_used(), pulse.health());
        if let Health::Closed = health {
            return Next::Done;
        }
        publish(&health);
        if std::mem::replace(&mut *known.lock(), health.name()) != health.name() {
            self.monitor.report(health);
        }
        // One more tick follows the last call, so that what came of that is told too.
        if !was_used && pulse.watch.await_call() {
            return Next::Done;
        }
        let until_stall =
            pulse.watch.oldest().and_then(|(_, age)| pulse.stall_after.checked_sub(age));
        Next::BellOr(now + until_stall.unwrap_or(pulse.stall_after).min(LONGEST_TICK))
    }

    fn bell(&self) -> Arc<Event> {
        self.monitor.bell.clone()
    }
}
