//! A real process is killed while it opens, writes, uploads to local files and collects.

use std::env;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use slatedb::object_store::local::LocalFileSystem;
use testkit::support::Seed;

use super::*;
use crate::model::{WRITERS, Writer};

const NAME: &str = "kills::a_kill_leaves_whole_writes_and_all_that_were_durable";

async fn open(root: &Path) -> Db {
    let store: Store = Arc::new(LocalFileSystem::new_with_prefix(root).unwrap().with_fsync(true));
    open_small(busy(root.join("log"), Options::new()), &store).await
}

/// Printing fails once the parent is gone, which ends this.
async fn write_for_ever(root: &Path, seed: u64) {
    let db = &open(root).await;
    let write = async |writer: Writer| {
        for number in writer.check(db).await + 1.. {
            writer.write(db, number).await.unwrap().await_durable().await.unwrap();
            println!("\nwrote {} {number}", writer.id);
        }
    };
    futures::future::join_all((0..WRITERS).map(|id| write(Writer { seed, id }))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kill_leaves_whole_writes_and_all_that_were_durable() {
    let seed = Seed::new();
    if let Some(root) = env::var_os("CHILD_DIR") {
        return write_for_ever(root.as_ref(), seed.0).await;
    }
    let (root, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(seed.0));
    let mut owed = [0; WRITERS as usize];
    for kill in 0..30 {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([NAME, "--exact", "--nocapture"]).stdout(Stdio::piped());
        command.env("CHILD_DIR", root.path()).env("PAGEWAL_SEED", seed.0.to_string());
        let mut child = command.spawn().unwrap();
        let mut written = BufReader::new(child.stdout.take().unwrap()).lines().filter_map(|line| {
            let line = line.unwrap();
            let (id, number) = line.strip_prefix("wrote ")?.split_once(' ')?;
            Some((id.parse::<usize>().ok()?, number.parse::<u64>().ok()?))
        });
        let wanted = if kill % 4 == 0 { 0 } else { rng.usize(..300) };
        let heard = written.by_ref().take(wanted).map(|(id, number)| owed[id] = number).count();
        assert_eq!(heard, wanted, "the writer has stopped");
        std::thread::sleep(Duration::from_micros(rng.u64(..30_000)));
        child.kill().unwrap();
        child.wait().unwrap();
        written.for_each(|(id, number)| owed[id] = number.max(owed[id]));

        let db = open(root.path()).await;
        for (id, owed) in (0..).zip(&mut owed) {
            let count = Writer { seed: seed.0, id }.check(&db).await;
            assert!(count == *owed || count == *owed + 1, "{count} batches after {owed}");
            *owed = count;
        }
        abandon(db).await;
    }
}
