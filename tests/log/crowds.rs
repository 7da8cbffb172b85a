//! Crowds, and neighbours that are slow or broken. Each test counts; the rates are in the benchmark.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::task::Wake;
use std::thread;
use std::time::Duration;

use pagewal::Options;
use pagewal::sim::SimDisk;
use pagewal::sync::{Guarantee, SyncMethod};
use pagewal::vfs::File;
use testkit::tap::{Call, Tap};

use crate::fixtures::{flip, segment_path};
use crate::gate::*;
use crate::support::*;

/// A ring of 64 KiB, and segments large enough that only the ring is short.
fn narrow_ring() -> Options {
    small().segment_size(4 << 20).buffer_size(64 * KIB)
}

/// Only Linux tells how often a thread has slept.
#[cfg(target_os = "linux")]
#[test]
fn a_thousand_threads_on_a_small_ring_are_each_woken_a_few_times_for_an_append() {
    let sleeps = || -> usize {
        let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
        let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
        count.unwrap().trim().parse().unwrap()
    };
    let (dir, record, counted) = (temp_dir(), payload(0, 25 * KIB), std::sync::Mutex::new(0));
    let (wal, start) = (narrow_ring().open(&dir).unwrap(), std::sync::Barrier::new(1000));
    thread::scope(|scope| {
        for _ in 0..1000 {
            let append = || {
                // Under the lock, so that one descriptor is enough.
                let before = counted.lock().map(|_held| sleeps()).unwrap();
                start.wait();
                wal.append(&record).unwrap();
                let mut total = counted.lock().unwrap();
                *total += sleeps() - before;
            };
            thread::Builder::new().stack_size(256 * KIB).spawn_scoped(scope, append).unwrap();
        }
    });
    let total = counted.into_inner().unwrap();
    assert!(total < 20 * 1000, "{total} sleeps");
    assert!(wal.stats().ring_full_waits > 100, "{:?}", wal.stats());
}

#[test]
fn a_thousand_tasks_on_a_small_ring_are_each_polled_a_few_times_for_an_append() {
    // The larger is handed to the background thread.
    for size in [8 * KIB, 20 * KIB] {
        let (dir, polls) = (temp_dir(), Arc::new(AtomicUsize::new(0)));
        let wal = Arc::new(narrow_ring().open(&dir).unwrap());
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
        let spawn = |_| {
            let (wal, polls) = (wal.clone(), polls.clone());
            runtime.spawn(async move {
                let mut batch = batch_of([vec![7; size]]);
                for _ in 0..2 {
                    let mut append = pin!(wal.append_async(&mut batch));
                    let counted = poll_fn(|cx| {
                        polls.fetch_add(1, SeqCst);
                        append.as_mut().poll(cx)
                    });
                    counted.await.unwrap();
                }
            })
        };
        let tasks: Vec<_> = (0..1000).map(spawn).collect();
        tasks.into_iter().for_each(|task| runtime.block_on(task).unwrap());
        let polls = polls.load(SeqCst);
        assert!(polls < 8 * 2000, "{polls} polls for 2,000 appends of {size} bytes");
        assert_eq!(wal.stats().records, 2000);
    }
}

#[test]
fn a_large_append_goes_before_small_ones_that_came_later() {
    let (dir, gate) = (temp_dir(), Arc::<Gate>::default());
    let vfs = gated_vfs(&gate, |call| matches!(call, Call::Write { .. }));
    let wal = narrow_ring().vfs(vfs).open(&dir).unwrap();
    let shut = gate.shut();
    // What is left of the ring would hold all the small ones.
    (0..4).for_each(|_| _ = wal.append(&payload(0, 14 * KIB)).unwrap());
    thread::scope(|scope| {
        let large = scope.spawn(|| wal.append(&payload(1, 1 << 20)).unwrap());
        eventually("the large one waits", || wal.stats().ring_full_waits == 1);
        let smalls = [(); 32].map(|()| scope.spawn(|| wal.append(b"small").unwrap()));
        let finished = || smalls.iter().filter(|small| small.is_finished()).count() as u64;
        eventually("all have tried", || wal.stats().ring_full_waits + finished() == 33);
        drop(shut);
        let large = large.join().unwrap();
        smalls.into_iter().for_each(|small| assert!(small.join().unwrap().lsn >= large.end));
    });
}

