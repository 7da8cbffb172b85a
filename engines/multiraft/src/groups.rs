//! The one log that all groups share, and the thread that tells each when its appends are durable.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::{fmt, io, thread};

use openraft::RaftTypeConfig;
use pagewal::streams::{Change, Streams};
use pagewal::{Lsn, Options};
use parking_lot::Mutex;

use crate::{LogStore, unblock};

type Callback = Box<dyn FnOnce(io::Result<()>) + Send>;

/// The Raft logs of one node, in one directory. It needs a tokio runtime. Clones share the log.
///
/// Dropping the last of its clones, stores and readers closes the log in the background. To open the
/// directory again in the same process, first [`close`](Self::close) it.
#[derive(Clone)]
pub struct Groups(Arc<Shared>);

struct Shared {
    streams: Arc<Streams>,
    /// To the thread that runs [`answer`].
    flushes: mpsc::Sender<(Lsn, Callback)>,
    claimed: Mutex<HashSet<u64>>,
}

/// The right to change a group, which only one has at a time.
pub struct Claim {
    groups: Groups,
    group: u64,
}

impl Groups {
    /// Opens the log in `dir`, creating or recovering it.
    ///
    /// # Errors
    /// - [`InvalidInput`](io::ErrorKind::InvalidInput) for a sync method that is not durable.
    /// - Those of [`Options::open_streams`], converted, and of starting a thread.
    pub async fn open(dir: impl Into<PathBuf>, options: Options) -> io::Result<Groups> {
        let dir = dir.into();
        let open = move || {
            let streams = options.open_streams(dir)?;
            let mode = streams.io_mode();
            if !mode.guarantee.is_durable() {
                let message = format!("Raft needs a durable sync method, not {}", mode.sync_method);
                return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
            }
            Ok(Arc::new(streams))
        };
        let streams = unblock(open).await??;
        let ((flushes, queue), own) = (mpsc::channel(), streams.clone());
        thread::Builder::new().name("pagewal-groups".into()).spawn(move || answer(&own, &queue))?;
        Ok(Groups(Arc::new(Shared { streams, flushes, claimed: Mutex::default() })))
    }

    /// The store of one group, which is the stream with that id. A new group's is empty.
    ///
    /// # Errors
    /// [`ResourceBusy`](io::ErrorKind::ResourceBusy) until the group's last store has been dropped.
    pub fn store<C: RaftTypeConfig>(&self, group: u64) -> io::Result<LogStore<C>> {
        Ok(LogStore::new(self.clone(), group, self.claim(group)?))
    }

    /// Forgets a group durably, with its vote. This node must not rejoin it under the same node id.
    ///
    /// # Errors
    /// Those of [`store`](Self::store), and of [`Streams::commit`], converted.
    pub async fn remove(&self, group: u64) -> io::Result<()> {
        let (_claim, mut change) = (self.claim(group)?, Change::new());
        change.remove(group);
        Ok(self.streams().commit_async(&mut change).await.map(drop)?)
    }

    /// The log, for its ids, health, heavy streams and backups. Streams that are no groups are yours.
    pub fn streams(&self) -> &Arc<Streams> {
        &self.0.streams
    }

    /// Flushes and closes the log for all groups, and unlocks its directory.
    ///
    /// # Errors
    /// If a write or sync has failed, now or before.
    pub async fn close(&self) -> io::Result<()> {
        let streams = self.streams().clone();
        Ok(unblock(move || streams.close()).await??)
    }

    fn claim(&self, group: u64) -> io::Result<Claim> {
        if !self.0.claimed.lock().insert(group) {
            let message = format!("group {group} has a store already; shut its Raft down first");
            return Err(io::Error::new(io::ErrorKind::ResourceBusy, message));
        }
        Ok(Claim { groups: self.clone(), group })
    }

    pub(crate) fn when_durable(&self, lsn: Lsn, callback: Callback) -> io::Result<()> {
        let sent = self.0.flushes.send((lsn, callback));
        sent.map_err(|_| io::Error::other("the callback of an earlier append has panicked"))
    }
}

/// Flushes for all that wait, and runs their callbacks in order. A task could do that with `flush_async`, but
/// it would share its executor with the appends, and be woken by way of two more threads.
fn answer(streams: &Streams, queue: &mpsc::Receiver<(Lsn, Callback)>) {
    let mut waiting = Vec::new();
    for first in queue {
        waiting.extend([first].into_iter().chain(queue.try_iter()));
        let last = waiting.iter().fold(Lsn::ZERO, |last, (lsn, _)| last.max(*lsn));
        let flushed = streams.flush(last);
        waiting.drain(..).for_each(|(_, callback)| callback(flushed.clone().map_err(Into::into)));
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.groups.0.claimed.lock().remove(&self.group);
    }
}

impl Drop for Shared {
    /// Closing syncs, which an executor's thread must not wait for.
    fn drop(&mut self) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let streams = self.streams.clone();
            runtime.spawn_blocking(move || streams.close());
        }
    }
}

impl fmt::Debug for Groups {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Groups").field(self.streams()).finish()
    }
}
