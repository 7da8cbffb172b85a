//! Each mistake gets its own kind of error and a message that helps, and changes nothing on disk.

use std::fs;
use std::path::Path;
use std::time::Duration;

use pagewal::{CommitDelay, ErrorKind, Lsn, Options};
use tempfile::TempDir;

use crate::support::*;

/// A closed log with one record, and where it ends.
fn closed_log() -> (TempDir, Lsn) {
    let (dir, wal) = new_log();
    let end = wal.append(b"record").unwrap().end;
    wal.close().unwrap();
    (dir, end)
}

#[track_caller]
fn assert_open_changes_nothing(options: &Options, dir: &TempDir, kind: ErrorKind, words: &[&str]) {
    let before = Snapshot::of(dir);
    assert_fails(options.open(dir), kind, words);
    before.assert_unchanged(dir);
}

#[test]
fn impossible_options_are_named_along_with_what_would_work() {
    let long_delay = CommitDelay::Fixed { delay: Duration::MAX, siblings: 0 };
    let mut cases = vec![
        (small().flush_interval(Duration::ZERO), ["flush_interval", "1 ms or more"]),
        (small().commit_delay(long_delay), ["commit_delay", "one second or less"]),
    ];
    for bytes in [0, 2 * KIB, 5000, 128 * KIB, usize::MAX] {
        cases.push((small().page_size(bytes), ["page_size", "power of two from 4 KiB"]));
    }
    for bytes in [0, 32 << 10, 100_000, 2 << 30, u64::MAX] {
        cases.push((small().segment_size(bytes), ["segment_size", "power of two from 64 KiB"]));
    }
    for bytes in [0, 2 * PAGE - 1, (1 << 30) + 1, usize::MAX] {
        cases.push((small().buffer_size(bytes), ["buffer_size", "two pages"]));
    }
    for bytes in [0, 2 * (SEGMENT + PAGE) as u64 - 1] {
        cases.push((small().max_size(bytes), ["max_size", "at least two segment files"]));
    }

    let ((existing, _), empty) = (closed_log(), temp_dir());
    let missing = empty.path().join("missing");
    for (options, words) in cases {
        assert_open_changes_nothing(&options, &existing, ErrorKind::InvalidOptions, &words);
        assert_open_changes_nothing(&options, &empty, ErrorKind::InvalidOptions, &words);
        assert_fails(options.open(&missing), ErrorKind::InvalidOptions, &words);
        assert!(!missing.exists());
    }
}

#[test]
fn an_empty_path_is_refused() {
    assert_fails(small().open(""), ErrorKind::InvalidOptions, &["name a directory"]);
}

#[test]
fn a_path_that_is_a_file_is_refused_and_the_file_is_kept() {
    let dir = temp_dir();
    let path = dir.path().join("precious");
    fs::write(&path, "content").unwrap();
    let before = Snapshot::of(&dir);
    let error = assert_fails(small().open(&path), ErrorKind::Io, &["path of a directory"]);
    assert_eq!(error.path().and_then(Path::file_name), path.file_name());
    assert_fails(small().open(path.join("below")), ErrorKind::Io, &["precious"]);
    before.assert_unchanged(&dir);
}

#[test]
fn a_second_open_is_locked_out_and_does_not_disturb_the_first() {
    let (dir, _) = closed_log();
    let wal = small().open(&dir).unwrap();
    // A refusal must not release the lock, as closing a file does to a POSIX record lock.
    for _ in 0..2 {
        assert_open_changes_nothing(&small(), &dir, ErrorKind::Locked, &["in use", "close"]);
    }
    wal.commit(b"more").unwrap();
    assert_replays(&wal, &["record", "more"]);
}

#[test]
fn a_missing_log_is_not_created_when_one_is_expected() {
    let dir = temp_dir();
    for options in [small().create(false), small().expect_at_least(1.into())] {
        assert_open_changes_nothing(&options, &dir, ErrorKind::NotFound, &["check the path"]);
        assert_fails(options.open(dir.path().join("missing")), ErrorKind::NotFound, &["missing"]);
        assert!(!dir.path().join("missing").exists());
    }
}

#[test]
fn a_log_shorter_than_expected_is_damaged() {
    let (dir, end) = closed_log();
    let options = small().expect_at_least(shifted(end, 1));
    assert_open_changes_nothing(&options, &dir, ErrorKind::Damaged, &[&end.to_string()]);
}

