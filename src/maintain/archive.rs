//! Finished segments, and copying them into an archive.
//!
//! A segment is finished once the batch that crosses its end is through a real sync. No recovery
//! can drop that batch, so within a history the segment never changes again.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::intake::{Holding, Intake};
use super::subject::Subject;
use super::survey::{Status, Survey};
use crate::engine::Lookup;
use crate::error::{Error, ErrorKind, Result};
use crate::flush::Flusher;
use crate::format::segment::{SegmentHeader, SegmentNo, Stamp};
use crate::lsn::Lsn;
#[cfg(doc)]
use crate::read::Reader;
use crate::read::{self, Scanner, walk};
use crate::store::{CONTROL, Draft, Listing};

/// A log's segments in order, as they are finished. See
/// [`Wal::finished_segments`](crate::Wal::finished_segments) and
/// [`Inspection::segments_to_archive`](crate::inspect::Inspection::segments_to_archive).
///
/// It checks every record of a segment before it gives the segment out.
pub struct FinishedSegments {
    log: Arc<Subject>,
    /// At the end of `batch`.
    scanner: Scanner,
    next: SegmentNo,
    /// The first known batch boundary at or after the start of `next`.
    first: Lsn,
    /// The last batch that was read.
    batch: std::ops::Range<Lsn>,
    copied: Copied,
}

/// The archive of the last copy, and the run of segments there that is known to match the log.
#[derive(Clone, Default)]
struct Copied(Arc<Mutex<Option<(PathBuf, Run)>>>);

type Run = RangeInclusive<SegmentNo>;

impl Copied {
    fn has(&self, archive: &Path, number: SegmentNo) -> bool {
        self.0.lock().as_ref().is_some_and(|(path, run)| path == archive && run.contains(&number))
    }

    fn add(&self, archive: &Path, number: SegmentNo) {
        let mut copied = self.0.lock();
        let run = match copied.take().filter(|(path, _)| path == archive) {
            Some((_, run)) if run.contains(&number) => run,
            Some((_, run)) if run.end().next() == number => *run.start()..=number,
            _ => number..=number,
        };
        *copied = Some((archive.to_owned(), run));
    }
}

impl FinishedSegments {
    pub(crate) fn new(log: &Lookup, flusher: &Arc<Flusher>, from: Lsn) -> Result<FinishedSegments> {
        log.scanner_at(from, true)?;
        let (source, origin, flusher) =
            (log.source.clone(), log.origin.clone(), Some(flusher.clone()));
        let next = source.files.layout.segment_of(from);
        Ok(FinishedSegments::at(
            Subject { source, origin, control: log.control(), flusher, _lock: None },
            next,
            from,
        ))
    }

    /// Those of a log seen from outside that come after the last in `archive`.
    pub(crate) fn lacking_in(log: &Survey, archive: &Path) -> Result<FinishedSegments> {
        let (source, control) = (log.source.clone(), Arc::new(log.control.clone()));
        if log.status == Status::Archive {
            let message = "this is an archive already; name a log";
            return Err(
                Error::new(ErrorKind::InvalidOptions, message).in_file(&source.files.dir.path)
            );
        }
        let archive = source.files.dir.sibling(archive).anchored()?;
        let intake = Intake::open(&archive, &source, control.history, control.oldest())?;
        let lock = intake.lock()?;
        let next = match Listing::of(&intake.dir)?.segments.last() {
            Some(&last) if intake.size(last)? < Some(control.layout.file_size()) => last,
            Some(last) => last.next(),
            None => control.oldest(),
        };
        let start = control.layout.start_of(next);
        Intake::open(&archive, &source, control.history, next)?;
        if next < control.oldest() {
            let message = format!(
                "the log has let go of the segment {} before it was archived; archive into a new \
                 directory, and keep segments with a slot",
                next.file_name()
            );
            return Err(Error::new(ErrorKind::Trimmed, message).in_file(&archive.path).at(start));
        }
        let mut end = log.verdict.end;
        if start > end {
            // The log may have grown since it was inspected.
            end = Survey::of(source.files.dir.clone())?.verdict.end;
            read::current_control(&source.files, control.epoch, Lsn::LIMIT)?;
        }
        if start > end {
            let message = "the archive reaches further than the log, which was rolled back; archive into a new directory";
            return Err(Error::new(ErrorKind::AlreadyExists, message).in_file(&intake.dir.path));
        }
        let from = log.boundary_at_or_after(start, end)?;
        // The batch that ends there may run through several segments, and where it starts is not known.
        let batch = control.first()..from;
        let subject = Subject { source, origin: log.origin(), control, flusher: None, _lock: lock };
        Ok(FinishedSegments { batch, ..FinishedSegments::at(subject, next, from) })
    }

    fn at(log: Subject, next: SegmentNo, from: Lsn) -> FinishedSegments {
        let scanner = Scanner::new(log.source.clone(), log.control.epoch, from);
        let (batch, copied) = (from..from, Copied::default());
        FinishedSegments { log: log.into(), scanner, next, first: from, batch, copied }
    }

    /// The next segment, or `None` if it is not finished yet.
    ///
    /// # Errors
    /// Those of [`Reader::next_record`]. With a weak sync method, also
    /// [`Poisoned`](ErrorKind::Poisoned).
    pub fn next_segment(&mut self) -> Result<Option<FinishedSegment>> {
        let (layout, number) = (self.log.source.files.layout, self.next);
        let limit = self.log.firm_end()?;
        if limit < layout.end_of(number) {
            return Ok(None);
        }
        self.check_records(layout.end_of(number), limit)?;
        self.log.settle()?;
        self.next = number.next();
        // If the batch runs on through the whole next segment, resuming from its end would skip
        // that segment. Resume from its start then.
        let skips = layout.segment_of(self.batch.end) > self.next;
        let resume = if skips { self.batch.start } else { self.batch.end };
        let first = std::mem::replace(&mut self.first, self.batch.end);
        let (log, copied) = (self.log.clone(), self.copied.clone());
        Ok(Some(FinishedSegment { log, number, first, resume, copied }))
    }

