//! The store's public face, and the thread that flushes its memtable.

use std::ops::{Bound, RangeBounds};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::{fmt, io};

use lsm_tree::{AbstractTree, Guard, Slice};

use crate::engine::{Engine, from_tree};
use crate::{Batch, Durability};

/// The tree panics at a longer one.
const LONGEST_KEY: usize = u16::MAX as usize;

/// How to open a [`Store`].
#[derive(Clone, Debug)]
pub struct Options {
    log: pagewal::Options,
    memtable_size: u64,
}

impl Default for Options {
    fn default() -> Options {
        Options { log: pagewal::Options::new(), memtable_size: 64 << 20 }
    }
}

impl Options {
    /// The defaults.
    pub fn new() -> Options {
        Options::default()
    }

    /// The options of the log. They do nothing for the tables, which are neither encrypted nor mirrored.
    #[must_use]
    pub fn log(self, log: pagewal::Options) -> Options {
        Options { log, ..self }
    }

    /// At what size the memtable becomes a table, 64 MiB by default. At twice that, writers wait for it.
    #[must_use]
    pub fn memtable_size(self, bytes: u64) -> Options {
        Options { memtable_size: bytes.max(1), ..self }
    }

    /// Opens the store in `dir`, creating or recovering it.
    ///
    /// # Errors
    /// - Those of [`pagewal::Options::open`], converted: also if it is open already, or its log is gone.
    /// - [`InvalidData`](io::ErrorKind::InvalidData) if the tree is damaged or gone, or does not fit the log.
    /// - [`InvalidInput`](io::ErrorKind::InvalidInput) for a sync method that is not durable.
    pub fn open(&self, dir: impl AsRef<Path>) -> io::Result<Store> {
        let (limit, (bell, rung)) = (self.memtable_size, mpsc::sync_channel(1));
        let engine = Arc::new(Engine::open(dir.as_ref(), self.log.clone())?);
        let own = engine.clone();
        // After a failure the next writer tries again, and gets the error.
        let work = move || rung.into_iter().for_each(|()| _ = own.flush(limit));
        let thread = thread::Builder::new().name("pagewal-lsm".into()).spawn(work)?;
        Ok(Store { engine, limit, size: 0.into(), flusher: Some((bell, thread)) })
    }
}

/// An open store. Share it between threads by reference or in an [`Arc`]. Dropping it closes it.
pub struct Store {
    engine: Arc<Engine>,
    limit: u64,
    /// The memtable's, as the last writer saw it.
    size: AtomicU64,
    flusher: Option<(mpsc::SyncSender<()>, JoinHandle<()>)>,
}

impl Store {
    /// Opens the store in `dir` with the default [`Options`].
    ///
    /// # Errors
    /// Those of [`Options::open`].
    pub fn open(dir: impl AsRef<Path>) -> io::Result<Store> {
        Options::new().open(dir)
    }

    /// Makes all of a batch's changes at once. Call it from many threads, so that they share a sync.
    ///
    /// # Errors
    /// - [`InvalidInput`](io::ErrorKind::InvalidInput) for a key or batch past its limit. Nothing is written.
    /// - Those of [`flush`](Self::flush), if the memtable is overdue. Nothing is written.
    /// - Those of [`pagewal::Wal::commit`], converted. After a failed write or sync the store has to be
    ///   opened again, and may then have the batch.
    pub fn write(&self, batch: &Batch, durability: Durability) -> io::Result<()> {
        let record = batch.record()?;
        if record.is_empty() {
            return Ok(());
        }
        if self.size.load(Relaxed) / 2 >= self.limit || self.engine.owes_flush() {
            self.engine.flush(self.limit)?;
        }
        let size = self.engine.write(record, durability)?;
        self.size.store(size, Relaxed);
        if let Some((bell, _)) = self.flusher.as_ref().filter(|_| size >= self.limit) {
            let _ = bell.try_send(());
        }
        Ok(())
    }

    /// The value of `key`.
    ///
    /// # Errors
    /// If a table cannot be read, or is damaged.
    pub fn get(&self, key: impl AsRef<[u8]>) -> io::Result<Option<Slice>> {
        if key.as_ref().len() > LONGEST_KEY {
            return Ok(None);
        }
        self.engine.read(|tree, at| tree.get(key, at)).map_err(from_tree)
    }

    /// The keys in `range` with their values, in order, as they are now. Each has the errors of `get`.
    pub fn range<K: AsRef<[u8]>, R: RangeBounds<K>>(
        &self,
        range: R,
    ) -> impl DoubleEndedIterator<Item = io::Result<(Slice, Slice)>> + use<'_, K, R> {
        // It borrows the store, since it deletes replaced tables when it is dropped, and an open reuses their names.
        // No key is that long, so such a bound is one just past its start.
        let fit = |bound: Bound<&K>, past: fn(Vec<u8>) -> Bound<Vec<u8>>| match bound.map(K::as_ref)
        {
            Bound::Included(key) | Bound::Excluded(key) if key.len() > LONGEST_KEY => {
                past(key[..LONGEST_KEY].to_vec())
            }
            bound => bound.map(<[u8]>::to_vec),
        };
        let range =
            (fit(range.start_bound(), Bound::Excluded), fit(range.end_bound(), Bound::Included));
        let pairs = self.engine.read(|tree, at| tree.range(range, at, None));
        pairs.map(|pair| pair.into_inner().map_err(from_tree))
    }

    /// Every key with its value: see [`range`](Self::range).
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = io::Result<(Slice, Slice)>> + use<'_> {
        self.range::<[u8; 0], _>(..)
    }

    /// Moves all that has been written into tables, so that an open has nothing to replay.
    ///
    /// # Errors
    /// If a table cannot be written, or the log has failed.
    pub fn flush(&self) -> io::Result<()> {
        self.engine.flush(1)
    }

    /// The log, for its health and statistics. Do not append to it or checkpoint it.
    pub fn wal(&self) -> &pagewal::Wal {
        &self.engine.wal
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if let Some((bell, thread)) = self.flusher.take() {
            drop(bell);
            let _ = thread.join();
        }
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(self.wal()).finish()
    }
}
