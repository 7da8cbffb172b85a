//! Commits from 10,000 async tasks on two threads, while another follows the log and checkpoints it.
//!
//! The log depends on no runtime; any other would do. `cargo run --release --example tokio`.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;
use std::{fs, io};

use pagewal::{Lsn, Reader, Wal};

const TASKS: u32 = 10_000;
const COMMITS_PER_TASK: u32 = 5;

/// Each acknowledged record, by its LSN.
type Commits = BTreeMap<Lsn, Vec<u8>>;

async fn task(wal: Arc<Wal>, id: u32) -> pagewal::Result<Commits> {
    let mut commits = Commits::new();
    for number in 0..COMMITS_PER_TASK {
        let record = format!("task {id}, commit {number}").into_bytes();
        let at = wal.commit_async(&record).await?;
        assert!(wal.is_durable(at.lsn));
        commits.insert(at.lsn, record);
    }
    Ok(commits)
}

/// Reads the commits as they become durable, and checkpoints what it has seen when that is due.
async fn follow(wal: Arc<Wal>, mut reader: Reader) -> pagewal::Result<Commits> {
    let mut seen = Commits::new();
    while seen.len() < (TASKS * COMMITS_PER_TASK) as usize {
        reader.wait_async().await?;
        while let Some(record) = reader.next_async().await? {
            seen.insert(record.lsn(), record.data().to_vec());
        }
        if wal.usage().to_replay_bytes > 1 << 20 {
            wal.checkpoint_async(reader.position()).await?;
        }
    }
    Ok(seen)
}

async fn run_tasks(wal: &Arc<Wal>) -> io::Result<usize> {
    let follower = tokio::spawn(follow(wal.clone(), wal.replay()?));
    let tasks: Vec<_> = (0..TASKS).map(|id| tokio::spawn(task(wal.clone(), id))).collect();
    let mut acknowledged = Commits::new();
    for task in tasks {
        acknowledged.extend(task.await??);
    }
    assert!(follower.await?? == acknowledged, "the log differs from what was acknowledged");
    Ok(acknowledged.len())
}

fn main() -> io::Result<()> {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("target").join("tokio-example");
    if dir.exists() {
        fs::remove_dir_all(&dir)?;
    }
    // Opening and closing block, so they stay off the runtime's threads.
    let wal = Arc::new(Wal::open(&dir)?);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build()?;
    let started = Instant::now();
    let (count, time) = (runtime.block_on(run_tasks(&wal))?, started.elapsed());
    println!("{TASKS} tasks made {count} commits in {time:.0?}, with {} syncs", wal.stats().syncs);
    println!("the follower found each at its LSN");
    Ok(wal.close()?)
}
