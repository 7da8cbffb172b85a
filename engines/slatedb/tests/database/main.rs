//! SlateDB on the log, through the public API of both.

mod crashes;
mod kills;
mod model;
mod owning;
mod rows;

use std::sync::Arc;
use std::time::Duration;

use pagewal::Options;
use pagewal_slatedb::LocalLog;
use slatedb::config::{CloseOptions, GarbageCollectorDirectoryOptions, GarbageCollectorOptions};
use slatedb::object_store::ObjectStore;
use slatedb::object_store::memory::InMemory;
use slatedb::{Db, Settings};

type Store = Arc<dyn ObjectStore>;

fn in_memory() -> Store {
    Arc::new(InMemory::new())
}

/// Small segments, and a collector that is always at work.
fn busy(dir: impl Into<std::path::PathBuf>, options: Options) -> LocalLog {
    let often = GarbageCollectorDirectoryOptions {
        interval: Some(Duration::from_millis(10)),
        ..Default::default()
    };
    let collector = GarbageCollectorOptions { wal_options: Some(often), ..Default::default() };
    LocalLog::new(dir)
        .options(options.segment_size(64 << 10).buffer_size(64 << 10))
        .collector(collector)
}

/// With memtables that a few dozen writes fill.
async fn open_small(log: LocalLog, store: &Store) -> Db {
    let settings = Settings {
        l0_sst_size_bytes: 32 << 10,
        l0_max_ssts: 10_000,
        l0_max_ssts_per_key: 10_000,
        ..Default::default()
    };
    log.builder("db", store.clone()).await.unwrap().with_settings(settings).build().await.unwrap()
}

/// Ends it without uploading its memtable.
async fn abandon(db: Db) {
    let _ = db.close_with_options(CloseOptions::default().with_flush_type(None)).await;
}
