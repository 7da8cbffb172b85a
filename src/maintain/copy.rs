//! Backup and restore: both copy a run of segments into a new log.
//!
//! The control file comes last, once the copy has been read back whole. Until then a marker makes
//! the directory an unfinished copy, which does not open and may be started again.

use std::path::Path;
use std::sync::Arc;

use super::survey::{Status, Survey};
use crate::engine::Lookup;
use crate::error::{Error, ErrorKind, Result};
use crate::flush::Flusher;
use crate::format::control::{Control, LogState};
use crate::lsn::Lsn;
use crate::read::{self, Scanner};
use crate::recovery::pull_back;
use crate::retention::Retention;
use crate::store::{self, Draft, Listing, Lock, Source, Store};
use crate::vfs::Dir;

pub fn back_up_open_log(
    (log, flusher, retention): (&Lookup, &Flusher, &Retention),
    to: &Path,
) -> Result<Lsn> {
    log.progress.check_open()?;
    let hold = retention.hold();
    let end = log.progress.durable().max(hold.control.mark);
    flusher.settle()?;
    let copied =
        copy(&log.source, &backup_of(&hold.control, end), log.source.files.dir.sibling(to));
    // The hold protects the segments only while the log is open. If the log has been closed
    // meanwhile, report that as the cause of a failed copy.
    copied.map_err(|error| log.progress.check_open().err().unwrap_or(error))?;
    Ok(end)
}

pub fn back_up(survey: &Survey, to: Dir) -> Result<Lsn> {
    survey.damage.clone().map_or(Ok(()), Err)?;
    let (control, end) = (&survey.control, survey.verdict.end);
    copy_surveyed(survey, &backup_of(control, end), to).map(|()| end)
}

pub fn restore(from: Dir, to: Dir, end: Option<Lsn>) -> Result<Lsn> {
    restore_surveyed(&Survey::of_sound_part(from)?, to, end)
}

pub fn restore_surveyed(survey: &Survey, to: Dir, end: Option<Lsn>) -> Result<Lsn> {
    if let Some(damage) =
        survey.damage.clone().filter(|_| end.is_none_or(|end| end > survey.verdict.end))
    {
        return Err(damage);
    }
    let (to, end) = (to.anchored()?, end.unwrap_or(survey.verdict.end));
    if let Err(refusal) = survey.scanner_at(end, true) {
        // `scanner_at` checks the header at `end`, which may be the damaged one. `end` is also a
        // batch boundary if a walk over the records before it ends exactly there.
        let kept = survey.control.first()..end;
        if !matches!(refusal.kind(), ErrorKind::InvalidLsn | ErrorKind::Damaged)
            || end > survey.verdict.end
            || read::tally(&survey.source, survey.control.epoch, kept)?.end != end
        {
            return Err(refusal);
        }
    }
    let mut control = without_mirror(&survey.control);
    pull_back(&mut control, end, to.scheduler().random().into())?;
    control.highest = control.layout.segment_before(end);

    // An earlier run may have finished the copy, and crashed before its last sync of the directory.
    let is_done = |found: Control| Control { history: control.history, ..found } == control;
    if Listing::of(&to)?.has_control
        && if_sound(store::read_control(&to))?.is_some_and(is_done)
        && has_same_records(&survey.source, &to, &control)?
    {
        return to.sync().map(|()| end);
    }
    copy_surveyed(survey, &control, to).map(|()| end)
}

/// Passes on an I/O error, and turns any other error into `None`. A damaged target is not the
/// finished restore, but a target that cannot be read just now may be.
fn if_sound<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::Io => Err(error),
        result => Ok(result.ok()),
    }
}

