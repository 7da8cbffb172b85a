//! Batches of real text, beside raft-engine with its LZ4. Each turn has a new log, and one final sync.

use pagewal::{Batch, Compression, Options};
use protobuf::well_known_types::BytesValue;
use raft_engine::{Config, Engine, LogBatch};

use crate::harness::{Outcome, Worker, contender, scratch, timed};
use crate::logs::Log;
use crate::reads::Entries;

const BATCHES: u64 = 2048;

/// Gives `append` each batch, with the next indexes at the start of its records.
fn feed(worker: &mut Worker, mut append: impl FnMut(&[BytesValue])) {
    let entry = |value| BytesValue { value, ..BytesValue::default() };
    let batches = crate::text::batches().into_iter();
    let mut all = Vec::from_iter(batches.map(|batch| Vec::from_iter(batch.into_iter().map(entry))));
    let (count, mut indexes) = (all.len(), 1u64..);
    for number in 0..BATCHES as usize {
        let batch = &mut all[number % count];
        for (entry, index) in batch.iter_mut().zip(&mut indexes) {
            entry.value[..8].copy_from_slice(&index.to_le_bytes());
        }
        append(batch);
        worker.count += 1;
    }
}

pub fn text(title: &str) {
    let pagewal = || {
        let dir = scratch();
        let wal = Options::new().compression(Compression::Lz4).open(&dir).expect("open");
        let work = |worker: &mut Worker| {
            let mut batch = Batch::new();
            feed(worker, |entries| {
                batch.clear();
                entries.iter().for_each(|entry| batch.push(&entry.value));
                wal.append_batch(&mut batch).expect("append");
            });
        };
        timed(1, work, || wal.flush_all().expect("flush"))
    };
    let raft_engine = || {
        let dir = scratch();
        let path = dir.path().to_str().expect("path").to_owned();
        // By default it compresses each batch of 8 KiB or more.
        let engine = Engine::open(Config { dir: path, ..Config::default() }).expect("open");
        let work = |worker: &mut Worker| {
            let mut batch = LogBatch::default();
            feed(worker, |entries| {
                batch.add_entries::<Entries>(1, entries).expect("add");
                engine.write(&mut batch, false).expect("write");
            });
        };
        timed(1, work, || engine.flush())
    };
    let contenders = vec![contender("pagewal", pagewal), contender("raft-engine", raft_engine)];
    Outcome::of(11, contenders).print(title, 1);
}
