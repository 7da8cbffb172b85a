//! SlateDB on pagewal beside SlateDB on its own log, in each of that log's ways to flush.

use std::sync::Arc;
use std::time::Duration;

use pagewal_slatedb::LocalLog;
use slatedb::object_store::local::LocalFileSystem;
use slatedb::{Db, Settings};
use tokio::runtime::Runtime;

use super::in_tasks;
use crate::harness::{Outcome, TURN, contender, random_bytes, scratch};
use crate::run;

#[derive(Clone, Copy)]
enum Log {
    Pagewal,
    /// SlateDB's own, flushed at this interval, or else by each writer.
    Own(Option<Duration>),
}

const LOGS: [(&str, Log); 4] = [
    ("pagewal", Log::Pagewal),
    ("its own, flushed by each writer", Log::Own(None)),
    ("its own, every 100 us", Log::Own(Some(Duration::from_micros(100)))),
    ("its own, every 1 ms", Log::Own(Some(Duration::from_millis(1)))),
];

pub fn all() {
    for tasks in [1, 16, 256] {
        run(&format!("SlateDB, tasks: {tasks}."), |title| writes(title, tasks));
    }
}

/// Each write sets a random 16-byte key to 128 bytes. The object store is synced files on the same disk.
fn writes(title: &str, tasks: usize) {
    let (runtime, value) = (&Runtime::new().expect("runtime"), Arc::new(random_bytes(128)));
    let open = async |log| {
        let dir = scratch();
        let store =
            Arc::new(LocalFileSystem::new_with_prefix(&dir).expect("store").with_fsync(true));
        let builder = match log {
            Log::Pagewal => {
                LocalLog::new(dir.path().join("log")).builder("db", store).await.expect("log")
            }
            Log::Own(flush_interval) => Db::builder("db".into(), store).with_settings(Settings {
                flush_interval,
                // Or its many small files would make it write small tables too.
                max_wal_flushes_before_l0_flush: u64::MAX / 2,
                ..Settings::default()
            }),
        };
        (builder.build().await.expect("open"), dir)
    };
    let dbs = LOGS.map(|(_, log)| runtime.block_on(open(log)));
    let contenders = LOGS.into_iter().zip(&dbs).map(|((name, log), (db, _))| {
        let value = &value;
        contender(name, move || {
            let (db, value) = (db.clone(), value.clone());
            in_tasks(runtime, (tasks, TURN), move |_| {
                let (db, value) = (db.clone(), value.clone());
                async move {
                    let write =
                        db.put(fastrand::u128(..).to_be_bytes(), &*value).await.expect("put");
                    match log {
                        Log::Own(None) => db.flush().await.expect("flush"),
                        _ => write.await_durable().await.expect("flush"),
                    }
                }
            })
        })
    });
    let outcome = Outcome::of(15, contenders.collect());
    outcome.print(title, outcome.fastest(1..LOGS.len()));
    dbs.iter().for_each(|(db, _)| runtime.block_on(db.close()).expect("close"));
}