/// Whether `to` holds the same records as `from`. Comparing control files is not enough: two forks
/// of one log can differ there only in the history, and each restore picks a new history anyway.
fn has_same_records(from: &Arc<Source>, to: &Dir, control: &Control) -> Result<bool> {
    let scanner = |source| Scanner::new(source, control.epoch, control.first());
    let mut original = scanner(from.clone());
    let mut copied = scanner(Source::to_check(to, control.layout, store::CONTROL)?);
    let mut is_same = Ok(true);
    let flaw = read::walk(&mut original, (control.mark, control.mark), |header, _| {
        if let Ok(true) = is_same {
            let found = copied.skip(control.mark).map_err(|stop| copied.damage(stop));
            is_same = if_sound(found).map(|found| found.is_some_and(|(found, _)| found == *header));
        }
    })?;
    Ok(is_same? && flaw.map_or(Ok(true), |flaw| Err(original.damage(flaw.into())))?)
}

/// A copy of a half is a log of its own.
fn without_mirror(source: &Control) -> Control {
    let mut control = source.clone();
    control.features.leave_out_mirror();
    control.take_note_of_features();
    control
}

fn backup_of(source: &Control, end: Lsn) -> Control {
    let mut control = Control { state: LogState::Backup, mark: end, ..without_mirror(source) };
    control.highest = control.layout.segment_before(end);
    control.epoch.start = control.epoch.start.min(end);
    control
}

fn copy_surveyed(survey: &Survey, control: &Control, to: Dir) -> Result<()> {
    if control.mark > survey.control.prepared_end() {
        let message = "the archive holds only the middle of one batch; archive more segments";
        return Err(Error::new(ErrorKind::NotFound, message).in_file(&survey.source.files.dir.path));
    }
    // An archive's features are those of many headers together.
    if survey.status == Status::Archive {
        control
            .features
            .check_fit()
            .map_err(|error| error.in_file(&survey.source.files.dir.path))?;
    }
    copy(&survey.source, control, to).map_err(|error| match error.kind() {
        ErrorKind::Damaged => survey.origin().explain(error.lsn().unwrap_or(control.mark), error),
        _ => error,
    })
}

fn copy(from: &Arc<Source>, control: &Control, to: Dir) -> Result<()> {
    // An archive has no control file, but its segments have the mode of one.
    let names = [store::CONTROL.to_owned(), control.oldest().file_name()];
    let permissions = names.iter().find_map(|name| from.files.dir.permissions_of(name));
    let to = to.anchored()?.creating_with(permissions);
    check_unused(&to)?;
    to.create()?;
    let lock = Lock::take(&to)?;
    let listing = check_unused(&lock.dir)?;
    Store::begin_copy(&lock)?;
    remove_segments(&lock.dir, &listing)?;
    fill(from, control, &lock).inspect_err(|_| {
        // Part of a copy is of no use, and may be what filled the disk. The marker stays.
        if let Ok(listing) = check_unused(&lock.dir) {
            let _ = remove_segments(&lock.dir, &listing);
        }
    })?;
    lock.dir.check_in_place()
}

fn fill(from: &Arc<Source>, control: &Control, lock: &Lock) -> Result<()> {
    let to = &lock.dir;
    for number in control.oldest().through(control.highest) {
        let header = from.header_for_copy(number, &control.features)?;
        Draft::of_segment(from, &header, control.mark, to)?.publish()?;
    }
    to.sync()?;

    let check = |source| read::tally(source, control.epoch, control.first()..control.mark);
    let copied = Source::to_check(to, control.layout, store::LOCK)?;
    if let Some(damage) = check(&copied)?.damage {
        return Err(check(from)?.damage.unwrap_or(damage));
    }
    Store::finish_copy(lock, control)
}

fn remove_segments(dir: &Dir, listing: &Listing) -> Result<()> {
    listing.segments.iter().try_for_each(|number| dir.remove(&number.file_name()))
}

fn check_unused(dir: &Dir) -> Result<Listing> {
    let listing = Listing::of(dir)?;
    if listing.has_control || !listing.segments.is_empty() && !listing.is_unfinished_copy {
        let message = "the directory already holds a log or an archive; copy into a new one";
        return Err(Error::new(ErrorKind::AlreadyExists, message).in_file(&dir.path));
    }
    Ok(listing)
}
