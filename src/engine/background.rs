//! The background task: works for futures, writes pages ahead, and flushes what has waited too long.
//! Once the log is idle and its mark is up to date it has no timer, so it makes no system call.

use std::sync::Arc;
use std::time::Duration;

use crate::append::{Admission, Handovers};
use crate::error::Result;
use crate::flush::{Flusher, Writer};
use crate::lsn::Lsn;
use crate::progress::{Fate, Progress};
use crate::runtime::{Event, Moment, Next, Task};
use crate::space::{Reminder, Space};

/// The log is idle after this long without an append. Noticing takes as long again at most.
const IDLE: Duration = Duration::from_millis(400);

pub struct Background {
    progress: Arc<Progress>,
    space: Arc<Space>,
    reminder: Arc<Reminder>,
    flusher: Arc<Flusher>,
    writer: Arc<Writer>,
    admission: Arc<Admission>,
    handovers: Arc<Handovers>,
    flush_interval: Duration,
    timers: Timers,
    pauses: u32,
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

impl Background {
    pub fn new(
        (progress, space, reminder): (&Arc<Progress>, &Arc<Space>, &Arc<Reminder>),
        (flusher, writer): (&Arc<Flusher>, &Arc<Writer>),
        (admission, handovers): (&Arc<Admission>, &Arc<Handovers>),
        flush_interval: Duration,
    ) -> Background {
        let (head, check_at) = (progress.head(), progress.host.scheduler.now() + IDLE);
        Background {
            progress: progress.clone(),
            space: space.clone(),
            reminder: reminder.clone(),
            flusher: flusher.clone(),
            writer: writer.clone(),
            admission: admission.clone(),
            handovers: handovers.clone(),
            flush_interval,
            timers: Timers { head, checked: head, check_at, ..Timers::default() },
            pauses: 0,
        }
    }

    fn work(&mut self, now: Moment) -> Result<Next> {
        self.progress.check_healthy()?;
        self.flusher.flush_requested()?;
        let timer = self.keep_time(now)?;
        let look_at_line =
            self.admission.line.dismiss_if_stalled(self.progress.host.scheduler.now());
        let has_appended = self.handovers.append_next();
        if self.writer.write_backlog(&mut self.pauses)? || has_appended {
            return Ok(Next::Again);
        }
        Ok(timer.into_iter().chain(look_at_line).min().map_or(Next::Bell, Next::BellOr))
    }

    /// Does what the timers call for, and tells when they next will.
    fn keep_time(&mut self, now: Moment) -> Result<Option<Moment>> {
        let (timers, head) = (&mut self.timers, self.progress.head());
        if now >= timers.flush_at {
            self.flusher.flush_now(timers.sampled)?;
            (timers.sampled, timers.flush_at) = (head, now.saturating_add(self.flush_interval / 2));
        }
        if head != timers.head {
            (timers.head, timers.idle_at) = (head, now + IDLE);
            self.reminder.note_growth();
        }
        if head != timers.checked && now >= timers.check_at {
            self.space.request_check();
            (timers.checked, timers.check_at) = (head, now + IDLE);
        }
        if now < timers.idle_at {
            return Ok(Some(timers.idle_at.min(timers.flush_at)));
        }
        let durable = self.progress.durable();
        if self.progress.synced() < durable {
            self.flusher.settle()?;
        }
        // Asked apart from that, since a backup or an archiver settles without moving the mark.
        if self.progress.mark() < durable {
            self.space.request_mark();
        }
        let dozes = durable >= head && self.writer.doze(head);
        Ok((!dozes).then(|| timers.flush_at.min(now + IDLE)))
    }
}

impl Task for Background {
    fn step(&mut self, now: Moment) -> Next {
        if self.progress.is(Fate::Stopping) {
            return Next::Done;
        }
        // An error has poisoned the log, which leaves nothing to do until it is closed.
        self.work(now).unwrap_or(Next::Bell)
    }

    fn bell(&self) -> Arc<Event> {
        self.writer.bell.clone()
    }

    #[cfg_attr(not(feature = "sim"), allow(dead_code, reason = "only a simulation asks"))]
    fn would_wait(&self) -> bool {
        // The group can look busy for ever after a failure, when there is nothing to wait for.
        !self.progress.is(Fate::Failed) && self.flusher.is_busy()
    }
}
