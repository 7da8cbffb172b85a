//! What an engine sees around its commits: async tasks, checkpoints and memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use pagewal::{Batch, Options, Wal};

use crate::harness::{
    Outcome, TURN, Worker, contender, for_a_while, own_figure, random_bytes, scratch, timed,
};
use crate::{on_log, run};

pub fn all() {
    run("128 B commits from async tasks", tasks);
    run("4 KiB commits from 16 threads, across segment switches", switches);
}

fn tasks(title: &str) {
    let (dir, record, time) = (scratch(), random_bytes(128), 4 * TURN);
    let wal = Arc::new(Wal::open(&dir).expect("open"));
    let runtime = tokio::runtime::Builder::new_multi_thread().build().expect("runtime");
    let commit_from_tasks = |worker: &mut Worker| {
        let task = |wal: Arc<Wal>, mut batch: Batch, started: Instant| async move {
            let mut count = 0;
            while started.elapsed() < time {
                let appended = wal.append_async(&mut batch).await.expect("append");
                wal.flush_async(appended.lsn).await.expect("flush");
                count += 1;
            }
            count
        };
        let mut batch = Batch::new();
        batch.push(&record);
        let spawn = |_| runtime.spawn(task(wal.clone(), batch.clone(), worker.started));
        let handles: Vec<_> = (0..10_000).map(spawn).collect();
        worker.count = handles
            .into_iter()
            .map(|handle| -> u64 { runtime.block_on(handle).expect("task") })
            .sum();
    };
    let commit = || _ = wal.commit(&record).expect("commit");
    let contenders = vec![
        contender("64 blocking threads", || on_log(&wal, || for_a_while(64, time, commit))),
        contender("10,000 tasks on tokio", || on_log(&wal, || timed(1, commit_from_tasks, || {}))),
    ];
    Outcome::of(7, contenders).print(title, 0);
}

fn switches(title: &str) {
    let (dir, record, time) = (scratch(), random_bytes(4096), 4 * TURN);
    let commits = |wal: &Wal| for_a_while(16, time, || _ = wal.commit(&record).expect("commit"));
    let open = |name, options: Options| options.open(dir.path().join(name)).expect("open");
    let (still, growing) =
        (open("still", Options::new().segment_size(1 << 30)), open("growing", Options::new()));
    let recycling = open("recycling", Options::new());
    let with_checkpoints = || {
        let done = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    recycling.checkpoint(recycling.durable_end()).expect("checkpoint");
                    thread::sleep(Duration::from_millis(100));
                }
            });
            let turn = commits(&recycling);
            done.store(true, Relaxed);
            turn
        })
    };
    let contenders = vec![
        contender("within one 1 GiB segment", || commits(&still)),
        contender("16 MiB segments, growing", || commits(&growing)),
        contender("the same, checkpoint every 100 ms", with_checkpoints),
    ];
    Outcome::of(5, contenders).print(title, 0);
}

/// Runs before anything else has touched the heap.
pub fn memory() {
    run("resident memory", |title| {
        let (dir, record) = (scratch(), random_bytes(4096));
        let resident = || own_figure("status", "VmRSS:") / 1024.0;
        let before = resident();
        println!("\n{title}");
        let wal = Wal::open(dir.path().join("default")).expect("open");
        for (what, mebibytes) in [("new", 0), ("idle after 64 MiB", 64), ("idle after 1 GiB", 960)]
        {
            (0..mebibytes * 256).for_each(|_| _ = wal.append(&record).expect("append"));
            wal.flush_all().expect("flush");
            println!("  default options, {what}: {:.1} MiB", resident() - before);
        }
        drop(wal);
        let (before, small) =
            (resident(), Options::new().segment_size(256 << 10).buffer_size(64 << 10));
        let open = |number: u32| small.open(dir.path().join(number.to_string())).expect("open");
        let logs: Vec<Wal> = (0..100).map(open).collect();
        logs.iter().for_each(|wal| (0..20).for_each(|_| _ = wal.commit(&record).expect("commit")));
        println!("  100 logs with 64 KiB rings: {:.1} MiB", resident() - before);
    });
}
