//! A slot as the control file stores it, and the extension that holds what version 1 has no room for.

use bytemuck::{Pod, Zeroable};

use super::Le64;
use crate::lsn::Lsn;

pub const MAX_SLOTS: usize = 32;
pub const MAX_SLOT_NAME: usize = 64;
/// The most that the extension takes.
pub(super) const MAX_LIMITS_SIZE: usize = MAX_SLOTS * size_of::<RawLimit>();

const LIMITED: u8 = 1;
const LOST: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlotState {
    /// For a lost slot, where it was last.
    pub lsn: Lsn,
    pub limit: Option<u64>,
    pub is_lost: bool,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct RawLimit {
    flags: u8,
    bytes: Le64,
}

impl SlotState {
    pub fn at(lsn: Lsn) -> SlotState {
        SlotState { lsn, limit: None, is_lost: false }
    }

    /// The position from which it keeps the log.
    pub fn held(&self) -> Option<Lsn> {
        (!self.is_lost).then_some(self.lsn)
    }

    /// Whether it lies further behind `end` than it may.
    pub fn is_past_limit(&self, end: Lsn) -> bool {
        self.limit.is_some_and(|limit| end.since(self.lsn) > limit)
    }

    pub(super) fn raw_limit(&self) -> RawLimit {
        let flags = self.limit.map_or(0, |_| LIMITED) | if self.is_lost { LOST } else { 0 };
        RawLimit { flags, bytes: Le64::new(self.limit.unwrap_or(0)) }
    }

    pub(super) fn with_limit(self, raw: &RawLimit) -> Option<SlotState> {
        let limit = (raw.flags & LIMITED != 0).then(|| raw.bytes.get());
        let is_known = raw.flags & !(LIMITED | LOST) == 0;
        is_known.then_some(SlotState { limit, is_lost: raw.flags & LOST != 0, ..self })
    }
}
