//! Appending and flushing without blocking.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, Wake};
use std::thread;

use pagewal::{Batch, ErrorKind, Flush, Wal};

use crate::gate::*;
use crate::support::*;

fn larger_than_the_ring() -> Vec<Vec<u8>> {
    (0..10).map(|seed| payload(seed, RING)).collect()
}

/// Leaves the ring too full for a record of 4 KiB, behind a sync that waits at the shut gate.
fn fill_the_ring(wal: &Wal, gate: &Gate) -> Vec<Vec<u8>> {
    let records: Vec<_> = (0..8).map(|seed| payload(seed, 4 * KIB)).collect();
    drop(wal.flush_async(wal.append(&records[0]).unwrap().lsn));
    gate.await_arrival();
    records[1..].iter().for_each(|record| _ = wal.append(record).unwrap());
    records
}

#[test]
fn futures_are_send_and_a_flush_borrows_nothing() {
    fn sendable(_: impl Future + Send) {}
    fn spawnable(flush: impl Future<Output = pagewal::Result<()>> + Send + Unpin + 'static) {
        thread::spawn(|| block_on(flush)).join().unwrap().unwrap();
    }
    let (_dir, wal) = new_log();
    sendable(wal.append_async(&mut Batch::new()));
    sendable(wal.replay().unwrap().wait_async());
    let flush = wal.flush_async(wal.append(b"a").unwrap().lsn);
    drop(wal);
    spawnable(flush);
}

#[test]
fn a_flush_starts_without_a_poll_and_survives_being_dropped() {
    let (_dir, wal) = new_log();
    let lsn = wal.append(b"a").unwrap().lsn;
    drop(wal.flush_async(lsn));
    eventually("the record is durable", || wal.is_durable(lsn));
}

#[test]
fn a_flush_is_pending_until_its_sync_returns() {
    let (_dir, gate, wal) = gated_log();
    let shut = gate.shut();
    let first = Task::pending(wal.flush_async(wal.append(b"a").unwrap().lsn));
    gate.await_arrival();
    let second = Task::pending(wal.flush_async(wal.append(b"b").unwrap().lsn));
    assert!(!first.is_woken() && !second.is_woken());
    drop(shut);
    first.finish().unwrap();
    second.finish().unwrap();
    assert_replays(&wal, &[b"a", b"b"]);
}

#[test]
fn one_thread_keeps_many_commits_in_flight_and_they_share_syncs() {
    let (_dir, gate, wal) = gated_log();
    let shut = gate.shut();
    let lsns = (0..100).map(|index| wal.append(&[index]).unwrap().lsn);
    let flushes: Vec<(_, Flush)> = lsns.map(|lsn| (lsn, wal.flush_async(lsn))).collect();
    drop(shut);
    for (lsn, flush) in flushes {
        flush.wait().unwrap();
        assert!(wal.is_durable(lsn));
    }
    assert!(wal.stats().syncs <= 2, "{:?}", wal.stats());
}

#[test]
fn a_flush_past_the_end_is_invalid_whether_awaited_or_waited_for() {
    let (_dir, wal) = new_log();
    assert_fails(block_on(wal.flush_async(u64::MAX.into())), ErrorKind::InvalidLsn, &["past"]);
    assert_fails(wal.flush_async(u64::MAX.into()).wait(), ErrorKind::InvalidLsn, &["past"]);
}

#[test]
fn appends_are_pending_while_the_ring_is_full_and_go_on_once_there_is_room() {
    for records in [vec![payload(9, 4 * KIB)], larger_than_the_ring()] {
        let (_dir, gate, wal) = gated_log();
        let shut = gate.shut();
        let (before, end) = (fill_the_ring(&wal, &gate), wal.end_lsn());
        let mut batch = batch_of(&records);
        let task = Task::pending(wal.append_async(&mut batch));
        assert_eq!(wal.end_lsn(), end);
        drop(shut);
        assert_eq!(task.finish().unwrap().lsn, end);
        assert_eq!((batch.len(), batch.lsns().next()), (records.len(), Some(end)));
        wal.flush_all().unwrap();
        assert_replays(&wal, &[before, records].concat());
    }
}

#[test]
fn an_append_cancelled_while_it_waits_leaves_no_trace_and_keeps_its_batch() {
    for records in [vec![payload(9, 4 * KIB)], larger_than_the_ring()] {
        let (_dir, gate, wal) = gated_log();
        let shut = gate.shut();
        let before = fill_the_ring(&wal, &gate);
        let mut batch = batch_of(&records);
        drop(Task::pending(wal.append_async(&mut batch)));
        assert_eq!((batch.len(), batch.lsns().next()), (records.len(), None));
        drop(shut);
        block_on(wal.append_async(&mut batch)).unwrap();
        wal.flush_all().unwrap();
        assert_replays(&wal, &[before, records].concat());
    }
}

#[test]
fn a_batch_larger_than_the_ring_that_is_cancelled_halfway_is_appended_whole() {
    let (_dir, gate, wal) = gated_log();
    let (shut, mut records) = (gate.shut(), larger_than_the_ring());
    let mut batch = batch_of(&records);
    let task = Task::pending(wal.append_async(&mut batch));
    // The sync that ends the first segment. Nobody polls meanwhile, as on a busy executor.
    gate.await_arrival();
    drop(task);
    assert!(batch.is_empty());
    drop(shut);
    wal.commit(b"after").unwrap();
    records.push(b"after".to_vec());
    assert_replays(&wal, &records);
}

