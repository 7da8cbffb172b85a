//! The public face of an open log: here opening, appending, flushing and closing.

mod keeping;
mod mirroring;
mod reading;
mod watching;

use std::fmt;
use std::io::IoSlice;
use std::path::Path;

use crate::codec::Batch;
use crate::engine::{self, Parts, Settings, Site};
#[cfg(doc)]
use crate::error::ErrorKind::*;
use crate::error::Result;
use crate::flush::{Appended, Flush, Purpose};
use crate::lsn::Lsn;
use crate::options::Options;
use crate::recovery::Recovery;
use crate::runtime::Process;

/// An open write-ahead log. Share it between threads by reference or in an [`Arc`](std::sync::Arc).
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
    settings: Settings,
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
    /// - With a [`mirror`](Self::mirror): [`NotFound`], or the error of reading it, for a half that is missing
    ///   and may be ahead; [`Damaged`] for two that have each gone on alone; and [`AlreadyExists`] for a
    ///   directory that holds another log. Without one, [`InvalidOptions`] for a half.
    pub fn open(&self, dir: impl AsRef<Path>) -> Result<Wal> {
        let (dir, settings) = self.resolve(dir.as_ref())?;
        Wal::start(|| Site::take(dir, settings), settings.clone())
    }
}

impl Wal {
    fn start(site: impl FnOnce() -> Result<Site>, settings: Settings) -> Result<Wal> {
        let (parts, recovery, caveat) = engine::start(site, &settings)?;
        Ok(Wal { process: parts.progress.host.process, parts, recovery, settings, caveat })
    }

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

    /// A [`commit`](Self::commit) that never blocks, on any runtime. It copies the record once more.
    ///
    /// If it is cancelled, the record may or may not be appended; see [`append_async`](Self::append_async).
    ///
    /// # Errors
    /// Those of `commit`.
    pub async fn commit_async(&self, data: &[u8]) -> Result<Appended> {
        let mut batch = Batch::new();
        batch.push(data);
        let appended = self.append_async(&mut batch).await?;
        self.flush_async(appended.lsn).await.map(|()| appended)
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
    /// Wakers run on a thread that does nothing else meanwhile. One that panics harms no other, and one
    /// that blocks delays only other wakers, or holds up one of the [`Workers`](crate::Workers).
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
        let progress = &self.parts.progress;
        let is_durable =
            |target| progress.durable() >= target && progress.check_uncut(target).is_ok();
        progress.target("flush", lsn).is_ok_and(is_durable)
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

    /// A [`write_out`](Self::write_out) that never blocks, on any runtime.
    ///
    /// # Errors
    /// Those of `write_out`.
    pub async fn write_out_async(&self, lsn: Lsn) -> Result<()> {
        let Parts { progress, flusher, proxies, .. } = self.parts()?;
        let (target, flusher) = (progress.target("write out", lsn)?, flusher.clone());
        if progress.written() >= target {
            return progress.check_uncut(target);
        }
        proxies.writes.call(move || flusher.write_out(target, Purpose::Caller)).await
    }

    /// The oldest position that can be read from.
    pub fn first_lsn(&self) -> Lsn {
        self.parts.progress.first()
    }

    /// Everything below this position is durable. Like the log's end, it may lie behind padding.
    pub fn durable_end(&self) -> Lsn {
        self.parts.progress.acknowledged()
    }

    /// Everything appended so far lies below this position.
    ///
    /// The log may end in padding, so this can be past the last record's end. To go through the
    /// records, use a [`Reader`](crate::Reader).
    pub fn end_lsn(&self) -> Lsn {
        self.parts.progress.head()
    }

    /// Drops everything from `end` on, atomically, and gives the log as it then is: in a new history, with
    /// the same options. `end` is the start or the end of a batch. The directory stays locked throughout.
    ///
    /// This handle is closed. Its readers, and whoever waits for a dropped record, get [`Closed`]. Slots past
    /// `end` move back to it. So does the checkpoint, which then loses its note.
    ///
    /// # Errors
    /// These change nothing, and leave this handle as it was:
    /// - [`InvalidLsn`] or [`Trimmed`] for any other position.
    /// - [`Damaged`] if a segment from `end` on has a bad header or size.
    /// - [`Poisoned`] or [`Closed`] if the log was so already.
    ///
    /// After those of [`close`](Self::close) and [`Options::open`] the log is closed and unlocked. Open it,
    /// and its [`history`](Self::history) tells whether it was cut.
    pub fn truncate(&self, end: Lsn) -> Result<Wal> {
        let Parts { retention, lookup, closer, mirror, .. } = self.parts()?;
        // So that no checkpoint frees the segment of `end` between the check and the cut.
        let _hold = retention.hold();
        if let Some(mirror) = mirror {
            lookup.scanner_at(end, true)?;
            self.parts.flusher.flush_now(end)?;
            mirror.prepare_cut(end);
        }
        lookup.check_cut(end)?;
        let settings = Settings { expect_at_least: end, ..self.settings.clone() };
        let site = Site { lock: closer.cut(end)?, mirror: mirror.clone() };
        mirror.iter().for_each(|mirror| mirror.settle());
        Wal::start(|| Ok(site), settings)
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
