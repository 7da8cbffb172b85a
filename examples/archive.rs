//! Archives a log while it is written, loses its directory, and restores to just before a mistake.
//!
//! `cargo run --release --example archive`.

use std::path::Path;
use std::time::Duration;
use std::{fs, io, thread};

use pagewal::{Lsn, Options, Wal, inspect, offline};

const SLOT: &str = "archiver";
const RECORDS: usize = 1000;
const MISTAKE: usize = 777;

fn record(number: usize) -> Vec<u8> {
    let text = if number == MISTAKE { "drop everything" } else { "insert a row" };
    format!("{number}: {text:500}").into_bytes()
}

/// Writes and checkpoints as an engine would. Only the slot keeps segments for the archiver.
fn write(wal: &Wal) -> pagewal::Result<()> {
    for number in 0..RECORDS {
        let at = wal.append(&record(number))?;
        if number % 100 == 99 {
            wal.checkpoint(at.end)?;
        }
    }
    // Only finished segments are archived, so finish the last one.
    wal.switch_segment().map(drop)
}

/// Copies segments as they are finished, from where the slot says, until `is_done`.
fn archive_until(wal: &Wal, archive: &Path, is_done: impl Fn() -> bool) -> pagewal::Result<()> {
    let slot = wal.slots().into_iter().find(|slot| slot.name == SLOT).expect("the slot exists");
    let mut finished = wal.finished_segments(slot.lsn)?;
    loop {
        // Asked first, so that the last pass sees every segment.
        let is_last_pass = is_done();
        while let Some(segment) = finished.next_segment()? {
            segment.copy_to(archive)?;
            wal.advance_slot(SLOT, segment.resume_lsn())?;
            println!("archived {}", segment.file_name());
        }
        if is_last_pass {
            return Ok(());
        }
        finished.wait(Duration::from_millis(100))?;
    }
}

fn find_mistake(archive: &Path) -> io::Result<Lsn> {
    let mut reader = inspect::open(archive)?.replay()?;
    while let Some(found) = reader.next_record()? {
        if found.data() == record(MISTAKE) {
            return Ok(found.lsn());
        }
    }
    Err(io::Error::other("the archive lacks the mistake"))
}

fn main() -> io::Result<()> {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("target").join("archive-example");
    if dir.exists() {
        fs::remove_dir_all(&dir)?;
    }
    let (log, archive) = (dir.join("log"), dir.join("archive"));
    let wal = Options::new().segment_size(64 << 10).open(&log)?;
    let history = wal.history();
    wal.create_slot(SLOT, wal.first_lsn())?;
    thread::scope(|scope| {
        let writer = scope.spawn(|| write(&wal));
        archive_until(&wal, &archive, || writer.is_finished())?;
        writer.join().expect("the writer panicked")
    })?;
    wal.close()?;

    fs::remove_dir_all(&log)?;
    assert_eq!(inspect::verify(&archive)?.records, RECORDS as u64);
    println!("lost the log; the archive has all {RECORDS} records");

    let mistake = find_mistake(&archive)?;
    offline::restore(&archive, &log, Some(mistake))?;
    let wal = Wal::open(&log)?;
    let mut reader = wal.replay()?;
    for number in 0..MISTAKE {
        assert_eq!(reader.next_record()?.expect("restored").data(), record(number));
    }
    assert!(reader.next_record()?.is_none(), "the mistake was restored too");
    assert_ne!(wal.history(), history);
    println!("restored the {MISTAKE} records before {mistake}, as history {}", wal.history());
    Ok(wal.close()?)
}
