//! What followers cost a lone committer, and how late they get its records.

use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use pagewal::{Reader, Wal};

use crate::harness::{Outcome, TURN, Turn, Worker, contender, percentiles, scratch, timed};
use crate::{on_log, run};

const CROWDS: [usize; 3] = [1, 8, 64];

pub fn all() {
    run("128 B commits from one thread, beside followers", compare);
}

fn compare(title: &str) {
    let dir = scratch();
    let wal = &Wal::open(&dir).expect("open");
    let beside_stalled = || {
        let _stalled = (wal.read_from(wal.end_lsn()), wal.finished_segments(wal.end_lsn()));
        commits(wal).0
    };
    let mut lags = CROWDS.map(|_| Vec::new());
    let mut contenders = vec![
        contender("committer alone", || on_log(wal, || commits(wal).0)),
        contender("beside stalled follower, archiver", || on_log(wal, beside_stalled)),
    ];
    for (count, lags) in CROWDS.into_iter().zip(&mut lags) {
        let turn = move || on_log(wal, || followed(wal, count, lags));
        contenders.push(contender(&format!("followers: {count}"), turn));
    }
    Outcome::of(21, contenders).print(title, 0);
    println!("  {:<68}{:>8}{:>8}{:>8}", "from a commit's return", "p50 us", "p99 us", "p99.9");
    for (count, lags) in CROWDS.into_iter().zip(lags) {
        let [p50, p99, p999] = percentiles(lags);
        let name = format!("until a follower has the record, followers: {count}");
        println!("  {name:<68}{p50:>8.0}{p99:>8.0}{p999:>8.0}");
    }
}

/// Also gives the time at which each commit returned.
fn commits(wal: &Wal) -> (Turn, Vec<Instant>) {
    let returns = Mutex::new(Vec::with_capacity(4096));
    let work = |worker: &mut Worker| {
        let mut returns = returns.lock().expect("lock");
        while worker.started.elapsed() < TURN {
            worker.time(|| _ = wal.commit(&[0xa5; 128]).expect("commit"));
            returns.push(Instant::now());
        }
    };
    (timed(1, work, || {}), returns.into_inner().expect("lock"))
}

/// Adds to `lags` how late each follower had each record: zero if before the commit returned.
fn followed(wal: &Wal, followers: usize, lags: &mut Vec<Duration>) -> Turn {
    let ready = &Barrier::new(followers + 1);
    thread::scope(|scope| {
        let spawn = |_| {
            let reader = wal.read_from(wal.end_lsn()).expect("read");
            scope.spawn(move || {
                ready.wait();
                follow(reader)
            })
        };
        let handles = Vec::from_iter((0..followers).map(spawn));
        ready.wait();
        // Lets them all begin to wait.
        thread::sleep(Duration::from_millis(5));
        let (turn, returns) = commits(wal);
        wal.commit(&[]).expect("commit");
        for handle in handles {
            let arrivals = handle.join().expect("follower");
            assert_eq!(arrivals.len(), returns.len());
            let pairs = arrivals.iter().zip(&returns);
            lags.extend(pairs.map(|(arrived, &returned)| arrived.duration_since(returned)));
        }
        turn
    })
}

/// The time at which each record arrived, up to an empty one.
fn follow(mut reader: Reader) -> Vec<Instant> {
    let mut arrivals = Vec::with_capacity(4096);
    loop {
        match reader.next_record().expect("read") {
            Some(record) if record.data().is_empty() => return arrivals,
            Some(_) => arrivals.push(Instant::now()),
            None => _ = reader.wait(Duration::from_secs(1)).expect("wait"),
        }
    }
}
