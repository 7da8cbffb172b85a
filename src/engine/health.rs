//! How a log is doing, from what the parts already know.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::error::Error;
use crate::mirror::Mirror;
use crate::progress::{Fate, Progress};
use crate::runtime::Watch;
use crate::space::Space;

/// How a log is doing. See [`Wal::health`](crate::Wal::health).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Health {
    /// Nothing is known to be wrong.
    Healthy,
    /// A call to the disk has been under way for [`Options::stall_after`](crate::Options::stall_after) or
    /// longer. Nothing is lost, and all goes on if it returns.
    #[non_exhaustive]
    Stalled {
        /// What the oldest such call does, such as `"sync a segment"`. The wording is for people.
        call: &'static str,
        /// How long it has taken so far.
        age: Duration,
    },
    /// The log works, but could not get its next segment, as on a full disk or for want of descriptors.
    /// Appends fail once they need it. It tries again as they come, and at each checkpoint.
    ///
    /// Or it works with one half of its mirror. [`Wal::halves`](crate::Wal::halves) tells of each.
    Degraded(Error),
    /// The log is [poisoned](crate::ErrorKind::Poisoned), and must be reopened.
    Failed(Error),
    /// The log has been closed, or this is a forked child of the process that opened it.
    Closed,
}

impl Health {
    /// The variant's name in lower case, as a label.
    pub fn name(&self) -> &'static str {
        match self {
            Health::Healthy => "healthy",
            Health::Stalled { .. } => "stalled",
            Health::Degraded(_) => "degraded",
            Health::Failed(_) => "failed",
            Health::Closed => "closed",
        }
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        match self {
            Health::Stalled { call, age } => write!(f, ": a call to {call} has taken {age:.1?}"),
            Health::Degraded(cause) | Health::Failed(cause) => write!(f, ": {cause}"),
            Health::Healthy | Health::Closed => Ok(()),
        }
    }
}

pub struct Pulse {
    progress: Arc<Progress>,
    space: Arc<Space>,
    mirror: Option<Arc<Mirror>>,
    pub watch: Arc<Watch>,
    pub stall_after: Duration,
}

impl Pulse {
    pub fn new(
        (progress, space, mirror): (&Arc<Progress>, &Arc<Space>, Option<Arc<Mirror>>),
        watch: &Arc<Watch>,
        stall_after: Duration,
    ) -> Pulse {
        let (progress, space, watch) = (progress.clone(), space.clone(), watch.clone());
        Pulse { progress, space, mirror, watch, stall_after }
    }

    pub fn health(&self) -> Health {
        if self.progress.is(Fate::Closed) || !self.progress.host.process.is_current() {
            return Health::Closed;
        }
        match (self.progress.check_healthy(), self.watch.oldest()) {
            (Err(failure), _) => Health::Failed(failure),
            (_, Some((call, age))) if age >= self.stall_after => Health::Stalled { call, age },
            _ => {
                let trouble = self.space.trouble().or_else(|| self.mirror.as_ref()?.trouble());
                trouble.map_or(Health::Healthy, Health::Degraded)
            }
        }
    }
}
