//! The record header. Its checksum also covers the log's id and the record's own LSN, so no length
//! is trusted unchecked, and recycled or foreign bytes never pass.

use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};

use super::features::{Features, Required};
use super::{Flaw, Le32, Le64, Novelty, crc};
use crate::lsn::Lsn;

pub const HEADER_SIZE: usize = size_of::<Raw>();
pub const HEADER_BYTES: u64 = HEADER_SIZE as u64;
pub const EPOCH_OFFSET: usize = offset_of!(Raw, epoch);
pub const MAX_PAYLOAD: usize = 1 << 30;
pub const MAX_FRAME_RECORDS: usize = 256;
/// What a sealed frame adds to one record: its size, a key's id, a salt and a tag.
const MAX_FRAME_OVERHEAD: usize = 40;
pub const TIME_STAMP_SIZE: usize = 12;

const DATA: u32 = 1;
const PADDING: u32 = 2;
const FRAME: u32 = 3;
const TIME_STAMP: u32 = 4;
const KIND: u32 = 0xff;
/// Flags that place a record in its batch.
const NOT_LAST: u32 = 1 << 8;
const NOT_FIRST: u32 = 1 << 9;
/// A frame's fields.
const PACKING_SHIFT: u32 = 10;
const SEALED: u32 = 1 << 12;
const COUNT_SHIFT: u32 = 16;
const FRAME_FIELDS: u32 = NOT_LAST | NOT_FIRST | 3 << PACKING_SHIFT | SEALED | 0xff << COUNT_SHIFT;
const NO_CLAIM: u32 = u32::MAX;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Raw {
    len: Le32,
    /// The kind in the low byte, flags above it.
    tag: Le32,
    epoch: Le32,
    lag: Le32,
    payload_crc: Le32,
    header_crc: Le32,
}

/// What a record is, and where it stands in its batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag(u32);

/// How a frame's records are compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    None = 0,
    Lz4 = 1,
    Zstd = 2,
}

impl Packing {
    pub fn required(self) -> Required {
        [Required::NONE, Required::LZ4, Required::ZSTD][self as usize]
    }
}

impl Tag {
    pub const PADDING: Tag = Tag(PADDING);
    pub const TIME_STAMP: Tag = Tag(TIME_STAMP);

    #[inline]
    pub fn data(starts_batch: bool, ends_batch: bool) -> Tag {
        let flag = |unset, flag| if unset { 0 } else { flag };
        Tag(DATA | flag(starts_batch, NOT_FIRST) | flag(ends_batch, NOT_LAST))
    }

    /// A frame of `count` records, in the place that this data record has in its batch.
    pub fn into_frame(self, count: usize, packing: Packing, is_sealed: bool) -> Tag {
        debug_assert!(self.is_data() && (1..=MAX_FRAME_RECORDS).contains(&count));
        let fields = (count as u32 - 1) << COUNT_SHIFT | (packing as u32) << PACKING_SHIFT;
        Tag(self.0 & !KIND | FRAME | fields | if is_sealed { SEALED } else { 0 })
    }

    /// Whether it is a plain record of a caller's.
    #[inline]
    pub fn is_data(self) -> bool {
        self.0 & KIND == DATA
    }

    #[inline]
    pub fn is_frame(self) -> bool {
        self.0 & KIND == FRAME
    }

    /// How many of a caller's records it holds. Readers skip one that holds none.
    #[inline]
    pub fn records(self) -> u64 {
        if self.is_frame() { u64::from(self.0 >> COUNT_SHIFT) + 1 } else { self.is_data().into() }
    }

    pub fn packing(self) -> Packing {
        match self.0 >> PACKING_SHIFT & 3 {
            1 => Packing::Lz4,
            2 => Packing::Zstd,
            _ => Packing::None,
        }
    }

    pub fn is_sealed(self) -> bool {
        self.0 & SEALED != 0
    }

