//! When a store answers, what it refuses, and how much disk the groups keep.

use std::io::ErrorKind;
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use pagewal::sim::Op;
use pagewal::streams::Change;
use pagewal::sync::Method;

use super::*;

/// The runtime has one thread, so any wait for the disk on it would hang.
#[tokio::test]
async fn an_append_returns_and_is_readable_before_its_sync_and_answers_after_it() {
    let disk = SimDisk::with_threads(1);
    let mut store = open_on(&disk).await.unwrap().store(7).unwrap();
    commit(&mut store, entry(1, 0, 10)).await;
    let (release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    disk.on_call(move |call| {
        if matches!(call.op, Op::Sync(_)) {
            let _ = released.lock().unwrap().recv();
        }
        None
    });
    let mut durable = Box::pin(append(&mut store, vec![entry(1, 1, 10)]).await.unwrap());
    assert_eq!(read_all(&mut store).await, [entry(1, 0, 10), entry(1, 1, 10)]);
    assert!(tokio::time::timeout(Duration::from_millis(50), &mut durable).await.is_err());
    drop(release);
    durable.await.unwrap();
}

#[tokio::test]
async fn damage_to_a_vote_is_never_taken_for_a_torn_tail() {
    let disk = SimDisk::with_threads(1);
    let groups = open_on(&disk).await.unwrap();
    groups.store::<Config>(7).unwrap().save_vote(&Vote::new(7, 2)).await.unwrap();
    disk.power_cut();
    groups.close().await.unwrap_err();
    disk.restart();
    let path = "log/0000000000000001.wal";
    let mut bytes = disk.read_file(path).unwrap();
    let at = bytes.windows(4).position(|window| window == b"vote").unwrap();
    bytes[at] ^= 1;
    disk.write_file(path, &bytes).unwrap();
    assert_eq!(open_on(&disk).await.unwrap_err().kind(), ErrorKind::InvalidData);
}

#[tokio::test]
async fn an_idle_group_keeps_its_entries_and_not_the_space_of_a_busy_one() {
    let disk = SimDisk::with_threads(1);
    let groups = open_on(&disk).await.unwrap();
    let [mut idle, mut busy] = [1, 2].map(|group| groups.store(group).unwrap());
    commit(&mut idle, entry(1, 0, 10)).await;
    for index in 0..2000 {
        commit(&mut busy, entry(1, index, 10_000)).await;
        if index % 10 == 9 {
            busy.purge(log_id(1, index - 5)).await.unwrap();
        }
    }
    groups.close().await.unwrap();
    assert!(disk.used() < 10 << 20, "{} bytes", disk.used());
    let groups = open_on(&disk).await.unwrap();
    assert_eq!(read_all(&mut groups.store(1).unwrap()).await, [entry(1, 0, 10)]);
    assert_eq!(read_all(&mut groups.store(2).unwrap()).await.len(), 5);
}

#[tokio::test]
async fn a_group_has_one_store_at_a_time_and_can_be_removed() {
    let groups = open_on(&SimDisk::with_threads(1)).await.unwrap();
    let mut store = groups.store(7).unwrap();
    commit(&mut store, entry(1, 0, 10)).await;
    assert_eq!(groups.store::<Config>(7).unwrap_err().kind(), ErrorKind::ResourceBusy);
    assert_eq!(groups.remove(7).await.unwrap_err().kind(), ErrorKind::ResourceBusy);
    drop(store);
    groups.remove(7).await.unwrap();
    assert_eq!(read_all(&mut groups.store(7).unwrap()).await, []);
}

#[tokio::test]
async fn a_gap_a_weak_sync_method_and_foreign_entries_are_refused() {
    let dir = tempfile::tempdir().unwrap();
    let weak = Groups::open(dir.path(), small().sync_method(Method::None)).await;
    assert!(weak.unwrap_err().to_string().contains("durable"));

    let groups = Groups::open(dir.path(), small()).await.unwrap();
    let mut store = groups.store(1).unwrap();
    let refused = append(&mut store, vec![entry(1, 0, 0), entry(1, 2, 0)]).await;
    assert!(refused.err().unwrap().to_string().contains("gap"));
    assert_eq!(read_all(&mut store).await, []);

    let mut change = Change::new();
    change.push(1, 0, b"put a 1");
    groups.streams().append(&mut change).unwrap();
    let error = store.get_log_state().await.unwrap_err();
    assert!(error.to_string().contains("entry 0 of stream 1 is whole, but"), "{error}");
}

#[tokio::test]
async fn an_entry_that_would_come_back_changed_is_refused() {
    #[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
    struct Limit(Option<Option<u8>>);
    impl std::fmt::Display for Limit {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("a limit")
        }
    }
    openraft::declare_raft_types!(Lossy: D = Limit, R = ());

    let groups = open_on(&SimDisk::with_threads(1)).await.unwrap();
    let entry =
        EntryOf::<Lossy> { log_id: log_id(1, 0), payload: EntryPayload::Normal(Limit(Some(None))) };
    let refused = groups.store::<Lossy>(1).unwrap().append([entry], IOFlushed::noop()).await;
    let refusal = refused.unwrap_err().to_string();
    assert!(refusal.contains("entry 0 is refused") && refusal.contains("come back"), "{refusal}");
    assert_eq!(groups.streams().ids(), []);
}
