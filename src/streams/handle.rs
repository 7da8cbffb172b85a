//! The public face of an open log of streams: opening, changing and reading.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::change::Change;
use super::entries::{Entries, no_stream};
use super::follower::Follower;
use super::gate::{self, State};
use super::index::Index;
use super::reclaimer::Reclaimer;
use super::replay::{Log, Rebuilt, hint_in};
use super::reserve::{Claim, LEAST_FILES, Load, Reserve};
use super::stream::Stream;
use super::summons::{Answer, Summons};
use super::survey::Surveyor;
use crate::append::Gate;
use crate::engine::{Layer, Parts};
#[cfg(doc)]
use crate::error::ErrorKind::*;
use crate::error::{Error, ErrorKind, Result};
use crate::flush::{Appended, headroom};
use crate::format::features::Required;
use crate::lsn::Lsn;
use crate::options::Options;
use crate::runtime::{event, report_here};
use crate::wal::Wal;

/// An open log of streams. Share it between threads by reference or in an [`Arc`].
///
/// It has one more thread than a [`Wal`], which gives space back. In all else it is like one: dropping it
/// closes it, and it belongs to the process that opened it. In a forked child it has no streams.
pub struct Streams {
    pub(super) wal: Arc<Wal>,
    state: Arc<State>,
    gate: Gate,
    surveyor: Surveyor,
    incomplete: Vec<u64>,
}

/// A change is refused once it has asked for room so often, and all of the log has been replaced meanwhile.
const MOST_PLEAS: u32 = 16;

/// How one change has fared so far.
#[derive(Default)]
struct Pleas {
    count: u32,
    /// The end of the log when it was first refused.
    since: Option<Lsn>,
    last: Answer,
}

impl Options {
    /// Opens the log of streams in `dir`, creating or recovering it.
    ///
    /// # Errors
    /// Those of [`open`](Self::open) and [`Streams::open`]. Here `max_size` must allow five files.
    pub fn open_streams(&self, dir: impl AsRef<Path>) -> Result<Streams> {
        let layer = Layer { required: Required::STREAMS, least_files: LEAST_FILES };
        let wal = Arc::new(self.clone().under(layer).open(dir)?);
        let Parts { progress, retention, lookup, space, closer, .. } = &wal.parts;
        let (dir, checkpoint) = (&lookup.source.files.dir.path, wal.last_checkpoint());
        let log =
            Log { read_from: &|lsn| wal.read_from(lsn), kept: checkpoint.lsn..wal.recovery().end };
        let in_dir = |error: Error| if error.path().is_none() { error.in_file(dir) } else { error };
        let Rebuilt { streams, last_save, incomplete } =
            log.rebuild(hint_in(&checkpoint.note)).map_err(in_dir)?;
        if !incomplete.is_empty() {
            report_here(
                event!(WARN, dir = dir, streams = &incomplete; "a cut has left streams incomplete"),
            );
        }

        let control = retention.control();
        let (segment, padding) = (control.layout.segment_size, headroom(control.epoch.pad_unit));
        let load = Load {
            streams: streams.len() as u64,
            weight: streams.values().map(Stream::weight).sum(),
        };
        let state = Arc::new(State {
            index: Index::new(streams),
            reserve: Reserve::new(space, (segment, padding), load),
            summons: Summons::new(progress),
        });
        let surveyor = Surveyor { wal: wal.clone(), state: state.clone(), segment };
        let reclaimer = Reclaimer::new(surveyor.clone(), last_save, &incomplete)?;
        let started = progress.host.scheduler.start("pagewal-reclaim", Box::new(reclaimer));
        closer.add_task(started.map_err(|cause| Error::io("start a thread", cause))?);
        let shared = state.clone();
        let gate: Gate = Arc::new(move |batch| gate::for_change(&shared, batch));
        Ok(Streams { wal, state, gate, surveyor, incomplete })
    }
}

impl Streams {
    /// Opens the log of streams in `dir` with the default [`Options`], creating or recovering it.
    ///
    /// It reads the saved index and the changes since, and not the entries before.
    ///
    /// # Errors
    /// Those of [`Wal::open`], and [`Unsupported`] for a log that `Wal::open` made.
    pub fn open(dir: impl AsRef<Path>) -> Result<Streams> {
        Options::new().open_streams(dir)
    }

