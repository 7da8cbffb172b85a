//! A client that finds each group's leader by trying the nodes in turn.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use tarpc::context;

use crate::network::{Link, ServiceClient};
use crate::{GROUPS, NODES, Put, Status};

const PATIENCE: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_millis(50);

/// Talks to all three nodes. Clones share its connections.
#[derive(Clone)]
pub struct Client {
    links: [Arc<Link>; 3],
    /// For each group, the node that last took a request.
    leaders: Arc<[AtomicUsize]>,
}

impl Client {
    /// It connects when it is first used.
    pub fn new(addresses: &[String; 3]) -> Client {
        let founders = (0..GROUPS as usize).map(|group| (group % NODES.len()).into());
        Client { links: Link::to_each(addresses), leaders: founders.collect() }
    }

    /// Returns once a majority has the pair durably. A lost answer can make it set the key twice.
    ///
    /// All of a group's pairs must fit in one message of 8 MB, as its snapshot.
    pub async fn put(&self, group: u64, key: &str, value: &str) -> anyhow::Result<()> {
        ensure!(key.len() + value.len() <= 16 << 10, "a pair holds 16 KiB at most");
        let leader = self.leaders.get(group as usize).context("there is no such group")?;
        let (started, mut node) = (Instant::now(), leader.load(Relaxed));
        loop {
            let put = Put { key: key.into(), value: value.into() };
            let call =
                |node: ServiceClient| async move { node.put(context::current(), group, put).await };
            let Err(error) = self.links[node].call(call).await else {
                leader.store(node, Relaxed);
                return Ok(());
            };
            ensure!(started.elapsed() < PATIENCE, "group {group} has no leader: {error}");
            node = (node + 1) % NODES.len();
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// How far each group has got on one node.
    pub async fn status(&self, node: u64) -> io::Result<Vec<Status>> {
        let call = |node: ServiceClient| async move { node.status(context::current()).await };
        self.links[node as usize].call(call).await
    }

    /// Waits until all three have applied the same whole logs, and gives what each then holds, by group.
    pub async fn replicas(&self) -> anyhow::Result<Vec<Vec<BTreeMap<String, String>>>> {
        let started = Instant::now();
        while let Err(error) = self.check_level().await {
            ensure!(started.elapsed() < PATIENCE, "the nodes stay apart: {error}");
            tokio::time::sleep(PAUSE).await;
        }
        let contents = async |link: &Link, group| {
            link.call(|node| async move { node.contents(context::current(), group).await }).await
        };
        let all = self
            .links
            .iter()
            .map(|link| try_join_all((0..GROUPS).map(|group| contents(link, group))));
        Ok(try_join_all(all).await?)
    }

    async fn check_level(&self) -> anyhow::Result<()> {
        let nodes = try_join_all(NODES.map(|node| self.status(node))).await?;
        for group in 0..GROUPS as usize {
            let all = Vec::from_iter(nodes.iter().map(|node| &node[group]));
            let is_level = all.iter().all(|one| [one.applied, one.last] == [all[0].last; 2]);
            ensure!(is_level, "group {group} is at {all:?}");
        }
        Ok(())
    }
}
