//! Random reads of single records, beside raft-engine's of entries, which come from the page cache.

use pagewal::{Lsn, Wal};
use protobuf::well_known_types::BytesValue;
use raft_engine::{Engine, LogBatch, MessageExt};

use crate::harness::{Outcome, TURN, Turn, Worker, contender, random_bytes, scratch, timed};
use crate::logs::{Log, raft_engine};
use crate::run;

const GROUP: u64 = 1;

pub fn all() {
    // Mebibytes of payload: before the records that are read, of those, and after them.
    let sets = [
        ("the most recent 2 MiB", [16, 2, 0]),
        ("16 MiB that have left the ring", [0, 16, 16]),
        ("256 MiB that have left the ring", [0, 256, 16]),
    ];
    for (set, mebibytes) in sets {
        for (size, name) in [(128, "128 B"), (4 << 10, "4 KiB")] {
            let counts = mebibytes.map(|mebibytes: usize| (mebibytes << 20) / size);
            run(&format!("random reads of {set}, {name}"), |title| compare(title, size, counts));
        }
    }
}

/// The cheapest entry that raft-engine can hold: bytes alone, which begin with their index.
pub struct Entries;

impl MessageExt for Entries {
    type Entry = BytesValue;

    fn index(entry: &BytesValue) -> u64 {
        index_in(&entry.value)
    }
}

pub fn index_in(record: &[u8]) -> u64 {
    u64::from_le_bytes(*record.first_chunk().expect("an index"))
}

/// Gives both logs the same records, with indexes from one. Each is a batch of its own, since
/// raft-engine reads and checks a whole batch for any entry in it.
fn fill(wal: &Wal, engine: &Engine, size: usize, count: usize) -> Vec<Lsn> {
    let mut entry = [BytesValue { value: random_bytes(size), ..BytesValue::default() }];
    let mut batch = LogBatch::default();
    let append = |index: u64| {
        entry[0].value[..8].copy_from_slice(&index.to_le_bytes());
        batch.add_entries::<Entries>(GROUP, &entry).expect("add");
        engine.write(&mut batch, false).expect("write");
        wal.append(&entry[0].value).expect("append").lsn
    };
    let lsns = (1..=count as u64).map(append).collect();
    engine.flush();
    wal.flush_all().expect("flush");
    lsns
}

fn compare(title: &str, size: usize, [before, count, after]: [usize; 3]) {
    let (ours, theirs) = (scratch(), scratch());
    let (wal, engine) = (Wal::open(&ours).expect("open"), raft_engine(theirs.path(), false));
    let lsns = fill(&wal, &engine, size, before + count + after);
    let set = before..before + count;
    let check = |place: usize, record: &[u8]| {
        assert_eq!((index_in(record), record.len()), (place as u64 + 1, size));
    };
    let read_at = |place: usize, data: &mut Vec<u8>| {
        wal.read_at(lsns[place], data).expect("read");
        check(place, data);
    };
    let get_entry = |place: usize, _: &mut Vec<u8>| {
        let entry = engine.get_entry::<Entries>(GROUP, place as u64 + 1).expect("read");
        check(place, &entry.expect("an entry").value);
    };
    // The reads are repeated ones: every block has been read before.
    for place in set.clone().step_by(4096 / size) {
        read_at(place, &mut Vec::new());
        get_entry(place, &mut Vec::new());
    }
    for threads in [1, 2] {
        let pick = || fastrand::usize(set.clone());
        let contenders = vec![
            contender("pagewal, read_at", || turn(threads, |data| read_at(pick(), data))),
            contender("raft-engine, get_entry", || turn(threads, |data| get_entry(pick(), data))),
        ];
        Outcome::of(9, contenders).print(&format!("{title}, threads: {threads}."), 1);
    }
}

/// Each thread has a buffer of its own.
fn turn(threads: usize, read: impl Fn(&mut Vec<u8>) + Sync) -> Turn {
    let work = |worker: &mut Worker| {
        let mut data = Vec::new();
        while worker.started.elapsed() < TURN {
            (0..64).for_each(|_| read(&mut data));
            worker.count += 64;
        }
    };
    timed(threads, work, || {})
}
