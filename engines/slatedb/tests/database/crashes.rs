//! The log's simulated disk loses power, while tables are uploaded and the collector checkpoints.

use fastrand::Rng;
use pagewal::sim::{Fault, SimDisk};
use pagewal::vfs::Dir;
use testkit::support::Seed;

use super::*;
use crate::model::{WRITERS, Writer};

/// Gives the last batch that must survive, and the last that may.
async fn until_it_fails(db: Db, writer: Writer, mut owed: u64, mut rng: Rng) -> (u64, u64) {
    let mut number = owed;
    loop {
        number += 1;
        let Ok(write) = writer.write(&db, number).await else { return (owed, number) };
        let waited = match rng.u8(..8) {
            0 => db.flush().await,
            1..4 => write.await_durable().await,
            _ => continue,
        };
        match waited {
            Ok(()) => owed = number,
            Err(_) => return (owed, number),
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_power_cut_leaves_whole_writes_and_all_that_were_durable() {
    let (seed, mut collected) = (Seed::new(), 0);
    let mut rng = Rng::with_seed(seed.0);
    for _ in 0..25 {
        let (store, disk) = (in_memory(), SimDisk::with_threads(rng.u64(..)));
        let writers = Vec::from_iter((0..WRITERS).map(|id| Writer { seed: seed.0, id }));
        let mut bounds = vec![(0, 0); writers.len()];
        for _ in 0..8 {
            let db = open_small(busy("log", Options::new().vfs(disk.clone())), &store).await;
            let mut counts = Vec::new();
            for (&writer, (owed, tried)) in writers.iter().zip(bounds.drain(..)) {
                let count = writer.check(&db).await;
                assert!((owed..=tried).contains(&count), "{count} batches, not {owed} to {tried}");
                counts.push((writer, count));
            }
            disk.inject(rng.u64(..200), Fault::PowerCut);
            let spawn = |(writer, count)| {
                tokio::spawn(until_it_fails(db.clone(), writer, count, rng.fork()))
            };
            for task in Vec::from_iter(counts.into_iter().map(spawn)) {
                bounds.push(task.await.unwrap());
            }
            abandon(db).await;
            disk.restart();
        }
        let log = pagewal::inspect::open(Dir::on(disk, "log")).unwrap();
        collected += u32::from(log.last_checkpoint().note.starts_with(b"in tables"));
    }
    assert!(collected > 12, "only {collected} logs were checkpointed");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_collector_lets_go_of_what_the_tables_hold_and_of_no_more() {
    let (store, dir) = (in_memory(), tempfile::tempdir().unwrap());
    let db = open_small(busy(dir.path(), Options::new()), &store).await;
    let writer = Writer { seed: 1, id: 0 };
    for number in 1..=3000 {
        writer.write(&db, number).await.unwrap();
    }
    db.flush().await.unwrap();
    let to_replay = || pagewal::inspect::open(&dir).unwrap().usage().to_replay_bytes;
    let collected = async {
        while to_replay() > 200 << 10 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), collected).await.unwrap();
    abandon(db).await;
    assert_eq!(
        writer.check(&open_small(busy(dir.path(), Options::new()), &store).await).await,
        3000
    );
}
