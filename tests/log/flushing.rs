//! Flushes, the positions that they move, and group commit.

use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use pagewal::{CommitDelay, Lsn};

use crate::support::*;

#[test]
fn a_record_is_durable_only_once_it_is_flushed() {
    let (_dir, wal) = new_log();
    let appended = wal.append(b"record").unwrap();
    assert!(!wal.is_durable(appended.lsn));
    assert_eq!((wal.durable_end(), wal.end_lsn()), (appended.lsn, appended.end));
    assert_replays(&wal, NOTHING);

    wal.flush(appended.lsn).unwrap();
    assert!(wal.is_durable(appended.lsn) && wal.is_durable(appended.end));
    assert_eq!(wal.durable_end(), appended.end);
    assert_replays(&wal, &["record"]);
}

#[test]
fn a_flush_at_any_record_of_a_batch_covers_the_whole_batch() {
    let (_dir, wal) = new_log();
    let mut batch = batch_of([[1; RING]; 3]);
    for index in 0..3 {
        let appended = wal.append_batch(&mut batch).unwrap();
        assert_eq!(wal.durable_end(), appended.lsn, "a synced segment end is not a durable end");
        wal.flush(batch.lsns().nth(index).unwrap()).unwrap();
        assert_eq!(wal.durable_end(), appended.end);
    }
}

#[test]
fn flushing_what_is_already_durable_costs_no_sync() {
    let (_dir, wal) = new_log();
    wal.flush_all().unwrap();
    wal.flush(wal.end_lsn()).unwrap();
    let committed = wal.commit(b"durable").unwrap();
    wal.flush_all().unwrap();
    wal.append(b"not yet").unwrap();
    wal.flush(committed.lsn).unwrap();
    wal.flush(Lsn::ZERO).unwrap();
    assert_eq!((wal.stats().syncs, wal.durable_end()), (1, committed.end));
}

#[test]
fn write_out_puts_a_record_in_its_file_without_making_it_durable() {
    let (dir, wal) = new_log();
    let appended = wal.append(b"handed over").unwrap();
    wal.write_out(appended.lsn).unwrap();
    assert!(!wal.is_durable(appended.lsn));
    assert_eq!(wal.stats().syncs, 0);
    let segment = std::fs::read(dir.path().join("0000000000000001.wal")).unwrap();
    assert!(segment.windows(11).any(|bytes| bytes == b"handed over"));

    wal.flush(appended.lsn).unwrap();
    assert_eq!((wal.stats().writes, wal.stats().syncs), (1, 1));
}

#[test]
fn the_background_writer_flushes_after_the_interval_even_when_it_has_been_idle() {
    let dir = temp_dir();
    let wal = small().flush_interval(Duration::from_millis(2)).open(&dir).unwrap();
    // The long pause lets the writer go to sleep with no timer.
    for pause in [0, 0, 1000] {
        thread::sleep(Duration::from_millis(pause));
        let appended = wal.append(b"never flushed by its caller").unwrap();
        eventually("the record is durable", || wal.is_durable(appended.lsn));
    }
}

#[test]
fn concurrent_commits_are_durable_on_return_under_every_commit_delay() {
    let fixed = CommitDelay::Fixed { delay: Duration::from_micros(300), siblings: 2 };
    for delay in [CommitDelay::Adaptive, CommitDelay::None, fixed] {
        let dir = temp_dir();
        let wal = small().commit_delay(delay).open(&dir).unwrap();
        let commit = |writer: u8| {
            for sequence in 0..40 {
                let committed = wal.commit(&[writer, sequence].repeat(200)).unwrap();
                assert!(wal.durable_end() >= committed.end, "{delay:?}");
            }
        };
        thread::scope(|scope| (0..16).for_each(|writer| _ = scope.spawn(move || commit(writer))));

        let mut next = [0; 16];
        for Entry { data, .. } in entries(&mut wal.replay().unwrap()) {
            let sequence = &mut next[usize::from(data[0])];
            assert_eq!(data, [data[0], *sequence].repeat(200), "{delay:?}");
            *sequence += 1;
        }
        assert_eq!(next, [40; 16], "{delay:?}");
    }
}

#[test]
fn flushes_of_records_that_are_all_appended_share_one_sync() {
    let dir = temp_dir();
    let delay = CommitDelay::Fixed { delay: Duration::from_millis(5), siblings: 0 };
    let wal = small().commit_delay(delay).open(&dir).unwrap();
    let all_appended = Barrier::new(8);
    let commit = || {
        let appended = wal.append(b"record").unwrap();
        all_appended.wait();
        wal.flush(appended.lsn).unwrap();
    };
    thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(commit)));
    assert_eq!((wal.stats().writes, wal.stats().syncs), (1, 1));
}

#[test]
fn a_fixed_delay_lets_a_late_record_share_the_sync() {
    let dir = temp_dir();
    let delay = CommitDelay::Fixed { delay: Duration::from_millis(200), siblings: 0 };
    let wal = small().commit_delay(delay).open(&dir).unwrap();
    // A busy machine may make the late record miss any one delay.
    eventually("a late record is covered", || {
        let commits = wal.stats().commits;
        let late = thread::scope(|scope| {
            scope.spawn(|| wal.commit(b"early").unwrap());
            eventually("the commit has begun", || wal.stats().commits > commits);
            thread::sleep(Duration::from_millis(20));
            wal.append(b"late").unwrap()
        });
        wal.is_durable(late.lsn)
    });
}

#[test]
fn stats_count_what_was_done_since_open() {
    let (dir, wal) = new_log();
    assert_eq!(wal.stats().sync_latency(50.0), None);
    wal.append_batch(&mut batch_of(["a", "b"])).unwrap();
    wal.commit(b"c").unwrap();
    wal.commit(b"d").unwrap();
    let stats = wal.stats();
    assert_eq!((stats.records, stats.bytes_appended), (4, 4 * (HEADER as u64 + 1)));
    assert_eq!((stats.commits, stats.writes, stats.syncs), (2, 2, 2));
    assert_eq!((stats.commits_per_sync(), stats.pages_per_write()), (1.0, 1.0));
    assert!(stats.sync_latency(50.0).is_some());
    drop(wal);

    let stats = small().open(&dir).unwrap().stats();
    assert_eq!((stats.records, stats.bytes_appended, stats.syncs), (0, 0, 0));
}
