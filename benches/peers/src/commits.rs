//! Durable commits, on recycled files and into a log that grows.

use std::time::Duration;

use crate::baselines::Device;
use crate::harness::{
    Contender, Outcome, TURN, Turn, contender, for_a_while, random_bytes, scratch, spread,
};
use crate::logs::{self, Log, NAMES, Use};
use crate::run;

/// The rows that the charts show, with their numbers of threads.
pub fn small() -> Vec<(usize, Outcome)> {
    let row = |threads| {
        let title = format!("128 B commits, threads: {threads}.");
        run(&title, |title| (threads, recycling(title, 128, threads)))
    };
    [1, 4, 16, 64, 256].into_iter().filter_map(row).collect()
}

pub fn others() {
    run("16 KiB commits, threads: 16.", |title| recycling(title, 16 << 10, 16));
    for (size, name) in [(128, "128 B"), (4 << 10, "4 KiB"), (16 << 10, "16 KiB")] {
        for threads in [16, 64] {
            let title = format!("growing log, {name} commits from {threads} threads");
            run(&title, |title| growing(title, size, threads));
        }
    }
}

/// Every log, pagewal first. Each stays open for all its turns.
fn contenders(purpose: Use, record: &[u8], threads: usize) -> Vec<Contender<'_>> {
    // A turn must be long beside starting and ending its threads.
    let time = TURN + Duration::from_micros(500) * threads as u32;
    let enter = |name: &&str| {
        let dir = scratch();
        let state = (logs::open(name, dir.path(), purpose, threads), dir);
        if purpose == Use::Growing {
            outgrow(&*state.0);
        }
        contender(name, move || {
            let (log, _dir) = &state;
            let turn = for_a_while(threads, time, || log.commit(record));
            log.check(record);
            if purpose.recycles() {
                log.tidy();
            }
            turn
        })
    };
    NAMES.iter().map(enter).collect()
}

/// Uses up the space that a log prepares when it opens. Small records alone would not.
fn outgrow(log: &dyn Log) {
    let filler = random_bytes(128 << 10);
    (0..320).for_each(|_| log.commit(&filler));
    log.check(&filler);
}

fn recycling(title: &str, size: usize, threads: usize) -> Outcome {
    let (dir, record) = (scratch(), random_bytes(size));
    let device = Device::filled(dir.path(), 16 << 20);
    let mut contenders = contenders(Use::Commits, &record, threads);
    contenders.push(contender("bare device, one block per sync", || {
        for_a_while(1, TURN, || device.commit())
    }));
    let outcome = Outcome::of(if threads == 1 { 21 } else { 9 }, contenders);
    outcome.print(title, outcome.fastest(1..NAMES.len()));
    if threads == 1 {
        println!("  pagewal to the bare device: {}", spread(outcome.ratio(0, NAMES.len())));
    }
    outcome
}

fn growing(title: &str, size: usize, threads: usize) {
    let record = random_bytes(size);
    let outcome = Outcome::of(7, contenders(Use::Growing, &record, threads));
    let (rivals, p99) = (1..NAMES.len(), |turn: &Turn| turn.latency[1]);
    let fastest = outcome.fastest(rivals.clone());
    let steadiest = rivals.min_by_key(|&rival| outcome.median(rival, p99) as u64).expect("a rival");
    outcome.print(title, fastest);
    for (which, rival) in [("the fastest rival's", fastest), ("the lowest rival's", steadiest)] {
        let ratio = spread(outcome.ratio_of(0, rival, p99));
        println!("  pagewal's p99 to {which} ({}; below 1 is better): {ratio}", NAMES[rival]);
    }
}
