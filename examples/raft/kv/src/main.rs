//! The service's command line, and a demonstration of it.

use std::collections::BTreeMap;

use anyhow::{bail, ensure};
use openraft::{Config, SnapshotPolicy};
use pagewal::Options;
use pagewal_openraft::LogStore;
use raft_kv::{Client, Cluster, Machine, NODES, Setup, parse_addresses};

const USAGE: &str = "\
raft-kv                             start three nodes, write, kill the leader, and check all three
raft-kv node DIR ID ADDRESSES       run node 0, 1 or 2
raft-kv put KEY VALUE ADDRESSES
raft-kv get KEY ADDRESSES
ADDRESSES are those of all three nodes, in order, each as IP:PORT.";

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let args: Vec<String> =
        std::env::args_os().skip(1).map(|arg| arg.display().to_string()).collect();
    let client = |addresses| anyhow::Ok(Client::new(&parse_addresses(addresses)?));
    match args.split_first().map(|(command, rest)| (command.as_str(), rest)) {
        None => demonstrate().await?,
        Some(("node", setup)) => run_node(Setup::parse(setup)?).await?,
        Some(("child", setup)) => {
            Cluster::exit_with_parent();
            run_node(Setup::parse(setup)?).await?;
        }
        Some(("put", [key, value, nodes @ ..])) => client(nodes)?.put(key, value).await?,
        Some(("get", [key, nodes @ ..])) => println!("{:?}", client(nodes)?.get(key).await?),
        Some(("--help" | "-h", _)) => println!("{USAGE}"),
        _ => bail!("use one of these:\n{USAGE}"),
    }
    Ok(())
}

/// Snapshots are frequent and segments small, so that a short run sees many of both.
async fn run_node(setup: Setup) -> anyhow::Result<()> {
    // Only a new node may start with no log: one that lost its own could vote twice in a term.
    let snapshots = setup.dir.join("snapshots");
    let options = Options::new().segment_size(256 << 10).create(!snapshots.try_exists()?);
    let store = LogStore::open_with(setup.dir.join(format!("log-{}", setup.id)), options).await?;
    let machine = Machine::open(snapshots).await?;
    let store = store.purge_after(machine.saved());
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
