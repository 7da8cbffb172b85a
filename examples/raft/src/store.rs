//! Writing: every change is one append, so the log's order is the order that openraft asked for,
//! and a crash leaves some prefix of it.

use std::fmt::{self, Debug};
use std::io;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::path::PathBuf;
use std::sync::Arc;

use openraft::storage::{LogFlushed, RaftLogStorage};
use openraft::{
    LogId, LogState, OptionalSend, RaftLogId, RaftLogReader, RaftTypeConfig, StorageError,
    StorageIOError, Vote,
};
use pagewal::{Batch, Flush, Lsn, Options, Wal};
use tokio::sync::{mpsc, watch};

use crate::index::{Index, Place};
use crate::reader::{LogReader, Shared};
use crate::record::{self, Ballot, Change, Record, State};
use crate::unblock;

type Callback = Box<dyn FnOnce(io::Result<()>) + Send>;
type Stored<T, C> = Result<T, StorageError<<C as RaftTypeConfig>::NodeId>>;

/// An openraft log store in one directory. It needs a tokio runtime.
///
/// Dropping it, and its readers, closes the log in the background. To open the directory again in
/// the same process, first [`close`](Self::close) the store or its [`wal`](Self::wal).
pub struct LogStore<C: RaftTypeConfig> {
    reader: LogReader<C>,
    state: State<C::NodeId>,
    /// To the task that runs the callbacks, in order.
    flushes: mpsc::UnboundedSender<(Flush, Callback)>,
    snapshot: Option<watch::Receiver<Option<u64>>>,
    cache_bytes: usize,
    batch: Batch,
    encoded: Vec<u8>,
}

impl<C: RaftTypeConfig> LogStore<C> {
    /// Opens the store in `dir`, creating or recovering it, with pagewal's default options.
    ///
    /// # Errors
    /// Those of [`open_with`](Self::open_with).
    pub async fn open(dir: impl Into<PathBuf>) -> io::Result<Self> {
        Self::open_with(dir, Options::new()).await
    }

    /// Opens the store in `dir`, and checks every record from its oldest entry on.
    ///
    /// # Errors
    /// - [`InvalidData`](io::ErrorKind::InvalidData) if the log is damaged, with the file and
    ///   offset, or was written by something else.
    /// - [`InvalidInput`](io::ErrorKind::InvalidInput) for a sync method that is not durable.
    /// - Any other of [`Options::open`], converted.
    pub async fn open_with(dir: impl Into<PathBuf>, options: Options) -> io::Result<Self> {
        let dir = dir.into();
        let (shared, state) = unblock(move || recover::<C>(options.open(dir)?)).await??;
        let (flushes, mut queue) = mpsc::unbounded_channel::<(Flush, Callback)>();
        tokio::spawn(async move {
            while let Some((flush, callback)) = queue.recv().await {
                callback(flush.await.map_err(Into::into));
            }
        });
        Ok(LogStore {
            reader: LogReader { shared: Arc::new(shared), config: PhantomData },
            state,
            flushes,
            snapshot: None,
            cache_bytes: 16 << 20,
            batch: Batch::new(),
            encoded: Vec::new(),
        })
    }

    /// How much memory the newest entries may take, 16 MiB by default. Older ones are read from disk.
    #[must_use]
    pub fn cache_size(mut self, bytes: usize) -> Self {
        self.cache_bytes = bytes;
        self
    }

    /// Makes each purge wait until `saved` has reached the purged index.
    ///
    /// A follower purges its log as soon as it starts to install a snapshot. Without this wait, a
    /// crash before the snapshot is durable leaves it with neither. Raft does nothing else meanwhile.
    ///
    /// `saved` is the last index that the state machine would recover without the log. It must hold
    /// that from the start, and the state machine must drop the sender if it fails. Otherwise a
    /// purge, even one in `Raft::new`, waits for ever.
    #[must_use]
    pub fn purge_after(mut self, saved: watch::Receiver<Option<u64>>) -> Self {
        self.snapshot = Some(saved);
        self
    }

