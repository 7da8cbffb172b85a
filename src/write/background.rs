//! The background writer: works for futures, writes pages ahead, flushes what has waited too long,
//! checks the files and settles the mark. Once that is done it has no timer, so an idle log makes no
//! system call.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::Mutex;

use super::Log;
use super::custody::FILES_PER_CHECK;
use super::group::Urgency;
use super::writer::Writer;
use crate::error::Result;
use crate::lsn::Lsn;
use crate::runtime::{Event, Moment, Next, Task};

/// The log is idle after this long without an append. Noticing takes as long again at most.
const IDLE: Duration = Duration::from_millis(400);

pub struct Background {
    log: Arc<Log>,
    flush_interval: Duration,
    timers: Mutex<Timers>,
}

#[derive(Default)]
struct Timers {
    /// The head half an interval before `flush_at`. Sampling spares every append a clock reading.
    sampled: Lsn,
    flush_at: Moment,
    /// The head when it was last seen to have moved.
    head: Lsn,
    idle_at: Moment,
    /// The head when all files were last checked, and when that is due again if it has moved.
    checked: Lsn,
    check_at: Moment,
}

impl Log {
    /// Whether enough is unwritten below `end` to be worth a write of its own.
    #[inline]
    pub(super) fn is_backlog(&self, end: Lsn) -> bool {
        let released = self.ring.limit().minus(self.ring.size());
        end.since(released) >= self.ring.quarter() / 2 + self.segments.block
    }
}

impl Background {
    pub fn new(log: Arc<Log>, flush_interval: Duration) -> Background {
        let (head, check_at) = (log.head(), log.watch.scheduler.now() + IDLE);
        let timers = Timers { head, checked: head, check_at, ..Timers::default() };
        Background { log, flush_interval, timers: Mutex::new(timers) }
    }

    fn work(&self, now: Moment) -> Result<Next> {
        let log = &*self.log;
        log.watch.check_healthy()?;
        log.group.flush(log, &log.watch, log.wanted.get(), Urgency::Gather)?;
        let next = self.keep_time(now)?;
        let next = if log.append_handover() { Next::Again } else { next };
        // Asked again under the lock: its last holder may have written the backlog, and what has
        // been appended since is for its own flush to write.
        let has_backlog = || log.is_backlog(log.ring.published().bytes);
        let write = |writer: &mut Writer| Ok(has_backlog() && writer.write_ahead(log)?);
        let wrote = has_backlog() && log.with_writer(log.writer.lock(), write)?;
        Ok(if wrote { Next::Again } else { next })
    }

    fn keep_time(&self, now: Moment) -> Result<Next> {
        let (log, mut timers) = (&*self.log, self.timers.lock());
        let head = log.head();
        if now >= timers.flush_at {
            log.flush_now(timers.sampled)?;
            (timers.sampled, timers.flush_at) = (head, now.saturating_add(self.flush_interval / 2));
        }
        if head != timers.head {
            (timers.head, timers.idle_at) = (head, now + IDLE);
        }
        if head != timers.checked && now >= timers.check_at {
            log.check_all_files(Lsn::ZERO, FILES_PER_CHECK)?;
            (timers.checked, timers.check_at) = (head, now + IDLE);
        }
        if now < timers.idle_at {
            return Ok(Next::BellOr(timers.idle_at.min(timers.flush_at)));
        }
        let durable = log.watch.end.get();
        if log.barrier.get() < durable {
            log.raise_barrier()?;
        }
        // A backup or an archiver may have raised the barrier without moving the mark.
        if log.control().mark < durable {
            log.keeper_bell.notify();
        }
        if durable >= head && log.ring.doze(head) {
            return Ok(Next::Bell);
        }
        Ok(Next::BellOr(timers.flush_at.min(now + IDLE)))
    }
}

impl Task for Background {
    fn step(&self, now: Moment) -> Next {
        if self.log.stopping.load(Ordering::SeqCst) {
            return Next::Done;
        }
        // An error has poisoned the log, which leaves nothing to do until it is closed.
        let next = self.work(now).unwrap_or(Next::Bell);
        self.log.wake_futures();
        next
    }

    fn bell(&self) -> &Event {
        &self.log.writer_bell
    }

    fn is_blocked(&self) -> bool {
        // A committer that a failure wakes leaves the group without giving up its watch.
        let log = &self.log;
        let is_busy = log.writer.is_locked() || log.group.is_busy() || log.files.is_opening();
        log.watch.check_healthy().is_ok() && is_busy
    }
}
