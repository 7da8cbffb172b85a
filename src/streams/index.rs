//! The streams of an open log, each behind a lock of its own.
//!
//! A stream has a slot from before its first record is appended, until it is gone and nobody uses the
//! slot. Nobody waits for a slot's lock while holding the map's.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::locations::Locations;
use super::stream::Stream;
use crate::lsn::Lsn;
use crate::runtime::Waiters;

#[derive(Default)]
pub struct Slot {
    pub stream: Option<Stream>,
    pub watches: Vec<Watch>,
    /// Where its last removal is, which a save that began before that has to know.
    pub removed_at: Lsn,
}

/// What a stream has for one follower.
pub struct Watch {
    pub queue: Arc<Waiters>,
    /// The lowest index that has been cut since it last looked, and where the last cut is in the log.
    pub cut: Option<(u64, Lsn)>,
}

pub type SharedSlot = Arc<Mutex<Slot>>;

pub struct Index {
    slots: RwLock<BTreeMap<u64, SharedSlot>>,
}

impl Index {
    pub fn new(streams: BTreeMap<u64, Stream>) -> Index {
        let slot = |stream| Arc::new(Mutex::new(Slot { stream: Some(stream), ..Slot::default() }));
        let slots = streams.into_iter().map(|(id, stream)| (id, slot(stream)));
        Index { slots: RwLock::new(slots.collect()) }
    }

    /// Looks at a stream under its lock.
    #[inline]
    pub fn look<T>(&self, id: u64, look: impl FnOnce(&Stream) -> T) -> Option<T> {
        let slot = self.slots.read().get(&id)?.clone();
        slot.lock().stream.as_ref().map(look)
    }

    /// Makes the slot if need be. If no stream comes of that, [`release`](Self::release) it.
    #[inline]
    pub fn slot(&self, id: u64) -> SharedSlot {
        let found = self.slots.read().get(&id).cloned();
        found.unwrap_or_else(|| self.slots.write().entry(id).or_default().clone())
    }

    /// Forgets those of these slots that have no stream and no user.
    pub fn release(&self, ids: &[u64]) {
        for id in ids {
            let mut slots = self.slots.write();
            let is_unused =
                |slot: &SharedSlot| Arc::strong_count(slot) == 1 && slot.lock().stream.is_none();
            if slots.get(id).is_some_and(is_unused) {
                slots.remove(id);
            }
        }
    }

    /// All slots, and what `meanwhile` gives at a moment when there are no others.
    pub fn list<T>(&self, meanwhile: impl FnOnce() -> T) -> (Vec<(u64, SharedSlot)>, T) {
        let slots = self.slots.read();
        (slots.iter().map(|(&id, slot)| (id, slot.clone())).collect(), meanwhile())
    }

    /// What `look` gives for each stream, under its lock, by rising id.
    pub fn each<T>(&self, look: impl Fn(&Stream) -> T) -> impl Iterator<Item = (u64, T)> {
        self.list(|| ()).0.into_iter().filter_map(move |(id, slot)| {
            let seen = slot.lock().stream.as_ref().map(&look);
            if seen.is_none() {
                drop(slot);
                self.release(&[id]);
            }
            Some((id, seen?))
        })
    }

    /// Each stream's first index and locations.
    pub fn locations(&self) -> impl Iterator<Item = (u64, (u64, Locations))> {
        self.each(|stream| (stream.bounds.first, stream.locations.clone()))
    }
}
