//! Looking at a log without opening it.
//!
//! These calls take no lock and write nothing, so they work on a live log, a crashed one, a backup,
//! an archive and a read-only mount.
//!
//! ```
//! # let dir = tempfile::tempdir()?;
//! let wal = pagewal::Wal::open(&dir)?;
//! wal.commit(b"seen from outside")?;
//!
//! let mut reader = pagewal::inspect::open(&dir)?.replay()?;
//! assert_eq!(reader.next_record()?.unwrap().data(), b"seen from outside");
//! assert_eq!(pagewal::inspect::verify(&dir)?.records, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::fmt;

#[cfg(doc)]
use crate::error::ErrorKind::*;
use crate::error::{Error, Result};
use crate::format::history::History;
use crate::lsn::Lsn;
use crate::maintain::{self, Survey};
pub use crate::maintain::{Status, Verified};
use crate::read::Reader;
use crate::store::{Checkpoint, Slot};
use crate::vfs::Dir;

/// Looks at the log or archive in `dir` as it is now. Of a log it reads only the tail.
///
/// # Errors
/// - [`NotFound`] if there is neither.
/// - [`Damaged`] for a bad or missing control file, and for an archive with a gap or two histories.
///   Other damage is left for [`Inspection::damage`], so that what is whole can still be read.
/// - [`Unsupported`] for another format version, and [`Io`].
/// - [`Trimmed`] or [`Closed`] if a writer kept overtaking it.
pub fn open(dir: impl Into<Dir>) -> Result<Inspection> {
    Survey::of(dir.into()).map(|survey| Inspection { survey })
}

/// Checks every record that the log or archive in `dir` keeps, in constant memory.
///
/// # Errors
/// Those of [`open`], and [`Damaged`] with the file, offset and LSN of the first damage. A block
/// that cannot be read is damage wherever it lies. A torn tail is no error; the result tells of it.
pub fn verify(dir: impl Into<Dir>) -> Result<Verified> {
    open(dir)?.verify(|_, _| {})
}

/// A log or an archive at the moment of [`open`].
pub struct Inspection {
    survey: Survey,
}

impl Inspection {
    /// What the directory holds.
    pub fn status(&self) -> Status {
        self.survey.status
    }

    /// Its history.
    pub fn history(&self) -> History {
        self.survey.control.history
    }

    /// The oldest position that can be read from.
    pub fn first_lsn(&self) -> Lsn {
        self.survey.control.first()
    }

    /// How far the files prove the log durable. Its last flush leaves no such proof.
    pub fn durable_end(&self) -> Lsn {
        self.survey.verdict.proven
    }

    /// The end of the last whole batch: what opening the log would recover, and where readers stop.
    /// On a live log the last records may be written but not yet durable.
    pub fn end_lsn(&self) -> Lsn {
        self.survey.verdict.end
    }

    /// How many bytes of the log's files lie from one position to another, with headers and padding.
    /// It is zero unless `to` is the later.
    pub fn bytes_between(&self, from: Lsn, to: Lsn) -> u64 {
        to.since(from)
    }

    /// The last checkpoint. That of an archive is its start.
    pub fn last_checkpoint(&self) -> Checkpoint {
        Checkpoint::of(&self.survey.control)
    }

    /// The slots, by name.
    pub fn slots(&self) -> Vec<Slot> {
        Slot::all_of(&self.survey.control)
    }

    /// The size of a page in bytes.
    pub fn page_size(&self) -> usize {
        self.survey.control.layout.page_size as usize
    }

    /// How many bytes of the log go in one segment. Its file is one page larger.
    pub fn segment_size(&self) -> u64 {
        self.survey.control.layout.segment_size
    }

    /// How many segment files there are, counting prepared and spare ones.
    pub fn segment_file_count(&self) -> u64 {
        self.survey.files
    }

    /// Damage at the tail, which would keep the log from opening. A reader gives this error once it
    /// has read all that is whole.
    pub fn damage(&self) -> Option<&Error> {
        self.survey.damage.as_ref()
    }

    /// Reads from the last checkpoint.
    ///
    /// # Errors
    /// Those of [`read_from`](Self::read_from).
    pub fn replay(&self) -> Result<Reader> {
        self.read_from(self.survey.control.checkpoint)
    }

    /// Reads from `lsn` to [`end_lsn`](Self::end_lsn). [`Reader::wait`] follows a live log further,
    /// by looking at its files again and again.
    ///
    /// # Errors
    /// Those of [`Wal::read_from`](crate::Wal::read_from). The log counts as [`Closed`] once
    /// another writer has opened or cut it.
    pub fn read_from(&self, lsn: Lsn) -> Result<Reader> {
        self.survey.reader(lsn)
    }

    /// As [`verify`], telling `progress` now and then how many bytes are done, and of how many.
    ///
    /// # Errors
    /// Those of [`verify`].
    pub fn verify(&self, mut progress: impl FnMut(u64, u64)) -> Result<Verified> {
        self.survey.verify(&mut progress)
    }

    /// Copies everything up to [`end_lsn`](Self::end_lsn) into `dir`, as a log that can be opened,
    /// and gives that end. It is safe to crash and to run again. A plain path is on the real file
    /// system, wherever the log is.
    ///
    /// # Errors
    /// Those of [`Wal::backup`](crate::Wal::backup), and [`Trimmed`] if a live log's checkpoints
    /// overtook the copy; inspect it again.
    pub fn backup(&self, dir: impl Into<Dir>) -> Result<Lsn> {
        maintain::back_up(&self.survey, dir.into())
    }
}

impl fmt::Debug for Inspection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inspection")
            .field("status", &self.status())
            .field("first_lsn", &self.first_lsn())
            .field("end_lsn", &self.end_lsn())
            .finish_non_exhaustive()
    }
}
