//! openraft's own suite for storage, whole.

use openraft::StorageError;
use openraft::testing::{StoreBuilder, Suite};
use pagewal_openraft::LogStore;
use raft_kv::{Kv, Machine};
use tempfile::TempDir;

struct Builder {
    cache_bytes: usize,
}

impl StoreBuilder<Kv, LogStore<Kv>, Machine, TempDir> for Builder {
    async fn build(&self) -> Result<(TempDir, LogStore<Kv>, Machine), StorageError<u64>> {
        let dir = tempfile::tempdir().unwrap();
        let store = LogStore::open(dir.path().join("log")).await.unwrap();
        let machine = Machine::open(dir.path().join("snapshots")).await.unwrap();
        Ok((dir, store.cache_size(self.cache_bytes), machine))
    }
}

#[test]
fn the_suite_passes_from_the_cache() {
    Suite::test_all(Builder { cache_bytes: 1 << 20 }).unwrap();
}

#[test]
fn the_suite_passes_from_the_disk() {
    Suite::test_all(Builder { cache_bytes: 0 }).unwrap();
}
