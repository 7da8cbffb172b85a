//! Follows appends with time stamps. It is a task of its own, so that no slow sync makes a stamp late.
//!
//! A stamp is reserved as padding is, so it waits in no line and leaves `follows` as it was.

use std::sync::Arc;
use std::time::Duration;

use super::admission::Admission;
use crate::codec::time_stamp;
use crate::flush::{Filler, Flusher};
use crate::format::record::{HEADER_BYTES, TIME_STAMP_SIZE};
use crate::format::time::TimeStamp;
use crate::lsn::Lsn;
use crate::progress::{Fate, Progress};
use crate::retention::Retention;
use crate::ring::Refusal;
use crate::runtime::{Baton, Event, Moment, Next, Task};

#[derive(Clone)]
pub struct Stamper {
    progress: Arc<Progress>,
    admission: Arc<Admission>,
    filler: Filler,
    flusher: Arc<Flusher>,
    retention: Arc<Retention>,
    /// Half of the step that was promised, which leaves the other half for being scheduled.
    interval: Duration,
    due: Moment,
    /// How many records had been appended before the last stamp; `None` if the log was opened with
    /// some that have none. It is held from a stamp's reservation to its time, so that times rise.
    stamped: Arc<Baton<Option<u64>>>,
}

impl Stamper {
    pub fn new(
        (progress, retention): (&Arc<Progress>, &Arc<Retention>),
        (admission, filler, flusher): (&Arc<Admission>, &Filler, &Arc<Flusher>),
        step: Duration,
        is_stamped: bool,
    ) -> Stamper {
        Stamper {
            progress: progress.clone(),
            admission: admission.clone(),
            filler: filler.clone(),
            flusher: flusher.clone(),
            retention: retention.clone(),
            interval: step / 2,
            due: Moment::ZERO,
            stamped: Arc::new(Baton::new(&progress.host, is_stamped.then_some(0))),
        }
    }

    /// The last stamp, once no more is appended.
    pub fn finish(&self) {
        // An append that is still being copied has not been counted.
        let (ring, mut pauses) = (&self.progress.ring, 0);
        while ring.published().batch_end < ring.head() && self.progress.pause(&mut pauses).is_ok() {
        }
        self.catch_up(Fate::Stopping);
    }

    /// So that a copy that ends here knows the time of its last records. A copy can do without, and a
    /// flush that fails stops the log by itself.
    pub fn stamp_durably(&self) {
        if self.catch_up(Fate::Closing) {
            let _ = self.flusher.flush_now(self.progress.head());
        }
    }

    /// Stamps what has not been, unless the log is full or has met `fate`. Tells whether all now is.
    pub fn catch_up(&self, fate: Fate) -> bool {
        let (progress, mut stamped) = (&self.progress, self.stamped.take());
        let records = Some(progress.ring.records());
        if *stamped == records {
            return true;
        }
        let end = |head: Lsn| match head.plus(HEADER_BYTES + TIME_STAMP_SIZE as u64) {
            _ if progress.is(fate) || progress.is(Fate::Failed) => Err(Refusal::Closed),
            end if end > self.admission.bound(self.admission.reserve()) => {
                Err(Refusal::OutOfBounds(end))
            }
            end => Ok(end),
        };
        let Ok(reservation) = progress.ring.reserve_padding(end) else { return false };
        // Only now, so that all below the stamp was appended by its time.
        let now = progress.host.scheduler.time_of_day();
        let stamp = TimeStamp::following(self.retention.latest_time(), now);
        self.retention.note_time(stamp.time);
        self.filler.fill(reservation, time_stamp(&stamp.encode()));
        *stamped = records;
        true
    }
}

impl Task for Stamper {
    fn step(&mut self, now: Moment) -> Next {
        if self.progress.is(Fate::Closing) || self.progress.is(Fate::Failed) {
            return Next::Done;
        }
        if now < self.due {
            return Next::BellOr(self.due);
        }
        // Asked first. An append that the count then misses rings the bell.
        let is_idle = self.progress.ring.is_dozing();
        let is_stamped = self.catch_up(Fate::Closing);
        self.due = now.saturating_add(self.interval);
        if is_idle && is_stamped { Next::Bell } else { Next::BellOr(self.due) }
    }

    fn bell(&self) -> Arc<Event> {
        self.filler.awakening.clone()
    }

    #[cfg_attr(not(feature = "sim"), allow(dead_code, reason = "only a simulation asks"))]
    fn would_wait(&self) -> bool {
        !self.progress.is(Fate::Failed) && (self.flusher.is_busy() || self.stamped.is_taken())
    }
}
