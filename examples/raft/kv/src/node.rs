//! One process of the cluster.

use std::ops::Bound;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, bail};
use futures::StreamExt;
use openraft::error::{InitializeError, RaftError};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, InstallSnapshotRequest, InstallSnapshotResponse,
    VoteRequest, VoteResponse,
};
use openraft::storage::RaftLogStorage;
use openraft::{BasicNode, Config, Raft};
use tarpc::context::Context;
use tarpc::serde_transport::Transport;
use tarpc::server::{BaseChannel, Channel};
use tarpc::tokio_serde::formats::Bincode;
use tokio::net::TcpListener;

use crate::network::{Network, Service, SnapshotError};
use crate::{Kv, Machine, NODES, Put};

/// With these, no message passes the transport's limit of 8 MB.
pub const MOST_PUT_BYTES: usize = 16 << 10;
const MOST_SCANNED: usize = 256;

/// How far a node has got. Positions are log indexes.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Status {
    /// Whom it takes for the leader.
    pub leader: Option<u64>,
    /// The last entry in its log.
    pub last: Option<u64>,
    /// The last that it has applied.
    pub applied: Option<u64>,
    /// The last that a snapshot has replaced.
    pub purged: Option<u64>,
}

/// What a node is told on its command line.
#[derive(Debug)]
pub struct Setup {
    /// Where it keeps its files.
    pub dir: PathBuf,
    id: u64,
    addresses: [String; 3],
}

impl Setup {
    /// From `DIR ID ADDRESS ADDRESS ADDRESS`. Each node gets the same addresses, in the same order.
    pub fn parse(args: &[String]) -> anyhow::Result<Setup> {
        let [dir, id, addresses @ ..] = args else { bail!("give a directory and an id") };
        let id = id.parse().ok().filter(|id| NODES.contains(id)).context("the id is 0, 1 or 2")?;
        let addresses = addresses.to_vec().try_into().ok().context("give three addresses")?;
        Ok(Setup { dir: dir.into(), id, addresses })
    }

    /// Runs the node until Raft stops, as it does at any error of the disk.
    pub async fn serve(
        self,
        config: Config,
        store: impl RaftLogStorage<Kv>,
        machine: Machine,
    ) -> anyhow::Result<()> {
        let address = &self.addresses[self.id as usize];
        let listener = TcpListener::bind(address).await.with_context(|| format!("{address:?}"))?;
        let config = Arc::new(config.validate()?);
        let raft = Raft::new(self.id, config, Network, store, machine.clone()).await?;
        let members = NODES.into_iter().zip(self.addresses.iter().map(BasicNode::new));
        match raft.initialize(std::collections::BTreeMap::from_iter(members)).await {
            Ok(()) | Err(RaftError::APIError(InitializeError::NotAllowed(_))) => {}
            Err(error) => return Err(error.into()),
        }
        let mut metrics = raft.metrics();
        let stopped = async {
            metrics.wait_for(|now| now.running_state.is_err()).await.map(|now| now.clone())
        };
        tokio::select! {
            metrics = stopped => Ok(metrics?.running_state?),
            failed = accept(listener, Node { raft, machine }) => failed,
        }
    }
}

async fn accept(listener: TcpListener, node: Node) -> anyhow::Result<()> {
    loop {
        let (stream, _) = listener.accept().await?;
        // It fails only on a connection that has already ended.
        let _ = stream.set_nodelay(true);
        let channel = BaseChannel::with_defaults(Transport::from((stream, Bincode::default())));
        let answers = channel.execute(node.clone().serve());
        tokio::spawn(answers.for_each(|answer| async { drop(tokio::spawn(answer)) }));
    }
}

#[derive(Clone)]
struct Node {
    raft: Raft<Kv>,
    machine: Machine,
}

impl Service for Node {
    async fn append(
        self,
        _: Context,
        request: AppendEntriesRequest<Kv>,
    ) -> Result<AppendEntriesResponse<u64>, RaftError<u64>> {
        self.raft.append_entries(request).await
    }

    async fn vote(
        self,
        _: Context,
        request: VoteRequest<u64>,
    ) -> Result<VoteResponse<u64>, RaftError<u64>> {
        self.raft.vote(request).await
    }

    async fn snapshot(
        self,
        _: Context,
        request: InstallSnapshotRequest<Kv>,
    ) -> Result<InstallSnapshotResponse<u64>, SnapshotError> {
        self.raft.install_snapshot(request).await
    }

    async fn put(self, _: Context, put: Put) -> Result<(), String> {
        self.raft.client_write(put).await.map(drop).map_err(|error| error.to_string())
    }

    async fn get(self, _: Context, key: String) -> Result<Option<String>, String> {
        self.raft.ensure_linearizable().await.map_err(|error| error.to_string())?;
        Ok(self.machine.contents.lock().map.get(&key).cloned())
    }

    async fn scan(self, _: Context, after: Option<String>) -> Vec<(String, String)> {
        let contents = self.machine.contents.lock();
        let pairs =
            contents.map.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        pairs.take(MOST_SCANNED).map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    async fn status(self, _: Context) -> Status {
        let metrics = self.raft.metrics().borrow().clone();
        Status {
            leader: metrics.current_leader,
            last: metrics.last_log_index,
            applied: metrics.last_applied.map(|id| id.index),
            purged: metrics.purged.map(|id| id.index),
        }
    }
}
