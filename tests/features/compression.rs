//! What compression saves, and how a log changes to format 2.

use std::fs;

use pagewal::{Compression, ErrorKind, Options, inspect, offline};
use testkit::fixtures::{archive_of, segment_path};

use crate::forge::{self, EXTENSIONS, OPTIONAL, REQUIRED, VERSION};
use crate::support::*;
use crate::{commit, kept, lz4, zstd};

fn stored_size(options: Options, records: &[Vec<u8>]) -> usize {
    let dir = temp_dir();
    let batch = commit(&options.open(&dir).unwrap(), records);
    (u64::from(batch.last().unwrap().end) - u64::from(batch[0].lsn)) as usize
}

#[test]
fn a_batch_shrinks_where_it_can_and_never_grows() {
    let text = Vec::from_iter((0..100).map(|_| wordy(1, 600)));
    let tiny = Vec::from_iter((0..100).map(|seed| payload(seed, 32)));
    for options in [lz4(), zstd()] {
        assert!(stored_size(options.clone(), &text) < 2000);
        assert_eq!(stored_size(options.clone(), &tiny), HEADER + 4 + 99 + 3200);
        for len in [0, 1, 63, 64, 5000, 100 * KIB] {
            assert_eq!(stored_size(options.clone(), &[payload(1, len)]), HEADER + len);
        }
    }
}

#[test]
fn the_codec_can_change_at_each_open_and_older_segments_stay_as_they_are() {
    let (dir, wal) = new_log();
    let mut all = commit(&wal, [wordy(0, 900), wordy(1, 900)]);
    drop(wal);
    let features =
        || inspect::open(&dir).map(|log| (log.format_version(), log.features())).unwrap();
    assert_eq!(features(), (1, vec![]));
    for options in [lz4(), small(), zstd(), lz4(), small()] {
        let wal = options.open(&dir).unwrap();
        all.extend(commit(&wal, [wordy(2, 900), wordy(3, 900)]));
        assert_eq!(kept(&wal), all);
    }
    assert_eq!(features(), (2, vec!["lz4", "zstd"]));
    // Only a new feature costs a segment.
    let segments = all.iter().step_by(2).map(|entry| u64::from(entry.lsn) / SEGMENT as u64);
    assert_eq!(Vec::from_iter(segments), [1, 2, 2, 3, 3, 3]);
    let headers = [1, 2, 3].map(|number| fs::read(segment_path(&dir, number)).unwrap());
    let told = headers.map(|header| (forge::get(&header, VERSION), forge::get(&header, REQUIRED)));
    assert_eq!(told, [(1, 0), (2, 0b11), (2, 0b111)]);
}

#[test]
fn a_full_log_changes_its_format_and_goes_on_after_a_checkpoint() {
    for left in [0, 1, HEADER - 1, HEADER, 500] {
        let (dir, limit) = (temp_dir(), 2 * (SEGMENT + PAGE) as u64);
        let wal = small().max_size(limit).open(&dir).unwrap();
        let mut all = commit(&wal, [payload(0, SEGMENT - HEADER)]);
        all.extend(commit(&wal, [payload(1, SEGMENT - HEADER - left)]));
        drop(wal);
        let wal = lz4().max_size(limit).open(&dir).unwrap();
        assert_eq!(kept(&wal), all);
        assert_fails(wal.append(&wordy(2, 900)), ErrorKind::Full, &[]);
        wal.checkpoint(wal.end_lsn()).unwrap();
        let new = commit(&wal, [wordy(2, 900)]);
        drop(wal);
        assert_eq!(kept(&small().open(&dir).unwrap()), new);
    }
}

#[test]
fn a_level_out_of_range_is_refused_before_anything_is_made() {
    let dir = temp_dir();
    for level in [i32::MIN, -8, 23] {
        let refused = small().compression(Compression::Zstd(level)).open(dir.path().join("log"));
        assert_fails(refused, ErrorKind::InvalidOptions, &["-7 to 22"]);
    }
    assert!(!dir.path().join("log").exists());
}

#[test]
fn an_unknown_required_feature_is_refused_by_name_and_changes_nothing() {
    for (bit, name) in [(8, "later feature"), (31, "later feature")] {
        let dir = temp_dir();
        commit(&lz4().open(&dir).unwrap(), [b"record"]);
        forge::control(&dir, |block| forge::set(block, REQUIRED, 0b11 | 1 << bit));
        let before = Snapshot::of(&dir);
        assert_fails(lz4().open(&dir), ErrorKind::Unsupported, &[name]);
        assert_fails(inspect::verify(&dir), ErrorKind::Unsupported, &[name]);
        assert_fails(offline::repair(&dir), ErrorKind::Unsupported, &[name]);
        before.assert_unchanged(&dir);
    }
}

#[test]
fn an_unknown_optional_feature_is_carried_through_every_rewrite() {
    const KEPT: [u8; 8] = *b"\x09\x00\x04\x00kept";
    const UNTIL_A_CUT: [u8; 7] = *b"\x09\x40\x03\x00cut";
    const CONTROL_ONLY: [u8; 8] = *b"\x09\x80\x04\x00only";
    let (dir, backup, restored) = (temp_dir(), temp_dir(), temp_dir());
    commit(&lz4().open(&dir).unwrap(), [b"record"]);
    forge::control(&dir, |block| {
        forge::set(block, OPTIONAL, 1 << 9);
        block[EXTENSIONS..][..23]
            .copy_from_slice(&[&KEPT[..], &UNTIL_A_CUT, &CONTROL_ONLY].concat());
    });
    let wal = zstd().open(&dir).unwrap();
    wal.checkpoint(commit(&wal, [b"more"])[0].lsn).unwrap();
    wal.backup(&backup).unwrap();
    let archive = archive_of(&wal);
    offline::restore(&archive, &restored, None).unwrap();
    let end = wal.end_lsn();
    drop(wal);
    let assert_has = |path: std::path::PathBuf, extensions: &[&[u8]]| {
        let (block, expected) =
            (fs::read(&path).unwrap(), [&extensions.concat()[..], &[0]].concat());
        assert_eq!(forge::get(&block, OPTIONAL), 1 << 9, "{path:?}");
        assert_eq!(block[EXTENSIONS..][..expected.len()], expected, "{path:?}");
    };
    assert_has(dir.path().join("control"), &[&KEPT, &UNTIL_A_CUT, &CONTROL_ONLY]);
    assert_has(backup.path().join("control"), &[&KEPT, &UNTIL_A_CUT, &CONTROL_ONLY]);
    assert_has(segment_path(&dir, 2), &[&KEPT, &UNTIL_A_CUT]);
    assert_has(restored.path().join("control"), &[&KEPT]);
    offline::truncate(&dir, end).unwrap();
    assert_has(dir.path().join("control"), &[&KEPT, &CONTROL_ONLY]);
}
