//! An openraft store on RocksDB: a write goes to its buffer, and one thread syncs for all the appends
//! that are waiting.

use std::fmt::Debug;
use std::ops::{Bound, RangeBounds};
use std::path::Path;
use std::sync::{Arc, mpsc};

use openraft::storage::{LogFlushed, RaftLogStorage};
use openraft::{Entry, LogId, LogState, RaftLogReader, StorageError, Vote};
use raft_kv::Kv;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Callback, syncer};
use crate::logs::{Log, Use};
use crate::rocks::Rocks;

type Stored<T> = Result<T, StorageError<u64>>;

/// It always starts empty, so it keeps the last id in memory.
#[derive(Clone)]
pub struct RocksStore {
    db: Arc<Rocks>,
    syncs: mpsc::Sender<((), Callback)>,
    last: Option<LogId<u64>>,
}

impl RocksStore {
    pub fn open(dir: &Path) -> RocksStore {
        let db = Arc::new(Rocks::open(dir, Use::Store));
        let to_sync = db.clone();
        RocksStore { db, syncs: syncer(move |_| to_sync.flush()), last: None }
    }

    pub fn append_then(&self, entries: impl IntoIterator<Item = Entry<Kv>>, done: Callback) {
        self.db.put(
            entries.into_iter().map(|entry| (entry.log_id.index.to_be_bytes(), encode(&entry))),
        );
        self.syncs.send(((), done)).expect("send");
    }

    fn set(&self, key: &str, value: &impl Serialize) {
        self.db.put([(key, encode(value))]);
    }

    fn get<T: DeserializeOwned>(&self, key: impl AsRef<[u8]>) -> Option<T> {
        self.db.get(key.as_ref()).map(|bytes| rmp_serde::from_slice(&bytes).expect("decode"))
    }

    async fn sync(&self) -> Stored<()> {
        let (answer, answered) = tokio::sync::oneshot::channel();
        self.syncs.send(((), Box::new(|result| _ = answer.send(result)))).expect("send");
        answered.await.expect("answer").expect("sync");
        Ok(())
    }
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    rmp_serde::to_vec_named(value).expect("encode")
}

impl RaftLogReader<Kv> for RocksStore {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> Stored<Vec<Entry<Kv>>> {
        let first = match range.start_bound() {
            Bound::Included(&first) => first,
            Bound::Excluded(&before) => before + 1,
            Bound::Unbounded => self.get::<LogId<u64>>("purged").map_or(0, |last| last.index + 1),
        };
        let indexes = (first..).take_while(|index| range.contains(index));
        Ok(indexes.map_while(|index| self.get(index.to_be_bytes())).collect())
    }
}

impl RaftLogStorage<Kv> for RocksStore {
    type LogReader = RocksStore;

    async fn get_log_state(&mut self) -> Stored<LogState<Kv>> {
        Ok(LogState { last_purged_log_id: self.get("purged"), last_log_id: self.last })
    }

    async fn get_log_reader(&mut self) -> RocksStore {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote<u64>) -> Stored<()> {
        self.set("vote", vote);
        self.sync().await
    }

    async fn read_vote(&mut self) -> Stored<Option<Vote<u64>>> {
        Ok(self.get("vote"))
    }

    async fn save_committed(&mut self, committed: Option<LogId<u64>>) -> Stored<()> {
        self.set("committed", &committed);
        Ok(())
    }

    async fn read_committed(&mut self) -> Stored<Option<LogId<u64>>> {
        Ok(self.get("committed").flatten())
    }

    async fn append<I>(&mut self, entries: I, callback: LogFlushed<Kv>) -> Stored<()>
    where
        I: IntoIterator<Item = Entry<Kv>>,
    {
        let mut last = self.last;
        let entries = entries.into_iter().inspect(|entry| last = Some(entry.log_id));
        self.append_then(entries, Box::new(|result| callback.log_io_completed(result)));
        self.last = last;
        Ok(())
    }

    async fn truncate(&mut self, first: LogId<u64>) -> Stored<()> {
        self.db.delete(first.index..1 << 56);
        let before = first.index.checked_sub(1).and_then(|index| self.get(index.to_be_bytes()));
        self.last = before.map(|entry: Entry<Kv>| entry.log_id).or(self.get("purged"));
        self.sync().await
    }

    async fn purge(&mut self, last: LogId<u64>) -> Stored<()> {
        self.set("purged", &last);
        self.db.delete(0..last.index + 1);
        self.last = self.last.max(Some(last));
        self.sync().await
    }
}
