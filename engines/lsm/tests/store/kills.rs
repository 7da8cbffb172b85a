//! A real process is killed while it opens, writes, flushes and compacts.

use std::time::Duration;
use std::{env, thread};

use pagewal_lsm::Durability;
use testkit::support::Seed;
use testkit::writers::{acknowledge, kill_writers};

use crate::model::{WRITERS, Writer};
use crate::small;

const NAME: &str = "kills::a_kill_leaves_whole_batches_and_all_that_were_acknowledged";

fn write_for_ever(dir: &str, seed: u64) {
    let store = &small(pagewal::Options::new()).open(dir).unwrap();
    let write = move |writer: Writer| {
        for number in writer.check(store) + 1.. {
            let durability = if number % 3 == 0 { Durability::Disk } else { Durability::Os };
            writer.write(store, number, durability).unwrap();
            acknowledge(writer.id, number);
        }
    };
    thread::scope(|scope| {
        (0..WRITERS).for_each(|id| _ = scope.spawn(move || write(Writer { seed, id })))
    });
}

#[test]
fn a_kill_leaves_whole_batches_and_all_that_were_acknowledged() {
    let seed = Seed::new();
    if let Ok(dir) = env::var("CHILD_DIR") {
        return write_for_ever(&dir, seed.0);
    }
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(seed.0));
    let mut owed = [0; WRITERS as usize];
    for kill in 0..100 {
        let wanted = if kill % 4 == 0 { 0 } else { rng.usize(..600) };
        let pause = Duration::from_micros(rng.u64(..8000));
        kill_writers((NAME, dir.path(), seed.0), wanted, pause, &mut owed);

        let store = small(pagewal::Options::new()).open(&dir).unwrap();
        for (id, owed) in (0..).zip(&mut owed) {
            let count = Writer { seed: seed.0, id }.check(&store);
            assert!(count == *owed || count == *owed + 1, "{count} batches after {owed}");
            *owed = count;
        }
    }
    let log = pagewal::inspect::open(dir.path().join("log")).unwrap().usage().disk_bytes;
    assert!(log < 4 << 20, "the log has {log} bytes");
}
