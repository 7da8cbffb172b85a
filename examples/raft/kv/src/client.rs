//! A client that finds the leader by trying each node in turn.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use tarpc::client::RpcError;
use tarpc::context;

use crate::network::{Link, ServiceClient};
use crate::{NODES, Put, Status};

const PATIENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(10);

/// Talks to all three nodes. Clones share its connections.
#[derive(Clone)]
pub struct Client {
    links: Arc<[Link; 3]>,
    leader: Arc<AtomicU64>,
}

impl Client {
    /// It connects when it is first used.
    pub fn new(addresses: &[String; 3]) -> Client {
        let links = NODES.map(|node| Link::new(node, addresses[node as usize].clone()));
        Client { links: links.into(), leader: Arc::default() }
    }

    /// The node that last took a request.
    pub fn leader(&self) -> u64 {
        self.leader.load(Relaxed)
    }

    async fn on_leader<T, F: Future<Output = Result<Result<T, String>, RpcError>>>(
        &self,
        call: impl Fn(ServiceClient) -> F,
    ) -> anyhow::Result<T> {
        let (started, mut node) = (Instant::now(), self.leader());
        loop {
            let answer = self.links[node as usize].call(&call).await;
            match answer.unwrap_or_else(|error| Err(error.to_string())) {
                Ok(value) => {
                    self.leader.store(node, Relaxed);
                    return Ok(value);
                }
                Err(error) => ensure!(started.elapsed() < PATIENCE, "no leader: {error}"),
            }
            node = (node + 1) % NODES.len() as u64;
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Returns once a majority has the pair durably. A lost answer can make it set the key twice.
    pub async fn put(&self, key: &str, value: &str) -> anyhow::Result<()> {
        let put = || Put { key: key.into(), value: value.into() };
        put().check()?;
        self.on_leader(|node| async move { node.put(context::current(), put()).await }).await
    }

    /// Sees every put that has returned.
    pub async fn get(&self, key: &str) -> anyhow::Result<Option<String>> {
        self.on_leader(|node| async move { node.get(context::current(), key.into()).await }).await
    }

    /// How far one node has got.
    pub async fn status(&self, node: u64) -> io::Result<Status> {
        let call = |node: ServiceClient| async move { node.status(context::current()).await };
        self.links[node as usize].call(call).await
    }

    /// Waits until all three have applied the same whole log, and gives what each then holds.
    pub async fn replicas(&self) -> anyhow::Result<Vec<BTreeMap<String, String>>> {
        let started = Instant::now();
        loop {
            match futures::future::try_join_all(NODES.map(|node| self.status(node))).await {
                Ok(all) if all.iter().all(|one| [one.applied, one.last] == [all[0].last; 2]) => {
                    break;
                }
                other if started.elapsed() > PATIENCE => bail!("the nodes stay apart: {other:?}"),
                _ => tokio::time::sleep(PAUSE).await,
            }
        }
        Ok(futures::future::try_join_all(self.links.iter().map(contents)).await?)
    }
}

async fn contents(link: &Link) -> io::Result<BTreeMap<String, String>> {
    let mut map = BTreeMap::new();
    loop {
        let after = map.keys().next_back().cloned();
        let pairs =
            link.call(|node| async move { node.scan(context::current(), after).await }).await?;
        if pairs.is_empty() {
            return Ok(map);
        }
        map.extend(pairs);
    }
}
