//! Logs of format 2, in `tests/golden`. Every release must open them whole, so a directory there is
//! never changed or removed. Their keys are those of `testkit::keys`.
//!
//! `cargo test --all-features --test features -- --ignored absent_golden_logs` writes those that are
//! missing, there or in `PAGEWAL_GOLDEN_DIR`.

use std::time::{Duration, SystemTime};

use pagewal::sim::SimDisk;
use pagewal::{Compression, Options, Wal, inspect, offline};
use testkit::fixtures::{copy_golden, golden, write_golden};
use testkit::keys::keys;

use crate::support::*;
use crate::{commit, lz4, sealed, zstd};

const STEP: Duration = Duration::from_millis(10);
/// 2026-03-01T12:00:00Z.
const NOON: Duration = Duration::from_secs(1_772_366_400);

struct Golden {
    name: &'static str,
    /// Gives the directory that it wrote.
    write: fn(&SimDisk) -> &'static str,
    features: &'static [&'static str],
    key_ids: &'static [u32],
    /// How many times it holds [`batches`].
    rounds: usize,
    note: &'static [u8],
}

const ALL_THREE: &[&str] = &["lz4", "encryption", "times"];

#[rustfmt::skip]
const ALL: [Golden; 6] = [
    Golden { name: "v2-lz4", write: write_lz4, features: &["lz4"], key_ids: &[], rounds: 1, note: b"" },
    Golden { name: "v2-zstd", write: write_zstd, features: &["zstd", "times"], key_ids: &[], rounds: 1, note: b"" },
    Golden { name: "v2-torn", write: write_torn, features: &["encryption"], key_ids: &[1], rounds: 1, note: b"" },
    Golden { name: "v2-rotated", write: write_rotated, features: ALL_THREE, key_ids: &[1, 2], rounds: 3, note: b"snapshot 7" },
    Golden { name: "v2-backup", write: write_backup, features: ALL_THREE, key_ids: &[1, 2], rounds: 3, note: b"snapshot 7" },
    Golden { name: "v2-archive", write: write_archive, features: ALL_THREE, key_ids: &[1, 2], rounds: 3, note: b"" },
];

/// With no randomness, since another release of a generator may give other bytes.
fn batches() -> [Vec<Vec<u8>>; 4] {
    let record = |len: usize| Vec::from_iter((0..len).map(|at| (at % 23 * (len % 11 + 1)) as u8));
    [vec![0], vec![5, 0, 200], (0..260).map(|at| at % 3).collect(), vec![3000]]
        .map(|lens| lens.into_iter().map(record).collect())
}

fn fill(disk: &SimDisk, options: Options) -> Wal {
    let wal = options.vfs(disk.clone()).page_size(4 * KIB).open("log").unwrap();
    for batch in batches() {
        commit(&wal, batch);
        disk.advance(STEP);
    }
    wal
}

fn write_lz4(disk: &SimDisk) -> &'static str {
    fill(disk, lz4().pad_flushes(true));
    "log"
}

fn write_zstd(disk: &SimDisk) -> &'static str {
    fill(disk, zstd().record_times(STEP));
    "log"
}

fn write_torn(disk: &SimDisk) -> &'static str {
    let wal = fill(disk, sealed(&[1]));
    let torn = wal.append(b"never flushed").unwrap();
    wal.write_out(torn.lsn).unwrap();
    disk.kill();
    drop(wal);
    disk.restart();
    let path = "log/0000000000000001.wal";
    let mut file = disk.read_file(path).unwrap();
    file[4 * KIB + u64::from(torn.end) as usize % SEGMENT - 16..][..16].fill(0);
    disk.write_file(path, &file).unwrap();
    "log"
}

/// Plain, then encrypted, and then with a second key, compression and times.
fn rotated(disk: &SimDisk) -> Wal {
    fill(disk, small());
    fill(disk, sealed(&[1]).encrypt_existing(true));
    let wal = fill(disk, sealed(&[1, 2]).compression(Compression::Lz4).record_times(STEP));
    wal.checkpoint_with(wal.first_lsn(), b"snapshot 7").unwrap();
    wal
}

fn write_rotated(disk: &SimDisk) -> &'static str {
    rotated(disk);
    "log"
}

fn write_backup(disk: &SimDisk) -> &'static str {
    rotated(disk).backup("backup").unwrap();
    "backup"
}

fn write_archive(disk: &SimDisk) -> &'static str {
    let wal = rotated(disk);
    let mut finished = wal.finished_segments(wal.first_lsn()).unwrap();
    wal.switch_segment().unwrap();
    while let Some(segment) = finished.next_segment().unwrap() {
        segment.copy_to("archive").unwrap();
    }
    "archive"
}

#[test]
#[ignore = "writes into the source tree"]
fn absent_golden_logs_are_written() {
    for (seed, golden) in (0..).zip(ALL) {
        write_golden(golden.name, seed, |disk| {
            disk.set_time(SystemTime::UNIX_EPOCH + NOON);
            (golden.write)(disk)
        });
    }
}

#[test]
fn each_golden_log_opens_whole_and_takes_more() {
    for Golden { name, features, key_ids, rounds, note, .. } in ALL {
        let (source, mut dir) = (golden(name), temp_dir());
        let log = inspect::open(&source).unwrap();
        assert_eq!((&*log.features(), &*log.key_ids()), (features, key_ids), "{name}");
        let noon = SystemTime::UNIX_EPOCH + NOON;
        let is_at_noon = log.time_span().unwrap().is_some_and(|span| {
            noon <= *span.start() && span.start() < span.end() && *span.end() < noon + 100 * STEP
        });
        assert_eq!(is_at_noon, features.contains(&"times"), "{name}");
        if log.status() == inspect::Status::Archive {
            offline::restore(&source, &dir, None).unwrap();
        } else {
            dir = copy_golden(name);
        }
        let options = if key_ids.is_empty() { small() } else { small().encryption(keys(key_ids)) };
        let wal = options.open(&dir).unwrap();
        assert_eq!(wal.last_checkpoint().note, note, "{name}");
        assert_eq!(wal.recovery().dropped_records, u64::from(name == "v2-torn"), "{name}");
        wal.commit(b"more").unwrap();
        drop(wal);
        let mut expected = vec![batches().concat(); rounds].concat();
        expected.push(b"more".to_vec());
        assert_replays(&options.open(&dir).unwrap(), &expected);
    }
}
