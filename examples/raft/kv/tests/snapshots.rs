//! The state machine beside the store.

use std::io::Cursor;
use std::time::Duration;

use openraft::storage::{RaftLogStorage, RaftStateMachine};
use openraft::{LogId, SnapshotMeta};
use pagewal_openraft::LogStore;
use raft_kv::{Kv, Machine};

#[tokio::test]
async fn a_failed_installation_fails_the_purge_that_waits_for_it() {
    let dir = tempfile::tempdir().unwrap();
    let mut machine = Machine::open(dir.path().join("snapshots")).await.unwrap();
    let store = LogStore::<Kv>::open(dir.path().join("log")).await.unwrap();
    let mut store = store.purge_after(machine.saved());
    let garbage = Box::new(Cursor::new(vec![1]));
    machine.install_snapshot(&SnapshotMeta::default(), garbage).await.unwrap_err();
    let purge = tokio::time::timeout(Duration::from_secs(60), store.purge(LogId::default()));
    assert!(purge.await.unwrap().unwrap_err().to_string().contains("stopped before saving"));
}
