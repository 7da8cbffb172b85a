//! The contenders behind one interface, each with its fastest setting that is still durable.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pagewal::Wal;
use raft_engine::{Engine, LogBatch, ReadableSize};

use crate::baselines::ByHand;
use crate::rocks::{Rocks, Use};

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

pub const NAMES: [&str; 6] =
    ["pagewal", "okaywal", "raft-engine", "RocksDB", "fjall", "Mutex<BufWriter>"];

/// Opens a log for commits, or for `bulk` appends.
pub fn open(name: &str, dir: &Path, bulk: bool) -> Box<dyn Log> {
    match name {
        "pagewal" => Box::new(Pagewal { wal: Wal::open(dir).expect("open"), checked: 0.into() }),
        "okaywal" => {
            let config = okaywal::Configuration::default_for(dir)
                .preallocate_bytes(16 << 20)
                .checkpoint_after_bytes(14 << 20)
                .buffer_bytes(1 << 20);
            Box::new(config.open(okaywal::LogVoid).expect("open"))
        }
        "raft-engine" => Box::new(raft_engine(dir, !bulk)),
        "RocksDB" => Box::new(Rocks::open(dir, if bulk { Use::Appends } else { Use::Commits })),
        "fjall" => {
            let db =
                fjall::Database::builder(dir).manual_journal_persist(true).open().expect("open");
            let options = || fjall::KeyspaceCreateOptions::default().manual_journal_persist(true);
            Box::new(Fjall {
                keyspace: db.keyspace("log", options).expect("keyspace"),
                db,
                next: 0.into(),
            })
        }
        _ if bulk => Box::new(ByHand::new(dir)),
        _ => Box::new(ByHand::recycled(dir)),
    }
}

struct Pagewal {
    wal: Wal,
    checked: AtomicU64,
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
        let (mut reader, mut count) = (self.wal.replay().expect("replay"), 0);
        while let Some(record) = reader.next_record().expect("read") {
            assert!(record.data() == expected, "wrong record at {}", record.lsn());
            count += 1;
        }
        assert_eq!(self.checked.fetch_add(count, Relaxed) + count, self.wal.stats().records);
    }
}

/// It has no append without a sync.
impl Log for okaywal::WriteAheadLog {
    fn append(&self, data: &[u8]) {
        let mut entry = self.begin_entry().expect("begin");
        entry.write_chunk(data).expect("write");
        entry.commit().expect("commit");
    }

    fn flush(&self) {}
}

pub fn raft_engine(dir: &Path, prefill: bool) -> Engine {
    let config = raft_engine::Config {
        dir: dir.to_str().expect("path").to_owned(),
        batch_compression_threshold: ReadableSize(0),
        target_file_size: ReadableSize::mb(64),
        purge_threshold: ReadableSize::mb(256),
        recovery_read_block_size: ReadableSize::mb(1),
        enable_log_recycle: true,
        prefill_for_recycle: prefill,
        ..Default::default()
    };
    Engine::open(config).expect("open")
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
struct Fjall {
    db: fjall::Database,
    keyspace: fjall::Keyspace,
    next: AtomicU64,
}

impl Log for Fjall {
    fn append(&self, data: &[u8]) {
        self.keyspace.insert(self.next.fetch_add(1, Relaxed).to_be_bytes(), data).expect("insert");
    }

    fn flush(&self) {
        self.db.persist(fjall::PersistMode::SyncData).expect("persist");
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
