//! Looking at live logs, dead ones and archives from outside.

use std::time::Duration;
use std::{fs, io};

use pagewal::inspect::{self, Status};
use pagewal::vfs::Dir;
use pagewal::{ErrorKind, offline};
use testkit::tap::{Call, Tap};

use crate::fixtures::*;
use crate::support::*;

/// The real file system, mounted read-only.
fn read_only() -> Tap {
    Tap::new(|_, call| match call {
        Call::Open(mode) if !mode.write => Ok(()),
        Call::List | Call::Blocks(_) | Call::Read { .. } | Call::Size => Ok(()),
        _ => Err(io::ErrorKind::ReadOnlyFilesystem.into()),
    })
}

#[test]
fn every_kind_of_directory_can_be_read_verified_and_restored_without_a_write() {
    let ((closed, wal), backup) = (new_log(), temp_dir());
    let (records, history) = (fill(&wal, 0), wal.history());
    let (crashed, archive) = (crashed_copy(&closed), archive_of(&wal));
    wal.backup(&backup).unwrap();
    drop(wal);
    for (dir, status) in [
        (closed, Status::Closed),
        (crashed, Status::Open),
        (backup, Status::Backup),
        (archive, Status::Archive),
    ] {
        let seen = inspect::open(Dir::on(read_only(), &dir)).unwrap();
        assert_eq!((seen.status(), seen.history()), (status, history));
        assert_eq!((seen.page_size(), seen.segment_size()), (PAGE, SEGMENT as u64));
        assert_eq!(seen.segment_file_count(), segment_count(&dir) as u64);
        assert_eq!(entries(&mut seen.read_from(records[5].lsn).unwrap()), records[5..]);
        assert_fails(seen.read_from(shifted(records[5].lsn, 1)), ErrorKind::InvalidLsn, &[]);

        let mut last = (0, 1);
        let verified = seen.verify(|done, total| last = (done, total)).unwrap();
        assert_eq!((verified.first, verified.end), (seen.first_lsn(), seen.end_lsn()));
        assert_eq!((verified.records, verified.data_bytes), (20, 200 * KIB as u64));
        assert_eq!((verified.torn_bytes, last.0), (0, last.1));

        let (copied, restored) = (temp_dir(), temp_dir());
        seen.backup(&copied).unwrap();
        offline::restore(Dir::on(read_only(), &dir), &restored, None).unwrap();
        assert_holds(copied, &records);
        assert_holds(restored, &records);
    }
}

#[test]
fn a_live_log_that_recycles_its_segments_is_never_called_damaged() {
    let (dir, wal) = new_log();
    under_load(&wal, || {
        let durable = wal.durable_end();
        let looked = inspect::open(&dir).and_then(|seen| {
            assert!(seen.damage().is_none(), "{:?}", seen.damage());
            let (mut reader, mut found) = (seen.replay()?, Vec::new());
            while let Some(record) = reader.next_record()? {
                let (lsn, end, data) = (record.lsn(), record.end(), record.data().to_vec());
                found.push(Entry { lsn, end, ends_batch: true, data });
            }
            assert_consecutive(&found);
            assert!(seen.end_lsn() >= durable, "{seen:?} ends before {durable}");
            seen.verify(|_, _| {})
        });
        if looked.is_err() {
            assert_fails(looked, ErrorKind::Trimmed, &[]);
        }
    });
}

#[test]
fn an_inspection_whose_segments_were_reused_is_trimmed_and_verifies_what_is_left() {
    let ((dir, wal), backup) = (new_log(), temp_dir());
    let records = fill(&wal, 0);
    let seen = inspect::open(&dir).unwrap();
    let mut reader = seen.replay().unwrap();
    wal.checkpoint(records[16].lsn).unwrap();
    wal.commit(&payload(0, 16 * SEGMENT)).unwrap();
    assert_fails(reader.next_record(), ErrorKind::Trimmed, &[&records[16].lsn.to_string()]);
    assert_fails(seen.read_from(records[2].lsn), ErrorKind::Trimmed, &[]);
    assert_fails(seen.backup(&backup), ErrorKind::Trimmed, &[]);
    let verified = seen.verify(|_, _| {}).unwrap();
    assert_eq!((verified.first, verified.records), (records[16].lsn, 4));
}

