//! The bytes on disk, as `docs/format.md` describes them: pure encoding and checking.
//!
//! Nothing here does I/O, and no input makes it panic.

pub mod control;
pub mod crc;
pub mod features;
pub mod half;
pub mod history;
pub mod keys;
pub mod record;
pub mod segment;
pub mod slots;
pub mod time;
pub mod varint;

use std::mem::offset_of;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::error::{Error, ErrorKind};

/// Where the features of version 2 start, in every checksummed block.
const FEATURES_OFFSET: usize = 2800;

/// Why bytes were rejected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// They are torn, stale, foreign or damaged. The text completes "the log is damaged: …".
    Invalid(&'static str),
    /// They pass their checksums but break a rule, which no crash brings about. The text is the same.
    Broken(&'static str),
    /// They pass their checksum, but were written by a format that this release does not know.
    Unknown(Novelty),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Novelty {
    Version(u32),
    /// Something in version 2. The text completes "format version 2 …".
    InVersion2(&'static str),
    Feature,
}

impl From<Flaw> for Error {
    fn from(flaw: Flaw) -> Error {
        let what = match flaw {
            Flaw::Invalid(problem) | Flaw::Broken(problem) => return Error::damaged(problem),
            Flaw::Unknown(Novelty::Version(found)) => format!("format version {found}"),
            Flaw::Unknown(Novelty::InVersion2(what)) => format!("format version 2 {what}"),
            Flaw::Unknown(Novelty::Feature) => "a kind or flag of a later format".to_owned(),
        };
        let message = format!(
            "the log uses {what}, which this release does not read; open it with the release that \
             wrote it, or a newer one"
        );
        Error::new(ErrorKind::Unsupported, message)
    }
}

macro_rules! little_endian {
    ($name:ident, $int:ty) => {
        /// An integer as it lies on disk: little-endian and unaligned.
        #[derive(Clone, Copy, Pod, Zeroable)]
        #[repr(transparent)]
        struct $name([u8; size_of::<$int>()]);

        impl $name {
            #[inline]
            fn new(value: impl Into<$int>) -> Self {
                Self(value.into().to_le_bytes())
            }

            #[inline]
            fn get(self) -> $int {
                <$int>::from_le_bytes(self.0)
            }
        }
    };
}

little_endian!(Le16, u16);
little_endian!(Le32, u32);
little_endian!(Le64, u64);

/// How a segment header and a control copy both start, in every format version.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Preamble {
    magic: [u8; 8],
    /// Covers the rest of the block.
    checksum: Le32,
    version: Le32,
}

const CHECKSUM_FIELD: Range<usize> = offset_of!(Preamble, checksum)..offset_of!(Preamble, version);

/// The size of a segment header, and of one copy in the files `control` and `mirror`.
pub const CHECKSUMMED_SIZE: usize = 4096;

/// The bytes behind [`FEATURES_OFFSET`]. A block of version 1 has none.
type FeatureBytes = [u8; CHECKSUMMED_SIZE - FEATURES_OFFSET];

/// Lays `body` out behind a preamble, in a zero-filled and checksummed block.
fn encode_block(
    magic: [u8; 8],
    body: &impl Pod,
    features: Option<FeatureBytes>,
) -> [u8; CHECKSUMMED_SIZE] {
    let mut block = [0; CHECKSUMMED_SIZE];
    let version = Le32::new(1 + u32::from(features.is_some()));
    let preamble = Preamble { magic, checksum: Le32::zeroed(), version };
    let (front, rest) = block.split_at_mut(size_of::<Preamble>());
    front.copy_from_slice(bytemuck::bytes_of(&preamble));
    rest[..size_of_val(body)].copy_from_slice(bytemuck::bytes_of(body));
    if let Some(features) = features {
        block[FEATURES_OFFSET..].copy_from_slice(&features);
    }
    let checksum = block_checksum(&block);
    block[CHECKSUM_FIELD].copy_from_slice(&checksum.to_le_bytes());
    block
}

fn block_checksum(block: &[u8; CHECKSUMMED_SIZE]) -> u32 {
    crc::of(&block[CHECKSUM_FIELD.end..])
}

/// The inverse of [`encode_block`]. The checksum is checked before the version, so that a flipped
/// bit is not mistaken for a newer format.
fn decode_block<'a, T: Pod>(
    magic: [u8; 8],
    block: &'a [u8; CHECKSUMMED_SIZE],
    problem: &'static str,
) -> Result<(&'a T, Option<&'a FeatureBytes>), Flaw> {
    let (front, rest) = block.split_at(size_of::<Preamble>());
    let preamble: &Preamble = bytemuck::from_bytes(front);
    if preamble.magic != magic || preamble.checksum.get() != block_checksum(block) {
        return Err(Flaw::Invalid(problem));
    }
    let body = bytemuck::from_bytes(&rest[..size_of::<T>()]);
    match preamble.version.get() {
        1 => Ok((body, None)),
        2 => Ok((body, block.last_chunk())),
        other => Err(Flaw::Unknown(Novelty::Version(other))),
    }
}
