//! Changing a log that this process does not have open, or an archive.
//!
//! Only [`ask_to_remove_slot`], [`ask_to_promote`] and [`prune`] work beside an open [`Wal`](crate::Wal).
//! Each call is safe to crash and to run again. Those that can give an LSN a new meaning start a new
//! [`History`](crate::History): [`truncate`], [`restore`], [`join`], [`rebuild_control`], a [`repair`]
//! unless other copies make up for all the damage, and [`promote`] unless the half had gone on alone.

#[cfg(doc)]
use crate::error::ErrorKind::*;
use crate::error::Result;
use crate::lsn::Lsn;
use crate::maintain;
pub use crate::maintain::{Join, Prune, Repair, Taken};
use crate::mirror::{self, Scrubbed};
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
/// With [other copies](Repair::with_sources) of the log, that may be nothing.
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
///   that the segments require. That takes [`rebuild_control`].
/// - [`NotFound`], [`Locked`], [`Unsupported`] and [`Io`].
pub fn repair(dir: impl Into<Dir>) -> Result<Repair> {
    Repair::plan(dir.into())
}

/// As [`repair`], but for a log whose control file is missing, bad, another log's or older than the
/// segments. The plan is then for a new one, which is made up from the segments and needs no key.
///
/// The log gets a new history, and loses its slots and its note. Its checkpoint goes back to the
/// oldest batch in its files, unless [one is given](Repair::with_checkpoint). If nothing has been appended
/// since a truncation, that is undone. A control file that is sound stays as it is.
///
/// # Errors
/// - [`Damaged`] if no segment has a sound header either; [`join`] the directory to a copy.
/// - [`InvalidOptions`] for an archive.
/// - [`Full`] if its files hold the records of too many keys; move the oldest away.
/// - [`NotFound`], [`Locked`], [`Unsupported`] and [`Io`].
pub fn rebuild_control(dir: impl Into<Dir>) -> Result<Repair> {
    Repair::plan_rebuild(dir.into())
}

/// Plans a restore of `base` that goes on with, and is mended from, `others`: archives, backups and what
/// is left of the log itself, in any order. It reads them all, and changes nothing.
///
/// The new log starts where `base` does, and has its checkpoint and slots. Each copy may be damaged
/// anywhere, or have lost its control file.
///
/// ```
/// # let root = tempfile::tempdir()?;
/// # let [old, backup, new] = ["old", "backup", "new"].map(|name| root.path().join(name));
/// let wal = pagewal::Wal::open(&old)?;
/// wal.backup(&backup)?;
/// let last = wal.commit(b"after the backup")?;
/// drop(wal);
///
/// let join = pagewal::offline::join(&backup, [&old])?;
/// assert_eq!(join.lost(), None);
/// assert_eq!(join.restore(&new, None)?, last.end);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// Those of [`Repair::with_sources`], and [`Damaged`] if `base` has neither a sound control file nor a
/// sound segment header.
pub fn join(
    base: impl Into<Dir>,
    others: impl IntoIterator<Item = impl Into<Dir>>,
) -> Result<Join> {
    Join::plan(base.into(), others.into_iter().map(Into::into))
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

/// Says that the other half of the [mirror](crate::Options::mirror) in `dir` is gone for good.
///
/// The log then opens without a mirror, or with one whose directory is empty, which is filled. The old
/// partner is overwritten if it comes back, unless it may hold records that this half lacks. The log gets a
/// new history, unless it had gone on alone, since records may be lost with the other half. Backups and archives
/// of the old history then no longer mend it, so [`verify`](crate::inspect::verify) and [`repair`] it first.
///
/// # Errors
/// - [`InvalidOptions`] if the log has never been a half, and [`NotFound`] if there is none.
/// - [`Locked`] if it is open: see [`ask_to_promote`].
/// - [`Damaged`] for a bad or missing control file, [`Unsupported`] and [`Io`].
pub fn promote(dir: impl Into<Dir>) -> Result<()> {
    mirror::promote_closed(dir.into())
}

/// Asks the running writer of the half in `dir` for [`Wal::promote`](crate::Wal::promote), and tells whether
/// that is done. It waits as [`ask_to_remove_slot`] does.
///
/// # Errors
/// - [`InvalidOptions`] unless `dir` holds a half that has gone on alone.
/// - [`Locked`] while someone else asks for the same.
/// - [`NotFound`], [`Damaged`], [`Unsupported`], [`Full`] and [`Io`].
pub fn ask_to_promote(dir: impl Into<Dir>, mut keep_waiting: impl FnMut() -> bool) -> Result<bool> {
    mirror::ask_to_promote(dir.into(), &mut keep_waiting)
}

/// As [`Wal::scrub`](crate::Wal::scrub), for the halves of a mirror that is not open. It needs no key.
///
/// # Errors
/// Those of `Wal::scrub`, and of [`Options::open`](crate::Options::open) with a mirror.
pub fn scrub(dir: impl Into<Dir>, mirror: impl Into<Dir>) -> Result<Scrubbed> {
    mirror::scrub(dir.into(), mirror.into())
}
