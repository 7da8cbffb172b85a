//! The tree and its log, and the order that keeps them in step.
//!
//! A batch's sequence number in the tree is its LSN. So a replay that repeats what the tables hold already
//! writes the very same versions, and does no harm.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use lsm_tree::compaction::Leveled;
use lsm_tree::{AbstractTree, AnyTree, Config, SeqNo};
use pagewal::{Lsn, Wal};
use parking_lot::{Mutex, MutexGuard, RwLock};

use crate::batch::next_step;
use crate::pairing;

/// No reader needs a key's older versions in a table: see [`Engine::write_table`].
const KEEP_NO_OLD: SeqNo = SeqNo::MAX;

/// How far a write has got when it returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// It survives a power cut.
    Disk,
    /// It survives the end of the process, and is on the disk within 200 ms.
    Os,
}

pub struct Engine {
    pub wal: Wal,
    tree: AnyTree,
    /// Held from a batch's append until the memtable has it.
    writing: Mutex<()>,
    /// Reads see the batches before this LSN.
    visible: AtomicU64,
    /// Shared from a read's look at `visible` until it has got hold of the tree's parts.
    reading: RwLock<()>,
    flushing: Mutex<()>,
    /// Whether the last flush failed.
    owes_flush: AtomicBool,
}

fn invalid(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message)
}

pub fn from_tree(error: lsm_tree::Error) -> io::Error {
    match error {
        lsm_tree::Error::Io(error) => error,
        other => invalid(format!("the tree cannot be read: {other}")),
    }
}

impl Engine {
    /// The log comes first, since its lock is the tree's too.
    pub fn open(dir: &Path, log: pagewal::Options) -> io::Result<Engine> {
        let dir = std::path::absolute(dir)?;
        let tables = dir.join("tree");
        let wal =
            if tables.try_exists()? { log.create(false) } else { log }.open(dir.join("log"))?;
        let mode = wal.io_mode();
        if !mode.guarantee.is_durable() {
            let message =
                format!("the store needs a durable sync method, not {}", mode.sync_method);
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let held = pairing::check(&tables, &wal)?;
        // The tree numbers its own versions with these. They stay below any LSN, so reads get the newest.
        let tree = Config::new(&tables, Default::default(), Default::default()).open();
        let (tree, end) = (tree.map_err(from_tree)?, u64::from(wal.end_lsn()));
        if tree.get_highest_persisted_seqno() >= Some(end) {
            return Err(invalid(format!("the tree in {tables:?} is newer than its log")));
        }
        pairing::record(&tables, &wal, held)?;
        let (writing, reading, flushing, owes_flush) = Default::default();
        let engine =
            Engine { wal, tree, writing, visible: end.into(), reading, flushing, owes_flush };
        let mut reader = engine.wal.replay()?;
        while let Some(record) = reader.next_record()? {
            engine.apply(record.lsn(), record.data())?;
        }
        Ok(engine)
    }

    /// Gives the size of the memtable.
    fn apply(&self, lsn: Lsn, mut record: &[u8]) -> io::Result<u64> {
        let mut size = 0;
        while !record.is_empty() {
            (_, size) = match next_step(&mut record) {
                Some((key, Some(value))) => self.tree.insert(key, value, lsn.into()),
                Some((key, None)) => self.tree.remove(key, lsn.into()),
                None => {
                    return Err(invalid(format!(
                        "the record at LSN {lsn} is whole, but is no batch"
                    )));
                }
            };
        }
        Ok(size)
    }

    /// Gives the size of the memtable. The wait for the disk is outside the lock, so writers share it.
    pub fn write(&self, record: &[u8], durability: Durability) -> io::Result<u64> {
        let mut writing = self.writing.lock();
        let appended = match self.wal.append(record) {
            Err(error) if error.kind() == pagewal::ErrorKind::Full => {
                MutexGuard::unlocked(&mut writing, || self.flush(1))?;
                self.wal.append(record)?
            }
            appended => appended?,
        };
        let size = self.apply(appended.lsn, record)?;
        drop(writing);
        match durability {
            Durability::Disk => self.wal.flush(appended.lsn)?,
            Durability::Os => self.wal.write_out(appended.lsn)?,
        }
        self.show(appended.end);
        Ok(size)
    }

    fn show(&self, end: Lsn) {
        self.visible.fetch_max(end.into(), Ordering::Release);
    }

    /// `read` gets the tree, and the sequence number to read it at.
    pub fn read<T>(&self, read: impl FnOnce(&AnyTree, SeqNo) -> T) -> T {
        let _reading = self.reading.read();
        read(&self.tree, self.visible.load(Ordering::Acquire))
    }

    /// Moves the memtable into a table, if it has `least` bytes, and lets the log go of it.
    pub fn flush(&self, least: u64) -> io::Result<()> {
        let _flushing = self.flushing.lock();
        if self.tree.active_memtable().size() < least && !self.owes_flush() {
            return Ok(());
        }
        let flushed = self.write_table().and_then(|()| self.compact());
        self.owes_flush.store(flushed.is_err(), Ordering::Relaxed);
        flushed
    }

    pub fn owes_flush(&self) -> bool {
        self.owes_flush.load(Ordering::Relaxed)
    }

    fn write_table(&self) -> io::Result<()> {
        let writing = self.writing.lock();
        let end = self.wal.end_lsn();
        self.tree.rotate_memtable();
        drop(writing);
        // No table may be ahead of the log, or a crash would give its LSNs out again.
        self.wal.flush_all()?;
        // The table keeps only each key's last version, so no read may still be about to ask for less.
        self.show(end);
        drop(self.reading.write());
        self.tree.flush(&self.tree.get_flush_lock(), KEEP_NO_OLD).map_err(from_tree)?;
        pairing::checkpoint(&self.tree.tree_config().path, &self.wal, end)
    }

    /// Until the tree has nothing more to merge.
    fn compact(&self) -> io::Result<()> {
        let shape = || Vec::from_iter((0..).map_while(|level| self.tree.level_table_count(level)));
        loop {
            let before = shape();
            self.tree.compact(Arc::new(Leveled::default()), KEEP_NO_OLD).map_err(from_tree)?;
            if shape() == before {
                return Ok(());
            }
        }
    }
}
