//! Appending and flushing without blocking. Whatever would block is done by the background writer.

use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;

use super::append::Filler;
use super::group::Urgency;
use super::keeper::Request;
use super::ring::Refusal;
use super::{Appended, Batch, Log};
use crate::error::Result;
use crate::lsn::Lsn;
use crate::runtime::Place;

/// A flush in progress, from [`Wal::flush_async`](crate::Wal::flush_async).
///
/// Await it on any runtime, or [`wait`](Self::wait) for it. Dropping it does not stop the flush.
#[must_use = "the flush goes on, but only this tells whether it succeeded"]
pub struct Flush {
    log: Arc<Log>,
    target: Result<Lsn>,
    place: Place,
}

impl Flush {
    pub(crate) fn start(log: &Arc<Log>, lsn: Lsn) -> Flush {
        let target = log.process.check().and_then(|()| log.target("flush", lsn));
        if let Some(&target) = target.as_ref().ok().filter(|&&target| log.watch.end.get() < target)
        {
            log.counters.commits.add(1);
            if log.wanted.raise(target) {
                log.writer_bell.notify();
            }
        }
        Flush { log: log.clone(), target, place: Place::default() }
    }

    /// Blocks until the flush is done.
    ///
    /// # Errors
    /// Those of [`Wal::flush`](crate::Wal::flush).
    pub fn wait(self) -> Result<()> {
        self.log.group.flush(&*self.log, &self.log.watch, self.target.clone()?, Urgency::Gather)
    }
}

impl Future for Flush {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let Flush { log, target, place } = &mut *self;
        log.watch.poll(place, target.clone()?, cx.waker())
    }
}

impl Drop for Flush {
    fn drop(&mut self) {
        self.log.watch.wakers.leave(&mut self.place);
    }
}

impl fmt::Debug for Flush {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Flush").finish_non_exhaustive()
    }
}

/// One append's tries at a reservation, none of which waits.
struct Attempt {
    size: u64,
    request: Option<Request>,
}

impl Attempt {
    /// `None` if there is no room yet. Someone has then been told, and will notify `room`.
    fn reserve<'a>(&mut self, log: &'a Log) -> Option<Result<Filler<'a>>> {
        loop {
            if let Some(request) = self.request {
                if let Err(error) = log.answer(request)? {
                    return Some(Err(error));
                }
                self.request = None;
            }
            match log.try_reserve(self.size) {
                Ok(filler) => return Some(Ok(filler)),
                Err(Refusal::Closed) => return log.check_accepting().err().map(Err),
                Err(Refusal::OutOfBounds(end)) => {
                    self.request = Some(log.request_segments(end.plus(log.headroom())));
                }
                Err(Refusal::RingFull(_) | Refusal::Crowded) => {
                    log.writer_bell.notify();
                    return None;
                }
            }
        }
    }
}

/// A batch too large for the ring, which the background writer streams in on a future's behalf.
pub struct Handover(Mutex<Stage>);

enum Stage {
    Queued(Batch, Attempt),
    /// Being appended, or given back.
    Taken,
    Done(Batch, Result<Appended>),
}

pub type Handovers = Mutex<VecDeque<Arc<Handover>>>;

/// What a pending append holds. Dropping it cancels what has not been reserved.
struct Pending<'a> {
    log: &'a Log,
    batch: &'a mut Batch,
    place: Place,
    handover: Option<Arc<Handover>>,
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        if !self.log.process.is_current() {
            return;
        }
        self.log.room_wakers.leave(&mut self.place);
        let stage = self.handover.take().map(|handover| handover.take());
        if let Some(Stage::Queued(batch, _) | Stage::Done(batch, _)) = stage {
            *self.batch = batch;
        }
    }
}

impl Handover {
    fn take(&self) -> Stage {
        std::mem::replace(&mut self.0.lock(), Stage::Taken)
    }

    fn outcome(&self, log: &Log) -> Option<Result<Appended>> {
        let mut stage = self.0.lock();
        match &mut *stage {
            Stage::Done(_, result) => Some(result.clone()),
            Stage::Queued(..) => log.check_accepting().err().map(Err),
            Stage::Taken => None,
        }
    }
}

impl Log {
    pub async fn append_async(&self, batch: &mut Batch) -> Result<Appended> {
        let mut attempt = Attempt { size: self.batch_size(batch)?, request: None };
        let mut pending = Pending { log: self, batch, place: Place::default(), handover: None };
        if attempt.size > self.ring.quarter() {
            // Nobody empties the queue of a log that has stopped.
            self.check_accepting()?;
            let stage = Stage::Queued(std::mem::take(pending.batch), Attempt { ..attempt });
            let handover = Arc::new(Handover(Mutex::new(stage)));
            self.handovers.lock().push_back(handover.clone());
            pending.handover = Some(handover);
            self.writer_bell.notify();
        }
        let mut counted = false;
        std::future::poll_fn(|cx| {
            self.process.check()?;
            let Pending { batch, place, handover, .. } = &mut pending;
            let polled = self.room_wakers.poll(place, (Lsn::ZERO, cx.waker()), || match handover {
                Some(handover) => handover.outcome(self),
                None => attempt.reserve(self).map(|filler| Ok(filler?.batch(batch))),
            });
            let is_ring_full =
                polled.is_pending() && handover.is_none() && attempt.request.is_none();
            if is_ring_full && !std::mem::replace(&mut counted, true) {
                self.counters.ring_full_waits.add(1);
            }
            polled
        })
        .await
    }

    /// Appends the first batch that was handed over, if there is room. Tells whether it is gone.
    pub(super) fn append_handover(&self) -> bool {
        let Some(handover) = self.handovers.lock().front().cloned() else { return false };
        // Reserved under the lock: a cancelled batch is never placed after its caller's next one.
        let mut stage = handover.0.lock();
        if let Stage::Queued(batch, attempt) = &mut *stage {
            let Some(filler) = attempt.reserve(self) else { return false };
            let mut batch = std::mem::take(batch);
            *stage = Stage::Taken;
            drop(stage);
            let result = filler.map(|filler| filler.batch(&mut batch));
            *handover.0.lock() = Stage::Done(batch, result);
        }
        self.handovers.lock().pop_front();
        true
    }

    /// Runs the wakers whose futures can go on.
    pub(super) fn wake_futures(&self) {
        self.watch.wakers.wake(self.watch.reached());
        self.room_wakers.wake(Lsn::ZERO);
    }
}
