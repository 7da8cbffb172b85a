//! Reading an open log.

use std::time::SystemTime;

use super::Wal;
#[cfg(doc)]
use crate::error::ErrorKind::*;
use crate::error::Result;
use crate::lsn::Lsn;
use crate::read::{Bookmark, Reader, TimePosition};

impl Wal {
    /// Reads from the last checkpoint to the durable end as it is now.
    ///
    /// # Errors
    /// [`Closed`].
    pub fn replay(&self) -> Result<Reader> {
        self.parts()?.lookup.replay()
    }

    /// Reads from `lsn`, the start or end of any record, and keeps up with the durable end.
    ///
    /// # Errors
    /// - [`Trimmed`] before [`first_lsn`](Self::first_lsn).
    /// - [`InvalidLsn`] inside a record or past the end.
    /// - Those of [`Reader::next_record`], and [`Poisoned`] if `lsn` had not been written.
    pub fn read_from(&self, lsn: Lsn) -> Result<Reader> {
        self.parts()?.lookup.read_from(lsn)
    }

    /// Reads on after the record that `bookmark` names, and keeps up with the durable end.
    ///
    /// # Errors
    /// - [`Diverged`] if the log no longer holds that very record: it has another history, was
    ///   rolled back, or lost the record under a weak sync method.
    /// - [`Trimmed`] if no slot kept the record. See [`Bookmark::slot_lsn`].
    /// - Those of [`Reader::next_record`], and [`Poisoned`] if the record was not yet durable.
    pub fn resume(&self, bookmark: Bookmark) -> Result<Reader> {
        self.parts()?.lookup.resume(&bookmark)
    }

    /// A bookmark for a new replica, from which [`resume`](Self::resume) reads at `lsn`: the start
    /// or the end of a batch, such as where the replica's snapshot ends. What lies before is
    /// flushed first.
    ///
    /// It names no record, so it proves less than one from [`Record::bookmark`](crate::Record::bookmark).
    ///
    /// # Errors
    /// Those of [`read_from`](Self::read_from), and [`InvalidLsn`] in the middle of a batch.
    pub fn starting_bookmark(&self, lsn: Lsn) -> Result<Bookmark> {
        self.parts()?.lookup.starting_bookmark(lsn)
    }

    /// Replaces the content of `data` with the record at `lsn`, flushed or not, and gives its end.
    ///
    /// Many threads can call it at once. A recent record is copied from the ring, with no system
    /// call, and an older one of up to 1 MiB is read through the page cache, except under
    /// [`DirectIo::Always`](crate::DirectIo::Always) or in a segment that is being written direct.
    ///
    /// # Errors
    /// Those of [`read_from`](Self::read_from), and [`InvalidLsn`] at the end of the log, or at
    /// padding that reaches there. `data` is then unchanged.
    pub fn read_at(&self, lsn: Lsn, data: &mut Vec<u8>) -> Result<Lsn> {
        self.parts()?.lookup.read_at(lsn, data)
    }

    /// Calls `visit` with the record at each of `lsns`, and with its place in that list.
    ///
    /// The records come in the log's order, whatever the list's, and neighbours share a read.
    ///
    /// # Errors
    /// Those of [`read_at`](Self::read_at), for the lowest LSN that has one. Those before it have
    /// been visited.
    pub fn read_many(&self, lsns: &[Lsn], visit: impl FnMut(usize, &[u8])) -> Result<()> {
        self.parts()?.lookup.read_many(lsns, visit)
    }

    /// The first batch boundary from `lsn` on, which may be any position: the start of a batch or of padding,
    /// or the end of the log. Before [`first_lsn`](Self::first_lsn) it gives that.
    ///
    /// It reads only the records nearby.
    ///
    /// # Errors
    /// [`InvalidLsn`] past the end, and those of [`Reader::next_record`]. [`Poisoned`] if `lsn` had not been written.
    pub fn boundary_at_or_after(&self, lsn: Lsn) -> Result<Lsn> {
        self.parts()?.lookup.boundary_at_or_after(lsn)
    }

    /// Where the log was at `time`, by the stamps of [`record_times`](crate::Options::record_times): a batch boundary that
    /// has every batch from before `time - step` below it, and none from after `time`.
    ///
    /// Where a crash or a full log left appends without their stamp, it errs early. It bisects the files.
    ///
    /// # Errors
    /// [`NotFound`] if the log has never recorded times, and those of [`read_from`](Self::read_from).
    pub fn lsn_at(&self, time: SystemTime) -> Result<TimePosition> {
        self.parts()?.lookup.lsn_at(time)
    }
}
