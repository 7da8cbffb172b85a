//! What a repair would keep and drop: the longest whole run that replay can use. It only reads.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::cut::Closed;
use super::sources::Sources;
use crate::codec::Decoder;
use crate::error::{Error, ErrorKind, Result};
use crate::format::control::{Control, LogState};
use crate::format::record::HEADER_BYTES;
use crate::format::segment::SegmentNo;
use crate::lsn::Lsn;
use crate::read::{self, Scanner, Tally};
use crate::store::{self, Purpose, Source};
use crate::vfs::{AlignedBuf, OpenMode};

/// What a repair writes in place of the header of a bad file that it has mended only in part.
pub const TO_BE_CUT: &[u8] = b"pagewal: to be cut";

/// More missing files than this past the last record were not merely prepared.
const MOST_PREPARED: u64 = 64;

pub struct Assessment {
    /// The log's, or the one that has been made up for it.
    pub control: Control,
    /// Reads what there is of each file, whatever its header and size, with what sources add. That
    /// is safe because a record's own checksum covers the log's id and its LSN.
    pub salvage: Arc<Source>,
    /// Reads the same files, and finds damage in them.
    pub checking: Arc<Source>,
    pub segments: BTreeSet<SegmentNo>,
    pub damage: Option<Error>,
    /// Where the records start, before any are dropped.
    pub first: Lsn,
    pub kept: Range<Lsn>,
    pub dropped: Vec<Range<Lsn>>,
    /// Files with a bad header or size, or an unreadable block.
    pub unsound: BTreeSet<SegmentNo>,
    /// The highest epoch of any record, which a stale control file may not know of.
    pub epoch: u32,
}

/// Returns the error as a value if it is damage, and fails with any other error.
fn damage_of<T>(result: Result<T>) -> Result<Option<Error>> {
    match result {
        Err(error) if error.kind() == ErrorKind::Damaged => Ok(Some(error)),
        result => result.map(|_| None),
    }
}

pub fn changed(path: PathBuf) -> Error {
    let message =
        "a block can be read only some of the time; plan the repair again, best on a copy";
    Error::new(ErrorKind::Io, message).in_file(path)
}

impl Assessment {
    fn new(
        control: &Control,
        (salvage, checking): (Arc<Source>, Arc<Source>),
        segments: &BTreeSet<SegmentNo>,
        damage: Option<Error>,
    ) -> Result<Assessment> {
        let mut found = Assessment {
            control: control.clone(),
            salvage,
            checking,
            segments: segments.clone(),
            damage,
            first: control.first(),
            kept: control.first()..control.mark,
            dropped: Vec::new(),
            unsound: BTreeSet::new(),
            epoch: control.epoch.number,
        };
        for &number in segments.range(control.oldest()..) {
            // A bad file past the highest is no damage, but one of another format stops the repair.
            let header = found.checking.checked_header(number);
            if let Ok(header) = &header
                && (control.layout.segment_of(control.mark)..=control.highest).contains(&number)
            {
                read::check_features(&found.checking, control, header.features.required)?;
            }
            if let Some(error) = damage_of(header)?.filter(|_| number <= control.highest) {
                found.damage.get_or_insert(error);
                found.unsound.insert(number);
            }
        }
        Ok(found)
    }

