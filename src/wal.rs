//! The public face of an open log.

use std::fmt;
use std::io::IoSlice;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use crate::append::Stamper;
use crate::codec::Batch;
use crate::engine::{self, Parts, Usage};
#[cfg(doc)]
use crate::error::ErrorKind::*;
use crate::error::Result;
use crate::flush::{Appended, Flush, Purpose};
use crate::format::history::History;
use crate::io_mode::IoMode;
use crate::lsn::Lsn;
use crate::maintain::{self, FinishedSegments};
use crate::options::Options;
use crate::read::{Bookmark, Reader, TimePosition};
use crate::recovery::Recovery;
use crate::runtime::Process;
use crate::stats::Stats;
use crate::store::{Checkpoint, Slot};
use crate::sync::SyncMethod;

/// An open write-ahead log. Share it between threads by reference or in an [`Arc`].
///
/// Dropping it closes it, ignoring any error; call [`close`](Self::close) to see that error.
///
/// It belongs to the process that opened it. In a forked child every call that can fail gives
/// [`Closed`], also on its readers and futures, and dropping it leaves the log to the parent.
///
/// If its directory or files are moved, replaced or deleted, it stops within a second of the next
/// append, with [`Poisoned`].
pub struct Wal {
    pub(crate) parts: Parts,
    process: Process,
    recovery: Recovery,
    method: Arc<dyn SyncMethod>,
    caveat: Option<&'static str>,
}

impl Options {
    /// Opens the log in `dir`, creating or recovering it.
    ///
    /// # Errors
    /// Those of [`Wal::open`], and these, none of which changes a log:
    /// - [`InvalidOptions`] for a value outside its stated range.
    /// - [`Unsupported`] if the sync method, required direct I/O or
    ///   padding cannot work here.
    /// - [`NotFound`] if there is no log and none may be created.
    /// - [`InvalidOptions`] for keys to a plain log, and [`Io`] if their source fails.
    /// - [`Full`] for a 33rd key while the log still holds records of 32.
    pub fn open(&self, dir: impl AsRef<Path>) -> Result<Wal> {
        let (dir, settings) = self.resolve(dir.as_ref())?;
        let (parts, recovery, caveat) = engine::start(dir, settings)?;
        let (process, method) = (parts.progress.host.process, settings.sync_method.clone());
        Ok(Wal { parts, process, recovery, method, caveat })
    }
}

impl Wal {
    /// Opens the log in `dir` with the default [`Options`], creating or recovering it.
    ///
    /// Everything that it recovers is durable by the time it returns. It reads only the log's tail,
    /// so damage further back shows when that part is read.
    ///
    /// # Errors
    /// - [`Locked`] if the log is open elsewhere.
    /// - [`Damaged`] if a file is missing, or data in the tail that was durable is bad.
    /// - [`NotFound`] if `dir` holds a backup or restore that did not finish.
    /// - [`Unsupported`] for a later format, a feature that this build lacks, or a log of streams.
    /// - [`WrongKey`] if the log is encrypted, and a key is missing or wrong. Nothing is changed.
    /// - [`Full`] if there is no space to create a log. An existing one opens without any, unless
    ///   it shares its files or their blocks with a clone.
    /// - [`Io`] for anything else, such as `dir` being a file.
    pub fn open(dir: impl AsRef<Path>) -> Result<Wal> {
        Options::new().open(dir)
    }

    #[inline]
    pub(crate) fn parts(&self) -> Result<&Parts> {
        self.process.check().map(|()| &self.parts)
    }

    /// Appends one record, which may be empty. It is not durable until it is flushed.
    ///
    /// This copies into memory, and blocks only while the ring or the prepared segments are full.
    /// Appends that have to wait get room in the order in which they came, so none starves.
    ///
    /// # Errors
    /// A refused append is never recovered.
    /// - [`TooLarge`] past [`Batch::MAX_BYTES`], 1 GiB, or what [`Options::max_size`] allows.
    /// - [`Full`] if there is no space. Nothing is harmed: checkpoint and try again.
    /// - [`Poisoned`] after a failed write or sync, and [`Closed`].
    #[inline]
    pub fn append(&self, data: &[u8]) -> Result<Appended> {
        self.parts()?.appender.append(data)
    }

