//! Finished segments, archives and hot backups.

use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use pagewal::inspect::{self, Status};
use pagewal::{ErrorKind, Options, Wal, offline};
use tempfile::TempDir;

use crate::fixtures::*;
use crate::gate::{Gate, gated_vfs};
use crate::support::*;

/// A packed log, and a padded one where the file system allows that.
fn packed_and_padded() -> impl Iterator<Item = (TempDir, Wal)> {
    [small(), small().pad_flushes(true)].into_iter().filter_map(|options: Options| {
        let dir = temp_dir();
        match options.open(&dir) {
            Err(error) if error.kind() == ErrorKind::Unsupported => None,
            wal => Some((dir, wal.unwrap())),
        }
    })
}

fn inspected(dir: &TempDir) -> Vec<Entry> {
    entries(&mut inspect::open(dir).unwrap().replay().unwrap())
}

#[test]
fn a_segment_is_finished_once_the_batch_that_crosses_its_end_is_durable() {
    let (_dir, wal) = new_log();
    let mut finished = wal.finished_segments(wal.first_lsn()).unwrap();
    wal.commit(b"inside").unwrap();
    wal.write_out(wal.append(&[1; SEGMENT]).unwrap().lsn).unwrap();
    assert!(!finished.wait(Duration::from_millis(5)).unwrap());
    assert!(finished.next_segment().unwrap().is_none());
    thread::scope(|scope| {
        scope.spawn(|| wal.flush_all().unwrap());
        assert!(finished.wait(Duration::MAX).unwrap());
    });
    let segment = finished.next_segment().unwrap().unwrap();
    assert_eq!(segment.file_name(), "0000000000000001.wal");
    assert_eq!(segment.resume_lsn(), wal.end_lsn());
    assert!(finished.next_segment().unwrap().is_none());
}

#[test]
fn a_switch_finishes_the_segment_however_little_of_it_is_left() {
    for left in [0, 1, HEADER - 1, HEADER, HEADER + 1, SEGMENT - HEADER] {
        for (_dir, wal) in packed_and_padded() {
            let record = payload(0, SEGMENT - HEADER - left);
            wal.append(&record).unwrap();
            let archive = archive_of(&wal);
            assert_eq!(segment_count(&archive), 1, "{left} bytes left");
            assert_reads(&mut inspect::open(&archive).unwrap().replay().unwrap(), &[&record]);
            wal.commit(b"next").unwrap();
            assert_replays(&wal, &[&record[..], b"next"]);
        }
    }
}

#[test]
fn a_switch_leaves_an_empty_segment_alone() {
    let (_dir, wal) = new_log();
    assert_eq!(wal.switch_segment().unwrap(), wal.first_lsn());
    wal.append(b"a").unwrap();
    assert_eq!(wal.switch_segment().unwrap(), wal.switch_segment().unwrap());
}

#[test]
fn an_archiver_that_restarts_at_any_segment_of_a_long_batch_misses_nothing() {
    for stride in 1..=3 {
        for (_dir, wal) in packed_and_padded() {
            let archive = temp_dir();
            wal.create_slot("archiver", wal.first_lsn()).unwrap();
            wal.commit(b"before").unwrap();
            wal.append_batch(&mut batch_of((0..7).map(|seed| payload(seed, RING)))).unwrap();
            fill(&wal, 1);
            let records = entries(&mut wal.replay().unwrap());
            wal.checkpoint(wal.switch_segment().unwrap()).unwrap();
            while wal.first_lsn() < wal.last_checkpoint().lsn {
                let goal = segment_count(&archive) + stride;
                let mut finished = wal.finished_segments(wal.slots()[0].lsn).unwrap();
                while let Some(segment) = finished.next_segment().unwrap() {
                    segment.copy_to(&archive).unwrap();
                    wal.advance_slot("archiver", segment.resume_lsn()).unwrap();
                    let so_far = inspected(&archive);
                    assert!(records.starts_with(&so_far) && so_far.last().unwrap().ends_batch);
                    if segment_count(&archive) == goal {
                        break;
                    }
                }
            }
            assert_eq!(inspected(&archive), records);
        }
    }
}

#[test]
fn an_archiver_beside_commits_and_checkpoints_gets_the_whole_log() {
    let ((_dir, wal), archive) = (new_log(), temp_dir());
    wal.create_slot("archiver", wal.first_lsn()).unwrap();
    let mut finished = wal.finished_segments(wal.first_lsn()).unwrap();
    let mut archive_one = || {
        let segment = finished.wait(Duration::from_millis(10)).unwrap();
        let segment = segment.then(|| finished.next_segment().unwrap().unwrap())?;
        segment.copy_to(&archive).unwrap();
        wal.advance_slot("archiver", segment.resume_lsn()).unwrap();
        Some(())
    };
    under_load(&wal, || _ = archive_one());
    wal.switch_segment().unwrap();
    while archive_one().is_some() {}
    let records = inspected(&archive);
    assert_eq!(records.len() as u64, wal.stats().records);
    assert_consecutive(&records);
}

#[test]
fn an_archive_spans_restarts_and_can_lose_its_oldest_segments() {
    let (dir, records) = filled_log();
    let wal = small().open(&dir).unwrap();
    let records = [records, fill(&wal, 1)].concat();
    let archive = archive_of(&wal);
    assert_eq!(inspected(&archive), records);
    fs::remove_file(segment_path(&archive, 1)).unwrap();
    assert_eq!(inspected(&archive), records[8..]);
}

