//! The record header. Its checksum also covers the log's id and the record's own LSN, so no length
//! is trusted unchecked, and recycled or foreign bytes never pass.

use bytemuck::{Pod, Zeroable};
use memoffset::{offset_of, span_of};

use super::{Flaw, Le32, Le64, Novelty, crc};
use crate::lsn::Lsn;

pub const HEADER_SIZE: usize = size_of::<Raw>();
pub const HEADER_BYTES: u64 = HEADER_SIZE as u64;
pub const EPOCH_OFFSET: usize = offset_of!(Raw, epoch);
pub const MAX_PAYLOAD: usize = 1 << 30;

const DATA: u32 = 1;
const PADDING: u32 = 2;
/// Flags that place a record in its batch.
const NOT_LAST: u32 = 1 << 8;
const NOT_FIRST: u32 = 1 << 9;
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

impl Tag {
    pub const PADDING: Tag = Tag(PADDING);

    #[inline]
    pub fn data(starts_batch: bool, ends_batch: bool) -> Tag {
        let flag = |unset, flag| if unset { 0 } else { flag };
        Tag(DATA | flag(starts_batch, NOT_FIRST) | flag(ends_batch, NOT_LAST))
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
        covered[8..].copy_from_slice(&bytemuck::bytes_of(raw)[span_of!(Raw, len..header_crc)]);
        crc::extend_by(self.id_crc, covered)
    }

    #[inline(always)]
    pub fn encode(self, header: &Header) -> [u8; HEADER_SIZE] {
        // The claim is stored as its distance behind the record. If that lag does not fit, no claim
        // is stored: a clamped lag would call bytes durable that may not be.
        let lag = match header.claim {
            Lsn::ZERO => NO_CLAIM,
            claim => u32::try_from(header.lsn.since(claim)).unwrap_or(NO_CLAIM),
        };
        let mut raw = Raw {
            len: Le32::new(header.len),
            tag: Le32::new(header.tag.0),
            epoch: Le32::new(header.epoch),
            lag: Le32::new(lag),
            payload_crc: Le32::new(header.payload_crc),
            header_crc: Le32::zeroed(),
        };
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
        let tag = raw.tag.get();
        let known = tag == PADDING || tag & !(NOT_LAST | NOT_FIRST) == DATA;
        if !known || raw.len.get() as usize > MAX_PAYLOAD {
            return Err(Flaw::Unknown(Novelty::Feature));
        }
        let claim = match raw.lag.get() {
            NO_CLAIM => Lsn::ZERO,
            lag => lsn.minus(lag.into()),
        };
        Ok(Header {
            lsn,
            len: raw.len.get(),
            tag: Tag(tag),
            epoch: raw.epoch.get(),
            claim,
            payload_crc: raw.payload_crc.get(),
            checksum: raw.header_crc.get(),
        })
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
}

impl Epoch {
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
