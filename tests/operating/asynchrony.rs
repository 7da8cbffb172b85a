//! The calls that never block an executor's thread.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::task::{Poll, Waker};
use std::thread;
use std::time::Duration;

use pagewal::{Compression, ErrorKind, inspect};
use testkit::gate::{Gate, Task, block_on, gated_log, gated_vfs, poll_with};
use testkit::keys::keys;
use testkit::tap::{Call, Tap};

use crate::support::*;

/// The executor's thread must make no call to the disk, and a timer on it must tick during every slow one.
#[test]
fn a_service_on_one_thread_commits_checkpoints_and_follows_on_a_slow_disk() {
    let (is_slow, ticks) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicU64::new(0)));
    let (slow, ticked, executor) = (is_slow.clone(), ticks.clone(), thread::current().id());
    let disk = Tap::new(move |_, call| {
        if slow.load(SeqCst) && !matches!(call, Call::Close) {
            assert_ne!(thread::current().id(), executor, "{call:?}");
            let before = ticked.load(SeqCst);
            thread::sleep(Duration::from_millis(100));
            eventually("the timer ticks", || {
                ticked.load(SeqCst) > before + 1 || !slow.load(SeqCst)
            });
        }
        Ok(())
    });
    let dir = temp_dir();
    let wal = Arc::new(small().vfs(disk).open(&dir).unwrap());
    let records =
        Vec::from_iter((0..12).map(|seed| payload(seed, [100, 12 * KIB][seed as usize % 2])));
    records[..6].iter().for_each(|record| _ = wal.commit(record).unwrap());
    wal.create_slot("follower", wal.first_lsn()).unwrap();

    is_slow.store(true, SeqCst);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_millis(1)).await;
            ticks.fetch_add(1, SeqCst);
        }
    });
    let (mut reader, expected) = (wal.replay().unwrap(), records.clone());
    let follower = runtime.spawn(async move {
        for expected in expected {
            loop {
                match reader.next_async().await.unwrap() {
                    Some(record) => break assert!(record.data() == expected),
                    None => reader.wait_async().await.unwrap(),
                }
            }
        }
    });
    let log = wal.clone();
    let checkpointer = runtime.spawn(async move {
        log.wait_checkpoint_due_async(60 * KIB as u64).await.unwrap();
        log.checkpoint_with_async(log.durable_end(), b"note").await.unwrap();
    });
    runtime.block_on(async {
        wal.write_out_async(wal.append_async(&mut batch_of([&records[6]])).await.unwrap().lsn)
            .await
            .unwrap();
        for record in &records[7..] {
            assert!(wal.is_durable(wal.commit_async(record).await.unwrap().lsn));
        }
        follower.await.unwrap();
        checkpointer.await.unwrap();
    });
    is_slow.store(false, SeqCst);
    assert_eq!(wal.last_checkpoint().note, b"note");
    wal.close().unwrap();
}

#[test]
fn a_read_that_is_cancelled_loses_nothing() {
    let sealed = small().compression(Compression::Lz4).encryption(keys(&[1]));
    for options in [small(), sealed] {
        let (dir, gate) = (temp_dir(), Arc::<Gate>::default());
        let wal = options
            .vfs(gated_vfs(&gate, |call| matches!(call, Call::Read { .. })))
            .open(&dir)
            .unwrap();
        wal.append_batch(&mut batch_of((0..600).map(|seed| wordy(seed, 900)))).unwrap();
        wal.switch_segment().and_then(|_| wal.commit(&[1; 3 * SEGMENT])).unwrap();
        let (mut reader, mut cancelled) = (wal.replay().unwrap(), 0);
        for expected in entries(&mut wal.replay().unwrap()) {
            let shut = gate.shut();
            let polled = poll_with(pin!(reader.next_async()), Waker::noop().clone());
            let polled = polled.map(|record| record.unwrap().unwrap().data().to_vec());
            drop(shut);
            let data = match polled {
                Poll::Ready(data) => data,
                Poll::Pending => {
                    cancelled += 1;
                    block_on(reader.next_async()).unwrap().unwrap().data().to_vec()
                }
            };
            assert!(data == expected.data && reader.position() == expected.end, "{expected:?}");
        }
        assert!(cancelled > 2 && block_on(reader.next_async()).unwrap().is_none());
    }
}

#[test]
fn a_read_that_is_cancelled_again_and_again_still_gets_there() {
    let (dir, gate) = (temp_dir(), Arc::<Gate>::default());
    let slow = gated_vfs(&gate, |call| matches!(call, Call::Read { .. }));
    let wal = small().vfs(slow).open(&dir).unwrap();
    wal.commit(b"old").and_then(|_| wal.commit(&[1; 3 * SEGMENT])).unwrap();
    let mut reader = wal.replay().unwrap();
    let mut poll_once = || {
        let polled = poll_with(pin!(reader.next_async()), Waker::noop().clone());
        polled.map(|record| record.unwrap().unwrap().data().to_vec())
    };
    assert!(gate_keeps_pending(&gate, &mut poll_once));
    // The gate is shut during each poll, so only a read that an earlier poll began can end the wait.
    eventually("it has the record", || !gate_keeps_pending(&gate, &mut poll_once));

    fn gate_keeps_pending(gate: &Arc<Gate>, poll: &mut impl FnMut() -> Poll<Vec<u8>>) -> bool {
        let _shut = gate.shut();
        poll().map(|data| assert_eq!(data, b"old")).is_pending()
    }
}

#[test]
fn the_async_calls_refuse_what_the_blocking_ones_do() {
    let (dir, gate, wal) = gated_log();
    let at = wal.append(b"record").unwrap();
    assert_fails(
        block_on(wal.checkpoint_with_async(at.end, &[0; 257])),
        ErrorKind::TooLarge,
        &["note"],
    );
    assert_fails(block_on(wal.write_out_async(shifted(at.end, 1))), ErrorKind::InvalidLsn, &[]);
    assert_fails(block_on(wal.checkpoint_async(shifted(at.lsn, 1))), ErrorKind::InvalidLsn, &[]);
    let mut outside = inspect::open(&dir).unwrap().replay().unwrap();
    assert_fails(block_on(outside.next_async()), ErrorKind::Unsupported, &["inspected"]);

    let shut = gate.shut();
    let waiting = Task::pending(wal.checkpoint_async(wal.append(b"record").unwrap().end));
    gate.fail_syncs();
    drop(shut);
    assert_fails(waiting.finish(), ErrorKind::Poisoned, &["the drive is gone"]);
    assert!(wal.close().is_err());
    assert_fails(block_on(wal.commit_async(b"record")), ErrorKind::Poisoned, &[]);
}
