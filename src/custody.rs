//! Checks that the log's files are still its own, and stops it if not.
//!
//! Writes and syncs to an open file still succeed after it has been deleted or replaced, so nothing
//! else would show that acknowledged records are being lost. The checks do not run at every commit,
//! because a `stat` of a file makes its next write update the inode, which is slow.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::format::control::Control;
use crate::format::segment::SegmentNo;
use crate::lsn::Lsn;
use crate::progress::Progress;
use crate::read::Scanner;
use crate::store::{Handle, Listing, Source, Store};

/// A round checks the files in use if this much time has passed since a round last did.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// How many segments one check examines closely. The next check goes on where the last one stopped.
pub const FILES_PER_CHECK: usize = 32;

pub struct Custody {
    progress: Arc<Progress>,
    store: Arc<Store>,
    source: Arc<Source>,
    known: Mutex<Known>,
    /// When a round next checks the files in use, in microseconds. It orders nothing.
    due: AtomicU64,
}

/// What the log knows of its segments, to compare their files with.
#[derive(Default)]
struct Known {
    /// The file id of each segment that the writer has entered. The last entry is the one in use.
    ids: BTreeMap<SegmentNo, u128>,
    /// The segment that `check_all_files` last examined closely.
    last_checked: Option<SegmentNo>,
    /// Recent records, which would be missing if a segment were overwritten with an older copy:
    ///
    /// - the first record of the last write;
    /// - the first record of the last write that filled a block. The writer rewrites its unfinished
    ///   last block, so a record there can be present even after an overwrite;
    /// - the second entry as it was at the previous check.
    witnesses: [Option<Lsn>; 3],
    /// How far the log was written at the last `check_all_files`, and the version then of the file
    /// in use. A new version with no new write suggests that someone else has changed the file.
    seen: Option<(Lsn, u128)>,
}

impl Custody {
    pub fn new(progress: &Arc<Progress>, store: &Arc<Store>, source: &Arc<Source>) -> Custody {
        let (progress, store, source) = (progress.clone(), store.clone(), source.clone());
        Custody { progress, store, source, known: Mutex::default(), due: AtomicU64::new(0) }
    }

    /// Takes note of the file that the writer is about to use, and checks it.
    pub fn note_segment(&self, handle: &Handle) -> Result<()> {
        let file = self.store.dir.is_held().then(|| handle.file.identify().ok());
        let Some(file) = file.flatten() else { return Ok(()) };
        self.known.lock().ids.insert(handle.number, file.id);
        self.check_segment_in_use()
    }

    pub fn note_written(&self, batches: Range<Lsn>) {
        let [last, crossing, _] = &mut self.known.lock().witnesses;
        *last = Some(batches.start);
        if batches.start < batches.end.align_down(self.source.files.block) {
            *crossing = *last;
        }
    }

    fn in_use(&self) -> Option<SegmentNo> {
        self.known.lock().ids.keys().next_back().copied()
    }

    /// A round's check of the files in use.
    pub fn check_when_due(&self) -> Result<()> {
        let now = self.progress.host.scheduler.now();
        if now.as_micros() as u64 >= self.due.load(Relaxed) {
            self.check_files_in_use()?;
            self.due.store((now + CHECK_INTERVAL).as_micros() as u64, Relaxed);
        }
        Ok(())
    }

    /// Checks the directory, the lock, the control file and the writer's segment.
    fn check_files_in_use(&self) -> Result<()> {
        self.store.check()?;
        self.check_segment_in_use()
    }

    pub fn check_segment_in_use(&self) -> Result<()> {
        let Some(number) = self.in_use() else { return Ok(()) };
        let (written, seen) = (self.progress.written(), self.known.lock().seen);
        let version = self.check_segment(number)?;
        let is_touched = seen.is_some_and(|seen| seen.0 == written && Some(seen.1) != version);
        if is_touched { self.check_witnesses() } else { Ok(()) }
    }

