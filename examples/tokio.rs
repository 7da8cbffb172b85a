//! Commits from 10,000 async tasks on two threads, and checks that the log has every commit.
//!
//! The log depends on no runtime; any other would do. `cargo run --release --example tokio`.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;
use std::{fs, io};

use pagewal::{Batch, Lsn, Wal};

const TASKS: u32 = 10_000;
const COMMITS_PER_TASK: u32 = 5;

/// Each acknowledged record, by its LSN.
type Commits = BTreeMap<Lsn, Vec<u8>>;

async fn task(wal: Arc<Wal>, id: u32) -> pagewal::Result<Commits> {
    let (mut batch, mut commits) = (Batch::new(), Commits::new());
    for number in 0..COMMITS_PER_TASK {
        let record = format!("task {id}, commit {number}").into_bytes();
        batch.clear();
        batch.push(&record);
        let at = wal.append_async(&mut batch).await?;
        wal.flush_async(at.lsn).await?;
        assert!(wal.is_durable(at.lsn));
        commits.insert(at.lsn, record);
    }
    Ok(commits)
}

async fn run_tasks(wal: &Arc<Wal>) -> io::Result<Commits> {
    let tasks: Vec<_> = (0..TASKS).map(|id| tokio::spawn(task(wal.clone(), id))).collect();
    let mut commits = Commits::new();
    for task in tasks {
        commits.extend(task.await??);
    }
    Ok(commits)
}

fn main() -> io::Result<()> {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("target").join("tokio-example");
    if dir.exists() {
        fs::remove_dir_all(&dir)?;
    }
    // Opening, reading and closing block, so they stay off the runtime's threads.
    let wal = Arc::new(Wal::open(&dir)?);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build()?;
    let started = Instant::now();
    let acknowledged = runtime.block_on(run_tasks(&wal))?;
    let (count, time) = (acknowledged.len(), started.elapsed());
    println!("{TASKS} tasks made {count} commits in {time:.0?}, with {} syncs", wal.stats().syncs);
    wal.close()?;

    let wal = Wal::open(&dir)?;
    let (mut reader, mut replayed) = (wal.replay()?, Commits::new());
    while let Some(record) = reader.next_record()? {
        replayed.insert(record.lsn(), record.data().to_vec());
    }
    assert_eq!(count, (TASKS * COMMITS_PER_TASK) as usize);
    assert!(replayed == acknowledged, "the log differs from what was acknowledged");
    println!("replay found each at its LSN");
    Ok(wal.close()?)
}
