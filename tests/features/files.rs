//! Who may read a log's files, and what is left in them of records that are gone.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};

use pagewal::{ErrorKind, Health, offline};
use testkit::fixtures::{crashed_copy, flip_at};
use testkit::tap::{Call, Tap};

use crate::holds;
use crate::support::*;

const GONE: &[u8] = b"a record that is gone";

#[test]
fn a_freed_record_is_erased_from_spares_and_from_segments_that_are_used_again() {
    for erases in [false, true] {
        let dir = temp_dir();
        let wal = small().erase_freed(erases).open(&dir).unwrap();
        (0..12).for_each(|_| _ = wal.commit(&GONE.repeat(3000)).unwrap());
        wal.checkpoint(wal.switch_segment().unwrap()).unwrap();
        // The segments that are prepared already come first.
        let mut kept = Vec::new();
        while wal.stats().segments_recycled == 0 {
            kept.push(payload(kept.len() as u64, SEGMENT));
            wal.commit(kept.last().unwrap()).unwrap();
            assert!(kept.len() < 20, "no segment is used again");
        }
        if erases {
            eventually("it is erased in the background", || !holds(&dir, GONE));
        }
        wal.close().unwrap();
        assert_eq!(holds(&dir, GONE), !erases);
        assert_replays(&small().open(&dir).unwrap(), &kept);
    }
}

#[test]
fn erasing_stops_the_log_if_a_write_or_sync_fails_and_goes_on_if_an_open_does() {
    const ARMED: u8 = 1;
    const STRUCK: u8 = 2;
    for failing in ["Open", "Write", "Sync"] {
        let (dir, state) = (temp_dir(), Arc::new(AtomicU8::new(0)));
        let shared = state.clone();
        let disk = Tap::new(move |path, call| {
            let is_meant = match call {
                Call::Open(mode) => failing == "Open" && mode.write,
                Call::Write { .. } => failing == "Write",
                Call::Sync(_) => failing == "Sync",
                _ => false,
            };
            let strikes = is_meant
                && path.ends_with("0000000000000001.wal")
                && shared.compare_exchange(ARMED, STRUCK, SeqCst, SeqCst).is_ok();
            if strikes { Err(io::Error::other("the disk says no")) } else { Ok(()) }
        });
        let options = small().erase_freed(true);
        let wal = options.clone().vfs(disk).open(&dir).unwrap();
        wal.commit(GONE).unwrap();
        let freed = wal.switch_segment().unwrap();
        wal.commit(b"kept").unwrap();
        state.store(ARMED, SeqCst);
        let checkpointed = wal.checkpoint(freed);
        eventually("the call fails", || state.load(SeqCst) == STRUCK);
        if failing == "Open" {
            checkpointed.and_then(|()| wal.close()).unwrap();
        } else {
            eventually("the log stops", || matches!(wal.health(), Health::Failed(_)));
            assert_fails(wal.commit(b"refused"), ErrorKind::Poisoned, &[]);
            drop(wal);
            let wal = options.open(&dir).unwrap();
            assert_replays(&wal, &[b"kept"]);
            wal.close().unwrap();
        }
        assert!(!holds(&dir, GONE), "after a failed {failing}");
    }
}

#[test]
fn what_a_recovery_or_a_truncation_dropped_is_erased_by_the_next_open() {
    let (dir, wal) = new_log();
    let kept = wal.commit(b"kept").unwrap();
    let gone = wal.append(&GONE.repeat(900)).unwrap();
    wal.write_out(gone.lsn).unwrap();
    let torn = crashed_copy(&dir);
    flip_at(&torn, gone.lsn);
    wal.commit(&GONE.repeat(9000)).unwrap();
    drop(wal);
    offline::truncate(&dir, kept.end).unwrap();
    for dir in [dir, torn] {
        drop(small().open(&dir).unwrap());
        assert!(holds(&dir, GONE));
        let wal = small().erase_freed(true).open(&dir).unwrap();
        assert!(!holds(&dir, GONE));
        assert_replays(&wal, &[b"kept"]);
    }
}

#[test]
fn a_control_file_from_before_a_feature_is_refused_by_open_verify_and_repair_alike() {
    let (dir, wal) = new_log();
    wal.commit(b"plain").unwrap();
    drop(wal);
    let control = dir.path().join("control");
    let old = std::fs::read(&control).unwrap();
    let wal = small().compression(pagewal::Compression::Lz4).open(&dir).unwrap();
    wal.commit(&GONE.repeat(100)).unwrap();
    drop(wal);
    std::fs::write(control, old).unwrap();
    let (before, words) = (Snapshot::of(&dir), ["older than the segments"]);
    assert_fails(small().open(&dir), ErrorKind::Damaged, &words);
    assert_fails(pagewal::inspect::verify(&dir), ErrorKind::Damaged, &words);
    assert_fails(offline::repair(&dir), ErrorKind::Damaged, &words);
    before.assert_unchanged(&dir);
}

#[test]
fn a_mode_that_locks_the_owner_out_or_is_not_in_octal_is_refused() {
    for mode in [0, 0o400, 600, 0o1600] {
        assert_fails(
            small().file_mode(mode).open(temp_dir()),
            ErrorKind::InvalidOptions,
            &["octal"],
        );
    }
}

#[cfg(unix)]
#[test]
fn every_later_file_and_copy_takes_the_mode_of_the_control_file() {
    use std::os::unix::fs::PermissionsExt;

    let (dir, backup, outside, restored) = (temp_dir(), temp_dir(), temp_dir(), temp_dir());
    drop(small().file_mode(0o600).open(&dir).unwrap());
    let wal = small().file_mode(0o666).open(&dir).unwrap();
    let last = testkit::fixtures::fill(&wal, 0).pop().unwrap();
    wal.backup(&backup).unwrap();
    pagewal::inspect::open(&dir).unwrap().backup(&outside).unwrap();
    let archive = testkit::fixtures::archive_of(&wal);
    offline::restore(&archive, &restored, None).unwrap();
    drop(wal);
    flip_at(&dir, last.lsn);
    let saved = offline::repair(&dir).unwrap().apply().unwrap().unwrap();
    for place in
        [dir.path(), backup.path(), outside.path(), archive.path(), restored.path(), &saved]
    {
        let files = std::fs::read_dir(place).unwrap().map(|file| file.unwrap().path());
        let files = Vec::from_iter(files.filter(|path| path.is_file()));
        assert!(files.len() > 1);
        for path in files {
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600, "{path:?}");
        }
    }
}

#[cfg(unix)]
#[test]
fn copies_have_the_mode_on_a_file_system_that_cannot_tell_a_files_own() {
    use std::os::unix::fs::PermissionsExt;

    let (dir, backup) = (temp_dir(), temp_dir());
    let plain = testkit::tap::Tap::new(|_, _| Ok(()));
    let wal = small().vfs(plain).file_mode(0o600).open(&dir).unwrap();
    wal.commit(b"record").unwrap();
    wal.backup(&backup).unwrap();
    let archive = testkit::fixtures::archive_of(&wal);
    for file in [&backup, &archive].into_iter().flat_map(|dir| dir.path().read_dir().unwrap()) {
        assert_eq!(file.unwrap().metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}