    /// The log, for its statistics, a backup, or closing it. Do not append to it or checkpoint it.
    pub fn wal(&self) -> &Arc<Wal> {
        &self.reader.shared.wal
    }

    /// Flushes and closes the log, and unlocks its directory.
    ///
    /// # Errors
    /// If a write or sync has failed, now or before.
    pub async fn close(self) -> io::Result<()> {
        let wal = self.wal().clone();
        Ok(unblock(move || wal.close()).await??)
    }

    /// [`RaftLogStorage::append`] with a callback of your own, since only openraft can make its kind.
    ///
    /// The entries can be read when this returns. `on_durable` is called once they are durable or
    /// the log has failed, on a task of the runtime and in the order of the appends.
    ///
    /// # Errors
    /// Nothing is appended after any of these, and `on_durable` is dropped:
    /// - [`InvalidInput`](io::ErrorKind::InvalidInput), with its index and the cause, for an entry
    ///   that [would not read back as it is](crate#what-an-entry-may-hold).
    /// - An entry cannot be serialized, or [`Wal::append_async`] refuses them.
    pub async fn append_then(
        &mut self,
        entries: impl IntoIterator<Item = C::Entry>,
        on_durable: impl FnOnce(io::Result<()>) + Send + 'static,
    ) -> io::Result<()> {
        let mut records: Vec<(u64, Arc<[u8]>)> = Vec::new();
        self.batch.clear();
        for entry in entries {
            let index = entry.get_log_id().index;
            record::encode_entry::<C>(&mut self.encoded, &entry)?;
            self.batch.push(&self.encoded);
            records.push((index, self.encoded[..].into()));
        }
        let Shared { wal, index } = &*self.reader.shared;
        let batch = wal.append_async(&mut self.batch).await?.lsn;
        let flush = wal.flush_async(batch);
        let mut index = index.lock();
        for (lsn, (number, bytes)) in self.batch.lsns().zip(records) {
            index.places.insert(number, Place { lsn, batch, size: bytes.len() });
            index.cache(lsn, bytes, self.cache_bytes);
        }
        drop(index);
        let sent = self.flushes.send((flush, Box::new(on_durable)));
        sent.map_err(|_| io::Error::other("the runtime that opened the store has stopped"))
    }

    async fn record(&mut self, change: Change<C::NodeId>) -> io::Result<Lsn> {
        record::encode_change(&mut self.encoded, &change)?;
        self.batch.clear();
        self.batch.push(&self.encoded);
        let Shared { wal, index } = &*self.reader.shared;
        let lsn = wal.append_async(&mut self.batch).await?.lsn;
        index.lock().apply(&mut self.state, change);
        Ok(lsn)
    }

    async fn commit(&mut self, change: Change<C::NodeId>) -> io::Result<Lsn> {
        let lsn = self.record(change).await?;
        self.wal().flush_async(lsn).await?;
        Ok(lsn)
    }

    /// Damage to a log's very last flush looks like a torn tail. The second flush proves the first.
    async fn commit_and_prove(&mut self, change: Change<C::NodeId>) -> io::Result<()> {
        self.commit(change).await?;
        self.commit(Change::Witness).await.map(drop)
    }

    async fn commit_purge(&mut self, last: LogId<C::NodeId>) -> io::Result<()> {
        if let Some(snapshot) = &mut self.snapshot
            && snapshot.wait_for(|&saved| saved >= Some(last.index)).await.is_err()
        {
            return Err(io::Error::other("the state machine stopped before saving its snapshot"));
        }
        let purged = self.state.purged.clone().filter(|purged| purged.index > last.index);
        let state = State { purged: purged.or(Some(last)), ..self.state.clone() };
        let lsn = self.commit(Change::Purge(state)).await?;
        let (wal, oldest) = (self.wal().clone(), self.reader.shared.index.lock().oldest());
        Ok(unblock(move || wal.checkpoint(oldest.unwrap_or(lsn))).await??)
    }
}

