//! Dropping the tail of a log that is open.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use pagewal::{ErrorKind, Options, Wal, inspect};
use testkit::gate::{Task, gated_log};
use testkit::keys::keys;

use crate::support::*;

#[test]
fn those_who_wait_are_told_and_nobody_can_take_the_lock_in_between() {
    let (dir, gate, old) = gated_log();
    let kept = old.commit(b"kept").unwrap();
    let dropped = old.commit(b"dropped").unwrap();
    old.create_slot("replica", kept.lsn).unwrap();
    old.checkpoint_with(dropped.end, b"note").unwrap();
    let [mut behind, mut blocked, mut polled] =
        [kept.lsn, dropped.end, dropped.end].map(|lsn| old.read_from(lsn).unwrap());
    let following = Task::pending(polled.wait_async());
    let reminded = Task::pending(old.wait_checkpoint_due_async(1 << 20));
    let is_done = AtomicBool::new(false);
    let new = thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                assert_fails(Wal::open(&dir), ErrorKind::Locked, &[]);
            }
        });
        scope
            .spawn(|| assert_fails(blocked.wait(Duration::MAX), ErrorKind::Closed, &["truncated"]));
        let shut = gate.shut();
        let flush = Task::pending(old.flush_async(old.append(b"in flight").unwrap().lsn));
        let cutting = scope.spawn(|| old.truncate(kept.end));
        eventually("it is closing", || old.append(b"late").is_err());
        drop(shut);
        let new = cutting.join().unwrap();
        is_done.store(true, SeqCst);
        assert_fails(flush.finish(), ErrorKind::Closed, &["truncated"]);
        new.unwrap()
    });
    assert_fails(following.finish(), ErrorKind::Closed, &["truncated"]);
    assert_fails(reminded.finish(), ErrorKind::Closed, &["truncated"]);
    assert_fails(behind.next_record(), ErrorKind::Closed, &["truncated"]);
    assert_fails(old.flush(dropped.lsn), ErrorKind::Closed, &["truncated"]);
    assert_fails(old.write_out(dropped.lsn), ErrorKind::Closed, &["truncated"]);
    assert_fails(old.truncate(kept.lsn), ErrorKind::Closed, &[]);
    assert!(old.is_durable(kept.lsn) && !old.is_durable(dropped.lsn));
    assert_eq!(old.durable_end(), kept.end);
    assert_ne!(new.history(), old.history());
    drop(old);

    assert_fails(Wal::open(&dir), ErrorKind::Locked, &[]);
    assert_eq!((new.last_checkpoint().lsn, new.last_checkpoint().note), (kept.end, vec![]));
    assert_eq!(new.commit(b"new").unwrap().lsn, kept.end);
    drop(new);
    assert_reads(&mut Wal::open(&dir).unwrap().read_from(kept.lsn).unwrap(), &["kept", "new"]);
}

#[test]
fn a_refusal_changes_nothing() {
    let (dir, wal) = new_log();
    let trimmed = wal.commit(&[1; 2 * SEGMENT]).unwrap();
    wal.checkpoint(trimmed.end).unwrap();
    let mut batch = batch_of(["one", "two"]);
    let (at, history) = (wal.append_batch(&mut batch).unwrap(), wal.history());
    assert_fails(wal.truncate(trimmed.lsn), ErrorKind::Trimmed, &[]);
    for lsn in
        [batch.lsns().last().unwrap(), shifted(at.lsn, 1), shifted(at.end, 1), u64::MAX.into()]
    {
        assert_fails(wal.truncate(lsn), ErrorKind::InvalidLsn, &[]);
    }
    wal.commit(b"three").unwrap();
    assert_replays(&wal, &["one", "two", "three"]);
    assert_eq!(inspect::open(&dir).unwrap().history(), history);
}

#[test]
fn a_prepared_segment_that_would_fail_the_open_refuses_the_cut() {
    let (dir, wal) = new_log();
    let at = wal.commit(b"record").unwrap();
    let prepared = dir.path().join("0000000000000002.wal");
    eventually("it is named", || wal.usage().spare_bytes > 0 && prepared.exists());
    std::fs::File::options().write(true).open(prepared).unwrap().write_all(&[7; 4096]).unwrap();
    assert_fails(wal.truncate(at.lsn), ErrorKind::Damaged, &[]);
    assert_eq!(entries(&mut wal.replay().unwrap()).len(), 1);
}

#[test]
fn the_same_record_at_the_same_place_is_sealed_anew_after_a_cut() {
    let dir = temp_dir();
    let mut wal = small().encryption(keys(&[1])).open(&dir).unwrap();
    let stored = [(); 2].map(|()| {
        let at = wal.commit(&[0; 1000]).unwrap();
        let file = std::fs::read(testkit::fixtures::segment_path(&dir, 1)).unwrap();
        wal = wal.truncate(at.lsn).unwrap();
        file[PAGE + 100..][..100].to_vec()
    });
    assert_ne!(stored[0], stored[1]);
}

#[test]
fn a_cut_beside_commits_and_checkpoints_leaves_a_whole_log() {
    let seed = Seed::new();
    let options = Options::new().vfs(pagewal::sim::SimDisk::with_threads(seed.0));
    let mut wal = options.segment_size(SEGMENT as u64).buffer_size(RING).open("log").unwrap();
    for _ in 0..100 {
        let cut = thread::scope(|scope| {
            scope.spawn(|| {
                while wal.commit(&[1; 20 * KIB]).and_then(|at| wal.checkpoint(at.lsn)).is_ok() {}
            });
            scope.spawn(
                || while wal.append(b"small").and_then(|at| wal.write_out(at.lsn)).is_ok() {},
            );
            loop {
                let end = wal.durable_end();
                match wal.truncate(end) {
                    Err(error) if error.kind() == ErrorKind::Trimmed => {}
                    new => break new.map(|new| (new, end)),
                }
            }
        });
        let end;
        (wal, end) = cut.unwrap();
        assert_eq!(wal.end_lsn(), end);
        let read = entries(&mut wal.read_from(wal.first_lsn()).unwrap());
        assert!(read.last().is_none_or(|last| last.end <= end));
    }
}
