//! The crate raft-log, whose own thread writes and calls `fdatasync`. It cannot reuse files.

use std::io;
use std::path::Path;
use std::sync::Mutex;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use raft_log::api::raft_log_writer::RaftLogWriter;
use raft_log::{Config, RaftLog, Types};

use crate::logs::Log;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Plain;

impl Types for Plain {
    type LogId = u64;
    type LogPayload = Vec<u8>;
    type Vote = u64;
    type Callback = SyncSender<io::Result<()>>;
    type UserData = u64;

    fn log_index(id: &u64) -> u64 {
        *id
    }

    fn payload_size(payload: &Vec<u8>) -> u64 {
        payload.len() as u64
    }
}

pub struct Chunks(Mutex<RaftLog<Plain>>);

impl Chunks {
    pub fn open(dir: &Path, threads: usize) -> Chunks {
        let mut config = Config::new(dir.display());
        // How long a sync waits for company: a millisecond by default. With zero, none is shared.
        config.wal.flush_batch_wait = Some(Duration::from_micros(if threads > 1 { 20 } else { 0 }));
        // It keeps the open chunk's payloads in memory whatever the size of its cache.
        config.wal.chunk_max_size = Some(64 << 20);
        config.log_cache_capacity = Some(0);
        Chunks(RaftLog::open(config.into()).expect("open").into())
    }

    /// Adds entries with their indices, and perhaps drops those below `trim`.
    pub fn change(
        &self,
        entries: impl Iterator<Item = (u64, Vec<u8>)>,
        trim: Option<u64>,
        is_durable: bool,
    ) {
        let change = |log: &mut RaftLog<Plain>| {
            log.append(entries).expect("append");
            trim.inspect(|index| _ = log.purge(index - 1).expect("purge"));
        };
        if is_durable { self.synced(change) } else { change(&mut self.0.lock().expect("lock")) }
    }

    pub fn end(&self) -> u64 {
        self.0.lock().expect("lock").log_state().last().map_or(1, |last| last + 1)
    }

    /// Makes a change under the lock, and waits outside it until that is durable.
    fn synced(&self, change: impl FnOnce(&mut RaftLog<Plain>)) {
        let (answer, answered) = mpsc::sync_channel(1);
        let mut log = self.0.lock().expect("lock");
        change(&mut log);
        log.flush(true, Some(answer)).expect("flush");
        drop(log);
        answered.recv().expect("answer").expect("sync");
    }
}

fn push(log: &mut RaftLog<Plain>, record: Vec<u8>) {
    let id = Plain::next_log_index(log.log_state().last());
    log.append([(id, record)]).expect("append");
}

impl Log for Chunks {
    fn append(&self, data: &[u8]) {
        let record = data.to_vec();
        push(&mut self.0.lock().expect("lock"), record);
    }

    fn flush(&self) {
        self.synced(|_| {});
    }

    fn commit(&self, data: &[u8]) {
        let record = data.to_vec();
        self.synced(|log| push(log, record));
    }

    fn tidy(&self) {
        self.synced(|log| {
            _ = log.purge(*log.log_state().last().expect("a record")).expect("purge")
        });
    }
}
