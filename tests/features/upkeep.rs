//! Verifying, copying and cutting an encrypted log, all without its keys.

use pagewal::{Compression, ErrorKind, inspect, offline};
use tempfile::TempDir;
use testkit::fixtures::{archive_of, flip, flip_at, segment_path};

use crate::support::*;
use crate::{commit, kept, sealed};

/// Five batches of two under the first key and five under the second, with the log's archive.
fn rotated() -> (TempDir, TempDir, Vec<Entry>) {
    let (dir, mut all) = (temp_dir(), Vec::new());
    let [_, archive] = [&[1][..], &[1, 2]].map(|ids| {
        let wal = sealed(ids).compression(Compression::Lz4).open(&dir).unwrap();
        all.extend(
            (0..5).flat_map(|seed| commit(&wal, [payload(seed, 15 * KIB), wordy(seed, KIB)])),
        );
        (ids.len() == 2).then(|| archive_of(&wal))
    });
    (dir, archive.unwrap(), all)
}

#[track_caller]
fn assert_opens_with(dir: &TempDir, ids: &[u32], expected: &[Entry]) {
    assert_eq!(inspect::verify(dir).unwrap().records, expected.len() as u64);
    assert_eq!(inspect::open(dir).unwrap().key_ids(), ids);
    assert_fails(small().open(dir), ErrorKind::WrongKey, &[]);
    let wal = sealed(ids).open(dir).unwrap();
    let more = commit(&wal, [b"more"]);
    assert_eq!(kept(&wal), [expected, &more].concat());
}

#[test]
fn a_backup_and_a_restore_need_only_the_keys_of_what_they_hold() {
    let ((dir, archive, all), backup) = (rotated(), temp_dir());
    inspect::open(&dir).unwrap().backup(&backup).unwrap();
    for source in [&backup, &archive] {
        for (count, ids) in [(20, &[1, 2][..]), (12, &[1, 2]), (4, &[1]), (0, &[1])] {
            let (restored, end) = (temp_dir(), all.get(count).map(|entry| entry.lsn));
            offline::restore(source, &restored, end).unwrap();
            assert_opens_with(&restored, ids, &all[..count]);
        }
    }
    assert_opens_with(&backup, &[1, 2], &all);
}

#[test]
fn an_archive_whose_older_files_are_gone_needs_no_older_key() {
    let ((_dir, archive, all), restored) = (rotated(), temp_dir());
    (1..=2).for_each(|number| std::fs::remove_file(segment_path(&archive, number)).unwrap());
    offline::restore(&archive, &restored, None).unwrap();
    assert_opens_with(&restored, &[2], &all[10..]);
}

#[test]
fn a_truncation_cuts_at_a_batch_and_nowhere_else() {
    let (dir, _, all) = rotated();
    assert_fails(offline::truncate(&dir, all[5].lsn), ErrorKind::InvalidLsn, &["middle"]);
    assert_eq!(inspect::open(&dir).unwrap().count_whole_from(all[4].lsn).unwrap().records, 16);
    offline::truncate(&dir, all[4].lsn).unwrap();
    assert_opens_with(&dir, &[1], &all[..4]);
}

#[test]
fn a_repair_keeps_what_is_whole_and_mends_a_header() {
    let (dir, _, all) = rotated();
    flip_at(&dir, shifted(all[14].lsn, 500));
    flip(segment_path(&dir, 1), 2820);
    assert_fails(inspect::verify(&dir), ErrorKind::Damaged, &["header"]);
    let repair = offline::repair(&dir).unwrap();
    assert_eq!(repair.kept().end, all[14].lsn);
    repair.apply().unwrap();
    assert_opens_with(&dir, &[1, 2], &all[..14]);
}

#[test]
fn a_plain_part_that_is_cut_back_into_stays_closed_to_plain_records() {
    let (dir, wal) = new_log();
    let all = [b"one", b"two"].map(|record| commit(&wal, [record])).concat();
    drop(wal);
    commit(&sealed(&[1]).encrypt_existing(true).open(&dir).unwrap(), [b"three"]);
    offline::truncate(&dir, all[1].lsn).unwrap();
    assert_opens_with(&dir, &[1], &all[..1]);
}
