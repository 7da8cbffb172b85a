//! What is live in which segment, and what moving it would take. It goes through the whole index.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::gate::State;
use super::plan::{cost_of, heaviest};
use crate::lsn::Lsn;
use crate::wal::Wal;

/// A stream is heavy only for what it holds before so many of the newest segments.
const HEAVY_AGE: u64 = 8;

#[derive(Clone)]
pub struct Surveyor {
    pub wal: Arc<Wal>,
    pub state: Arc<State>,
    pub segment: u64,
    /// From here on it is known how well the changes were compressed.
    pub measured_from: Lsn,
}

pub struct Survey {
    /// The start of the checkpoint's segment.
    pub start: Lsn,
    pub head: Lsn,
    /// For each segment from there: what its live entries would take again, and their first batch.
    pub costs: Vec<u64>,
    pub floors: Vec<Lsn>,
}

impl Surveyor {
    pub fn survey(&self) -> Survey {
        let (start, head) = (self.oldest_segment(), self.wal.end_lsn());
        let (count, shift) =
            ((head.since(start) / self.segment + 1) as usize, self.segment.ilog2());
        let (mut costs, mut floors) = (vec![0; count], vec![head; count]);
        for (id, (first, locations)) in self.state.index.locations() {
            let cost_of = cost_of(id, first + locations.len() as u64);
            locations.from(0).filter(|at| at.batch_start() < head).for_each(|at| {
                let place = (at.batch_start().since(start) >> shift) as usize;
                costs[place] += cost_of(at);
                floors[place] = floors[place].min(at.batch_start());
            });
        }
        let compress = self.compressor();
        Survey { start, head, costs: costs.into_iter().map(compress).collect(), floors }
    }

    fn oldest_segment(&self) -> Lsn {
        self.wal.parts.retention.control().checkpoint.align_down(self.segment)
    }

    /// Guesses what plain records take in this log.
    fn compressor(&self) -> impl Fn(u64) -> u64 + use<> {
        let stored = u128::from(self.wal.end_lsn().since(self.measured_from)) + 1;
        let plain = stored + u128::from(self.state.summons.squeezed.load(Relaxed));
        move |bytes| (u128::from(bytes) * stored).div_ceil(plain) as u64
    }

    pub fn heavy(&self) -> Vec<u64> {
        let age = (HEAVY_AGE * self.segment).min(self.capacity() / 4);
        let (end, compress) =
            (self.wal.end_lsn().minus(age).align_down(self.segment), self.compressor());
        let held = self.state.index.locations().map(|(id, (first, locations))| {
            let old = locations.from(0).filter(|at| at.batch_start() < end);
            (id, compress(old.map(cost_of(id, first + locations.len() as u64)).sum()))
        });
        heaviest(held.collect(), end.since(self.oldest_segment()))
    }

    pub fn capacity(&self) -> u64 {
        self.wal.parts.gauge.capacity.unwrap_or(u64::MAX)
    }
}
