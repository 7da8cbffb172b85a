//! Writers with keys of their own, whose batches follow from a seed, and what a database must hold of them.

use std::collections::BTreeMap;

use fastrand::Rng;
use slatedb::{Db, WriteBatch, WriteHandle};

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
            (vec![self.id, rng.u8(..)], value)
        };
        let mut steps = Vec::from_iter((0..number % 7).map(step));
        steps.push((vec![self.id], Some(number.to_le_bytes().into())));
        steps
    }

    pub async fn write(self, db: &Db, number: u64) -> Result<WriteHandle, slatedb::Error> {
        let mut batch = WriteBatch::new();
        for (key, value) in self.steps(number) {
            match value {
                Some(value) => batch.put(key, value),
                None => batch.delete(key),
            }
        }
        db.write(batch).await
    }

    /// Checks that the database has exactly its first so many batches, and gives how many.
    pub async fn check(self, db: &Db) -> u64 {
        let mut pairs = db.scan(vec![self.id]..vec![self.id + 1]).await.unwrap();
        let (mut found, mut expected) = (BTreeMap::new(), BTreeMap::new());
        while let Some(pair) = pairs.next().await.unwrap() {
            found.insert(pair.key.to_vec(), pair.value.to_vec());
        }
        let count = found
            .get(&[self.id][..])
            .map_or(0, |it| u64::from_le_bytes(it[..].try_into().unwrap()));
        for (key, value) in (1..=count).flat_map(|number| self.steps(number)) {
            match value {
                Some(value) => expected.insert(key, value),
                None => expected.remove(&key),
            };
        }
        assert!(found == expected, "writer {} differs from its {count} batches", self.id);
        count
    }
}
