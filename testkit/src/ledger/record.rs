//! Records that say who wrote them, and whose every byte follows from that.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::support::{HEADER, payload, wordy};

pub const BLOCK: usize = 4096;
pub const MIN_LEN: usize = 14;

/// A record's name, which is never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Id {
    /// Random, and new with each open.
    pub run: u64,
    pub thread: u8,
    /// Counts that thread's records, from zero.
    pub number: u32,
}

impl Id {
    pub fn payload(self, len: usize, ends_batch: bool) -> Vec<u8> {
        let mut bytes = self.run.to_le_bytes().to_vec();
        bytes.extend(self.number.to_le_bytes());
        bytes.extend([self.thread, ends_batch.into()]);
        let mut hasher = DefaultHasher::new();
        (&bytes, len).hash(&mut hasher);
        // Every third can be compressed.
        let fill = if self.number % 3 == 2 { wordy } else { payload };
        bytes.extend(fill(hasher.finish(), len - MIN_LEN));
        bytes
    }

    /// Panics unless the record is byte for byte one that [`payload`](Self::payload) makes.
    pub fn of(record: &pagewal::Record<'_>) -> Id {
        let (data, lsn) = (record.data(), record.lsn());
        assert!(data.len() >= MIN_LEN, "the record at {lsn} is shorter than any appended");
        let id = Id {
            run: u64::from_le_bytes(data[..8].try_into().unwrap()),
            number: u32::from_le_bytes(data[8..12].try_into().unwrap()),
            thread: data[12],
        };
        let expected = id.payload(data.len(), record.ends_batch());
        assert!(data == expected, "the record at {lsn} was never appended");
        id
    }
}

/// The length of a record that takes `size` bytes of the log.
pub fn len_for_size(size: usize) -> usize {
    size - HEADER
}

/// The length of a record that starts at `lsn` and ends on a block boundary.
///
/// A flush zeroes the rest of its last block, so only there can a stale record follow it.
pub fn len_to_boundary(lsn: pagewal::Lsn) -> usize {
    let offset = (u64::from(lsn) % BLOCK as u64) as usize;
    len_for_size((offset + HEADER + MIN_LEN).next_multiple_of(BLOCK) - offset)
}
