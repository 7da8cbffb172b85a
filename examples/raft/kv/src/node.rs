//! One process of the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::ops::Bound;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, bail, ensure};
use futures::StreamExt;
use openraft::error::{InitializeError, RaftError};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, InstallSnapshotRequest, InstallSnapshotResponse,
    VoteRequest, VoteResponse,
};
use openraft::storage::{RaftLogStorage, RaftStateMachine};
use openraft::{BasicNode, Config, Raft};
use tarpc::context::Context;
use tarpc::serde_transport::Transport;
use tarpc::server::{BaseChannel, Channel};
use tarpc::tokio_serde::formats::Bincode;
use tokio::net::TcpListener;

use crate::network::{Network, Service, SnapshotError};
use crate::{Kv, Machine, NODES, Put};

/// With these, no scan passes the transport's limit of 8 MB.
const MOST_PUT_BYTES: usize = 16 << 10;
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
    /// Which of the three it is.
    pub id: u64,
    addresses: [String; 3],
}

/// The addresses of the three nodes, checked.
pub fn parse_addresses(words: &[String]) -> anyhow::Result<[String; 3]> {
    let parse = |word: &String| word.parse().with_context(|| format!("{word:?} is not IP:PORT"));
    let different: BTreeSet<SocketAddr> = words.iter().map(parse).collect::<Result<_, _>>()?;
    let three = words.to_vec().try_into().ok().filter(|_| different.len() == NODES.len());
    three.context("give three different addresses")
}

impl Put {
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        let size = self.key.len() + self.value.len();
        ensure!(size <= MOST_PUT_BYTES, "a pair holds {MOST_PUT_BYTES} bytes at most");
        Ok(())
    }
}

impl Setup {
    /// From `DIR ID ADDRESS ADDRESS ADDRESS`. Each node gets the same addresses, in the same order.
    pub fn parse(args: &[String]) -> anyhow::Result<Setup> {
        let [dir, id, addresses @ ..] = args else { bail!("give a directory and an id") };
        let id = id.parse().ok().filter(|id| NODES.contains(id)).context("the id is 0, 1 or 2")?;
        ensure!(!dir.is_empty(), "the directory's name is empty");
        Ok(Setup { dir: dir.into(), id, addresses: parse_addresses(addresses)? })
    }

    /// Runs the node until Raft stops, as it does at any error of the disk.
    pub async fn serve(
        self,
        config: Config,
        mut store: impl RaftLogStorage<Kv>,
        mut machine: Machine,
    ) -> anyhow::Result<()> {
        let address = &self.addresses[self.id as usize];
        let listener = TcpListener::bind(address).await.with_context(|| format!("{address:?}"))?;
        // A crash can come between a snapshot's installation and its purge. openraft finishes that
        // too, but not if the stale entries have the higher term.
        let last = store.get_log_state().await?.last_log_id.map(|last| last.index);
        if let Some(applied) = machine.applied_state().await?.0.filter(|id| Some(id.index) > last) {
            store.purge(applied).await?;
        }
        let config = Arc::new(config.validate()?);
        let raft = Raft::new(self.id, config, Network, store, machine.clone()).await?;
        let members = NODES.into_iter().zip(self.addresses.iter().map(BasicNode::new));
        let members = BTreeMap::from_iter(members);
        let known =
            raft.with_raft_state(|state| state.membership_state.effective().clone()).await?;
        for (id, node) in known.nodes() {
            ensure!(members.get(id) == Some(node), "node {id} has the address {:?}", node.addr);
        }
        match raft.initialize(members).await {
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
        put.check().map_err(|error| error.to_string())?;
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
