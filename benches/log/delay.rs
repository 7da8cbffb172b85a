//! Adaptive commit delay against none and against a range of fixed ones, under loads that are not
//! a laboratory's. Ratios are to the best that is not adaptive.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{hint, io, thread};

use pagewal::sync::{Guarantee, Method};
use pagewal::vfs::File;
use pagewal::{CommitDelay, Options, SyncMethod, Wal};

use crate::harness::{Outcome, TURN, Turn, Worker, contender, for_a_while, scratch, timed};
use crate::{on_log, run};

const FIXED_MICROS: [u64; 3] = [10, 100, 400];

pub fn all() {
    let plain = Options::new();
    for threads in [1, 4, 16, 64] {
        let title = format!("delay, threads: {threads}.");
        // Alone, a fixed delay is shown with no sibling rule, which is what it would cost.
        let siblings = u32::from(threads > 1);
        run(&title, |title| compare(title, (&plain, siblings), |wal| steady(wal, threads, TURN)));
    }
    for micros in [200, 2000] {
        let title = format!("delay, 16 threads that think up to {micros} us");
        run(&title, |title| compare(title, (&plain, 1), |wal| thinking(wal, micros)));
    }
    run("delay, jumping between 1 and 64 threads", |title| compare(title, (&plain, 1), jumping));
    run("delay, 16 threads beside two CPU hogs", |title| compare(title, (&plain, 1), beside_hogs));
    run("delay, 16 threads on a device that takes 5 ms more", |title| {
        compare(title, (&Options::new().sync_method(Slow), 1), |wal| steady(wal, 16, 2 * TURN));
    });
    run("delay, 16 threads in the first second of a new log", |title| {
        let first_second = |options: Options| {
            move || {
                let dir = scratch();
                steady(&options.open(&dir).expect("open"), 16, Duration::from_secs(1))
            }
        };
        let contenders = delays(1)
            .map(|(name, delay)| contender(&name, first_second(plain.clone().commit_delay(delay))));
        print(title, Outcome::of(7, contenders.collect()));
    });
}

fn delays(siblings: u32) -> impl Iterator<Item = (String, CommitDelay)> {
    let fixed = FIXED_MICROS.map(|micros| {
        let delay = CommitDelay::Fixed { delay: Duration::from_micros(micros), siblings };
        (format!("fixed, {micros} us"), delay)
    });
    [("adaptive".to_owned(), CommitDelay::Adaptive), ("none".to_owned(), CommitDelay::None)]
        .into_iter()
        .chain(fixed)
}

fn compare(title: &str, (options, siblings): (&Options, u32), load: impl Fn(&Wal) -> Turn) {
    let (dir, load) = (scratch(), &load);
    let contenders = delays(siblings).map(|(name, delay)| {
        let wal = options.clone().commit_delay(delay).open(dir.path().join(&name)).expect("open");
        contender(&name, move || on_log(&wal, || load(&wal)))
    });
    print(title, Outcome::of(15, contenders.collect()));
}

fn print(title: &str, outcome: Outcome) {
    outcome.print(title, outcome.fastest(1..outcome.0.len()));
}

fn commit(wal: &Wal) {
    wal.commit(&[0xa5; 128]).expect("commit");
}

fn steady(wal: &Wal, threads: usize, time: Duration) -> Turn {
    for_a_while(threads, time, || commit(wal))
}

fn thinking(wal: &Wal, most_micros: u64) -> Turn {
    let work = |worker: &mut Worker| {
        while worker.started.elapsed() < TURN {
            worker.time(|| commit(wal));
            thread::sleep(Duration::from_micros(fastrand::u64(..most_micros)));
        }
    };
    timed(16, work, || {})
}

/// All threads but one rest for every other 20 ms.
fn jumping(wal: &Wal) -> Turn {
    const PHASE_MICROS: u64 = 20_000;
    let work = |worker: &mut Worker| {
        while worker.started.elapsed() < TURN {
            let micros = worker.started.elapsed().as_micros() as u64;
            if worker.index > 0 && (micros / PHASE_MICROS).is_multiple_of(2) {
                thread::sleep(Duration::from_micros(PHASE_MICROS - micros % PHASE_MICROS));
            } else {
                worker.time(|| commit(wal));
            }
        }
    };
    timed(64, work, || {})
}

fn beside_hogs(wal: &Wal) -> Turn {
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| while !hint::black_box(&done).load(Relaxed) {});
        }
        let turn = steady(wal, 16, 2 * TURN);
        done.store(true, Relaxed);
        turn
    })
}

#[derive(Debug)]
struct Slow;

impl SyncMethod for Slow {
    fn name(&self) -> &str {
        "slow"
    }

    fn guarantee(&self) -> Guarantee {
        Method::default().guarantee()
    }

    fn sync_all(&self, file: &dyn File) -> io::Result<()> {
        thread::sleep(Duration::from_millis(5));
        Method::default().sync_all(file)
    }
}
