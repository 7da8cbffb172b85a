//! Frames and extensions whose checksums pass, but which are not what a writer made.

use pagewal::{ErrorKind, Lsn, Options, inspect, offline};
use tempfile::TempDir;
use testkit::fixtures::crashed_copy;
use testkit::keys::keys;

use crate::forge::{self, DATA_SIZE, EXTENSIONS, KEY_ID, SALT, TAG, get, set};
use crate::support::*;
use crate::{commit, lz4, sealed, zstd};

/// A log with `records` as its second batch, whose first frame has been changed.
fn forged(
    options: &Options,
    records: &[Vec<u8>],
    change: impl FnOnce(&mut [u8]),
) -> (TempDir, Lsn) {
    let dir = temp_dir();
    let wal = options.open(&dir).unwrap();
    wal.commit(b"first").unwrap();
    let lsn = commit(&wal, records)[0].lsn;
    drop(wal);
    forge::record(&dir, lsn, change);
    (dir, lsn)
}

/// Each way of reading stops at `lsn`, after the first record.
#[track_caller]
fn assert_damaged(options: &Options, (dir, lsn): &(TempDir, Lsn)) {
    let wal = options.open(dir).unwrap();
    let (mut reader, mut log) = (wal.replay().unwrap(), inspect::open(dir).unwrap());
    assert_eq!(reader.next_record().unwrap().unwrap().data(), b"first");
    if !log.key_ids().is_empty() {
        log.unlock(keys(&[1])).unwrap();
    }
    let outcomes = [
        reader.next_record().map(drop),
        reader.next_record().map(drop),
        wal.read_at(*lsn, &mut Vec::new()).map(drop),
        wal.read_many(&[*lsn, shifted(*lsn, 1)], |_, _| panic!("a forged record")),
        log.verify(|_, _| {}).map(drop),
    ];
    for outcome in outcomes {
        assert_eq!(assert_fails(outcome, ErrorKind::Damaged, &[]).lsn(), Some(*lsn));
    }
}

#[test]
fn a_frame_that_lies_about_its_size_is_damage() {
    let batches =
        [vec![wordy(0, 9000)], vec![wordy(0, 4500); 2], vec![payload(0, 9), payload(1, 9)]];
    for options in [lz4(), zstd(), sealed(&[1])] {
        for records in &batches {
            let size = records.concat().len() as u32;
            for lie in [0, size - 1, size + 1, 65_536, 1 << 30, (1 << 30) + 1, u32::MAX] {
                assert_damaged(&options, &forged(&options, records, |it| set(it, DATA_SIZE, lie)));
            }
        }
    }
}

#[test]
fn a_frame_that_lies_about_its_count_is_damage_and_a_repair_drops_it() {
    for options in [lz4(), zstd()] {
        for records in [vec![wordy(0, 900); 3], vec![vec![0xff; 2]; 3]] {
            for count in [1, 2, 4, 256] {
                let log = forged(&options, &records, |frame| frame[TAG + 2] = (count - 1) as u8);
                assert_damaged(&options, &log);
                offline::repair(&log.0).unwrap().apply().unwrap();
                assert_replays(&options.open(&log.0).unwrap(), &[b"first"]);
            }
        }
    }
}

#[test]
fn any_change_to_a_sealed_frame_is_damage() {
    let (options, records) = (sealed(&[1]), [payload(0, 20), payload(1, 20)]);
    let (lag, count, body) = (12, TAG + 2, SALT + 16);
    for at in [lag, count, DATA_SIZE, KEY_ID, SALT, body, body + 30, body + 41 + 15] {
        assert_damaged(&options, &forged(&options, &records, |frame| frame[at] ^= 1));
    }
}

#[test]
fn a_plain_record_in_an_encrypted_log_is_damage_and_never_a_torn_tail() {
    let options = sealed(&[1]);
    let as_data = |frame: &mut [u8]| set(frame, TAG, 1);
    let unsealed = |frame: &mut [u8]| set(frame, TAG, get(frame, TAG) & !(1 << 12));
    for change in [as_data, unsealed] {
        let log = forged(&options, &[payload(0, 20)], change);
        assert_damaged(&options, &log);
        assert_fails(inspect::verify(&log.0), ErrorKind::Damaged, &["not encrypted"]);

        let dir = temp_dir();
        let wal = options.open(&dir).unwrap();
        let lsn = wal.commit(b"the last").unwrap().lsn;
        let crashed = crashed_copy(&dir);
        forge::record(&crashed, lsn, change);
        let read = options.open(&crashed).and_then(|wal| wal.replay()?.next_record().map(drop));
        assert_fails(read, ErrorKind::Damaged, &["not encrypted"]);
    }
}

#[test]
fn a_sealed_frame_does_not_pass_at_another_place() {
    let (dir, options) = (temp_dir(), sealed(&[1]));
    let wal = options.open(&dir).unwrap();
    let [first, second] = [b"first", b"other"].map(|record| wal.commit(record).unwrap().lsn);
    drop(wal);
    let copy = forge::bytes_at(&dir, first);
    forge::record(&dir, second, |frame| frame.copy_from_slice(&copy[..frame.len()]));
    assert_damaged(&options, &(dir, second));
}

#[test]
fn a_sealed_batch_cannot_lose_its_last_frame_unnoticed() {
    let (dir, options) = (temp_dir(), sealed(&[1]));
    let last = commit(&options.open(&dir).unwrap(), vec![[1]; 257])[256].lsn;
    forge::record(&dir, last, |frame| set(frame, TAG, 2));
    let wal = options.open(&dir).unwrap();
    let mut reader = wal.replay().unwrap();
    (0..256).for_each(|_| assert!(!reader.next_record().unwrap().unwrap().ends_batch()));
    assert_fails(reader.next_record(), ErrorKind::Damaged, &["sealed batch"]);
}

#[test]
fn a_changed_note_or_key_table_keeps_the_log_shut() {
    let (checkpoint, note, plain_until) = (96, 112, EXTENSIONS + 4);
    for (at, kind) in [
        (note, ErrorKind::Damaged),
        (checkpoint, ErrorKind::Damaged),
        (plain_until + 3, ErrorKind::WrongKey),
        (EXTENSIONS + 2, ErrorKind::Damaged),
    ] {
        let dir = temp_dir();
        let wal = sealed(&[1]).open(&dir).unwrap();
        wal.checkpoint_with(wal.commit(b"record").unwrap().lsn, b"note").unwrap();
        drop(wal);
        forge::control(&dir, |block| block[at] ^= 1);
        let before = Snapshot::of(&dir);
        assert_fails(sealed(&[1]).open(&dir), kind, &[]);
        before.assert_unchanged(&dir);
    }
}
