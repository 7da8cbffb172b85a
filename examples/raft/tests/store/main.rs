//! The store through its public API. openraft's own suite needs a state machine, and is in `kv/`.

mod crashes;
mod durability;
mod fidelity;
mod format;
mod golden;
mod reading;
mod sample;

use std::io::Cursor;
use std::ops::RangeBounds;

use openraft::{CommittedLeaderId, Entry, EntryPayload, LogId, RaftLogReader};
use pagewal::Options;
use pagewal::sim::SimDisk;

openraft::declare_raft_types!(Config: D = String, R = ());

type Store = pagewal_openraft::LogStore<Config>;

fn log_id(term: u64, index: u64) -> LogId<u64> {
    LogId::new(CommittedLeaderId::new(term, 1), index)
}

fn entry(term: u64, index: u64, len: usize) -> Entry<Config> {
    let text = format!("entry {term}/{index}:{}", "x".repeat(len));
    Entry { log_id: log_id(term, index), payload: EntryPayload::Normal(text) }
}

fn small() -> Options {
    Options::new().segment_size(64 << 10).buffer_size(32 << 10)
}

async fn open_on(disk: &SimDisk) -> std::io::Result<Store> {
    Store::open_with("log", small().vfs(disk.clone())).await
}

async fn read(store: &mut Store, range: impl RangeBounds<u64>) -> Vec<Entry<Config>> {
    let range = (range.start_bound().cloned(), range.end_bound().cloned());
    store.try_get_log_entries(range).await.unwrap()
}
