//! One thread's changes: to a few hot streams, and now and then to one of many that are nearly idle.

use fastrand::Rng;
use protobuf::well_known_types::BytesValue;

use super::stores::{Buffers, Store, Write};
use crate::harness::random_bytes;

/// A stream is trimmed with each so many entries, and then keeps half as many.
const TRIM_EVERY: u64 = 8;

pub struct Load {
    /// Its own streams, the hottest first, each with its next index.
    pub streams: Vec<(u64, u64)>,
    pub trims: bool,
    entries: Vec<BytesValue>,
    rng: Rng,
    buffers: Buffers,
}

impl Load {
    /// Each change has `count` entries of `size` bytes. It is the same for every store.
    pub fn new(
        store: &dyn Store,
        ids: impl Iterator<Item = u64>,
        (count, size): (usize, usize),
    ) -> Load {
        let streams = Vec::from_iter(ids.map(|id| (id, store.end(id))));
        let entry = BytesValue { value: random_bytes(size), ..BytesValue::default() };
        let rng = Rng::with_seed(streams[0].0 + (streams[0].1 << 20));
        Load { streams, trims: true, entries: vec![entry; count], rng, buffers: Buffers::default() }
    }

    /// A hundredth of the streams get over half of the changes, and half of them a twelfth.
    pub fn step(&mut self, store: &dyn Store, is_durable: bool) {
        let place = (self.streams.len() as f64 * self.rng.f64().powi(8)) as usize;
        self.step_at(place, store, is_durable);
    }

    pub fn step_at(&mut self, place: usize, store: &dyn Store, is_durable: bool) {
        let (stream, next) = &mut self.streams[place];
        for entry in &mut self.entries {
            entry.value[..8].copy_from_slice(&next.to_le_bytes());
            *next += 1;
        }
        let trim = (self.trims && next.is_multiple_of(TRIM_EVERY)).then(|| *next - TRIM_EVERY / 2);
        store.write(
            Write { stream: *stream, entries: &self.entries, trim },
            is_durable,
            &mut self.buffers,
        );
    }
}
