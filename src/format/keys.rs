//! What an encrypted log stores about its keys. None of it is secret.

use std::collections::BTreeSet;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::{Le32, Le64};
use crate::lsn::Lsn;

pub const MAX_KEYS: usize = 32;

pub type Salt = [u8; 16];
pub type GcmTag = [u8; 16];
pub type CheckValue = [u8; 8];

/// Which key seals which stretch of the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyTable {
    /// Where the log ended when it was first encrypted; zero if it always was. Every check value
    /// depends on it, so that nobody without a key can make room for plain records.
    pub plain_until: Lsn,
    /// Never empty, and in the order of their starts.
    entries: Vec<KeyEntry>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyEntry {
    pub id: u32,
    pub start: Lsn,
    pub check: CheckValue,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RawEntry {
    id: Le32,
    start: Le64,
    check: CheckValue,
}

impl KeyTable {
    pub fn new(plain_until: Lsn, first: KeyEntry) -> KeyTable {
        KeyTable { plain_until, entries: vec![first] }
    }

    pub fn entries(&self) -> &[KeyEntry] {
        &self.entries
    }

    pub fn last(&self) -> KeyEntry {
        *self.entries.last().expect("never empty")
    }

    pub fn has(&self, id: u32) -> bool {
        self.entries.iter().any(|entry| entry.id == id)
    }

    pub fn sealed_from(&self) -> Lsn {
        self.plain_until.min(self.entries[0].start)
    }

    /// The entries that cover some of `range`.
    fn covering(&self, range: Range<Lsn>) -> impl Iterator<Item = KeyEntry> {
        let ends = self.entries.iter().skip(1).map(|next| next.start).chain([Lsn::LIMIT]);
        let stretches = self.entries.iter().copied().zip(ends);
        stretches
            .filter(move |(entry, end)| entry.start.max(range.start) < range.end.min(*end))
            .map(|(entry, _)| entry)
    }

    /// The keys that it takes to read `range`. The last is always among them: unless some check value
    /// has passed, nothing vouches for `plain_until`.
    pub fn ids_for(&self, range: Range<Lsn>) -> BTreeSet<u32> {
        self.covering(range).chain([self.last()]).map(|entry| entry.id).collect()
    }

    /// The part that covers some of `range`, if any does.
    pub(super) fn part_for(&self, range: Range<Lsn>) -> Option<KeyTable> {
        let entries = Vec::from_iter(self.covering(range));
        (!entries.is_empty()).then_some(KeyTable { plain_until: self.plain_until, entries })
    }

    /// Goes on with the key of `current` from its start, the log's end. Forgets the keys that seal
    /// nothing from `oldest` on.
    pub fn continue_with(&mut self, current: KeyEntry, oldest: Lsn) {
        self.entries = self.covering(oldest..current.start).collect();
        if self.entries.last().is_none_or(|last| last.id != current.id) {
            self.entries.push(current);
        }
    }

    /// For a log that now ends at `end`. It keeps the key of the note, if there is one.
    pub(super) fn pull_back(&mut self, end: Lsn, note_id: Option<u32>) {
        let first = self.entries[0];
        self.entries
            .retain(|entry| entry.start <= end || *entry == first || Some(entry.id) == note_id);
        self.entries.iter_mut().for_each(|entry| entry.start = entry.start.min(end));
    }

    /// Adds the table of the next segment in an archive.
    pub(super) fn merge(&mut self, next: KeyTable) {
        self.entries.retain(|entry| entry.start < next.entries[0].start);
        self.entries.extend(next.entries);
    }

    pub(super) fn fits(&self) -> bool {
        self.entries.len() <= MAX_KEYS
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut bytes = Le64::new(self.plain_until).0.to_vec();
        for &KeyEntry { id, start, check } in &self.entries {
            let raw = RawEntry { id: Le32::new(id), start: Le64::new(start), check };
            bytes.extend(bytemuck::bytes_of(&raw));
        }
        bytes
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<KeyTable> {
        let (plain_until, entries) = bytes.split_first_chunk()?;
        let entries: &[RawEntry] = bytemuck::try_cast_slice(entries).ok()?;
        let entry = |raw: &RawEntry| KeyEntry {
            id: raw.id.get(),
            start: raw.start.get().into(),
            check: raw.check,
        };
        let entries = Vec::from_iter(entries.iter().map(entry));
        let is_ordered = !entries.is_empty() && entries.is_sorted_by_key(|entry| entry.start);
        let table = KeyTable { plain_until: Le64(*plain_until).get().into(), entries };
        (is_ordered && table.fits()).then_some(table)
    }
}

/// Which key, and which salt, something is sealed under.
#[derive(Clone, Copy, Default, Pod, Zeroable, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct KeyName {
    id: [u8; 4],
    pub salt: Salt,
}

impl KeyName {
    pub fn new(id: u32, salt: Salt) -> KeyName {
        KeyName { id: id.to_le_bytes(), salt }
    }

    pub fn id(&self) -> u32 {
        u32::from_le_bytes(self.id)
    }
}

/// What it takes to open a checkpoint's note.
#[derive(Clone, Copy, Default, Pod, Zeroable, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct NoteSeal {
    pub key: KeyName,
    pub tag: GcmTag,
}

impl NoteSeal {
    pub(super) fn encode(self) -> Vec<u8> {
        bytemuck::bytes_of(&self).to_vec()
    }

    pub(super) fn decode(bytes: &[u8], keys: &KeyTable) -> Option<NoteSeal> {
        bytemuck::try_pod_read_unaligned(bytes)
            .ok()
            .filter(|seal: &NoteSeal| keys.has(seal.key.id()))
    }
}