#[test]
fn all_futures_that_fit_are_woken_together_though_more_wait_behind_them() {
    let disk = SimDisk::new(0);
    let wal = narrow_ring().vfs(disk.clone()).open("log").unwrap();
    (0..4).for_each(|_| _ = wal.append(&payload(0, 16 * KIB - HEADER)).unwrap());
    let mut batches = vec![batch_of([payload(1, 4 * KIB - HEADER)]); 100];
    let mut tasks: Vec<_> =
        batches.iter_mut().map(|batch| Task::pending(wal.append_async(batch))).collect();
    wal.flush_all().unwrap();
    disk.advance(Duration::from_millis(1));
    tasks.remove(0).finish().unwrap();
    disk.advance(Duration::from_millis(1));
    // Fifteen more fit, and the next is to ask for room.
    assert_eq!(tasks.iter().take_while(|task| task.is_woken()).count(), 16);
    assert!(!tasks[16..].iter().any(Task::is_woken));
}

#[test]
fn a_thread_makes_room_for_a_future_ahead_of_it_and_does_not_wait_for_its_poll() {
    // Only simulated time shows that it did not wait for the future to be dismissed.
    let disk = SimDisk::new(0);
    let wal =
        narrow_ring().flush_interval(Duration::from_millis(20)).vfs(disk).open("log").unwrap();
    (0..4).for_each(|_| _ = wal.append(&payload(0, 16 * KIB - HEADER)).unwrap());
    let (mut batch, durable) = (batch_of([payload(1, KIB)]), wal.durable_end());
    let _task = Task::pending(wal.append_async(&mut batch));
    wal.append(b"a").unwrap();
    assert_eq!(wal.durable_end(), durable, "the flush interval has passed");
}

#[test]
fn small_commits_go_on_while_segments_are_made_for_a_large_append() {
    let (dir, gate) = (temp_dir(), Arc::<Gate>::default());
    let vfs = gated_vfs(&gate, |call| matches!(call, Call::Allocate));
    let wal = small().max_size(40 * (SEGMENT + PAGE) as u64).vfs(vfs).open(&dir).unwrap();
    let shut = gate.shut();
    thread::scope(|scope| {
        let large = scope.spawn(|| wal.append(&payload(0, 30 * SEGMENT)).unwrap());
        gate.await_arrival();
        let small = wal.commit(b"small").unwrap();
        drop(shut);
        assert!(large.join().unwrap().lsn > small.lsn);
    });
}

#[test]
fn a_future_that_is_never_polled_again_does_not_hold_up_the_line() {
    let (dir, gate) = (temp_dir(), Arc::<Gate>::default());
    let vfs = gated_vfs(&gate, |call| matches!(call, Call::Write { .. }));
    let wal = narrow_ring().vfs(vfs).open(&dir).unwrap();
    let shut = gate.shut();
    (0..4).for_each(|_| _ = wal.append(&payload(0, 15 * KIB)).unwrap());
    let mut batches = vec![batch_of([payload(1, 15 * KIB)]); 100];
    let tasks: Vec<_> =
        batches.iter_mut().map(|batch| Task::pending(wal.append_async(batch))).collect();
    drop(shut);
    let passed = wal.commit(b"from the thread that should have polled them").unwrap();
    tasks.into_iter().rev().for_each(|task| assert!(task.finish().unwrap().lsn > passed.lsn));
}

#[test]
fn commits_go_on_while_the_files_that_a_checkpoint_freed_are_being_deleted() {
    let (dir, gate) = (temp_dir(), Arc::<Gate>::default());
    let vfs = gated_vfs(&gate, |call| matches!(call, Call::Remove));
    let wal = small().vfs(vfs).open(&dir).unwrap();
    let end = wal.commit(&payload(0, 100 * SEGMENT)).unwrap().end;
    let shut = gate.shut();
    wal.checkpoint(end).unwrap();
    gate.await_arrival();
    (0..30).for_each(|seed| _ = wal.commit(&payload(seed, SEGMENT)).unwrap());
    assert!(wal.stats().segments_recycled >= 20, "{:?}", wal.stats());
    drop(shut);
    wal.checkpoint(wal.end_lsn()).unwrap();
    eventually("the rest are deleted", || segment_count(&dir) <= 17);
}

#[test]
fn a_checkpoint_that_a_slower_call_has_just_stored_makes_room_for_the_quicker_one() {
    let (dir, gate) = (temp_dir(), Arc::<Gate>::default());
    let (is_armed, passed) = (Arc::new(AtomicBool::new(false)), gate.clone());
    let armed = is_armed.clone();
    let vfs = Tap::new(move |path, call| {
        let is_oldest = path.ends_with(segment_path("", 1));
        if matches!(call, Call::Close) && is_oldest && armed.swap(false, SeqCst) {
            passed.pass();
        }
        Ok(())
    });
    let wal = small().max_size(3 * (SEGMENT + PAGE) as u64).vfs(vfs).open(&dir).unwrap();
    let [older, newer] = [SEGMENT, SEGMENT].map(|size| wal.commit(&payload(0, size)).unwrap());
    // The slow call will close this reader's file, after it has stored its checkpoint.
    wal.read_at(older.lsn, &mut Vec::new()).unwrap();
    let shut = gate.shut();
    is_armed.store(true, SeqCst);
    thread::scope(|scope| {
        scope.spawn(|| wal.checkpoint(newer.end).unwrap());
        gate.await_arrival();
        wal.checkpoint(older.end).unwrap();
        assert_eq!(wal.first_lsn(), newer.end);
        wal.commit(&payload(1, SEGMENT)).unwrap();
        drop(shut);
    });
}

