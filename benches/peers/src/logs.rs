//! The contenders behind one interface, each with its fastest setting that is still durable.

use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pagewal::{Lsn, Wal};
use raft_engine::{Engine, LogBatch, ReadableSize};

use crate::baselines::ByHand;
use crate::okay::Okay;
use crate::raft_log::Chunks;
use crate::rocks::Rocks;

pub trait Log: Sync {
    fn append(&self, data: &[u8]);

    fn flush(&self);

    fn commit(&self, data: &[u8]) {
        self.append(data);
        self.flush();
    }

    /// Between turns, and not timed: lets the log reuse its files.
    fn tidy(&self) {}

    /// Between turns, and not timed: checks that the last turn's records are all there.
    fn check(&self, _record: &[u8]) {}
}

pub const NAMES: &[&str] = &[
    "pagewal",
    "okaywal",
    "raft-engine",
    "RocksDB",
    "fjall",
    "Mutex<BufWriter>",
    "raft-log",
    "wal-db",
    #[cfg(feature = "commonware")]
    "commonware",
];

/// What a log is opened for.
#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    /// Commits, on files that are recycled from the start.
    Commits,
    /// Commits, with nothing ever released.
    Growing,
    /// Appends, which may wait in a buffer until a flush.
    Appends,
    /// Such appends, on recycled files.
    Store,
}

impl Use {
    pub fn recycles(self) -> bool {
        matches!(self, Use::Commits | Use::Store)
    }
}

pub fn open(name: &str, dir: &Path, purpose: Use, threads: usize) -> Box<dyn Log> {
    match name {
        "pagewal" => Box::new(Pagewal::open(dir)),
        "okaywal" => Box::new(Okay::open(dir, purpose)),
        "raft-engine" => Box::new(raft_engine(dir, purpose.recycles())),
        "RocksDB" => Box::new(Rocks::open(dir, purpose)),
        "fjall" => Box::new(Fjall::open(dir, true)),
        "raft-log" => Box::new(Chunks::open(dir, threads)),
        "wal-db" => Box::new(wal_db::Wal::open(dir.join("log")).expect("open")),
        #[cfg(feature = "commonware")]
        "commonware" => Box::new(crate::commonware::open(dir)),
        _ if purpose.recycles() => Box::new(ByHand::recycled(dir)),
        _ => Box::new(ByHand::new(dir)),
    }
}

pub struct Pagewal {
    pub wal: Wal,
    /// How far the records have been checked, and how many that were.
    checked: Mutex<(Lsn, u64)>,
}

impl Pagewal {
    pub fn open(dir: &Path) -> Pagewal {
        let wal = Wal::open(dir).expect("open");
        Pagewal { checked: Mutex::new((wal.end_lsn(), 0)), wal }
    }
}

impl Log for Pagewal {
    fn append(&self, data: &[u8]) {
        self.wal.append(data).expect("append");
    }

    fn flush(&self) {
        self.wal.flush_all().expect("flush");
    }

    fn commit(&self, data: &[u8]) {
        self.wal.commit(data).expect("commit");
    }

    fn tidy(&self) {
        self.wal.checkpoint(self.wal.end_lsn()).expect("checkpoint");
    }

    fn check(&self, expected: &[u8]) {
        let (position, count) = &mut *self.checked.lock().expect("lock");
        let mut reader = self.wal.read_from(*position).expect("read");
        while let Some(record) = reader.next_record().expect("read") {
            assert!(record.data() == expected, "wrong record at {}", record.lsn());
            *count += 1;
        }
        *position = reader.position();
        assert_eq!(*count, self.wal.stats().records);
    }
}

pub fn raft_engine(dir: &Path, prefill: bool) -> Engine {
    Engine::open(raft_engine_config(dir, prefill)).expect("open")
}

pub fn raft_engine_config(dir: &Path, prefill: bool) -> raft_engine::Config {
    raft_engine::Config {
        dir: dir.to_str().expect("path").to_owned(),
        batch_compression_threshold: ReadableSize(0),
        target_file_size: ReadableSize::mb(64),
        purge_threshold: ReadableSize::mb(256),
        recovery_read_block_size: ReadableSize::mb(1),
        enable_log_recycle: true,
        prefill_for_recycle: prefill,
        ..Default::default()
    }
}

/// One key is overwritten, so that its index in memory stays as cheap as it can be.
fn put(engine: &Engine, data: &[u8], sync: bool) {
    let mut batch = LogBatch::with_capacity(1);
    batch.put(1, b"k".to_vec(), data.to_vec()).expect("put");
    engine.write(&mut batch, sync).expect("write");
}

impl Log for Engine {
    fn append(&self, data: &[u8]) {
        put(self, data, false);
    }

    fn flush(&self) {
        put(self, &[], true);
    }

    fn commit(&self, data: &[u8]) {
        put(self, data, true);
    }

    fn tidy(&self) {
        self.purge_expired_files().expect("purge");
    }
}

/// Its journal cannot be written without its memtable.
pub struct Fjall {
    db: fjall::Database,
    keyspace: fjall::Keyspace,
    next: AtomicU64,
}

impl Fjall {
    /// Unless persistence is `manual`, each append is handed to the operating system.
    pub fn open(dir: &Path, manual: bool) -> Fjall {
        let db = fjall::Database::builder(dir).manual_journal_persist(manual).open().expect("open");
        let options = || fjall::KeyspaceCreateOptions::default().manual_journal_persist(manual);
        Fjall { keyspace: db.keyspace("log", options).expect("keyspace"), db, next: 0.into() }
    }
}

impl Log for Fjall {
    fn append(&self, data: &[u8]) {
        self.keyspace.insert(self.next.fetch_add(1, Relaxed).to_be_bytes(), data).expect("insert");
    }

    fn flush(&self) {
        self.db.persist(fjall::PersistMode::SyncData).expect("persist");
    }
}

/// One file, which it can neither prepare nor reuse. Concurrent commits share an `fdatasync`.
impl Log for wal_db::Wal {
    fn append(&self, data: &[u8]) {
        _ = wal_db::Wal::append(self, data).expect("append");
    }

    fn flush(&self) {
        self.sync().expect("sync");
    }

    fn commit(&self, data: &[u8]) {
        _ = self.append_and_sync(data).expect("commit");
    }
}

impl Log for ByHand {
    fn append(&self, data: &[u8]) {
        ByHand::append(self, data);
    }

    fn flush(&self) {
        ByHand::flush(self);
    }

    fn tidy(&self) {
        self.rewind();
    }
}