    /// Whether this release knows a record with this tag and length.
    #[inline(always)]
    fn is_known(self, len: usize) -> bool {
        if self.0 & !(NOT_LAST | NOT_FIRST) == DATA || self == Tag::PADDING {
            return len <= MAX_PAYLOAD;
        }
        let is_frame = self.0 & !FRAME_FIELDS == FRAME && self.0 >> PACKING_SHIFT & 3 != 3;
        is_frame && len <= MAX_PAYLOAD + MAX_FRAME_OVERHEAD
            || self == Tag::TIME_STAMP && len == TIME_STAMP_SIZE
    }

    #[inline]
    pub fn starts_batch(self) -> bool {
        self.0 & NOT_FIRST == 0
    }

    #[inline]
    pub fn ends_batch(self) -> bool {
        self.0 & NOT_LAST == 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub lsn: Lsn,
    pub len: u32,
    pub tag: Tag,
    pub epoch: u32,
    /// The log was durable up to here when the record was appended. Zero means that the record
    /// makes no such claim.
    pub claim: Lsn,
    pub payload_crc: u32,
    /// The header's own checksum, once it has been read. Encoding computes it anew.
    pub checksum: u32,
}

impl Header {
    #[inline]
    pub fn payload_start(&self) -> Lsn {
        self.lsn.plus(HEADER_BYTES)
    }

    #[inline]
    pub fn end(&self) -> Lsn {
        self.payload_start().plus(self.len.into())
    }

    /// Its stored bytes before the two checksums.
    pub fn front(&self) -> [u8; offset_of!(Raw, payload_crc)] {
        *bytemuck::bytes_of(&self.raw()).first_chunk().expect("a part of it")
    }

    #[inline(always)]
    fn raw(&self) -> Raw {
        // The claim is stored as its distance behind the record. If that lag does not fit, no claim
        // is stored: a clamped lag would call bytes durable that may not be.
        let lag = match self.claim {
            Lsn::ZERO => NO_CLAIM,
            claim => u32::try_from(self.lsn.since(claim)).unwrap_or(NO_CLAIM),
        };
        Raw {
            len: Le32::new(self.len),
            tag: Le32::new(self.tag.0),
            epoch: Le32::new(self.epoch),
            lag: Le32::new(lag),
            payload_crc: Le32::new(self.payload_crc),
            header_crc: Le32::zeroed(),
        }
    }
}

/// Encodes and checks the record headers of one log.
#[derive(Clone, Copy, Debug)]
pub struct HeaderFormat {
    id_crc: u32,
}

impl HeaderFormat {
    pub fn new(log_id: u64) -> HeaderFormat {
        HeaderFormat { id_crc: crc::of(&log_id.to_le_bytes()) }
    }

    #[inline(always)]
    fn checksum(self, lsn: Lsn, raw: &Raw) -> u32 {
        let mut covered = [0; 8 + offset_of!(Raw, header_crc)];
        covered[..8].copy_from_slice(&Le64::new(lsn).0);
        covered[8..].copy_from_slice(&bytemuck::bytes_of(raw)[..offset_of!(Raw, header_crc)]);
        crc::extend_by(self.id_crc, covered)
    }

    #[inline(always)]
    pub fn encode(self, header: &Header) -> [u8; HEADER_SIZE] {
        let mut raw = header.raw();
        raw.header_crc = Le32::new(self.checksum(header.lsn, &raw));
        bytemuck::cast(raw)
    }

    #[inline(always)]
    pub fn decode(self, lsn: Lsn, bytes: &[u8; HEADER_SIZE]) -> Result<Header, Flaw> {
        let raw: &Raw = bytemuck::cast_ref(bytes);
        // No log has epoch zero, so an all-zero header is rejected even at an LSN where its
        // checksum happens to be zero.
        if raw.header_crc.get() != self.checksum(lsn, raw) || raw.epoch.get() == 0 {
            return Err(Flaw::Invalid("a record header fails its checksum"));
        }
        let tag = Tag(raw.tag.get());
        if !tag.is_known(raw.len.get() as usize) {
            return Err(Flaw::Unknown(Novelty::Feature));
        }
        let claim = match raw.lag.get() {
            NO_CLAIM => Lsn::ZERO,
            lag => lsn.minus(lag.into()),
        };
        Ok(Header {
            lsn,
            len: raw.len.get(),
            tag,
            epoch: raw.epoch.get(),
            claim,
            payload_crc: raw.payload_crc.get(),
            checksum: raw.header_crc.get(),
        })
    }

