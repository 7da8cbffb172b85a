//! Real processes, killed under load. `PAGEWAL_SEED` repeats the choice of victims and pauses.

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use raft_kv::{Client, Cluster, NODES};
use tokio::time::sleep;

const PROGRAM: &str = env!("CARGO_BIN_EXE_raft-kv");

#[derive(Default)]
struct Load {
    acknowledged: AtomicU64,
    done: AtomicBool,
}

/// Sets each key to itself, and gives those that were acknowledged.
async fn write(client: Client, writer: u32, load: Arc<Load>) -> Vec<String> {
    let mut keys = Vec::new();
    while !load.done.load(SeqCst) {
        let key = format!("{writer}/{}", keys.len());
        client.put(&key, &key).await.unwrap();
        keys.push(key);
        load.acknowledged.fetch_add(1, SeqCst);
    }
    keys
}

#[tokio::test(flavor = "multi_thread")]
async fn fifty_kills_lose_no_acknowledged_write_and_the_replicas_end_equal() {
    let seed =
        std::env::var("PAGEWAL_SEED").map_or(fastrand::u64(..), |seed| seed.parse().unwrap());
    println!("replay with PAGEWAL_SEED={seed}");
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(seed));
    let mut cluster = Cluster::start(PROGRAM, "child", dir.path()).unwrap();
    let (client, load) = (cluster.client(), Arc::new(Load::default()));
    let writers =
        Vec::from_iter((0..8).map(|at| tokio::spawn(write(client.clone(), at, load.clone()))));

    for kill in 0..50 {
        // Most kills strike a working cluster. The rest strike it as it recovers.
        let (goal, started) = (load.acknowledged.load(SeqCst) + rng.u64(10..200), Instant::now());
        while kill % 4 != 3 && load.acknowledged.load(SeqCst) < goal {
            assert!(started.elapsed().as_secs() < 60, "no write succeeds before kill {kill}");
            sleep(Duration::from_millis(1)).await;
        }
        sleep(Duration::from_millis(rng.u64(..30))).await;
        for node in NODES {
            assert_eq!(cluster.exit_status(node).unwrap(), None, "node {node} stopped");
        }
        let victims = match kill % 5 {
            0 => NODES.to_vec(),
            1 => vec![client.leader()],
            _ => vec![rng.u64(..3)],
        };
        cluster.kill(&victims).unwrap();
        sleep(Duration::from_millis(rng.u64(..300))).await;
        victims.into_iter().for_each(|node| cluster.restart(node).unwrap());
    }

    load.done.store(true, SeqCst);
    let keys = futures::future::try_join_all(writers).await.unwrap().concat();
    client.put("last", "write").await.unwrap();
    let replicas = client.replicas().await.unwrap();
    for (node, replica) in NODES.into_iter().zip(&replicas) {
        let lost = Vec::from_iter(keys.iter().filter(|&key| replica.get(key) != Some(key)));
        assert!(lost.is_empty(), "node {node} lost {lost:?}");
        assert!(*replica == replicas[0], "node {node} differs");
        assert!(client.status(node).await.unwrap().purged.is_some(), "node {node} never purged");
    }
    println!("{} writes were acknowledged", keys.len());
}

/// What a node says when it refuses to run.
fn refusal(dir: &Path, id: u64, addresses: [&str; 3]) -> String {
    let mut command = Command::new(PROGRAM);
    command.arg("child").arg(dir).arg(id.to_string()).args(addresses);
    let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // It ends with its input, so one that does not refuse fails the test and does not hang it.
    let input = child.stdin.take();
    std::thread::spawn(|| (std::thread::sleep(Duration::from_secs(60)), input));
    let output = child.wait_with_output().unwrap();
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_refuses_other_addresses_another_nodes_log_and_damage() {
    let dir = tempfile::tempdir().unwrap();
    let cluster = Cluster::start(PROGRAM, "child", dir.path()).unwrap();
    let client = cluster.client();
    client.put("to be damaged", "1").await.unwrap();
    client.put("later", "2").await.unwrap();
    let id = client.leader();
    let node = dir.path().join(format!("node-{id}"));
    drop(cluster);

    let mut others = ["[::1]:0", "127.0.0.2:0", "127.0.0.3:0"];
    others[id as usize] = "127.0.0.1:0";
    assert!(refusal(&node, id, ["nonsense"; 3]).contains("IP:PORT"));
    assert!(refusal(&node, id, ["127.0.0.1:0"; 3]).contains("different"));
    assert!(refusal(&node, id, others).contains("has the address"));
    assert!(refusal(&node, (id + 1) % 3, others).contains("no log here"));

    let segment = node.join(format!("log-{id}/0000000000000001.wal"));
    let mut bytes = std::fs::read(&segment).unwrap();
    let at = bytes.windows(7).position(|window| window == b"damaged").unwrap();
    bytes[at] ^= 1;
    std::fs::write(&segment, bytes).unwrap();
    let message = refusal(&node, id, others);
    assert!(message.contains("damaged") && message.contains("1.wal"), "{message}");
}
