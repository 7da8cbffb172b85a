//! Values that no writer would store, behind good checksums, and numbers at the top of their range.

use std::fs;
use std::path::Path;

use pagewal::sim::SimDisk;
use pagewal::vfs::Dir;
use pagewal::{ErrorKind, Lsn, offline};

use crate::support::*;

/// Sets 64-bit fields, given by offset, in both copies of the control block.
fn forge_control(dir: &Path, fields: &[(usize, u64)]) {
    let mut file = fs::read(dir.join("control")).unwrap();
    for copy in [0, 64 * KIB] {
        let block = &mut file[copy..][..4 * KIB];
        for &(offset, value) in fields {
            block[offset..][..8].copy_from_slice(&value.to_le_bytes());
        }
        let checksum = crc_fast::crc32_iscsi(&block[12..]);
        block[8..12].copy_from_slice(&checksum.to_le_bytes());
    }
    fs::write(dir.join("control"), file).unwrap();
}

#[test]
fn a_file_numbered_past_the_last_lsn_does_not_stop_an_open() {
    let (dir, options) = (temp_dir(), small().segment_size(2 << 20));
    options.open(&dir).unwrap().commit(b"record").unwrap();
    // The first could be a segment of a log with smaller ones, the second of no log.
    let paths = ["00000fffffffffff.wal", "ffffffffffffffff.wal"].map(|name| dir.path().join(name));
    paths.iter().for_each(|path| fs::write(path, "stray").unwrap());
    assert_replays(&options.open(&dir).unwrap(), &[b"record"]);
    assert_eq!(fs::read(&paths[1]).unwrap(), b"stray");
}

#[test]
fn a_log_that_reaches_the_last_lsn_is_full_and_still_opens() {
    let (dir, wal) = new_log();
    wal.close().unwrap();
    let start = (1 << 60) - SEGMENT as u64;
    let last = start / SEGMENT as u64;
    forge_control(dir.path(), &[(56, start), (72, start), (80, last), (88, last - 1), (96, start)]);
    let wal = small().open(&dir).unwrap();
    wal.commit(b"record").unwrap();
    assert_fails(wal.append(&[0; SEGMENT]), ErrorKind::Full, &["used up its LSNs"]);
    wal.close().unwrap();
    assert_replays(&small().open(&dir).unwrap(), &[b"record"]);
}

#[test]
fn a_control_file_near_its_last_sequence_number_is_refused_unchanged() {
    let (dir, wal) = new_log();
    wal.close().unwrap();
    forge_control(dir.path(), &[(32, i64::MAX as u64 - 1)]);
    let before = Snapshot::of(&dir);
    assert_fails(small().open(&dir), ErrorKind::Unsupported, &["used up"]);
    before.assert_unchanged(&dir);
}

/// Adds to a 32-bit field of the record header at `lsn`, in the first segment.
fn forge_header(disk: &SimDisk, lsn: Lsn, offset: usize, amount: u32) {
    const FILE: &str = "log/0000000000000001.wal";
    let (mut file, lsn) = (disk.read_file(FILE).unwrap(), u64::from(lsn));
    let log_id = file[16..24].to_vec();
    let header = &mut file[PAGE + lsn as usize - SEGMENT..][..HEADER];
    let field = header[offset..].first_chunk_mut().unwrap();
    *field = (u32::from_le_bytes(*field) + amount).to_le_bytes();
    let checksum =
        crc_fast::crc32_iscsi(&[&log_id, &lsn.to_le_bytes()[..], &header[..20]].concat());
    header[20..].copy_from_slice(&checksum.to_le_bytes());
    disk.write_file(FILE, &file).unwrap();
}

#[test]
fn a_claim_inside_a_record_does_not_cut_the_log_there() {
    let disk = SimDisk::new(0);
    let options = small().vfs(disk.clone());
    let wal = options.open("log").unwrap();
    wal.commit(b"first").unwrap();
    let second = wal.commit(b"second").unwrap().lsn;
    disk.kill();
    drop(wal);
    disk.restart();
    forge_header(&disk, second, 12, 1);
    assert_replays(&options.open("log").unwrap(), &["first", "second"]);
}

#[test]
fn a_wrong_length_hides_no_later_epoch_from_repair() {
    let disk = SimDisk::new(0);
    let options = small().vfs(disk.clone());
    let wal = options.open("log").unwrap();
    let [first, second] = [(); 2].map(|()| wal.commit(b"record").unwrap().lsn);
    drop(wal);
    forge_header(&disk, first, 0, 1000);
    forge_header(&disk, second, 8, 1);
    offline::repair(Dir::on(disk, "log")).unwrap().apply().unwrap();
    assert_replays(&options.open("log").unwrap(), NOTHING);
}