#[test]
fn a_segment_is_not_copied_into_a_log_or_the_archive_of_another_log_or_history() {
    let (dir, records) = filled_log();
    let earlier = archive_of(&small().open(&dir).unwrap());
    offline::truncate(&dir, records[10].lsn).unwrap();
    let (wal, (other_dir, other)) = (small().open(&dir).unwrap(), new_log());
    other.append(b"other").unwrap();
    let foreign = archive_of(&other);
    drop(other);
    let segment = wal.finished_segments(wal.first_lsn()).unwrap().next_segment().unwrap().unwrap();
    for target in [&earlier, &foreign, &other_dir, &dir] {
        let before = Snapshot::of(target);
        assert_fails(segment.copy_to(target), ErrorKind::AlreadyExists, &["history"]);
        before.assert_unchanged(target);
    }
}

#[test]
fn a_backup_holds_the_durable_records_the_checkpoint_and_the_slots() {
    for (_dir, wal) in packed_and_padded() {
        let (records, parent) = (fill(&wal, 0), temp_dir());
        wal.create_slot("replica", records[8].lsn).unwrap();
        wal.checkpoint_with(records[12].lsn, b"note").unwrap();
        wal.append(b"not durable").unwrap();
        let backup = parent.path().join("made").join("for it");
        assert_eq!(wal.backup(&backup).unwrap(), wal.durable_end());
        let seen = inspect::open(&backup).unwrap();
        assert_eq!((seen.status(), seen.slots()), (Status::Backup, wal.slots()));
        assert_eq!(seen.last_checkpoint(), wal.last_checkpoint());
        assert_holds(&backup, &records[8..]);
    }
}

#[test]
fn a_log_with_nothing_to_keep_can_be_backed_up() {
    let (_dir, wal) = new_log();
    for _ in 0..2 {
        let backup = temp_dir();
        wal.backup(&backup).unwrap();
        assert_holds(&backup, &[]);
        wal.append(b"a").unwrap();
        wal.checkpoint(wal.switch_segment().unwrap()).unwrap();
    }
}

#[test]
fn every_backup_beside_commits_and_checkpoints_is_whole() {
    let (_dir, wal) = new_log();
    under_load(&wal, || {
        let (backup, durable) = (temp_dir(), wal.durable_end());
        let end = wal.backup(&backup).unwrap();
        let copy = small().create(false).open(&backup).unwrap();
        assert!(durable <= end && end == copy.end_lsn());
        assert_consecutive(&entries(&mut copy.replay().unwrap()));
    });
}

#[test]
fn a_stalled_backup_keeps_its_segments_and_blocks_no_commit_or_checkpoint() {
    let (dir, parent, gate) = (temp_dir(), temp_dir(), Arc::<Gate>::default());
    let wal = small()
        .vfs(gated_vfs(&gate, |call| matches!(call, testkit::tap::Call::CreateDir)))
        .open(&dir)
        .unwrap();
    let (records, backup) = (fill(&wal, 0), parent.path().join("backup"));
    thread::scope(|scope| {
        let _shut = gate.shut();
        scope.spawn(|| wal.backup(&backup).unwrap());
        gate.await_arrival();
        wal.checkpoint(wal.end_lsn()).unwrap();
        wal.commit(&payload(0, 16 * SEGMENT)).unwrap();
    });
    assert_holds(&backup, &records);
}

#[test]
fn a_backup_into_a_directory_in_use_is_refused_and_changes_nothing() {
    let ((dir, _), (open_dir, _open), (closed, _)) = (filled_log(), new_log(), filled_log());
    let archive = archive_of(&small().open(&dir).unwrap());
    let wal = small().open(&dir).unwrap();
    for target in [&dir, &open_dir, &closed, &archive] {
        let before = Snapshot::of(target);
        assert_fails(wal.backup(target), ErrorKind::AlreadyExists, &["a new one"]);
        before.assert_unchanged(target);
    }
}

#[test]
fn a_backup_of_a_damaged_log_fails_does_not_open_and_can_be_redone() {
    let ((dir, records), backup) = (filled_log(), temp_dir());
    let path = flip_at(&dir, records[3].lsn);
    let error = assert_fails(small().open(&dir).unwrap().backup(&backup), ErrorKind::Damaged, &[]);
    assert_eq!((error.path(), error.lsn()), (Some(&*path), Some(records[3].lsn)));
    assert_fails(small().open(&backup), ErrorKind::NotFound, &["did not finish"]);
    flip_at(&dir, records[3].lsn);
    small().open(&dir).unwrap().backup(&backup).unwrap();
    assert_holds(&backup, &records);
}

#[test]
fn a_restart_keeps_the_history_and_only_the_first_open_of_a_backup_changes_it() {
    let ((dir, wal), backup) = (new_log(), temp_dir());
    let history_of = |dir: &TempDir| small().open(dir).unwrap().history();
    let history = wal.history();
    wal.backup(&backup).unwrap();
    assert_eq!(history_of(&crashed_copy(&dir)), history);
    drop(wal);
    assert_eq!(history_of(&dir), history);
    assert_eq!(inspect::open(&backup).unwrap().history(), history);
    let forked = history_of(&backup);
    assert_ne!(forked, history);
    assert_eq!(history_of(&backup), forked);
}
