//! The writes of a repair. Files are saved before they change, and each change can crash at any call
//! and be planned again: no step hides damage that would let the log open with records lost.

use std::collections::BTreeSet;
use std::iter::once_with;

use super::assess::{Assessment, TO_BE_CUT, changed};
use super::cut::Closed;
use super::weave::Span;
use crate::error::{ErrorKind, Result};
use crate::format::CHECKSUMMED_SIZE;
use crate::format::segment::SegmentNo;
use crate::lsn::Lsn;
use crate::read;
use crate::recovery::pull_back;
use crate::store::{Draft, Listing, Lock, Store};
use crate::vfs::{AlignedBuf, Dir, OpenMode, SyncKind};

const PIECE: u64 = 1 << 20;

pub struct Work<'a> {
    plan: &'a Assessment,
    /// The segments into which sources give bytes.
    mended: BTreeSet<SegmentNo>,
    /// The blocks that were unreadable when the plan was made.
    unreadable: BTreeSet<(SegmentNo, u64)>,
    /// Whether files may be overwritten if there is no space for a new one.
    is_saved_elsewhere: bool,
}

impl<'a> Work<'a> {
    pub fn new(plan: &'a Assessment, spans: &[Span], is_saved_elsewhere: bool) -> Result<Work<'a>> {
        let (layout, unreadable) = (plan.control.layout, plan.salvage.unreadable());
        unreadable.iter().try_for_each(|&block| plan.read_again(block).map(drop))?;
        let touched = |span: &Span| {
            layout.segment_of(span.range.start).through(layout.segment_before(span.range.end))
        };
        let mended = spans.iter().flat_map(touched).collect();
        Ok(Work { plan, mended, unreadable, is_saved_elsewhere })
    }

    fn dir(&self) -> &Dir {
        &self.plan.salvage.files.dir
    }

    /// Copies the control file, and every file that changes or, if the repair `cuts`, loses anything.
    pub fn save(&self, saved: &Dir, cuts: bool) -> Result<()> {
        let Assessment { control, salvage, segments, first, kept, .. } = self.plan;
        let (dir, layout) = (self.dir(), control.layout);
        let is_cut = |number| {
            kept.end < layout.end_of(number)
                || *first < kept.start && layout.start_of(number) < kept.start
        };
        let segments = segments.range(layout.segment_of(*first)..).filter(|&&number| {
            !self.plan.is_sound(number) || self.mended.contains(&number) || cuts && is_cut(number)
        });
        saved.create()?;
        let has_control = Listing::of(dir)?.has_control;
        let drafts = segments.clone().map(|&number| Draft::of_raw_segment(salvage, number, saved));
        let mut drafts =
            drafts.chain(once_with(|| Draft::of_control(dir, saved)).take(has_control.into()));
        drafts.try_for_each(|draft| draft?.publish()).inspect_err(|_| {
            // The log still has this history, so no repair has dropped anything yet, and the copies
            // saved so far are not needed.
            segments.for_each(|number| _ = saved.remove(&number.file_name()));
        })?;
        saved.sync()
    }

    /// Writes what the sources give into the log, which keeps its history. If that `is_all` that the
    /// log needs, it also replaces every unsound file.
    pub fn mend(&self, log: &Closed, is_all: bool) -> Result<()> {
        let Assessment { control, kept, .. } = self.plan;
        let (layout, unproven) = (control.layout, self.holding(control.mark));
        // The mark goes first, so that a record which is still bad after a crash is never taken for
        // a torn tail. Otherwise:
        //   repair: replaces a missing segment, and crashes
        //   open:   misses no file, and drops the bad last record of the segment before
        if control.mark < kept.end && kept.end <= control.prepared_end() {
            self.sync(unproven.iter().copied())?;
            log.store.update(|control| {
                control.mark = kept.end;
                Ok(())
            })?;
        }
        for number in layout
            .segment_of(kept.start)
            .through(control.highest.max(layout.segment_before(kept.end)))
        {
            let is_sound = self.plan.is_sound(number);
            if self.mended.contains(&number) || is_all && (!is_sound || unproven.contains(&number))
            {
                // A bad file may be the only sign of what is still to be dropped.
                let stays_bad = !is_all && !is_sound && kept.end < layout.end_of(number);
                self.replace(number, !stays_bad, Lsn::LIMIT)?;
            }
        }
        self.dir().sync()?;
        if is_all {
            self.check(kept.start)?;
            self.remove_unsound_past(control.highest)?;
        }
        Ok(())
    }

    /// Cuts the log down to what is kept, in a new history.
    pub fn cut(&self, log: &Closed) -> Result<()> {
        let Assessment { control, kept, epoch, .. } = self.plan;
        // Change the history before replacing any file. That can hide the damage, so after a crash
        // the log could otherwise open with records lost, but under its old history.
        log.store.update(|control| {
            control.history = log.new_history();
            Ok(())
        })?;
        self.replace_kept(control.mark, kept.end)?;
        self.check(control.mark.min(kept.end))?;
        let control = log.store.update(|control| {
            let held = control.slots.values_mut().filter(|slot| !slot.is_lost);
            held.for_each(|slot| slot.lsn = kept.start.max(slot.lsn));
            control.highest = control.layout.segment_before(kept.end);
            control.epoch.number = *epoch;
            pull_back(control, kept.end, log.new_history())
        })?;
        self.remove_unsound_past(control.highest)
    }

    /// Gives the log the control file that has been made up for it. That comes last, and no file
    /// loses anything before, so a second run finds what the first did.
    pub fn rebuild(&self, lock: &Lock) -> Result<()> {
        let (mut control, kept) = (self.plan.control.clone(), &self.plan.kept);
        control.highest = control.layout.segment_before(kept.end);
        pull_back(&mut control, kept.end, lock.dir.scheduler().random().into())?;
        // A writer syncs each segment before it writes the next.
        self.sync(self.holding(kept.start).into_iter())?;
        self.replace_kept(kept.end.minus(1).max(kept.start), Lsn::LIMIT)?;
        self.check(kept.start)?;
        Store::create(lock, &control)?;
        lock.dir.sync()?;
        self.remove_unsound_past(control.highest)?;
        lock.dir.check_in_place()
    }

    /// The segments that hold the kept records from `from` on.
    fn holding(&self, from: Lsn) -> Vec<SegmentNo> {
        let (layout, end) = (self.plan.control.layout, self.plan.kept.end);
        let numbers = layout.segment_of(from).through(layout.segment_before(end));
        numbers.filter(|_| from < end).collect()
    }

    fn sync(&self, numbers: impl Iterator<Item = SegmentNo>) -> Result<()> {
        let files = &self.plan.salvage.files;
        (numbers.filter(|number| self.plan.segments.contains(number))).try_for_each(|number| {
            files.sync(&files.open(number, OpenMode::WRITE)?, SyncKind::Data)
        })
    }

    /// Replaces the kept segments that are missing, unsound or mended, with zeros past `end`. Also those
    /// with records from `unproven` on: after a failed sync these may be in the page cache only.
    fn replace_kept(&self, unproven: Lsn, end: Lsn) -> Result<()> {
        let (Assessment { control, kept, .. }, unproven) = (self.plan, self.holding(unproven));
        let layout = control.layout;
        for number in layout.segment_of(kept.start).through(layout.segment_before(kept.end)) {
            let is_unproven = unproven.first().is_some_and(|&first| number >= first);
            if !self.plan.is_sound(number) || self.mended.contains(&number) || is_unproven {
                self.replace(number, true, end)?;
            }
        }
        self.dir().sync()
    }

    /// Puts what the plan reads of a segment in the place of its file, with zeros past `end`.
    fn replace(&self, number: SegmentNo, has_header: bool, end: Lsn) -> Result<()> {
        let Assessment { control, salvage, checking, .. } = self.plan;
        let header = checking.header_for_copy(number, &control.features)?;
        let mut head = [0; CHECKSUMMED_SIZE];
        match has_header {
            true => head = header.encode(),
            false => head[..TO_BE_CUT.len()].copy_from_slice(TO_BE_CUT),
        }
        checking.close_files();
        let draft = match Draft::of_body(salvage, (number, &head), end, self.dir()) {
            Err(error) if error.kind() == ErrorKind::Full && self.may_overwrite(number)? => {
                return self.overwrite((number, &head), end);
            }
            draft => draft?,
        };
        match self.check_unchanged(number) {
            Ok(()) => draft.publish(),
            Err(error) => draft.discard().and(Err(error)),
        }
    }

    /// Fails if another block has become unreadable, since a copy may then have zeros in place of
    /// records that the plan keeps.
    fn check_unchanged(&self, number: SegmentNo) -> Result<()> {
        let salvage = &self.plan.salvage;
        let is_same = salvage.unreadable() == self.unreadable;
        if is_same { Ok(()) } else { Err(changed(salvage.files.path(number))) }
    }

    fn may_overwrite(&self, number: SegmentNo) -> Result<bool> {
        let files = &self.plan.salvage.files;
        Ok(self.is_saved_elsewhere
            && self.plan.segments.contains(&number)
            && !files.dir.is_linked(&number.file_name())
            && files.size(&files.open(number, OpenMode::READ)?)? <= files.layout.file_size())
    }

    /// The same in place. Sound records are written as they are, so a crash harms none, and an
    /// unsound file has no header until it is whole.
    fn overwrite(&self, (number, head): (SegmentNo, &[u8]), end: Lsn) -> Result<()> {
        let (salvage, files) = (&self.plan.salvage, &self.plan.salvage.files);
        let (layout, mut handle) = (files.layout, files.open(number, OpenMode::WRITE)?);
        let mut page = AlignedBuf::new(layout.page_size as usize, files.block)?;
        let is_sound = self.plan.is_sound(number);
        page.fill(0);
        if head.starts_with(TO_BE_CUT) {
            page[..head.len()].copy_from_slice(head);
        }
        if !is_sound {
            files.write_at(&mut handle, [&page], 0)?;
            files.sync(&handle, SyncKind::Data)?;
        }
        let mut piece = AlignedBuf::new(layout.segment_size.min(PIECE) as usize, files.block)?;
        for offset in (layout.page_size..layout.file_size()).step_by(piece.len()) {
            salvage.read_until(layout.lsn_at(number, offset), &mut piece, end)?;
            self.check_unchanged(number)?;
            files.write_at(&mut handle, [&piece], offset)?;
        }
        files.sync(&handle, SyncKind::Full)?;
        if !is_sound {
            page[..head.len()].copy_from_slice(head);
            files.write_at(&mut handle, [&page], 0)?;
        }
        files.sync(&handle, SyncKind::Data)
    }

    /// Reads the kept records from `from` on back from the log's own files.
    fn check(&self, from: Lsn) -> Result<()> {
        let Assessment { control, checking, kept, .. } = self.plan;
        let damage = read::tally(checking, control.epoch, from..kept.end)?.damage;
        checking.close_files();
        let advice = "a source or the disk has changed since the plan was made, so plan it again";
        damage.map_or(Ok(()), |damage| Err(damage.with_advice(advice)))
    }

    /// An open would read these before removing them, and could fail on them.
    fn remove_unsound_past(&self, highest: SegmentNo) -> Result<()> {
        let mut numbers = self.plan.unsound.range(highest.next()..);
        numbers.try_for_each(|number| {
            self.dir().remove(&number.file_name()).and_then(|()| self.dir().sync())
        })
    }
}
