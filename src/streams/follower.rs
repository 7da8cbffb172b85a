//! Following one stream: its durable entries in order, and the cuts that take some of those back.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::entries::{Entries, trimmed};
use super::gate::State;
use super::index::{SharedSlot, Slot, Watch};
#[cfg(doc)]
use crate::error::ErrorKind::*;
use crate::error::Result;
use crate::lsn::Lsn;
use crate::runtime::{ANY_CHANGE, Waiters};
use crate::wal::Wal;

/// What [`Follower::read`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Followed {
    /// At least one entry.
    Entries,
    /// The entries from this index on have been cut or replaced, durably. Forget those that were read;
    /// the follower goes on there. For a stream that was left empty it is the trim point, and if removed, 0.
    Cut(u64),
    /// Nothing more is durable yet.
    CaughtUp,
}

/// Reads one stream's durable entries as they come. See [`Streams::follow`](super::Streams::follow).
///
/// It holds nothing back, so a trim can overtake it.
pub struct Follower {
    wal: Arc<Wal>,
    state: Arc<State>,
    id: u64,
    /// `None` while it is being dropped.
    slot: Option<SharedSlot>,
    /// Woken by each change to the stream.
    queue: Arc<Waiters>,
    position: u64,
}

impl Follower {
    pub(super) fn new(
        wal: &Arc<Wal>,
        state: &Arc<State>,
        id: u64,
        position: u64,
    ) -> Result<Follower> {
        let progress = &wal.parts()?.progress;
        progress.check_open()?;
        let (slot, queue) = (state.index.slot(id), progress.new_queue());
        slot.lock().watches.push(Watch { queue: queue.clone(), cut: None });
        Ok(Follower {
            wal: wal.clone(),
            state: state.clone(),
            id,
            slot: Some(slot),
            queue,
            position,
        })
    }

    /// The index where reading goes on.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Replaces `entries` with the next durable ones: as many as fit in `max_bytes`, and at least one.
    /// It never waits for more. Unless it gives [`Followed::Entries`], `entries` is left empty.
    ///
    /// # Errors
    /// The follower stays where it was.
    /// - [`Trimmed`] if a trim has passed it. Follow the stream anew, from the start of its range.
    /// - [`Closed`], [`Damaged`] and [`Io`].
    pub fn read(&mut self, max_bytes: usize, entries: &mut Entries) -> Result<Followed> {
        let (progress, mut last_miss) = (&self.wal.parts.progress, None);
        loop {
            entries.clear(self.id, self.position);
            progress.check_open()?;
            let (durable, mut slot) = (progress.durable(), self.slot().lock());
            if let Some((index, lsn)) = self.cut_in(&mut slot) {
                if lsn >= durable {
                    return Ok(Followed::CaughtUp);
                }
                self.watch_in(&mut slot).cut = None;
                drop(slot);
                self.position = index;
                return Ok(Followed::Cut(index));
            }
            let Some(stream) = &slot.stream else { return Ok(Followed::CaughtUp) };
            let first = stream.bounds.first.max(self.position);
            if self.position < stream.bounds.trimmed {
                return Err(trimmed(self.id, self.position, first));
            }
            entries.clear(self.id, first);
            entries.plan(stream.from(first).take_while(|at| at.lsn < durable), max_bytes);
            drop(slot);
            match entries.fetch_from(&self.wal, &mut last_miss)? {
                false => {}
                true if entries.is_empty() => return Ok(Followed::CaughtUp),
                true => {
                    self.position = entries.range().end;
                    return Ok(Followed::Entries);
                }
            }
        }
    }

    /// Blocks until [`read`](Self::read) has something to give, and tells whether that was within `timeout`.
    ///
    /// # Errors
    /// [`Closed`] or [`Poisoned`] if nothing more can come.
    pub fn wait(&mut self, timeout: Duration) -> Result<bool> {
        let progress = &self.wal.parts()?.progress;
        let clock = &progress.host.scheduler;
        let deadline = clock.now().checked_add(timeout);
        loop {
            let Some(target) = self.queue.wait_until(ANY_CHANGE, deadline, || self.target()) else {
                return Ok(false);
            };
            let (target, left) =
                (target?, deadline.map_or(Duration::MAX, |end| end.saturating_sub(clock.now())));
            if progress.durable() >= target {
                return Ok(true);
            } else if !progress.wait(target, left)? {
                return Ok(false);
            }
        }
    }

    /// Like [`wait`](Self::wait) with no timeout, on any runtime. Cancelling it loses nothing.
    ///
    /// Reading afterwards blocks for the disk only if the entries have left the ring.
    ///
    /// # Errors
    /// Those of `wait`.
    pub async fn wait_async(&mut self) -> Result<()> {
        let (progress, mut place) = (&self.wal.parts()?.progress, None);
        loop {
            let target = std::future::poll_fn(|cx| {
                progress.host.process.check()?;
                self.queue.poll(&mut place, (ANY_CHANGE, cx.waker()), || self.target())
            })
            .await?;
            if progress.durable() >= target {
                return Ok(());
            }
            std::future::poll_fn(|cx| progress.poll(&mut place, target, cx.waker())).await?;
        }
    }

    /// How far the log must be durable for a read to give something. `None` while that takes a change.
    fn target(&self) -> Option<Result<Lsn>> {
        let progress = &self.wal.parts.progress;
        let stopped = progress.check_healthy().and_then(|()| progress.check_open());
        let mut slot = self.slot().lock();
        let target = match (self.cut_in(&mut slot), &slot.stream) {
            (Some((_, lsn)), _) => Some(lsn.plus(1)),
            (None, Some(stream)) if self.position < stream.bounds.trimmed => Some(Lsn::ZERO),
            (None, Some(stream)) => {
                stream.from(stream.bounds.first.max(self.position)).next().map(|at| at.lsn.plus(1))
            }
            (None, None) => None,
        };
        target.map(Ok).or(stopped.err().map(Err))
    }

    fn slot(&self) -> &SharedSlot {
        self.slot.as_ref().expect("held until it is dropped")
    }

    fn watch_in<'a>(&self, slot: &'a mut Slot) -> &'a mut Watch {
        let mut watches = slot.watches.iter_mut();
        watches
            .find(|watch| Arc::ptr_eq(&watch.queue, &self.queue))
            .expect("there until it is dropped")
    }

    /// The cut that it has to tell of. One of entries that it has not reached is forgotten.
    fn cut_in(&self, slot: &mut Slot) -> Option<(u64, Lsn)> {
        let cut = &mut self.watch_in(slot).cut;
        cut.take_if(|(index, _)| *index >= self.position);
        *cut
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        // A forked child may find the locks held for ever.
        if let Some(slot) = self.slot.take().filter(|_| self.wal.parts().is_ok()) {
            slot.lock().watches.retain(|watch| !Arc::ptr_eq(&watch.queue, &self.queue));
            drop(slot);
            self.state.index.release(&[self.id]);
        }
    }
}

impl fmt::Debug for Follower {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Follower")
            .field("stream", &self.id)
            .field("position", &self.position)
            .finish_non_exhaustive()
    }
}