    /// Of a log that has a control file, with its records as `salvage` gives them.
    pub fn of_log(log: &Closed, salvage: Arc<Source>) -> Result<Assessment> {
        let (control, damage) = (&*log.store.control(), damage_of(log.find_end())?);
        let sources = (salvage, log.source.clone());
        let mut found = Assessment::new(control, sources, &log.listing.segments, damage)?;
        let mut whole = found.tally(control.first()..control.mark)?;
        // The damage is before the checkpoint, in records that only slots need. Drop those records
        // rather than everything after the damage.
        if whole.end < control.checkpoint {
            found.dropped.push(control.first()..control.checkpoint);
            found.kept.start = control.checkpoint;
            whole = found.tally(control.checkpoint..control.mark)?;
        }
        let mut end = whole.end;
        if end == control.mark {
            end = read::whole_until(&found.salvage, control.epoch, end..found.limit())?;
            // Finding the end decodes nothing.
            if control.epoch.required.has_frames() {
                end = found.tally(control.mark..end)?.end;
            }
        }
        found.kept.end = end;
        found.find_unreadable()?;
        if found.damage.is_none() {
            found.damage = store::unreadable_copy(&log.store.dir)?;
        }
        if found.damage.is_some() {
            let reach = found.last_trace(end..found.files_end())?.max(control.mark);
            found.drop_until(reach.max(found.unreadable_tail()));
        }
        Ok(found)
    }

    /// Of a log that is to get `control`, and whose records start at `first`.
    pub fn of_outline(sources: &Sources, control: &Control, first: Lsn) -> Result<Assessment> {
        let (own, salvage) = (sources.own(), sources.overlay(control.first()));
        let checking = Source::new(salvage.files.clone(), Purpose::Checking);
        let mut found = Assessment::new(control, (salvage, checking), &own.segments, None)?;
        found.kept.end = found.tally(found.kept.clone())?.end;
        found.find_unreadable()?;
        (found.first, found.damage) = (first.min(found.first), own.lack.clone());
        found.dropped.extend((first < found.kept.start).then_some(first..found.kept.start));
        let proofs = sources.proofs().map(|(_, proof)| proof);
        found.drop_until(proofs.fold(own.reach.max(control.mark), Lsn::max));
        Ok(found)
    }

    /// Counts all from the end of what is kept up to `reach` as dropped.
    pub fn drop_until(&mut self, reach: Lsn) {
        let end = self.kept.end;
        let reach =
            self.dropped.pop_if(|last| last.start == end).map_or(reach, |it| it.end.max(reach));
        self.dropped.extend((end < reach).then_some(end..reach));
    }

    fn tally(&mut self, range: Range<Lsn>) -> Result<Tally> {
        let (decoder, epoch) = (Decoder::for_log(&self.control), self.control.epoch);
        let tally = read::tally_decoding((&self.salvage, &decoder), epoch, range, &mut |_| {})?;
        self.damage = self.damage.take().or(tally.damage.clone());
        Ok(tally)
    }

    fn files_end(&self) -> Lsn {
        let Control { layout, highest, .. } = self.control;
        layout.end_of(self.segments.last().map_or(highest, |&last| last.max(highest)))
    }

    /// No record that is kept ends past this.
    pub fn limit(&self) -> Lsn {
        if self.control.state == LogState::Open { self.files_end() } else { self.control.mark }
    }

    /// Whether a segment has a file that is whole as a file, whatever its records are like.
    pub fn is_sound(&self, number: SegmentNo) -> bool {
        self.segments.contains(&number) && !self.unsound.contains(&number)
    }

    /// Whether the log, once its files hold what `salvage` gives, has every record that it can have
    /// acknowledged, so that an open may go on in the same history.
    pub fn loses_nothing(&self, log: &Closed) -> Result<bool> {
        let (control, end) = (&self.control, self.kept.end);
        let last = control.layout.segment_before(end);
        let present = self.segments.range(last.next()..).take_while(|&&it| it <= control.highest);
        if control.highest.since(last) > present.count() as u64 + MOST_PREPARED {
            return Ok(false);
        }
        let verdict = match read::judge(&self.salvage, control) {
            Err(error) if error.kind() == ErrorKind::Damaged => return Ok(false),
            verdict => verdict?,
        };
        let is_stale = read::records_past_highest(&self.salvage, control, &log.listing)?.is_some();
        if self.kept != (self.first..verdict.end) || is_stale {
            return Ok(false);
        }
        // After a crash, only the log's own bytes show that no record followed. A copy may be older.
        let next = end..end.plus(HEADER_BYTES).min(control.prepared_end());
        if control.state != LogState::Open || next.is_empty() {
            return Ok(true);
        }
        Ok(self.has_own_byte(next.start)? && self.has_own_byte(next.end.minus(1))?)
    }

