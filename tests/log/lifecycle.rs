//! Creating, closing and reopening a log.

use std::io::IoSlice;
use std::{fs, thread};

use pagewal::{ErrorKind, Lsn, Wal};

use crate::support::*;

#[test]
fn a_new_log_with_the_defaults_is_empty_and_durable() {
    let dir = temp_dir();
    let wal = Wal::open(dir.path().join("missing").join("pärent dir")).unwrap();
    let (end, recovery) = (wal.end_lsn(), wal.recovery());
    assert!(Lsn::ZERO < end);
    assert_eq!([wal.first_lsn(), wal.durable_end(), recovery.end], [end; 3]);
    assert!(recovery.created && recovery.clean);
    assert!(wal.io_mode().guarantee.is_durable());
    assert_replays(&wal, NOTHING);
}

#[test]
fn close_flushes_and_unlocks_and_the_next_open_finds_a_clean_log() {
    let (dir, closed) = new_log();
    let appended = closed.append(b"unflushed").unwrap();
    closed.close().unwrap();

    let wal = small().create(false).expect_at_least(appended.end).open(&dir).unwrap();
    let recovery = wal.recovery();
    assert!(recovery.clean && !recovery.created);
    assert_eq!((recovery.dropped_bytes, recovery.dropped_records), (0, 0));
    assert_eq!([recovery.end, wal.durable_end(), wal.end_lsn()], [appended.end; 3]);
    assert_replays(&wal, &["unflushed"]);
}

#[test]
fn dropping_a_log_closes_it() {
    let (dir, wal) = new_log();
    wal.append(b"unflushed").unwrap();
    drop(wal);
    let wal = small().open(&dir).unwrap();
    assert!(wal.recovery().clean);
    assert_replays(&wal, &["unflushed"]);
}

#[test]
fn closing_again_does_nothing_even_to_the_directorys_next_owner() {
    let (dir, wal) = new_log();
    wal.append(b"record").unwrap();
    thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| wal.close().unwrap())));

    let _next = small().open(&dir).unwrap();
    let before = Snapshot::of(&dir);
    wal.close().unwrap();
    drop(wal);
    before.assert_unchanged(&dir);
    assert_fails(small().open(&dir), ErrorKind::Locked, &[]);
}

#[test]
fn a_closed_log_refuses_new_work_and_still_tells_what_is_durable() {
    let (dir, wal) = new_log();
    let appended = wal.append(b"record").unwrap();
    wal.close().unwrap();
    let before = Snapshot::of(&dir);
    for result in [
        wal.append(b"late").map(drop),
        wal.append_vectored(&[IoSlice::new(b"late")]).map(drop),
        wal.append_batch(&mut batch_of(["late"])).map(drop),
        wal.commit(b"late").map(drop),
        wal.checkpoint(appended.end),
        wal.replay().map(drop),
        wal.read_from(appended.lsn).map(drop),
    ] {
        assert_fails(result, ErrorKind::Closed, &["open it again"]);
    }
    wal.flush(appended.lsn).unwrap();
    assert_eq!([wal.durable_end(), wal.end_lsn()], [appended.end; 2]);
    before.assert_unchanged(&dir);
}

#[test]
fn closing_under_load_keeps_exactly_the_appends_that_were_accepted() {
    let (dir, wal) = new_log();
    let write = |len| {
        let mut accepted = Vec::new();
        loop {
            match wal.append(&payload(0, len)) {
                Ok(appended) => accepted.push(appended.lsn),
                Err(error) if error.kind() == ErrorKind::Closed => return accepted,
                Err(error) => panic!("{error}"),
            }
        }
    };
    let mut accepted: Vec<Lsn> = thread::scope(|scope| {
        let writers = [10, 1000, PAGE, 2 * RING].map(|len| scope.spawn(move || write(len)));
        eventually("the log is busy", || wal.stats().bytes_appended > 4 * SEGMENT as u64);
        wal.close().unwrap();
        writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect()
    });
    accepted.sort();
    let wal = small().open(&dir).unwrap();
    assert!(entries(&mut wal.replay().unwrap()).iter().map(|entry| entry.lsn).eq(accepted));
}

#[test]
fn an_existing_log_keeps_its_own_page_and_segment_size() {
    let (dir, wal) = new_log();
    wal.append(b"first").unwrap();
    drop(wal);
    let wal = small().page_size(4 * KIB).segment_size(1 << 30).open(&dir).unwrap();
    let second = payload(0, 4 * SEGMENT);
    wal.commit(&second).unwrap();
    assert_replays(&wal, &[b"first", &second[..]]);
    let size = fs::metadata(dir.path().join("0000000000000005.wal")).unwrap().len();
    assert_eq!(size, (PAGE + SEGMENT) as u64);
}

#[test]
fn a_copy_of_an_open_log_recovers_as_unclean_and_reports_its_torn_tail() {
    let (dir, wal) = new_log();
    let kept = wal.commit(b"kept").unwrap();
    wal.write_out(wal.append_batch(&mut batch_of(["whole", "torn"])).unwrap().lsn).unwrap();
    let copy = temp_dir();
    for name in ["control", "0000000000000001.wal", "0000000000000002.wal"] {
        let mut bytes = fs::read(dir.path().join(name)).unwrap();
        if let Some(offset) = bytes.windows(4).position(|bytes| bytes == b"torn") {
            bytes[offset..].fill(0);
        }
        fs::write(copy.path().join(name), bytes).unwrap();
    }

    let wal = small().open(&copy).unwrap();
    let recovery = wal.recovery();
    assert!(!recovery.clean && !recovery.created);
    assert!(recovery.dropped_bytes > 0 && recovery.dropped_records > 0, "{recovery:?}");
    assert_eq!(recovery.end, kept.end);
    assert_replays(&wal, &["kept"]);
}

#[test]
fn foreign_files_are_left_alone() {
    let dir = temp_dir();
    fs::create_dir(dir.path().join("nested")).unwrap();
    let names = [
        "notes.txt",
        "1.wal",
        "control.bak",
        "0000000000000001.wal.bak",
        "+000000000000001.wal",
        "000000000000FFFF.wal",
        "nested/0000000000000001.wal",
    ];
    names.iter().for_each(|name| fs::write(dir.path().join(name), name).unwrap());
    for round in 0..3 {
        let wal = small().open(&dir).unwrap();
        wal.checkpoint(wal.append(&payload(round, 12 * SEGMENT)).unwrap().end).unwrap();
    }
    for name in names {
        assert_eq!(fs::read_to_string(dir.path().join(name)).unwrap(), name);
    }
}

#[test]
fn interrupted_backup_is_not_called_damage_and_can_be_redone() {
    let ((_dir, wal), copy) = (new_log(), temp_dir());
    wal.commit(b"one").unwrap();
    wal.backup(&copy).unwrap();
    // As a crash just before the last step leaves it.
    fs::rename(copy.path().join("control"), copy.path().join("control.copying")).unwrap();

    let before = Snapshot::of(&copy);
    assert_fails(small().open(&copy), ErrorKind::NotFound, &["did not finish"]);
    assert_fails(pagewal::inspect::verify(&copy), ErrorKind::NotFound, &["did not finish"]);
    before.assert_unchanged(&copy);
    wal.backup(&copy).unwrap();
    assert_replays(&small().open(&copy).unwrap(), &[b"one"]);
}
