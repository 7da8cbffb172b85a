//! Repair: keeps the longest whole run that replay can use, and saves every file that it cuts.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::cut::Closed;
use crate::codec::Decoder;
use crate::error::{Error, ErrorKind, Result};
use crate::format::control::{Control, LogState};
use crate::format::record::HEADER_BYTES;
use crate::format::segment::SegmentNo;
use crate::lsn::Lsn;
use crate::read::{self, Scanner};
use crate::recovery::pull_back;
use crate::store::{self, Draft, Source};
use crate::vfs::{AlignedBuf, Dir};

/// A planned repair, from [`offline::repair`](crate::offline::repair).
///
/// Nothing has changed yet. The log stays locked until this is applied or dropped.
#[must_use = "nothing is repaired until `apply` is called"]
pub struct Repair {
    log: Closed,
    /// Reads what there is of each file, whatever its header and size. That is safe because a
    /// record's own checksum covers the log's id and its LSN.
    salvage: Arc<Source>,
    damage: Option<Error>,
    kept: Range<Lsn>,
    dropped: Vec<Range<Lsn>>,
    /// Files with a bad header or size, or an unreadable block.
    unsound: BTreeSet<SegmentNo>,
    /// The highest epoch of any record, which a stale control file may not know of.
    epoch: u32,
}

/// Returns the error as a value if it is damage, and fails with any other error.
fn damage_of<T>(result: Result<T>) -> Result<Option<Error>> {
    match result {
        Err(error) if error.kind() == ErrorKind::Damaged => Ok(Some(error)),
        result => result.map(|_| None),
    }
}

fn changed(path: PathBuf) -> Error {
    let message =
        "a block can be read only some of the time; plan the repair again, best on a copy";
    Error::new(ErrorKind::Io, message).in_file(path)
}

impl Repair {
    pub(crate) fn plan(dir: Dir) -> Result<Repair> {
        let log = Closed::take(dir)?;
        let (control, salvage) = (log.store.control(), log.salvage());
        let (mut damage, mut unsound) = (damage_of(log.find_end())?, BTreeSet::new());
        for &number in log.listing.segments.range(control.oldest()..) {
            // A bad file past the highest is no damage, but one of another format stops the repair.
            let header = log.source.checked_header(number);
            if let Ok(header) = &header
                && (control.layout.segment_of(control.mark)..=control.highest).contains(&number)
            {
                read::check_features(&log.source, &control, header.features.required)?;
            }
            if let Some(error) = damage_of(header)?.filter(|_| number <= control.highest) {
                damage.get_or_insert(error);
                unsound.insert(number);
            }
        }

        let decoder = Decoder::for_log(&control);
        let tally_of =
            |range| read::tally_decoding((&salvage, &decoder), control.epoch, range, &mut |_| {});
        let tally = |from| tally_of(from..control.mark);
        let (mut first, mut dropped) = (control.first(), Vec::new());
        let mut whole = tally(first)?;
        damage = damage.or(whole.damage.clone());
        // The damage is before the checkpoint, in records that only slots need. Drop those records
        // rather than everything after the damage.
        if whole.end < control.checkpoint {
            dropped.push(first..control.checkpoint);
            first = control.checkpoint;
            whole = tally(first)?;
        }

        let mut end = whole.end;
        let last_file =
            log.listing.segments.last().map_or(control.highest, |&last| last.max(control.highest));
        let files_end = control.layout.end_of(last_file);
        let limit = if control.state == LogState::Open { files_end } else { control.mark };
        if end == control.mark {
            end = read::whole_until(&salvage, control.epoch, end..limit)?;
            // Finding the end decodes nothing.
            if control.epoch.required.has_frames() {
                let tail = tally_of(control.mark..end)?;
                (end, damage) = (tail.end, damage.or(tail.damage));
            }
        }
        let epoch = control.epoch.number;
        let mut repair = Repair { log, salvage, damage, kept: first..end, dropped, unsound, epoch };
        repair.find_unreadable(&control)?;
        if repair.damage.is_some() {
            let reach = repair.last_trace(&control, end..files_end)?.max(control.mark);
            let reach = reach.max(repair.unreadable_tail(&control));
            repair.dropped.extend((end < reach).then_some(end..reach));
        }
        Ok(repair)
    }

    /// Reads the parts of the files outside the kept records, to find unreadable blocks. A file
    /// that has one counts as unsound.
    fn find_unreadable(&mut self, control: &Control) -> Result<()> {
        for &number in self.log.listing.segments.range(control.oldest()..) {
            self.salvage.sweep(number, &self.kept)?;
        }
        let unreadable = self.salvage.unreadable();
        if let Some(&block) = unreadable.first() {
            // Report the unreadable block itself. Salvage reads it as zeros, so any damage that it
            // has caused so far shows only as a failed checksum.
            self.damage = Some(self.read_again(block)?);
        }
        self.unsound.extend(unreadable.iter().map(|&(number, _)| number));
        if self.damage.is_none() {
            self.damage = store::unreadable_copy(&self.log.store.dir)?;
        }
        Ok(())
    }

    /// Returns the damage if the block is still unreadable. Fails if it can now be read, because
    /// the plan might then drop sound records.
    fn read_again(&self, (number, offset): (SegmentNo, u64)) -> Result<Error> {
        let (source, segments) = (&self.log.source, &self.log.source.files);
        let mut block = AlignedBuf::new(segments.block as usize, segments.block)?;
        let damage = damage_of(source.read_raw(number, &mut block, offset))?;
        let damage = damage.ok_or_else(|| changed(segments.path(number)).at_offset(offset))?;
        Ok(damage.at(segments.layout.lsn_at(number, offset)))
    }

