//! A runtime on loom's threads, and a log that only counts.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Wake, Waker};
use std::time::Duration;

use loom::sync::atomic::AtomicU64;

use crate::error::{Error, ErrorKind};
use crate::lsn::Lsn;
use crate::progress::Progress;
use crate::ring::Ring;
use crate::runtime::{Event, Host, Join, Moment, Next, Scheduler, Task, Ticket};

/// Milliseconds, of which one passes in each sync and in each wait for a deadline.
pub struct Clock {
    pub now: AtomicU64,
    /// If not, a wait for a deadline ends only by a notification.
    deadlines_come: bool,
    /// If not, no task starts, and so whoever posts an errand runs it.
    has_threads: bool,
}

impl Clock {
    pub fn new(deadlines_come: bool, has_threads: bool) -> Arc<Clock> {
        Arc::new(Clock { now: AtomicU64::new(0), deadlines_come, has_threads })
    }
}

impl Scheduler for Clock {
    fn now(&self) -> Moment {
        // An update, because a load could be stale.
        Duration::from_millis(self.now.fetch_add(0, Relaxed))
    }

    fn wait(&self, event: &Event, ticket: Ticket, deadline: Option<Moment>) {
        match deadline.filter(|_| self.deadlines_come) {
            Some(_) => _ = self.now.fetch_add(1, Relaxed),
            None => event.block(ticket, None),
        }
    }

    fn random(&self) -> u64 {
        unreachable!("no model uses randomness")
    }

    /// The task is stepped at the end of time, so it ends as soon as it has nothing to do.
    fn start(&self, _name: &str, mut task: Box<dyn Task>) -> io::Result<Join> {
        if !self.has_threads {
            return Err(io::ErrorKind::Unsupported.into());
        }
        loom::thread::spawn(move || while !matches!(task.step(Moment::MAX), Next::Done) {});
        Ok(Box::new(|| {}))
    }

    fn pause(&self, _attempt: u32) {
        loom::thread::yield_now();
    }
}

pub fn host() -> Host {
    Host::new(Clock::new(false, false))
}

/// A log at position zero, with a ring of `size` bytes.
pub fn progress(host: &Host, size: usize) -> (Progress, Arc<Ring>) {
    let (ring, _) = Ring::new(size, (1, 1), Lsn::ZERO, &[]).unwrap();
    (Progress::new(host, Arc::default(), &ring, Lsn::ZERO), ring)
}

pub fn failure() -> Error {
    Error::new(ErrorKind::Io, "the disk failed")
}

struct Bell(Event);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.notify();
    }
}

/// Polls again only after a wake-up.
pub fn block_on<T>(mut poll: impl FnMut(&Waker) -> Poll<T>) -> T {
    let bell = Arc::new(Bell(Event::default()));
    loop {
        let ticket = bell.0.ticket();
        if let Poll::Ready(output) = poll(&bell.clone().into()) {
            return output;
        }
        while bell.0.ticket() == ticket {
            bell.0.block(ticket, None);
        }
    }
}
