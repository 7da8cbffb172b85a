//! `cargo bench`: the log beside the bare device and a hand-written one, interleaved in one run.
//!
//! `cargo bench --bench log -- WORD` runs only the comparisons with `WORD` in their title. Every
//! timing includes the final sync.

mod baselines;
mod harness;

use std::time::Duration;

use baselines::{ByHand, Device};
use harness::{Turn, compare, contender, for_a_while, is_selected, random_bytes, scratch, timed};
use pagewal::Wal;

const TURN: Duration = Duration::from_millis(150);

/// A turn of commits, with how many shared each sync.
fn commit_turn(wal: &Wal, threads: usize, record: &[u8]) -> Turn {
    let before = wal.stats();
    let turn = for_a_while(threads, TURN, || _ = wal.commit(record).expect("commit"));
    let after = wal.stats();
    let sharing = (after.commits - before.commits) as f64 / (after.syncs - before.syncs) as f64;
    Turn { commits_per_sync: Some(sharing), ..turn }
}

fn commits(title: &str, threads: usize) {
    let (dir, record) = (scratch(), random_bytes(128));
    let (device, by_hand) = (Device::filled(dir.path(), 16 << 20), ByHand::new(dir.path()));
    let wal = Wal::open(dir.path().join("log")).expect("open");
    let commit_by_hand = || {
        by_hand.append(&record);
        by_hand.flush();
    };
    let contenders = vec![
        contender("bare device, one block per sync", || for_a_while(1, TURN, || device.commit())),
        contender("Mutex<BufWriter>", || for_a_while(threads, TURN, commit_by_hand)),
        contender("pagewal", || commit_turn(&wal, threads, &record)),
    ];
    compare(title, 15, contenders);
}

/// Each turn fills a new log, so segments are created rather than reused.
fn appends(title: &str, threads: usize) {
    let record = random_bytes(128);
    let each = 2_000_000 / threads as u64;
    let by_hand = || {
        let dir = scratch();
        let log = ByHand::new(dir.path());
        timed(threads, |_| (0..each).map(|_| log.append(&record)).count() as u64, || log.flush())
    };
    let pagewal = || {
        let dir = scratch();
        let wal = Wal::open(&dir).expect("open");
        let work = |_| (0..each).map(|_| wal.append(&record).expect("append")).count() as u64;
        timed(threads, work, || wal.flush_all().expect("flush"))
    };
    let device = || {
        let (dir, records) = (scratch(), each * threads as u64);
        let device = Device::allocated(dir.path(), records * record.len() as u64);
        timed(1, |_| records, || device.fill())
    };
    let contenders = vec![
        contender("Mutex<BufWriter>", by_hand),
        contender("bare device, the payloads alone", device),
        contender("pagewal", pagewal),
    ];
    compare(title, 7, contenders);
}

fn main() {
    type Comparison = fn(&str, usize);
    let comparisons: [(&str, Comparison, &[usize]); 2] =
        [("128 B commits", commits, &[1, 16]), ("128 B appends", appends, &[1, 2, 16])];
    for (work, run, thread_counts) in comparisons {
        for &threads in thread_counts {
            let title = format!("{work}, threads: {threads}");
            if is_selected(&title) {
                run(&title, threads);
            }
        }
    }
}
