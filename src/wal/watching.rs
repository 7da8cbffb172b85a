//! What an open log tells of itself.

use super::Wal;
use crate::engine::{Health, Usage};
use crate::format::history::History;
use crate::io_mode::IoMode;
use crate::lsn::Lsn;
use crate::recovery::Recovery;
use crate::stats::Stats;

impl Wal {
    /// The log's history. A rollback keeps it, so a replica should go by a [`Bookmark`](crate::Bookmark).
    pub fn history(&self) -> History {
        self.parts.retention.control().history
    }

    /// What opening found, and what it dropped.
    pub fn recovery(&self) -> &Recovery {
        &self.recovery
    }

    /// How the log reaches the disk at the moment.
    pub fn io_mode(&self) -> IoMode {
        let (method, segments) = (&self.settings.sync_method, &self.parts.lookup.source.files);
        let direct = segments.is_direct();
        IoMode {
            sync_method: method.name().to_owned(),
            guarantee: method.guarantee(),
            direct,
            fallback: segments.fallback().filter(|_| !direct).map(str::to_owned),
            caveat: self.caveat,
        }
    }

    /// What the log has done since it was opened. This does no I/O, and waits for none.
    pub fn stats(&self) -> Stats {
        self.parts.progress.stats()
    }

    /// How it is doing. This does no I/O and waits for none, so it tells of a hung disk while that hangs.
    ///
    /// Every call counts that writes, syncs, opens or looks for a file. Reads do not.
    pub fn health(&self) -> Health {
        self.parts.pulse.health()
    }

    /// Where its disk space goes. This does no I/O, and waits for none.
    pub fn usage(&self) -> Usage {
        self.parts.gauge.usage()
    }

    /// How many bytes of the log lie from one position to another, with headers and padding. It is
    /// zero unless `to` is the later.
    pub fn bytes_between(&self, from: Lsn, to: Lsn) -> u64 {
        to.since(from)
    }

    /// The ids of the keys that the next open needs, in rising order. None if it is not encrypted.
    /// An old one goes once the checkpoint and all slots have passed its records.
    pub fn key_ids(&self) -> Vec<u32> {
        self.parts.retention.control().key_ids(Lsn::LIMIT).into_iter().collect()
    }
}
