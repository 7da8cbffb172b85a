//! The calls that a node answers, and openraft's way to make them.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use openraft::error::{InstallSnapshotError, RPCError, RaftError, RemoteError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, InstallSnapshotRequest, InstallSnapshotResponse,
    VoteRequest, VoteResponse,
};
use openraft::{BasicNode, RaftNetwork, RaftNetworkFactory};
use tarpc::client::RpcError;
use tarpc::context;
use tarpc::serde_transport::Transport;
use tarpc::tokio_serde::formats::Bincode;
use tokio::net::TcpStream;
use tokio::sync::Mutex;

use crate::{Kv, Put, Status};

pub type SnapshotError = RaftError<u64, InstallSnapshotError>;

#[tarpc::service]
pub trait Service {
    async fn append(
        request: AppendEntriesRequest<Kv>,
    ) -> Result<AppendEntriesResponse<u64>, RaftError<u64>>;
    async fn vote(request: VoteRequest<u64>) -> Result<VoteResponse<u64>, RaftError<u64>>;
    async fn snapshot(
        request: InstallSnapshotRequest<Kv>,
    ) -> Result<InstallSnapshotResponse<u64>, SnapshotError>;
    /// Only the leader takes this, or the next. An error says why this node did not.
    async fn put(put: Put) -> Result<(), String>;
    async fn get(key: String) -> Result<Option<String>, String>;
    /// Some of the pairs that this node has applied, after a key.
    async fn scan(after: Option<String>) -> Vec<(String, String)>;
    async fn status() -> Status;
}

/// A connection that is made when it is needed, and again after it fails.
#[derive(Clone)]
pub struct Link {
    node: u64,
    address: String,
    client: Arc<Mutex<Option<ServiceClient>>>,
}

impl Link {
    pub fn new(node: u64, address: String) -> Link {
        Link { node, address, client: Arc::default() }
    }

    async fn connect(&self) -> io::Result<ServiceClient> {
        let mut client = self.client.lock().await;
        if let Some(client) = &*client {
            return Ok(client.clone());
        }
        let stream = TcpStream::connect(&self.address).await?;
        stream.set_nodelay(true)?;
        let transport = Transport::from((stream, Bincode::default()));
        Ok(client.insert(ServiceClient::new(Default::default(), transport).spawn()).clone())
    }

    pub async fn call<T, F: Future<Output = Result<T, RpcError>>>(
        &self,
        call: impl FnOnce(ServiceClient) -> F,
    ) -> io::Result<T> {
        let answer = call(self.connect().await?).await;
        if answer.is_err() {
            *self.client.lock().await = None;
        }
        answer.map_err(io::Error::other)
    }

    fn for_raft<T, E: std::error::Error>(
        &self,
        answer: io::Result<Result<T, E>>,
    ) -> Result<T, RPCError<u64, BasicNode, E>> {
        Ok(answer.map_err(|e| Unreachable::new(&e))?.map_err(|e| RemoteError::new(self.node, e))?)
    }
}

pub struct Network;

impl RaftNetworkFactory<Kv> for Network {
    type Network = Link;

    async fn new_client(&mut self, target: u64, node: &BasicNode) -> Link {
        Link::new(target, node.addr.clone())
    }
}

impl RaftNetwork<Kv> for Link {
    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Kv>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<u64>, RPCError<u64, BasicNode, RaftError<u64>>> {
        let call =
            |node: ServiceClient| async move { node.append(context::current(), request).await };
        self.for_raft(self.call(call).await)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<u64>,
        _: RPCOption,
    ) -> Result<VoteResponse<u64>, RPCError<u64, BasicNode, RaftError<u64>>> {
        let call =
            |node: ServiceClient| async move { node.vote(context::current(), request).await };
        self.for_raft(self.call(call).await)
    }

    async fn install_snapshot(
        &mut self,
        request: InstallSnapshotRequest<Kv>,
        _: RPCOption,
    ) -> Result<InstallSnapshotResponse<u64>, RPCError<u64, BasicNode, SnapshotError>> {
        let call =
            |node: ServiceClient| async move { node.snapshot(context::current(), request).await };
        self.for_raft(self.call(call).await)
    }

    fn backoff(&self) -> Backoff {
        Backoff::new(std::iter::repeat(Duration::from_millis(50)))
    }
}
