//! A log that goes back in time within one history, as its archive and its replicas see it.

use std::path::Path;

use pagewal::sim::SimDisk;
use pagewal::sync::Method;
use pagewal::{Bookmark, ErrorKind, Lsn, Reader, Wal, inspect, offline};

use crate::fixtures::*;
use crate::operator::*;
use crate::support::*;

/// Fills a segment of its own with `text`, and copies it.
fn archive(wal: &Wal, text: &str, archive: &Path) -> pagewal::Result<()> {
    let mut finished = wal.finished_segments(wal.commit(text.as_bytes())?.lsn)?;
    wal.switch_segment()?;
    finished.next_segment()?.unwrap().copy_to(archive).map(drop)
}

#[test]
fn an_archive_refuses_the_segments_of_a_log_that_was_rolled_back() {
    let (_root, [log, snapshot, copies]) = paths(["log", "snapshot", "archive"]);
    archive(&small().open(&log).unwrap(), "A", &copies).unwrap();
    copy_dir(&log, &snapshot);
    archive(&small().open(&log).unwrap(), "X", &copies).unwrap();
    roll_back(&log, &snapshot);

    let (wal, before) = (small().open(&log).unwrap(), Snapshot::of(&copies));
    // An archiver that goes on after the first refusal meets a second.
    for text in ["B", "C"] {
        let words = ["0000000000000002.wal", "rolled back"];
        assert_fails(archive(&wal, text, &copies), ErrorKind::AlreadyExists, &words);
    }
    before.assert_unchanged(&copies);
    assert_reads(&mut inspect::open(&copies).unwrap().replay().unwrap(), &["A", "X"]);
}

#[test]
fn a_log_that_was_rolled_back_while_closed_opens_as_it_was_unless_the_engine_knows_better() {
    let ((dir, expected), snapshot) = (filled_log(), temp_dir());
    copy_dir(&dir, &snapshot);
    let later = small().open(&dir).unwrap().commit(b"later").unwrap();
    roll_back(&dir, &snapshot);
    assert_fails(small().expect_at_least(later.end).open(&dir), ErrorKind::Damaged, &[]);
    assert_holds(&dir, &expected);
}

/// The bookmark of each record that is left to read, as a replica would have stored it.
fn bookmarks(mut reader: Reader) -> Vec<Bookmark> {
    let mut bookmarks = Vec::new();
    while let Some(record) = reader.next_record().unwrap() {
        bookmarks.push(Bookmark::from_bytes(&record.bookmark().to_bytes()).unwrap());
    }
    bookmarks
}

#[test]
fn a_bookmark_resumes_after_its_record_in_any_later_life_of_the_log() {
    let (dir, wal) = new_log();
    let records = fill(&wal, 0);
    let marks = bookmarks(wal.replay().unwrap());
    assert_eq!(marks, bookmarks(inspect::open(&dir).unwrap().replay().unwrap()));
    drop(wal);
    let wal = small().open(&dir).unwrap();
    for (index, &mark) in marks.iter().enumerate() {
        assert_eq!((mark.end(), mark.slot_lsn()), (records[index].end, records[index & !1].lsn));
        assert_eq!(entries(&mut wal.resume(mark).unwrap()), records[index + 1..]);
        assert_eq!(bookmarks(wal.resume(mark).unwrap()), marks[index + 1..]);
    }
    // A reader that began in the middle of a batch cannot tell where that starts.
    let within = bookmarks(wal.read_from(records[1].lsn).unwrap())[0];
    assert_eq!(within.slot_lsn(), Lsn::ZERO);
    assert_eq!(entries(&mut wal.resume(within).unwrap()), records[2..]);
}

#[test]
fn a_follower_of_a_log_that_was_rolled_back_is_told() {
    let ((dir, _), snapshot) = (filled_log(), temp_dir());
    copy_dir(&dir, &snapshot);
    let wal = small().open(&dir).unwrap();
    fill(&wal, 1);
    let marks = bookmarks(wal.replay().unwrap());
    drop(wal);
    roll_back(&dir, &snapshot);

    let wal = small().open(&dir).unwrap();
    assert_fails(wal.resume(marks[39]), ErrorKind::Diverged, &["before the bookmark"]);
    // The same sizes, so each bookmark is again at the end of a record.
    let others = fill(&wal, 2);
    assert_eq!(others[19].end, marks[39].end());
    for &mark in &marks[20..] {
        assert_fails(wal.resume(mark), ErrorKind::Diverged, &["other records", "snapshot"]);
    }
    assert_eq!(entries(&mut wal.resume(marks[19]).unwrap()), others);
}