    /// The end of the run of unreadable blocks right after the kept records. After a crash they may
    /// have held records, so they count as dropped. Zero for a closed log, whose end is known.
    fn unreadable_tail(&self, control: &Control) -> Lsn {
        let blocks = self.salvage.unreadable().into_iter();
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
    fn last_trace(&mut self, control: &Control, range: Range<Lsn>) -> Result<Lsn> {
        let (layout, mut reach) = (control.layout, range.start);
        for &number in self.log.listing.segments.range(layout.segment_of(range.start)..) {
            let mut scanner = Scanner::new(
                self.salvage.clone(),
                control.epoch,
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

    /// The first damage that was found. With none, [`apply`](Self::apply) does nothing.
    pub fn damage(&self) -> Option<&Error> {
        self.damage.as_ref()
    }

    /// What the repaired log will hold.
    pub fn kept(&self) -> Range<Lsn> {
        self.kept.clone()
    }

    /// What it will lose, as far as that can still be made out: all from the damage on or, for
    /// damage before the checkpoint, all up to the checkpoint. Nothing, if only a file's header or
    /// unused part was bad.
    pub fn dropped(&self) -> &[Range<Lsn>] {
        &self.dropped
    }

    /// Repairs the log and gives it a new history. Slots move into what is kept.
    ///
    /// First it copies every file that loses anything into a new directory inside the log's, and it
    /// gives that directory. It is safe to crash: plan and apply again.
    ///
    /// # Errors
    /// - [`Full`](ErrorKind::Full) if there is no space for those copies, which are then removed.
    /// - [`Io`](ErrorKind::Io), also if a block that the plan found unreadable can now be read, or
    ///   the directory has been moved or replaced since.
    /// - [`Closed`](ErrorKind::Closed) in a forked child of the process that planned it.
    pub fn apply(self) -> Result<Option<PathBuf>> {
        if self.damage.is_none() {
            return Ok(None);
        }
        let (store, control) = (&self.log.store, self.log.store.control());
        let (layout, Range { start: first, end }) = (control.layout, self.kept.clone());
        store.check()?;
        let unreadable = self.salvage.unreadable();
        unreadable.iter().try_for_each(|&block| self.read_again(block).map(drop))?;
        let saved = self.save(&control)?;
        self.log.confirm()?;
        // Change the history before mending any file. Mending can hide the damage, so after a crash
        // the log could otherwise open with records lost, but under its old history.
        store.update(|control| {
            control.history = self.log.new_history();
            Ok(())
        })?;

        // Replace missing and unsound segments with mended copies. Also copy those that hold kept
        // records past the mark: such records may not be durable yet, and a copy is synced.
        let (dir, unproven) = (&self.salvage.files.dir, control.mark.min(end));
        for number in layout.segment_of(first).through(layout.segment_before(end)) {
            let is_sound =
                self.log.listing.segments.contains(&number) && !self.unsound.contains(&number);
            if !is_sound || unproven < end && number >= layout.segment_of(unproven) {
                let header = self.log.source.header_for_copy(number, &control.features)?;
                let draft = Draft::of_segment(&self.salvage, &header, end, dir)?;
                // Another block has become unreadable, so the copy may have zeros in place of
                // records that the plan keeps.
                if self.salvage.unreadable() != unreadable {
                    return draft.discard().and(Err(changed(self.salvage.files.path(number))));
                }
                self.log.source.close_files();
                draft.publish()?;
            }
        }
        dir.sync()?;
        let tail = read::tally(&self.log.source, control.epoch, unproven..end)?;
        tail.damage.map_or(Ok(()), Err)?;

        store.update(|control| {
            let held = control.slots.values_mut().filter(|slot| !slot.is_lost);
            held.for_each(|slot| slot.lsn = first.max(slot.lsn));
            control.highest = layout.segment_before(end);
            control.epoch.number = self.epoch;
            pull_back(control, end, self.log.new_history())
        })?;
        // Remove the unsound files past the new end. An open would read them before removing them,
        // and could fail on them.
        self.log.source.close_files();
        for number in self.unsound.range(layout.segment_before(end).next()..) {
            dir.remove(&number.file_name()).and_then(|()| dir.sync())?;
        }
        Ok(Some(saved.path))
    }

    fn save(&self, control: &Control) -> Result<Dir> {
        let (dir, layout) = (&self.salvage.files.dir, control.layout);
        let saved = dir.child(&format!("cut-{}", control.history));
        let is_cut = |&&number: &&SegmentNo| {
            self.unsound.contains(&number)
                || self.kept.end < layout.end_of(number)
                || control.first() < self.kept.start && layout.start_of(number) < self.kept.start
        };
        let segments = self.log.listing.segments.range(control.oldest()..).filter(is_cut);
        saved.create()?;
        let drafts =
            segments.clone().map(|&number| Draft::of_raw_segment(&self.salvage, number, &saved));
        let mut drafts = drafts.chain(std::iter::once_with(|| Draft::of_control(dir, &saved)));
        drafts.try_for_each(|draft| draft?.publish()).inspect_err(|_| {
            // The log still has this history, so no repair has changed it yet, and the copies saved
            // so far are not needed.
            segments.for_each(|number| _ = saved.remove(&number.file_name()));
        })?;
        saved.sync().map(|()| saved)
    }
}

impl fmt::Debug for Repair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Repair")
            .field("damage", &self.damage)
            .field("kept", &self.kept)
            .field("dropped", &self.dropped)
            .finish_non_exhaustive()
    }
}
