//! Backups, archived segments and the files that a repair saves appear whole or not at all.

use std::sync::Arc;

use pagewal::ErrorKind::{Damaged, Io, NotFound, Trimmed};
use pagewal::sim::{Call, Fault, Op};
use pagewal::{inspect, offline};

use crate::rig::*;
use crate::support::*;

const COPY: &str = "/copy";

fn is_draft_sync(call: &Call<'_>) -> bool {
    matches!(call.op, Op::Sync(_)) && call.path.extension().is_some_and(|end| end == "part")
}

#[test]
fn an_interrupted_backup_is_marked_as_unfinished_and_can_be_run_again() {
    let rig = Rig::new();
    let wal = rig.open();
    let all = commit_many(&wal, 2, SEGMENT);
    rig.fail_nth(1, Fault::Kill, is_draft_sync);
    wal.backup(COPY).unwrap_err();
    rig.kill(wal);
    let names = Vec::from_iter(rig.files_in(COPY.as_ref()).into_keys());
    assert_eq!(names, [segment(1), segment(2) + ".part", "control.copying".to_owned()]);
    assert_fails(rig.options.open(COPY), NotFound, &["did not finish"]);
    rig.open().backup(COPY).unwrap();
    assert_eq!(replayed(&rig.options.open(COPY).unwrap()), all);
}

#[test]
fn a_segment_that_is_released_while_it_is_archived_leaves_no_file() {
    let rig = Rig::new();
    let wal = Arc::new(rig.open());
    let a = commit(&wal, SEGMENT);
    let finished = wal.finished_segments(a.lsn).unwrap().next_segment().unwrap().unwrap();
    let engine = wal.clone();
    rig.disk.on_call(move |call| {
        if is_draft_sync(call) {
            engine.checkpoint(a.end).unwrap();
        }
        None
    });
    assert_fails(finished.copy_to(COPY), Trimmed, &[]);
    rig.heal();
    assert_eq!(rig.files_in(COPY.as_ref()).len(), 0);
}

#[test]
fn a_repair_saves_a_file_of_more_than_a_mebibyte_byte_for_byte() {
    let rig = Rig::new().with(|options| options.segment_size(1 << 20));
    commit(&rig.open(), 100);
    rig.edit(&segment(1), |file| {
        file[PAGE + HEADER] ^= 1;
        *file.last_mut().unwrap() = 7;
    });
    let damaged = rig.read(&segment(1));
    let saved = offline::repair(rig.dir(DIR)).unwrap().apply().unwrap().unwrap();
    assert!(rig.files_in(&saved)[&segment(1)] == damaged);
}

#[test]
fn changing_a_directory_with_no_log_is_not_found_and_leaves_it_empty() {
    let rig = Rig::holding(&Files::new());
    assert_fails(offline::truncate(rig.dir(DIR), at(0)), NotFound, &["there is no log here"]);
    assert_eq!(rig.names(), [""; 0]);
}

#[test]
fn a_repair_keeps_the_records_of_a_file_with_a_bad_header_and_stops_at_a_missing_one() {
    let rig = Rig::new();
    let all = commit_many(&rig.open(), 3, SEGMENT);
    rig.edit(&segment(1), |file| file[0] ^= 1);
    rig.remove(&segment(3));
    offline::repair(rig.dir(DIR)).unwrap().apply().unwrap();
    assert_eq!(replayed(&rig.open()), all[..2]);
}

#[test]
fn a_repair_never_takes_a_file_that_it_cannot_open_for_a_missing_one() {
    let rig = Rig::new();
    let a = commit(&rig.open(), 100);
    for nth in 0.. {
        let trap = rig.fail_nth(nth, Fault::Io, |call| matches!(call.op, Op::Open(_)));
        let plan = offline::repair(rig.dir(DIR));
        if !trap.has_struck() {
            return assert_eq!(plan.unwrap().kept(), a.lsn..a.end);
        }
        assert_fails(plan, Io, &["cannot open"]);
    }
}

#[test]
fn an_archived_file_that_is_cut_short_is_damage_and_one_that_cannot_be_read_is_not() {
    let rig = Rig::new();
    let wal = rig.open();
    let a = commit(&wal, SEGMENT);
    let finished = wal.finished_segments(a.lsn).unwrap().next_segment().unwrap().unwrap();
    let file = finished.copy_to(COPY).unwrap();
    rig.fail_nth(0, Fault::Io, is_read);
    assert_fails(inspect::open(rig.dir(COPY)), Io, &["cannot read a segment"]);
    rig.disk.write_file(file, b"short").unwrap();
    assert_fails(inspect::open(rig.dir(COPY)), Damaged, &["checksum"]);
}

#[test]
fn a_repair_after_a_kill_keeps_all_before_a_missing_segment_past_the_mark() {
    let rig = Rig::new();
    let wal = rig.open();
    let a = commit(&wal, SEGMENT);
    rig.kill(wal);
    rig.remove(&segment(2));
    assert_eq!(offline::repair(rig.dir(DIR)).unwrap().kept(), a.lsn..a.end);
}