    /// Checks records up to the first batch end at or past `end`. The log is durable up to `limit`.
    fn check_records(&mut self, end: Lsn, limit: Lsn) -> Result<()> {
        let FinishedSegments { log, scanner, batch, .. } = self;
        log.origin.check_kept(batch.end)?;
        let walked = walk(scanner, (end, limit), |header, _| {
            if header.tag.ends_batch() {
                *batch = batch.end..header.end();
            }
        });
        let error = match walked {
            Ok(None) => return Ok(()),
            Ok(Some(flaw)) => scanner.damage(flaw.into()),
            Err(error) => error,
        };
        let error = log.origin.explain(scanner.position(), error);
        scanner.forget();
        scanner.seek(batch.end);
        Err(error)
    }

    /// Blocks until the next segment is finished, and tells whether that was within `timeout`.
    ///
    /// # Errors
    /// [`Closed`](ErrorKind::Closed) or [`Poisoned`](ErrorKind::Poisoned) if it never will be.
    pub fn wait(&mut self, timeout: Duration) -> Result<bool> {
        self.log.wait(self.log.source.files.layout.end_of(self.next), timeout)
    }
}

/// A segment that will not change any more.
pub struct FinishedSegment {
    log: Arc<Subject>,
    number: SegmentNo,
    first: Lsn,
    resume: Lsn,
    copied: Copied,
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
    /// there. The directory is on the log's [`Vfs`](crate::vfs::Vfs), and is created if need be.
    ///
    /// The copy is read back before it counts. A file that is there already is kept if it holds
    /// this segment's bytes, and replaced if it holds only their start. The time does not grow with
    /// the archive. It takes no lock, so only one archiver at a time may copy into a directory.
    ///
    /// # Errors
    /// - [`AlreadyExists`](ErrorKind::AlreadyExists) if the directory holds a log, the archive of
    ///   another log or history, or other bytes for this segment or the one before. That is what a
    ///   log finds after it has been rolled back.
    /// - [`Trimmed`](ErrorKind::Trimmed) if no slot kept the segment.
    /// - [`Damaged`](ErrorKind::Damaged), also if the archive's file before it is cut short.
    /// - [`Closed`](ErrorKind::Closed), [`Full`](ErrorKind::Full) and [`Io`](ErrorKind::Io).
    ///   None of them harms the log.
    pub fn copy_to(&self, archive: impl AsRef<Path>) -> Result<PathBuf> {
        self.log.check_open()?;
        let Subject { source, control, .. } = &*self.log;
        let archive = source.files.dir.sibling(archive.as_ref()).anchored()?;
        let archive = archive.creating_with(source.files.dir.permissions_of(CONTROL));
        let retained = self.check_retained(self.number);
        if !self.copied.has(&archive.path, self.number) {
            retained.clone()?;
        }
        self.log.check_open()?;
        let intake = Intake::open(&archive, source, control.history, self.number)?;
        let (archive, previous) = (&intake.dir, self.number.previous());
        if retained.is_err() && intake.size(self.number)? == Some(control.layout.file_size()) {
            return Ok(archive.join(&self.file_name()));
        }

        // Check again after the comparison that the segment is retained. Otherwise:
        //   archiver: finds the segment retained
        //   log:      checkpoints past it, and reuses its file
        //   archiver: reads later records there, and reports that the archive differs
        let holding = intake.compare(self.number);
        self.check_retained(self.number)?;
        if holding? != Holding::Whole {
            self.check_previous(&intake, previous)?;
            let stamp =
                Stamp { history: control.history, epoch: control.epoch.number, first: self.first };
            let range = control.layout.start_of(self.number)..control.layout.end_of(self.number);
            let draft = source.header_for_copy(self.number, &control.features).and_then(|own| {
                let features = control.features.for_archive(range, own.features);
                let header = SegmentHeader { stamp: Some(stamp), features, ..own };
                Draft::of_segment(source, &header, Lsn::LIMIT, archive)
            });
            if let Err(error) = self.check_retained(self.number) {
                return draft.map_or(Ok(()), |draft| draft.discard()).and(Err(error));
            }
            draft?.read_back()?.publish()?;
        }
        archive.sync()?;
        archive.check_in_place()?;
        self.copied.add(&archive.path, self.number);
        Ok(archive.join(&self.file_name()))
    }

    /// Fails if the archive's file for the `previous` segment is cut short, or differs from the
    /// log's. The bytes can be compared only while the log retains that segment.
    fn check_previous(&self, intake: &Intake<'_>, previous: SegmentNo) -> Result<()> {
        let Some(size) = intake.size(previous)? else { return Ok(()) };
        let mut is_part = size < self.log.source.files.layout.file_size();
        if !self.copied.has(&intake.dir.path, previous) && self.check_retained(previous).is_ok() {
            let holding = intake.compare(previous);
            is_part |= self.check_retained(previous).is_ok() && holding? == Holding::Part;
        }
        if !is_part {
            return Ok(());
        }
        let message = "the archive's file before this segment is cut short; copy that segment \
                       again, or archive into a new directory";
        Err(Error::new(ErrorKind::Damaged, message).in_file(intake.dir.join(&previous.file_name())))
    }

    fn check_retained(&self, number: SegmentNo) -> Result<()> {
        self.log.origin.check_kept(self.log.source.files.layout.start_of(number))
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