#[test]
fn futures_and_threads_that_share_a_small_ring_lose_no_record_and_no_wake_up() {
    let (_dir, wal) = new_log();
    let commit = |seed: u64| {
        let data = payload(seed, [10, 7 * KIB, RING, 3 * SEGMENT][seed as usize % 4]);
        let appended = match seed % 3 {
            0 => wal.append(&data),
            _ => block_on(wal.append_async(&mut batch_of([&data]))),
        };
        let lsn = appended.unwrap().lsn;
        block_on(wal.flush_async(lsn)).unwrap();
        assert!(wal.is_durable(lsn));
        (lsn, data)
    };
    let mut records: Vec<_> = thread::scope(|scope| {
        let start = |at| scope.spawn(move || (at..at + 12).map(commit).collect::<Vec<_>>());
        [0, 101, 202, 303].map(start).into_iter().flat_map(|t| t.join().unwrap()).collect()
    });
    records.sort();
    assert_replays(&wal, &records.into_iter().map(|(_, data)| data).collect::<Vec<_>>());
}

#[test]
fn an_async_append_to_a_full_log_is_refused_and_keeps_its_batch() {
    for len in [KIB, RING] {
        let dir = temp_dir();
        let wal = small().max_size(2 * (SEGMENT + PAGE) as u64).open(&dir).unwrap();
        while wal.append(&[0; KIB]).is_ok() {}
        let mut batch = batch_of([payload(0, len)]);
        assert_fails(block_on(wal.append_async(&mut batch)), ErrorKind::Full, &["max_size"]);
        wal.checkpoint(wal.end_lsn()).unwrap();
        wal.flush(block_on(wal.append_async(&mut batch)).unwrap().lsn).unwrap();
        assert_replays(&wal, &[payload(0, len)]);
    }
}

#[test]
fn a_failed_sync_wakes_every_future_with_the_error() {
    let (_dir, gate, wal) = gated_log();
    let shut = gate.shut();
    fill_the_ring(&wal, &gate);
    let (mut small, mut large) = (batch_of([[0; 4 * KIB]]), batch_of(larger_than_the_ring()));
    let appends = [&mut small, &mut large].map(|batch| Task::pending(wal.append_async(batch)));
    let flush = Task::pending(wal.flush_async(wal.end_lsn()));
    let mut reader = wal.replay().unwrap();
    let follower = Task::pending(reader.wait_async());
    gate.fail_syncs();
    drop(shut);
    let appended = appends.map(|task| task.finish().map(drop));
    for result in appended.into_iter().chain([flush.finish(), follower.finish()]) {
        assert_fails(result, ErrorKind::Poisoned, &["the drive is gone"]);
    }
}

#[test]
fn closing_completes_pending_flushes_and_refuses_pending_appends() {
    let (dir, gate, wal) = gated_log();
    let shut = gate.shut();
    let records = fill_the_ring(&wal, &gate);
    let (mut short, mut large) = (batch_of([[0; 4 * KIB]]), batch_of(larger_than_the_ring()));
    let appends = [&mut short, &mut large].map(|batch| Task::pending(wal.append_async(batch)));
    let flush = Task::pending(wal.flush_async(wal.end_lsn()));
    thread::scope(|scope| {
        scope.spawn(|| wal.close().unwrap());
        eventually("the log is closing", || wal.append_batch(&mut Batch::new()).is_err());
        drop(shut);
    });
    flush.finish().unwrap();
    for task in appends {
        assert_fails(task.finish(), ErrorKind::Closed, &[]);
    }
    assert_fails(block_on(wal.append_async(&mut large)), ErrorKind::Closed, &[]);
    assert_eq!(large.len(), larger_than_the_ring().len());
    assert_replays(&small().open(&dir).unwrap(), &records);
}

#[test]
fn a_waker_that_panics_harms_neither_the_log_nor_other_futures() {
    struct Panics;
    impl Wake for Panics {
        fn wake(self: Arc<Self>) {
            panic!("a waker panics on purpose");
        }
    }
    let (_dir, gate, wal) = gated_log();
    let (shut, lsn) = (gate.shut(), wal.append(b"a").unwrap().lsn);
    let mut doomed = pin!(wal.flush_async(lsn));
    assert!(poll_with(doomed.as_mut(), Arc::new(Panics)).is_pending());
    let other = Task::pending(wal.flush_async(lsn));
    drop(shut);
    other.finish().unwrap();
    assert!(matches!(poll_with(doomed, Arc::new(Panics)), Poll::Ready(Ok(()))));
    block_on(wal.flush_async(wal.append(b"b").unwrap().lsn)).unwrap();
}

#[test]
fn a_stalled_waker_blocks_no_committer() {
    let ((_dir, wal), waker) = (new_log(), Arc::<Gate>::default());
    let (_shut, mut reader) = (waker.shut(), wal.replay().unwrap());
    let mut follower = pin!(reader.wait_async());
    assert!(poll_with(follower.as_mut(), waker.clone()).is_pending());
    wal.checkpoint(wal.commit(b"wakes it").unwrap().end).unwrap();
    waker.await_arrival();
    let records = larger_than_the_ring();
    records.iter().for_each(|record| _ = wal.commit(record).unwrap());
    assert_replays(&wal, &records);
}
