//! Reads of old entries, of large ranges, and beside purges.

use std::ops::Bound::{Excluded, Included};

use super::*;

#[tokio::test]
async fn ranges_are_cut_to_the_log_and_a_message_to_four_mebibytes() {
    let mut store = open_on(&SimDisk::with_threads(1)).await.unwrap().store(7).unwrap();
    let entries = Vec::from_iter((0..9).map(|index| entry(1, index, 1_000_000)));
    append(&mut store, entries.clone()).await.unwrap().await.unwrap();
    store.purge(log_id(1, 1)).await.unwrap();
    store.purge(log_id(1, 0)).await.unwrap();
    assert_eq!(store.get_log_state().await.unwrap().last_purged_log_id, Some(log_id(1, 1)));
    let mut reader = store.get_log_reader().await;
    assert!(reader.try_get_log_entries(0..=u64::MAX).await.unwrap() == entries[2..]);
    assert!(reader.try_get_log_entries((Excluded(3), Included(5))).await.unwrap() == entries[4..6]);
    assert!(reader.try_get_log_entries(20..).await.unwrap().is_empty());
    assert!(reader.limited_get_log_entries(2, 9).await.unwrap() == entries[2..6]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_read_beside_purges_and_truncations_gives_a_run_of_entries() {
    let mut store = open_on(&SimDisk::with_threads(1)).await.unwrap().store(7).unwrap();
    let mut reader = store.get_log_reader().await;
    let writer = tokio::spawn(async move {
        for first in (0..3000).step_by(10) {
            let entries = Vec::from_iter((first..first + 15).map(|index| entry(1, index, 3000)));
            append(&mut store, entries).await.unwrap().await.unwrap();
            store.truncate_after(Some(log_id(1, first + 9))).await.unwrap();
            store.purge(log_id(1, first + 5)).await.unwrap();
        }
    });
    while !writer.is_finished() {
        let entries = reader.try_get_log_entries(..).await.unwrap();
        let first = entries.first().map_or(0, |entry| entry.log_id.index);
        assert!((first..).zip(entries).all(|(index, found)| found == entry(1, index, 3000)));
    }
    writer.await.unwrap();
}
