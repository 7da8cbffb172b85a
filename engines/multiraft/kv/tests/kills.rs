//! Real processes, killed under load. `PAGEWAL_SEED` repeats the choice of victims and pauses.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use multiraft_kv::{Client, Cluster, GROUPS, NODES};
use testkit::support::Seed;
use tokio::time::sleep;

const PROGRAM: &str = env!("CARGO_BIN_EXE_multiraft-kv");

/// A cluster is three busy processes, and a second one would starve its heartbeats.
static ONE_CLUSTER: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

#[derive(Default)]
struct Load {
    acknowledged: AtomicU64,
    done: AtomicBool,
}

/// Sets keys that count from zero, and gives how many were acknowledged.
async fn write(client: Client, group: u64, load: Arc<Load>) -> u64 {
    let mut count = 0;
    while !load.done.load(SeqCst) {
        client.put(group, &count.to_string(), &format!("{group}/{count}")).await.unwrap();
        load.acknowledged.fetch_add(1, SeqCst);
        count += 1;
    }
    count
}

/// Every node must have exactly the first `counts[group]` keys of each group.
async fn assert_all_have(client: &Client, counts: &[u64]) {
    for (node, replica) in NODES.into_iter().zip(client.replicas().await.unwrap()) {
        for (group, (map, &count)) in replica.into_iter().zip(counts).enumerate() {
            let written = (0..count).map(|at| (at.to_string(), format!("{group}/{at}")));
            assert!(map == written.collect(), "group {group} differs on node {node}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn fifty_kills_lose_no_acknowledged_write_of_a_hundred_groups() {
    let (_alone, seed) = (ONE_CLUSTER.lock().await, Seed::new());
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(seed.0));
    let mut cluster = Cluster::start(PROGRAM, "child", dir.path()).unwrap();
    let (client, load) = (cluster.client(), Arc::new(Load::default()));
    let spawn = |group| tokio::spawn(write(client.clone(), group, load.clone()));
    let writers = Vec::from_iter((0..GROUPS).map(spawn));

    for kill in 0..50 {
        // Most kills strike a working cluster. The rest strike it as it recovers.
        let (goal, started) = (load.acknowledged.load(SeqCst) + rng.u64(100..500), Instant::now());
        while kill % 4 != 3 && load.acknowledged.load(SeqCst) < goal {
            assert!(started.elapsed().as_secs() < 120, "no write succeeds before kill {kill}");
            sleep(Duration::from_millis(1)).await;
        }
        sleep(Duration::from_millis(rng.u64(..100))).await;
        for node in NODES {
            assert_eq!(cluster.exit_status(node).unwrap(), None, "node {node} stopped");
        }
        let victims = if kill % 5 == 0 { NODES.to_vec() } else { vec![rng.u64(..3)] };
        cluster.kill(&victims).unwrap();
        // Now and then for long enough that its groups elect other leaders.
        sleep(Duration::from_millis(if kill % 10 == 6 { 4500 } else { rng.u64(..200) })).await;
        victims.into_iter().for_each(|node| cluster.restart(node).unwrap());
    }

    load.done.store(true, SeqCst);
    let counts = try_join_all(writers).await.unwrap();
    assert_all_have(&client, &counts).await;
    let statuses = client.status(0).await.unwrap();
    let count =
        |test: fn(&multiraft_kv::Status) -> bool| statuses.iter().filter(|it| test(it)).count();
    let (purged, elected) = (count(|it| it.purged.is_some()), count(|it| it.term > 1));
    let acknowledged = load.acknowledged.load(SeqCst);
    println!("{acknowledged} writes; {purged} groups purged, and {elected} held elections");
    assert!(counts.iter().all(|&count| count > 0) && purged > 50 && elected > 20);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_fell_behind_gets_snapshots_and_keeps_them_through_a_kill() {
    let (_alone, dir) = (ONE_CLUSTER.lock().await, tempfile::tempdir().unwrap());
    let mut cluster = Cluster::start(PROGRAM, "child", dir.path()).unwrap();
    let client = cluster.client();
    let write = async |group, numbers: std::ops::Range<u64>| {
        for at in numbers {
            client.put(group, &at.to_string(), &format!("{group}/{at}")).await?;
        }
        anyhow::Ok(())
    };
    try_join_all((0..GROUPS).map(|group| write(group, 0..1))).await.unwrap();
    cluster.kill(&[2]).unwrap();
    try_join_all((0..10).map(|group| write(group, 1..200))).await.unwrap();
    cluster.restart(2).unwrap();

    let counts = Vec::from_iter((0..GROUPS).map(|group| if group < 10 { 200 } else { 1 }));
    assert_all_have(&client, &counts).await;
    for (group, status) in client.status(2).await.unwrap().iter().enumerate() {
        assert_eq!(status.snapshots_received > 0, group < 10, "group {group}: {status:?}");
    }
    cluster.kill(&NODES).unwrap();
    NODES.into_iter().for_each(|node| cluster.restart(node).unwrap());
    assert_all_have(&client, &counts).await;
}
