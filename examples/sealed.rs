//! Compression, encryption and time stamps together: a key is rotated, and an operator who has no key
//! restores the log to just before a mistake.
//!
//! `cargo run --features lz4,encryption --example sealed`

use std::error::Error;
use std::thread;
use std::time::{Duration, SystemTime};

use pagewal::{Batch, Compression, Keys, Options, Wal, inspect, offline};

const STEP: Duration = Duration::from_millis(10);
const ROWS: u64 = 1000;

fn options(keys: Keys) -> Options {
    Options::new()
        .segment_size(1 << 20)
        .compression(Compression::Lz4)
        .encryption(keys)
        .record_times(STEP)
        .file_mode(0o600)
}

fn insert_rows(wal: &Wal) -> pagewal::Result<()> {
    let (mut batch, mut bytes, before) = (Batch::new(), 0, wal.stats().bytes_appended);
    for row in (0..ROWS).map(|row| format!("insert customer {row}, balance {}", row * 7)) {
        batch.push(row.as_bytes());
        bytes += row.len();
    }
    wal.flush(wal.append_batch(&mut batch)?.lsn)?;
    println!(
        "{ROWS} rows of {bytes} bytes take {} in the log",
        wal.stats().bytes_appended - before
    );
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let dir = tempfile::tempdir()?;
    let [log, backup, restored] = ["log", "backup", "restored"].map(|name| dir.path().join(name));
    // Real keys are 32 random bytes from a key service or a file.
    let (old_key, new_key) = ([1; 32], [2; 32]);
    let both_keys = Keys::new(2, new_key).with_old(1, old_key);

    insert_rows(&options(Keys::new(1, old_key)).open(&log)?)?;
    let wal = options(both_keys.clone()).open(&log)?;
    insert_rows(&wal)?;
    println!("after the rotation it needs the keys {:?}", wal.key_ids());

    thread::sleep(20 * STEP);
    let before_the_mistake = SystemTime::now();
    thread::sleep(STEP);
    wal.commit(b"delete all customers")?;

    // The operator's part.
    inspect::open(&log)?.backup(&backup)?;
    let position = inspect::open(&backup)?.lsn_at(before_the_mistake)?;
    offline::restore(&backup, &restored, Some(position.lsn))?;
    println!("without a key: {}", Wal::open(&restored).unwrap_err());

    let wal = options(both_keys).open(&restored)?;
    let (mut reader, mut rows) = (wal.replay()?, 0);
    while let Some(record) = reader.next_record()? {
        assert!(record.data().starts_with(b"insert"));
        rows += 1;
    }
    assert_eq!(rows, 2 * ROWS);
    println!("restored {rows} rows, up to {}, and not the mistake", position.lsn);
    Ok(())
}
