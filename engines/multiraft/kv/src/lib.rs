//! A key-value service in shards, each a Raft group on all three nodes: openraft for consensus, one
//! pagewal log on each node for all groups, and tarpc between the processes. It is an example, with no
//! authentication.
//!
//! Every fallible call here fails with the error of the disk, the network or Raft behind it.

mod client;
#[path = "../../../../examples/raft/kv/src/cluster.rs"]
mod cluster;
mod machine;
mod network;
mod node;

use std::fmt;

pub use client::Client;
pub use cluster::Cluster;
pub use machine::Machine;
pub use node::{Setup, Status};

/// The one command: set a key.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Put {
    /// Its key.
    pub key: String,
    /// Its new value.
    pub value: String,
}

impl fmt::Display for Put {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "put {:?}", self.key)
    }
}

openraft::declare_raft_types!(
    /// The service's types.
    pub Kv: D = Put, R = (), Node = openraft::EmptyNode
);

/// The ids of the nodes.
pub const NODES: [u64; 3] = [0, 1, 2];
/// How many groups there are. Their ids count from zero.
pub const GROUPS: u64 = 100;
