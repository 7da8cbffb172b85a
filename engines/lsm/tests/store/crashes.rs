//! The log's simulated disk crashes under writers, a reader and flushes.

use std::thread;

use fastrand::Rng;
use pagewal::sim::{Fault, SimDisk};
use pagewal_lsm::{Durability, Store};
use testkit::support::Seed;

use crate::model::{WRITERS, Writer};
use crate::small;

/// Gives the last batch that must survive `fault`, and the last that may.
fn until_it_fails(store: &Store, writer: Writer, fault: Fault, mut rng: Rng) -> (u64, u64) {
    let mut owed = writer.check(store);
    for number in owed + 1.. {
        let durability = if rng.bool() { Durability::Disk } else { Durability::Os };
        if writer.write(store, number, durability).is_err() {
            return (owed, number);
        }
        if durability == Durability::Disk || fault == Fault::Kill {
            owed = number;
        }
    }
    unreachable!()
}

#[test]
fn a_crash_leaves_whole_batches_and_all_that_were_acknowledged() {
    let (seed, mut flushed) = (Seed::new(), 0);
    let mut rng = Rng::with_seed(seed.0);
    for _ in 0..20 {
        let (dir, disk) = (tempfile::tempdir().unwrap(), SimDisk::with_threads(rng.u64(..)));
        let options = small(pagewal::Options::new().vfs(disk.clone()));
        let writers = Vec::from_iter((0..WRITERS).map(|id| Writer { seed: seed.0, id }));
        let mut bounds = vec![(0, 0); writers.len()];
        for _ in 0..25 {
            let opened = options.open(&dir).unwrap();
            let store = &opened;
            for (writer, (owed, tried)) in writers.iter().zip(bounds) {
                let count = writer.check(store);
                assert!((owed..=tried).contains(&count), "{count} batches, not {owed} to {tried}");
            }
            let (checkpoint, fault) = (
                store.wal().last_checkpoint().lsn,
                rng.choice([Fault::PowerCut, Fault::Kill]).unwrap(),
            );
            disk.inject(rng.u64(..300), fault);
            bounds = thread::scope(|scope| {
                let spawn = |&writer| {
                    let rng = rng.fork();
                    scope.spawn(move || until_it_fails(store, writer, fault, rng))
                };
                let threads = Vec::from_iter(writers.iter().map(spawn));
                while !disk.is_down() {
                    writers[0].check(store);
                    thread::yield_now();
                }
                threads.into_iter().map(|thread| thread.join().unwrap()).collect()
            });
            flushed += u32::from(store.wal().last_checkpoint().lsn > checkpoint);
            drop(opened);
            disk.restart();
        }
    }
    assert!(flushed > 50, "only {flushed} runs had a flush");
}