fn recover<C: RaftTypeConfig>(wal: Wal) -> io::Result<(Shared, State<C::NodeId>)> {
    let mode = wal.io_mode();
    if !mode.guarantee.is_durable() {
        let message = format!("Raft needs a durable sync method, not {}", mode.sync_method);
        return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
    }
    let (mut index, mut state) = (Index::default(), State::default());
    let (mut reader, mut batch) = (wal.replay()?, None);
    while let Some(found) = reader.next_record()? {
        let (lsn, size) = (found.lsn(), found.data().len());
        let place = Place { lsn, batch: batch.unwrap_or(lsn), size };
        match record::decode(lsn, found.data())? {
            Record::Entry { index: number } => _ = index.places.insert(number, place),
            Record::Change(change) => index.apply(&mut state, change),
        }
        batch = (!found.ends_batch()).then_some(place.batch);
    }
    Ok((Shared { wal: Arc::new(wal), index: index.into() }, state))
}

fn unwritten<N: openraft::NodeId>(error: io::Error) -> StorageError<N> {
    StorageIOError::write_logs(&error).into()
}

impl<C: RaftTypeConfig> RaftLogReader<C> for LogStore<C> {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + OptionalSend>(
        &mut self,
        range: R,
    ) -> Stored<Vec<C::Entry>, C> {
        self.reader.try_get_log_entries(range).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> Stored<Vec<C::Entry>, C> {
        self.reader.limited_get_log_entries(start, end).await
    }
}

impl<C: RaftTypeConfig> RaftLogStorage<C> for LogStore<C> {
    type LogReader = LogReader<C>;

    async fn get_log_state(&mut self) -> Stored<LogState<C>, C> {
        let last = self.reader.shared.index.lock().places.keys().next_back().copied();
        let entries = self.try_get_log_entries(last.unwrap_or(0)..).await?;
        let last_log_id = entries.last().map(|entry| entry.get_log_id().clone());
        let last_purged_log_id = self.state.purged.clone();
        Ok(LogState { last_log_id: last_log_id.or(last_purged_log_id.clone()), last_purged_log_id })
    }

    async fn get_log_reader(&mut self) -> LogReader<C> {
        self.reader.clone()
    }

    async fn save_vote(&mut self, vote: &Vote<C::NodeId>) -> Stored<(), C> {
        let saved = self.commit_and_prove(Change::Vote(Ballot::of(vote))).await;
        saved.map_err(|error| StorageIOError::write_vote(&error).into())
    }

    async fn read_vote(&mut self) -> Stored<Option<Vote<C::NodeId>>, C> {
        Ok(self.state.vote.as_ref().map(Ballot::vote))
    }

    /// It becomes durable with the next flush.
    async fn save_committed(&mut self, committed: Option<LogId<C::NodeId>>) -> Stored<(), C> {
        self.record(Change::Committed(committed)).await.map(drop).map_err(unwritten)
    }

    async fn read_committed(&mut self) -> Stored<Option<LogId<C::NodeId>>, C> {
        Ok(self.state.committed.clone())
    }

    async fn append<I>(&mut self, entries: I, callback: LogFlushed<C>) -> Stored<(), C>
    where
        I: IntoIterator<Item = C::Entry> + OptionalSend,
        I::IntoIter: OptionalSend,
    {
        let on_durable = |result| callback.log_io_completed(result);
        self.append_then(entries, on_durable).await.map_err(unwritten)
    }

    /// It is durable when it returns, because a snapshot that contradicts these entries may follow.
    async fn truncate(&mut self, first: LogId<C::NodeId>) -> Stored<(), C> {
        self.commit_and_prove(Change::Truncate(first.index)).await.map_err(unwritten)
    }

    async fn purge(&mut self, last: LogId<C::NodeId>) -> Stored<(), C> {
        self.commit_purge(last).await.map_err(unwritten)
    }
}

impl<C: RaftTypeConfig> Debug for LogStore<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = f.debug_struct("LogStore");
        out.field("wal", self.wal()).field("state", &self.state).finish_non_exhaustive()
    }
}
