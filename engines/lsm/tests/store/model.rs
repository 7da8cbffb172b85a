//! The test kit's writers, on this engine.

use std::collections::BTreeMap;

use pagewal_lsm::{Batch, Durability, Store};
use testkit::writers::Batches;
pub use testkit::writers::WRITERS;

#[derive(Clone, Copy)]
pub struct Writer {
    pub seed: u64,
    pub id: u8,
}

impl Writer {
    fn batches(self) -> Batches {
        Batches { seed: self.seed, id: self.id, last_key: 39 }
    }

    pub fn write(self, store: &Store, number: u64, durability: Durability) -> std::io::Result<()> {
        let mut batch = Batch::new();
        for (key, value) in self.batches().steps(number) {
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
        self.batches().check(&found)
    }
}
