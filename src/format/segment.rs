//! Segment files: their names, their header page, and where an LSN lies in them.

use std::ffi::OsStr;

use bytemuck::{Pod, Zeroable};

use super::features::Features;
use super::history::History;
use super::{CHECKSUMMED_SIZE, Flaw, Le32, Le64, Novelty, decode_block, encode_block};
use crate::lsn::Lsn;

const MAGIC: [u8; 8] = *b"pagewalS";
const SUFFIX: &str = ".wal";
const ARCHIVED: u32 = 1;

/// Segment `n` holds the log from `n * segment_size`. A log starts in segment 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SegmentNo(pub(super) u64);

impl SegmentNo {
    pub const FIRST: SegmentNo = SegmentNo(1);
    /// No log gets this far, even with the smallest segments.
    const LIMIT: u64 = 1 << 44;

    pub fn plus(self, count: u64) -> SegmentNo {
        SegmentNo(self.0 + count)
    }

    pub fn next(self) -> SegmentNo {
        self.plus(1)
    }

    /// For the first segment this is segment 0, which never exists as a file.
    pub fn previous(self) -> SegmentNo {
        SegmentNo(self.0.saturating_sub(1))
    }

    /// How many segments lie after `earlier`, up to and including this one.
    pub fn since(self, earlier: SegmentNo) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    pub fn through(self, last: SegmentNo) -> impl DoubleEndedIterator<Item = SegmentNo> {
        (self.0..=last.0).map(SegmentNo)
    }

    pub fn file_name(self) -> String {
        format!("{:016x}{SUFFIX}", self.0)
    }

    /// `None` for any name that [`file_name`](Self::file_name) would not give.
    pub fn parse(name: &OsStr) -> Option<SegmentNo> {
        let name = name.to_str()?;
        let number = SegmentNo(u64::from_str_radix(name.strip_suffix(SUFFIX)?, 16).ok()?);
        ((1..Self::LIMIT).contains(&number.0) && number.file_name() == name).then_some(number)
    }
}

impl From<SegmentNo> for u64 {
    fn from(number: SegmentNo) -> u64 {
        number.0
    }
}

/// What all files of one log share. It never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub log_id: u64,
    pub page_size: u64,
    pub segment_size: u64,
}

impl Layout {
    pub fn is_page_size(bytes: u64) -> bool {
        bytes.is_power_of_two() && (4 << 10..=64 << 10).contains(&bytes)
    }

    pub fn is_segment_size(bytes: u64) -> bool {
        bytes.is_power_of_two() && (64 << 10..=1 << 30).contains(&bytes)
    }

    pub fn file_size(&self) -> u64 {
        self.page_size + self.segment_size
    }

    pub fn segment_of(&self, lsn: Lsn) -> SegmentNo {
        SegmentNo(u64::from(lsn) / self.segment_size)
    }

    /// The last segment that a log ending at `end` reaches into.
    pub fn segment_before(&self, end: Lsn) -> SegmentNo {
        self.segment_of(end.minus(1))
    }

    pub fn start_of(&self, segment: SegmentNo) -> Lsn {
        Lsn::from(segment.0.saturating_mul(self.segment_size)).min(Lsn::LIMIT)
    }

    pub fn end_of(&self, segment: SegmentNo) -> Lsn {
        self.start_of(segment.next())
    }

    pub fn file_offset(&self, lsn: Lsn) -> u64 {
        self.page_size + lsn.offset_in(self.segment_size)
    }

    /// The inverse of [`file_offset`](Self::file_offset). The header counts as the segment's start.
    pub fn lsn_at(&self, segment: SegmentNo, offset: u64) -> Lsn {
        self.start_of(segment).plus(offset.saturating_sub(self.page_size))
    }

    /// Whether the arithmetic above is safe on a number that came from disk.
    pub fn can_hold(&self, segment: SegmentNo) -> bool {
        segment < self.segment_of(Lsn::LIMIT)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct RawLayout {
    log_id: Le64,
    page_size: Le32,
    segment_size: Le32,
}

impl RawLayout {
    pub(super) fn new(layout: &Layout) -> RawLayout {
        RawLayout {
            log_id: Le64::new(layout.log_id),
            page_size: Le32::new(layout.page_size as u32),
            segment_size: Le32::new(layout.segment_size as u32),
        }
    }

    pub(super) fn get(&self) -> Result<Layout, Flaw> {
        let (page_size, segment_size) =
            (self.page_size.get().into(), self.segment_size.get().into());
        if !Layout::is_page_size(page_size) || !Layout::is_segment_size(segment_size) {
            return Err(Flaw::Invalid("the stored page or segment size is impossible"));
        }
        Ok(Layout { log_id: self.log_id.get(), page_size, segment_size })
    }
}

/// What an archived copy adds to its header, so that an archive needs no control file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub history: History,
    /// No record in the segment has a higher epoch.
    pub epoch: u32,
    /// The first known batch boundary at or after the segment's start. It may lie past its end.
    pub first: Lsn,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SegmentHeader {
    pub layout: Layout,
    pub number: SegmentNo,
    pub stamp: Option<Stamp>,
    pub features: Features,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Raw {
    layout: RawLayout,
    number: Le64,
    flags: Le32,
    epoch: Le32,
    history: Le64,
    first: Le64,
}

impl SegmentHeader {
    pub fn encode(&self) -> [u8; CHECKSUMMED_SIZE] {
        let layout = RawLayout::new(&self.layout);
        let mut raw = Raw { layout, number: Le64::new(self.number.0), ..Raw::zeroed() };
        if let Some(stamp) = self.stamp {
            raw.flags = Le32::new(ARCHIVED);
            raw.epoch = Le32::new(stamp.epoch);
            raw.history = Le64::new(stamp.history);
            raw.first = Le64::new(stamp.first);
        }
        encode_block(MAGIC, &raw, self.features.encode(None))
    }

    /// Whether `block` could be a header whose write was cut short: each byte of its magic is
    /// either right or still zero.
    pub fn could_start(block: &[u8; CHECKSUMMED_SIZE]) -> bool {
        MAGIC.iter().zip(block).all(|(magic, byte)| byte == magic || *byte == 0)
    }

    pub fn decode(block: &[u8; CHECKSUMMED_SIZE]) -> Result<SegmentHeader, Flaw> {
        let (raw, features): (&Raw, _) =
            decode_block(MAGIC, block, "a segment header fails its checksum")?;
        let features = Features::decode(features)?.0.for_segment();
        let (layout, number) = (raw.layout.get()?, SegmentNo(raw.number.get()));
        let stamp = match raw.flags.get() {
            0 => None,
            ARCHIVED => Some(Stamp {
                history: raw.history.get().into(),
                epoch: raw.epoch.get(),
                first: raw.first.get().into(),
            }),
            _ => return Err(Flaw::Unknown(Novelty::Feature)),
        };
        let fits = |stamp: Stamp| {
            stamp.epoch != 0 && (layout.start_of(number)..Lsn::LIMIT).contains(&stamp.first)
        };
        if number < SegmentNo::FIRST || !layout.can_hold(number) || !stamp.is_none_or(fits) {
            return Err(Flaw::Invalid("a segment header holds impossible positions"));
        }
        Ok(SegmentHeader { layout, number, stamp, features })
    }
}
