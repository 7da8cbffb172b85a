//! Changing a log that this process does not have open, or an archive.
//!
//! Only [`ask_to_remove_slot`] and [`prune`] work beside an open [`Wal`](crate::Wal). Each is safe to
//! crash and to run again. Those that can give an LSN a new meaning start a new
//! [`History`](crate::History): [`truncate`], [`repair`] and [`restore`].

#[cfg(doc)]
use crate::error::ErrorKind::*;
use crate::error::Result;
use crate::lsn::Lsn;
use crate::maintain;
pub use crate::maintain::{Prune, Repair};
use crate::vfs::Dir;

/// Drops everything from `end` on, atomically. `end` is the start or the end of a batch.
///
/// Slots past it move back to it. So does the checkpoint, which then loses its note.
///
/// # Errors
/// - [`InvalidLsn`] or [`Trimmed`] for any other position, and nothing changes.
/// - [`Damaged`] if a segment from `end` on has a bad header or size; [`repair`] the log first.
/// - [`NotFound`] if there is no log, and those of [`Wal::open`](crate::Wal::open).
pub fn truncate(dir: impl Into<Dir>, end: Lsn) -> Result<()> {
    maintain::truncate(dir.into(), end)
}

/// Reads the whole log and plans its repair, changing nothing. The plan tells what would be lost.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # pagewal::Wal::open(&dir)?;
/// let repair = pagewal::offline::repair(&dir)?;
/// if let Some(damage) = repair.damage() {
///     eprintln!("{damage}; dropping {:?}", repair.dropped());
///     repair.apply()?;
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// - [`Damaged`] if the control file is missing, if both its copies are bad, or if it is from before a feature
///   that the segments require. That cannot be repaired.
/// - [`NotFound`], [`Locked`], [`Unsupported`] and [`Io`].
pub fn repair(dir: impl Into<Dir>) -> Result<Repair> {
    Repair::plan(dir.into())
}

/// Makes a new log in `dir` from `source`, an archive or a backup, and gives its end.
///
/// The log holds everything before `end`, which is the start or the end of a batch; with `None`,
/// every whole batch. From an archive, replay starts at its first record. `source` is only read,
/// and may be damaged from `end` on. A plain path is on the real file system, wherever the other is.
///
/// # Errors
/// - [`InvalidLsn`] or [`Trimmed`] for any other position.
/// - [`AlreadyExists`] if `dir` holds an archive or a log, other than the very one asked for.
/// - Those of [`inspect::verify`](crate::inspect::verify) for `source`, and [`Full`].
pub fn restore(source: impl Into<Dir>, dir: impl Into<Dir>, end: Option<Lsn>) -> Result<Lsn> {
    maintain::restore(source.into(), dir.into(), end)
}

/// Removes a slot, durably. The next open takes back the segments that only it kept: up to eight
/// stay as spares, and the rest are deleted.
///
/// It reads no record, so it also works on a log that is damaged or has filled its disk.
///
/// # Errors
/// - [`NotFound`] if there is no such log or slot, as after a run that got that far.
/// - [`Damaged`] for a bad or missing control file, [`Locked`], [`Unsupported`] and [`Io`].
pub fn remove_slot(dir: impl Into<Dir>, name: &str) -> Result<()> {
    maintain::remove_slot(dir.into(), name)
}

/// Asks the log's running writer to remove a slot, and tells whether it is gone. That takes the right to
/// create a file in `dir`. A writer looks once a second.
///
/// It waits as long as `keep_waiting` says so, which it asks every 20 ms, and then withdraws the request.
/// A writer that had already seen it may still act.
///
/// # Errors
/// - [`NotFound`] if there is no such log or slot.
/// - [`Locked`] while someone else asks for the same.
/// - [`Unsupported`] on a file system without [`open_dir`](crate::vfs::Vfs::open_dir).
/// - [`Damaged`] for a bad or missing control file, [`Full`] and [`Io`].
pub fn ask_to_remove_slot(
    dir: impl Into<Dir>,
    name: &str,
    mut keep_waiting: impl FnMut() -> bool,
) -> Result<bool> {
    maintain::ask_to_remove_slot(dir.into(), name, &mut keep_waiting)
}

/// Plans to drop the files of an archive that are not needed to read from `before` on, changing nothing.
/// `before` is any position. The newest file always stays.
///
/// It reads only headers, so it also drops a gap, or damage, that lies before.
///
/// For [streams](crate::streams), pass a position that was once the log's checkpoint, such as a backup's.
/// Any other may drop old entries that were still needed at that point.
///
/// # Errors
/// - [`InvalidLsn`] past the archive's last file.
/// - [`NotFound`] if `archive` is none, and [`InvalidOptions`] if it holds a log or a log's segments.
/// - [`Damaged`] if it mixes histories or its newest file is bad, [`Unsupported`] and [`Io`].
pub fn prune(archive: impl Into<Dir>, before: Lsn) -> Result<Prune> {
    Prune::plan(archive.into(), before)
}
