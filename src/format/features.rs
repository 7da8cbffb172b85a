//! What version 2 adds to a control copy and a segment header: two words of bits, and extensions.

use std::collections::BTreeMap;
use std::ops::{BitOr, Range};

use bytemuck::{Pod, Zeroable};

use super::keys::{KeyTable, MAX_KEYS, NoteSeal};
use super::slots::MAX_LIMITS_SIZE;
use super::{FeatureBytes, Flaw, Le16, Le64, Novelty};
use crate::error::{Error, ErrorKind, Result};
use crate::lsn::Lsn;

/// A set of features that a reader has to know. It is empty in version 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Required(u64);

impl Required {
    pub const NONE: Required = Required(0);
    const VERSION_2: Required = Required(1);
    pub const LZ4: Required = Required(1 | 1 << 1);
    pub const ZSTD: Required = Required(1 | 1 << 2);
    pub const ENCRYPTION: Required = Required(1 | 1 << 3);
    pub const TIMES: Required = Required(1 | 1 << 4);
    pub const STREAMS: Required = Required(1 | 1 << 5);
    pub const SLOT_LIMITS: Required = Required(1 | 1 << 6);
    pub const MIRROR: Required = Required(1 | 1 << 7);

    const NAMES: [(Required, &str); 7] = [
        (Required::LZ4, "lz4"),
        (Required::ZSTD, "zstd"),
        (Required::ENCRYPTION, "encryption"),
        (Required::TIMES, "times"),
        (Required::STREAMS, "streams"),
        (Required::SLOT_LIMITS, "slot_limits"),
        (Required::MIRROR, "mirror"),
    ];

    #[inline]
    pub fn contains(self, other: Required) -> bool {
        other.0 & !self.0 == 0
    }

    #[inline]
    pub fn has_frames(self) -> bool {
        [Required::LZ4, Required::ZSTD, Required::ENCRYPTION].iter().any(|&one| self.contains(one))
    }

    /// Without what concerns only the control file, and so may come at any time.
    pub fn for_records(self) -> Required {
        self.without(Required::SLOT_LIMITS | Required::MIRROR)
    }

    /// Version 1, if that leaves nothing to need version 2 for.
    fn without(self, other: Required) -> Required {
        match Required(self.0 & !(other.0 ^ Required::VERSION_2.0)) {
            Required::VERSION_2 if self != Required::VERSION_2 => Required::NONE,
            rest => rest,
        }
    }

    pub fn version(self) -> u32 {
        1 + u32::from(self != Required::NONE)
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        Required::NAMES
            .into_iter()
            .filter(move |(one, _)| self.contains(*one))
            .map(|(_, name)| name)
    }

    fn check_known(self) -> Result<Required, Flaw> {
        let known = Required::NAMES.iter().fold(0, |all, (one, _)| all | one.0);
        let what = match (self.0 & !known).trailing_zeros() {
            _ if !self.contains(Required::VERSION_2) => "without the feature that it always has",
            u64::BITS => return Ok(self),
            _ => "with a later feature",
        };
        Err(Flaw::Unknown(Novelty::InVersion2(what)))
    }
}

impl BitOr for Required {
    type Output = Required;

    fn bitor(self, other: Required) -> Required {
        Required(self.0 | other.0)
    }
}

