//! The stores through their public API. openraft's own suite needs a state machine, and is in `kv/`.

mod crashes;
mod durability;
mod reading;

use std::io;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::TypeConfigExt;
use openraft::type_config::alias::{EntryOf, LogIdOf};
use openraft::{EntryPayload, RaftLogReader, Vote};
use pagewal::Options;
use pagewal::sim::SimDisk;
use pagewal_multiraft::Groups;

openraft::declare_raft_types!(Config: D = String, R = ());

type Store = pagewal_multiraft::LogStore<Config>;
type Entry = EntryOf<Config>;
type LogId = LogIdOf<Config>;

fn log_id(term: u64, index: u64) -> LogId {
    openraft::testing::log_id::<Config>(term, 1, index)
}

fn entry(term: u64, index: u64, len: usize) -> Entry {
    let text = format!("entry {term}/{index}:{}", "x".repeat(len));
    Entry { log_id: log_id(term, index), payload: EntryPayload::Normal(text) }
}

fn small() -> Options {
    Options::new().segment_size(64 << 10).buffer_size(32 << 10)
}

async fn open_on(disk: &SimDisk) -> io::Result<Groups> {
    Groups::open("log", small().vfs(disk.clone())).await
}

/// Gives what tells when they are durable.
async fn append(
    store: &mut Store,
    entries: Vec<Entry>,
) -> io::Result<impl Future<Output = io::Result<()>> + use<>> {
    let (sender, receiver) = Config::oneshot();
    store.append(entries, IOFlushed::signal(sender)).await?;
    Ok(async { receiver.await.unwrap() })
}

async fn commit(store: &mut Store, entry: Entry) {
    append(store, vec![entry]).await.unwrap().await.unwrap();
}

async fn read_all(store: &mut Store) -> Vec<Entry> {
    store.get_log_reader().await.try_get_log_entries(..).await.unwrap()
}