#[test]
fn a_reader_from_outside_follows_a_live_log_until_it_is_reopened() {
    let (dir, wal) = new_log();
    let mut reader = inspect::open(&dir).unwrap().replay().unwrap();
    assert!(!reader.wait(Duration::ZERO).unwrap());
    let (records, mut seen) = (fill(&wal, 0), Vec::new());
    while reader.wait(Duration::ZERO).unwrap() {
        seen.extend(entries(&mut reader));
    }
    assert_eq!(seen, records);
    drop(wal);
    small().open(&dir).unwrap();
    assert_fails(reader.wait(Duration::MAX), ErrorKind::Closed, &["inspect it again"]);
}

#[test]
fn a_torn_tail_is_reported_and_is_no_damage() {
    let (dir, wal) = new_log();
    let whole = wal.commit(b"whole").unwrap();
    let torn = wal.append(b"torn").unwrap();
    wal.write_out(torn.lsn).unwrap();
    let crashed = crashed_copy(&dir);
    flip_at(&crashed, shifted(torn.end, -1));
    let verified = inspect::verify(&crashed).unwrap();
    assert_eq!((verified.end, verified.torn_bytes), (whole.end, HEADER as u64 + 4));
}

#[test]
fn damage_in_a_log_or_an_archive_is_located_and_what_precedes_it_is_read() {
    let (dir, wal) = new_log();
    let records = fill(&wal, 0);
    let (crashed, archive) = (crashed_copy(&dir), archive_of(&wal));
    drop(wal);
    for (dir, bad) in [(&dir, 4), (&crashed, 16), (&archive, 4)] {
        let path = flip_at(dir, records[bad].lsn);
        let error = assert_fails(inspect::verify(dir), ErrorKind::Damaged, &[]);
        let offset = PAGE as u64 + u64::from(records[bad].lsn) % SEGMENT as u64;
        assert_eq!((error.path(), error.offset()), (Some(&*path), Some(offset)));
        let mut reader = inspect::open(dir).unwrap().replay().unwrap();
        for record in &records[..bad] {
            assert_eq!(reader.next_record().unwrap().unwrap().data(), record.data);
        }
        let error = assert_fails(reader.next_record(), ErrorKind::Damaged, &[]);
        assert_eq!(error.lsn(), Some(records[bad].lsn));
    }
}

#[test]
fn an_archive_with_a_gap_or_two_histories_is_refused_and_nothing_is_restored() {
    let (dir, records) = filled_log();
    let [gap, mixed] = [(); 2].map(|()| archive_of(&small().open(&dir).unwrap()));
    fs::remove_file(segment_path(&gap, 2)).unwrap();
    offline::truncate(&dir, records[10].lsn).unwrap();
    let later = archive_of(&small().open(&dir).unwrap());
    fs::copy(segment_path(&later, 2), segment_path(&mixed, 2)).unwrap();
    for (archive, problem) in [(gap, "a gap"), (mixed, "two histories")] {
        let (before, target) = (Snapshot::of(&archive), dir.path().join("restored"));
        let words = [problem, "0000000000000002.wal"];
        assert_fails(inspect::verify(&archive), ErrorKind::Damaged, &words);
        assert_fails(offline::restore(&archive, &target, None), ErrorKind::Damaged, &words);
        before.assert_unchanged(&archive);
        assert!(!target.exists());
    }
}

#[test]
fn a_directory_without_a_log_is_not_found_and_stays_empty() {
    let dir = temp_dir();
    for path in [dir.path(), &dir.path().join("missing")] {
        assert_fails(inspect::open(path), ErrorKind::NotFound, &["no log"]);
        assert_fails(offline::repair(path), ErrorKind::NotFound, &["no log"]);
        assert_fails(offline::truncate(path, 1.into()), ErrorKind::NotFound, &["no log"]);
        assert_fails(offline::restore(path, dir.path().join("to"), None), ErrorKind::NotFound, &[]);
    }
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
}
