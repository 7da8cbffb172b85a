//! What format 2 adds, mixed into the runs: compression, keys, time stamps and erasing.
//!
//! Salts come from the operating system. So a torn tail of sealed frames can differ when a seed is
//! replayed: a byte that was lost is now and then zero anyway.

use std::path::Path;
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use pagewal::inspect::{self, Inspection};
use pagewal::sim::SimDisk;
use pagewal::vfs::Vfs;
use pagewal::{Compression, ErrorKind, Keys, Lsn, Options, Wal};
use testkit::keys::{AllKeys, keys};

use crate::faults::Harm;
use crate::model::{Checked, Placed, ensure};
use crate::operations::batch_of;
use crate::setup::{KIB, one_of};
use crate::world::World;

/// Fewer than a log can hold at once.
const MOST_ROTATIONS: u32 = 24;

#[cfg(feature = "zstd")]
const RARE_CODEC: Compression = Compression::Zstd(1);
#[cfg(not(feature = "zstd"))]
const RARE_CODEC: Compression = Compression::Lz4;

/// Those of one open.
#[derive(Clone, Copy, Debug, Default)]
pub struct Features {
    pub compression: Compression,
    pub step: Option<Duration>,
    pub erases: bool,
    /// It encrypts a plain log, or rotates the key.
    pub brings_key: bool,
}

/// What an operator knows of the log's keys.
#[derive(Default)]
pub struct Keychain {
    /// Zero as long as nobody has tried to encrypt the log.
    pub current: u32,
    /// Only these are kept: those that the log last said that it needs, and later ones.
    pub kept: Vec<u32>,
}

impl Features {
    pub fn random(rng: &mut Rng, may_encrypt: bool) -> Features {
        let (plain, lz4) = (Compression::None, Compression::Lz4);
        Features {
            compression: one_of(rng, [plain, plain, plain, lz4, lz4, lz4, lz4, RARE_CODEC]),
            step: one_of(rng, [None, None, Some(1), Some(50)]).map(Duration::from_millis),
            erases: rng.u8(..6) == 0,
            brings_key: rng.u8(..4) == 0 && may_encrypt,
        }
    }

    pub fn all() -> Features {
        let (compression, step) = (Compression::Lz4, Some(Duration::from_millis(1)));
        Features { compression, step, erases: false, brings_key: true }
    }
}

