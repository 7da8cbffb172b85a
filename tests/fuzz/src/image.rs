//! A log's files as plain bytes, addressed and checksummed as `docs/format.md` says.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use pagewal::sim::SimDisk;
use pagewal::vfs::Vfs;

pub const DIR: &str = "log";
pub const CONTROL: &str = "control";
pub const COPIES: [usize; 2] = [0, 65_536];
pub const BLOCK: usize = 4096;
pub const PAGE: u64 = 4096;
pub const SEGMENT: u64 = 64 << 10;
pub const HEADER: usize = 24;

pub fn segment_name(number: u64) -> String {
    format!("{number:016x}.wal")
}

pub fn segment_number(name: &str) -> Option<u64> {
    u64::from_str_radix(name.strip_suffix(".wal")?, 16).ok()
}

pub fn integer(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    crc_fast::crc32_iscsi(bytes).to_le_bytes()
}

#[derive(Clone)]
pub struct Image {
    pub files: BTreeMap<String, Vec<u8>>,
    /// How many segments the whole log has been moved up by. The methods below take the LSNs from
    /// before the move.
    pub moved: u64,
}

impl Image {
    pub fn of(disk: &SimDisk) -> Image {
        let names = disk.list(Path::new(DIR)).unwrap().into_iter();
        let files = names.map(|name| {
            let content = disk.read_file(Path::new(DIR).join(&name)).unwrap();
            (name.into_string().unwrap(), content)
        });
        Image { files: files.collect(), moved: 0 }
    }

    pub fn to_disk(&self) -> SimDisk {
        let disk = SimDisk::new(0);
        disk.create_dir(Path::new(DIR)).unwrap();
        for (name, content) in &self.files {
            disk.write_file(Path::new(DIR).join(name), content).unwrap();
        }
        disk
    }

    /// As much of the range as the file has.
    pub fn bytes(&mut self, name: &str, offset: usize, len: usize) -> &mut [u8] {
        let rest = self.files.get_mut(name).and_then(|file| file.get_mut(offset..));
        let rest = rest.unwrap_or_default();
        let len = len.min(rest.len());
        &mut rest[..len]
    }

    /// As much of the stream from `lsn` as one file has, up to `len` bytes.
    fn piece(&mut self, lsn: u64, len: usize) -> &mut [u8] {
        let name = segment_name(lsn / SEGMENT + self.moved);
        let len = len.min((SEGMENT - lsn % SEGMENT) as usize);
        self.bytes(&name, (PAGE + lsn % SEGMENT) as usize, len)
    }

    pub fn read(&mut self, lsn: u64, len: usize) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        while bytes.len() < len {
            match self.piece(lsn + bytes.len() as u64, len - bytes.len()) {
                [] => return None,
                piece => bytes.extend_from_slice(piece),
            }
        }
        Some(bytes)
    }

    /// Overwrites a range that [`read`](Self::read) has given.
    pub fn write(&mut self, lsn: u64, bytes: &[u8]) {
        let piece = self.piece(lsn, bytes.len());
        let (now, rest) = bytes.split_at(piece.len());
        piece.copy_from_slice(now);
        if !rest.is_empty() {
            self.write(lsn + now.len() as u64, rest);
        }
    }

    /// Repairs every sealed block, and the records at `starts` and wherever their lengths lead.
    pub fn repair_checksums(&mut self, starts: &BTreeSet<u64>, payloads_too: bool) {
        for file in self.files.values_mut() {
            for offset in COPIES {
                let block = file.get_mut(offset..offset + BLOCK);
                if let Some(block) = block.filter(|block| block.starts_with(b"pagewal")) {
                    let sum = checksum(&block[12..]);
                    block[8..12].copy_from_slice(&sum);
                }
            }
        }
        let log_id = self.bytes(CONTROL, 16, 8).to_vec();
        let mut starts = starts.clone();
        while let Some(lsn) = starts.pop_first() {
            let header = self.read(lsn, HEADER);
            let Some(mut header) = header.filter(|header| header[8..12] != [0; 4]) else {
                continue;
            };
            let (payload_start, len) = (lsn + HEADER as u64, integer(&header[..4]));
            if payloads_too && let Some(payload) = self.read(payload_start, len as usize) {
                header[16..20].copy_from_slice(&checksum(&payload));
                starts = starts.split_off(&(payload_start + len));
                starts.insert(payload_start + len);
            }
            let moved_lsn = lsn.wrapping_add(self.moved * SEGMENT).to_le_bytes();
            let sum = checksum(&[&log_id, &moved_lsn[..], &header[..20]].concat());
            header[20..].copy_from_slice(&sum);
            self.write(lsn, &header);
        }
    }
}
