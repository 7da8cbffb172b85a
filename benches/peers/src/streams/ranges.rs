//! Reading runs of one stream's entries, between which lie those of the others.

use std::ops::Range;

use super::load::Load;
use super::stores::{self, Buffers, Store};
use crate::cache::evict;
use crate::harness::{Outcome, TURN, Worker, contender, once, scratch, timed};

const RECENT: u64 = 16;
const COLD: u64 = 1000;

fn read(store: &dyn Store, (stream, range): &(u64, Range<u64>), buffers: &mut Buffers) {
    let mut next = range.start;
    store.read(*stream, range.clone(), buffers, &mut |index| next += u64::from(index == next));
    assert_eq!(next, range.end);
}

pub fn compare(title: &str, (streams, size): (u64, usize)) {
    let names = ["pagewal", "raft-engine"];
    let logs = names.map(|name| {
        let dir = scratch();
        let store = stores::open(name, dir.path(), streams);
        let mut load = Load::new(&*store, 0..streams, (1, size));
        load.trims = false;
        (0..if size > 128 { 250_000 } else { 2_000_000 }).for_each(|_| load.step(&*store, false));
        load.step(&*store, true);
        (store, dir, load.streams)
    });
    let last = |&(stream, end): &(u64, u64)| (stream, end - RECENT..end);
    let recent = Vec::from_iter(logs[0].2[..4].iter().map(last));
    let contenders = names.iter().zip(&logs).map(|(name, (store, ..))| {
        let work = |worker: &mut Worker| {
            let mut buffers = Buffers::default();
            while worker.started.elapsed() < TURN {
                recent.iter().for_each(|range| read(&**store, range, &mut buffers));
                worker.count += recent.len() as u64;
            }
        };
        contender(name, move || timed(1, work, || {}))
    });
    Outcome::of(9, contenders.collect())
        .print(&format!("{title}: the last {RECENT} of a hot stream"), 1);

    for (place, which) in [(0, "the hottest"), (10, "a warm")] {
        let (stream, end) = logs[0].2[place];
        let first = (end - COLD) / 2;
        let contenders = names.iter().zip(&logs).map(|(name, (store, dir, _))| {
            contender(name, move || {
                evict(dir.path());
                once(COLD, || {
                    read(&**store, &(stream, first..first + COLD), &mut Buffers::default())
                })
            })
        });
        Outcome::of(9, contenders.collect())
            .print(&format!("{title}: {COLD} cold entries of {which} stream"), 1);
    }
}
