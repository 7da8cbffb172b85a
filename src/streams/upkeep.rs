//! The calls of the log beneath that cannot harm its streams.

use std::path::Path;
use std::time::SystemTime;

use super::handle::Streams;
use crate::engine::{Health, Usage};
use crate::error::Result;
use crate::flush::Flush;
use crate::format::history::History;
use crate::io_mode::IoMode;
use crate::lsn::Lsn;
use crate::maintain::FinishedSegments;
use crate::mirror::{Half, Scrubbed};
use crate::read::TimePosition;
use crate::recovery::Recovery;
use crate::stats::Stats;
use crate::store::Slot;
#[cfg(doc)]
use crate::wal::Wal;

impl Streams {
    /// Returns once the change at `lsn` and all before it are durable.
    ///
    /// # Errors
    /// Those of [`Wal::flush`].
    pub fn flush(&self, lsn: Lsn) -> Result<()> {
        self.wal.flush(lsn)
    }

    /// Starts a flush in the background. See [`Wal::flush_async`].
    pub fn flush_async(&self, lsn: Lsn) -> Flush {
        self.wal.flush_async(lsn)
    }

    /// Returns once all changes so far are durable.
    ///
    /// # Errors
    /// Those of [`Wal::flush_all`].
    pub fn flush_all(&self) -> Result<()> {
        self.wal.flush_all()
    }

    /// A flush without the sync.
    ///
    /// # Errors
    /// Those of [`Wal::write_out`].
    pub fn write_out(&self, lsn: Lsn) -> Result<()> {
        self.wal.write_out(lsn)
    }

    /// The same without blocking.
    ///
    /// # Errors
    /// Those of [`Wal::write_out_async`].
    pub async fn write_out_async(&self, lsn: Lsn) -> Result<()> {
        self.wal.write_out_async(lsn).await
    }

    /// The oldest position that the log keeps. See [`Wal::first_lsn`].
    pub fn first_lsn(&self) -> Lsn {
        self.wal.first_lsn()
    }

    /// All changes below this position are durable. See [`Wal::durable_end`].
    pub fn durable_end(&self) -> Lsn {
        self.wal.durable_end()
    }

    /// All changes so far lie below this position. See [`Wal::end_lsn`].
    pub fn end_lsn(&self) -> Lsn {
        self.wal.end_lsn()
    }

    /// Where the log was at `time`.
    ///
    /// # Errors
    /// Those of [`Wal::lsn_at`].
    pub fn lsn_at(&self, time: SystemTime) -> Result<TimePosition> {
        self.wal.lsn_at(time)
    }

    /// The ids of the keys that the next open needs. See [`Wal::key_ids`].
    pub fn key_ids(&self) -> Vec<u32> {
        self.wal.key_ids()
    }

    /// Keeps the log from `lsn` on, for an archiver.
    ///
    /// # Errors
    /// Those of [`Wal::create_slot`].
    pub fn create_slot(&self, name: &str, lsn: Lsn) -> Result<()> {
        self.wal.create_slot(name, lsn)
    }

    /// Moves a slot forward.
    ///
    /// # Errors
    /// Those of [`Wal::advance_slot`].
    pub fn advance_slot(&self, name: &str, lsn: Lsn) -> Result<()> {
        self.wal.advance_slot(name, lsn)
    }

    /// Limits how far a slot may fall behind.
    ///
    /// # Errors
    /// Those of [`Wal::limit_slot`].
    pub fn limit_slot(&self, name: &str, bytes: Option<u64>) -> Result<()> {
        self.wal.limit_slot(name, bytes)
    }

    /// Removes a slot.
    ///
    /// # Errors
    /// Those of [`Wal::remove_slot`].
    pub fn remove_slot(&self, name: &str) -> Result<()> {
        self.wal.remove_slot(name)
    }

    /// The slots, by name. See [`Wal::slots`].
    pub fn slots(&self) -> Vec<Slot> {
        self.wal.slots()
    }

    /// The finished segments, to archive.
    ///
    /// # Errors
    /// Those of [`Wal::finished_segments`].
    pub fn finished_segments(&self, from: Lsn) -> Result<FinishedSegments> {
        self.wal.finished_segments(from)
    }

    /// Finishes the current segment.
    ///
    /// # Errors
    /// Those of [`Wal::switch_segment`].
    pub fn switch_segment(&self) -> Result<Lsn> {
        self.wal.switch_segment()
    }

    /// Copies the durable log into `dir`, as a log of streams.
    ///
    /// # Errors
    /// Those of [`Wal::backup`].
    pub fn backup(&self, dir: impl AsRef<Path>) -> Result<Lsn> {
        self.wal.backup(dir)
    }

    /// The log's history. See [`Wal::history`].
    pub fn history(&self) -> History {
        self.wal.history()
    }

    /// What opening found, and what it dropped. See [`Wal::recovery`].
    pub fn recovery(&self) -> &Recovery {
        self.wal.recovery()
    }

    /// How the log reaches the disk. See [`Wal::io_mode`].
    pub fn io_mode(&self) -> IoMode {
        self.wal.io_mode()
    }

    /// What the log has done since it was opened, with its own copies and saves. See [`Wal::stats`].
    pub fn stats(&self) -> Stats {
        self.wal.stats()
    }

    /// How it is doing. See [`Wal::health`].
    pub fn health(&self) -> Health {
        self.wal.health()
    }

    /// Where its disk space goes. See [`Wal::usage`].
    pub fn usage(&self) -> Usage {
        self.wal.usage()
    }

    /// The halves of its mirror. See [`Wal::halves`].
    pub fn halves(&self) -> Vec<Half> {
        self.wal.halves()
    }

    /// Mends each half of its mirror from the other.
    ///
    /// # Errors
    /// Those of [`Wal::scrub`].
    pub fn scrub(&self) -> Result<Scrubbed> {
        self.wal.scrub()
    }

    /// Lets an empty directory replace the half that is out of service.
    ///
    /// # Errors
    /// Those of [`Wal::promote`].
    pub fn promote(&self) -> Result<()> {
        self.wal.promote()
    }

    /// Flushes, ends the background threads and unlocks the directory.
    ///
    /// # Errors
    /// Those of [`Wal::close`].
    pub fn close(&self) -> Result<()> {
        self.wal.close()
    }
}
