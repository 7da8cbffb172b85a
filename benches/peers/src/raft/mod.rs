//! The openraft store beside others of the same durability: alone, and under a three-node cluster.

mod on_rocks;

use std::sync::{Arc, mpsc};
use std::time::Instant;
use std::{io, thread};

use on_rocks::RocksStore;
use openraft::{CommittedLeaderId, Config, Entry, EntryPayload, LogId, SnapshotPolicy};
use pagewal_openraft::LogStore;
use raft_engine::LogBatch;
use raft_kv::{Cluster, Kv, Machine, Put, Setup};
use tokio::runtime::Runtime;

use crate::engines::in_tasks;
use crate::harness::{Outcome, TURN, Turn, Worker, contender, is_selected, scratch, timed};

const NODE_FLAGS: [&str; 2] = ["--node-on-pagewal", "--node-on-RocksDB"];

pub type Callback = Box<dyn FnOnce(io::Result<()>) + Send>;

pub fn all() {
    for in_flight in [1, 256] {
        let title = format!("openraft store, in flight: {in_flight}.");
        is_selected(&title).then(|| stores(&title, in_flight));
    }
    for clients in [1, 256] {
        let title = format!("openraft cluster, clients: {clients}.");
        is_selected(&title).then(|| clusters(&title, clients));
    }
}

pub fn value() -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(128).collect()
}

/// A thread that runs `sync` on all that has been sent since the last time, and then the callbacks.
pub fn syncer<T: Send + 'static>(
    mut sync: impl FnMut(Vec<T>) + Send + 'static,
) -> mpsc::Sender<(T, Callback)> {
    let (sender, queue) = mpsc::channel::<(T, Callback)>();
    thread::spawn(move || {
        while let Ok(first) = queue.recv() {
            let group = std::iter::once(first).chain(queue.try_iter());
            let (items, callbacks): (Vec<T>, Vec<Callback>) = group.unzip();
            sync(items);
            callbacks.into_iter().for_each(|callback| callback(Ok(())));
        }
    });
    sender
}

/// One caller appends single entries, with at most `in_flight` not yet durable.
fn pipeline(
    runtime: &Runtime,
    in_flight: usize,
    append: impl AsyncFnMut(Entry<Kv>, Callback) + Send,
) -> impl FnMut() -> Turn {
    let (state, value) = (std::sync::Mutex::new((append, 0)), value());
    move || {
        let work = |worker: &mut Worker| {
            let (append, index) = &mut *state.lock().expect("lock");
            let (answer, mut answers) = tokio::sync::mpsc::unbounded_channel();
            let mut waiting = 0;
            runtime.block_on(async {
                loop {
                    while waiting < in_flight && worker.started.elapsed() < TURN {
                        (waiting, *index) = (waiting + 1, *index + 1);
                        let entry = Entry {
                            log_id: LogId::new(CommittedLeaderId::new(1, 1), *index),
                            payload: EntryPayload::Normal(Put {
                                key: String::new(),
                                value: value.clone(),
                            }),
                        };
                        let (answer, began) = (answer.clone(), Instant::now());
                        let done = move |result: io::Result<()>| {
                            answer.send(result.map(|()| began.elapsed())).expect("answer");
                        };
                        append(entry, Box::new(done)).await;
                    }
                    if waiting == 0 {
                        break;
                    }
                    worker.latencies.push(answers.recv().await.expect("answer").expect("sync"));
                    (waiting, worker.count) = (waiting - 1, worker.count + 1);
                }
            });
        };
        timed(1, work, || {})
    }
}

fn stores(title: &str, in_flight: usize) {
    let runtime = tokio::runtime::Builder::new_current_thread().build().expect("runtime");
    let dirs = [(); 3].map(|()| scratch());
    let mut ours = runtime.block_on(LogStore::<Kv>::open(dirs[0].path())).expect("open");
    let rocks = RocksStore::open(dirs[1].path());
    // Less than a store: it keeps no index of the entries, so it could not read them.
    let engine = crate::logs::raft_engine(dirs[2].path(), true);
    let to_engine = syncer(move |entries: Vec<Vec<u8>>| {
        let mut batch = LogBatch::default();
        entries.into_iter().for_each(|entry| batch.put(1, b"k".to_vec(), entry).expect("put"));
        engine.write(&mut batch, true).expect("write");
    });
    let on_pagewal = async |entry, done| ours.append_then([entry], done).await.expect("append");
    let on_rocks = async |entry, done| rocks.append_then([entry], done);
    let on_engine = async |entry, done| {
        to_engine.send((rmp_serde::to_vec_named(&entry).expect("encode"), done)).expect("send");
    };
    let contenders = vec![
        contender("pagewal", pipeline(&runtime, in_flight, on_pagewal)),
        contender("RocksDB", pipeline(&runtime, in_flight, on_rocks)),
        contender("raft-engine, writing only", pipeline(&runtime, in_flight, on_engine)),
    ];
    let outcome = Outcome::of(21, contenders);
    outcome.print(title, 1);
    println!("  pagewal reaches {:.2} of raft-engine", outcome.ratio(0, 2)[1]);
}

/// The whole life of a cluster's process, if `args` are those of one.
pub fn serve_if_asked(args: &[String]) {
    let Some((flag, rest)) = args.split_first() else { return };
    if !NODE_FLAGS.contains(&flag.as_str()) {
        return;
    }
    Cluster::exit_with_parent();
    let setup = Setup::parse(rest).expect("arguments");
    let config = Config {
        heartbeat_interval: 500,
        election_timeout_min: 1500,
        election_timeout_max: 3000,
        snapshot_policy: SnapshotPolicy::LogsSinceLast(100_000),
        ..Config::default()
    };
    let stopped = Runtime::new().expect("runtime").block_on(async {
        let machine = Machine::open(setup.dir.join("snapshots")).await?;
        let dir = setup.dir.join("log");
        if flag == NODE_FLAGS[0] {
            setup.serve(config, LogStore::open(dir).await?, machine).await
        } else {
            setup.serve(config, RocksStore::open(&dir), machine).await
        }
    });
    panic!("the node stopped: {stopped:?}");
}

/// CPU time and bytes written are those of the clients alone.
fn clusters(title: &str, clients: usize) {
    let (runtime, value) = (&Runtime::new().expect("runtime"), Arc::new(value()));
    let contenders = ["pagewal", "RocksDB"].into_iter().zip(NODE_FLAGS).map(|(name, flag)| {
        let (dir, program) = (scratch(), std::env::current_exe().expect("own path"));
        let state = (Cluster::start(program, flag, dir.path()).expect("start"), dir);
        let (client, value) = (state.0.client(), value.clone());
        runtime.block_on(client.put("first", "")).expect("a leader");
        contender(name, move || {
            let _running = &state;
            let (client, value) = (client.clone(), value.clone());
            in_tasks(runtime, (clients, 4 * TURN), move |number| {
                let (client, value) = (client.clone(), value.clone());
                async move { client.put(&number.to_string(), &value).await.expect("put") }
            })
        })
    });
    Outcome::of(15, contenders.collect()).print(title, 1);
}
