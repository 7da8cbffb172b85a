//! The calls that a node answers, and openraft's way to make them. All groups share one connection.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use openraft::errors::{NetworkError, RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, StreamAppendResult,
    VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, VoteOf};
use openraft::{EmptyNode, RaftNetworkFactory, RaftNetworkV2};
use tarpc::client::RpcError;
use tarpc::context;
use tarpc::serde_transport::Transport;
use tarpc::tokio_serde::formats::Bincode;
use tokio::net::TcpStream;
use tokio::sync::Mutex;

use crate::{Kv, Put, Status};

/// How many of one group's appends may be on their way to a follower.
const PIPELINE: usize = 8;

/// An error says why the node did not do it.
pub type Answer<T> = Result<T, String>;
type Sent<T> = Result<T, RPCError<Kv>>;

#[tarpc::service]
pub trait Service {
    async fn append(
        group: u64,
        request: AppendEntriesRequest<Kv>,
    ) -> Answer<StreamAppendResult<Kv>>;
    async fn vote(group: u64, request: VoteRequest<Kv>) -> Answer<VoteResponse<Kv>>;
    async fn snapshot(
        group: u64,
        vote: VoteOf<Kv>,
        meta: SnapshotMetaOf<Kv>,
        bytes: Vec<u8>,
    ) -> Answer<SnapshotResponse<Kv>>;
    /// Only the group's leader takes this.
    async fn put(group: u64, put: Put) -> Answer<()>;
    /// What this node has applied.
    async fn contents(group: u64) -> Answer<BTreeMap<String, String>>;
    async fn status() -> Answer<Vec<Status>>;
}

/// A connection that is made when it is needed, and again after it fails.
pub struct Link {
    address: String,
    client: Mutex<Option<ServiceClient>>,
}

impl Link {
    pub fn to_each(addresses: &[String; 3]) -> [Arc<Link>; 3] {
        addresses.clone().map(|address| Arc::new(Link { address, client: Mutex::default() }))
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

    pub async fn call<T, F: Future<Output = Result<Answer<T>, RpcError>>>(
        &self,
        call: impl FnOnce(ServiceClient) -> F,
    ) -> io::Result<T> {
        let answer = call(self.connect().await?).await;
        if answer.is_err() {
            *self.client.lock().await = None;
        }
        answer.map_err(io::Error::other)?.map_err(io::Error::other)
    }
}

/// One group's ways to all nodes.
pub struct Network {
    pub group: u64,
    pub links: [Arc<Link>; 3],
}

/// One group's way to one node.
pub struct Peer {
    group: u64,
    link: Arc<Link>,
}

impl RaftNetworkFactory<Kv> for Network {
    type Network = Peer;

    async fn new_client(&mut self, target: u64, _: &EmptyNode) -> Peer {
        Peer { group: self.group, link: self.links[target as usize].clone() }
    }
}

impl Peer {
    async fn append(&self, request: AppendEntriesRequest<Kv>) -> Sent<AppendResult<Kv>> {
        let group = self.group;
        let call = |node: ServiceClient| async move {
            node.append(context::current(), group, request).await
        };
        let answer = self.link.call(call).await.map_err(|error| Unreachable::new(&error))?;
        Ok(answer.map_err(Into::into))
    }
}

impl RaftNetworkV2<Kv> for Peer {
    type SnapshotData = Vec<u8>;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Kv>,
        _: RPCOption,
    ) -> Sent<AppendResult<Kv>> {
        self.append(request).await
    }

    /// Requests nearly always arrive in order. One that overtakes another meets a conflict, which after that
    /// one's success would say that the follower has lost entries. So it counts as lost, and is sent again.
    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Sent<BoxStream<'s, Sent<AppendResult<Kv>>>>>
    where
        S: Stream<Item = AppendEntriesRequest<Kv>> + Send + Unpin + 'static,
    {
        let peer = &*self;
        let answers = requests.map(|request| peer.append(request)).buffered(PIPELINE);
        let answers = answers.enumerate().map(|answer| match answer {
            (1.., Ok(Err(AppendError::Conflict { .. }))) => {
                Err(NetworkError::new(&io::Error::other("a request has overtaken another")).into())
            }
            (_, answer) => answer,
        });
        Box::pin(std::future::ready(Ok(answers.boxed())))
    }

    async fn vote(&mut self, request: VoteRequest<Kv>, _: RPCOption) -> Sent<VoteResponse<Kv>> {
        let group = self.group;
        let call = |node: ServiceClient| async move {
            node.vote(context::current(), group, request).await
        };
        Ok(self.link.call(call).await.map_err(|error| Unreachable::new(&error))?)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Kv>,
        whole: SnapshotOf<Kv, Vec<u8>>,
        _: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Kv>, StreamingError<Kv>> {
        let group = self.group;
        let call = |node: ServiceClient| async move {
            node.snapshot(context::current(), group, vote, whole.meta, whole.snapshot).await
        };
        Ok(self.link.call(call).await.map_err(|error| Unreachable::new(&error))?)
    }

    fn backoff(&self) -> Option<Backoff> {
        Some(Backoff::new(std::iter::repeat(Duration::from_millis(100))))
    }
}
