//! openraft's own suite for stores: alone in a log, and between busy neighbours.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use multiraft_kv::{Kv, Machine, Put};
use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::testing::log_id;
use openraft::{Entry, EntryPayload, RaftLogReader, StorageError, Vote};
use pagewal::Options;
use pagewal_multiraft::{Groups, LogStore};

/// Each test gets the next odd group.
struct Builder(Groups, AtomicU64);

impl StoreBuilder<Kv, LogStore<Kv>, Machine> for Builder {
    async fn build(&self) -> Result<((), LogStore<Kv>, Machine), StorageError<Kv>> {
        let group = self.1.fetch_add(2, SeqCst);
        let machine = Machine::open(self.0.streams().clone(), group).await.unwrap();
        Ok(((), self.0.store(group).unwrap(), machine))
    }
}

/// Turns the log over, and checks that its own entries stay as they are. Gives how many it wrote.
async fn keep_busy(mut store: LogStore<Kv>, is_over: Arc<AtomicBool>) -> u64 {
    let (mut reader, mut index) = (store.get_log_reader().await, 0);
    while !is_over.load(SeqCst) {
        let put = Put { key: index.to_string(), value: "x".repeat(5000) };
        let entry = Entry { log_id: log_id::<Kv>(1, 0, index), payload: EntryPayload::Normal(put) };
        store.blocking_append([entry]).await.unwrap();
        if index % 8 == 7 {
            store.save_vote(&Vote::new(index, 0)).await.unwrap();
            store.purge(log_id::<Kv>(1, 0, index - 4)).await.unwrap();
            let kept = reader.try_get_log_entries(..).await.unwrap();
            let keys = kept.into_iter().map(|entry| match entry.payload {
                EntryPayload::Normal(put) => put.key,
                other => panic!("{other:?}"),
            });
            assert!(keys.eq((index - 3..=index).map(|index| index.to_string())));
        }
        index += 1;
    }
    index
}

#[tokio::test(flavor = "multi_thread")]
async fn a_store_passes_openrafts_suite_alone_and_between_busy_neighbours() {
    for neighbours in [0, 8] {
        let (dir, is_over) = (tempfile::tempdir().unwrap(), Arc::new(AtomicBool::new(false)));
        let options = Options::new().segment_size(64 << 10).buffer_size(64 << 10);
        let groups = Groups::open(dir.path(), options).await.unwrap();
        let spawn =
            |at: u64| tokio::spawn(keep_busy(groups.store(10 * at).unwrap(), is_over.clone()));
        let busy = Vec::from_iter((0..neighbours).map(spawn));
        Suite::test_all(Builder(groups.clone(), 1.into())).await.unwrap();
        is_over.store(true, SeqCst);
        for neighbour in busy {
            assert!(neighbour.await.unwrap() >= 8, "a neighbour was idle");
        }
        groups.close().await.unwrap();
    }
}
