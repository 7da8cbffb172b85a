//! A real process is killed while it opens, writes, uploads to local files and collects.

use std::env;
use std::path::Path;

use slatedb::object_store::local::LocalFileSystem;
use testkit::support::Seed;
use testkit::writers::{acknowledge, kill_writers};

use super::*;
use crate::model::{WRITERS, Writer};

const NAME: &str = "kills::a_kill_leaves_whole_writes_and_all_that_were_durable";

async fn open(root: &Path) -> Db {
    let store: Store = Arc::new(LocalFileSystem::new_with_prefix(root).unwrap().with_fsync(true));
    open_small(busy(root.join("log"), Options::new()), &store).await
}

async fn write_for_ever(root: &Path, seed: u64) {
    let db = &open(root).await;
    let write = async |writer: Writer| {
        for number in writer.check(db).await + 1.. {
            writer.write(db, number).await.unwrap().await_durable().await.unwrap();
            acknowledge(writer.id, number);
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
        let wanted = if kill % 4 == 0 { 0 } else { rng.usize(..300) };
        let pause = Duration::from_micros(rng.u64(..30_000));
        kill_writers((NAME, root.path(), seed.0), wanted, pause, &mut owed);

        let db = open(root.path()).await;
        for (id, owed) in (0..).zip(&mut owed) {
            let count = Writer { seed: seed.0, id }.check(&db).await;
            assert!(count == *owed || count == *owed + 1, "{count} batches after {owed}");
            *owed = count;
        }
        abandon(db).await;
    }
}
