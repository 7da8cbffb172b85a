//! What every topic needs: directories, options, payloads and checks.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Debug;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use pagewal::{Batch, Error, ErrorKind, Lsn, Options, Reader, Wal};
use tempfile::TempDir;

pub const KIB: usize = 1 << 10;
pub const PAGE: usize = 8 * KIB;
pub const RING: usize = 32 * KIB;
pub const SEGMENT: usize = 64 * KIB;
/// The size of a record's header. Only tests that aim at a boundary rely on it.
pub const HEADER: usize = 24;

/// Beside the test's program, because the system's temporary directory is often a tmpfs.
pub fn temp_dir() -> TempDir {
    let parent = env::current_exe().unwrap().with_file_name("tmp");
    fs::create_dir_all(&parent).and_then(|()| tempfile::tempdir_in(parent)).unwrap()
}

/// The smallest segments, a small ring, and no flush that the test did not ask for.
pub fn small() -> Options {
    Options::new().segment_size(SEGMENT as u64).buffer_size(RING).flush_interval(Duration::MAX)
}

/// A new log with [`small`] options. Bind both, in this order, so that the log is dropped first.
pub fn new_log() -> (TempDir, Wal) {
    let dir = temp_dir();
    let wal = small().open(&dir).unwrap();
    (dir, wal)
}

/// Bytes that depend on `seed` throughout, so that misplaced ones never compare equal.
pub fn payload(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// The same, but made of a few words, so that it can be compressed.
pub fn wordy(seed: u64, len: usize) -> Vec<u8> {
    let (mut rng, words) = (fastrand::Rng::with_seed(seed), payload(seed, 16 * 12));
    let words = std::iter::repeat_with(|| &words[usize::from(rng.u8(..16)) * 12..][..12]);
    words.flatten().copied().take(len).collect()
}

pub fn batch_of<T: AsRef<[u8]>>(records: impl IntoIterator<Item = T>) -> Batch {
    let mut batch = Batch::new();
    records.into_iter().for_each(|record| batch.push(record.as_ref()));
    batch
}

pub fn shifted(lsn: Lsn, bytes: i64) -> Lsn {
    u64::from(lsn).checked_add_signed(bytes).unwrap().into()
}

/// An owned copy of a record.
#[derive(Clone, PartialEq, Eq)]
pub struct Entry {
    pub lsn: Lsn,
    pub end: Lsn,
    pub ends_batch: bool,
    pub data: Vec<u8>,
}

impl Debug for Entry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Entry { lsn, end, ends_batch, data } = self;
        let (len, start) = (data.len(), &data[..data.len().min(8)]);
        write!(f, "{lsn}..{end}: {len} bytes from {start:02x?}, ends batch: {ends_batch}")
    }
}

/// Reads until the reader has caught up.
pub fn entries(reader: &mut Reader) -> Vec<Entry> {
    let mut entries = Vec::new();
    while let Some(record) = reader.next_record().unwrap() {
        let (lsn, end, ends_batch) = (record.lsn(), record.end(), record.ends_batch());
        entries.push(Entry { lsn, end, ends_batch, data: record.data().to_vec() });
    }
    entries
}

#[track_caller]
pub fn assert_reads(reader: &mut Reader, expected: &[impl AsRef<[u8]>]) {
    let found = entries(reader);
    for (index, (entry, expected)) in found.iter().zip(expected).enumerate() {
        assert!(entry.data == expected.as_ref(), "record {index} differs: {entry:?}");
    }
    assert_eq!(found.len(), expected.len(), "the number of records");
}

#[track_caller]
pub fn assert_replays(wal: &Wal, expected: &[impl AsRef<[u8]>]) {
    assert_reads(&mut wal.replay().unwrap(), expected);
}

pub const NOTHING: &[&[u8]] = &[];

/// Checks that `result` is an error of this kind whose message holds all of `words`.
#[track_caller]
pub fn assert_fails(result: pagewal::Result<impl Debug>, kind: ErrorKind, words: &[&str]) -> Error {
    let error = result.expect_err("the call should have been refused");
    assert_eq!(error.kind(), kind, "{error}");
    for word in words {
        assert!(error.to_string().contains(word), "{word:?} is missing from: {error}");
    }
    error
}

/// Waits for background work. The limit only turns a hang into a failure.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Every file of a directory, with its content.
#[derive(PartialEq, Eq)]
pub struct Snapshot(BTreeMap<OsString, Vec<u8>>);

impl Snapshot {
    pub fn of(dir: impl AsRef<Path>) -> Snapshot {
        let files = fs::read_dir(dir).unwrap().map(|entry| {
            let entry = entry.unwrap();
            // Windows refuses to read a locked file, even an empty one.
            let is_empty = entry.metadata().unwrap().len() == 0;
            (entry.file_name(), if is_empty { Vec::new() } else { fs::read(entry.path()).unwrap() })
        });
        Snapshot(files.collect())
    }

    #[track_caller]
    pub fn assert_unchanged(&self, dir: impl AsRef<Path>) {
        let now = Snapshot::of(dir);
        let names = self.0.keys().chain(now.0.keys());
        let changed: Vec<_> = names.filter(|&name| self.0.get(name) != now.0.get(name)).collect();
        assert!(changed.is_empty(), "these files changed: {changed:?}");
    }
}

pub fn is_segment(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "wal")
}

pub fn segment_count(dir: impl AsRef<Path>) -> usize {
    fs::read_dir(dir).unwrap().filter(|entry| is_segment(&entry.as_ref().unwrap().path())).count()
}

/// A test's random seed: `PAGEWAL_SEED` if that is set. It is printed if the test panics.
pub struct Seed(pub u64);

impl Seed {
    #[allow(clippy::new_without_default, reason = "it is random")]
    pub fn new() -> Seed {
        let given = env::var("PAGEWAL_SEED").ok();
        Seed(given.map_or_else(|| fastrand::u64(..), |text| text.parse().expect("a decimal seed")))
    }
}

impl Drop for Seed {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("replay with PAGEWAL_SEED={}", self.0);
        }
    }
}

/// As `cp -a`, which writes into the files that are there.
pub fn copy_dir(from: impl AsRef<Path>, to: impl AsRef<Path>) {
    fs::create_dir_all(&to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        match (entry.path(), to.as_ref().join(entry.file_name())) {
            (from, to) if from.is_dir() => copy_dir(from, to),
            (from, to) => _ = fs::copy(from, to).unwrap(),
        }
    }
}
