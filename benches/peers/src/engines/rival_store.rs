//! Stores for openraft 0.10 on RocksDB and on raft-engine. One thread syncs for all groups.
//!
//! They always start empty, so they read all but the entries from memory, and never delete a cut tail.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::path::Path;
use std::sync::{Arc, Mutex, mpsc};

use multiraft_kv::Kv;
use openraft_10::storage::{IOFlushed, RaftLogStorage};
use openraft_10::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft_10::{LogState, RaftLogReader};
use protobuf::well_known_types::BytesValue;
use raft_engine::{Command, Engine, LogBatch};

use crate::logs::{Log, Use};
use crate::raft::{Callback, syncer};
use crate::reads::{self, index_in};
use crate::rocks::Rocks;

/// Each entry starts with its index.
pub enum Write {
    Entries(Vec<Vec<u8>>),
    Value(&'static str, Vec<u8>),
    Trim(u64),
}

/// raft-engine cannot write while it syncs. So its thread merges all that waits into one write, and entries
/// are read from memory until then.
type Unwritten = Arc<Mutex<BTreeMap<(u64, u64), Vec<u8>>>>;

#[derive(Clone)]
pub enum Rival {
    Rocks(Arc<Rocks>, mpsc::Sender<((), Callback)>),
    Engine(Arc<Engine>, Unwritten, mpsc::Sender<((u64, Write), Callback)>),
}

fn rocks_key(group: u64, index: u64) -> u64 {
    group << 48 | index
}

impl Rival {
    pub fn on_rocks(dir: &Path) -> Rival {
        let db = Arc::new(Rocks::open(dir, Use::Store));
        Rival::Rocks(db.clone(), syncer(move |_| db.flush()))
    }

    pub fn on_engine(dir: &Path) -> Rival {
        let (engine, unwritten) =
            (Arc::new(crate::logs::raft_engine(dir, true)), Unwritten::default());
        let (own, waiting) = (engine.clone(), unwritten.clone());
        let write = move |writes: Vec<(u64, Write)>| {
            let (mut batch, mut written) = (LogBatch::default(), Vec::new());
            for (group, write) in writes {
                match write {
                    Write::Entries(entries) => {
                        written.extend(entries.iter().map(|entry| (group, index_in(entry))));
                        let wrap = |value| BytesValue { value, ..Default::default() };
                        let entries = Vec::from_iter(entries.into_iter().map(wrap));
                        batch.add_entries::<reads::Entries>(group, &entries).expect("add");
                    }
                    Write::Value(key, value) => batch.put(group, key.into(), value).expect("put"),
                    Write::Trim(index) => batch.add_command(group, Command::Compact { index }),
                }
            }
            own.write(&mut batch, true).expect("write");
            let mut waiting = waiting.lock().expect("lock");
            written.iter().for_each(|key| _ = waiting.remove(key));
        };
        Rival::Engine(engine, unwritten, syncer(write))
    }

    pub fn store(&self, group: u64) -> RivalStore {
        RivalStore { rival: self.clone(), group, state: Arc::default() }
    }

    fn write(&self, group: u64, write: Write, when_durable: Option<Callback>) {
        match self {
            Rival::Rocks(db, syncs) => {
                match write {
                    Write::Entries(entries) => db.put(
                        entries
                            .into_iter()
                            .map(|it| (rocks_key(group, index_in(&it)).to_be_bytes(), it)),
                    ),
                    Write::Value(key, value) => db.put([(format!("{key}{group}"), value)]),
                    Write::Trim(index) => db.delete(rocks_key(group, 0)..rocks_key(group, index)),
                }
                when_durable.into_iter().for_each(|done| syncs.send(((), done)).expect("send"));
            }
            Rival::Engine(_, unwritten, writes) => {
                if let Write::Entries(entries) = &write {
                    let keyed = entries.iter().map(|it| ((group, index_in(it)), it.clone()));
                    unwritten.lock().expect("lock").extend(keyed);
                }
                writes
                    .send(((group, write), when_durable.unwrap_or(Box::new(drop))))
                    .expect("send");
            }
        }
    }

