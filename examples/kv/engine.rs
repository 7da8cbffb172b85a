//! A key-value engine: a map in memory, made durable by the log and an occasional snapshot.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use pagewal::{InOrder, Lsn, Options, Wal};

pub struct Engine {
    pub wal: Wal,
    dir: PathBuf,
    state: Mutex<State>,
    /// One snapshot at a time, or an older one could replace a newer.
    snapshotting: Mutex<()>,
}

type Map = HashMap<Vec<u8>, Vec<u8>>;

struct State {
    /// It holds every record below the order's end, and no other.
    map: Map,
    order: InOrder<Vec<u8>>,
}

/// Applies a run of encoded pairs: a record holds one, a snapshot all.
fn apply(map: &mut Map, mut pairs: &[u8]) -> io::Result<()> {
    while !pairs.is_empty() {
        let pair = take_field(&mut pairs).zip(take_field(&mut pairs));
        let (key, value) = pair.ok_or(io::ErrorKind::InvalidData)?;
        map.insert(key.to_vec(), value.to_vec());
    }
    Ok(())
}

impl Engine {
    /// Loads the snapshot, then replays what the log has after it.
    pub fn open(dir: &Path) -> io::Result<Engine> {
        let (mut map, mut saved) = (Map::new(), Lsn::ZERO);
        match fs::read(dir.join("snapshot")) {
            Ok(bytes) => {
                let (lsn, pairs) = bytes.split_first_chunk().ok_or(io::ErrorKind::InvalidData)?;
                saved = u64::from_le_bytes(*lsn).into();
                apply(&mut map, pairs)?;
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        let wal = Options::new().expect_at_least(saved).open(dir.join("log"))?;
        let mut reader = wal.replay()?;
        while let Some(record) = reader.next_record()? {
            // A crash between a snapshot and its checkpoint leaves records that it already holds.
            if record.lsn() >= saved {
                apply(&mut map, record.data())?;
            }
        }
        let state = State { map, order: InOrder::new(wal.end_lsn()) };
        Ok(Engine { wal, dir: dir.to_owned(), state: state.into(), snapshotting: Mutex::new(()) })
    }

    pub fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.state.lock().unwrap().map.get(key).cloned()
    }

    /// Returns once the pair is durable. It is visible as soon as all earlier puts have returned.
    pub fn put(&self, key: &[u8], value: &[u8]) -> io::Result<()> {
        let mut record = Vec::new();
        encode(key, value, &mut record);
        // No lock is held here, so concurrent puts share a sync.
        let at = self.wal.commit(&record)?;

        // They return in any order, and are applied in the one that replay will see.
        let State { map, order } = &mut *self.state.lock().unwrap();
        order.push(at, record);
        while let Some(record) = order.pop() {
            apply(map, &record)?;
        }
        Ok(())
    }

    /// Saves the map, and only then lets the log forget the records that made it.
    pub fn checkpoint(&self) -> io::Result<()> {
        let _alone = self.snapshotting.lock().unwrap();
        let state = self.state.lock().unwrap();
        let applied = state.order.end();
        let mut bytes = u64::from(applied).to_le_bytes().to_vec();
        state.map.iter().for_each(|(key, value)| encode(key, value, &mut bytes));
        drop(state);

        let draft = self.dir.join("snapshot.new");
        let mut file = File::create(&draft)?;
        file.write_all(&bytes)?;
        file.sync_all()?;
        fs::rename(&draft, self.dir.join("snapshot"))?;
        pagewal::vfs::Vfs::sync_dir(&pagewal::vfs::OsVfs, &self.dir)?;
        Ok(self.wal.checkpoint(applied)?)
    }
}

fn encode(key: &[u8], value: &[u8], out: &mut Vec<u8>) {
    for field in [key, value] {
        out.extend((field.len() as u32).to_le_bytes());
        out.extend(field);
    }
}

fn take_field<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?);
    bytes.split_off(..len as usize)
}
