//! Counters, and what an idle log does.

use std::thread;
use std::time::Duration;

use pagewal::{Wal, inspect};

use crate::spy::Spy;
use crate::support::*;

#[test]
fn stats_count_what_was_appended_written_and_synced() {
    let (_dir, wal) = new_log();
    assert_eq!((wal.stats().commits_per_sync(), wal.stats().sync_latency(50.0)), (0.0, None));
    wal.append_batch(&mut batch_of([[1; 100], [2; 100]])).unwrap();
    let last = wal.commit(&[3; 100]).unwrap();
    wal.flush(last.lsn).unwrap();
    let stats = wal.stats();
    assert_eq!((stats.records, stats.bytes_appended), (3, 3 * (100 + HEADER as u64)));
    assert_eq!((stats.writes, stats.pages_written, stats.syncs, stats.commits), (1, 1, 1, 1));
    assert_eq!((stats.pages_per_write(), stats.commits_per_sync()), (1.0, 1.0));
    assert!((stats.bytes_appended..=PAGE as u64).contains(&stats.bytes_written));
    assert!(stats.sync_latency(99.0).is_some());
    assert_eq!((stats.ring_full_waits, stats.segments_created, stats.segments_recycled), (0, 2, 0));
}

#[test]
fn stats_count_waits_for_the_ring_and_reused_segments() {
    let (_dir, wal) = new_log();
    for _ in 0..12 {
        wal.checkpoint(wal.append(&[0; 2 * SEGMENT]).unwrap().end).unwrap();
    }
    let stats = wal.stats();
    assert!(stats.ring_full_waits > 0 && stats.segments_recycled > 0, "{stats:?}");
}

#[test]
fn the_mark_settles_after_a_commit_a_backup_or_an_archivers_look() {
    let afterwards: [fn(&Wal); 3] = [
        |_| {},
        |wal| _ = wal.backup(temp_dir()).unwrap(),
        |wal| _ = wal.finished_segments(wal.first_lsn()).unwrap().next_segment().unwrap().unwrap(),
    ];
    for action in afterwards {
        let (dir, wal) = new_log();
        wal.commit(&[0; SEGMENT]).unwrap();
        // Lets the work that the new segment set off end, since that moves the mark too.
        thread::sleep(Duration::from_millis(200));
        let end = wal.commit(b"no later record vouches for this").unwrap().end;
        action(&wal);
        eventually("the mark has settled", || inspect::open(&dir).unwrap().durable_end() == end);
    }
}

#[test]
fn an_idle_log_touches_no_file_once_its_mark_has_settled() {
    let (dir, spy) = (temp_dir(), Spy::default());
    let wal = small().flush_interval(Duration::from_millis(1)).vfs(spy.vfs()).open(&dir).unwrap();
    let end = wal.append(b"flushed in the background").unwrap().end;
    eventually("the mark has settled", || inspect::open(&dir).unwrap().durable_end() == end);
    // Waits for the mark's second copy to be written, and changes nothing.
    wal.remove_slot("absent").unwrap_err();
    let mut follower = wal.read_from(end).unwrap();
    let calls = spy.calls_during(|| assert!(!follower.wait(Duration::from_secs(1)).unwrap()));
    assert!(calls.is_empty(), "{calls:?}");
}
