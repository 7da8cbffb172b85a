//! Checkpoints, and the reuse of the segments that they release.

use pagewal::{ErrorKind, Lsn};

use crate::support::*;

/// The segment in use, with the most that are prepared ahead of it and kept as spares.
const MOST_IDLE_FILES: usize = 1 + 8 + 8;

#[test]
fn replay_starts_at_the_checkpoint_also_after_a_reopen() {
    let (dir, wal) = new_log();
    wal.append(b"dropped").unwrap();
    let kept = wal.commit(b"kept").unwrap();
    wal.checkpoint(kept.lsn).unwrap();
    assert_replays(&wal, &["kept"]);
    drop(wal);

    let wal = small().open(&dir).unwrap();
    assert_eq!(wal.first_lsn(), kept.lsn);
    assert_replays(&wal, &["kept"]);
}

#[test]
fn a_checkpoint_flushes_up_to_its_position() {
    let (_dir, wal) = new_log();
    let appended = wal.append(b"unflushed").unwrap();
    wal.checkpoint(appended.end).unwrap();
    assert_eq!((wal.first_lsn(), wal.durable_end()), (appended.end, appended.end));
    assert_replays(&wal, NOTHING);
}

#[test]
fn an_older_checkpoint_is_ignored() {
    let (_dir, wal) = new_log();
    let old = wal.append(&payload(0, 3 * SEGMENT)).unwrap();
    wal.commit(b"kept").unwrap();
    for lsn in [old.end, old.end, old.lsn, Lsn::ZERO] {
        wal.checkpoint(lsn).unwrap();
        assert_eq!(wal.first_lsn(), old.end);
    }
    assert_replays(&wal, &["kept"]);
}

#[test]
fn a_checkpoint_exactly_at_a_segments_end_survives_a_reopen() {
    let (dir, wal) = new_log();
    let end = wal.append(&payload(0, SEGMENT - HEADER)).unwrap().end;
    assert_eq!(u64::from(end) % SEGMENT as u64, 0, "the test missed its boundary");
    wal.checkpoint(end).unwrap();
    drop(wal);

    let wal = small().open(&dir).unwrap();
    assert_eq!((wal.first_lsn(), wal.end_lsn()), (end, end));
    wal.commit(b"next").unwrap();
    assert_replays(&wal, &["next"]);
}

#[test]
fn regular_checkpoints_recycle_segments_and_old_records_never_come_back() {
    let (dir, wal) = new_log();
    // Equal sizes put the headers that a reused file still holds where new ones are expected.
    let record = |n| payload(n, SEGMENT / 4 - HEADER);
    for n in 0..240 {
        let committed = wal.commit(&record(n)).unwrap();
        if n % 4 == 1 {
            wal.checkpoint(committed.lsn).unwrap();
        }
    }
    let stats = wal.stats();
    assert!(stats.segments_recycled >= 40, "{stats:?}");
    drop(wal);
    assert!(segment_count(&dir) <= MOST_IDLE_FILES + 1);
    assert_replays(&small().open(&dir).unwrap(), &[237, 238, 239].map(record));
}

#[test]
fn a_checkpoint_after_a_burst_keeps_only_a_few_spares() {
    let (dir, wal) = new_log();
    let burst = wal.commit(&payload(0, 40 * SEGMENT)).unwrap();
    assert!(segment_count(&dir) > 40);
    wal.checkpoint(burst.end).unwrap();
    eventually("the spares are removed", || segment_count(&dir) <= MOST_IDLE_FILES);
}

#[test]
fn a_log_at_its_size_limit_is_full_until_a_checkpoint() {
    let dir = temp_dir();
    let wal = small().max_size(3 * (SEGMENT + PAGE) as u64).open(&dir).unwrap();
    let record = |n| payload(n, SEGMENT / 2 - HEADER);
    for round in 0..3 {
        let records: Vec<_> = (0..6).map(|n| record(10 * round + n)).collect();
        records.iter().for_each(|record| _ = wal.append(record).unwrap());
        assert_fails(wal.append(b"refused"), ErrorKind::Full, &["max_size", "checkpoint"]);
        wal.flush_all().unwrap();
        assert_replays(&wal, &records);
        assert_eq!(segment_count(&dir), 3);
        wal.checkpoint(wal.end_lsn()).unwrap();
    }
    assert_fails(wal.append(&payload(0, 2 * SEGMENT)), ErrorKind::TooLarge, &["max_size"]);
}
