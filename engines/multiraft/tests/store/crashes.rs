//! Groups make random calls at once, until the simulated disk crashes. Each must reopen with its state
//! after some call, no earlier than the last that was acknowledged.
//!
//! `PAGEWAL_SEED` fixes the calls and the disk's choices, but not the timing of threads.

use std::collections::BTreeSet;

use fastrand::Rng;
use openraft::type_config::alias::VoteOf;
use pagewal::sim::Fault;
use testkit::support::Seed;

use super::*;

const GROUPS: u64 = 4;

#[derive(Clone, Debug, Default, PartialEq)]
struct Model {
    vote: Option<VoteOf<Config>>,
    committed: Option<LogId>,
    purged: Option<LogId>,
    entries: Vec<Entry>,
}

impl Model {
    async fn of(store: &mut Store) -> Model {
        let state = store.get_log_state().await.unwrap();
        let model = Model {
            vote: store.get_log_reader().await.read_vote().await.unwrap(),
            committed: store.read_committed().await.unwrap(),
            purged: state.last_purged_log_id,
            entries: read_all(store).await,
        };
        assert_eq!(state.last_log_id, model.last());
        model
    }

    fn last(&self) -> Option<LogId> {
        self.entries.last().map(|entry| entry.log_id).or(self.purged)
    }
}

/// Makes one call on both, and tells whether it is known to be durable. The error is its name.
async fn step(store: &mut Store, model: &mut Model, rng: &mut Rng) -> Result<bool, &'static str> {
    let (term, next) = (rng.u64(..), model.last().map_or(0, |last| last.index + 1));
    let some = rng.choice(&model.entries).map(|entry| entry.log_id);
    match (rng.u8(..12), some) {
        (0, _) => store.save_vote(model.vote.insert(Vote::new(term, 2))).await.or(Err("vote"))?,
        (1, _) => {
            let last = some.filter(|_| rng.u8(..4) > 0).or(model.purged);
            model.entries.retain(|entry| Some(entry.log_id.index) <= last.map(|last| last.index));
            store.truncate_after(last).await.or(Err("truncate"))?;
        }
        (choice @ (2 | 3), Some(some)) => {
            // Installing a snapshot purges past the last entry.
            let last = if choice == 2 && rng.bool() { log_id(term, next + 3) } else { some };
            model.entries.retain(|entry| entry.log_id.index > last.index);
            store.purge(*model.purged.insert(last)).await.or(Err("purge"))?;
        }
        (4, _) => {
            model.committed = some;
            return store.save_committed(some).await.map(|()| false).or(Err("committed"));
        }
        _ => {
            let indexes = next..next + rng.u64(1..5);
            let entries =
                Vec::from_iter(indexes.map(|index| entry(term, index, rng.usize(..3000))));
            model.entries.extend(entries.clone());
            let durable = append(store, entries).await.or(Err("append"))?;
            if rng.bool() {
                return Ok(false);
            }
            durable.await.or(Err("append"))?;
        }
    }
    Ok(true)
}

/// Gives the states that the group may reopen with, and the call that failed.
async fn until_it_fails(
    mut store: Store,
    mut model: Model,
    mut rng: Rng,
) -> (Vec<Model>, &'static str) {
    let mut states = vec![model.clone()];
    loop {
        let done = step(&mut store, &mut model, &mut rng).await;
        if done == Ok(true) {
            states.clear();
        }
        states.push(model.clone());
        if let Err(name) = done {
            return (states, name);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_crash_loses_an_acknowledged_vote_entry_truncation_or_purge_of_any_group() {
    let (seed, mut interrupted) = (Seed::new(), BTreeSet::new());
    let mut rng = Rng::with_seed(seed.0);
    for _ in 0..100 {
        let disk = SimDisk::with_threads(rng.u64(..));
        let mut allowed = vec![vec![Model::default()]; GROUPS as usize];
        for _ in 0..10 {
            let (groups, mut found) = (open_on(&disk).await.unwrap(), Vec::new());
            for (group, allowed) in (0..).zip(allowed.drain(..)) {
                let mut store = groups.store(group).unwrap();
                let model = Model::of(&mut store).await;
                assert!(allowed.contains(&model), "group {group} lost what it acknowledged");
                found.push((store, model));
            }
            let fault = rng.choice([Fault::PowerCut, Fault::PowerCut, Fault::Kill]).unwrap();
            disk.inject(rng.u64(..150), fault);
            let spawn = |(store, model)| tokio::spawn(until_it_fails(store, model, rng.fork()));
            for task in Vec::from_iter(found.into_iter().map(spawn)) {
                let (states, name) = task.await.unwrap();
                allowed.push(states);
                interrupted.insert(name);
            }
            groups.close().await.unwrap_err();
            disk.restart();
        }
    }
    assert!(["vote", "truncate", "purge", "append"].iter().all(|name| interrupted.contains(name)));
}
