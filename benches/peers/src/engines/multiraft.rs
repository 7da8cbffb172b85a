//! `pagewal-multiraft` beside other stores of the same durability: alone, and under 100 groups on three nodes.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use multiraft_kv::{Cluster, GROUPS, Kv, Put, Setup};
use openraft_10::storage::{IOFlushed, RaftLogStorage};
use openraft_10::testing::log_id;
use openraft_10::type_config::TypeConfigExt;
use openraft_10::{Config, Entry, EntryPayload, SnapshotPolicy};
use pagewal::Options;
use pagewal::streams::Streams;
use pagewal_multiraft::Groups;
use tokio::runtime::Runtime;

use super::in_tasks;
use super::rival_store::Rival;
use crate::harness::{Outcome, TURN, Turn, Worker, contender, scratch, spread, timed};
use crate::raft::value;
use crate::run;

const NAMES: [&str; 3] = ["pagewal", "RocksDB", "raft-engine"];
const NODE_FLAG: &str = "--groups-on-";

pub fn all() {
    for (groups, in_flight) in [(1, 1), (1, 256), (GROUPS, 256)] {
        let title = format!("multiraft store, groups: {groups}, in flight: {in_flight}.");
        run(&title, |title| stores(title, groups, in_flight));
    }
    for clients in [1, 256] {
        run(&format!("multiraft cluster, clients: {clients}."), |title| clusters(title, clients));
    }
}

fn report(title: &str, outcome: &Outcome) {
    outcome.print(title, 1);
    println!("  pagewal reaches {} of raft-engine", spread(outcome.ratio(0, 2)));
}

/// One caller appends single entries to the groups in turn, with at most `in_flight` not yet durable.
fn pipeline(
    runtime: &Runtime,
    in_flight: usize,
    stores: Vec<impl RaftLogStorage<Kv>>,
) -> impl FnMut() -> Turn {
    let (state, value) = (Mutex::new((stores, 0)), value());
    move || {
        let work = |worker: &mut Worker| {
            let ((stores, count), mut waiting) =
                (&mut *state.lock().expect("lock"), VecDeque::new());
            runtime.block_on(async {
                loop {
                    while waiting.len() < in_flight
                        && let began = Instant::now()
                        && began - worker.started < TURN
                    {
                        let (index, group) = (*count / stores.len(), *count % stores.len());
                        let put = Put { key: String::new(), value: value.clone() };
                        let (log_id, payload) =
                            (log_id::<Kv>(1, 1, index as u64 + 1), EntryPayload::Normal(put));
                        let (sender, answer) = Kv::oneshot();
                        let appended = stores[group]
                            .append([Entry { log_id, payload }], IOFlushed::signal(sender));
                        appended.await.expect("append");
                        waiting.push_back((began, answer));
                        *count += 1;
                    }
                    let Some((began, answer)) = waiting.pop_front() else { break };
                    answer.await.expect("answer").expect("sync");
                    worker.latencies.push(began.elapsed());
                    worker.count += 1;
                }
            });
        };
        timed(1, work, || {})
    }
}

fn stores(title: &str, groups: u64, in_flight: usize) {
    let runtime = tokio::runtime::Builder::new_current_thread().build().expect("runtime");
    let dirs = [(); 3].map(|()| scratch());
    let ours = runtime.block_on(Groups::open(dirs[0].path(), Options::new())).expect("open");
    let ours = (0..groups).map(|group| ours.store::<Kv>(group).expect("store")).collect();
    let mut contenders = vec![contender(NAMES[0], pipeline(&runtime, in_flight, ours))];
    let rivals = [Rival::on_rocks(dirs[1].path()), Rival::on_engine(dirs[2].path())];
    for (name, rival) in NAMES[1..].iter().zip(rivals) {
        let stores = (0..groups).map(|group| rival.store(group)).collect();
        contenders.push(contender(name, pipeline(&runtime, in_flight, stores)));
    }
    report(title, &Outcome::of(21, contenders));
}

/// The whole life of a cluster's process, if `args` are those of one.
pub fn serve_if_asked(args: &[String]) {
    let Some(name) = args.first().and_then(|flag| flag.strip_prefix(NODE_FLAG)) else { return };
    Cluster::exit_with_parent();
    let setup = Setup::parse(&args[1..]).expect("arguments");
    // Rare heartbeats, so that the clusters that wait for their turn take little from the one that has it.
    let config = Config {
        heartbeat_interval: 5000,
        election_timeout_min: 15_000,
        election_timeout_max: 30_000,
        snapshot_policy: SnapshotPolicy::Never,
        ..Config::default()
    };
    let stopped = Runtime::new().expect("runtime").block_on(async {
        let (snapshots, dir) =
            (Arc::new(Streams::open(setup.dir.join("snapshots"))?), setup.dir.join("log"));
        if name == NAMES[0] {
            let groups = Groups::open(dir, Options::new()).await?;
            return setup.serve(config, |group| groups.store(group), snapshots).await;
        }
        let rival = if name == NAMES[1] { Rival::on_rocks(&dir) } else { Rival::on_engine(&dir) };
        setup.serve(config, |group| Ok(rival.store(group)), snapshots).await
    });
    panic!("the node stopped: {stopped:?}");
}

/// CPU time and bytes written are those of the clients alone.
fn clusters(title: &str, clients: usize) {
    let (runtime, value) = (&Runtime::new().expect("runtime"), Arc::new(value()));
    let contenders = NAMES.map(|name| {
        let (dir, program) = (scratch(), std::env::current_exe().expect("own path"));
        let cluster =
            Cluster::start(program, &format!("{NODE_FLAG}{name}"), dir.path()).expect("start");
        (cluster, dir, name)
    });
    let contenders = contenders.iter().map(|(cluster, _, name)| {
        let (client, value) = (cluster.client(), &value);
        (0..GROUPS)
            .for_each(|group| runtime.block_on(client.put(group, "first", "")).expect("a leader"));
        contender(name, move || {
            let (client, value) = (client.clone(), value.clone());
            in_tasks(runtime, (clients, 4 * TURN), move |number| {
                let (client, value) = (client.clone(), value.clone());
                async move {
                    let (group, key) = (fastrand::u64(..GROUPS), number.to_string());
                    client.put(group, &key, &value).await.expect("put");
                }
            })
        })
    });
    report(title, &Outcome::of(15, contenders.collect()));
}
