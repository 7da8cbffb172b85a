//! Tells an engine when to checkpoint.
//!
//! Appends know nothing of it. Whoever ends a round looks, and so does the background task.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::error::Result;
use crate::lsn::Lsn;
use crate::progress::Progress;
use crate::retention::Retention;
use crate::runtime::Waiters;

pub struct Reminder {
    progress: Arc<Progress>,
    retention: Arc<Retention>,
    /// By the end of the log that they wait for.
    waiters: Arc<Waiters>,
    /// How many checkpoints there had been at the last refusal. The queue orders it.
    refused_after: AtomicU64,
}

impl Reminder {
    pub fn new(progress: &Arc<Progress>, retention: &Arc<Retention>) -> Reminder {
        let (waiters, refused_after) = (progress.new_queue(), u64::MAX.into());
        Reminder {
            progress: progress.clone(),
            retention: retention.clone(),
            waiters,
            refused_after,
        }
    }

    pub fn note_growth(&self) {
        self.waiters.wake(self.progress.head().into());
    }

    /// An append is about to be refused as `Full`.
    pub fn note_refusal(&self) {
        self.refused_after.store(self.retention.checkpoints(), Relaxed);
        self.waiters.wake_all();
    }

    pub fn wait(&self, bytes: u64, timeout: Duration) -> Result<bool> {
        let deadline = self.progress.host.scheduler.now().checked_add(timeout);
        loop {
            let goal = self.goal(bytes);
            match self.waiters.wait_until(goal.into(), deadline, || self.outcome(bytes, goal)) {
                Some(Ok(false)) => {}
                outcome => return outcome.unwrap_or(Ok(false)),
            }
        }
    }

    pub async fn wait_async(&self, bytes: u64) -> Result<()> {
        loop {
            let (goal, mut place) = (self.goal(bytes), None);
            let is_due = std::future::poll_fn(|cx| {
                self.progress.host.process.check()?;
                let waiter = (goal.into(), cx.waker());
                self.waiters.poll(&mut place, waiter, || self.outcome(bytes, goal))
            });
            if is_due.await? {
                return Ok(());
            }
        }
    }

    fn goal(&self, bytes: u64) -> Lsn {
        let checkpoint = self.retention.control().checkpoint;
        checkpoint.plus(bytes.min(Lsn::LIMIT.since(checkpoint)))
    }

    /// `false` if a checkpoint has moved the goal.
    fn outcome(&self, bytes: u64, goal: Lsn) -> Option<Result<bool>> {
        if let Err(stopped) = self.progress.check_accepting() {
            return Some(Err(stopped));
        }
        if self.refused_after.load(Relaxed) == self.retention.checkpoints() {
            return Some(Ok(true));
        }
        (self.progress.head() >= goal).then(|| Ok(self.progress.head() >= self.goal(bytes)))
    }
}