#[test]
fn a_follower_is_told_if_only_an_earlier_record_of_its_batch_differs_or_sizes_do() {
    for others in [&["other", "same"][..], &["a record that ends elsewhere, and further on"]] {
        let ((dir, _), snapshot) = (filled_log(), temp_dir());
        copy_dir(&dir, &snapshot);
        let write = |texts: &[&str]| {
            let wal = small().open(&dir).unwrap();
            wal.flush(wal.append_batch(&mut batch_of(texts)).unwrap().lsn).unwrap();
            wal
        };
        let mark = bookmarks(write(&["first", "same"]).replay().unwrap())[21];
        roll_back(&dir, &snapshot);
        assert_fails(write(others).resume(mark), ErrorKind::Diverged, &[]);
    }
}

#[test]
fn a_follower_is_told_of_records_that_a_power_cut_took_under_a_weak_method() {
    let disk = SimDisk::new(0);
    let options = small().vfs(disk.clone()).sync_method(Method::None);
    let wal = options.open("log").unwrap();
    let lost = wal.commit(b"the same").unwrap();
    let marks = [bookmarks(wal.replay().unwrap())[0], wal.starting_bookmark(lost.end).unwrap()];
    disk.power_cut_keeping(|_, _| false);
    drop(wal);
    disk.restart();

    let wal = options.open("log").unwrap();
    assert_eq!(wal.commit(b"the same").unwrap().end, lost.end);
    for mark in marks {
        assert_fails(wal.resume(mark), ErrorKind::Diverged, &["has lost"]);
    }
}

#[test]
fn a_bookmark_of_another_log_or_history_is_refused() {
    let (dir, wal) = new_log();
    let records = fill(&wal, 0);
    let mark = bookmarks(wal.replay().unwrap())[1];
    drop(wal);
    offline::truncate(&dir, records[10].lsn).unwrap();
    for dir in [dir, filled_log().0] {
        assert_fails(small().open(&dir).unwrap().resume(mark), ErrorKind::Diverged, &["history"]);
    }
}

#[test]
fn a_slot_keeps_a_bookmarks_record_and_without_one_it_is_trimmed() {
    let (_dir, wal) = new_log();
    wal.create_slot("replica", wal.first_lsn()).unwrap();
    let records = fill(&wal, 0);
    let mark = bookmarks(wal.replay().unwrap())[13];
    wal.advance_slot("replica", mark.slot_lsn()).unwrap();
    wal.checkpoint(wal.end_lsn()).unwrap();
    assert_eq!(entries(&mut wal.resume(mark).unwrap()), records[14..]);
    wal.remove_slot("replica").unwrap();
    assert_fails(wal.resume(mark), ErrorKind::Trimmed, &[]);
}

#[test]
fn a_new_replica_starts_from_a_bookmark_at_any_batch_boundary() {
    let (dir, wal) = new_log();
    let empty = wal.starting_bookmark(wal.first_lsn()).unwrap();
    let records = fill(&wal, 0);
    let marks = [empty, wal.starting_bookmark(records[4].lsn).unwrap()];
    assert_fails(wal.starting_bookmark(records[5].lsn), ErrorKind::InvalidLsn, &[]);
    drop(wal);
    let wal = small().open(&dir).unwrap();
    for (mark, from) in marks.into_iter().zip([0, 4]) {
        let mark = Bookmark::from_bytes(&mark.to_bytes()).unwrap();
        assert_eq!(mark.slot_lsn(), records[from].lsn);
        assert_eq!(entries(&mut wal.resume(mark).unwrap()), records[from..]);
    }
}

#[test]
fn a_bookmarks_bytes_stay_the_same_and_any_others_are_refused() {
    let (golden, dir) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden"), temp_dir());
    copy_dir(golden.join("v1-closed"), &dir);
    let wal = Wal::open(&dir).unwrap();
    let bytes = bookmarks(wal.replay().unwrap()).last().unwrap().to_bytes();
    let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(hex, "42ae49c1391beada9f7523010000000000c32301000000000031ee1748652e9fc154943226");

    let flipped = (0..bytes.len() * 8).map(|bit| {
        let mut bytes = bytes.clone();
        bytes[bit / 8] ^= 1 << (bit % 8);
        bytes
    });
    let cut = (0..bytes.len()).map(|len| bytes[..len].to_vec());
    for bad in flipped.chain(cut).chain([[&bytes[..], &[0]].concat()]) {
        assert_fails(Bookmark::from_bytes(&bad), ErrorKind::InvalidLsn, &["not a bookmark"]);
    }
}
