//! Durable changes to a log in its steady state, in which trims free as much as is written.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use rustix::fs::{major, minor};

use super::load::Load;
use super::stores::{self, Store};
use crate::harness::{Outcome, Turn, Worker, contender, scratch, spread, timed};

/// Long enough for a segment to be freed in it.
const TURN: Duration = Duration::from_secs(1);
const RECLAIM_EVERY: Duration = Duration::from_millis(200);

pub fn compare(title: &str, (streams, size): (u64, usize), threads: usize) {
    // Ten thousand of raft-log would be as many threads.
    let names = &["pagewal", "raft-engine", "raft-log"][..if streams > 1000 { 2 } else { 3 }];
    let dirs = Vec::from_iter(names.iter().map(|_| scratch()));
    let contenders = names.iter().zip(&dirs).map(|(&name, dir)| {
        let store = stores::open(name, dir.path(), streams);
        settle(&*store, (streams, size), name != "raft-log");
        let load = |first| Load::new(&*store, (first as u64..streams).step_by(threads), (1, size));
        let loads = Vec::from_iter((0..threads).map(load).map(Mutex::new));
        contender(name, move || turn(&*store, &loads, dir.path()))
    });
    let outcome = Outcome::of(7, contenders.collect());
    outcome.print(title, 1);
    let p99 = spread(outcome.ratio_of(0, 1, |turn| turn.latency[1]));
    // Over all turns, since few of them have copies.
    let [ours, theirs] = [0, 1].map(|index| {
        let sum = |figure: fn(&Turn) -> f64| outcome.0[index].1.iter().map(figure).sum::<f64>();
        sum(|turn| turn.bytes_written_each * turn.per_second)
            / sum(|turn| turn.per_second)
            / size as f64
    });
    let [held, rivals] = [0, 1].map(|index| mebibytes_in(dirs[index].path()));
    println!("  pagewal's p99 to raft-engine's (below 1 is better): {p99}");
    println!("  the device wrote {ours:.2} and {theirs:.2} bytes for each of an entry");
    println!("  they hold {held} and {rivals} MiB at the end");
}

/// Creates every stream, and goes on until space has been coming back for some time.
fn settle(store: &dyn Store, (streams, size): (u64, usize), shares_files: bool) {
    let mut load = Load::new(store, 0..streams, (1, size));
    (0..streams as usize).for_each(|place| load.step_at(place, store, false));
    let (bytes, changes) = (if size > 128 { 4 << 30 } else { 400 << 20 }, (16 << 20) / (size + 32));
    for _ in 0..if shares_files { bytes >> 24 } else { 0u64 } {
        (0..changes).for_each(|_| load.step(store, false));
        load.step(store, true);
        store.reclaim();
    }
}

fn turn(store: &dyn Store, loads: &[Mutex<Load>], dir: &Path) -> Turn {
    let work = |worker: &mut Worker| {
        let mut load = loads[worker.index].lock().expect("lock");
        while worker.started.elapsed() < TURN {
            worker.time(|| load.step(store, true));
        }
    };
    let (before, (going, stopped)) = (device_bytes(dir), mpsc::channel::<()>());
    let turn = thread::scope(|scope| {
        scope.spawn(move || {
            while stopped.recv_timeout(RECLAIM_EVERY) == Err(RecvTimeoutError::Timeout) {
                store.reclaim();
            }
        });
        timed(loads.len(), work, || drop(going))
    });
    let changes = turn.per_second * TURN.as_secs_f64();
    Turn { bytes_written_each: (device_bytes(dir) - before) / changes, ..turn }
}

/// What the device beneath `dir` has written; zero if Linux does not say.
fn device_bytes(dir: &Path) -> f64 {
    let device = fs::metadata(dir).expect("stat").dev();
    let stat =
        fs::read_to_string(format!("/sys/dev/block/{}:{}/stat", major(device), minor(device)));
    let sectors = stat.ok().and_then(|stat| stat.split_whitespace().nth(6)?.parse().ok());
    sectors.unwrap_or(0.0) * 512.0
}

fn mebibytes_in(dir: &Path) -> u64 {
    let files = fs::read_dir(dir).expect("list").filter_map(|file| file.ok()?.metadata().ok());
    files.map(|file| file.len()).sum::<u64>() >> 20
}