    fn has_own_byte(&self, lsn: Lsn) -> Result<bool> {
        let files = &self.salvage.files;
        let (number, offset) = (files.layout.segment_of(lsn), files.layout.file_offset(lsn));
        let mut head = AlignedBuf::new(files.block as usize, files.block)?;
        self.salvage.read_raw(number, &mut head, 0)?;
        Ok(self.segments.contains(&number)
            && !head.starts_with(TO_BE_CUT)
            && offset < files.size(&files.open(number, OpenMode::READ)?)?
            && !self.salvage.unreadable().contains(&(number, offset - offset % files.block)))
    }

    /// Reads the parts of the files outside the kept records, to find unreadable blocks. A file
    /// that has one counts as unsound.
    fn find_unreadable(&mut self) -> Result<()> {
        for &number in self.segments.range(self.control.oldest()..) {
            self.salvage.sweep(number, &self.kept)?;
        }
        let unreadable = self.salvage.unreadable();
        if let Some(&block) = unreadable.first() {
            // Report the unreadable block itself. Salvage reads it as zeros, so any damage that it
            // has caused so far shows only as a failed checksum.
            self.damage = Some(self.read_again(block)?);
        }
        self.unsound.extend(unreadable.iter().map(|&(number, _)| number));
        Ok(())
    }

    /// Returns the damage if the block is still unreadable. Fails if it can now be read, because
    /// the plan might then drop sound records.
    pub fn read_again(&self, (number, offset): (SegmentNo, u64)) -> Result<Error> {
        let (source, segments) = (&self.checking, &self.checking.files);
        let mut block = AlignedBuf::new(segments.block as usize, segments.block)?;
        let damage = damage_of(source.read_raw(number, &mut block, offset))?;
        let damage = damage.ok_or_else(|| changed(segments.path(number)).at_offset(offset))?;
        Ok(damage.at(segments.layout.lsn_at(number, offset)))
    }

    /// The end of the run of unreadable blocks right after the kept records. After a crash they may
    /// have held records, so they count as dropped. Zero for a closed log, whose end is known.
    fn unreadable_tail(&self) -> Lsn {
        let (control, blocks) = (&self.control, self.salvage.unreadable().into_iter());
        let starts = blocks
            .filter(|&(_, offset)| offset >= control.layout.page_size)
            .map(|(number, offset)| control.layout.lsn_at(number, offset));
        let is_adjacent = |end: Lsn, start: Lsn| start < end.plus(HEADER_BYTES);
        let extend = |end: Lsn, start: Lsn| match is_adjacent(end, start) {
            true => end.max(start.plus(self.salvage.files.block)),
            false => end,
        };
        if control.state == LogState::Open { starts.fold(self.kept.end, extend) } else { Lsn::ZERO }
    }

    /// How far into `range` records of the current epoch or a later one can be made out.
    fn last_trace(&mut self, range: Range<Lsn>) -> Result<Lsn> {
        let (layout, mut reach) = (self.control.layout, range.start);
        for &number in self.segments.range(layout.segment_of(range.start)..) {
            let mut scanner = Scanner::new(
                self.salvage.clone(),
                self.control.epoch,
                range.start.max(layout.start_of(number)),
            );
            let limit = range.end.min(layout.end_of(number).plus(HEADER_BYTES));
            while let Some(header) = scanner.search_later_epochs(limit)? {
                (reach, self.epoch) = (reach.max(header.end()), self.epoch.max(header.epoch));
                // Its payload is unchecked, so its length may hide other headers.
                scanner.seek(header.lsn.plus(1));
            }
        }
        Ok(reach)
    }
}
