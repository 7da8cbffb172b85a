//! A store with every kind of record. A golden log holds it, so it must not change.
//!
//! `tests/released` also builds this file, against 0.1.0 and against today's store.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Cursor;
use std::path::Path;

use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use openraft::{BasicNode, CommittedLeaderId, Entry, EntryPayload, LogId, Membership};
use openraft::{RaftLogReader, Vote};
use pagewal::Options;
use pagewal_openraft::LogStore;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    Put { key: String, value: Vec<u8>, expires: Option<i64> },
    Scale(f64, u128),
    Clear,
}

openraft::declare_raft_types!(pub Sample: D = Command, R = ());

const PURGED: u64 = 21;
const TRUNCATED: u64 = 36;
/// The index after the last one that [`write`] leaves.
pub const END: u64 = 42;

fn log_id(term: u64, index: u64) -> LogId<u64> {
    LogId::new(CommittedLeaderId::new(term, term + 1), index)
}

fn entry(term: u64, index: u64) -> Entry<Sample> {
    let payload = match index % 6 {
        0 => EntryPayload::Blank,
        1 => {
            let voters = vec![BTreeSet::from([1, 2, 3]), BTreeSet::from([2, 3, 4])];
            let nodes = (1..=5).map(|id| (id, BasicNode::new(format!("node-{id}:{index}"))));
            EntryPayload::Membership(Membership::new(voters, BTreeMap::from_iter(nodes)))
        }
        2 => EntryPayload::Normal(Command::Scale(index as f64 / 8.0, u128::MAX - 1)),
        3 => EntryPayload::Normal(Command::Clear),
        kind => EntryPayload::Normal(Command::Put {
            key: format!("clé {term}/{index}"),
            // Mostly zeros, which git packs well.
            value: (0..12_000).map(|at| if at % 1000 < 4 { !index as u8 } else { 0 }).collect(),
            expires: (kind == 4).then_some(-(index as i64)),
        }),
    };
    Entry { log_id: log_id(term, index), payload }
}

async fn open(dir: &Path) -> LogStore<Sample> {
    LogStore::open_with(dir, Options::new().segment_size(64 << 10)).await.unwrap()
}

/// The purge frees a segment. Replay then meets it before a newer vote, truncation and commit.
pub async fn write(dir: &Path) {
    let mut store = open(dir).await;
    store.save_vote(&Vote::new(1, 2)).await.unwrap();
    for first in (0..40).step_by(4) {
        store.blocking_append((first..first + 4).map(|index| entry(1, index))).await.unwrap();
    }
    store.save_committed(Some(log_id(1, 30))).await.unwrap();
    store.purge(log_id(1, PURGED)).await.unwrap();
    store.save_vote(&Vote::new_committed(2, 3)).await.unwrap();
    // Fewer entries follow than this drops, so a truncation that is ignored shows.
    store.blocking_append((40..44).map(|index| entry(1, index))).await.unwrap();
    store.truncate(log_id(1, TRUNCATED)).await.unwrap();
    store.blocking_append((TRUNCATED..END).map(|index| entry(2, index))).await.unwrap();
    store.save_committed(Some(log_id(2, 38))).await.unwrap();
    store.close().await.unwrap();
}

/// Checks all that the store holds, with entries up to `end`, and appends one of each kind. Gives
/// the new end.
pub async fn check_and_extend(dir: &Path, end: u64) -> u64 {
    let mut store = open(dir).await;
    assert_eq!(store.read_vote().await.unwrap(), Some(Vote::new_committed(2, 3)));
    assert_eq!(store.read_committed().await.unwrap(), Some(log_id(2, 38)));
    let state = store.get_log_state().await.unwrap();
    assert_eq!(state.last_purged_log_id, Some(log_id(1, PURGED)));
    assert_eq!(state.last_log_id, Some(log_id(2, end - 1)));
    let expected = (PURGED + 1..end).map(|at| entry(if at < TRUNCATED { 1 } else { 2 }, at));
    assert_eq!(store.try_get_log_entries(..).await.unwrap(), Vec::from_iter(expected));
    store.blocking_append((end..end + 6).map(|index| entry(2, index))).await.unwrap();
    store.close().await.unwrap();
    end + 6
}
