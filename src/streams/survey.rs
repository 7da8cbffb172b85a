//! What is live in which segment, and what moving it would take. It goes through the whole index.

use std::sync::Arc;

use super::gate::State;
use super::plan::{cost_of, heaviest};
use super::reserve::Claim;
use crate::codec::Batch;
use crate::lsn::Lsn;
use crate::wal::Wal;

/// A stream is heavy only for what it holds before so many of the newest segments.
const HEAVY_AGE: u64 = 8;

/// How many entries tell how well copies would compress, and how much of each.
const SAMPLES: u64 = 16;
const SAMPLE_BYTES: usize = 4 << 10;
const LARGEST_SAMPLED: u32 = 1 << 20;

#[derive(Clone)]
pub struct Surveyor {
    pub wal: Arc<Wal>,
    pub state: Arc<State>,
    pub segment: u64,
}

pub struct Survey {
    /// The start of the checkpoint's segment.
    pub start: Lsn,
    pub head: Lsn,
    /// For each segment from there: what its live entries take as plain records, and their first batch.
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
        Survey { start, head, costs, floors }
    }

    fn oldest_segment(&self) -> Lsn {
        self.wal.parts.retention.control().checkpoint.align_down(self.segment)
    }

    /// Guesses, from a sample, what copies of the entries below `end` take for each plain byte. As plain
    /// records they all take `total`.
    pub fn compressor(&self, end: Lsn, total: u64) -> impl Fn(u64) -> u64 + use<> {
        let (appender, mut batch) = (&self.wal.parts.appender, Batch::new());
        if total > 0 && !appender.codec.is_plain() {
            // One that cannot be read only makes the sample smaller.
            let lsns = self.sample(end, total.div_ceil(SAMPLES));
            let _ = self.wal.read_many(&lsns, |_, record| {
                batch.push(&record[..record.len().min(SAMPLE_BYTES)])
            });
            let _ = appender.codec.prepare(&mut batch);
        }
        let [stored, plain] =
            [batch.stored_size(), batch.plain_size()].map(|it| u128::from(it.max(1)));
        move |bytes| (u128::from(bytes) * stored.min(plain)).div_ceil(plain) as u64
    }

    /// An entry for each `stride` bytes of those below `end`.
    fn sample(&self, end: Lsn, stride: u64) -> Vec<Lsn> {
        let (mut lsns, mut passed) = (Vec::new(), stride / 2);
        for (id, (first, locations)) in self.state.index.locations() {
            let cost_of = cost_of(id, first + locations.len() as u64);
            for at in locations.from(0).filter(|at| at.batch_start() < end) {
                passed += cost_of(at);
                if passed >= stride {
                    passed %= stride;
                    lsns.extend((at.len <= LARGEST_SAMPLED).then_some(at.lsn));
                }
            }
        }
        lsns
    }

    pub fn heavy(&self) -> Vec<u64> {
        let age =
            if self.is_tight() { 0 } else { (HEAVY_AGE * self.segment).min(self.usable() / 4) };
        let end = self.wal.end_lsn().minus(age);
        let held = Vec::from_iter(self.state.index.locations().map(|(id, (first, locations))| {
            let old = locations.from(0).filter(|at| at.batch_start() < end);
            (id, old.map(cost_of(id, first + locations.len() as u64)).sum())
        }));
        let compress = self.compressor(end, held.iter().map(|&(_, bytes)| bytes).sum());
        let held = held.into_iter().map(|(id, bytes)| (id, compress(bytes)));
        heaviest(held.collect(), end.since(self.oldest_segment()))
    }

    /// Whether less than a quarter is left of what pushes may use.
    pub fn is_tight(&self) -> bool {
        let reserve = self.state.reserve.keep_free(Claim::Growth, 0);
        self.wal
            .parts
            .gauge
            .room()
            .is_some_and(|room| room.saturating_sub(reserve) <= self.usable() / 4)
    }

    fn usable(&self) -> u64 {
        self.capacity().saturating_sub(self.state.reserve.keep_free(Claim::Growth, 0))
    }

    pub fn capacity(&self) -> u64 {
        self.wal.parts.gauge.capacity.unwrap_or(u64::MAX)
    }
}
