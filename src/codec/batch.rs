//! Several records that are appended, made durable and recovered as one.

use std::fmt;

use super::frames::Frames;
use super::plain::{Encoded, Sink};
use crate::format::crc;
use crate::format::record::{HEADER_BYTES, MAX_PAYLOAD, Tag};
use crate::lsn::Lsn;

/// Records to append all or nothing, with [`Wal::append_batch`](crate::Wal::append_batch).
///
/// A batch is reusable: [`clear`](Self::clear) keeps its memory.
#[derive(Clone, Default)]
pub struct Batch {
    pub(super) payloads: Vec<u8>,
    /// Each record's length and checksum.
    records: Vec<(u32, u32)>,
    /// Set instead of taking a record that passes a limit, so that appending refuses the whole.
    pub(super) overflowed: bool,
    /// What it was last encoded as; empty if that was as plain records.
    pub(super) frames: Frames,
    pub(crate) uses_reserve: bool,
    pub(crate) appended_at: Option<Lsn>,
}

impl Batch {
    /// The most bytes that a batch's records, or a single record, can hold: 1 GiB.
    pub const MAX_BYTES: usize = MAX_PAYLOAD;

    /// The most records that a batch can hold.
    pub const MAX_RECORDS: usize = 1 << 24;

    /// An empty batch. It allocates nothing.
    pub fn new() -> Batch {
        Batch::default()
    }

    /// Copies in one record, which may be empty.
    ///
    /// If that passes [`MAX_BYTES`](Self::MAX_BYTES) or [`MAX_RECORDS`](Self::MAX_RECORDS), the
    /// batch is refused as [`TooLarge`](crate::ErrorKind::TooLarge) until it is cleared.
    pub fn push(&mut self, data: &[u8]) {
        self.push_after(&[], data);
    }

    /// Copies in one record that is `front` and then `data`.
    #[inline]
    pub(crate) fn push_after(&mut self, front: &[u8], data: &[u8]) {
        let (start, len) = (self.payloads.len(), front.len().saturating_add(data.len()));
        self.appended_at = None;
        self.overflowed |=
            len > Batch::MAX_BYTES - start || self.records.len() == Batch::MAX_RECORDS;
        if !self.overflowed {
            self.payloads.reserve(len);
            self.payloads.extend_from_slice(front);
            self.payloads.extend_from_slice(data);
            self.records.push((len as u32, crc::of(&self.payloads[start..])));
        }
    }

    /// Lets it take the space that [`Options::reserve`](crate::Options::reserve) keeps from other
    /// appends, until it is cleared.
    pub fn use_reserve(&mut self) {
        self.uses_reserve = true;
    }

    /// Removes all records.
    pub fn clear(&mut self) {
        self.payloads.clear();
        self.records.clear();
        (self.overflowed, self.uses_reserve) = (false, false);
        self.appended_at = None;
    }

    /// How many records it holds.
    pub fn len(&self) -> usize {
        self.records.len()
    }

    /// Whether nothing has been pushed.
    pub fn is_empty(&self) -> bool {
        self.records.is_empty() && !self.overflowed
    }

    /// Each record's LSN, in order. Gives nothing unless the batch has been appended as it is now.
    pub fn lsns(&self) -> impl Iterator<Item = Lsn> + '_ {
        let plain = self.lengths().map(|len| HEADER_BYTES + len as u64);
        let mut framed = self.frames.steps();
        plain.scan(self.appended_at, move |next, plain| {
            next.replace((*next)?.plus(framed.next().unwrap_or(plain)))
        })
    }

    pub(super) fn lengths(&self) -> impl Iterator<Item = usize> + Clone {
        self.records.iter().map(|&(len, _)| len as usize)
    }

    /// What it takes in the log as plain records.
    pub(crate) fn plain_size(&self) -> u64 {
        self.payloads.len() as u64 + HEADER_BYTES * self.len() as u64
    }

    /// What it takes in the log, as it was last encoded.
    #[inline]
    pub(crate) fn stored_size(&self) -> u64 {
        match self.frames.size() {
            0 => self.plain_size(),
            size => size,
        }
    }

    /// Each record with its checksum.
    pub(crate) fn records(&self) -> impl Iterator<Item = (&[u8], u32)> {
        self.records.iter().scan(&self.payloads[..], |rest, &(len, crc)| {
            Some((rest.split_off(..len as usize)?, crc))
        })
    }
}

impl Encoded for &Batch {
    fn size(&self) -> u64 {
        self.plain_size()
    }

    #[inline]
    fn write(self, sink: &mut impl Sink) -> u64 {
        for (index, (data, crc)) in self.records().enumerate() {
            sink.header(data.len(), Tag::data(index == 0, index + 1 == self.len()), crc);
            sink.put(data);
        }
        self.len() as u64
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (records, bytes) = (self.len(), self.payloads.len());
        f.debug_struct("Batch").field("records", &records).field("bytes", &bytes).finish()
    }
}
