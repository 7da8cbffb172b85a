//! The control file's two copies: which is believed, which is written first, and an old one.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use pagewal::ErrorKind::{Damaged, Poisoned};
use pagewal::sim::{Fault, Op};
use pagewal::vfs::SyncKind;

use crate::rig::*;
use crate::spec::{COPIES, SEALED, control, header, record};
use crate::support::*;

fn closed() -> (Files, Vec<Entry>) {
    let rig = Rig::new();
    let all = commit_many(&rig.open(), 3, 100);
    (rig.files(), all)
}

fn sequences(rig: &Rig) -> [u64; 2] {
    COPIES.map(|copy| control::SEQUENCE.get(&rig.read(CONTROL)[copy..]))
}

/// Gives each copy a sequence number, or with `None` makes it invalid.
fn number_copies(rig: &Rig, sequences: [Option<u64>; 2]) {
    for (copy, sequence) in COPIES.into_iter().zip(sequences) {
        match sequence {
            Some(sequence) => rig.forge_copy(copy, &[(control::SEQUENCE, sequence)]),
            None => rig.edit(CONTROL, |file| file[copy + 100] ^= 1),
        }
    }
}

#[test]
fn the_valid_copy_with_the_higher_sequence_number_wins() {
    let (files, all) = closed();
    for (numbers, winner) in [
        ([Some(21), Some(20)], 0),
        ([Some(20), Some(21)], 1),
        ([Some(20), Some(20)], 0),
        ([Some(0), None], 0),
        ([None, Some(0)], 1),
    ] {
        let rig = Rig::holding(&files);
        rig.forge_copy(COPIES[1], &[(control::CHECKPOINT, all[1].lsn.into())]);
        number_copies(&rig, numbers);
        assert_eq!(replayed(&rig.open()), all[winner..], "{numbers:?}");
    }
}

#[test]
fn an_invalid_copy_is_written_first_else_the_newer_and_each_has_its_own_sync() {
    let (files, _) = closed();
    for (numbers, first) in [
        ([Some(20), Some(19)], 0),
        ([Some(19), Some(20)], 1),
        ([Some(20), Some(20)], 0),
        ([None, Some(20)], 0),
        ([Some(20), None], 1),
    ] {
        let rig = Rig::holding(&files);
        number_copies(&rig, numbers);
        let trace = rig.trace();
        let _wal = rig.open();
        let calls = trace.take().into_iter().filter(|(name, _)| name == CONTROL);
        let steps = calls.filter_map(|(_, op)| match op {
            Op::Write { offset, len: SEALED, .. } => Some(Some(offset as usize)),
            Op::Sync(SyncKind::Data) => Some(None),
            _ => None,
        });
        let expected = [Some(COPIES[first]), None, Some(COPIES[1 - first]), None];
        assert_eq!(steps.collect::<Vec<_>>(), expected, "{numbers:?}");
        assert_eq!((sequences(&rig)[first], sequences(&rig)[1 - first]), (21, 22));
    }
}

#[test]
fn an_interrupted_update_is_finished_before_any_segment_is_written() {
    let rig = Rig::new();
    let wal = rig.open();
    let all = commit_many(&wal, 2, 100);
    rig.kill(wal);
    rig.forge_copy(COPIES[1], &[(control::MARK, all[1].lsn.into())]);
    number_copies(&rig, [Some(20), Some(21)]);
    let trace = rig.trace();
    let _wal = rig.open();
    let writes = trace.take().into_iter().filter(|(_, op)| matches!(op, Op::Write { .. }));
    let names = Vec::from_iter(writes.map(|(name, _)| name));
    assert_eq!(names[..3], [CONTROL, CONTROL, &segment(1)]);
}

#[test]
fn on_one_thread_no_segment_is_prepared_inside_an_update_that_it_would_wait_for() {
    let rig = Rig::new();
    let wal = rig.open();
    let a = commit(&wal, SEGMENT + 100);
    let (disk, steps) = (rig.disk.clone(), AtomicUsize::new(0));
    rig.disk.on_call(move |call| {
        if call.path.ends_with(CONTROL) && steps.fetch_add(1, SeqCst) == 0 {
            disk.set_overlap(1.0);
        }
        assert!(
            !matches!(call.op, Op::Allocate { .. }) || steps.load(SeqCst) >= 4,
            "the update is under way"
        );
        None
    });
    wal.checkpoint(a.end).unwrap();
    rig.idle();
    rig.heal();
    assert!(rig.control(control::HIGHEST) > 2);
    wal.close().unwrap();
}

#[test]
fn a_control_file_that_has_lost_its_second_copy_is_made_whole() {
    let (files, all) = closed();
    let rig = Rig::holding(&files);
    rig.edit(CONTROL, |file| file.truncate(SEALED));
    assert_eq!(replayed(&rig.open()), all);
    assert_eq!(crate::spec::decode(&rig.files()), all);
}

#[test]
fn a_control_file_with_no_valid_copy_is_damage() {
    let rig = Rig::holding(&closed().0);
    number_copies(&rig, [None, None]);
    assert_names(&assert_fails(rig.refusal(), Damaged, &["checksum"]), CONTROL, Some(0), None);
    for size in [SEALED - 1, 0] {
        rig.edit(CONTROL, |file| file.truncate(size));
        assert_names(&assert_fails(rig.refusal(), Damaged, &["too short"]), CONTROL, Some(0), None);
    }
}

