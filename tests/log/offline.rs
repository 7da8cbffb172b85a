//! Truncating, repairing and restoring a closed log.

use std::fs;
use std::ops::Range;
use std::path::Path;

use pagewal::{ErrorKind, History, Lsn, inspect, offline};

use crate::fixtures::*;
use crate::support::*;

fn history_of(dir: impl AsRef<Path>) -> History {
    inspect::open(dir).unwrap().history()
}

#[test]
fn truncation_drops_the_tail_for_good_and_starts_a_new_history() {
    for kept in [0, 10, 20] {
        let (dir, records) = filled_log();
        let (history, end) = (history_of(&dir), records.get(kept).map(|record| record.lsn));
        offline::truncate(&dir, end.unwrap_or(records[19].end)).unwrap();
        assert_ne!(history_of(&dir), history);
        // This ends where an old batch starts, and no clean close hides that one.
        let wal = small().open(&dir).unwrap();
        wal.commit(&payload(99, 20 * KIB + HEADER)).unwrap();
        let expected = entries(&mut wal.replay().unwrap());
        assert_eq!(expected[..expected.len() - 1], records[..kept]);
        assert_holds(crashed_copy(&dir), &expected);
    }
}

#[test]
fn truncation_pulls_back_the_checkpoint_and_slots_past_it() {
    let (dir, wal) = new_log();
    let records = fill(&wal, 0);
    wal.create_slot("behind", records[2].lsn).unwrap();
    wal.create_slot("past", records[16].lsn).unwrap();
    wal.checkpoint_with(records[14].lsn, b"note").unwrap();
    drop(wal);
    for (end, note) in [(records[14].lsn, &b"note"[..]), (records[4].lsn, b"")] {
        offline::truncate(&dir, end).unwrap();
        let wal = small().open(&dir).unwrap();
        assert_eq!((wal.last_checkpoint().lsn, &wal.last_checkpoint().note[..]), (end, note));
        assert!(wal.slots().iter().map(|slot| slot.lsn).eq([records[2].lsn, end]));
    }
}

#[test]
fn a_position_that_is_no_batch_boundary_is_refused_and_changes_nothing() {
    let ((dir, records), parent) = (filled_log(), temp_dir());
    let (before, target) = (Snapshot::of(&dir), parent.path().join("restored"));
    for (lsn, kind) in [
        (Lsn::ZERO, ErrorKind::Trimmed),
        (shifted(records[2].lsn, 1), ErrorKind::InvalidLsn),
        (records[3].lsn, ErrorKind::InvalidLsn),
        (shifted(records[19].end, 1), ErrorKind::InvalidLsn),
        (u64::MAX.into(), ErrorKind::InvalidLsn),
    ] {
        assert_fails(offline::truncate(&dir, lsn), kind, &[&lsn.to_string()]);
        assert_fails(offline::restore(&dir, &target, Some(lsn)), kind, &[&lsn.to_string()]);
    }
    before.assert_unchanged(&dir);
    assert!(!target.exists());
}

#[test]
fn an_open_log_and_a_planned_repair_lock_each_other_out() {
    let (dir, wal) = new_log();
    assert_fails(offline::truncate(&dir, wal.end_lsn()), ErrorKind::Locked, &[]);
    assert_fails(offline::repair(&dir), ErrorKind::Locked, &[]);
    drop(wal);
    let _plan = offline::repair(&dir).unwrap();
    assert_fails(small().open(&dir), ErrorKind::Locked, &[]);
}

#[test]
fn repair_leaves_a_sound_log_alone() {
    let (dir, records) = filled_log();
    let (before, plan) = (Snapshot::of(&dir), offline::repair(&dir).unwrap());
    assert!(plan.damage().is_none() && plan.dropped().is_empty());
    assert_eq!(plan.kept(), records[0].lsn..records[19].end);
    assert_eq!(plan.apply().unwrap(), None);
    before.assert_unchanged(&dir);
}

/// Checks the plan, that planning changes nothing, what is saved and what is left.
#[track_caller]
fn assert_repairs(dir: &Path, kept: &[Entry], dropped: Option<Range<Lsn>>, bad_file: &Path) {
    let (before, history, bad) = (Snapshot::of(dir), history_of(dir), fs::read(bad_file).ok());
    let plan = offline::repair(dir).unwrap();
    assert_eq!(plan.damage().expect("damage").path(), Some(bad_file));
    assert_eq!(plan.dropped(), dropped.as_slice());
    if let (Some(first), Some(last)) = (kept.first(), kept.last()) {
        assert_eq!(plan.kept(), first.lsn..last.end);
    }
    before.assert_unchanged(dir);
    let saved = plan.apply().unwrap().unwrap();
    assert!(fs::read(saved.join(bad_file.file_name().unwrap())).ok() == bad);
    assert!(saved.starts_with(dir) && saved.join("control").exists());
    assert_ne!(history_of(dir), history);
    assert!(offline::repair(dir).unwrap().damage().is_none());
    assert_holds(dir, kept);
}

#[test]
fn repair_cuts_at_the_batch_with_a_bad_header_or_payload() {
    for (bad, offset) in [(0, 0), (9, 5), (9, 100), (19, 100)] {
        let (dir, records) = filled_log();
        let (path, kept) = (flip_at(&dir, shifted(records[bad].lsn, offset)), bad / 2 * 2);
        let dropped = records[kept].lsn..records[19].end;
        assert_repairs(dir.path(), &records[..kept], Some(dropped), &path);
    }
}