    fn entry(&self, group: u64, index: u64) -> Option<EntryOf<Kv>> {
        let bytes = match self {
            Rival::Rocks(db, _) => db.get(&rocks_key(group, index).to_be_bytes()),
            Rival::Engine(engine, unwritten, _) => {
                let recent = unwritten.lock().expect("lock").get(&(group, index)).cloned();
                let stored = || engine.get_entry::<reads::Entries>(group, index).expect("read");
                recent.or_else(|| stored().map(|entry| entry.value))
            }
        };
        bytes.map(|bytes| rmp_serde::from_slice(&bytes[8..]).expect("decode"))
    }
}

#[derive(Default)]
struct State {
    vote: Option<VoteOf<Kv>>,
    purged: Option<LogIdOf<Kv>>,
    last: Option<LogIdOf<Kv>>,
}

#[derive(Clone)]
pub struct RivalStore {
    rival: Rival,
    group: u64,
    state: Arc<Mutex<State>>,
}

fn value(key: &'static str, value: &impl serde::Serialize) -> Write {
    Write::Value(key, rmp_serde::to_vec_named(value).expect("encode"))
}

impl RivalStore {
    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.state.lock().expect("lock")
    }

    fn held(&self) -> Range<u64> {
        let State { purged, last, .. } = *self.state();
        purged.map_or(0, |id| id.index + 1)..last.map_or(0, |id| id.index + 1)
    }

    async fn commit(&self, write: Write) -> io::Result<()> {
        let (answer, answered) = tokio::sync::oneshot::channel();
        self.rival.write(self.group, write, Some(Box::new(|result| _ = answer.send(result))));
        answered.await.expect("answer")
    }
}

impl RaftLogReader<Kv> for RivalStore {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<EntryOf<Kv>>> {
        let first = match range.start_bound() {
            Bound::Included(&first) => first,
            Bound::Excluded(&before) => before + 1,
            Bound::Unbounded => 0,
        };
        let held = self.held();
        let indexes = (first.max(held.start)..held.end).take_while(|index| range.contains(index));
        Ok(indexes.map_while(|index| self.rival.entry(self.group, index)).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Kv>>> {
        Ok(self.state().vote)
    }
}

impl RaftLogStorage<Kv> for RivalStore {
    type LogReader = RivalStore;

    async fn get_log_state(&mut self) -> io::Result<LogState<Kv>> {
        let State { purged, last, .. } = *self.state();
        Ok(LogState { last_purged_log_id: purged, last_log_id: last })
    }

    async fn get_log_reader(&mut self) -> RivalStore {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Kv>) -> io::Result<()> {
        self.state().vote = Some(*vote);
        self.commit(value("vote", vote)).await
    }

    async fn save_committed(&mut self, committed: Option<LogIdOf<Kv>>) -> io::Result<()> {
        self.rival.write(self.group, value("committed", &committed), None);
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Kv>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Kv>>,
    {
        let mut last = None;
        let encode = |entry: EntryOf<Kv>| {
            let mut bytes = Vec::with_capacity(256);
            bytes.extend(last.insert(entry.log_id).index.to_le_bytes());
            rmp_serde::encode::write_named(&mut bytes, &entry).map(|()| bytes).expect("encode")
        };
        let entries = Write::Entries(entries.into_iter().map(encode).collect());
        self.rival.write(
            self.group,
            entries,
            Some(Box::new(|result| callback.io_completed(result))),
        );
        self.state().last = last;
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Kv>>) -> io::Result<()> {
        self.state().last = last;
        self.commit(value("last", &last)).await
    }

    async fn purge(&mut self, purged: LogIdOf<Kv>) -> io::Result<()> {
        let last = self.state().last.max(Some(purged));
        let vote = self.state().vote;
        *self.state() = State { vote, purged: Some(purged), last };
        self.rival.write(self.group, value("purged", &purged), None);
        self.commit(Write::Trim(purged.index + 1)).await
    }
}
