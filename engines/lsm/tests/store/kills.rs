//! A real process is killed while it opens, writes, flushes and compacts.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use pagewal_lsm::Durability;
use testkit::support::Seed;

use crate::model::{WRITERS, Writer};
use crate::small;

const NAME: &str = "kills::a_kill_leaves_whole_batches_and_all_that_were_acknowledged";

/// Printing fails once the parent is gone, which ends this.
fn write_for_ever(dir: &str, seed: u64) {
    let store = &small(pagewal::Options::new()).open(dir).unwrap();
    let write = move |writer: Writer| {
        for number in writer.check(store) + 1.. {
            let durability = if number % 3 == 0 { Durability::Disk } else { Durability::Os };
            writer.write(store, number, durability).unwrap();
            println!("\nwrote {} {number}", writer.id);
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
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([NAME, "--exact", "--nocapture"]).stdout(Stdio::piped());
        command.env("CHILD_DIR", dir.path()).env("PAGEWAL_SEED", seed.0.to_string());
        let mut child = command.spawn().unwrap();
        let mut written = BufReader::new(child.stdout.take().unwrap()).lines().filter_map(|line| {
            let line = line.unwrap();
            let (id, number) = line.strip_prefix("wrote ")?.split_once(' ')?;
            Some((id.parse::<usize>().ok()?, number.parse::<u64>().ok()?))
        });
        let wanted = if kill % 4 == 0 { 0 } else { rng.usize(..600) };
        let heard = written.by_ref().take(wanted).map(|(id, number)| owed[id] = number).count();
        assert_eq!(heard, wanted, "the writer has stopped");
        thread::sleep(Duration::from_micros(rng.u64(..8000)));
        child.kill().unwrap();
        child.wait().unwrap();
        written.for_each(|(id, number)| owed[id] = number.max(owed[id]));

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
