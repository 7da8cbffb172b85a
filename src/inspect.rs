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
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::SystemTime;

use crate::engine::Usage;
#[cfg(doc)]
use crate::error::ErrorKind::*;
use crate::error::{Error, Result};
use crate::format::history::History;
use crate::lsn::Lsn;
use crate::maintain::{self, FinishedSegments, Join, Repair, Skipper, Survey};
pub use crate::maintain::{Salvaged, Status, Verified};
use crate::mirror::{self, Half};
use crate::read::{Reader, TimePosition};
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

/// Checks every record that the log or archive in `dir` keeps. It needs no key and no codec.
///
/// It takes constant memory, but for the size of a compressed record. Such a one is also decoded, if
/// this build can.
///
/// # Errors
/// Those of [`open`], and [`Damaged`] with the file, offset and LSN of the first damage. A block
/// that cannot be read is damage wherever it lies. A torn tail is no error; the result tells of it.
pub fn verify(dir: impl Into<Dir>) -> Result<Verified> {
    open(dir)?.verify(|_, _| {})
}

/// Reads every batch that is still whole in the log or archive in `dir`, past any damage, and tells of
/// each gap. It needs no control file. Never replay from it: use it to see what a repair would drop.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # pagewal::Wal::open(&dir)?.commit(b"whole")?;
/// use pagewal::inspect::{self, Salvaged};
///
/// let mut salvage = inspect::salvage(&dir)?;
/// while let Some(item) = salvage.next_item()? {
///     match item {
///         Salvaged::Record(record) => println!("{}: {} bytes", record.lsn(), record.data().len()),
///         Salvaged::Gap { range, damage, .. } => println!("{range:?}: {damage}"),
///         _ => {}
///     }
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// - [`NotFound`] if there is neither.
/// - [`Damaged`] if neither the control file nor any segment's header is sound.
/// - [`Unsupported`] for another format version, and [`Io`].
pub fn salvage(dir: impl Into<Dir>) -> Result<Salvage> {
    let (skipper, survey) = Skipper::open(dir.into())?;
    Ok(Salvage { log: Inspection { survey }, skipper })
}

/// What is whole of a damaged log, from [`salvage`]. On a live log, what is reused meanwhile is a gap.
pub struct Salvage {
    log: Inspection,
    skipper: Skipper,
}

impl Salvage {
    /// The log that it reads, to give it keys. Its end is as far as any record can be made out.
    pub fn inspection(&mut self) -> &mut Inspection {
        &mut self.log
    }

    /// The next record or gap, or `None` at the end. A torn tail is no gap. It takes the memory that a
    /// [`Reader`] does.
    ///
    /// # Errors
    /// Those of [`Reader::next_record`]. [`Damaged`] is only for files that change meanwhile.
    pub fn next_item(&mut self) -> Result<Option<Salvaged<'_>>> {
        self.skipper.next(&self.log.survey)
    }

    /// Goes on with the first whole batch that starts at or after `lsn`, which is any position. It
    /// never goes back.
    ///
    /// # Errors
    /// [`Unsupported`] and [`Io`].
    pub fn skip_to(&mut self, lsn: Lsn) -> Result<()> {
        self.skipper.skip_to(&self.log.survey, lsn)
    }
}

impl fmt::Debug for Salvage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Salvage")
            .field("position", &self.skipper.position())
            .finish_non_exhaustive()
    }
}

impl Repair {
    /// The log with what the sources add, up to the end of what is kept. Its checkpoint and slots have not
    /// moved yet. It reads the files as they are, so it is good until the repair is applied.
    pub fn inspect(&self) -> Inspection {
        Inspection { survey: self.survey() }
    }
}