impl World<'_> {
    /// The options for the next open.
    pub fn options(&mut self) -> Options {
        let Keychain { current, kept } = &mut self.keychain;
        if std::mem::take(&mut self.setup.features.brings_key) && *current < MOST_ROTATIONS {
            *current += 1;
            kept.push(*current);
        }
        self.with_features(self.setup.apply(&self.disk, &self.shape))
    }

    fn with_features(&self, options: Options) -> Options {
        let Features { compression, step, erases, .. } = self.setup.features;
        let mut options = options.compression(compression).erase_freed(erases);
        if self.keychain.current > 0 {
            options = options.encryption(keys(&self.keychain.kept)).encrypt_existing(true);
        }
        step.into_iter().fold(options, Options::record_times)
    }

    /// Throws away the keys that the log no longer lists.
    pub fn forget_keys(&mut self, wal: &Wal) {
        self.keychain.kept = wal.key_ids();
        self.tally.add("lives of an encrypted log", (self.keychain.current > 0).into());
        self.tally.add("lives with several keys", (self.keychain.kept.len() > 1).into());
    }

    pub fn open_inspection(&self, path: &str) -> pagewal::Result<Inspection> {
        let mut inspection = inspect::open(self.dir(path))?;
        if !inspection.key_ids().is_empty() {
            inspection.unlock(AllKeys(0))?;
        }
        Ok(inspection)
    }

    pub fn makes_frames(&self) -> bool {
        self.keychain.current > 0 || self.setup.features.compression != Compression::None
    }

    /// Where a batch that starts at `start` went. A log on a disk of its own tells how large frames are.
    pub fn place(&self, start: Lsn, records: &[&[u8]]) -> Placed {
        if !self.makes_frames() {
            return Placed::plain(start, records);
        }
        let options = Options::new().segment_size(64 * KIB).buffer_size(64 << 10);
        let wal = self.with_features(options.vfs(SimDisk::new(0))).open("log").unwrap();
        let mut batch = batch_of(records);
        let appended = wal.append_batch(&mut batch).unwrap();
        let moved = |lsn| Lsn::from(u64::from(start) + u64::from(lsn) - u64::from(appended.lsn));
        Placed(batch.lsns().map(moved).collect(), moved(appended.end))
    }

    /// What the model notes of the moment before an append.
    pub fn moment(&self, wal: &Wal) -> (Lsn, SystemTime) {
        (if self.setup.is_durable() { wal.durable_end() } else { Lsn::ZERO }, self.disk.time())
    }

    /// Every file of the log, with its content.
    pub fn files(&mut self) -> Vec<Vec<u8>> {
        let (disk, dir) = (self.disk.clone(), Path::new(self.shape.dir));
        let names = self.calmly(|_| disk.list(dir).unwrap());
        names.iter().filter_map(|name| disk.read_file(dir.join(name)).ok()).collect()
    }

    /// For a log that is not open. An open with no key or a wrong one must change nothing.
    pub fn try_wrong_keys(&mut self) -> Checked {
        if self.setup.padded {
            // Judging a padded log drops what only the cache has, which is no change to a file.
            self.disk.evict_cache();
        }
        let ids =
            self.calmly(|world| inspect::open(world.dir(world.shape.dir)).map(|it| it.key_ids()));
        let Some(&id) = ids.unwrap_or_default().last() else { return Ok(()) };
        let (before, mut options) = (self.files(), self.setup.apply(&self.disk, &self.shape));
        if self.rng.bool() {
            let wrong = Keys::new(id, [0xee; 32]);
            let others = self.keychain.kept.iter().map(|&id| (id, testkit::keys::key(id)));
            options =
                options.encryption(others.fold(wrong, |all, (id, key)| all.with_old(id, key)));
        }
        let opened = self.calmly(|world| options.open(world.shape.dir));
        let is_refused = opened.as_ref().is_err_and(|error| error.kind() == ErrorKind::WrongKey);
        ensure!(5, is_refused, "a wrong key gives {opened:?}");
        ensure!(1, self.files() == before, "a wrong key has changed the files");
        self.tally.add("wrong keys refused", 1);
        Ok(())
    }

    /// A segment that holds a frame has to say so, since an archive has no control file.
    pub fn check_headers(&mut self, wal: &Wal) -> Checked {
        let Some(entry) = self.model.next(wal.recovery().end.max(wal.first_lsn())) else {
            return Ok(());
        };
        let (start, segment) = (u64::from(entry.lsn), self.shape.segment);
        let path = Path::new(self.shape.dir).join(format!("{:016x}.wal", start / segment));
        let (Ok(file), true) = (self.disk.read_file(path), self.keychain.current > 0) else {
            return Ok(());
        };
        // The exception that the format allows for a full log.
        let is_squeezed = self.setup.is_limited() && segment - start % segment < 24;
        let has_bit = file.get(2800).is_some_and(|bits| bits & 8 != 0);
        ensure!(5, has_bit || is_squeezed, "the segment of {} lacks its feature", entry.lsn);
        Ok(())
    }
}

/// No batch from after a time lies below its position, and all from a step before it do.
pub fn lsn_at(world: &mut World<'_>, wal: &Wal) -> Checked {
    let Some(step) = world.setup.features.step else { return Ok(()) };
    let last = world.model.records.last_key_value().map(|(_, entry)| entry.batch_end);
    world.disk.advance(step);
    let back = one_of(&mut world.rng, [0, 0, 1, 100]) * world.rng.u32(..10_000);
    let time = world.disk.time() - Duration::from_micros(back.into());
    let found = match wal.lsn_at(time) {
        Ok(found) => found,
        Err(error) => return world.excuse_read(wal, &error, wal.end_lsn()),
    };
    world.catch_up()?;
    world.model.check_boundary("the position for a time", found.lsn)?;
    let below = world.model.records.range(..found.lsn).next_back().filter(|_| found.time.is_some());
    let is_early = below.is_none_or(|(_, entry)| entry.time <= time) && !found.is_doubtful;
    ensure!(2, is_early, "{found:?} has records from after {time:?} below it");
    if back == 0 && world.harm() == Harm::None && !world.setup.is_limited() {
        ensure!(2, Some(found.lsn) >= last, "{found:?} lacks records from a step before {time:?}");
        world.tally.add("times found", 1);
    }
    Ok(())
}
