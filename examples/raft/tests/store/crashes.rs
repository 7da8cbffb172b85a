//! Random operations until the simulated disk crashes or fails. What reopens must be the state after
//! some operation, and no earlier than the last that was acknowledged.
//!
//! `PAGEWAL_SEED` picks one seed. It fixes the operations and the disk's choices, but not the
//! timing of threads.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use fastrand::Rng;
use openraft::Vote;
use openraft::storage::RaftLogStorage;
use pagewal::sim::Fault;

use super::*;

#[derive(Clone, Debug, Default, PartialEq)]
struct Model {
    vote: Option<Vote<u64>>,
    committed: Option<LogId<u64>>,
    purged: Option<LogId<u64>>,
    entries: Vec<Entry<Config>>,
}

impl Model {
    async fn of(store: &mut Store) -> Model {
        let (state, entries) = (store.get_log_state().await.unwrap(), read(store, ..).await);
        let (vote, committed) = (store.read_vote().await, store.read_committed().await);
        let purged = state.last_purged_log_id;
        let model = Model { vote: vote.unwrap(), committed: committed.unwrap(), purged, entries };
        assert_eq!(state.last_log_id, model.last());
        model
    }

    fn last(&self) -> Option<LogId<u64>> {
        self.entries.last().map(|entry| entry.log_id).or(self.purged)
    }
}

/// Runs one operation, the `number`th, on both. Tells its name if it failed.
async fn step(
    (store, model): (&mut Store, &mut Model),
    (number, acknowledged): (usize, &Arc<AtomicUsize>),
    rng: &mut Rng,
) -> Result<(), &'static str> {
    let (term, next) = (rng.u64(..), model.last().map_or(0, |last| last.index + 1));
    let some = rng.choice(&model.entries).map(|entry| entry.log_id);
    match (rng.u8(..12), some) {
        (0, _) => {
            store.save_vote(model.vote.insert(Vote::new(term, 2))).await.or(Err("vote"))?;
        }
        (1, Some(first)) => {
            model.entries.retain(|entry| entry.log_id.index < first.index);
            store.truncate(first).await.or(Err("truncate"))?;
        }
        (choice @ (2 | 3), Some(some)) => {
            // Installing a snapshot purges past the last entry.
            let last = if choice == 2 && rng.bool() { log_id(term, next + 3) } else { some };
            model.entries.retain(|entry| entry.log_id.index > last.index);
            store.purge(*model.purged.insert(last)).await.or(Err("purge"))?;
        }
        (4, _) => {
            model.committed = some;
            return store.save_committed(some).await.or(Err("committed"));
        }
        _ => {
            let indexes = next..next + rng.u64(1..5);
            let entries =
                Vec::from_iter(indexes.map(|index| entry(term, index, rng.usize(..6000))));
            model.entries.extend(entries.clone());
            let acknowledged = acknowledged.clone();
            let on_durable = move |result: Result<(), _>| {
                _ = result.map(|()| acknowledged.fetch_max(number, SeqCst))
            };
            return store.append_then(entries, on_durable).await.or(Err("append"));
        }
    }
    acknowledged.fetch_max(number, SeqCst);
    Ok(())
}

/// Gives the operation that each crash interrupted.
async fn crash_again_and_again(seed: u64) -> Vec<&'static str> {
    let (disk, mut rng) = (SimDisk::with_threads(seed), Rng::with_seed(seed));
    let (mut states, mut interrupted) = (vec![Model::default()], Vec::new());
    loop {
        let mut store = open_on(&disk).await.unwrap().cache_size(rng.usize(..20_000));
        let mut model = Model::of(&mut store).await;
        assert!(states.contains(&model), "seed {seed}: something acknowledged was lost");
        if interrupted.len() == 8 {
            return interrupted;
        }
        let fault = rng.choice([Fault::PowerCut, Fault::PowerCut, Fault::Kill]).unwrap();
        disk.inject(rng.u64(..120), fault);
        let acknowledged = Arc::new(AtomicUsize::new(0));
        states = vec![model.clone()];
        loop {
            let done =
                step((&mut store, &mut model), (states.len(), &acknowledged), &mut rng).await;
            states.push(model.clone());
            if let Err(name) = done {
                break interrupted.push(name);
            }
        }
        store.close().await.unwrap_err();
        // Each callback that has not run yet holds the counter.
        while Arc::strong_count(&acknowledged) > 1 {
            tokio::task::yield_now().await;
        }
        states.drain(..acknowledged.load(SeqCst));
        disk.restart();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_crash_loses_an_acknowledged_vote_entry_truncation_or_purge() {
    let only = std::env::var("PAGEWAL_SEED").ok().map(|seed| seed.parse().unwrap());
    let mut interrupted = Vec::new();
    for seed in only.map_or(0..=249, |seed| seed..=seed) {
        let run = tokio::spawn(crash_again_and_again(seed)).await;
        interrupted.extend(run.unwrap_or_else(|_| panic!("replay with PAGEWAL_SEED={seed}")));
    }
    for name in ["vote", "truncate", "purge", "append"] {
        assert!(only.is_some() || interrupted.contains(&name), "no crash struck in {name}");
    }
}
