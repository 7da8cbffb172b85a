//! A replicated key-value service: openraft for consensus, pagewal for its log and its snapshots,
//! and tarpc between the processes. It is an example, with no authentication.
//!
//! Every fallible call here fails with the error of the disk, the network or Raft behind it.

#![allow(clippy::result_large_err, reason = "the error types are openraft's")]

mod client;
mod cluster;
mod machine;
mod network;
mod node;

use std::io::Cursor;

pub use client::Client;
pub use cluster::Cluster;
pub use machine::Machine;
pub use node::{Setup, Status, parse_addresses};

/// The one command: set a key.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Put {
    /// Its key.
    pub key: String,
    /// Its new value.
    pub value: String,
}

openraft::declare_raft_types!(
    /// The service's types.
    pub Kv: D = Put, R = ()
);

/// The ids of the nodes.
pub const NODES: [u64; 3] = [0, 1, 2];
