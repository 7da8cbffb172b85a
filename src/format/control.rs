//! One copy of the control file: all that the log knows besides its records.
//!
//! A decoded copy always has `first <= checkpoint <= mark`, inside the segments that it names.

use std::collections::{BTreeMap, BTreeSet};

use bytemuck::{Pod, Zeroable};

use super::features::Features;
use super::history::History;
use super::record::Epoch;
use super::segment::{Layout, RawLayout, SegmentNo};
use super::slots::{MAX_SLOT_NAME, MAX_SLOTS, RawLimit, SlotState};
use super::{CHECKSUMMED_SIZE, Flaw, Le32, Le64, Novelty, decode_block, encode_block};
use crate::lsn::Lsn;

pub const MAX_NOTE: usize = 256;

/// Far enough apart that the two copies share no sector and no page of any supported system.
pub const COPY_OFFSETS: [u64; 2] = [0, 64 << 10];
pub const FILE_SIZE: u64 = COPY_OFFSETS[1] + CHECKSUMMED_SIZE as u64;

const MAGIC: [u8; 8] = *b"pagewalC";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogState {
    /// Being written, or crashed: there may be records past the mark.
    Open = 1,
    /// The mark is the end.
    Closed = 2,
    /// As `Closed`, and the next writer starts a new history.
    Backup = 3,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Control {
    pub layout: Layout,
    pub history: History,
    pub state: LogState,
    pub epoch: Epoch,
    /// Everything below the mark has been through a real sync. The mark is always a batch end.
    pub mark: Lsn,
    /// The highest prepared segment.
    pub highest: SegmentNo,
    pub checkpoint: Lsn,
    /// As it is stored: sealed, if `features` has a seal for it.
    pub note: Vec<u8>,
    pub slots: BTreeMap<String, SlotState>,
    /// `epoch` repeats its bits, and where sealing begins.
    pub features: Features,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RawSlot {
    lsn: Le64,
    name_len: Le32,
    name: [u8; MAX_SLOT_NAME],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Raw {
    layout: RawLayout,
    sequence: Le64,
    history: Le64,
    state: Le32,
    epoch: Le32,
    epoch_start: Le64,
    pad_unit: Le64,
    mark: Le64,
    oldest: Le64,
    highest: Le64,
    checkpoint: Le64,
    note_len: Le32,
    slot_count: Le32,
    note: [u8; MAX_NOTE],
    slots: [RawSlot; MAX_SLOTS],
}

impl Control {
    /// A log with no record and no segment, which is to start at `start`.
    pub fn empty(layout: Layout, history: History, epoch: u32, start: Lsn) -> Control {
        Control {
            layout,
            history,
            state: LogState::Closed,
            epoch: Epoch::new(epoch, start, 1, &Features::default()),
            mark: start,
            highest: layout.segment_before(start),
            checkpoint: start,
            note: Vec::new(),
            slots: BTreeMap::new(),
            features: Features::default(),
        }
    }

    /// Brings the epoch in line with a change of the features.
    pub fn take_note_of_features(&mut self) {
        let Epoch { number, start, pad_unit, .. } = self.epoch;
        self.epoch = Epoch::new(number, start, pad_unit, &self.features);
    }

    /// The oldest position that anyone has asked to keep.
    pub fn first(&self) -> Lsn {
        self.held().fold(self.checkpoint, Lsn::min)
    }

    /// The positions of the slots that are not lost.
    pub fn held(&self) -> impl Iterator<Item = Lsn> {
        self.slots.values().filter_map(SlotState::held)
    }

    /// Whether `lsn` is stored here, and so is known to be a boundary.
    pub fn names(&self, lsn: Lsn) -> bool {
        lsn == self.checkpoint || self.held().any(|slot| slot == lsn)
    }

    /// The oldest retained segment.
    pub fn oldest(&self) -> SegmentNo {
        self.layout.segment_of(self.first())
    }

    pub fn prepared_end(&self) -> Lsn {
        self.layout.end_of(self.highest)
    }

    /// The keys that it takes to read the note, and all that the log keeps up to `end`.
    pub fn key_ids(&self, end: Lsn) -> BTreeSet<u32> {
        let Features { keys, note_seal, .. } = &self.features;
        let ids = keys.iter().flat_map(|keys| keys.ids_for(self.first()..end));
        ids.chain(note_seal.map(|seal| seal.key.id())).collect()
    }

    pub fn encode(&self, sequence: u64) -> [u8; CHECKSUMMED_SIZE] {
        debug_assert!(self.is_consistent(), "{self:?}");
        let mut raw = Raw {
            layout: RawLayout::new(&self.layout),
            sequence: Le64::new(sequence),
            history: Le64::new(self.history),
            state: Le32::new(self.state as u32),
            epoch: Le32::new(self.epoch.number),
            epoch_start: Le64::new(self.epoch.start),
            pad_unit: Le64::new(self.epoch.pad_unit),
            mark: Le64::new(self.mark),
            oldest: Le64::new(self.oldest().0),
            highest: Le64::new(self.highest.0),
            checkpoint: Le64::new(self.checkpoint),
            note_len: Le32::new(self.note.len() as u32),
            slot_count: Le32::new(self.slots.len() as u32),
            ..Raw::zeroed()
        };
        raw.note[..self.note.len()].copy_from_slice(&self.note);
        for (slot, (name, state)) in raw.slots.iter_mut().zip(&self.slots) {
            slot.lsn = Le64::new(state.lsn);
            slot.name_len = Le32::new(name.len() as u32);
            slot.name[..name.len()].copy_from_slice(name.as_bytes());
        }
        let limits = Vec::from_iter(self.slots.values().map(SlotState::raw_limit));
        encode_block(MAGIC, &raw, self.features.encode(Some(bytemuck::cast_slice(&limits))))
    }

    /// Returns the copy's sequence number and its content.
    pub fn decode(block: &[u8; CHECKSUMMED_SIZE]) -> Result<(u64, Control), Flaw> {
        const IMPOSSIBLE: Flaw = Flaw::Invalid("the control file holds impossible values");
        let (raw, features): (&Raw, _) =
            decode_block(MAGIC, block, "the control file fails its checksum")?;
        let (features, limits) = Features::decode(features)?;
        let state = [LogState::Open, LogState::Closed, LogState::Backup]
            .into_iter()
            .find(|&state| state as u32 == raw.state.get())
            .ok_or(Flaw::Unknown(Novelty::Feature))?;
        let slots = raw.slots.get(..raw.slot_count.get() as usize).ok_or(IMPOSSIBLE)?;
        let limits: &[RawLimit] = bytemuck::try_cast_slice(limits).map_err(|_| IMPOSSIBLE)?;
        if limits.len() != if features.has_slot_limits() { slots.len() } else { 0 } {
            return Err(IMPOSSIBLE);
        }
        let slots = slots.iter().enumerate().map(|(index, slot)| {
            let name = str::from_utf8(slot.name.get(..slot.name_len.get() as usize)?).ok()?;
            let state = SlotState::at(slot.lsn.get().into());
            let state = limits.get(index).map_or(Some(state), |limit| state.with_limit(limit))?;
            Some((name.to_owned(), state))
        });
        let control = Control {
            layout: raw.layout.get()?,
            history: raw.history.get().into(),
            state,
            epoch: Epoch::new(
                raw.epoch.get(),
                raw.epoch_start.get().into(),
                raw.pad_unit.get(),
                &features,
            ),
            mark: raw.mark.get().into(),
            highest: SegmentNo(raw.highest.get()),
            checkpoint: raw.checkpoint.get().into(),
            note: raw.note.get(..raw.note_len.get() as usize).ok_or(IMPOSSIBLE)?.to_vec(),
            slots: slots.collect::<Option<_>>().ok_or(IMPOSSIBLE)?,
            features,
        };
        let sequence = raw.sequence.get();
        let sound = control.is_consistent()
            && control.oldest().0 == raw.oldest.get()
            && i64::try_from(sequence).is_ok();
        if sound { Ok((sequence, control)) } else { Err(IMPOSSIBLE) }
    }

    fn is_consistent(&self) -> bool {
        let Epoch { number, start, pad_unit, .. } = self.epoch;
        let Features { keys, note_seal, .. } = &self.features;
        let mut positions =
            self.slots.values().map(|slot| slot.lsn).chain([self.checkpoint, start]);
        number != 0
            && self.epoch == Epoch::new(number, start, pad_unit, &self.features)
            && keys.as_ref().is_none_or(|keys| keys.last().start <= self.mark)
            && note_seal.is_some() == (keys.is_some() && !self.note.is_empty())
            && pad_unit.is_power_of_two()
            && pad_unit <= self.layout.page_size
            && self.layout.can_hold(self.highest)
            && self.mark <= self.prepared_end()
            && self.oldest() >= SegmentNo::FIRST
            && positions.all(|lsn| lsn <= self.mark)
    }
}
