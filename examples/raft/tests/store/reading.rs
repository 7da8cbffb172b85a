//! Entries come back the same from the cache and from real files.

use openraft::storage::{RaftLogStorage, RaftLogStorageExt};

use super::*;

#[tokio::test]
async fn any_range_reads_the_same_whatever_is_cached() {
    for cache in [0, 20_000, usize::MAX] {
        let dir = tempfile::tempdir().unwrap();
        let mut store = Store::open_with(dir.path(), small()).await.unwrap().cache_size(cache);
        let expected = Vec::from_iter((0..100).map(|at| entry(1 + at / 50, at, 3000)));
        store.blocking_append((0..70).map(|at| entry(1, at, 3000))).await.unwrap();
        store.truncate(log_id(1, 50)).await.unwrap();
        for entry in &expected[50..] {
            store.append_then([entry.clone()], drop).await.unwrap();
        }
        for (start, end) in [(0, 100), (49, 51), (99, 100), (7, 7), (30, 500), (9, 3)] {
            let wanted = expected.get(start..end.min(100)).unwrap_or_default();
            assert_eq!(read(&mut store, start as u64..end as u64).await, wanted);
        }
        store.close().await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_that_purges_overtake_gets_what_is_left() {
    let mut store = open_on(&SimDisk::with_threads(1)).await.unwrap().cache_size(0);
    let mut reader = store.get_log_reader().await;
    let reading = tokio::spawn(async move {
        loop {
            let entries = reader.try_get_log_entries(..).await.unwrap();
            let Some(first) = entries.first().map(|entry| entry.log_id.index) else { continue };
            assert!(entries.iter().zip(first..).all(|(found, at)| *found == entry(1, at, 30_000)));
            if entries.last().unwrap().log_id.index == 599 {
                break;
            }
        }
    });
    for at in 0..600 {
        store.blocking_append([entry(1, at, 30_000)]).await.unwrap();
        if at > 8 {
            store.purge(log_id(1, at - 8)).await.unwrap();
        }
    }
    reading.await.unwrap();
}

#[tokio::test]
async fn a_read_for_a_follower_takes_four_mebibytes_or_else_one_entry() {
    let dir = tempfile::tempdir().unwrap();
    let mut store = Store::open(dir.path()).await.unwrap();
    let entries = (0..).zip([5, 1, 2, 1, 0]).map(|(at, size)| entry(1, at, size << 20));
    store.blocking_append(entries).await.unwrap();
    for (start, end, count) in [(0, 5, 1), (1, 5, 2), (3, 9, 2), (3, 4, 1), (4, 2, 0)] {
        assert_eq!(store.limited_get_log_entries(start, end).await.unwrap().len(), count);
    }
}