#[test]
fn repair_fences_off_later_epochs_below_the_mark_of_an_old_control_file() {
    let (dir, records) = filled_log();
    let control = dir.path().join("control");
    let old = fs::read(&control).unwrap();
    offline::truncate(&dir, records[2].lsn).unwrap();
    // Up to a page boundary, so that no write puts zeros over what follows.
    let len = 2 * PAGE - u64::from(records[2].lsn) as usize % PAGE - HEADER;
    let wal = small().open(&dir).unwrap();
    (0..2).for_each(|seed| _ = wal.commit(&payload(seed, len)).unwrap());
    drop(wal);
    fs::write(&control, old).unwrap();
    offline::repair(&dir).unwrap().apply().unwrap();

    // This ends where the second of the dropped records starts.
    let wal = small().open(&dir).unwrap();
    wal.commit(&payload(9, len)).unwrap();
    assert_holds(crashed_copy(&dir), &entries(&mut wal.replay().unwrap()));
}

#[test]
fn repair_cuts_the_damaged_tail_of_a_crashed_log() {
    let (dir, wal) = new_log();
    (0..5).for_each(|index| _ = wal.commit(&[index]).unwrap());
    let (records, crashed) = (entries(&mut wal.replay().unwrap()), crashed_copy(&dir));
    let path = flip_at(&crashed, records[2].lsn);
    assert_repairs(crashed.path(), &records[..2], Some(records[2].lsn..records[4].end), &path);
}

#[test]
fn repair_cuts_at_a_segment_that_is_missing_short_or_foreign() {
    let (other, _) = filled_log();
    let harms: [&dyn Fn(&Path); 3] = [
        &|path| fs::remove_file(path).unwrap(),
        &|path| fs::File::options().write(true).open(path).unwrap().set_len(9000).unwrap(),
        &|path| _ = fs::copy(segment_path(&other, 2), path).unwrap(),
    ];
    for harm in harms {
        let (dir, records) = filled_log();
        let path = segment_path(&dir, 2);
        harm(&path);
        assert_repairs(dir.path(), &records[..6], Some(records[6].lsn..records[19].end), &path);
    }
}

#[test]
fn repair_loses_nothing_to_a_bad_segment_header_or_a_missing_unused_segment() {
    let (dir, records) = filled_log();
    flip(segment_path(&dir, 2), 20);
    assert_repairs(dir.path(), &records, None, &segment_path(&dir, 2));

    let (dir, records) = filled_log();
    drop(small().open(&dir).unwrap());
    fs::remove_file(segment_path(&dir, 5)).unwrap();
    assert_repairs(dir.path(), &records, None, &segment_path(&dir, 5));
}

#[test]
fn repair_gives_up_what_only_a_slot_kept_rather_than_all_after_it() {
    let (dir, wal) = new_log();
    let records = fill(&wal, 0);
    wal.create_slot("replica", records[0].lsn).unwrap();
    wal.checkpoint(records[10].lsn).unwrap();
    drop(wal);
    let path = flip_at(&dir, records[2].lsn);
    assert_repairs(dir.path(), &records[10..], Some(records[0].lsn..records[10].lsn), &path);
    assert_eq!(inspect::open(&dir).unwrap().slots()[0].lsn, records[10].lsn);
}

#[test]
fn repair_refuses_a_log_without_a_good_control_file() {
    let (dir, _) = filled_log();
    let control = dir.path().join("control");
    [20, 64 * KIB + 20].into_iter().for_each(|offset| flip(&control, offset));
    let before = Snapshot::of(&dir);
    assert_fails(offline::repair(&dir), ErrorKind::Damaged, &["control"]);
    before.assert_unchanged(&dir);
    fs::remove_file(control).unwrap();
    assert_fails(offline::repair(&dir), ErrorKind::Damaged, &["no control file"]);
}

#[test]
fn restore_stops_at_the_chosen_batch_and_starts_a_new_history() {
    let (dir, records) = filled_log();
    let archive = archive_of(&small().open(&dir).unwrap());
    for kept in [0, 2, 8, 18] {
        let (restored, end) = (temp_dir(), records[kept].lsn);
        assert_eq!(offline::restore(&archive, &restored, Some(end)).unwrap(), end);
        assert_ne!(history_of(&restored), history_of(&archive));
        assert_holds(&restored, &records[..kept]);
    }
}

#[test]
fn restore_can_stop_short_of_damage() {
    let ((dir, records), restored) = (filled_log(), temp_dir());
    let archive = archive_of(&small().open(&dir).unwrap());
    flip_at(&archive, shifted(records[11].lsn, 100));
    assert_fails(offline::restore(&archive, &restored, None), ErrorKind::Damaged, &[]);
    offline::restore(&archive, &restored, Some(records[10].lsn)).unwrap();
    assert_holds(&restored, &records[..10]);
}

#[test]
fn restore_can_be_repeated_but_takes_no_other_log_for_its_own() {
    // Two forks that differ in nothing but their records' bytes.
    let ((dir, _), restored) = (filled_log(), temp_dir());
    let [left, right] = [1, 2].map(|seed| {
        let fork = temp_dir();
        offline::restore(&dir, &fork, None).unwrap();
        fill(&small().open(&fork).unwrap(), seed);
        fork
    });
    let end = offline::restore(&left, &restored, None).unwrap();
    let before = Snapshot::of(&restored);
    assert_eq!(offline::restore(&left, &restored, None).unwrap(), end);
    for source in [&right, &dir, &restored] {
        assert_fails(offline::restore(source, &restored, None), ErrorKind::AlreadyExists, &[]);
    }
    before.assert_unchanged(&restored);
}
