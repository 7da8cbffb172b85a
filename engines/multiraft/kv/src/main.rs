//! A demonstration of the service, which starts this program again for each node.

use std::collections::BTreeMap;

use anyhow::{bail, ensure};
use futures::future::try_join_all;
use multiraft_kv::{Cluster, GROUPS, NODES, Setup};
use openraft::{Config, SnapshotPolicy};
use pagewal::Options;
use pagewal_multiraft::Groups;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let args: Vec<String> =
        std::env::args_os().skip(1).map(|arg| arg.display().to_string()).collect();
    match args.split_first() {
        None => demonstrate().await,
        Some((word, setup)) if word == "child" => {
            Cluster::exit_with_parent();
            run_node(Setup::parse(setup)?).await
        }
        _ => {
            bail!("it takes no arguments: it starts three nodes, writes, kills one, and checks all")
        }
    }
}

/// Snapshots are frequent and segments small, so that a short run sees many of both.
async fn run_node(setup: Setup) -> anyhow::Result<()> {
    // openraft panics at a broken invariant, which would otherwise stop only that one task.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        std::process::exit(101);
    }));
    let groups = Groups::open(&setup.dir, Options::new().segment_size(256 << 10)).await?;
    let config = Config {
        heartbeat_interval: 400,
        election_timeout_min: 1000,
        election_timeout_max: 2000,
        install_snapshot_timeout: 10_000,
        snapshot_policy: SnapshotPolicy::LogsSinceLast(20),
        max_in_snapshot_log_to_keep: 5,
        ..Config::default()
    };
    setup.serve(config, |group| groups.store(group), groups.streams().clone()).await
}

async fn demonstrate() -> anyhow::Result<()> {
    let dir = tempfile::tempdir()?;
    let mut cluster = Cluster::start(std::env::current_exe()?, "child", dir.path())?;
    let client = cluster.client();
    let pair = |group: u64, number: u32| (format!("key {number}"), format!("{number} in {group}"));
    let write = async |numbers: std::ops::Range<u32>| {
        let into = async |group| {
            for (key, value) in numbers.clone().map(|number| pair(group, number)) {
                client.put(group, &key, &value).await?;
            }
            anyhow::Ok(())
        };
        try_join_all((0..GROUPS).map(into)).await?;
        println!("wrote {} keys in each of {GROUPS} groups", numbers.len());
        anyhow::Ok(())
    };
    write(0..10).await?;
    cluster.kill(&[0])?;
    println!("killed node 0, which led a third of them");
    write(10..50).await?;
    cluster.restart(0)?;
    println!("restarted node 0");

    for (node, replica) in NODES.into_iter().zip(client.replicas().await?) {
        for (group, map) in (0..).zip(replica) {
            let written = BTreeMap::from_iter((0..50).map(|number| pair(group, number)));
            ensure!(map == written, "group {group} on node {node} differs from what was written");
        }
        let sent: u64 = client.status(node).await?.iter().map(|it| it.snapshots_received).sum();
        println!("node {node} has every key, and was sent {sent} snapshots");
    }
    Ok(())
}
