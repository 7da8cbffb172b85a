//! A group's state machine: a map in memory, and its last snapshot as the one entry of a stream.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, Snapshot, StoredMembership};
use pagewal::streams::{Change, Entries, Streams};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use crate::{Kv, Put};

/// Added to a group's id, it gives the stream of its snapshot.
const SNAPSHOTS: u64 = 1 << 32;

/// A snapshot is this, serialized.
#[derive(Default, Serialize, Deserialize)]
pub struct Contents {
    meta: SnapshotMetaOf<Kv>,
    pub map: BTreeMap<String, String>,
}

/// One group's replicated map. Clones share it.
#[derive(Clone)]
pub struct Machine {
    pub(crate) contents: Arc<Mutex<Contents>>,
    streams: Arc<Streams>,
    stream: u64,
    /// The last entry in the stored snapshot. It is held until that is durable.
    saved: Arc<tokio::sync::Mutex<Option<LogIdOf<Kv>>>>,
}

fn decode(bytes: &[u8]) -> io::Result<Contents> {
    rmp_serde::from_slice(bytes).map_err(io::Error::other)
}

impl Machine {
    /// Loads the group's last snapshot, if it has one.
    pub async fn open(streams: Arc<Streams>, group: u64) -> io::Result<Machine> {
        let (contents, saved) = Default::default();
        let machine = Machine { contents, streams, stream: SNAPSHOTS + group, saved };
        if let Some(bytes) = machine.load().await? {
            let contents = decode(&bytes)?;
            *machine.saved.lock().await = contents.meta.last_log_id;
            *machine.contents.lock() = contents;
        }
        Ok(machine)
    }

    async fn load(&self) -> io::Result<Option<Vec<u8>>> {
        let _durable = self.saved.lock().await;
        let (streams, stream, mut entries) = (self.streams.clone(), self.stream, Entries::new());
        let read = move || {
            streams
                .range(stream)
                .map(|all| streams.read(stream, all, 0, &mut entries))
                .transpose()?;
            Ok(entries.iter().next().map(|(_, bytes)| bytes.to_vec()))
        };
        spawn_blocking(read).await?
    }

    /// One that was being built while a newer one was installed is not kept.
    async fn save(&self, last: Option<LogIdOf<Kv>>, bytes: &[u8]) -> io::Result<()> {
        let mut saved = self.saved.lock().await;
        if *saved <= last {
            let mut change = Change::new();
            change.push(self.stream, 0, bytes);
            self.streams.commit_async(&mut change).await?;
            *saved = last;
        }
        Ok(())
    }
}

impl RaftSnapshotBuilder<Kv> for Machine {
    type SnapshotData = Vec<u8>;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Kv, Vec<u8>>> {
        let (meta, snapshot) = {
            let contents = self.contents.lock();
            (contents.meta.clone(), rmp_serde::to_vec_named(&*contents).map_err(io::Error::other)?)
        };
        self.save(meta.last_log_id, &snapshot).await?;
        Ok(Snapshot { meta, snapshot })
    }
}

impl RaftStateMachine<Kv> for Machine {
    type SnapshotData = Vec<u8>;
    type SnapshotBuilder = Machine;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<Kv>>, StoredMembershipOf<Kv>)> {
        let meta = &self.contents.lock().meta;
        Ok((meta.last_log_id, meta.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Kv>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let Contents { meta, map } = &mut *self.contents.lock();
            meta.last_log_id = Some(entry.log_id);
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(Put { key, value }) => _ = map.insert(key, value),
                EntryPayload::Membership(members) => {
                    meta.last_membership = StoredMembership::new(Some(entry.log_id), members);
                }
            }
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Machine {
        self.clone()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMetaOf<Kv>, bytes: Vec<u8>) -> io::Result<()> {
        let contents = decode(&bytes)?;
        self.save(contents.meta.last_log_id, &bytes).await?;
        *self.contents.lock() = contents;
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Kv, Vec<u8>>>> {
        let Some(snapshot) = self.load().await? else { return Ok(None) };
        Ok(Some(Snapshot { meta: decode(&snapshot)?.meta, snapshot }))
    }
}
