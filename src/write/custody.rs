//! Checks that the log's files are still its own, and stops it if not.
//!
//! An open file takes writes and syncs long after it has lost its name, so nothing else would show
//! that acknowledged records are going nowhere. Looking at a file makes its next write update the
//! inode, which is too dear for every commit.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use parking_lot::Mutex;

use super::Log;
use crate::error::{Error, Result};
use crate::format::control::Control;
use crate::format::segment::SegmentNo;
use crate::lsn::Lsn;
use crate::read::Scanner;
use crate::store::Listing;

/// A round looks at the files in use if nobody has for this long.
pub const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// How many finished segments one check looks at. They take turns.
pub const FILES_PER_CHECK: usize = 32;

/// What the log knows of its segments, to compare their files with.
#[derive(Default)]
pub struct Custody(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// The file of each segment that the writer has entered. The last is in use.
    ids: BTreeMap<SegmentNo, u128>,
    /// The finished segment that was last looked at.
    last_checked: Option<SegmentNo>,
    /// Records that an older copy of a segment would lack: where the last write started, where the
    /// last one that left its block did, and that as of the check before. The writer rewrites its
    /// last block, so a record there proves nothing of the blocks before it.
    witnesses: [Option<Lsn>; 3],
    /// How far the log was written at the last check, and the version of the file in use.
    seen: Option<(Lsn, u128)>,
}

impl Custody {
    pub fn note_segment(&self, number: SegmentNo, id: u128) {
        self.0.lock().ids.insert(number, id);
    }

    pub fn note_written(&self, batches: Range<Lsn>, block: u64) {
        let [last, crossing, _] = &mut self.0.lock().witnesses;
        *last = Some(batches.start);
        if batches.start < batches.end.align_down(block) {
            *crossing = *last;
        }
    }

    fn in_use(&self) -> Option<SegmentNo> {
        self.0.lock().ids.keys().next_back().copied()
    }
}

impl Log {
    /// The directory, the lock, the control file and the writer's segment.
    pub(super) fn check_files_in_use(&self) -> Result<()> {
        self.store.check()?;
        self.check_segment_in_use()
    }

    pub(super) fn check_segment_in_use(&self) -> Result<()> {
        let Some(number) = self.custody.in_use() else { return Ok(()) };
        let (written, seen) = (self.written.get(), self.custody.0.lock().seen);
        let version = self.check_segment(number)?;
        let is_touched = seen.is_some_and(|seen| seen.0 == written && Some(seen.1) != version);
        if is_touched { self.check_witnesses() } else { Ok(()) }
    }

    /// Gives the file's version.
    fn check_segment(&self, number: SegmentNo) -> Result<Option<u128>> {
        let (dir, name) = (&self.segments.dir, number.file_name());
        let id = self.custody.0.lock().ids.get(&number).copied();
        let named = id.map_or(Ok(()), |id| dir.check_named(id, &name, "a segment"));
        let checked = named.and_then(|()| match dir.identify(&name) {
            Some(file) if file.size != self.segments.layout.file_size() => {
                Err(Error::taken("a segment", "resized").in_file(dir.join(&name)))
            }
            file => Ok(file.map(|file| file.version)),
        });
        // A checkpoint may have let it go meanwhile, even before the writer has left it.
        if number < self.control().oldest() { Ok(None) } else { checked }
    }

    /// Fails if a file has kept its name and size, but has been given older content. Mere damage
    /// is left for readers to report.
    fn check_witnesses(&self) -> Result<()> {
        let witnesses = self.custody.0.lock().witnesses;
        for lsn in witnesses.into_iter().flatten() {
            let mut scanner = Scanner::new(self.segments.clone(), self.epoch, lsn);
            if scanner.finds_no_header(self.written.get()) && lsn >= self.control().first() {
                return Err(self.segments.locate(Error::taken("a segment", "overwritten"), lsn));
            }
        }
        self.custody.0.lock().witnesses[2] = witnesses[1];
        Ok(())
    }

    /// Those, and the other segments that the log keeps: it does not open without them. All must
    /// have their names, and `most` get a closer look. No commit does this, since it takes long.
    ///
    /// What a `checkpoint` is about to let go of is left out, so that it can still save the log.
    pub(super) fn check_all_files(&self, checkpoint: Lsn, most: usize) -> Result<()> {
        self.guarded(|| {
            self.check_files_in_use()?;
            let (dir, highest) = (&self.segments.dir, self.control().highest);
            // A listing that fails, say for want of descriptors, proves nothing.
            let Some(Ok(listing)) = dir.is_held().then(|| Listing::of(dir)) else { return Ok(()) };
            let mut control = Control::clone(&self.control());
            control.checkpoint = control.checkpoint.max(checkpoint);
            let kept = || control.oldest().through(highest);
            if let Some(number) = kept().find(|number| !listing.segments.contains(number)) {
                let error = Error::taken("a segment", "moved or deleted");
                return Err(error.in_file(self.segments.path(number)));
            }

            let last = self.custody.0.lock().last_checked;
            let later = kept().filter(|&number| Some(number) > last);
            for number in later.chain(kept().filter(|&number| Some(number) <= last)).take(most) {
                self.check_segment(number)?;
                self.custody.0.lock().last_checked = Some(number);
            }
            let Some(in_use) = self.custody.in_use() else { return Ok(()) };
            let (written, version) = (self.written.get(), self.check_segment(in_use)?);
            self.check_witnesses()?;
            let (oldest, mut known) = (self.control().oldest(), self.custody.0.lock());
            known.seen = version.map(|version| (written, version));
            known.ids = known.ids.split_off(&oldest.min(in_use));
            Ok(())
        })
    }
}