    /// Appends one record made of `parts`. They are joined first only to be compressed or encrypted.
    ///
    /// # Errors
    /// Those of [`append`](Self::append).
    pub fn append_vectored(&self, parts: &[IoSlice<'_>]) -> Result<Appended> {
        self.parts()?.appender.append_vectored(parts)
    }

    /// Appends several records that become durable, and are recovered, all or not at all.
    ///
    /// [`Batch::lsns`] then tells where each went. An empty batch appends nothing, and gives the
    /// end of the log as both `lsn` and `end`; it has no place in the chain of
    /// [`follows`](Appended::follows).
    ///
    /// # Errors
    /// Those of [`append`](Self::append).
    pub fn append_batch(&self, batch: &mut Batch) -> Result<Appended> {
        self.parts()?.appender.append_batch(batch, None)
    }

    /// Like [`append_batch`](Self::append_batch), but waits for room without blocking the thread.
    /// It works on any runtime. It waits in the same line as blocking appends, and lets them pass
    /// if it is not polled soon after it is woken.
    ///
    /// If it is cancelled, the batch is appended whole or not at all. A batch of more than a quarter
    /// of the ring is handed to a background thread, and a cancellation that comes while that is
    /// copying it leaves `batch` empty. An engine that applies by [`follows`](Appended::follows)
    /// must not cancel it, since nobody would learn of that link in the chain.
    ///
    /// # Errors
    /// Those of [`append`](Self::append).
    pub async fn append_async(&self, batch: &mut Batch) -> Result<Appended> {
        self.parts()?.appender.append_async(batch, None).await
    }

    /// Appends one record and returns once it is durable.
    ///
    /// # Errors
    /// Those of [`append`](Self::append). After [`Poisoned`] the record may or may not be recovered.
    pub fn commit(&self, data: &[u8]) -> Result<Appended> {
        let appended = self.parts()?.appender.append(data)?;
        self.parts.flusher.commit(appended.end).map(|()| appended)
    }

    /// Returns once the record that starts at `lsn`, its whole batch and everything before it are
    /// durable.
    ///
    /// Concurrent flushes share a write and a sync. [`end_lsn`](Self::end_lsn) is a valid argument.
    ///
    /// # Errors
    /// - [`InvalidLsn`] past the end.
    /// - [`Poisoned`] if a write or sync failed first. The records may or may not be recovered.
    pub fn flush(&self, lsn: Lsn) -> Result<()> {
        self.parts()?.flusher.commit(self.parts.progress.target("flush", lsn)?)
    }

    /// Starts a [`flush`](Self::flush) in the background, and never blocks.
    ///
    /// The result is a `Send + 'static` future for any runtime, with `flush`'s outcome. It also has
    /// a blocking [`wait`](Flush::wait), so that one thread can keep many commits in flight.
    ///
    /// Wakers run on a thread that does nothing else. One that panics harms no other, and one that
    /// blocks delays only other wakers.
    pub fn flush_async(&self, lsn: Lsn) -> Flush {
        Flush::start(&self.parts.flusher, lsn)
    }

    /// Returns once everything appended so far is durable.
    ///
    /// # Errors
    /// [`Poisoned`], as for [`flush`](Self::flush).
    pub fn flush_all(&self) -> Result<()> {
        self.parts()?.flusher.commit(self.end_lsn())
    }

    /// Whether [`flush(lsn)`](Self::flush) would succeed with nothing to do.
    ///
    /// Pass where a record starts. Its end also names the next record, once there is one; for an
    /// end, compare with [`durable_end`](Self::durable_end).
    pub fn is_durable(&self, lsn: Lsn) -> bool {
        self.parts.progress.target("flush", lsn).is_ok_and(|target| self.durable_end() >= target)
    }

    /// Like [`flush`](Self::flush) without the sync: the records survive a crash of the process,
    /// but not of the machine.
    ///
    /// If it is called often, [`DirectIo::Auto`](crate::DirectIo::Auto) writes through the page cache,
    /// unless flushes are padded. It then waits for the device only at the end of a segment, or
    /// behind one of the real syncs that a weak method gets now and then; on btrfs, behind any sync.
    ///
    /// # Errors
    /// Those of [`flush`](Self::flush).
    pub fn write_out(&self, lsn: Lsn) -> Result<()> {
        self.parts()?
            .flusher
            .write_out(self.parts.progress.target("write out", lsn)?, Purpose::Caller)
    }

    /// The oldest position that can be read from.
    pub fn first_lsn(&self) -> Lsn {
        self.parts.progress.first()
    }

    /// Everything below this position is durable. Like the log's end, it may lie behind padding.
    pub fn durable_end(&self) -> Lsn {
        self.parts.progress.durable()
    }

    /// Everything appended so far lies below this position.
    ///
    /// The log may end in padding, so this can be past the last record's end. To go through the
    /// records, use a [`Reader`].
    pub fn end_lsn(&self) -> Lsn {
        self.parts.progress.head()
    }

    /// Flushes up to `lsn`, then stores it as where [`replay`](Self::replay) starts. Segments
    /// before it are reused.
    ///
    /// `lsn` is the start or the end of a batch. One before the last checkpoint is ignored.
    ///
    /// # Errors
    /// - [`InvalidLsn`] for any other position.
    /// - [`Poisoned`] and [`Closed`].
    /// - [`Io`] or [`Damaged`] if the segment that holds `lsn` cannot be read.
    pub fn checkpoint(&self, lsn: Lsn) -> Result<()> {
        self.checkpoint_with(lsn, &[])
    }

    /// A [`checkpoint`](Self::checkpoint) that stores `note` atomically with its position, such as
    /// the name of the snapshot that it belongs to. The next checkpoint replaces the note.
    ///
    /// # Errors
    /// Those of `checkpoint`, and [`TooLarge`] past [`Checkpoint::MAX_NOTE_BYTES`], 256 bytes.
    pub fn checkpoint_with(&self, lsn: Lsn, note: &[u8]) -> Result<()> {
        self.parts()?.retention.checkpoint(&*self.parts.lookup, lsn, note)
    }

    /// Where [`replay`](Self::replay) starts, and the note that was stored with that.
    pub fn last_checkpoint(&self) -> Checkpoint {
        self.parts.lookup.checkpoint()
    }

    /// Keeps the log from `lsn` on, whatever the checkpoints, for a replica or an archiver.
    ///
    /// `lsn` is the start or the end of a batch, and is flushed first. The slot is durable, and
    /// holds its segments until it is advanced or removed.
    ///
    /// # Errors
    /// - [`InvalidOptions`] for an empty name, [`TooLarge`] past [`Slot::MAX_NAME_BYTES`], 64 bytes, and
    ///   [`AlreadyExists`] for one that is taken.
    /// - [`Full`] past [`Slot::MAX_COUNT`], 32 slots.
    /// - [`Trimmed`] before [`first_lsn`](Self::first_lsn), and those of [`checkpoint`](Self::checkpoint).
    pub fn create_slot(&self, name: &str, lsn: Lsn) -> Result<()> {
        self.parts()?.retention.create_slot(&*self.parts.lookup, name, lsn)
    }

    /// Moves a slot forward to `lsn`, durably. An older position is ignored.
    ///
    /// # Errors
    /// [`NotFound`] if there is no such slot, and those of [`checkpoint`](Self::checkpoint).
    pub fn advance_slot(&self, name: &str, lsn: Lsn) -> Result<()> {
        self.parts()?.retention.advance_slot(&*self.parts.lookup, name, lsn)
    }

    /// Removes a slot, durably, and releases what only it kept.
    ///
    /// # Errors
    /// [`NotFound`] if there is no such slot, [`Poisoned`] and [`Closed`].
    pub fn remove_slot(&self, name: &str) -> Result<()> {
        self.parts()?.retention.remove_slot(name)
    }

    /// The slots, by name.
    pub fn slots(&self) -> Vec<Slot> {
        Slot::all_of(&self.parts.retention.control())
    }

    /// Reads from the last checkpoint to the durable end as it is now.
    ///
    /// # Errors
    /// [`Closed`].
    pub fn replay(&self) -> Result<Reader> {
        self.parts()?.lookup.replay()
    }

    /// Reads from `lsn`, the start or end of any record, and keeps up with the durable end.
    ///
    /// # Errors
    /// - [`Trimmed`] before [`first_lsn`](Self::first_lsn).
    /// - [`InvalidLsn`] inside a record or past the end.
    /// - Those of [`Reader::next_record`], and [`Poisoned`] if `lsn` had not been written.
    pub fn read_from(&self, lsn: Lsn) -> Result<Reader> {
        self.parts()?.lookup.read_from(lsn)
    }

    /// Reads on after the record that `bookmark` names, and keeps up with the durable end.
    ///
    /// # Errors
    /// - [`Diverged`] if the log no longer holds that very record: it has another history, was
    ///   rolled back, or lost the record under a weak sync method.
    /// - [`Trimmed`] if no slot kept the record. See [`Bookmark::slot_lsn`].
    /// - Those of [`Reader::next_record`], and [`Poisoned`] if the record was not yet durable.
    pub fn resume(&self, bookmark: Bookmark) -> Result<Reader> {
        self.parts()?.lookup.resume(&bookmark)
    }

    /// A bookmark for a new replica, from which [`resume`](Self::resume) reads at `lsn`: the start
    /// or the end of a batch, such as where the replica's snapshot ends. What lies before is
    /// flushed first.
    ///
    /// It names no record, so it proves less than one from [`Record::bookmark`](crate::Record::bookmark).
    ///
    /// # Errors
    /// Those of [`read_from`](Self::read_from), and [`InvalidLsn`] in the middle of a batch.
    pub fn starting_bookmark(&self, lsn: Lsn) -> Result<Bookmark> {
        self.parts()?.lookup.starting_bookmark(lsn)
    }

    /// Replaces the content of `data` with the record at `lsn`, flushed or not, and gives its end.
    ///
    /// Many threads can call it at once. A recent record is copied from the ring, with no system
    /// call, and an older one of up to 1 MiB is read through the page cache, except under
    /// [`DirectIo::Always`](crate::DirectIo::Always) or in a segment that is being written direct.
    ///
    /// # Errors
    /// Those of [`read_from`](Self::read_from), and [`InvalidLsn`] at the end of the log, or at
    /// padding that reaches there. `data` is then unchanged.
    pub fn read_at(&self, lsn: Lsn, data: &mut Vec<u8>) -> Result<Lsn> {
        self.parts()?.lookup.read_at(lsn, data)
    }

    /// Calls `visit` with the record at each of `lsns`, and with its place in that list.
    ///
    /// The records come in the log's order, whatever the list's, and neighbours share a read.
    ///
    /// # Errors
    /// Those of [`read_at`](Self::read_at), for the lowest LSN that has one. Those before it have
    /// been visited.
    pub fn read_many(&self, lsns: &[Lsn], visit: impl FnMut(usize, &[u8])) -> Result<()> {
        self.parts()?.lookup.read_many(lsns, visit)
    }

    /// Where the log was at `time`, by the stamps of [`Options::record_times`]: a batch boundary that
    /// has every batch from before `time - step` below it, and none from after `time`.
    ///
    /// Where a crash or a full log left appends without their stamp, it errs early. It bisects the files.
    ///
    /// # Errors
    /// [`NotFound`] if the log has never recorded times, and those of [`read_from`](Self::read_from).
    pub fn lsn_at(&self, time: SystemTime) -> Result<TimePosition> {
        self.parts()?.lookup.lsn_at(time)
    }

    /// The ids of the keys that the next open needs, in rising order. None if it is not encrypted.
    /// An old one goes once the checkpoint and all slots have passed its records.
    pub fn key_ids(&self) -> Vec<u32> {
        self.parts.retention.control().key_ids(Lsn::LIMIT).into_iter().collect()
    }

    /// The finished segments, starting with the one that holds `from`, the start or end of a batch.
    ///
    /// An archiver is a slot and this list:
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let archive = dir.path().join("archive");
    /// # let wal = pagewal::Options::new().segment_size(1 << 16).open(dir.path().join("log"))?;
    /// wal.create_slot("archiver", wal.first_lsn())?;
    /// let mut finished = wal.finished_segments(wal.first_lsn())?;
    /// wal.commit(b"a record")?;
    /// wal.switch_segment()?;
    /// while let Some(segment) = finished.next_segment()? {
    ///     segment.copy_to(&archive)?;
    ///     wal.advance_slot("archiver", segment.resume_lsn())?;
    /// }
    /// assert_eq!(pagewal::inspect::verify(&archive)?.records, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// Those of [`read_from`](Self::read_from), and [`InvalidLsn`] in the middle of a batch.
    pub fn finished_segments(&self, from: Lsn) -> Result<FinishedSegments> {
        FinishedSegments::new(&self.parts()?.lookup, &self.parts.flusher, from)
    }

    /// Fills the current segment with padding and flushes, so that it is finished and can be
    /// archived. An empty segment is left alone. Gives the end of the padding.
    ///
    /// # Errors
    /// Those of [`commit`](Self::commit).
    pub fn switch_segment(&self) -> Result<Lsn> {
        let Parts { appender, flusher, retention, space, stamper, .. } = self.parts()?;
        stamper.iter().for_each(Stamper::stamp_durably);
        let end =
            appender.finish_segment(retention.control().layout.segment_size, space.reserve())?;
        flusher.flush_now(end).map(|()| end)
    }

    /// Copies the log, from its first LSN to its durable end as of now, into `dir` as a log that
    /// can be opened. Gives that end.
    ///
    /// Appends and checkpoints go on meanwhile. `dir` is on this log's [`Vfs`](crate::vfs::Vfs).
    /// The copy is read back before it counts; an unfinished one does not open, and can be redone.
    ///
    /// # Errors
    /// None of these harms the log.
    /// - [`AlreadyExists`] if `dir` holds a log or an archive, and [`Locked`] if a copy into it is
    ///   under way.
    /// - [`Damaged`], [`Full`], [`Io`] and [`Closed`]. With a weak sync method, also [`Poisoned`].
    pub fn backup(&self, dir: impl AsRef<Path>) -> Result<Lsn> {
        let Parts { lookup, flusher, retention, stamper, .. } = self.parts()?;
        stamper.iter().for_each(Stamper::stamp_durably);
        maintain::back_up_open_log((lookup, flusher, retention), dir.as_ref())
    }

    /// The log's history. A rollback keeps it, so a replica should go by a [`Bookmark`].
    pub fn history(&self) -> History {
        self.parts.retention.control().history
    }

    /// What opening found, and what it dropped.
    pub fn recovery(&self) -> &Recovery {
        &self.recovery
    }

    /// How the log reaches the disk at the moment.
    pub fn io_mode(&self) -> IoMode {
        let (method, segments) = (&self.method, &self.parts.lookup.source.files);
        let direct = segments.is_direct();
        IoMode {
            sync_method: method.name().to_owned(),
            guarantee: method.guarantee(),
            direct,
            fallback: segments.fallback().filter(|_| !direct).map(str::to_owned),
            caveat: self.caveat,
        }
    }

    /// What the log has done since it was opened.
    pub fn stats(&self) -> Stats {
        self.parts.progress.stats()
    }

    /// Where its disk space goes. This does no I/O, and waits for none.
    pub fn usage(&self) -> Usage {
        self.parts.gauge.usage()
    }

    /// How many bytes of the log lie from one position to another, with headers and padding. It is
    /// zero unless `to` is the later.
    pub fn bytes_between(&self, from: Lsn, to: Lsn) -> u64 {
        to.since(from)
    }

    /// Flushes, wakes every waiter, ends the background threads and unlocks the directory.
    ///
    /// Calling it again gives the same result.
    ///
    /// # Errors
    /// [`Poisoned`] if a write or sync has failed, now or before. With [`Options::erase_freed`],
    /// [`Io`] if a freed segment could not be erased. The log is closed all the same.
    pub fn close(&self) -> Result<()> {
        self.parts()?.closer.close()
    }

    pub(crate) fn let_go(&self) {
        if self.process.is_current() {
            let _ = self.close();
        } else {
            self.parts.closer.abandon();
            // Never dropped here, since their threads and their ring do not exist in a child.
            std::mem::forget(self.parts.clone());
        }
    }
}

impl Drop for Wal {
    fn drop(&mut self) {
        self.let_go();
    }
}

impl fmt::Debug for Wal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wal")
            .field("dir", &self.parts.lookup.source.files.dir.path)
            .field("durable_end", &self.durable_end())
            .field("end_lsn", &self.end_lsn())
            .finish_non_exhaustive()
    }
}
