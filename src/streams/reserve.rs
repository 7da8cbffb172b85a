//! The room that each kind of append leaves free, so that a full log can always be emptied.
//!
//! ```text
//! head ─▶ pushes │ trims │ a save and a segment's copies │ emptying each stream │ a last save │
//! ```

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::space::Space;

/// The reserve, and two segments for entries beside the one that is partly free.
pub const LEAST_FILES: u64 = 5;

/// The most that a change of two steps without data takes, and a save beside its streams.
const SMALL_CHANGE: u64 = 128;

/// The log hears of the reserve when it has changed by about this much.
const GRAIN: u64 = 16 << 10;

/// Who appends. Each may go further into the reserve than the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    /// Adds to what has to be kept.
    Growth,
    /// Only drops something.
    Shrinking,
    /// A copy or a save, on the way to freeing a segment.
    Reclaiming,
    /// Drops a stream, or the last of its entries. Neither can be done twice without growth.
    Emptying,
    /// A save that frees more than it takes.
    LastSave,
}

/// The size of an index.
#[derive(Clone, Copy, Default)]
pub struct Load {
    pub streams: u64,
    /// The most that its streams take in a save.
    pub weight: u64,
}

/// The counts order nothing.
pub struct Reserve {
    space: Arc<Space>,
    segment: u64,
    /// The most padding that a flush adds.
    padding: u64,
    /// What the caller asked for, which adds to the room for trims.
    extra: u64,
    streams: AtomicU64,
    weight: AtomicU64,
}

impl Reserve {
    pub fn new(space: &Arc<Space>, (segment, padding): (u64, u64), load: Load) -> Reserve {
        let (streams, weight) = (load.streams.into(), load.weight.into());
        let reserve = Reserve {
            space: space.clone(),
            segment,
            padding,
            extra: space.reserve(),
            streams,
            weight,
        };
        reserve.publish();
        space.set_opening(false);
        space.keeper_bell.notify();
        reserve
    }

    pub fn load(&self) -> Load {
        Load { streams: self.streams.load(Relaxed), weight: self.weight.load(Relaxed) }
    }

    /// The most that a save takes just now.
    pub fn save_size(&self) -> u64 {
        self.load().weight + self.small_change()
    }

    /// The most that one takes, with its flush.
    pub fn small_change(&self) -> u64 {
        SMALL_CHANGE + self.padding
    }

    /// What `claim` leaves free, if it adds `weight` to the index.
    pub fn keep_free(&self, claim: Claim, weight: u64) -> u64 {
        self.for_index(claim, self.save_size() + weight, self.load().streams)
    }

    /// What growth leaves free even in a log with no streams.
    pub fn least(&self) -> u64 {
        self.for_index(Claim::Growth, self.small_change(), 0)
    }

    fn for_index(&self, claim: Claim, save: u64, streams: u64) -> u64 {
        let shares = [
            self.segment + self.extra,
            save + self.segment + self.segment / 8,
            2 * streams * self.small_change(),
            save,
        ];
        shares[claim as usize..].iter().sum()
    }

    /// Gives how many there now are.
    pub fn add_streams(&self, count: u64) -> u64 {
        self.streams.fetch_add(count, Relaxed) + count
    }

    pub fn remove_streams(&self, count: u64) {
        self.streams.fetch_sub(count, Relaxed);
    }

    pub fn change_weight(&self, from: u64, to: u64) {
        let difference = to.wrapping_sub(from);
        let before = self.weight.fetch_add(difference, Relaxed);
        if before / GRAIN != before.wrapping_add(difference) / GRAIN {
            self.publish();
        }
    }

    /// Has the log prepare it, and keep padding and time stamps out of it.
    pub fn publish(&self) {
        self.space.set_reserve(self.keep_free(Claim::Growth, 0));
    }
}
