//! The format as `docs/format.md` gives it, sharing no code with the log: enough to decode a log
//! and to forge one.

use std::ops::Range;

use crate::rig::{CONTROL, Files, Rig, segment};
use crate::support::Entry;

pub const SEALED: usize = 4096;
pub const COPIES: [usize; 2] = [0, 65_536];
pub const NO_CLAIM: u64 = 0xffff_ffff;

/// An integer's offset and size.
#[derive(Clone, Copy, Debug)]
pub struct Field(pub usize, pub usize);

impl Field {
    pub fn get(self, bytes: &[u8]) -> u64 {
        bytes[self.0..][..self.1].iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
    }

    pub fn set(self, bytes: &mut [u8], value: u64) {
        bytes[self.0..][..self.1].copy_from_slice(&value.to_le_bytes()[..self.1]);
    }
}

pub mod sealed {
    use super::Field;
    pub const MAGIC: Field = Field(0, 8);
    pub const CHECKSUM: Field = Field(8, 4);
    pub const VERSION: Field = Field(12, 4);
    pub const LOG_ID: Field = Field(16, 8);
    pub const PAGE_SIZE: Field = Field(24, 4);
    pub const SEGMENT_SIZE: Field = Field(28, 4);
}

pub mod control {
    use super::Field;
    pub const SEQUENCE: Field = Field(32, 8);
    pub const HISTORY: Field = Field(40, 8);
    pub const STATE: Field = Field(48, 4);
    pub const EPOCH: Field = Field(52, 4);
    pub const EPOCH_START: Field = Field(56, 8);
    pub const PAD_UNIT: Field = Field(64, 8);
    pub const MARK: Field = Field(72, 8);
    pub const OLDEST: Field = Field(80, 8);
    pub const HIGHEST: Field = Field(88, 8);
    pub const CHECKPOINT: Field = Field(96, 8);
    pub const NOTE_LENGTH: Field = Field(104, 4);
    pub const SLOT_COUNT: Field = Field(108, 4);
    pub const SLOT_LSN: Field = Field(368, 8);
    pub const SLOT_NAME_LENGTH: Field = Field(376, 4);
    pub const SLOT_NAME: Field = Field(380, 8);
}

pub mod header {
    use super::Field;
    pub const NUMBER: Field = Field(32, 8);
    pub const FLAGS: Field = Field(40, 4);
    pub const STAMP_EPOCH: Field = Field(44, 4);
    pub const STAMP_FIRST: Field = Field(56, 8);
}

pub mod record {
    use super::Field;
    pub const LENGTH: Field = Field(0, 4);
    pub const TAG: Field = Field(4, 4);
    pub const EPOCH: Field = Field(8, 4);
    pub const LAG: Field = Field(12, 4);
    pub const PAYLOAD_CHECKSUM: Field = Field(16, 4);
    pub const HEADER_CHECKSUM: Field = Field(20, 4);

    pub const ALONE: u64 = 0x001;
    pub const FIRST: u64 = 0x101;
    pub const MIDDLE: u64 = 0x301;
    pub const LAST: u64 = 0x201;
    pub const PADDING: u64 = 0x002;
}

/// Values for some fields of one block or header.
pub type Changes<'a> = &'a [(Field, u64)];

pub fn crc32c(bytes: &[u8]) -> u64 {
    let shift = |crc: u32, _| crc >> 1 ^ ((crc & 1) * 0x82f6_3b78);
    (!bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift))).into()
}

fn header_checksum(log_id: u64, lsn: u64, header: &[u8]) -> u64 {
    crc32c(&[&log_id.to_le_bytes(), &lsn.to_le_bytes(), &header[..20]].concat())
}

fn reseal(block: &mut [u8], changes: Changes<'_>) {
    changes.iter().for_each(|&(field, value)| field.set(block, value));
    let checksum = crc32c(&block[12..SEALED]);
    sealed::CHECKSUM.set(block, checksum);
}

fn unseal<'a>(bytes: &'a [u8], magic: &[u8; 8]) -> &'a [u8] {
    assert_eq!(&bytes[..8], magic);
    assert_eq!(sealed::CHECKSUM.get(bytes), crc32c(&bytes[12..SEALED]));
    assert_eq!(sealed::VERSION.get(bytes), 1);
    &bytes[..SEALED]
}

