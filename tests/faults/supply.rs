//! The supply of segments: spares, leftovers, and running out of space or descriptors.

use std::sync::{Arc, Mutex};

use pagewal::ErrorKind::{Full, Io, Poisoned};
use pagewal::Wal;
use pagewal::sim::{Fault, Op};

use crate::rig::*;
use crate::spec::{control, header, sealed};
use crate::support::*;

fn limited(rig: &Rig, files: usize) -> Rig {
    rig.with(|options| options.max_size((files * FILE_SIZE) as u64))
}

fn created_and_recycled(wal: &Wal) -> (u64, u64) {
    (wal.stats().segments_created, wal.stats().segments_recycled)
}

/// A closed log with the spares 1 to 3, a checkpoint at its end in segment 4, and segment 5.
fn with_three_spares() -> Rig {
    let rig = Rig::new();
    let wal = limited(&rig, 5).open();
    let end = commit(&wal, 3 * SEGMENT + 100).end;
    rig.idle();
    wal.checkpoint(end).unwrap();
    drop(wal);
    assert_eq!(rig.segments(), [1, 2, 3, 4, 5]);
    rig
}

#[test]
fn a_segment_that_cannot_be_opened_refuses_the_append_and_poisons_nothing() {
    for (files, opens) in [(Files::new(), 1), (with_three_spares().files(), 2)] {
        for nth in 0..opens {
            let rig = Rig::holding(&files);
            let wal = rig.open();
            let a = commit(&wal, 100);
            rig.fail_nth(nth, Fault::Io, |call| matches!(call.op, Op::Open(_)));
            assert_fails(try_append(&wal, 2 * SEGMENT), Io, &["cannot open a segment"]);
            assert_eq!(wal.end_lsn(), a.end);
            let b = commit(&wal, 2 * SEGMENT);
            rig.cut(wal);
            assert_eq!(replayed(&rig.open()), [a, b]);
        }
    }
}

#[test]
fn a_full_disk_refuses_appends_reads_on_and_works_again_after_a_checkpoint() {
    let rig = Rig::new();
    let wal = rig.open();
    rig.disk.set_capacity(rig.disk.used() + FILE_SIZE as u64 + 100);
    let all = commit_many(&wal, 6, SEGMENT / 2);
    assert_names(&assert_fails(wal.append(b""), Full, &["checkpoint"]), &segment(4), None, None);
    assert_eq!(rig.segments(), [1, 2, 3]);
    rig.cut(wal);

    let wal = rig.open();
    assert_eq!(replayed(&wal), all);
    assert_fails(wal.append(b""), Full, &[]);
    wal.checkpoint(all[2].lsn).unwrap();
    let all = [&all[2..], &[commit(&wal, SEGMENT)]].concat();
    assert_eq!((rig.segments(), created_and_recycled(&wal)), (vec![2, 3, 4], (0, 1)));
    assert_eq!(replayed(&wal), all);
}

#[test]
fn a_refused_append_gives_back_all_but_a_reserve_of_the_space_that_it_took() {
    let rig = Rig::new();
    let wal = rig.open();
    rig.disk.set_capacity(14 * FILE_SIZE as u64);
    assert_fails(try_append(&wal, 20 * SEGMENT), Full, &[]);
    assert_eq!(rig.segments(), Vec::from_iter(1..=9));
    assert_eq!(rig.control(control::HIGHEST), 9);
    let a = commit(&wal, 13 * SEGMENT);
    assert_eq!(replayed(&wal), [a]);
}

#[test]
fn max_size_allows_exactly_its_number_of_files() {
    let rig = Rig::new();
    let wal = limited(&rig, 4).open();
    commit_many(&wal, 4, SEGMENT);
    assert_fails(wal.append(b""), Full, &["`max_size`"]);
    assert_eq!((rig.segments(), created_and_recycled(&wal)), (vec![1, 2, 3, 4], (4, 0)));
}

#[test]
fn at_most_eight_spares_are_kept_and_the_oldest_go_first() {
    let rig = Rig::new();
    let wal = rig.open();
    let end = commit(&wal, 12 * SEGMENT + 100).end;
    rig.idle();
    let highest = rig.control(control::HIGHEST) as usize;
    wal.checkpoint(end).unwrap();
    rig.idle();
    assert_eq!(rig.segments(), Vec::from_iter(5..=highest));
}

#[test]
fn a_lower_max_size_removes_spares_and_never_a_segment_in_use() {
    let rig = with_three_spares();
    for (files, left) in [(5, 1), (4, 2), (2, 4)] {
        drop(limited(&rig, files).open());
        assert_eq!(rig.segments(), Vec::from_iter(left..=5));
    }
    let all = commit_many(&limited(&rig, 3).open(), 2, SEGMENT);
    assert_eq!(replayed(&limited(&rig, 2).open()), all);
    assert_eq!(rig.segments(), [4, 5, 6]);
}

#[test]
fn a_spare_is_never_judged_and_is_reused_only_if_it_is_whole() {
    let rig = with_three_spares();
    rig.edit(&segment(2), |file| file.truncate(PAGE));
    rig.write(&segment(3), &[0xa5; FILE_SIZE]);
    let wal = limited(&rig, 5).open();
    rig.remove(&segment(1));
    let a = commit(&wal, 4 * SEGMENT);
    assert_eq!((rig.segments(), created_and_recycled(&wal)), (vec![4, 5, 6, 7, 8], (2, 1)));
    rig.cut(wal);
    assert_eq!(replayed(&rig.open()), [a]);
}

