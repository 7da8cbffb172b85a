//! A second caller, who acts inside the first one's I/O calls as another thread could.

use std::pin::pin;
use std::sync::Weak;
use std::task::{Context, Poll, Waker};
use std::time::SystemTime;

use fastrand::Rng;
use pagewal::{Flush, Lsn, Wal};

use crate::model::{Checked, HEADER, Placed, ensure, payload};
use crate::operations::batch_of;
use crate::world::World;

pub struct Intruder {
    pub wal: Weak<Wal>,
    pub rng: Rng,
    /// It acts in one of so many calls.
    pub rarity: u8,
    /// How many more times it acts. Without a limit it would fill the log during any long read.
    pub turns: u8,
    pub durable: bool,
    /// The most bytes that `append_async` places by itself, rather than handing them over.
    pub largest: usize,
    /// When the log was opened.
    pub time: SystemTime,
}

/// What an intruder did, for the model to catch up with.
pub enum Deed {
    Append { placed: Placed, records: Vec<&'static [u8]>, moment: (Lsn, SystemTime) },
    Flush(Flush, Lsn),
    Checkpoint(Lsn, pagewal::Result<()>),
    Refused(pagewal::Error),
}

pub fn poll_once<F: Future>(future: F) -> Poll<F::Output> {
    pin!(future).poll(&mut Context::from_waker(Waker::noop()))
}

impl Intruder {
    /// It `may_block` in a call that holds none of the log's locks: one on a backup or an archive.
    pub fn act(&mut self, may_block: bool) -> Vec<Deed> {
        let (rng, mut deeds) = (&mut self.rng, Vec::new());
        let Some(wal) = self.wal.upgrade().filter(|_| self.turns > 0 && rng.u8(..self.rarity) == 0)
        else {
            return deeds;
        };
        self.turns -= 1;
        let count = rng.u32(1..3) as usize;
        let most = if may_block { 30_000 } else { self.largest / count - HEADER };
        let len = rng.u32(..=most as u32) as usize;
        let records: Vec<_> = (0..count).map(|_| payload(rng, len)).collect();
        let vouches = if self.durable { wal.durable_end() } else { Lsn::ZERO };
        let mut batch = batch_of(&records);
        let appended = if may_block {
            Poll::Ready(wal.append_batch(&mut batch))
        } else {
            poll_once(wal.append_async(&mut batch))
        };
        match appended {
            Poll::Ready(Ok(appended)) => {
                let (placed, moment) = (Placed::of(&batch, appended), (vouches, self.time));
                deeds.push(Deed::Append { placed, records, moment });
                if rng.bool() {
                    deeds.push(Deed::Flush(wal.flush_async(appended.lsn), appended.end));
                } else if may_block {
                    deeds.push(Deed::Checkpoint(appended.end, wal.checkpoint(appended.end)));
                }
            }
            Poll::Ready(Err(error)) => deeds.push(Deed::Refused(error)),
            Poll::Pending => {}
        }
        deeds
    }
}

impl World<'_> {
    /// Brings the model up to date with the intruder.
    pub fn catch_up(&mut self) -> Checked {
        let deeds = std::mem::take(&mut self.faults.state().deeds);
        for deed in deeds {
            match deed {
                Deed::Append { placed, records, moment } => {
                    self.model.append(placed, &records, moment);
                    self.tally.add("appends inside I/O calls", 1);
                }
                Deed::Flush(flush, end) => self.flushes.push((flush, end)),
                Deed::Checkpoint(lsn, result) => {
                    self.stored(result, lsn, |stored| stored.set_checkpoint(lsn, b""))?;
                    self.tally.add("checkpoints during a copy", 1);
                }
                Deed::Refused(error) if error.kind() == pagewal::ErrorKind::Closed => {}
                Deed::Refused(error) => self.excuse(&error)?,
            }
        }
        Ok(())
    }

    /// Collects the intruder's flushes that are done. After a `close`, that must be all of them.
    pub fn collect_flushes(&mut self, wal: &Wal, closed: bool) -> Checked {
        for (mut flush, end) in std::mem::take(&mut self.flushes) {
            match poll_once(&mut flush) {
                Poll::Ready(result) => self.flushed(wal, result, end)?,
                Poll::Pending => {
                    ensure!(6, !closed, "a flush of {end} is still pending after close");
                    self.flushes.push((flush, end));
                }
            }
        }
        Ok(())
    }
}
