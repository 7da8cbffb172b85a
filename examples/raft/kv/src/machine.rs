//! The state machine: a map in memory, and its last snapshot as the one record of a second log.

use std::collections::BTreeMap;
use std::io::{self, Cursor};
use std::path::PathBuf;
use std::sync::Arc;

use openraft::storage::RaftStateMachine;
use openraft::{
    BasicNode, Entry, EntryPayload, LogId, RaftSnapshotBuilder, Snapshot, SnapshotMeta,
    StorageError, StorageIOError, StoredMembership,
};
use pagewal::{Options, Wal};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use crate::{Kv, Put};

type Meta = SnapshotMeta<u64, BasicNode>;
type Stored<T> = Result<T, StorageError<u64>>;

/// A snapshot is this, serialized.
#[derive(Default, Serialize, Deserialize)]
pub struct Contents {
    meta: Meta,
    pub map: BTreeMap<String, String>,
}

/// The replicated map. Clones share it.
#[derive(Clone)]
pub struct Machine {
    pub(crate) contents: Arc<Mutex<Contents>>,
    snapshots: Arc<Snapshots>,
}

struct Snapshots {
    wal: Wal,
    /// Held across saving, so only a thread that may block takes it.
    current: Mutex<Option<(Meta, Vec<u8>)>>,
    /// Dropped at a failure, so that a purge does not wait for a snapshot that will never come.
    announce: Mutex<Option<watch::Sender<Option<u64>>>>,
    saved: watch::Receiver<Option<u64>>,
}

impl Snapshots {
    /// One that was being built while a newer one was installed is not kept.
    fn save(&self, meta: Meta, bytes: Vec<u8>) -> io::Result<()> {
        let mut current = self.current.lock();
        if current.as_ref().is_none_or(|(current, _)| current.last_log_id <= meta.last_log_id) {
            self.wal.checkpoint(self.wal.commit(&bytes)?.lsn)?;
            if let Some(announce) = &*self.announce.lock() {
                announce.send_replace(meta.last_log_id.map(|last| last.index));
            }
            *current = Some((meta, bytes));
        }
        Ok(())
    }
}

fn decode(bytes: &[u8]) -> io::Result<Contents> {
    rmp_serde::from_slice(bytes).map_err(io::Error::other)
}

impl Machine {
    /// Loads the last snapshot in `dir`, if there is one.
    pub async fn open(dir: PathBuf) -> io::Result<Machine> {
        let load = || {
            let wal = Options::new().segment_size(1 << 20).buffer_size(1 << 20).open(dir)?;
            let (mut reader, mut last) = (wal.replay()?, None);
            while let Some(record) = reader.next_record()? {
                last = Some(record.data().to_vec());
            }
            let contents = last.as_deref().map(decode).transpose()?.unwrap_or_default();
            let (announce, saved) =
                watch::channel(contents.meta.last_log_id.map(|last| last.index));
            let current = last.map(|bytes| (contents.meta.clone(), bytes)).into();
            let snapshots =
                Arc::new(Snapshots { wal, current, announce: Some(announce).into(), saved });
            Ok(Machine { contents: Arc::new(contents.into()), snapshots })
        };
        spawn_blocking(load).await?
    }

    /// The last index of the snapshot that is durable.
    pub fn saved(&self) -> watch::Receiver<Option<u64>> {
        self.snapshots.saved.clone()
    }

    async fn unblock<T: Send + 'static>(
        &self,
        work: impl FnOnce(Machine) -> io::Result<T> + Send + 'static,
    ) -> Stored<T> {
        let this = self.clone();
        let done = spawn_blocking(|| work(this)).await.unwrap_or_else(|error| Err(error.into()));
        done.map_err(|error| {
            *self.snapshots.announce.lock() = None;
            StorageIOError::write_snapshot(None, &error).into()
        })
    }
}

impl RaftSnapshotBuilder<Kv> for Machine {
    async fn build_snapshot(&mut self) -> Stored<Snapshot<Kv>> {
        self.unblock(|this| {
            let mut contents = this.contents.lock();
            contents.meta.snapshot_id = format!("{:x}", fastrand::u64(..));
            let bytes = rmp_serde::to_vec_named(&*contents).map_err(io::Error::other)?;
            let meta = contents.meta.clone();
            drop(contents);
            this.snapshots.save(meta.clone(), bytes.clone())?;
            Ok(Snapshot { meta, snapshot: Box::new(Cursor::new(bytes)) })
        })
        .await
    }
}

impl RaftStateMachine<Kv> for Machine {
    type SnapshotBuilder = Machine;

    async fn applied_state(
        &mut self,
    ) -> Stored<(Option<LogId<u64>>, StoredMembership<u64, BasicNode>)> {
        let meta = &self.contents.lock().meta;
        Ok((meta.last_log_id, meta.last_membership.clone()))
    }

    async fn apply<I: IntoIterator<Item = Entry<Kv>>>(&mut self, entries: I) -> Stored<Vec<()>> {
        let Contents { meta, map } = &mut *self.contents.lock();
        let apply = |entry: Entry<Kv>| {
            meta.last_log_id = Some(entry.log_id);
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(Put { key, value }) => _ = map.insert(key, value),
                EntryPayload::Membership(members) => {
                    meta.last_membership = StoredMembership::new(Some(entry.log_id), members);
                }
            }
        };
        Ok(entries.into_iter().map(apply).collect())
    }

    async fn get_snapshot_builder(&mut self) -> Machine {
        self.clone()
    }

    async fn begin_receiving_snapshot(&mut self) -> Stored<Box<Cursor<Vec<u8>>>> {
        Ok(Box::default())
    }

    async fn install_snapshot(&mut self, _: &Meta, snapshot: Box<Cursor<Vec<u8>>>) -> Stored<()> {
        self.unblock(|this| {
            let contents = decode(snapshot.get_ref())?;
            this.snapshots.save(contents.meta.clone(), snapshot.into_inner())?;
            *this.contents.lock() = contents;
            Ok(())
        })
        .await
    }

    async fn get_current_snapshot(&mut self) -> Stored<Option<Snapshot<Kv>>> {
        let current = self.unblock(|this| Ok(this.snapshots.current.lock().clone())).await?;
        Ok(current.map(|(meta, bytes)| Snapshot { meta, snapshot: Box::new(Cursor::new(bytes)) }))
    }
}