#[test]
fn half_prepared_segments_are_removed_and_other_files_are_left_alone() {
    let rig = Rig::new();
    let a = commit(&rig.open(), 100);
    rig.write(&segment(3), &rig.read(&segment(2)));
    rig.forge_segment(3, &[(header::NUMBER, 3)]);
    rig.write(&segment(4), b"half");
    let others = ["000000000000000A.wal", "5.wal", "+000000000000005.wal", "0000000000000005", "x"];
    others.iter().for_each(|name| rig.write(name, b"mine"));
    assert_eq!(replayed(&rig.open()), [a]);
    assert_eq!(rig.files().len(), 3 + others.len());
    assert!(others.iter().all(|name| rig.read(name) == b"mine"));
}

#[test]
fn a_new_segment_is_filled_with_zeros_except_under_bulk_load() {
    const SIZE: usize = 512 * KIB;
    let rig = Rig::new().with(|options| options.segment_size(SIZE as u64));
    let trace = rig.trace();
    let writes_to = |number| {
        let calls = trace.take().into_iter().filter(|(name, _)| *name == segment(number));
        Vec::from_iter(calls.filter_map(|(_, op)| match op {
            Op::Write { offset, len, .. } => Some((offset as usize, len)),
            _ => None,
        }))
    };
    let wal = rig.with(|options| options.max_size(4 * (PAGE + SIZE) as u64)).open();
    assert_eq!(writes_to(2), [(0, SIZE / 2), (SIZE / 2, SIZE / 2), (SIZE, PAGE), (0, PAGE)]);
    append(&wal, 2 * SIZE + 100);
    assert_eq!(writes_to(4), [(0, PAGE)]);
    assert_eq!(rig.read(&segment(4)).len(), PAGE + SIZE);
}

#[test]
fn a_segment_is_reserved_before_it_is_filled_so_a_failure_to_reserve_is_reported() {
    let rig = Rig::new();
    rig.fail_nth(0, Fault::Io, |call| matches!(call.op, Op::Allocate { .. }));
    let error = assert_fails(rig.try_open(), Io, &["allocate a segment"]);
    assert_names(&error, &segment(1), None, None);
}

#[test]
fn a_failed_sync_of_a_new_segment_poisons_the_log() {
    let rig = Rig::new();
    let wal = rig.open();
    rig.fail_nth(0, Fault::Io, is_segment_sync);
    assert_fails(try_append(&wal, 3 * SEGMENT), Poisoned, &["sync a segment"]);
}

#[test]
fn an_append_that_max_size_refuses_syncs_nothing() {
    let rig = Rig::new();
    let wal = limited(&rig, 2).open();
    commit_many(&wal, 2, SEGMENT);
    rig.idle();
    let trace = rig.trace();
    assert_fails(wal.append(b""), Full, &["`max_size`"]);
    assert!(!trace.take().iter().any(|(_, op)| matches!(op, Op::SyncDir | Op::Sync(_))));
}

#[test]
fn spares_take_at_most_128_mib_unless_one_is_larger() {
    // A log that has used up its LSNs opens without a file of the full size.
    const END: u64 = 1 << 60;
    for (size, kept) in [(16 << 20, 8), (32 << 20, 4), (1 << 30, 1)] {
        let rig = Rig::new();
        drop(rig.open());
        rig.forge_control(&[
            (sealed::SEGMENT_SIZE, size),
            (control::CHECKPOINT, END),
            (control::MARK, END),
            (control::OLDEST, END / size),
            (control::HIGHEST, END / size - 1),
        ]);
        (1..=10).for_each(|number| rig.write(&segment(number), b"spare"));
        assert_fails(rig.open().append(b""), Full, &["used up its LSNs"]);
        assert_eq!(rig.segments().len(), kept);
    }
}

#[test]
fn zeros_go_in_small_pieces_only_while_commits_go_on() {
    const SIZE: usize = 8 << 20;
    let rig = Rig::new().with(|options| options.segment_size(SIZE as u64).buffer_size(1 << 20));
    let (wal, pieces) = (Arc::new(rig.open()), Arc::new(Mutex::new(Vec::new())));
    // The keeper runs only when time passes, and then finds that commits are small.
    rig.disk.set_overlap(0.0);
    commit_many(&wal, SIZE / (16 * KIB) + 1, 16 * KIB);
    let (log, seen) = (Arc::downgrade(&wal), pieces.clone());
    rig.disk.on_call(move |call| {
        let Op::Write { len, .. } = call.op else { return None };
        if call.path.ends_with(segment(3)) && len >= 64 * KIB {
            let mut seen = seen.lock().unwrap();
            seen.push(len / KIB);
            // One commit comes during the filling.
            if let (2, Some(wal)) = (seen.len(), log.upgrade()) {
                drop(wal.flush_async(wal.append(b"record").unwrap().lsn));
            }
        }
        None
    });
    rig.disk.set_overlap(1.0);
    rig.idle();
    let pieces = pieces.lock().unwrap();
    let count = |size| pieces.iter().filter(|&&len| len == size).count();
    assert!((1..20).contains(&count(64)) && count(256) > 25, "{pieces:?}");
}
