//! A queue of jobs that nobody should have to wait for, run in order by a task of their own.
//!
//! The task exists only while there is work. A job that panics harms no other.

use std::collections::VecDeque;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{self, ThreadId};
use std::time::Duration;

use super::event::Event;
use super::primitives::Mutex;
use super::scheduler::{Join, Moment, Next, Scheduler, Task};
use crate::error::{Error, Result};

/// The task ends after this long without a job.
const IDLE: Duration = Duration::from_secs(1);

/// How long after a job was posted [`Errands::settle`] still waits for it.
const GRACE: Duration = Duration::from_millis(500);

type Job = Box<dyn FnOnce() + Send>;
pub type WouldWait = Arc<dyn Fn() -> bool + Send + Sync>;

/// Starts the task, whenever a job finds none.
pub trait Start:
    Fn(&dyn Scheduler, Box<dyn Task>) -> io::Result<Join> + Send + Sync + 'static
{
}

impl<F: Fn(&dyn Scheduler, Box<dyn Task>) -> io::Result<Join> + Send + Sync + 'static> Start for F {}

#[derive(Clone)]
pub struct Errands(Arc<Shared>);

struct Shared {
    scheduler: Arc<dyn Scheduler>,
    start: Box<dyn Start>,
    /// For jobs that use the log: whether one would have to wait for someone else.
    #[cfg_attr(not(feature = "sim"), allow(dead_code, reason = "only a simulation asks"))]
    would_wait: Option<WouldWait>,
    queue: Mutex<Queue>,
    /// How many jobs are posted and not finished. It orders nothing.
    pending: AtomicUsize,
    bell: Arc<Event>,
    job_finished: Event,
}

#[derive(Default)]
struct Queue {
    /// Each with the time when it was posted.
    jobs: VecDeque<(Moment, Job)>,
    /// When the job in progress was posted, and who runs it.
    running: Option<(Moment, ThreadId)>,
    /// Someone will look at `jobs` again.
    is_staffed: bool,
    join: Option<Join>,
    is_closed: bool,
}

/// Runs a caller's code, and stops a panic there.
pub fn survive(work: impl FnOnce()) {
    if let Err(payload) = catch_unwind(AssertUnwindSafe(work)) {
        // Dropping the payload runs more of the caller's code.
        std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(payload))));
    }
}

/// Runs I/O on a background thread, where a panic must not go unheard, and makes that an error.
pub fn catching_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(Error::panicked()))
}

impl Errands {
    pub fn new(scheduler: &Arc<dyn Scheduler>, start: impl Start) -> Errands {
        Errands::that_may_wait(scheduler, start, None)
    }

    pub fn that_may_wait(
        scheduler: &Arc<dyn Scheduler>,
        start: impl Start,
        would_wait: Option<WouldWait>,
    ) -> Errands {
        Errands(Arc::new(Shared {
            scheduler: scheduler.clone(),
            start: Box::new(start),
            would_wait,
            queue: Mutex::default(),
            pending: AtomicUsize::new(0),
            bell: Arc::default(),
            job_finished: Event::default(),
        }))
    }

    #[inline]
    pub fn pending(&self) -> usize {
        self.0.pending.load(Relaxed)
    }

    /// Returns at once, unless no task can be started: the caller then runs the job itself.
    pub fn post(&self, job: impl FnOnce() + Send + 'static) {
        let (shared, now) = (&*self.0, self.0.scheduler.now());
        shared.pending.fetch_add(1, Relaxed);
        let mut queue = shared.queue.lock();
        queue.jobs.push_back((now, Box::new(job)));
        let is_staffed = std::mem::replace(&mut queue.is_staffed, true);
        drop(queue);
        if is_staffed {
            return shared.bell.notify();
        }
        let mut runner = Runner { shared: self.0.clone(), idle_at: now + IDLE };
        match (shared.start)(&*shared.scheduler, Box::new(runner.clone())) {
            Ok(join) => shared.queue.lock().join = Some(join),
            Err(_) => while let Next::Again = runner.run_next(true) {},
        }
    }

    /// Waits until no job is left, and tells whether that is so. It gives up on a job that is
    /// overdue, so one that blocks costs a single wait.
    pub fn settle(&self) -> bool {
        let (shared, mut deadline) = (&*self.0, None);
        loop {
            let ticket = shared.job_finished.ticket();
            let queue = shared.queue.lock();
            let oldest = match (queue.running, queue.jobs.front()) {
                (Some((_, thread)), _) if thread == thread::current().id() => return false,
                (Some((posted, _)), _) | (None, Some(&(posted, _))) => posted,
                (None, None) => return true,
            };
            drop(queue);
            let deadline = *deadline.get_or_insert(oldest + GRACE);
            if shared.scheduler.now() >= deadline {
                return false;
            }
            shared.scheduler.wait(&shared.job_finished, ticket, Some(deadline));
        }
    }

    /// Lets the task end as soon as it has no job, and gives the means to wait for that.
    #[must_use]
    pub fn close(&self) -> Option<Join> {
        let mut queue = self.0.queue.lock();
        queue.is_closed = true;
        let join = queue.join.take();
        drop(queue);
        self.0.bell.notify();
        join
    }
}

#[derive(Clone)]
struct Runner {
    shared: Arc<Shared>,
    idle_at: Moment,
}

impl Runner {
    fn run_next(&mut self, may_end: bool) -> Next {
        let shared = &*self.shared;
        let mut queue = shared.queue.lock();
        let Some((posted, job)) = queue.jobs.pop_front() else {
            // Ends under the lock that found no job. If it unlocked first:
            //   runner: finds no job, unlocks
            //   poster: adds a job, sees `is_staffed`, rings the bell
            //   runner: clears `is_staffed` and ends, and the job never runs
            queue.is_staffed = !may_end && !queue.is_closed;
            return if queue.is_staffed { Next::BellOr(self.idle_at) } else { Next::Done };
        };
        queue.running = Some((posted, thread::current().id()));
        drop(queue);
        survive(job);
        shared.queue.lock().running = None;
        shared.pending.fetch_sub(1, Relaxed);
        shared.job_finished.notify();
        self.idle_at = posted + IDLE;
        Next::Again
    }
}

impl Task for Runner {
    fn step(&mut self, now: Moment) -> Next {
        self.run_next(now >= self.idle_at)
    }

    fn bell(&self) -> Arc<Event> {
        self.shared.bell.clone()
    }

    fn would_wait(&self) -> bool {
        self.shared.would_wait.as_ref().is_some_and(|would_wait| would_wait())
    }

    fn needs_others(&self) -> bool {
        self.shared.would_wait.is_some()
    }
}
