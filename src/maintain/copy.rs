//! Backup and restore: both copy a run of segments into a new log.
//!
//! The control file comes last, once the copy has been read back whole. Until then a marker makes
//! the directory an unfinished copy, which does not open and may be started again.

use std::path::Path;
use std::sync::Arc;

use super::Survey;
use super::cut::pull_back;
use crate::error::{Error, ErrorKind, Result};
use crate::format::control::{Control, LogState};
use crate::lsn::Lsn;
use crate::read::{self, Scanner};
use crate::store::{self, Draft, Listing, Lock, Segments, Store};
use crate::vfs::Dir;
use crate::write::Log;

pub fn back_up_open_log(log: &Log, to: &Path) -> Result<Lsn> {
    log.watch.check_open()?;
    let hold = log.hold();
    let end = log.watch.end.get().max(hold.control.mark);
    log.raise_barrier()?;
    let copied = copy(&log.segments, &backup_of(&hold.control, end), log.segments.dir.sibling(to));
    copied.map_err(|error| log.watch.check_open().err().unwrap_or(error))?;
    Ok(end)
}

pub fn back_up(survey: &Survey, to: Dir) -> Result<Lsn> {
    survey.damage.clone().map_or(Ok(()), Err)?;
    let (control, end) = (&survey.control, survey.verdict.end);
    copy_surveyed(survey, &backup_of(control, end), to).map(|()| end)
}

pub fn restore(from: Dir, to: Dir, end: Option<Lsn>) -> Result<Lsn> {
    let survey = Survey::of_sound_part(from)?;
    if let Some(damage) =
        survey.damage.clone().filter(|_| end.is_none_or(|end| end > survey.verdict.end))
    {
        return Err(damage);
    }
    let (to, end) = (to.anchored()?, end.unwrap_or(survey.verdict.end));
    if let Err(refusal) = survey.scanner_at(end, true) {
        // The record at `end` may be the very one that is damaged. Those before it can vouch too.
        let kept = survey.control.first()..end;
        if !matches!(refusal.kind(), ErrorKind::InvalidLsn | ErrorKind::Damaged)
            || end > survey.verdict.end
            || read::tally(&survey.segments, survey.control.epoch, kept, &mut |_| {})?.end != end
        {
            return Err(refusal);
        }
    }
    let mut control = survey.control.clone();
    pull_back(&mut control, end, to.scheduler().random().into())?;
    control.highest = control.layout.segment_before(end);

    // An earlier run may have crashed with nothing left to do but this.
    let is_done = |found: Control| Control { history: control.history, ..found } == control;
    if Listing::of(&to)?.has_control
        && if_sound(store::read_control(&to))?.is_some_and(is_done)
        && has_same_records(&survey.segments, &to, &control)?
    {
        return to.sync().map(|()| end);
    }
    copy_surveyed(&survey, &control, to).map(|()| end)
}

/// What is damaged is not the log that was asked for, but what cannot be read just now may be.
fn if_sound<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::Io => Err(error),
        result => Ok(result.ok()),
    }
}

/// Two forks of one log can agree in all that a control file says but their history.
fn has_same_records(from: &Arc<Segments>, to: &Dir, control: &Control) -> Result<bool> {
    let scanner = |segments| Scanner::new(segments, control.epoch, control.first());
    let mut original = scanner(from.clone());
    let mut copied = scanner(Segments::to_read(to, control.layout, store::CONTROL)?);
    while original.position() < control.mark {
        let header = original.skip(control.mark).map_err(|stop| original.damage(stop))?;
        let found = copied.skip(control.mark).map_err(|stop| copied.damage(stop));
        if if_sound(found)? != Some(header) {
            return Ok(false);
        }
    }
    Ok(true)
}

fn backup_of(source: &Control, end: Lsn) -> Control {
    let mut control = Control { state: LogState::Backup, mark: end, ..source.clone() };
    control.highest = control.layout.segment_before(end);
    control.epoch.start = control.epoch.start.min(end);
    control
}

fn copy_surveyed(survey: &Survey, control: &Control, to: Dir) -> Result<()> {
    if control.mark > survey.control.prepared_end() {
        let message = "the archive holds only the middle of one batch; archive more segments";
        return Err(Error::new(ErrorKind::NotFound, message).in_file(&survey.segments.dir.path));
    }
    copy(&survey.segments, control, to).map_err(|error| match error.kind() {
        ErrorKind::Damaged => {
            survey.check_unchanged(error.lsn().unwrap_or(control.mark)).err().unwrap_or(error)
        }
        _ => error,
    })
}

fn copy(from: &Arc<Segments>, control: &Control, to: Dir) -> Result<()> {
    let to = to.anchored()?;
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

fn fill(from: &Arc<Segments>, control: &Control, lock: &Lock) -> Result<()> {
    let to = &lock.dir;
    for number in control.oldest().through(control.highest) {
        Draft::of_segment(from, (number, None), control.mark, to)?.publish()?;
    }
    to.sync()?;

    let check =
        |segments| read::tally(segments, control.epoch, control.first()..control.mark, &mut |_| {});
    let copied = Segments::to_read(to, control.layout, store::LOCK)?;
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
