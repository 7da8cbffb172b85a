//! A durable queue on streams: each partition is a stream, and each consumer's offset is a value in it.
//! The process is killed in mid-flight three times, and no message is lost or counted twice.
//!
//! `cargo run --example queue`

use std::error::Error;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use pagewal::streams::{Change, Entries, Streams};
use pagewal::{ErrorKind, Options, Result};

const PARTITIONS: u64 = 4;
const CONSUMERS: [&str; 2] = ["billing", "mail"];

fn open(dir: &Path) -> Result<Streams> {
    Options::new().segment_size(64 << 10).max_size(1 << 20).open_streams(dir)
}

fn number_in(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(*bytes.first_chunk().expect("it starts with a number"))
}

/// How many messages a consumer has dealt with, and the sum of their amounts.
fn progress(queue: &Streams, partition: u64, consumer: &str) -> Result<(u64, u64)> {
    let value = queue.get(partition, consumer.as_bytes())?;
    Ok(value.map_or((0, 0), |value| (number_in(&value), number_in(&value[8..]))))
}

/// The amount in each message is its offset.
fn produce(queue: &Streams, partition: u64) -> Result<()> {
    let mut change = Change::new();
    loop {
        let offset = queue.range(partition).map_or(0, |range| range.end);
        change.clear();
        change.push(partition, offset, &[&offset.to_le_bytes()[..], &[b'.'; 500]].concat());
        match queue.commit(&mut change) {
            Ok(_) => println!("{partition} {offset}"), // The producer's acknowledgement.
            Err(error) if error.kind() == ErrorKind::Full => {
                thread::sleep(Duration::from_millis(10))
            }
            Err(error) => return Err(error),
        }
    }
}

/// The result and the offset are stored together, so each message counts exactly once.
fn consume(queue: &Streams, partition: u64, consumer: &str) -> Result<()> {
    let (offset, mut sum) = progress(queue, partition, consumer)?;
    let mut follower = queue.follow(partition, offset)?;
    let (mut messages, mut change) = (Entries::new(), Change::new());
    loop {
        follower.wait(Duration::MAX)?;
        follower.read(64 << 10, &mut messages)?;
        sum += messages.iter().map(|(_, message)| number_in(message)).sum::<u64>();
        change.clear();
        change.put(
            partition,
            consumer.as_bytes(),
            &[follower.position(), sum].map(u64::to_le_bytes).concat(),
        );
        queue.commit(&mut change)?;

        // Drop what all have dealt with. The space comes back by itself.
        let [first, second] = CONSUMERS.map(|consumer| progress(queue, partition, consumer));
        change.clear();
        change.trim(partition, first?.0.min(second?.0));
        queue.append(&mut change)?;
    }
}

fn serve(dir: &Path) -> Result<()> {
    let queue = &open(dir)?;
    thread::scope(|scope| {
        for partition in 0..PARTITIONS {
            scope.spawn(move || produce(queue, partition).expect("produce"));
            for consumer in CONSUMERS {
                scope.spawn(move || consume(queue, partition, consumer).expect("consume"));
            }
        }
    });
    Ok(())
}

fn main() -> std::result::Result<(), Box<dyn Error>> {
    if let Some(dir) = env::args_os().nth(1) {
        return Ok(serve(dir.as_ref())?);
    }
    let dir = tempfile::tempdir()?;
    for _ in 0..3 {
        let mut child =
            Command::new(env::current_exe()?).arg(dir.path()).stdout(Stdio::piped()).spawn()?;
        let mut lines = BufReader::new(child.stdout.take().expect("piped")).lines();
        let mut acknowledged = [0; PARTITIONS as usize];
        for line in lines.by_ref().take(3000) {
            let line = line?;
            let (partition, offset) = line.split_once(' ').ok_or("a broken line")?;
            acknowledged[partition.parse::<usize>()?] = offset.parse::<u64>()? + 1;
        }
        child.kill().and_then(|()| child.wait())?;

        let queue = open(dir.path())?;
        println!("killed; the log has taken {} KiB in all", u64::from(queue.end_lsn()) >> 10);
        for (partition, acknowledged) in (0..).zip(acknowledged) {
            let held = queue.range(partition).unwrap_or_default();
            assert!(held.end >= acknowledged, "a message was lost");
            for consumer in CONSUMERS {
                let (offset, sum) = progress(&queue, partition, consumer)?;
                assert!(
                    offset >= held.start && sum == (0..offset).sum(),
                    "{consumer} has miscounted"
                );
            }
            println!("  partition {partition} holds {held:?}, and its consumers' sums are right");
        }
    }
    Ok(())
}
