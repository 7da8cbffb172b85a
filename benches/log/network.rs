//! 128-byte commits on a modelled network volume, where waiting for another's round is the whole cost.

use std::path::Path;
use std::thread;
use std::time::Duration;

use pagewal::{Options, Wal};

use crate::harness::{Outcome, TURN, Turn, Worker, contender, for_a_while, scratch, spread, timed};
use crate::volume::{Volume, WRITE_TIME};
use crate::{on_log, run};

pub fn all() {
    let volume = format!("a model of a network volume, {WRITE_TIME:?} a write");
    run(&format!("{volume}: threads that think 4 to 20 ms"), |title| {
        compare(title, [1, 8, 16, 32, 64], thinking);
    });
    run(&format!("{volume}: threads that never pause"), |title| {
        let steady = |wal: &Wal, threads| for_a_while(threads, 3 * TURN, || commit(wal));
        compare(title, [1, 2, 4, 16, 64], steady);
    });
}

/// Each number of threads has a log of its own, which adapts to that load alone.
fn compare(title: &str, crowds: [usize; 5], load: fn(&Wal, usize) -> Turn) {
    let dir = scratch();
    let contenders = crowds.map(|threads| {
        let wal = prepared(&dir.path().join(threads.to_string()));
        contender(&format!("threads: {threads}"), move || on_log(&wal, || load(&wal, threads)))
    });
    let outcome = Outcome::of(5, contenders.into());
    outcome.print(title, 0);
    println!("  {:<36}{:>10}{:>22}", "latency", "mean us", "to a lone one's");
    for (index, (name, _)) in outcome.0.iter().enumerate() {
        let mean = |turn: &Turn| turn.mean_micros;
        let ratio = spread(outcome.ratio_of(index, 0, mean));
        println!("  {name:<36}{:>10.0}{ratio:>22}", outcome.median(index, mean));
    }
}

/// A log with segments to reuse. It is opened anew, so that it has learnt nothing from filling them.
fn prepared(dir: &Path) -> Wal {
    let wal = Wal::open(dir).expect("open");
    (0..640).for_each(|_| _ = wal.append(&[0; 64 << 10]).expect("append"));
    wal.checkpoint(wal.end_lsn()).expect("checkpoint");
    drop(wal);
    Options::new().vfs(Volume::new()).open(dir).expect("open")
}

fn commit(wal: &Wal) {
    wal.commit(&[0xa5; 128]).expect("commit");
}

/// Each thinks first, so that they do not all arrive at once.
fn thinking(wal: &Wal, threads: usize) -> Turn {
    let work = |worker: &mut Worker| {
        while worker.started.elapsed() < 5 * TURN {
            thread::sleep(Duration::from_micros(fastrand::u64(4_000..20_000)));
            worker.time(|| commit(wal));
        }
    };
    timed(threads, work, || {})
}
