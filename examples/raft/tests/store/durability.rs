//! When the store answers, what it refuses, and how much disk it keeps.

use std::io::ErrorKind;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use openraft::Vote;
use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use pagewal::sim::Op;
use pagewal::sync::Method;
use tokio::sync::{oneshot, watch};

use super::*;

/// Cuts the power, and flips a bit in the first record that holds `text`.
async fn crash_and_damage(disk: &SimDisk, store: Store, text: &[u8]) {
    disk.power_cut();
    store.close().await.unwrap_err();
    disk.restart();
    let path = "log/0000000000000001.wal";
    let mut bytes = disk.read_file(path).unwrap();
    let at = bytes.windows(text.len()).position(|window| window == text).unwrap();
    bytes[at] ^= 1;
    disk.write_file(path, &bytes).unwrap();
}

async fn assert_refused_as_damaged(disk: &SimDisk) {
    let error = open_on(disk).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidData);
    assert!(["damaged", "1.wal", "offset"].iter().all(|word| error.to_string().contains(word)));
}

#[tokio::test]
async fn damage_to_a_vote_or_a_truncation_is_never_taken_for_a_torn_tail() {
    let disk = SimDisk::with_threads(1);
    let mut store = open_on(&disk).await.unwrap();
    store.save_vote(&Vote::new(7, 2)).await.unwrap();
    crash_and_damage(&disk, store, b"Vote").await;
    assert_refused_as_damaged(&disk).await;

    let disk = SimDisk::with_threads(1);
    let mut store = open_on(&disk).await.unwrap();
    store.truncate(log_id(1, 0)).await.unwrap();
    crash_and_damage(&disk, store, b"Truncate").await;
    assert_refused_as_damaged(&disk).await;
}

#[tokio::test]
async fn damage_to_an_entry_before_the_last_flush_stops_the_node() {
    let disk = SimDisk::with_threads(1);
    let mut store = open_on(&disk).await.unwrap();
    store.blocking_append([entry(1, 0, 10)]).await.unwrap();
    store.blocking_append([entry(1, 1, 10)]).await.unwrap();
    crash_and_damage(&disk, store, b"entry 1/0").await;
    assert_refused_as_damaged(&disk).await;
}

/// The runtime has one thread, so any wait for the disk on it would hang.
#[tokio::test]
async fn an_append_returns_and_is_readable_before_its_sync_and_answers_after_it() {
    let disk = SimDisk::with_threads(1);
    let mut store = open_on(&disk).await.unwrap();
    let (release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    disk.on_call(move |call| {
        if matches!(call.op, Op::Sync(_)) {
            let _ = released.lock().unwrap().recv();
        }
        None
    });
    let (answer, mut answered) = oneshot::channel();
    store.append_then([entry(1, 0, 10)], |result| answer.send(result).unwrap()).await.unwrap();
    assert_eq!(read(&mut store, ..).await, [entry(1, 0, 10)]);
    assert!(tokio::time::timeout(Duration::from_millis(50), &mut answered).await.is_err());
    drop(release);
    answered.await.unwrap().unwrap();
}

#[tokio::test]
async fn purges_bound_the_disk_and_keep_the_vote() {
    let disk = SimDisk::with_threads(1);
    let mut store = open_on(&disk).await.unwrap();
    store.save_vote(&Vote::new(7, 2)).await.unwrap();
    for index in 0..1000 {
        store.blocking_append([entry(1, index, 10_000)]).await.unwrap();
        if index % 10 == 9 {
            store.purge(log_id(1, index - 5)).await.unwrap();
        }
        assert!(disk.used() < 2 << 20, "{} bytes at entry {index}", disk.used());
    }
    store.close().await.unwrap();
    let mut store = open_on(&disk).await.unwrap();
    assert_eq!(store.read_vote().await.unwrap(), Some(Vote::new(7, 2)));
    assert_eq!(
        read(&mut store, ..).await,
        Vec::from_iter((995..1000).map(|at| entry(1, at, 10_000)))
    );
}

#[tokio::test]
async fn a_purge_waits_for_the_snapshot_that_replaces_its_entries() {
    let (saved, watching) = watch::channel(Some(3));
    let mut store = open_on(&SimDisk::with_threads(1)).await.unwrap().purge_after(watching);
    let (wal, end) = (Arc::clone(store.wal()), store.wal().end_lsn());
    let mut purge = Box::pin(store.purge(log_id(1, 9)));
    assert!(tokio::time::timeout(Duration::from_millis(50), &mut purge).await.is_err());
    assert_eq!(wal.end_lsn(), end);
    saved.send(Some(9)).unwrap();
    purge.await.unwrap();
    drop(saved);
    assert!(store.purge(log_id(1, 10)).await.unwrap_err().to_string().contains("snapshot"));
}

#[tokio::test]
async fn a_weak_sync_method_and_a_foreign_log_are_refused() {
    let dir = tempfile::tempdir().unwrap();
    let weak = Store::open_with(dir.path(), small().sync_method(Method::None)).await;
    assert!(weak.unwrap_err().to_string().contains("durable"));
    small().open(&dir).unwrap().commit(b"put a 1").unwrap();
    assert!(
        Store::open(dir.path()).await.unwrap_err().to_string().contains("not one of this Raft")
    );
}