#[test]
fn a_new_control_file_is_written_in_full_and_synced_before_it_gets_its_name() {
    let rig = Rig::new();
    rig.fail_nth(0, Fault::Io, |call| call.path.ends_with(CONTROL));
    assert_fails(rig.try_open(), pagewal::ErrorKind::Io, &["cannot open"]);
    rig.disk.power_cut_keeping(|_, offset| offset.is_none());
    rig.disk.restart();
    assert_eq!(rig.names(), [CONTROL, "lock"]);
    assert_eq!((rig.read(CONTROL).len(), sequences(&rig)), (69_632, [1, 2]));
}

#[test]
fn a_checkpoint_that_changes_nothing_writes_nothing() {
    let rig = Rig::new();
    let wal = rig.open();
    let a = commit(&wal, 100);
    wal.checkpoint(a.end).unwrap();
    let before = sequences(&rig);
    wal.checkpoint(a.end).unwrap();
    assert_eq!(sequences(&rig), before);
}

#[test]
fn a_failed_update_poisons_the_log_and_leaves_the_old_state_or_the_new() {
    for nth in 0..4 {
        let rig = Rig::seeded(nth as u64);
        let wal = rig.open();
        let all = commit_many(&wal, 2, 100);
        rig.fail_nth(nth, Fault::Io, |call| call.path.ends_with(CONTROL));
        let action = ["write the control file", "sync the control file"][nth % 2];
        let error = assert_fails(wal.checkpoint(all[1].lsn), Poisoned, &[action]);
        assert_names(&error, CONTROL, None, None);
        assert_eq!(wal.first_lsn(), all[0].lsn);
        assert_fails(wal.append(b"refused"), Poisoned, &[action]);
        rig.cut(wal);
        let found = replayed(&rig.open());
        assert!(found == all[1..] || found == all && nth < 2, "call {nth}: {found:?}");
    }
}

/// A log of six records, whose control file is from after the first and `opens` opens ago.
fn with_old_control_file(close: bool, opens: usize) -> (Rig, Vec<Entry>) {
    let rig = Rig::new();
    drop(rig.open());
    rig.forge_control(&[(control::EPOCH, 0x7fff_fffd)]);
    let mut wal = rig.open();
    let first = commit(&wal, 100);
    if close {
        wal.close().unwrap();
    }
    let old = rig.read(CONTROL);
    for _ in 0..opens {
        drop(wal);
        wal = rig.open();
    }
    let all = [vec![first], commit_many(&wal, 5, SEGMENT / 2)].concat();
    drop(wal);
    rig.write(CONTROL, &old);
    (rig, all)
}

#[test]
fn an_old_control_file_beside_newer_segments_is_refused_and_nothing_is_removed() {
    for (close, opens) in [(false, 0), (true, 1), (false, 1), (true, 3)] {
        let (rig, all) = with_old_control_file(close, opens);
        assert_at(rig.refusal(), Damaged, all[5].lsn, "older than the segments");
        let verified = pagewal::inspect::verify(rig.dir(DIR));
        assert_at(verified, Damaged, all[5].lsn, "older than the segments");
    }
}

#[test]
fn any_one_header_past_the_highest_segment_shows_that_the_control_file_is_old() {
    let (files, _) = closed();
    for place in (BLOCK - HEADER - 1..=BLOCK).chain([0, SEGMENT - HEADER]) {
        let (rig, lsn) = (Rig::holding(&files), at(2 * SEGMENT + place));
        rig.write(&segment(3), &files[&segment(2)]);
        rig.forge_segment(3, &[(header::NUMBER, 3)]);
        rig.forge_record(lsn, b"", &[(record::LENGTH, SEGMENT as u64)]);
        assert_at(rig.refusal(), Damaged, lsn, "older than the segments");
        rig.forge_record(lsn, b"", &[(record::EPOCH, rig.control(control::EPOCH) - 1)]);
        drop(rig.open());
        assert_eq!(rig.segments(), [1, 2]);
    }
}

#[test]
fn repairing_an_old_control_file_reports_the_later_records_and_fences_them_off() {
    for (close, opens) in [(true, 1), (false, 2), (true, 3)] {
        let (rig, all) = with_old_control_file(close, opens);
        let repair = pagewal::offline::repair(rig.dir(DIR)).unwrap();
        assert_eq!(repair.dropped(), std::slice::from_ref(&(all[1].lsn..all[5].end)));
        repair.apply().unwrap();
        for _ in 0..=opens {
            let wal = rig.open();
            assert_eq!(replayed(&wal), all[..1]);
            rig.kill(wal);
        }
    }
}

#[test]
fn an_old_control_file_whose_segments_have_been_reused_is_refused() {
    let rig = Rig::new();
    let wal = rig.open();
    let old = rig.read(CONTROL);
    for _ in 0..4 {
        wal.checkpoint(commit(&wal, SEGMENT).end).unwrap();
    }
    drop(wal);
    rig.write(CONTROL, &old);
    assert_in(rig.refusal(), Damaged, 1, "a segment is missing");
}

#[test]
fn a_file_past_the_highest_segment_that_cannot_be_read_is_not_taken_for_a_leftover() {
    let rig = Rig::holding(&closed().0);
    rig.write(&segment(3), b"half");
    rig.fail_nth(0, Fault::Io, |call| call.path.ends_with(segment(3)));
    assert_fails(rig.refusal(), pagewal::ErrorKind::Io, &["cannot open a segment"]);
    drop(rig.open());
    assert_eq!(rig.segments(), [1, 2]);
}