/// Each of the first two syncs passes a gate of its own.
#[derive(Debug, Default)]
struct TwoGates {
    gates: [Gate; 2],
    syncs: AtomicUsize,
}

impl SyncMethod for TwoGates {
    fn name(&self) -> &str {
        "two gates"
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::PowerLoss
    }

    fn sync_all(&self, file: &dyn File) -> io::Result<()> {
        self.gates[self.syncs.fetch_add(1, SeqCst).min(1)].sync_all(file)
    }
}

#[test]
fn a_future_is_woken_without_waiting_for_the_sync_after_its_own() {
    let (dir, method) = (temp_dir(), Arc::<TwoGates>::default());
    let wal = small().sync_method(method.clone()).open(&dir).unwrap();
    let [first_shut, second_shut] = [0, 1].map(|index| method.gates[index].shut());
    let mut reader = wal.read_from(wal.end_lsn()).unwrap();
    let follower = Task::pending(reader.wait_async());
    thread::scope(|scope| {
        scope.spawn(|| wal.commit(b"first").unwrap());
        method.gates[0].await_arrival();
        let second = wal.flush_async(wal.append(b"second").unwrap().lsn);
        // Nothing shows when the background thread has begun to wait for the first sync.
        thread::sleep(Duration::from_millis(50));
        drop(first_shut);
        method.gates[1].await_arrival();
        follower.finish().unwrap();
        assert!(wal.durable_end() < wal.end_lsn());
        drop(second_shut);
        second.wait().unwrap();
    });
}

struct Panics;

impl Wake for Panics {
    fn wake(self: Arc<Self>) {
        panic!("this waker is meant to panic");
    }
}

#[test]
fn a_waker_that_panics_costs_no_other_future_its_result() {
    let (_dir, gate, wal) = gated_log();
    for _ in 0..2 {
        let (shut, lsn) = (gate.shut(), wal.append(b"a").unwrap().lsn);
        let mut broken = pin!(wal.flush_async(lsn));
        assert!(poll_with(broken.as_mut(), Arc::new(Panics)).is_pending());
        let sound = Task::pending(wal.flush_async(lsn));
        drop(shut);
        sound.finish().unwrap();
        block_on(broken).unwrap();
    }
    wal.close().unwrap();
}

#[test]
fn a_waker_that_blocks_holds_up_neither_background_flushes_nor_closing() {
    let ((_dir, gate, wal), waker) = (gated_log(), Arc::<Gate>::default());
    let (sync_shut, _waker_shut) = (gate.shut(), waker.shut());
    let mut stuck = pin!(wal.flush_async(wal.append(b"a").unwrap().lsn));
    assert!(poll_with(stuck.as_mut(), waker.clone()).is_pending());
    drop(sync_shut);
    waker.await_arrival();
    let next = wal.append(b"b").unwrap();
    drop(wal.flush_async(next.lsn));
    eventually("the next record is flushed", || wal.is_durable(next.lsn));
    wal.close().unwrap();
}

#[test]
fn a_large_record_is_read_piece_by_piece_into_the_callers_buffer() {
    let (dir, largest) = (temp_dir(), Arc::new(AtomicUsize::new(0)));
    let seen = largest.clone();
    let vfs = Tap::new(move |_, call| {
        if let Call::Read { len, .. } = call {
            seen.fetch_max(len, SeqCst);
        }
        Ok(())
    });
    let wal = Options::new().vfs(vfs).open(&dir).unwrap();
    let (record, mut data) = (payload(0, 12 << 20), b"replaced".to_vec());
    let appended = wal.commit(&record).unwrap();
    assert_eq!(wal.read_at(appended.lsn, &mut data).unwrap(), appended.end);
    assert!(data == record && data.capacity() == record.len());
    assert!(largest.load(SeqCst) <= 4 << 20, "a buffer of {largest:?} bytes");

    flip(segment_path(&dir, 1), 10 << 20);
    assert_fails(wal.read_at(appended.lsn, &mut data), pagewal::ErrorKind::Damaged, &[]);
    assert!(data == record);
}
