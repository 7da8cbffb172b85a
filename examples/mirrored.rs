//! Commits numbered records to a mirror until its input ends, and tells when a half comes or goes.
//!
//! ```sh
//! cargo run --example mirrored /disk1/log /disk2/log
//! ```
//!
//! Meanwhile move one of the directories away, and follow "Replace a disk" in `docs/mirror.md`. Each start
//! first checks that no number is missing.

use std::error::Error;
use std::time::Duration;
use std::{env, io, thread};

use pagewal::{Options, Wal};

fn main() -> Result<(), Box<dyn Error>> {
    let [dir, mirror] = &Vec::from_iter(env::args_os().skip(1))[..] else {
        return Err("usage: mirrored DIR MIRROR".into());
    };
    run(Options::new().mirror(mirror).open(dir)).map_err(|error| error.to_string().into())
}

fn run(wal: pagewal::Result<Wal>) -> Result<(), Box<dyn Error>> {
    let wal = wal?;
    let mut count = replay(&wal)?;
    println!("found {count} records; press Ctrl-D to end");

    let input = thread::spawn(|| io::copy(&mut io::stdin(), &mut io::sink()));
    let mut known = Vec::new();
    while !input.is_finished() {
        wal.commit(format!("record {count}").as_bytes())?;
        count += 1;
        let states = Vec::from_iter(wal.halves().iter().map(|half| half.state));
        if states != known {
            println!("after {count} records: {}, {}; {}", states[0], states[1], wal.health());
            known = states;
        }
        thread::sleep(Duration::from_millis(2));
    }
    wal.close()?;
    println!("committed {count} records in all");
    Ok(())
}

fn replay(wal: &Wal) -> Result<u64, Box<dyn Error>> {
    let (mut reader, mut count) = (wal.replay()?, 0);
    while let Some(record) = reader.next_record()? {
        if record.data() != format!("record {count}").as_bytes() {
            return Err(format!("record {count} is missing").into());
        }
        count += 1;
    }
    Ok(count)
}