impl Join {
    /// The log that the copies make together, say to find a [time](Inspection::lsn_at) in it.
    pub fn inspect(&self) -> Inspection {
        Inspection { survey: self.survey() }
    }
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
        let Survey { control, decoder, .. } = &self.survey;
        Checkpoint::new(control.checkpoint, decoder.note(control).ok())
    }

    /// Its format version: 1, or 2 once it has had any of the [`features`](Self::features).
    pub fn format_version(&self) -> u32 {
        self.survey.control.features.required.version()
    }

    /// What it has ever been opened with, of `"lz4"`, `"zstd"`, `"encryption"`, `"times"` and `"streams"`,
    /// and `"slot_limits"` once a slot has had a limit. A half of a mirror also has `"mirror"`.
    pub fn features(&self) -> Vec<&'static str> {
        self.survey.control.features.required.names().collect()
    }

    /// The ids of the keys that it takes to open it, in rising order. None if it is not encrypted.
    pub fn key_ids(&self) -> Vec<u32> {
        self.survey.control.key_ids(self.end_lsn()).into_iter().collect()
    }

    /// Adds keys, with which readers and [`verify`](Self::verify) then open its records and its note.
    /// It may be called again with others. A record whose key is still missing is [`WrongKey`].
    ///
    /// # Errors
    /// None of these adds any key.
    /// - [`WrongKey`] if one is not the log's key of that id, or none is for this log.
    /// - [`InvalidOptions`] if the log is not encrypted.
    /// - [`Damaged`] if its note is not authentic, and [`Io`] if `keys` fails.
    #[cfg(feature = "encryption")]
    pub fn unlock(&mut self, keys: impl crate::codec::KeySource) -> Result<()> {
        self.survey.unlock(&*crate::codec::provider(keys))
    }

    /// As [`Wal::lsn_at`](crate::Wal::lsn_at). It needs no key. Pass the result to
    /// [`offline::restore`](crate::offline::restore) to get the log as it was at `time`.
    ///
    /// # Errors
    /// [`NotFound`] if the log has never recorded times, [`Trimmed`] if a live log's checkpoints
    /// overtook the search, [`Damaged`] and [`Io`].
    pub fn lsn_at(&self, time: SystemTime) -> Result<TimePosition> {
        self.survey.times(|times| times.position_at(time))
    }

    /// The times of the first and the last stamp that it keeps, if it keeps any.
    ///
    /// # Errors
    /// Those of [`lsn_at`](Self::lsn_at), but for `NotFound`.
    pub fn time_span(&self) -> Result<Option<RangeInclusive<SystemTime>>> {
        self.survey.times(|times| times.span())
    }

    /// The slots, by name.
    pub fn slots(&self) -> Vec<Slot> {
        Slot::all_of(&self.survey.control)
    }

    /// For a half of a [mirror](crate::Options::mirror): itself, and then the other half, at the path that it
    /// last had. Nothing for any other log.
    ///
    /// This reads both now, unless this one has gone on alone. Only the writer knows why a half is out of
    /// service, whether it is being caught up, and what was mended.
    ///
    /// # Errors
    /// [`Damaged`] if this half's file `mirror` is bad or missing, [`Unsupported`] and [`Io`].
    pub fn halves(&self) -> Result<Vec<Half>> {
        match self.features().contains(&"mirror") {
            true => mirror::halves_from_outside(&self.survey.source.files.dir),
            false => Ok(Vec::new()),
        }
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

    /// Where its disk space goes, as [`Wal::usage`](crate::Wal::usage) tells. `max_size` is not known here.
    pub fn usage(&self) -> Usage {
        self.survey.usage()
    }

    /// As [`Wal::boundary_at_or_after`](crate::Wal::boundary_at_or_after). It needs no key.
    ///
    /// # Errors
    /// [`InvalidLsn`] past [`end_lsn`](Self::end_lsn), and those of [`Reader::next_record`].
    pub fn boundary_at_or_after(&self, lsn: Lsn) -> Result<Lsn> {
        self.survey.boundary_at_or_after(lsn, self.end_lsn())
    }

    /// The finished segments that come after the last one in `archive`, to archive a log from outside
    /// its process. The directory is on the log's file system, and is created if need be.
    ///
    /// Here a segment is finished once the control file says so, which can take a second. Nothing keeps it
    /// from being reused first, unless the writer has a slot. The list gives [`Closed`] once the log has
    /// been opened again; inspect it anew. A last file that is cut short is listed again.
    ///
    /// On Unix the list and its segments keep a second such list for `archive` out, until they are dropped.
    ///
    /// # Errors
    /// - [`Locked`] for that second list.
    /// - [`Trimmed`] if the log has let go of the next segment that `archive` needs.
    /// - [`AlreadyExists`] if `archive` holds a log, another log or history, or more than this log does.
    /// - [`InvalidOptions`] if this is an archive, [`Damaged`] and [`Io`].
    pub fn segments_to_archive(&self, archive: impl AsRef<Path>) -> Result<FinishedSegments> {
        FinishedSegments::lacking_in(&self.survey, archive.as_ref())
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

    /// Checks and counts the batches from `lsn`, the start or the end of one, as far as they are whole.
    /// Damage only ends that, and no torn tail is looked for. It needs no key.
    ///
    /// # Errors
    /// Those of [`read_from`](Self::read_from), and [`InvalidLsn`] in the middle of a batch.
    pub fn count_whole_from(&self, lsn: Lsn) -> Result<Verified> {
        self.survey.count_whole_from(lsn)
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
