//! Reading a log from outside, while its writer goes on, stops or starts again.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use pagewal::ErrorKind::{Closed, Damaged, InvalidLsn, Trimmed};
use pagewal::sim::Op;
use pagewal::{History, Reader, inspect, offline};

use crate::rig::*;
use crate::spec::COPIES;
use crate::support::*;

fn outsider(rig: &Rig) -> Reader {
    inspect::open(rig.dir(DIR)).unwrap().replay().unwrap()
}

/// Waits for 100 ms. Gives the outcome, and how often the control file was opened.
fn wait(rig: &Rig, reader: &mut Reader) -> (pagewal::Result<bool>, usize) {
    let looks = Arc::new(AtomicUsize::new(0));
    let count = looks.clone();
    rig.disk.on_call(move |call| {
        if matches!(call.op, Op::Open(_)) && call.path.ends_with(CONTROL) {
            assert!(count.fetch_add(1, SeqCst) < 100, "the wait spins");
        }
        None
    });
    let outcome = reader.wait(Duration::from_millis(100));
    rig.heal();
    (outcome, looks.load(SeqCst))
}

#[test]
fn an_outside_wait_ends_at_once_if_there_is_more_and_else_looks_every_20_ms() {
    let rig = Rig::new();
    let wal = rig.open();
    let mut reader = outsider(&rig);
    for (size, moves_mark) in [(100, false), (100, true), (SEGMENT, false), (100, false)] {
        let entry = commit(&wal, size);
        if moves_mark {
            rig.idle();
        }
        let (more, looks) = wait(&rig, &mut reader);
        assert_eq!((more.unwrap(), looks, entries(&mut reader)), (true, 1, vec![entry]));
        let (more, looks) = wait(&rig, &mut reader);
        assert_eq!((more.unwrap(), looks, entries(&mut reader)), (false, 6, vec![]));
    }
}

#[test]
fn an_outside_wait_never_goes_past_the_end_of_a_closed_log() {
    let rig = Rig::new();
    let a = commit(&rig.open(), 100);
    rig.forge_record(a.end, b"debris", &[]);
    let mut reader = outsider(&rig);
    assert_eq!(entries(&mut reader), [a]);
    assert!(!wait(&rig, &mut reader).0.unwrap());
}

#[test]
fn an_outside_wait_fails_once_the_log_has_been_reopened() {
    let rig = Rig::new();
    drop(rig.open());
    let mut reader = outsider(&rig);
    commit(&rig.open(), 100);
    assert_fails(wait(&rig, &mut reader).0, Closed, &["inspect it again"]);
}

#[test]
fn an_outside_reader_whose_segment_is_reused_gets_trimmed_and_not_damage() {
    let rig = Rig::new().with(|options| options.max_size(2 * FILE_SIZE as u64));
    let wal = rig.open();
    let all = commit_many(&wal, 2, SEGMENT);
    let mut reader = outsider(&rig);
    wal.checkpoint(all[1].lsn).unwrap();
    commit(&wal, 100);
    assert_eq!(assert_fails(reader.next_record(), Trimmed, &[]).lsn(), Some(all[0].lsn));
}

#[test]
fn an_outside_reader_gives_what_is_whole_and_then_the_damage_at_the_tail() {
    let rig = Rig::new();
    let wal = rig.open();
    let all = commit_many(&wal, 3, 100);
    rig.kill(wal);
    rig.spoil(&all[1]);
    let (found, end) = drain(&mut outsider(&rig));
    assert_eq!(found, all[..1]);
    assert_at(end, Damaged, all[1].lsn, "a record fails its checksum");
}

#[test]
fn only_a_stored_position_is_taken_for_a_boundary_unchecked() {
    let rig = Rig::new();
    let wal = rig.open();
    let all = commit_many(&wal, 2, 100);
    wal.create_slot("replica", all[1].lsn).unwrap();
    rig.put(all[1].lsn, &[0xff]);
    wal.close().unwrap();
    let inspection = inspect::open(rig.dir(DIR)).unwrap();
    assert_at(inspection.read_from(at(1)), InvalidLsn, at(1), "no record starts here");
    let mut reader = inspection.read_from(all[1].lsn).unwrap();
    assert_at(reader.next_record(), Damaged, all[1].lsn, "header fails its checksum");
}

#[test]
fn a_control_file_whose_copies_both_look_torn_is_read_again() {
    let rig = Rig::new();
    let a = commit(&rig.open(), 100);
    let (writer, whole, reads) = (rig.clone(), rig.read(CONTROL), AtomicUsize::new(0));
    rig.edit(CONTROL, |file| COPIES.iter().for_each(|copy| file[copy + 100] ^= 1));
    rig.disk.on_call(move |call| {
        if is_read(call) && reads.fetch_add(1, SeqCst) == COPIES.len() {
            writer.write(CONTROL, &whole);
        }
        None
    });
    assert_eq!(entries(&mut outsider(&rig)), [a]);
    rig.heal();
}

#[test]
fn a_file_that_is_named_almost_like_a_segment_is_not_counted() {
    let rig = Rig::new();
    drop(rig.open());
    for name in ["5.wal", "000000000000000A.wal", &segment(0), "0000100000000000.wal"] {
        rig.write(name, b"mine");
    }
    assert_eq!(inspect::open(rig.dir(DIR)).unwrap().segment_file_count(), 2);
}

#[test]
fn a_history_is_shown_as_sixteen_hex_digits() {
    assert_eq!(History::from(0xabc).to_string(), "0000000000000abc");
}

#[test]
fn verifying_counts_records_but_not_padding_and_reports_each_mebibyte_once() {
    const MIB: u64 = 1 << 20;
    let rig = Rig::new().with(|options| options.segment_size(MIB).max_size(3 * MIB));
    let wal = rig.open();
    commit(&wal, 100);
    wal.switch_segment().unwrap();
    commit_many(&wal, 2, 100);
    drop(wal);
    let (inspection, mut told) = (inspect::open(rig.dir(DIR)).unwrap(), Vec::new());
    let verified = inspection.verify(|done, _| told.push(done)).unwrap();
    assert_eq!((verified.records, verified.data_bytes), (3, 3 * (100 - HEADER as u64)));
    assert_eq!(told, [MIB, MIB + 200]);
}

#[test]
fn damage_below_the_mark_fails_a_verification_and_is_where_a_repair_would_cut() {
    let rig = Rig::new();
    let all = commit_many(&rig.open(), 3, 100);
    rig.spoil(&all[1]);
    assert_at(inspect::verify(rig.dir(DIR)), Damaged, all[1].lsn, "a record fails its checksum");
    assert_eq!(offline::repair(rig.dir(DIR)).unwrap().kept(), all[0].lsn..all[0].end);
}
