//! Kills a key-value engine in mid-flight, and checks that it forgot nothing that it acknowledged.
//!
//! The engine is in `engine.rs`. This file is the demonstration: `cargo run --release --example kv`.

mod engine;

use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use engine::Engine;

const THREADS: usize = 16;
const MOST_TO_REPLAY: u64 = 4 << 20;
const RUN_TIME: Duration = Duration::from_secs(3);

fn value_of(key: &str) -> Vec<u8> {
    key.bytes().cycle().take(100).collect()
}

/// Puts keys from many threads, and prints each once it is acknowledged, until it is killed.
fn child(dir: &Path) -> io::Result<()> {
    let engine = &Engine::open(dir)?;
    thread::scope(|scope| {
        for writer in 0..THREADS {
            scope.spawn(move || {
                for number in 0.. {
                    let key = format!("key-{writer}-{number}");
                    engine.put(key.as_bytes(), &value_of(&key)).expect("put");
                    println!("{key}");
                }
            });
        }
        loop {
            let is_due =
                engine.wal.wait_checkpoint_due(MOST_TO_REPLAY, Duration::from_millis(500))?;
            println!("sharing {:.1}", engine.wal.stats().commits_per_sync());
            if is_due {
                engine.checkpoint()?;
            }
        }
    })
}

fn parent(dir: &Path) -> io::Result<()> {
    if dir.exists() {
        fs::remove_dir_all(dir)?;
    }
    println!("committing from {THREADS} threads in {}", dir.display());
    let mut child =
        Command::new(env::current_exe()?).arg("--child").stdout(Stdio::piped()).spawn()?;
    let mut output = BufReader::new(child.stdout.take().expect("piped"));
    let (mut acknowledged, mut sharing, mut line) = (Vec::new(), String::new(), String::new());
    let (mut started, mut killed) = (None, false);
    // A line that the kill cut short has no end, and acknowledges nothing.
    while output.read_line(&mut line)? > 0 && line.ends_with('\n') {
        match line.trim_end().strip_prefix("sharing ") {
            Some(figure) => sharing = figure.to_owned(),
            None => acknowledged.push(line.trim_end().to_owned()),
        }
        line.clear();
        if !killed && started.get_or_insert_with(Instant::now).elapsed() > RUN_TIME {
            child.kill()?;
            killed = true;
        }
    }
    child.wait()?;
    if !killed {
        return Err(io::Error::other("the child stopped before it was killed"));
    }

    let engine = Engine::open(dir)?;
    let is_missing = |key: &&String| engine.get(key.as_bytes()) != Some(value_of(key));
    let missing = acknowledged.iter().filter(is_missing).count();
    let (count, recovery) = (acknowledged.len(), engine.wal.recovery());
    println!("killed it after {count} acknowledged commits");
    println!("commits a second  {:.0}", count as f64 / RUN_TIME.as_secs_f64());
    println!("commits per sync  {sharing}");
    println!("I/O mode          {}", engine.wal.io_mode());
    let (records, bytes) = (recovery.dropped_records, recovery.dropped_bytes);
    println!("recovery dropped  {records} unacknowledged records ({bytes} bytes)");
    println!("keys missing      {missing}");
    if missing == 0 { Ok(()) } else { Err(io::Error::other("acknowledged keys are missing")) }
}

fn main() -> io::Result<()> {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("target").join("kv-example");
    match env::args().nth(1).as_deref() {
        None => parent(&dir),
        Some("--child") => child(&dir),
        Some(_) => Err(io::Error::other("this example takes no arguments")),
    }
}