    /// The frame in `bytes`, which lie at `start`, that holds a record at `lsn` other than its first.
    pub fn frame_around(self, lsn: Lsn, (start, bytes): (Lsn, &[u8])) -> Option<Header> {
        let distances = 1..=lsn.since(start).min(MAX_FRAME_RECORDS as u64 - 1);
        distances.into_iter().find_map(|distance| {
            let at = lsn.minus(distance);
            let bytes = bytes.get(at.since(start) as usize..)?.first_chunk()?;
            let tag = Tag(bytemuck::cast_ref::<_, Raw>(bytes).tag.get());
            (tag.is_frame() && tag.records() > distance).then(|| self.decode(at, bytes).ok())?
        })
    }

    /// How every time stamp starts.
    pub fn time_stamp_needle() -> [u8; 8] {
        bytemuck::cast([Le32::new(TIME_STAMP_SIZE as u32), Le32::new(TIME_STAMP)])
    }
}

/// The current epoch and where it starts. Records of earlier epochs that lie past the start are
/// leftovers, and are not part of the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epoch {
    pub number: u32,
    pub start: Lsn,
    /// What this epoch's flushes are padded to; 1 if they are not.
    pub pad_unit: u64,
    /// The log's features, and where its records begin to be sealed.
    pub required: Required,
    sealed_from: Lsn,
}

impl Epoch {
    pub fn new(number: u32, start: Lsn, pad_unit: u64, features: &Features) -> Epoch {
        let (required, sealed_from) = (features.required.for_records(), features.sealed_from());
        Epoch { number, start, pad_unit, required, sealed_from }
    }

    /// The number for a new log. It is far from zero, so that recovery's search for its bytes does not
    /// match common data.
    pub fn first_number(random: u64) -> u32 {
        (random >> 34) as u32 | 1 << 30
    }

    /// Fails if the log's features rule out a record of this kind at its place.
    #[inline]
    pub fn check_kind(&self, header: &Header) -> Result<(), Flaw> {
        if header.tag.is_data() && header.lsn < self.sealed_from {
            return Ok(());
        }
        self.check_other_kind(header.lsn, header.tag)
    }

    #[inline(never)]
    fn check_other_kind(&self, lsn: Lsn, tag: Tag) -> Result<(), Flaw> {
        let is_allowed = if tag.is_frame() {
            let sealing = if tag.is_sealed() { Required::ENCRYPTION } else { Required::NONE };
            self.required.has_frames() && self.required.contains(tag.packing().required() | sealing)
        } else {
            tag != Tag::TIME_STAMP || self.required.contains(Required::TIMES)
        };
        if !is_allowed {
            Err(Flaw::Unknown(Novelty::Feature))
        } else if lsn >= self.sealed_from && tag.records() > 0 && !tag.is_sealed() {
            Err(Flaw::Broken("a record is not encrypted, though the log is"))
        } else {
            Ok(())
        }
    }

    /// Whether `header` belongs in the log, behind a record of epoch `previous`.
    #[inline]
    pub fn admits(&self, header: &Header, previous: u32) -> bool {
        if header.lsn >= self.start {
            header.epoch == self.number
        } else {
            (previous..=self.number).contains(&header.epoch)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lag_that_does_not_fit_claims_nothing() {
        let (codec, lsn) = (HeaderFormat::new(7), Lsn::from(1 << 40));
        for (lag, kept) in [(0, true), (0xffff_fffe, true), (0xffff_ffff, false), (1 << 32, false)]
        {
            let claim = lsn.minus(lag);
            let tag = Tag::data(true, true);
            let header = Header { lsn, len: 3, tag, epoch: 9, claim, payload_crc: 1, checksum: 0 };
            let claim = if kept { claim } else { Lsn::ZERO };
            let found = codec.decode(lsn, &codec.encode(&header)).unwrap();
            assert_eq!(found, Header { claim, checksum: found.checksum, ..header });
        }
    }
}