    /// Makes `change`. It is visible at once, and durable once it is [flushed](Self::flush).
    ///
    /// Changes to one stream take effect in the log's order. If the log is full, this first waits for
    /// what space can be reclaimed. An empty change does nothing, and gives the end of the log.
    ///
    /// # Errors
    /// A refused change does nothing at all.
    /// - [`InvalidIndex`] for a [push](Change::push) that does not fit its stream, or an index past
    ///   [`Change::MAX_INDEX`].
    /// - [`TooLarge`] past any other of [`Change`]'s limits, or what `max_size` allows.
    /// - [`Full`] if there is no space, or past [`Change::MAX_STREAMS`]. Trim or remove streams: a change
    ///   that only drops something has room kept for it.
    /// - [`Poisoned`] and [`Closed`].
    pub fn append(&self, change: &mut Change) -> Result<Appended> {
        let (appender, mut pleas) = (&self.wal.parts()?.appender, Pleas::default());
        loop {
            let appended = appender.append_batch(change.batch()?, Some(&self.gate));
            let Err(refusal) = appended else { return appended };
            let plea = self.plead(change, refusal, &mut pleas)?;
            pleas.last = self.state.summons.answers.wait(plea, || self.answer_to(plea))?;
        }
    }

    /// Like [`append`](Self::append), but waits for room without blocking the thread, on any runtime.
    ///
    /// If it is cancelled, the change is made whole or not at all; see [`Wal::append_async`]. While a
    /// change of over a quarter of the ring is being appended, other calls on its streams block.
    ///
    /// # Errors
    /// Those of `append`.
    pub async fn append_async(&self, change: &mut Change) -> Result<Appended> {
        let (appender, mut pleas) = (&self.wal.parts()?.appender, Pleas::default());
        loop {
            let appended = appender.append_async(change.batch()?, Some(&self.gate)).await;
            let Err(refusal) = appended else { return appended };
            let (plea, mut place) = (self.plead(change, refusal, &mut pleas)?, None);
            pleas.last = std::future::poll_fn(|cx| {
                self.wal.parts()?;
                self.state
                    .summons
                    .answers
                    .poll(&mut place, (plea, cx.waker()), || self.answer_to(plea))
            })
            .await?;
        }
    }

    /// Makes `change`, and returns once it is durable.
    ///
    /// # Errors
    /// Those of [`append`](Self::append). After [`Poisoned`] the change may or may not be recovered.
    pub fn commit(&self, change: &mut Change) -> Result<Appended> {
        let appended = self.append(change)?;
        self.wal.flush(appended.lsn).map(|()| appended)
    }

    /// [`append_async`](Self::append_async), and then [`flush_async`](Self::flush_async).
    ///
    /// # Errors
    /// Those of [`commit`](Self::commit).
    pub async fn commit_async(&self, change: &mut Change) -> Result<Appended> {
        let appended = self.append_async(change).await?;
        self.wal.flush_async(appended.lsn).await.map(|()| appended)
    }

    /// Calls for room for a change that was refused, unless that is no use.
    #[cold]
    fn plead(&self, change: &mut Change, refusal: Error, pleas: &mut Pleas) -> Result<u64> {
        // Only a lack of space names a file.
        let Some(path) = refusal.path().filter(|_| refusal.kind() == ErrorKind::Full) else {
            return Err(refusal);
        };
        let room = self.surveyor.capacity() - self.surveyor.segment;
        let (size, room) = (
            change.batch()?.stored_size() + 2 * change.values_weight,
            room.saturating_sub(self.state.reserve.least()),
        );
        // Beside other changes there is always something to gain, even for one that will never fit.
        let since = *pleas.since.get_or_insert(self.wal.end_lsn());
        pleas.count += 1;
        let is_hopeless = pleas.count > MOST_PLEAS && self.wal.first_lsn() >= since;
        let (kind, message) = match &pleas.last {
            _ if size > room && change.adds => (
                ErrorKind::TooLarge,
                format!(
                    "a change takes {size} bytes, and `max_size` leaves room for {room}; split it up or raise that"
                ),
            ),
            Answer::Gained if !is_hopeless => {
                return Ok(self.state.summons.plead(if change.adds {
                    Claim::Growth
                } else {
                    Claim::Shrinking
                }));
            }
            Answer::Futile(Some(failure)) => (
                ErrorKind::Full,
                format!("the log is full, and no space can be reclaimed: {failure}"),
            ),
            Answer::Gained | Answer::Futile(None) => {
                let cause = refusal
                    .io_error()
                    .map_or("it has reached `max_size`".to_owned(), ToString::to_string);
                let message =
                    format!("the log is full: {cause}; trim or remove streams to make room");
                let error =
                    Error::new(ErrorKind::Full, message).in_file(path).caused_like(&refusal);
                return Err(self.wal.parts.retention.explain_full(error));
            }
        };
        Err(Error::new(kind, message).in_file(path))
    }

    fn answer_to(&self, plea: u64) -> Option<Result<Answer>> {
        let stopped = self.wal.parts.progress.check_accepting().err();
        stopped.map(Err).or_else(|| self.state.summons.answer_to(plea).map(Ok))
    }

    fn index(&self) -> Result<&Index> {
        self.wal.parts.progress.check_open().map(|()| &self.state.index)
    }