#[test]
fn a_log_that_lacks_a_file_is_damaged_and_is_not_started_afresh() {
    for name in ["control", "0000000000000001.wal"] {
        let (dir, _) = closed_log();
        fs::remove_file(dir.path().join(name)).unwrap();
        assert_open_changes_nothing(&small(), &dir, ErrorKind::Damaged, &[name, "restore"]);
    }
}

fn crc32c(bytes: &[u8]) -> u32 {
    let shift = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0x82f6_3b78);
    !bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift))
}

/// Gives the sealed blocks at `offsets` version 99 and a checksum to match, per `docs/format.md`.
fn forge_version(path: &Path, offsets: &[usize]) {
    let mut bytes = fs::read(path).unwrap();
    for &offset in offsets {
        let block = &mut bytes[offset..][..4 * KIB];
        block[12..16].copy_from_slice(&99_u32.to_le_bytes());
        let checksum = crc32c(&block[12..]);
        block[8..12].copy_from_slice(&checksum.to_le_bytes());
    }
    fs::write(path, bytes).unwrap();
}

#[test]
fn another_format_version_is_unsupported_rather_than_damaged() {
    let cases: [(&str, &[usize]); 3] =
        [("control", &[0, 64 * KIB]), ("control", &[64 * KIB]), ("0000000000000001.wal", &[0])];
    for (name, offsets) in cases {
        let (dir, _) = closed_log();
        forge_version(&dir.path().join(name), offsets);
        let words = [name, "format version 99", "release that wrote it"];
        assert_open_changes_nothing(&small(), &dir, ErrorKind::Unsupported, &words);
    }
}

#[test]
fn an_lsn_past_the_end_is_invalid_for_every_call() {
    let (dir, end) = closed_log();
    let wal = small().open(&dir).unwrap();
    let before = Snapshot::of(&dir);
    for lsn in [shifted(end, 1), shifted(end, 1 << 40), u64::MAX.into()] {
        assert!(!wal.is_durable(lsn));
        let read = wal.read_from(lsn).map(drop);
        for result in [wal.flush(lsn), wal.write_out(lsn), wal.checkpoint(lsn), read] {
            let words = ["past the end", &end.to_string(), "pass an LSN"];
            assert_eq!(assert_fails(result, ErrorKind::InvalidLsn, &words).lsn(), Some(lsn));
        }
    }
    before.assert_unchanged(&dir);
    wal.commit(b"still working").unwrap();
}

#[test]
fn an_lsn_inside_a_record_is_invalid_rather_than_damaged() {
    let (dir, end) = closed_log();
    let wal = small().open(&dir).unwrap();
    let before = Snapshot::of(&dir);
    for lsn in (u64::from(wal.first_lsn()) + 1..end.into()).map(Lsn::from) {
        assert_fails(wal.read_from(lsn), ErrorKind::InvalidLsn, &["no record starts here"]);
        assert_fails(wal.checkpoint(lsn), ErrorKind::InvalidLsn, &["no record starts here"]);
    }
    before.assert_unchanged(&dir);
    assert_replays(&wal, &["record"]);
}

#[test]
fn a_checkpoint_inside_a_batch_is_invalid() {
    let (dir, wal) = new_log();
    let mut batch = batch_of(["a", "b"]);
    wal.append_batch(&mut batch).unwrap();
    drop(wal);
    let wal = small().open(&dir).unwrap();
    let before = Snapshot::of(&dir);
    let inside = batch.lsns().last().unwrap();
    assert_fails(wal.checkpoint(inside), ErrorKind::InvalidLsn, &["middle of a batch"]);
    before.assert_unchanged(&dir);
    assert_replays(&wal, &["a", "b"]);
}

#[test]
fn an_lsn_before_the_first_is_trimmed_and_the_error_names_the_first() {
    let (dir, end) = closed_log();
    let wal = small().open(&dir).unwrap();
    let old = wal.first_lsn();
    wal.checkpoint(end).unwrap();
    let before = Snapshot::of(&dir);
    for lsn in [Lsn::ZERO, old] {
        assert_fails(wal.read_from(lsn), ErrorKind::Trimmed, &[&end.to_string(), "read from"]);
    }
    before.assert_unchanged(&dir);
}
