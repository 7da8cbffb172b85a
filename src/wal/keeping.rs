//! What the log keeps: checkpoints, slots, archives and backups.

use std::path::Path;
use std::time::Duration;

use super::Wal;
use crate::append::Stamper;
use crate::engine::Parts;
#[cfg(doc)]
use crate::error::ErrorKind::*;
use crate::error::{ErrorKind, Result};
use crate::lsn::Lsn;
use crate::maintain::{self, FinishedSegments};
use crate::store::{Checkpoint, Slot};

impl Wal {
    /// Flushes up to `lsn`, then stores it as where [`replay`](Self::replay) starts. Segments
    /// before it are reused.
    ///
    /// `lsn` is the start or the end of a batch. One before the last checkpoint is ignored.
    ///
    /// # Errors
    /// - [`InvalidLsn`] for any other position.
    /// - [`Poisoned`] and [`Closed`].
    /// - [`Io`] or [`Damaged`] if the segment that holds `lsn` cannot be read.
    pub fn checkpoint(&self, lsn: Lsn) -> Result<()> {
        self.checkpoint_with(lsn, &[])
    }

    /// A [`checkpoint`](Self::checkpoint) that stores `note` atomically with its position, such as
    /// the name of the snapshot that it belongs to. The next checkpoint replaces the note.
    ///
    /// # Errors
    /// Those of `checkpoint`, and [`TooLarge`] past [`Checkpoint::MAX_NOTE_BYTES`], 256 bytes.
    pub fn checkpoint_with(&self, lsn: Lsn, note: &[u8]) -> Result<()> {
        self.parts()?.retention.checkpoint(&*self.parts.lookup, lsn, note)
    }

    /// A [`checkpoint`](Self::checkpoint) that never blocks, on any runtime. Once it has been polled, it
    /// goes on even if it is cancelled.
    ///
    /// # Errors
    /// Those of `checkpoint`.
    pub async fn checkpoint_async(&self, lsn: Lsn) -> Result<()> {
        self.checkpoint_with_async(lsn, &[]).await
    }

    /// The same for [`checkpoint_with`](Self::checkpoint_with).
    ///
    /// # Errors
    /// Those of `checkpoint_with`.
    pub async fn checkpoint_with_async(&self, lsn: Lsn, note: &[u8]) -> Result<()> {
        let Parts { retention, lookup, proxies, .. } = self.parts()?;
        retention.check_checkpoint(note)?;
        let (retention, lookup, note) = (retention.clone(), lookup.clone(), note.to_vec());
        proxies.checkpoints.call(move || retention.checkpoint(&*lookup, lsn, &note)).await
    }

    /// Blocks until it is time to checkpoint, and tells whether that was within `timeout`: once `bytes` lie
    /// past the checkpoint, or an append has been refused as [`Full`] since the last call to checkpoint.
    ///
    /// It notices appends when they are flushed, and otherwise within half a second.
    ///
    /// # Errors
    /// [`Poisoned`] and [`Closed`], which end the wait.
    pub fn wait_checkpoint_due(&self, bytes: u64, timeout: Duration) -> Result<bool> {
        self.parts()?.reminder.wait(bytes, timeout)
    }

    /// Like [`wait_checkpoint_due`](Self::wait_checkpoint_due) with no timeout, on any runtime.
    ///
    /// # Errors
    /// Those of `wait_checkpoint_due`.
    pub async fn wait_checkpoint_due_async(&self, bytes: u64) -> Result<()> {
        self.parts()?.reminder.wait_async(bytes).await
    }

    /// Where [`replay`](Self::replay) starts, and the note that was stored with that.
    pub fn last_checkpoint(&self) -> Checkpoint {
        self.parts.lookup.checkpoint()
    }

    /// Keeps the log from `lsn` on, whatever the checkpoints, for a replica or an archiver.
    ///
    /// `lsn` is the start or the end of a batch, and is flushed first. The slot is durable, and
    /// holds its segments until it is advanced or removed.
    ///
    /// # Errors
    /// - [`InvalidOptions`] for an empty name, [`TooLarge`] past [`Slot::MAX_NAME_BYTES`], 64 bytes, and
    ///   [`AlreadyExists`] for one that is taken.
    /// - [`Full`] past [`Slot::MAX_COUNT`], 32 slots.
    /// - [`Trimmed`] before [`first_lsn`](Self::first_lsn), and those of [`checkpoint`](Self::checkpoint).
    pub fn create_slot(&self, name: &str, lsn: Lsn) -> Result<()> {
        self.parts()?.retention.create_slot(&*self.parts.lookup, name, lsn)
    }

