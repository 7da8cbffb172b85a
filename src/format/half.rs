//! One copy of the file `mirror`: what a half of a mirror knows of itself and of the other.

use bytemuck::{Pod, Zeroable};

use super::features::{Features, Required};
use super::{CHECKSUMMED_SIZE, Flaw, Le32, Le64, Novelty, decode_block, encode_block};

const MAGIC: [u8; 8] = *b"pagewalM";
const MAX_PARTNER: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Standing {
    /// The other half had all that this one has, and may have gone on alone since.
    Paired = 1,
    /// The other half may lack what was acknowledged.
    Alone = 2,
    /// As `Alone`, and an empty directory may become the other half.
    Seeking = 3,
}

/// What decides between two halves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rank {
    /// Random, and shared by the two halves.
    pub pair: u64,
    /// The pair before the last promotion; the same as `pair` if there was none.
    pub former: u64,
    /// Zero in a half that has never been whole.
    pub generation: u64,
    pub standing: Standing,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HalfFile {
    pub rank: Rank,
    /// Where the other half was. It is only ever shown, or looked at.
    pub partner: String,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Raw {
    pair: Le64,
    former: Le64,
    sequence: Le64,
    generation: Le64,
    standing: Le32,
    partner_len: Le32,
    partner: [u8; MAX_PARTNER],
}

impl HalfFile {
    /// A path that is too long is left out.
    pub fn encode(&self, sequence: u64) -> [u8; CHECKSUMMED_SIZE] {
        let partner = if self.partner.len() <= MAX_PARTNER { self.partner.as_bytes() } else { &[] };
        let mut raw = Raw {
            pair: Le64::new(self.rank.pair),
            former: Le64::new(self.rank.former),
            sequence: Le64::new(sequence),
            generation: Le64::new(self.rank.generation),
            standing: Le32::new(self.rank.standing as u32),
            partner_len: Le32::new(partner.len() as u32),
            ..Raw::zeroed()
        };
        raw.partner[..partner.len()].copy_from_slice(partner);
        let mut features = Features::default();
        features.required = Required::MIRROR;
        encode_block(MAGIC, &raw, features.encode(None))
    }

    /// Returns the copy's sequence number and its content.
    pub fn decode(block: &[u8; CHECKSUMMED_SIZE]) -> Result<(u64, HalfFile), Flaw> {
        const IMPOSSIBLE: Flaw = Flaw::Invalid("the file `mirror` holds impossible values");
        let (raw, features): (&Raw, _) =
            decode_block(MAGIC, block, "the file `mirror` fails its checksum")?;
        Features::decode(features)?;
        let standing = [Standing::Paired, Standing::Alone, Standing::Seeking]
            .into_iter()
            .find(|&standing| standing as u32 == raw.standing.get())
            .ok_or(Flaw::Unknown(Novelty::Feature))?;
        let partner = raw.partner.get(..raw.partner_len.get() as usize).ok_or(IMPOSSIBLE)?;
        let partner = str::from_utf8(partner).map_err(|_| IMPOSSIBLE)?.to_owned();
        let (sequence, generation) = (raw.sequence.get(), raw.generation.get());
        i64::try_from(sequence | generation).map_err(|_| IMPOSSIBLE)?;
        let rank = Rank { pair: raw.pair.get(), former: raw.former.get(), generation, standing };
        Ok((sequence, HalfFile { rank, partner }))
    }
}