    /// Checks that the segment's file has not been replaced or resized, and returns its version.
    fn check_segment(&self, number: SegmentNo) -> Result<Option<u128>> {
        let (dir, name) = (&self.store.dir, number.file_name());
        let id = self.known.lock().ids.get(&number).copied();
        let named = id.map_or(Ok(()), |id| dir.check_named(id, &name, "a segment"));
        let checked = named.and_then(|()| match dir.identify(&name) {
            Some(file) if file.size != self.source.files.layout.file_size() => {
                Err(Error::taken("a segment", "resized").in_file(dir.join(&name)))
            }
            file => Ok(file.map(|file| file.version)),
        });
        // A checkpoint may have released the segment meanwhile, even one that the writer has not
        // left yet. Its file may then rightly have been renamed or removed.
        if number < self.store.control().oldest() { Ok(None) } else { checked }
    }

    /// Fails if a file has kept its name and size, but has been given older content. Mere damage
    /// is left for readers to report.
    fn check_witnesses(&self) -> Result<()> {
        let witnesses = self.known.lock().witnesses;
        for lsn in witnesses.into_iter().flatten() {
            let mut scanner = Scanner::new(self.source.clone(), self.store.control().epoch, lsn);
            if scanner.finds_no_header(self.progress.written())
                && lsn >= self.store.control().first()
            {
                return Err(self
                    .source
                    .files
                    .locate(Error::taken("a segment", "overwritten"), lsn));
            }
        }
        self.known.lock().witnesses[2] = witnesses[1];
        Ok(())
    }

    /// Checks the files in use and every other retained segment, since the log does not open
    /// without them. Every segment must be in the directory's listing, and up to `most` are also
    /// checked for their id and size. This is too slow for a commit to do.
    ///
    /// Segments that the new `checkpoint` is about to release are left out, so that a checkpoint
    /// past a lost segment can still save the log.
    pub fn check_all_files(&self, checkpoint: Lsn, most: usize) -> Result<()> {
        self.progress.guard(|| {
            self.check_files_in_use()?;
            let times_shrunk = self.store.times_shrunk();
            match self.check_kept_segments(checkpoint, most) {
                // The keeper has given prepared segments back meanwhile.
                Err(_) if self.store.times_shrunk() != times_shrunk => {}
                Ok(false) => return Ok(()),
                checked => _ = checked?,
            }
            let Some(in_use) = self.in_use() else { return Ok(()) };
            let (written, version) = (self.progress.written(), self.check_segment(in_use)?);
            self.check_witnesses()?;
            let (oldest, mut known) = (self.store.control().oldest(), self.known.lock());
            known.seen = version.map(|version| (written, version));
            known.ids = known.ids.split_off(&oldest.min(in_use));
            Ok(())
        })
    }

    /// Tells whether they could be looked at.
    fn check_kept_segments(&self, checkpoint: Lsn, most: usize) -> Result<bool> {
        let (dir, highest) = (&self.store.dir, self.store.control().highest);
        // A listing that fails, say for want of descriptors, proves nothing.
        let Some(Ok(listing)) = dir.is_held().then(|| Listing::of(dir)) else { return Ok(false) };
        let mut control = Control::clone(&self.store.control());
        control.checkpoint = control.checkpoint.max(checkpoint);
        let kept = || control.oldest().through(highest);
        if let Some(number) = kept().find(|number| !listing.segments.contains(number)) {
            let error = Error::taken("a segment", "moved or deleted");
            return Err(error.in_file(self.source.files.path(number)));
        }

        let last = self.known.lock().last_checked;
        let later = kept().filter(|&number| Some(number) > last);
        for number in later.chain(kept().filter(|&number| Some(number) <= last)).take(most) {
            self.check_segment(number)?;
            self.known.lock().last_checked = Some(number);
        }
        Ok(true)
    }
}