/// The bytes of the stream in `range`, from segments that match `control`.
fn stream(files: &Files, control: &[u8], range: Range<u64>) -> Vec<u8> {
    let (page, size) = (sealed::PAGE_SIZE.get(control), sealed::SEGMENT_SIZE.get(control));
    let mut stream = Vec::new();
    for number in range.start / size..range.end.div_ceil(size) {
        let file = &files[&segment(number as usize)];
        let block = unseal(file, b"pagewalS");
        assert_eq!((&block[16..32], header::NUMBER.get(block)), (&control[16..32], number));
        assert_eq!(file.len() as u64, page + size);
        stream.extend(&file[page as usize..]);
    }
    stream[(range.start % size) as usize..][..(range.end - range.start) as usize].to_vec()
}

/// The records of an undamaged log from its checkpoint to its mark. It panics at any broken rule.
pub fn decode(files: &Files) -> Vec<Entry> {
    let copies = COPIES.map(|offset| unseal(&files[CONTROL][offset..], b"pagewalC"));
    let newest = copies.into_iter().max_by_key(|copy| control::SEQUENCE.get(copy)).unwrap();
    let (mut lsn, mark) = (control::CHECKPOINT.get(newest), control::MARK.get(newest));
    let stream = stream(files, newest, lsn..mark);
    let (mut rest, mut entries, mut in_batch, mut lowest_epoch) = (&*stream, Vec::new(), false, 1);
    while lsn < mark {
        let (head, tail) = rest.split_at(24);
        let checksum = header_checksum(sealed::LOG_ID.get(newest), lsn, head);
        assert_eq!(record::HEADER_CHECKSUM.get(head), checksum, "at {lsn}");
        let (data, tail) = tail.split_at(record::LENGTH.get(head) as usize);
        assert_eq!(record::PAYLOAD_CHECKSUM.get(head), crc32c(data), "at {lsn}");

        if lsn >= control::EPOCH_START.get(newest) {
            lowest_epoch = control::EPOCH.get(newest);
        }
        assert!((lowest_epoch..=control::EPOCH.get(newest)).contains(&record::EPOCH.get(head)));
        lowest_epoch = record::EPOCH.get(head);

        let (tag, end) = (record::TAG.get(head), lsn + 24 + data.len() as u64);
        assert_eq!(in_batch, matches!(tag, record::MIDDLE | record::LAST), "at {lsn}");
        in_batch = matches!(tag, record::FIRST | record::MIDDLE);
        if tag == record::PADDING {
            assert!(data.iter().all(|&byte| byte == 0), "at {lsn}");
        } else {
            assert_eq!(tag & !0x300, 1, "at {lsn}");
            let (ends_batch, data) = (!in_batch, data.to_vec());
            entries.push(Entry { lsn: lsn.into(), end: end.into(), ends_batch, data });
        }
        (lsn, rest) = (end, tail);
    }
    entries
}

impl Rig {
    /// A field of the first control copy.
    pub fn control(&self, field: Field) -> u64 {
        field.get(&self.read(CONTROL))
    }

    pub fn forge_copy(&self, offset: usize, changes: Changes<'_>) {
        self.edit(CONTROL, |file| reseal(&mut file[offset..], changes));
    }

    pub fn forge_control(&self, changes: Changes<'_>) {
        COPIES.into_iter().for_each(|offset| self.forge_copy(offset, changes));
    }

    pub fn forge_segment(&self, number: usize, changes: Changes<'_>) {
        self.edit(&segment(number), |file| reseal(file, changes));
    }

    /// Plants a record with right checksums. But for `changes` it stands alone, is of the current
    /// epoch and claims nothing.
    pub fn forge_record(&self, lsn: pagewal::Lsn, data: &[u8], changes: Changes<'_>) -> Entry {
        let mut bytes = [&[0; 24], data].concat();
        let usual = [
            (record::LENGTH, data.len() as u64),
            (record::TAG, record::ALONE),
            (record::EPOCH, self.control(control::EPOCH)),
            (record::LAG, NO_CLAIM),
            (record::PAYLOAD_CHECKSUM, crc32c(data)),
        ];
        usual.iter().chain(changes).for_each(|&(field, value)| field.set(&mut bytes, value));
        let checksum = header_checksum(self.control(sealed::LOG_ID), lsn.into(), &bytes);
        record::HEADER_CHECKSUM.set(&mut bytes, checksum);
        self.put(lsn, &bytes);
        let end = (u64::from(lsn) + bytes.len() as u64).into();
        Entry { lsn, end, ends_batch: record::TAG.get(&bytes) & 0x100 == 0, data: data.to_vec() }
    }
}
