//! The bytes on disk, as `docs/format.md` describes them: pure encoding and checking.
//!
//! Nothing here does I/O, and no input makes it panic.

pub mod control;
pub mod crc;
pub mod history;
pub mod record;
pub mod segment;

use bytemuck::{Pod, Zeroable};

use crate::error::{Error, ErrorKind};

/// The format version that this release writes.
pub const VERSION: u32 = 1;

/// Why bytes were rejected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// They are torn, stale, foreign or damaged. The text completes "the log is damaged: …".
    Invalid(&'static str),
    /// They pass their checksum, but were written by a format that this release does not know.
    Unknown(Novelty),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Novelty {
    Version(u32),
    Feature,
}

impl From<Flaw> for Error {
    fn from(flaw: Flaw) -> Error {
        let what = match flaw {
            Flaw::Invalid(problem) => return Error::damaged(problem),
            Flaw::Unknown(Novelty::Version(found)) => format!("format version {found}"),
            Flaw::Unknown(Novelty::Feature) => "a kind or flag of a later format".to_owned(),
        };
        let message = format!(
            "the log uses {what}, and this release reads format version {VERSION}; open it with \
             the release that wrote it, or a newer one"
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

/// The size of a segment header and of a control copy.
pub const CHECKSUMMED_SIZE: usize = 4096;

/// Lays `body` out behind a preamble, in a zero-filled and checksummed block.
fn encode_block(magic: [u8; 8], body: &impl Pod) -> [u8; CHECKSUMMED_SIZE] {
    let mut block = [0; CHECKSUMMED_SIZE];
    let preamble = Preamble { magic, checksum: Le32::zeroed(), version: Le32::new(VERSION) };
    let (front, rest) = block.split_at_mut(size_of::<Preamble>());
    front.copy_from_slice(bytemuck::bytes_of(&preamble));
    rest[..size_of_val(body)].copy_from_slice(bytemuck::bytes_of(body));
    let checksum = block_checksum(&block);
    block[memoffset::span_of!(Preamble, checksum)].copy_from_slice(&checksum.to_le_bytes());
    block
}

fn block_checksum(block: &[u8; CHECKSUMMED_SIZE]) -> u32 {
    crc::of(&block[memoffset::span_of!(Preamble, checksum).end..])
}

/// The inverse of [`encode_block`]. The checksum is checked before the version, so that a flipped
/// bit is not mistaken for a newer format.
fn decode_block<'a, T: Pod>(
    magic: [u8; 8],
    block: &'a [u8; CHECKSUMMED_SIZE],
    problem: &'static str,
) -> Result<&'a T, Flaw> {
    let (front, rest) = block.split_at(size_of::<Preamble>());
    let preamble: &Preamble = bytemuck::from_bytes(front);
    if preamble.magic != magic || preamble.checksum.get() != block_checksum(block) {
        return Err(Flaw::Invalid(problem));
    }
    match preamble.version.get() {
        VERSION => Ok(bytemuck::from_bytes(&rest[..size_of::<T>()])),
        other => Err(Flaw::Unknown(Novelty::Version(other))),
    }
}