    /// The ids of all streams, in rising order.
    pub fn ids(&self) -> Vec<u64> {
        let index = self.wal.parts().map(|_| &self.state.index).into_iter();
        index.flat_map(|index| index.each(|_| ())).map(|(id, ())| id).collect()
    }

    /// The indices of a stream's entries; `None` if there is no such stream. With no entries it is the
    /// empty range at the stream's trim point.
    pub fn range(&self, stream: u64) -> Option<Range<u64>> {
        self.wal
            .parts()
            .ok()
            .and_then(|_| self.state.index.look(stream, |stream| stream.bounds.range()))
    }

    /// The value of `key`; `None` if there is no such value or stream. It does no I/O.
    ///
    /// # Errors
    /// [`Closed`].
    pub fn get(&self, stream: u64, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.index()?.look(stream, |stream| stream.get(key).map(<[u8]>::to_vec)).flatten())
    }

    /// All of a stream's values, by key; none if there is no such stream.
    ///
    /// # Errors
    /// [`Closed`].
    pub fn values(&self, stream: u64) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        Ok(self.index()?.look(stream, Stream::owned_values).unwrap_or_default())
    }

    /// Replaces `entries` with those from the start of `range`, flushed or not: as many as fit in
    /// `max_bytes`, and at least one if there is any. `range` may reach past the stream's end.
    ///
    /// They are what the stream held at one moment. Recent ones are copied from the ring.
    ///
    /// # Errors
    /// `entries` is then empty.
    /// - [`Trimmed`] if `range` starts below the stream's, and [`InvalidIndex`] if past its end.
    /// - [`NotFound`] if there is no such stream.
    /// - [`Damaged`], [`Io`] and [`Closed`], and [`Poisoned`] if the entries had not been written.
    pub fn read(
        &self,
        stream: u64,
        range: Range<u64>,
        max_bytes: usize,
        entries: &mut Entries,
    ) -> Result<()> {
        let mut last_miss = None;
        loop {
            self.plan_read(stream, &range, max_bytes, entries)?;
            if entries.fetch_from(&self.wal, &mut last_miss)? {
                return Ok(());
            }
        }
    }

    /// A [`read`](Self::read) that never waits for the disk, for an executor's thread. It tells whether it
    /// could: only if all those entries are still in the ring, and neither compressed nor encrypted.
    ///
    /// After `false`, `entries` is empty. Call `read` then, on a thread that may block.
    ///
    /// # Errors
    /// [`Trimmed`], [`InvalidIndex`], [`NotFound`] and [`Closed`], as for `read`.
    pub fn try_read(
        &self,
        stream: u64,
        range: Range<u64>,
        max_bytes: usize,
        entries: &mut Entries,
    ) -> Result<bool> {
        self.plan_read(stream, &range, max_bytes, entries)?;
        let is_fetched = entries.fetch_from_ring(&self.wal).is_some();
        if !is_fetched {
            entries.clear(stream, range.start);
        }
        Ok(is_fetched)
    }

    #[inline]
    fn plan_read(
        &self,
        id: u64,
        range: &Range<u64>,
        max_bytes: usize,
        entries: &mut Entries,
    ) -> Result<()> {
        entries.clear(id, range.start);
        let planned = self.index()?.look(id, |stream| entries.plan_range(stream, range, max_bytes));
        planned.ok_or_else(|| no_stream(id))?
    }

    /// A reader of a stream's durable entries from `index` on, which can wait for more.
    ///
    /// The stream need not exist yet. If it starts later than `index` without having been trimmed past
    /// that, so does the follower.
    ///
    /// # Errors
    /// [`Closed`].
    pub fn follow(&self, stream: u64, index: u64) -> Result<Follower> {
        Follower::new(&self.wal, &self.state, stream, index)
    }

    /// The streams whose old entries keep space from coming back, the heaviest first. Trim those.
    ///
    /// Old means before the last eight segments, and less as the log nears `max_size`. It goes through
    /// the whole index, and may read a few entries. So call it now and then, and when the log is [`Full`].
    pub fn heavy(&self) -> Vec<u64> {
        self.wal.parts().map(|_| self.surveyor.heavy()).unwrap_or_default()
    }

    /// The streams that this open found to lack older entries or values, in rising order.
    ///
    /// No crash brings that about. It takes a truncation, repair or restore to a point where they still
    /// needed what the log had since let go of. Each is trimmed past what is missing.
    pub fn incomplete(&self) -> &[u64] {
        &self.incomplete
    }
}

impl Drop for Streams {
    fn drop(&mut self) {
        // Followers and the reclaimer have the log too.
        self.wal.let_go();
    }
}

impl fmt::Debug for Streams {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Streams").field(&self.wal).finish()
    }
}
