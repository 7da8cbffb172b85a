//! Recovery: finds the end of the log, makes everything up to it durable, and starts a new epoch.
//!
//! It changes nothing until the verdict is in, and every change is safe to crash in and to repeat.

use std::sync::Arc;

use crate::error::{Error, ErrorKind, Result};
use crate::format::control::{Control, LogState};
use crate::format::history::History;
use crate::format::record::Epoch;
use crate::lsn::Lsn;
use crate::read::{Verdict, check_features, judge, records_past_highest, whole_until};
use crate::store::{self, Listing, Source};
use crate::vfs::{AlignedBuf, Blocks, OpenMode, SyncKind};

const REWRITE_PIECE: u64 = 1 << 20;

/// What opening a log found, and what it dropped. See [`Wal::recovery`](crate::Wal::recovery).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recovery {
    /// There was no log, so one was created.
    pub created: bool,
    /// The log had been closed, or is new. If not, its last writer crashed or failed.
    pub clean: bool,
    /// The end of the log as it was found. Everything below is durable.
    pub end: Lsn,
    /// How far a torn tail reached past `end`; zero if there was none. Up to 24 of these bytes
    /// may be what a reused segment held before.
    pub dropped_bytes: u64,
    /// How many records could be made out in that tail.
    pub dropped_records: u64,
}

/// Finds where the log ends.
///
/// After a failed sync the page cache can hold bytes that the disk lacks. The tail of a padded log
/// must not be rewritten, so the caller passes `past_cache`, and the tail is synced and then judged
/// by direct reads. It is dropped from the cache too, so that later reads find what was judged. For
/// any other log, [`settle`] rewrites the tail afterwards.
pub fn find_end(
    source: &Arc<Source>,
    control: &Control,
    listing: &Listing,
    past_cache: Option<Blocks>,
) -> Result<Verdict> {
    let layout = control.layout;
    let mut retained = control.oldest().through(control.highest);
    if let Some(number) = retained.find(|number| !listing.segments.contains(number)) {
        return Err(source.files.missing(number));
    }
    if let Some(damage) = records_past_highest(source, control, listing)? {
        return Err(damage);
    }
    check_features(source, control, source.check_tail(control.mark, control.highest)?)?;
    let Some(blocks) = past_cache else { return judge(source, control) };
    for number in layout.segment_of(control.mark).through(control.highest) {
        let handle = source.files.open(number, OpenMode::WRITE)?;
        source.files.sync(&handle, SyncKind::Data)?;
        handle.file.drop_cache();
    }
    let verdict = judge(&source.past_cache(blocks)?, control)?;
    Ok(Verdict { proven: verdict.end, ..verdict })
}

/// Makes the log durable up to the verdict's end, by rewriting and syncing the part that is not
/// proven to be on disk. The write also shows whether direct I/O works.
///
/// The returned end is lower if the page cache has meanwhile evicted bytes that the disk never got.
pub fn settle(source: &Arc<Source>, control: &Control, mut verdict: Verdict) -> Result<Verdict> {
    let layout = control.layout;
    store::replace_linked(source, layout.segment_of(control.mark).through(control.highest))?;
    source.files.dir.sync()?;
    while verdict.proven < verdict.end {
        rewrite(source, verdict.proven, verdict.end)?;
        let end = whole_until(source, control.epoch, verdict.proven..verdict.end)?;
        // `proven` comes from a record's claim, which may not be a batch boundary. A walk from
        // there then fails on a sound log, so the log is cut only if a walk from the mark fails
        // too.
        let from_mark = || whole_until(source, control.epoch, control.mark..verdict.end);
        if end == verdict.end || from_mark()? == verdict.end {
            return Ok(verdict);
        }
        verdict.dropped_bytes += verdict.end.since(end);
        verdict.end = end;
    }
    // Nothing is left to rewrite, so try a write at the end to see whether direct I/O works. Skip
    // it if the end is inside a pad unit: a padded log never rewrites a block that holds records.
    let harmless = verdict.end.offset_in(control.epoch.pad_unit) == 0;
    if harmless && verdict.end < control.prepared_end() {
        probe(source, verdict.end)?;
    }
    Ok(verdict)
}

/// Writes the block at `end` again, unless that would take space that the disk lacks.
fn probe(source: &Source, end: Lsn) -> Result<()> {
    let number = source.files.layout.segment_of(end);
    match source.files.own_blocks(&source.files.open(number, OpenMode::WRITE)?) {
        Err(error) if error.kind() == ErrorKind::Full => return Ok(()),
        owned => owned?,
    }
    write_piece(
        source,
        end.align_down(source.files.block),
        end.plus(1).align_up(source.files.block),
        end,
    )
}

fn rewrite(source: &Source, from: Lsn, end: Lsn) -> Result<()> {
    let mut at = from.align_down(source.files.block);
    while at < end {
        let to = source
            .files
            .layout
            .end_of(source.files.layout.segment_of(at))
            .min(end.align_up(source.files.block));
        write_piece(source, at, to, end)?;
        at = to;
    }
    Ok(())
}

/// Reads, writes back and syncs the blocks `from..to` of one segment, with zeros past `end`.
fn write_piece(source: &Source, mut from: Lsn, to: Lsn, end: Lsn) -> Result<()> {
    let mut handle = source.files.open(source.files.layout.segment_of(from), OpenMode::WRITE)?;
    let mut buffer =
        AlignedBuf::new(to.since(from).min(REWRITE_PIECE) as usize, source.files.block)?;
    while from < to {
        let piece = &mut buffer[..to.since(from).min(REWRITE_PIECE) as usize];
        source.read_until(from, piece, end)?;
        source.files.write_at(&mut handle, [piece], source.files.layout.file_offset(from))?;
        from = from.plus(piece.len() as u64);
    }
    source.files.sync(&handle, SyncKind::Data)
}

/// Starts a new epoch at `start`. Old records past `start` stay on disk, but are no longer valid.
pub fn begin_epoch(
    control: &mut Control,
    start: Lsn,
    pad_unit: u64,
    state: LogState,
) -> Result<()> {
    let number = control.epoch.number.checked_add(1).ok_or_else(|| {
        let message = "the log has used up its epochs; copy its records into a new one";
        Error::new(ErrorKind::Unsupported, message)
    })?;
    control.epoch = Epoch::new(number, start, pad_unit, &control.features);
    control.mark = start;
    control.state = state;
    Ok(())
}

/// Ends the log at `end`, in a new epoch and history, with every stored position at or before it.
pub fn pull_back(control: &mut Control, end: Lsn, history: History) -> Result<()> {
    if control.checkpoint > end {
        control.checkpoint = end;
        control.note.clear();
        control.features.note_seal = None;
    }
    control.features.cut_at(end);
    control.slots.values_mut().for_each(|slot| slot.lsn = end.min(slot.lsn));
    control.history = history;
    begin_epoch(control, end, control.epoch.pad_unit, LogState::Closed)
}
