//! With no arguments: starts a cluster, writes, kills the leader, writes on, restarts it and checks
//! all three. `node DIR ID ADDRESS ADDRESS ADDRESS` runs one node.

use std::collections::BTreeMap;

use anyhow::{bail, ensure};
use openraft::{Config, SnapshotPolicy};
use pagewal::Options;
use pagewal_openraft::LogStore;
use raft_kv::{Cluster, Machine, NODES, Setup};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let args: Vec<String> =
        std::env::args_os().skip(1).map(|arg| arg.display().to_string()).collect();
    match args.split_first() {
        None => demonstrate().await,
        Some((role, setup)) if role == "node" => run_node(Setup::parse(setup)?).await,
        Some((role, setup)) if role == "child" => {
            Cluster::exit_with_parent();
            run_node(Setup::parse(setup)?).await
        }
        _ => bail!("give no arguments, or: node DIR ID ADDRESS ADDRESS ADDRESS"),
    }
}

/// Snapshots are frequent and segments small, so that a short run sees many of both.
async fn run_node(setup: Setup) -> anyhow::Result<()> {
    let machine = Machine::open(setup.dir.join("snapshots")).await?;
    let store = LogStore::open_with(setup.dir.join("log"), Options::new().segment_size(256 << 10));
    let store = store.await?.purge_after(machine.saved());
    let config = Config {
        heartbeat_interval: 100,
        election_timeout_min: 200,
        election_timeout_max: 400,
        install_snapshot_timeout: 5000,
        snapshot_policy: SnapshotPolicy::LogsSinceLast(200),
        max_in_snapshot_log_to_keep: 50,
        ..Config::default()
    };
    setup.serve(config, store, machine).await
}

async fn demonstrate() -> anyhow::Result<()> {
    let dir = tempfile::tempdir()?;
    let mut cluster = Cluster::start(std::env::current_exe()?, "child", dir.path())?;
    let (client, mut written) = (cluster.client(), BTreeMap::new());
    let mut write = async |count| {
        for _ in 0..count {
            let (key, value) = (format!("key {}", written.len()), fastrand::u64(..).to_string());
            client.put(&key, &value).await?;
            written.insert(key, value);
        }
        println!("wrote {count} keys through node {}", client.leader());
        anyhow::Ok(())
    };
    write(500).await?;
    let leader = client.leader();
    cluster.kill(&[leader])?;
    println!("killed node {leader}");
    write(500).await?;
    cluster.restart(leader)?;
    println!("restarted node {leader}");

    ensure!(client.get("key 0").await?.as_ref() == written.get("key 0"), "a read was stale");
    for (node, replica) in NODES.into_iter().zip(client.replicas().await?) {
        ensure!(replica == written, "node {node} differs from what was written");
        let purged = client.status(node).await?.purged.unwrap_or(0);
        println!(
            "node {node} has all {} keys; a snapshot replaces its log up to {purged}",
            replica.len()
        );
    }
    Ok(())
}
