//! Finished segments, and copying them into an archive.
//!
//! A segment is finished once the batch that crosses its end is behind a real barrier. No recovery
//! can drop that batch, so within a history the segment never changes again.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::error::{Error, ErrorKind, Result};
use crate::format::segment::{SegmentNo, Stamp};
use crate::lsn::Lsn;
use crate::read::Reader;
use crate::store::{self, Draft, Listing};
use crate::vfs::Dir;
use crate::write::Log;

/// A log's segments in order, as they are finished. See
/// [`Wal::finished_segments`](crate::Wal::finished_segments).
///
/// It checks every record of a segment before it gives the segment out.
pub struct FinishedSegments {
    log: Arc<Log>,
    reader: Reader,
    next: SegmentNo,
    /// The first known batch boundary at or after the start of `next`.
    first: Lsn,
    /// The last batch that was read.
    batch: std::ops::Range<Lsn>,
}

impl FinishedSegments {
    pub(crate) fn new(log: &Arc<Log>, from: Lsn) -> Result<FinishedSegments> {
        let (reader, next) = (log.read_from(from, true)?, log.segments.layout.segment_of(from));
        Ok(FinishedSegments { log: log.clone(), reader, next, first: from, batch: from..from })
    }

    /// The next segment, or `None` if it is not finished yet.
    ///
    /// # Errors
    /// Those of [`Reader::next_record`]. With a weak sync method, also
    /// [`Poisoned`](ErrorKind::Poisoned).
    pub fn next_segment(&mut self) -> Result<Option<FinishedSegment>> {
        let (layout, number) = (self.log.segments.layout, self.next);
        self.log.watch.check_open()?;
        if self.log.watch.end.get() < layout.end_of(number) {
            return Ok(None);
        }
        while self.batch.end < layout.end_of(number) {
            let Some(header) = self.reader.step(false)? else { return Ok(None) };
            if header.tag.ends_batch() {
                self.batch = self.batch.end..header.end();
            }
        }
        self.log.raise_barrier()?;
        self.next = number.next();
        // The end of a batch that runs on through the next segment would skip that one.
        let skips = layout.segment_of(self.batch.end) > self.next;
        let resume = if skips { self.batch.start } else { self.batch.end };
        let first = std::mem::replace(&mut self.first, self.batch.end);
        Ok(Some(FinishedSegment { log: self.log.clone(), number, first, resume }))
    }

    /// Blocks until the next segment is finished, and tells whether that was within `timeout`.
    ///
    /// # Errors
    /// [`Closed`](ErrorKind::Closed) or [`Poisoned`](ErrorKind::Poisoned) if it never will be.
    pub fn wait(&mut self, timeout: Duration) -> Result<bool> {
        self.log.watch.wait_far(self.log.segments.layout.end_of(self.next), timeout)
    }
}

/// A segment that will not change any more.
pub struct FinishedSegment {
    log: Arc<Log>,
    number: SegmentNo,
    first: Lsn,
    resume: Lsn,
}

impl FinishedSegment {
    /// The name of its file, in the log and in an archive. Names sort in the log's order.
    pub fn file_name(&self) -> String {
        self.number.file_name()
    }

    /// Where to advance the archiver's slot once this segment and all before it are copied.
    /// Listing again from there misses no segment, though it may repeat some.
    pub fn resume_lsn(&self) -> Lsn {
        self.resume
    }

    /// Copies the segment into the directory `archive`, atomically and durably, and gives its path
    /// there. The directory is on the log's [`Vfs`](crate::vfs::Vfs), and is created if need be. If
    /// it has the segment already, that is kept. It takes no lock, so only one archiver at a time
    /// may copy into a directory.
    ///
    /// # Errors
    /// - [`AlreadyExists`](ErrorKind::AlreadyExists) if the directory holds a log, or the archive
    ///   of another log or history.
    /// - [`Trimmed`](ErrorKind::Trimmed) if no slot kept the segment.
    /// - [`Closed`](ErrorKind::Closed), [`Damaged`](ErrorKind::Damaged), [`Full`](ErrorKind::Full)
    ///   and [`Io`](ErrorKind::Io). None of them harms the log.
    pub fn copy_to(&self, archive: impl AsRef<Path>) -> Result<PathBuf> {
        let (segments, control) = (&self.log.segments, self.log.control());
        let archive = segments.dir.sibling(archive.as_ref()).anchored()?;
        let listing = Listing::of(&archive)?;
        self.check_archive(&archive, &listing)?;
        if !listing.segments.contains(&self.number) {
            self.check_retained()?;
            if listing.segments.is_empty() {
                archive.create()?;
            }
            let stamp =
                Stamp { history: control.history, epoch: control.epoch.number, first: self.first };
            let draft =
                Draft::of_segment(segments, (self.number, Some(stamp)), Lsn::LIMIT, &archive);
            // What was read is this segment only if the file was not reused meanwhile.
            if let Err(error) = self.check_retained() {
                return draft.map_or(Ok(()), Draft::discard).and(Err(error));
            }
            draft?.publish()?;
        }
        archive.sync()?;
        Ok(archive.join(&self.file_name()))
    }

    fn check_retained(&self) -> Result<()> {
        self.log.watch.check_open()?;
        let control = self.log.control();
        if self.number >= control.oldest() {
            return Ok(());
        }
        Err(Error::trimmed(control.layout.start_of(self.number), Some(control.first())))
    }

    fn check_archive(&self, archive: &Dir, listing: &Listing) -> Result<()> {
        let control = self.log.control();
        let mut fits = !listing.has_control && !listing.is_unfinished_copy;
        for &number in listing.segments.get(&self.number).into_iter().chain(listing.segments.last())
        {
            fits = fits && {
                let header = store::read_header(archive, number)?;
                let history = header.stamp.map(|stamp| stamp.history);
                header.layout == control.layout && history == Some(control.history)
            };
        }
        if fits {
            return Ok(());
        }
        let message = "the directory holds a log, or the archive of another log or history; archive \
                       each history into a directory of its own";
        Err(Error::new(ErrorKind::AlreadyExists, message).in_file(&archive.path))
    }
}

impl fmt::Debug for FinishedSegments {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FinishedSegments")
            .field("next", &self.next.file_name())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for FinishedSegment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FinishedSegment")
            .field("file_name", &self.file_name())
            .finish_non_exhaustive()
    }
}
