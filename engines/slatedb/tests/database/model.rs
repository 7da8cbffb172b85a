//! The test kit's writers, on this engine.

use std::collections::BTreeMap;

use slatedb::{Db, WriteBatch, WriteHandle};
use testkit::writers::Batches;
pub use testkit::writers::WRITERS;

#[derive(Clone, Copy)]
pub struct Writer {
    pub seed: u64,
    pub id: u8,
}

impl Writer {
    fn batches(self) -> Batches {
        Batches { seed: self.seed, id: self.id, last_key: u8::MAX }
    }

    pub async fn write(self, db: &Db, number: u64) -> Result<WriteHandle, slatedb::Error> {
        let mut batch = WriteBatch::new();
        for (key, value) in self.batches().steps(number) {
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
        let mut found = BTreeMap::new();
        while let Some(pair) = pairs.next().await.unwrap() {
            found.insert(pair.key.to_vec(), pair.value.to_vec());
        }
        self.batches().check(&found)
    }
}
