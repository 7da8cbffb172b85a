//! Opening a large log after a kill, and the memory that it then takes. Each open has a process of its own.

use std::env;
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::time::{Duration, Instant};

use super::load::Load;
use super::stores;
use crate::cache::evict;
use crate::harness::{Outcome, Turn, contender, own_figure, scratch, spread};

const FLAG: &str = "--open-streams";
const STREAMS: u64 = 10_000;
const IN_A_CHANGE: usize = 4;

/// The child's part. It opens the log, adds entries, prints the seconds that each took and the KiB of
/// memory after the open, and dies without closing.
pub fn serve_if_asked(args: &[String]) {
    let [flag, name, dir, entries] = args else { return };
    if flag != FLAG {
        return;
    }
    let (before, began) = (own_figure("status", "VmRSS:"), Instant::now());
    let store = stores::open(name, Path::new(dir), STREAMS);
    let (opening, memory) = (began.elapsed(), own_figure("status", "VmRSS:") - before);
    let mut load = Load::new(&*store, 0..STREAMS, (IN_A_CHANGE, 128));
    let (changes, began) =
        (entries.parse::<usize>().expect("a number") / IN_A_CHANGE, Instant::now());
    load.trims = false;
    (0..changes).for_each(|_| load.step(&*store, false));
    let (change, began) = (began.elapsed().as_secs_f64() / changes as f64, Instant::now());
    // It dies in ordinary work, and not in the middle of a bulk load.
    while began.elapsed() < Duration::from_secs(1) {
        load.step(&*store, true);
    }
    println!("{} {change} {memory}", opening.as_secs_f64());
    process::exit(0)
}

fn live(name: &str, dir: &Path, entries: u64) -> [f64; 3] {
    let mut child = Command::new(env::current_exe().expect("own path"));
    let output = child
        .args([FLAG, name])
        .arg(dir)
        .arg(entries.to_string())
        .stderr(Stdio::inherit())
        .output();
    let output = String::from_utf8(output.expect("child").stdout).expect("text");
    let figures = output.split_whitespace().map(|figure| figure.parse().expect("a number"));
    Vec::from_iter(figures).try_into().expect("three figures")
}

pub fn compare(title: &str, millions: u64) {
    let logs = ["pagewal", "raft-engine"].map(|name| (name, scratch()));
    logs.iter().for_each(|(name, dir)| _ = live(name, dir.path(), millions * 1_000_000));
    for is_cold in [false, true] {
        // The log grows by a third in all, so that the kills fall at every distance from a save.
        let contenders = logs.iter().map(|(name, dir)| {
            contender(name, move || {
                is_cold.then(|| evict(dir.path()));
                let [opening, change, memory] = live(name, dir.path(), millions * 20_000);
                Turn {
                    per_second: 1.0 / opening,
                    mean_micros: change * 1e6,
                    memory: memory / 1024.0,
                    ..Turn::default()
                }
            })
        });
        let outcome = Outcome::of(7, contenders.collect());
        println!("\n{title}, {} cache", if is_cold { "cold" } else { "warm" });
        for (index, (name, _)) in logs.iter().enumerate() {
            let median = |figure: fn(&Turn) -> f64| outcome.median(index, figure);
            let (seconds, memory) =
                (1.0 / median(|turn| turn.per_second), median(|turn| turn.memory));
            println!(
                "  {name:<14}{seconds:>7.3} s{memory:>6.0} MiB, then {:.2} us for a change",
                median(|turn| turn.mean_micros)
            );
        }
        let memory = spread(outcome.ratio_of(0, 1, |turn| turn.memory));
        println!(
            "  pagewal to raft-engine: speed {}, memory {memory}",
            spread(outcome.ratio(0, 1))
        );
    }
}