const KEYS: u16 = 1;
const NOTE_SEAL: u16 = 2;
const LATEST_TIME: u16 = 3;
const SLOT_LIMITS: u16 = 4;
/// Bits of a tag that say where an unknown extension is not to be carried.
const NOT_INTO_SEGMENTS: u16 = 0x8000;
const NOT_PAST_A_CUT: u16 = 0x4000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Features {
    pub required: Required,
    /// None is known yet.
    optional: u64,
    /// There if `required` has encryption.
    pub keys: Option<KeyTable>,
    pub note_seal: Option<NoteSeal>,
    /// That of the latest time stamp; zero if none is known.
    pub latest_time: u64,
    /// Extensions of a later release, by tag.
    unknown: BTreeMap<u16, Vec<u8>>,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Words {
    required: Le64,
    optional: Le64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ExtensionHeader {
    tag: Le16,
    len: Le16,
}

impl Features {
    /// From here on every record has to be sealed.
    pub fn sealed_from(&self) -> Lsn {
        self.keys.as_ref().map_or(Lsn::LIMIT, KeyTable::sealed_from)
    }

    /// The part of a control file's features that goes into a segment's header.
    pub fn for_segment(&self) -> Features {
        let mut own = Features { note_seal: None, latest_time: 0, ..self.clone() };
        own.unknown.retain(|tag, _| tag & NOT_INTO_SEGMENTS == 0);
        own.for_records()
    }

    pub fn has_slot_limits(&self) -> bool {
        self.required.contains(Required::SLOT_LIMITS)
    }

    pub fn has_mirror(&self) -> bool {
        self.required.contains(Required::MIRROR)
    }

    fn for_records(mut self) -> Features {
        self.required = self.required.for_records() | self.least();
        self
    }

    pub fn leave_out_mirror(&mut self) {
        self.required = self.required.without(Required::MIRROR) | self.least();
    }

    fn least(&self) -> Required {
        let needs_words = self.optional != 0 || !self.unknown.is_empty();
        if needs_words { Required::VERSION_2 } else { Required::NONE }
    }

    /// The header of an archived copy of the segment that holds `range`, and that has `own` in its
    /// header. It says nothing of later keys, since a rollback may yet undo those.
    pub fn for_archive(&self, range: Range<Lsn>, own: Features) -> Features {
        let Features { mut required, optional, keys, .. } = self.clone();
        let keys = keys.and_then(|keys| keys.part_for(range));
        if keys.is_none() {
            required.0 &= !(Required::ENCRYPTION.0 ^ Required::VERSION_2.0);
        }
        let copy = Features { required, optional: optional | own.optional, keys, ..own };
        let mut copy = copy.for_records();
        if !copy.fit() {
            copy.unknown.clear();
        }
        copy
    }

    /// Leaves out the keys that begin past `end`.
    pub fn end_at(&mut self, end: Lsn) {
        let note_id = self.note_seal.map(|seal| seal.key.id());
        self.keys.iter_mut().for_each(|keys| keys.pull_back(end, note_id));
    }

    /// For a log that is cut at `end`, and so begins a new history.
    pub fn cut_at(&mut self, end: Lsn) {
        self.end_at(end);
        self.latest_time = 0;
        self.unknown.retain(|tag, _| tag & NOT_PAST_A_CUT == 0);
    }

    /// Whether a segment with these features in its header tells all that a writer with `needed`
    /// will put into it.
    pub fn covers(&self, needed: &Features) -> bool {
        let key = |of: &Features| of.keys.as_ref().map(|keys| (keys.last().id, keys.last().check));
        self.required.contains(needed.required.for_records()) && key(self) == key(needed)
    }

    /// Adds those of the next segment in an archive.
    pub fn merge(&mut self, next: Features) {
        self.required = self.required | next.required;
        self.optional |= next.optional;
        self.unknown.extend(next.unknown);
        match (&mut self.keys, next.keys) {
            (Some(keys), Some(next)) => keys.merge(next),
            (keys, next) => *keys = keys.take().or(next),
        }
    }

    /// Fails if they cannot be stored.
    pub fn check_fit(&self) -> Result<()> {
        let message = if self.keys.as_ref().is_some_and(|keys| !keys.fits()) {
            format!(
                "a log can hold the records of {MAX_KEYS} keys at once; checkpoint past the oldest \
                 before rotating, or restore fewer segments"
            )
        } else if !self.fit() {
            "a later release has taken the room for more features; use that release".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Full, message))
    }

    fn fit(&self) -> bool {
        // With room for what an open log may add.
        let note_seal = self.keys.as_ref().map(|_| NoteSeal::default());
        let latest_time = u64::from(self.required.contains(Required::TIMES));
        Features { note_seal, latest_time, ..self.clone() }.bytes(Some(&[0; MAX_LIMITS_SIZE])).len()
            <= size_of::<FeatureBytes>()
    }

    fn bytes(&self, slot_limits: Option<&[u8]>) -> Vec<u8> {
        let words =
            Words { required: Le64::new(self.required.0), optional: Le64::new(self.optional) };
        let known = [
            self.keys.as_ref().map(|keys| (KEYS, keys.encode())),
            self.note_seal.map(|seal| (NOTE_SEAL, seal.encode())),
            (self.latest_time > 0).then(|| (LATEST_TIME, self.latest_time.to_le_bytes().to_vec())),
            slot_limits.filter(|_| self.has_slot_limits()).map(|it| (SLOT_LIMITS, it.to_vec())),
        ];
        let mut bytes = bytemuck::bytes_of(&words).to_vec();
        for (tag, content) in known.into_iter().flatten().chain(self.unknown.clone()) {
            let header =
                ExtensionHeader { tag: Le16::new(tag), len: Le16::new(content.len() as u16) };
            bytes.extend(bytemuck::bytes_of(&header).iter().chain(&content));
        }
        bytes
    }

    /// `None` for version 1. They were decoded from a block, or are known to fit.
    pub(super) fn encode(&self, slot_limits: Option<&[u8]>) -> Option<FeatureBytes> {
        (self.required != Required::NONE).then(|| {
            let (bytes, mut all) = (self.bytes(slot_limits), [0; size_of::<FeatureBytes>()]);
            all[..bytes.len()].copy_from_slice(&bytes);
            all
        })
    }

    /// Also gives the slots' limits, which belong with the slots.
    pub(super) fn decode(bytes: Option<&FeatureBytes>) -> Result<(Features, &[u8]), Flaw> {
        let Some((words, extensions)) = bytes.map(|bytes| bytes.split_at(size_of::<Words>()))
        else {
            return Ok(Default::default());
        };
        let words: &Words = bytemuck::from_bytes(words);
        let required = Required(words.required.get()).check_known()?;
        let features = Features { required, optional: words.optional.get(), ..Features::default() };
        features.with_extensions(extensions).ok_or(Flaw::Invalid("an extension is impossible"))
    }

    fn with_extensions(mut self, mut bytes: &[u8]) -> Option<(Features, &[u8])> {
        let (mut previous, mut slot_limits) = (0, &[][..]);
        while let Some(header) = bytes.split_off(..size_of::<ExtensionHeader>()) {
            let header: &ExtensionHeader = bytemuck::from_bytes(header);
            let tag = header.tag.get();
            if tag == 0 {
                break;
            }
            let content = bytes.split_off(..header.len.get().into()).filter(|_| tag > previous)?;
            match tag {
                KEYS => self.keys = Some(KeyTable::decode(content)?),
                NOTE_SEAL => self.note_seal = Some(NoteSeal::decode(content, self.keys.as_ref()?)?),
                LATEST_TIME => {
                    self.required.contains(Required::TIMES).then_some(())?;
                    self.latest_time = u64::from_le_bytes(content.try_into().ok()?);
                }
                SLOT_LIMITS => slot_limits = self.has_slot_limits().then_some(content)?,
                _ => _ = self.unknown.insert(tag, content.to_vec()),
            }
            previous = tag;
        }
        (self.keys.is_some() == self.required.contains(Required::ENCRYPTION))
            .then_some((self, slot_limits))
    }
}
