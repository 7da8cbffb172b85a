//! Runs contenders in short interleaved turns, so that the machine's noise hits them alike.

use std::path::PathBuf;
use std::sync::Barrier;
use std::time::{Duration, Instant};
use std::{env, thread};

/// What one turn measured.
#[derive(Clone, Copy, Default)]
pub struct Turn {
    pub per_second: f64,
    pub commits_per_sync: Option<f64>,
}

pub type Contender<'a> = (String, Box<dyn FnMut() -> Turn + 'a>);

pub fn contender<'a>(name: &str, turn: impl FnMut() -> Turn + 'a) -> Contender<'a> {
    (name.to_owned(), Box::new(turn))
}

/// A fresh directory on the disk under test: in `PAGEWAL_BENCH_DIR`, or else under `target/`.
pub fn scratch() -> tempfile::TempDir {
    let parent = env::var_os("PAGEWAL_BENCH_DIR").map(PathBuf::from);
    tempfile::tempdir_in(parent.unwrap_or(env!("CARGO_TARGET_TMPDIR").into())).expect("scratch")
}

pub fn random_bytes(len: usize) -> Vec<u8> {
    std::iter::repeat_with(|| fastrand::u8(..)).take(len).collect()
}

/// Whether the command line selects this comparison: no words, or one that is part of its title.
pub fn is_selected(title: &str) -> bool {
    let mut words = env::args().skip(1).filter(|arg| !arg.starts_with('-')).peekable();
    words.peek().is_none() || words.any(|word| title.contains(&word))
}

/// Prints each contender's median rate, and its ratio to the first within the same round.
pub fn compare(title: &str, rounds: usize, mut contenders: Vec<Contender<'_>>) {
    let mut turns = vec![Vec::new(); contenders.len()];
    // Round zero warms up, and each round starts with a different contender.
    for round in 0..=rounds {
        for index in
            (0..contenders.len()).map(|step| (step + round) % turns.len()).collect::<Vec<_>>()
        {
            let turn = contenders[index].1();
            turns[index].extend((round > 0).then_some(turn));
        }
    }
    println!("\n{title}");
    for ((name, _), own) in contenders.iter().zip(&turns) {
        let [_, rate, _] = quartiles(own.iter().map(|turn| turn.per_second));
        let ratios =
            own.iter().zip(&turns[0]).map(|(own, first)| own.per_second / first.per_second);
        let [low, ratio, high] = quartiles(ratios);
        print!("  {name:<40} {rate:>11.0}/s {ratio:>6.2} x ({low:.2} to {high:.2})");
        if own[0].commits_per_sync.is_some() {
            let [_, sharing, _] = quartiles(own.iter().filter_map(|turn| turn.commits_per_sync));
            print!("  {sharing:.1} commits per sync");
        }
        println!();
    }
}

pub fn quartiles(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[values.len() * quarter / 4])
}

/// Runs `work` on each of `threads` threads and then `finish`, and gives the rate of the
/// operations that `work` counted.
pub fn timed(threads: usize, work: impl Fn(Instant) -> u64 + Sync, finish: impl FnOnce()) -> Turn {
    let ready = Barrier::new(threads);
    let results: Vec<(Instant, u64)> = thread::scope(|scope| {
        let worker = || {
            ready.wait();
            let started = Instant::now();
            (started, work(started))
        };
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(worker)).collect();
        workers.into_iter().map(|worker| worker.join().expect("worker")).collect()
    });
    finish();
    let started = results.iter().map(|(started, _)| *started).min().expect("a thread");
    let operations: u64 = results.iter().map(|(_, count)| count).sum();
    Turn { per_second: operations as f64 / started.elapsed().as_secs_f64(), ..Turn::default() }
}

/// Repeats `operation` on each of `threads` threads for `time`.
pub fn for_a_while(threads: usize, time: Duration, operation: impl Fn() + Sync) -> Turn {
    let work = |started: Instant| {
        let mut count = 0;
        while started.elapsed() < time {
            operation();
            count += 1;
        }
        count
    };
    timed(threads, work, || {})
}
