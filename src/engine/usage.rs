//! Where a log's disk space goes, from what the parts already know.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::flush::headroom;
use crate::format::control::{Control, FILE_SIZE};
use crate::format::slots::SlotState;
use crate::lsn::Lsn;
use crate::progress::Progress;
use crate::retention::Retention;
use crate::space::{Space, Spares};

/// Where a log's disk space goes. See [`Wal::usage`](crate::Wal::usage).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The size of its control file and segment files together, less one that is being made or deleted.
    pub disk_bytes: u64,
    /// What lies past the checkpoint.
    pub to_replay_bytes: u64,
    /// The part of `disk_bytes` in files that hold no record: prepared ahead, or waiting to be reused.
    pub spare_bytes: u64,
    /// How much more can be appended under [`max_size`](crate::Options::max_size), headers included,
    /// without the reserve. `None` if there is no limit.
    pub free_bytes: Option<u64>,
    /// For each slot, how far it lies behind the checkpoint. A lost one holds nothing.
    pub held_bytes: BTreeMap<String, u64>,
}

pub struct Gauge {
    progress: Arc<Progress>,
    retention: Arc<Retention>,
    space: Arc<Space>,
    spares: Arc<Spares>,
    /// How many bytes of the log `max_size` has room for.
    pub capacity: Option<u64>,
}

impl Gauge {
    pub fn new(
        (progress, retention): (&Arc<Progress>, &Arc<Retention>),
        (space, spares): (&Arc<Space>, &Arc<Spares>),
        capacity: Option<u64>,
    ) -> Gauge {
        Gauge {
            progress: progress.clone(),
            retention: retention.clone(),
            space: space.clone(),
            spares: spares.clone(),
            capacity,
        }
    }

    /// How much more fits under `max_size`, the reserve included.
    pub fn room(&self) -> Option<u64> {
        let control = self.retention.control();
        let used = self.progress.head().since(control.layout.start_of(control.oldest()));
        Some(self.capacity?.saturating_sub(used + headroom(control.epoch.pad_unit)))
    }

    pub fn usage(&self) -> Usage {
        let (control, (spares, in_use)) = (self.retention.control(), self.spares.count());
        let files = spares + control.highest.next().since(in_use);
        let free_bytes = self.room().map(|room| room.saturating_sub(self.space.reserve()));
        Usage { free_bytes, ..Usage::of(&control, self.progress.head(), (files, spares)) }
    }
}

impl Usage {
    /// For a log with so many segment files, of which so many are spares.
    pub(crate) fn of(control: &Control, end: Lsn, (files, spares): (u64, u64)) -> Usage {
        let layout = control.layout;
        let ahead = control.highest.since(layout.segment_before(end));
        let held = |(name, slot): (&String, &SlotState)| {
            (name.clone(), slot.held().map_or(0, |lsn| control.checkpoint.since(lsn)))
        };
        Usage {
            disk_bytes: FILE_SIZE + files * layout.file_size(),
            to_replay_bytes: end.since(control.checkpoint),
            spare_bytes: (spares + ahead) * layout.file_size(),
            free_bytes: None,
            held_bytes: control.slots.iter().map(held).collect(),
        }
    }
}
