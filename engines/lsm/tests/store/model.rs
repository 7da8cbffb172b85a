//! Writers with keys of their own, whose batches follow from a seed, and what a store must hold of them.

use std::collections::BTreeMap;

use fastrand::Rng;
use pagewal_lsm::{Batch, Durability, Store};

pub const WRITERS: u8 = 4;

#[derive(Clone, Copy)]
pub struct Writer {
    pub seed: u64,
    pub id: u8,
}

impl Writer {
    /// The steps of its batch with this number, which counts from 1. The last sets `[id]` to that number.
    fn steps(self, number: u64) -> Vec<(Vec<u8>, Option<Vec<u8>>)> {
        let mut rng = Rng::with_seed(self.seed ^ number << 8 ^ u64::from(self.id));
        let step = |_| {
            let value = rng.bool().then(|| vec![rng.u8(..); rng.usize(..600)]);
            (vec![self.id, rng.u8(..40)], value)
        };
        let mut steps = Vec::from_iter((0..number % 7).map(step));
        steps.push((vec![self.id], Some(number.to_le_bytes().into())));
        steps
    }

    pub fn write(self, store: &Store, number: u64, durability: Durability) -> std::io::Result<()> {
        let mut batch = Batch::new();
        for (key, value) in self.steps(number) {
            match value {
                Some(value) => batch.insert(key, value),
                None => batch.remove(key),
            };
        }
        store.write(&batch, durability)
    }

    /// Checks that the store has exactly its first so many batches, and gives how many.
    pub fn check(self, store: &Store) -> u64 {
        let pairs = store.range([self.id]..[self.id + 1]).map(Result::unwrap);
        let found = BTreeMap::from_iter(pairs.map(|(key, value)| (key.to_vec(), value.to_vec())));
        let count = found
            .get(&[self.id][..])
            .map_or(0, |it| u64::from_le_bytes(it[..].try_into().unwrap()));
        // From the end, until each key has been met.
        let mut last_steps = BTreeMap::new();
        for (key, value) in
            (1..=count).rev().flat_map(|number| self.steps(number).into_iter().rev())
        {
            last_steps.entry(key).or_insert(value);
            if last_steps.len() > 40 {
                break;
            }
        }
        let expected = last_steps.into_iter().filter_map(|(key, value)| Some((key, value?)));
        assert!(found == expected.collect(), "writer {} differs from its {count} batches", self.id);
        count
    }
}
