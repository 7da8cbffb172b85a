//! Changes a log's files and mends their checksums, by `docs/format.md` alone.

use std::fs;
use std::path::Path;

use crc_fast::crc32_iscsi as checksum;
use pagewal::Lsn;
use testkit::fixtures::segment_path;

use crate::support::*;

/// Offsets in a record.
pub const TAG: usize = 4;
pub const DATA_SIZE: usize = HEADER;
pub const KEY_ID: usize = HEADER + 4;
pub const SALT: usize = HEADER + 8;
/// Offsets in a control block or a segment's header.
pub const VERSION: usize = 12;
pub const REQUIRED: usize = 2800;
pub const OPTIONAL: usize = 2808;
pub const EXTENSIONS: usize = 2816;

pub fn get(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(*bytes[at..].first_chunk().unwrap())
}

pub fn set(bytes: &mut [u8], at: usize, value: u32) {
    bytes[at..][..4].copy_from_slice(&value.to_le_bytes());
}

/// The file that holds `lsn`, from there on.
pub fn bytes_at(dir: impl AsRef<Path>, lsn: Lsn) -> Vec<u8> {
    let (number, offset) = (u64::from(lsn) / SEGMENT as u64, u64::from(lsn) as usize % SEGMENT);
    fs::read(segment_path(dir, number)).unwrap().split_off(PAGE + offset)
}

/// Changes the record at `lsn`, header and payload, which lie in one segment.
pub fn record(dir: impl AsRef<Path>, lsn: Lsn, change: impl FnOnce(&mut [u8])) {
    let path = segment_path(dir, u64::from(lsn) / SEGMENT as u64);
    let mut file = fs::read(&path).unwrap();
    let (page, bytes) = file.split_at_mut(PAGE + u64::from(lsn) as usize % SEGMENT);
    let len = get(bytes, 0) as usize;
    change(&mut bytes[..HEADER + len]);
    set(bytes, 16, checksum(&bytes[HEADER..][..len]));
    set(
        bytes,
        20,
        checksum(&[&page[16..24], &u64::from(lsn).to_le_bytes(), &bytes[..20]].concat()),
    );
    fs::write(path, file).unwrap();
}

/// Changes both copies in the control file.
pub fn control(dir: impl AsRef<Path>, change: impl Fn(&mut [u8])) {
    let path = dir.as_ref().join("control");
    let mut file = fs::read(&path).unwrap();
    for offset in [0, 64 * KIB] {
        let block = &mut file[offset..][..4096];
        change(block);
        set(block, 8, checksum(&block[12..]));
    }
    fs::write(path, file).unwrap();
}
