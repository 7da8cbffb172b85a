//! One process of the cluster, with a member of every group.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context as _, bail};
use futures::StreamExt;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::{InitializeError, RaftError};
use openraft::raft::{
    AppendEntriesRequest, SnapshotResponse, StreamAppendResult, VoteRequest, VoteResponse,
};
use openraft::storage::RaftLogStorage;
use openraft::type_config::alias::{SnapshotMetaOf, VoteOf};
use openraft::{Config, Raft, Snapshot};
use pagewal::streams::Streams;
use tarpc::context::Context;
use tarpc::serde_transport::Transport;
use tarpc::server::{BaseChannel, Channel};
use tarpc::tokio_serde::formats::Bincode;
use tokio::net::TcpListener;

use crate::network::{Answer, Link, Network, Service};
use crate::{GROUPS, Kv, Machine, NODES, Put};

/// How far one group has got on one node. Positions are log indexes.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Status {
    /// Its term.
    pub term: u64,
    /// The last entry in its log.
    pub last: Option<u64>,
    /// The last that it has applied.
    pub applied: Option<u64>,
    /// The last that a snapshot has replaced.
    pub purged: Option<u64>,
    /// How many snapshots this process has been sent.
    pub snapshots_received: u64,
}

/// What a node is told on its command line.
#[derive(Debug)]
pub struct Setup {
    /// Where it keeps its files.
    pub dir: PathBuf,
    id: u64,
    addresses: [String; 3],
}

struct Member {
    raft: Raft<Kv, Machine>,
    machine: Machine,
    snapshots_received: AtomicU64,
}

#[derive(Clone)]
struct Node(Arc<[Member]>);

impl Setup {
    /// From `DIR ID ADDRESS ADDRESS ADDRESS`. Each node gets the same addresses, in the same order.
    pub fn parse(args: &[String]) -> anyhow::Result<Setup> {
        let [dir, id, addresses @ ..] = args else { bail!("give a directory and an id") };
        let id = id.parse().ok().filter(|id| NODES.contains(id)).context("the id is 0, 1 or 2")?;
        let addresses = addresses.to_vec().try_into().ok().context("give three addresses")?;
        Ok(Setup { dir: dir.into(), id, addresses })
    }

    /// Runs the node until a group stops, as they do at any error of the disk.
    pub async fn serve<S: RaftLogStorage<Kv>>(
        self,
        config: Config,
        store_of: impl Fn(u64) -> io::Result<S>,
        snapshots: Arc<Streams>,
    ) -> anyhow::Result<()> {
        let (config, links) = (Arc::new(config.validate()?), Link::to_each(&self.addresses));
        let start = async |group| {
            let machine = Machine::open(snapshots.clone(), group).await?;
            let network = Network { group, links: links.clone() };
            let raft =
                Raft::new(self.id, config.clone(), network, store_of(group)?, machine.clone())
                    .await?;
            // Each node founds a third of the groups, and so comes to lead them.
            if group % 3 == self.id {
                match raft.initialize(BTreeSet::from(NODES)).await {
                    Ok(()) | Err(RaftError::APIError(InitializeError::NotAllowed(_))) => {}
                    Err(error) => return Err(error.into()),
                }
            }
            anyhow::Ok(Member { raft, machine, snapshots_received: 0.into() })
        };
        let node = Node(futures::future::try_join_all((0..GROUPS).map(start)).await?.into());
        let address = &self.addresses[self.id as usize];
        let listener = TcpListener::bind(address).await.with_context(|| format!("{address:?}"))?;
        tokio::select! {
            stopped = node.until_a_group_stops() => stopped,
            failed = node.accept(listener) => failed,
        }
    }
}

impl Node {
    async fn until_a_group_stops(&self) -> anyhow::Result<()> {
        loop {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            for (group, Member { raft, .. }) in self.0.iter().enumerate() {
                let state = raft.metrics().borrow_watched().running_state.clone();
                state.with_context(|| format!("group {group} has stopped"))?;
            }
        }
    }

    async fn accept(&self, listener: TcpListener) -> anyhow::Result<()> {
        loop {
            let (stream, _) = listener.accept().await?;
            // It fails only on a connection that has already ended.
            let _ = stream.set_nodelay(true);
            let channel = BaseChannel::with_defaults(Transport::from((stream, Bincode::default())));
            // One task starts them all, so that they reach their groups in the order that they came.
            let answers = channel.execute(self.clone().serve());
            tokio::spawn(answers.for_each_concurrent(None, |answer| answer));
        }
    }

    fn member(&self, group: u64) -> Answer<&Member> {
        self.0.get(group as usize).ok_or_else(|| format!("there is no group {group}"))
    }
}

fn told(error: impl ToString) -> String {
    error.to_string()
}

impl Service for Node {
    async fn append(
        self,
        _: Context,
        group: u64,
        request: AppendEntriesRequest<Kv>,
    ) -> Answer<StreamAppendResult<Kv>> {
        let answer = self.member(group)?.raft.append_entries(request).await.map_err(told)?;
        Ok(answer.map_err(Into::into))
    }

    async fn vote(
        self,
        _: Context,
        group: u64,
        request: VoteRequest<Kv>,
    ) -> Answer<VoteResponse<Kv>> {
        self.member(group)?.raft.vote(request).await.map_err(told)
    }

    async fn snapshot(
        self,
        _: Context,
        group: u64,
        vote: VoteOf<Kv>,
        meta: SnapshotMetaOf<Kv>,
        snapshot: Vec<u8>,
    ) -> Answer<SnapshotResponse<Kv>> {
        let member = self.member(group)?;
        member.snapshots_received.fetch_add(1, Relaxed);
        member.raft.install_full_snapshot(vote, Snapshot { meta, snapshot }).await.map_err(told)
    }

    async fn put(self, _: Context, group: u64, put: Put) -> Answer<()> {
        self.member(group)?.raft.client_write(put).await.map(drop).map_err(told)
    }

    async fn contents(self, _: Context, group: u64) -> Answer<BTreeMap<String, String>> {
        Ok(self.member(group)?.machine.contents.lock().map.clone())
    }

    async fn status(self, _: Context) -> Answer<Vec<Status>> {
        let status = |member: &Member| {
            let metrics = member.raft.metrics().borrow_watched().clone();
            Status {
                term: metrics.current_term,
                last: metrics.last_log_index,
                applied: metrics.last_applied.map(|id| id.index),
                purged: metrics.purged.map(|id| id.index),
                snapshots_received: member.snapshots_received.load(Relaxed),
            }
        };
        Ok(self.0.iter().map(status).collect())
    }
}
