//! The positions that a log stores, as callers see them.

use crate::error::{Error, ErrorKind, Result};
use crate::format::control::{Control, MAX_NOTE};
use crate::format::slots::{MAX_SLOT_NAME, MAX_SLOTS, SlotState};
use crate::lsn::Lsn;

/// Where replay starts. See [`Wal::last_checkpoint`](crate::Wal::last_checkpoint).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Checkpoint {
    /// Its position. Before the first checkpoint, that is the start of the log.
    pub lsn: Lsn,
    /// The bytes that were stored with it; empty if none were.
    pub note: Vec<u8>,
    /// There is a note, but it is encrypted and left out. That is so only in an
    /// [`Inspection`](crate::inspect::Inspection) that lacks its key.
    pub is_note_hidden: bool,
}

impl Checkpoint {
    /// The most bytes that a note can have.
    pub const MAX_NOTE_BYTES: usize = MAX_NOTE;

    pub(crate) fn new(lsn: Lsn, note: Option<Vec<u8>>) -> Checkpoint {
        Checkpoint { lsn, is_note_hidden: note.is_none(), note: note.unwrap_or_default() }
    }
}

/// A named position from which the log keeps its records. See
/// [`Wal::create_slot`](crate::Wal::create_slot).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Slot {
    /// Its name.
    pub name: String,
    /// Its position, or where it was when it was lost.
    pub lsn: Lsn,
    /// How far it may fall behind. See [`Wal::limit_slot`](crate::Wal::limit_slot).
    pub limit: Option<u64>,
    is_lost: bool,
}

impl Slot {
    /// The most bytes that a name can have.
    pub const MAX_NAME_BYTES: usize = MAX_SLOT_NAME;

    /// The most slots that a log can have.
    pub const MAX_COUNT: usize = MAX_SLOTS;

    /// Whether it has passed its limit, and so keeps nothing any more. Its replica must start again.
    pub fn is_lost(&self) -> bool {
        self.is_lost
    }

    pub(crate) fn all_of(control: &Control) -> Vec<Slot> {
        let slot = |(name, &SlotState { lsn, limit, is_lost }): (&String, _)| Slot {
            name: name.clone(),
            lsn,
            limit,
            is_lost,
        };
        control.slots.iter().map(slot).collect()
    }
}

pub fn remove_slot(control: &mut Control, name: &str) -> Result<()> {
    control.slots.remove(name).map(drop).ok_or_else(|| no_slot(name))
}

pub fn no_slot(name: &str) -> Error {
    let shown: String = name.chars().take(MAX_SLOT_NAME + 1).collect();
    Error::new(
        ErrorKind::NotFound,
        format!("there is no slot {shown:?}; list the slots to see their names"),
    )
}