    /// Moves a slot forward to `lsn`, durably. An older position is ignored.
    ///
    /// # Errors
    /// [`NotFound`] if there is no such slot, [`Trimmed`] if it is lost, and those of [`checkpoint`](Self::checkpoint).
    pub fn advance_slot(&self, name: &str, lsn: Lsn) -> Result<()> {
        self.parts()?.retention.advance_slot(&*self.parts.lookup, name, lsn)
    }

    /// Limits, durably, how far a slot may fall behind the end of the log. `None` lifts the limit.
    ///
    /// A slot that is further behind, and also behind the checkpoint, is *lost* for good: it keeps its name,
    /// holds nothing, and says so in [`Slot::is_lost`]. Remove it, and create it again for a new start.
    ///
    /// Under [`max_size`](crate::Options::max_size), leave two segments and the largest append beside the
    /// limit. The first limit changes the log to format 2 for good.
    ///
    /// # Errors
    /// [`NotFound`] if there is no such slot, [`Poisoned`] and [`Closed`].
    pub fn limit_slot(&self, name: &str, bytes: Option<u64>) -> Result<()> {
        self.parts()?.retention.limit_slot(name, bytes)
    }

    /// Removes a slot, durably, and releases what only it kept.
    ///
    /// # Errors
    /// [`NotFound`] if there is no such slot, [`Poisoned`] and [`Closed`].
    pub fn remove_slot(&self, name: &str) -> Result<()> {
        self.parts()?.retention.remove_slot(name)
    }

    /// The slots, by name.
    pub fn slots(&self) -> Vec<Slot> {
        Slot::all_of(&self.parts.retention.control())
    }

    /// The finished segments, starting with the one that holds `from`, the start or end of a batch.
    ///
    /// An archiver is a slot and this list:
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let archive = dir.path().join("archive");
    /// # let wal = pagewal::Options::new().segment_size(1 << 16).open(dir.path().join("log"))?;
    /// wal.create_slot("archiver", wal.first_lsn())?;
    /// let mut finished = wal.finished_segments(wal.first_lsn())?;
    /// wal.commit(b"a record")?;
    /// wal.switch_segment()?;
    /// while let Some(segment) = finished.next_segment()? {
    ///     segment.copy_to(&archive)?;
    ///     wal.advance_slot("archiver", segment.resume_lsn())?;
    /// }
    /// assert_eq!(pagewal::inspect::verify(&archive)?.records, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// Those of [`read_from`](Self::read_from), and [`InvalidLsn`] in the middle of a batch.
    pub fn finished_segments(&self, from: Lsn) -> Result<FinishedSegments> {
        FinishedSegments::new(&self.parts()?.lookup, &self.parts.flusher, from)
    }

    /// Fills the current segment with padding and flushes, so that it is finished and can be
    /// archived. An empty segment is left alone. Gives the end of the padding.
    ///
    /// # Errors
    /// Those of [`commit`](Self::commit).
    pub fn switch_segment(&self) -> Result<Lsn> {
        let Parts { appender, flusher, retention, space, stamper, .. } = self.parts()?;
        stamper.iter().for_each(Stamper::stamp_durably);
        let end =
            appender.finish_segment(retention.control().layout.segment_size, space.reserve())?;
        flusher.flush_now(end).map(|()| end)
    }

    /// Copies the log, from its first LSN to its durable end as of now, into `dir` as a log that
    /// can be opened. Gives that end.
    ///
    /// Appends and checkpoints go on meanwhile. `dir` is on this log's [`Vfs`](crate::vfs::Vfs).
    /// The copy is read back before it counts; an unfinished one does not open, and can be redone.
    ///
    /// # Errors
    /// None of these harms the log.
    /// - [`AlreadyExists`] if `dir` holds a log or an archive, and [`Locked`] if a copy into it is
    ///   under way.
    /// - [`Damaged`], [`Full`], [`Io`] and [`Closed`]. With a weak sync method, also [`Poisoned`].
    pub fn backup(&self, dir: impl AsRef<Path>) -> Result<Lsn> {
        let Parts { lookup, flusher, retention, stamper, .. } = self.parts()?;
        stamper.iter().for_each(Stamper::stamp_durably);
        let back_up = || maintain::back_up_open_log((lookup, flusher, retention), dir.as_ref());
        // It copies what one half of a mirror holds.
        back_up().or_else(|error| {
            match error.kind() == ErrorKind::Damaged && self.scrub().is_ok() {
                true => back_up(),
                false => Err(error),
            }
        })
    }
}
