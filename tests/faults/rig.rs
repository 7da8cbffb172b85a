//! A log on a simulated disk, and the means to crash it, watch it and damage its files.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pagewal::sim::{Call, Fault, Op, SimDisk};
use pagewal::sync::Method;
use pagewal::vfs::{Dir, Vfs};
use pagewal::{Error, ErrorKind, Lsn, Options, Reader, SyncMethod, Wal};

use crate::support::{Entry, HEADER, PAGE, SEGMENT, assert_fails, is_segment, payload, small};

pub const DIR: &str = "/log";
pub const CONTROL: &str = "control";
pub const SECTOR: usize = 512;
pub const BLOCK: usize = 4096;
pub const FILE_SIZE: usize = PAGE + SEGMENT;

pub type Files = BTreeMap<String, Vec<u8>>;
pub type Filter = fn(&Call<'_>) -> bool;

/// The position `bytes` into a log.
pub fn at(bytes: usize) -> Lsn {
    Lsn::from((SEGMENT + bytes) as u64)
}

/// The inverse of [`at`].
pub fn bytes_to(lsn: Lsn) -> usize {
    u64::from(lsn) as usize - SEGMENT
}

pub fn segment(number: usize) -> String {
    format!("{number:016x}.wal")
}

pub fn path(name: &str) -> PathBuf {
    Path::new(DIR).join(name)
}

/// The file and the offset of the byte at `lsn`.
pub fn place(lsn: Lsn) -> (String, usize) {
    let lsn = u64::from(lsn) as usize;
    (segment(lsn / SEGMENT), PAGE + lsn % SEGMENT)
}

pub fn durable_methods() -> impl Iterator<Item = Method> {
    Method::available().iter().copied().filter(|method| method.guarantee().is_durable())
}

/// Appends a record that takes `size` bytes with its header, and is like no other.
pub fn try_append(wal: &Wal, size: usize) -> pagewal::Result<Entry> {
    let data = payload(u64::from(wal.end_lsn()) << 16 ^ size as u64, size - HEADER);
    let appended = wal.append(&data)?;
    Ok(Entry { lsn: appended.lsn, end: appended.end, ends_batch: true, data })
}

#[track_caller]
pub fn append(wal: &Wal, size: usize) -> Entry {
    try_append(wal, size).unwrap()
}

#[track_caller]
pub fn commit(wal: &Wal, size: usize) -> Entry {
    let entry = append(wal, size);
    wal.flush_all().unwrap();
    entry
}

pub fn commit_many(wal: &Wal, count: usize, size: usize) -> Vec<Entry> {
    (0..count).map(|_| commit(wal, size)).collect()
}

/// The records up to the end or the first error.
pub fn drain(reader: &mut Reader) -> (Vec<Entry>, pagewal::Result<()>) {
    let mut found = Vec::new();
    loop {
        match reader.next_record() {
            Ok(Some(record)) => {
                let (lsn, end, ends_batch) = (record.lsn(), record.end(), record.ends_batch());
                found.push(Entry { lsn, end, ends_batch, data: record.data().to_vec() });
            }
            end => return (found, end.map(drop)),
        }
    }
}

#[track_caller]
pub fn replayed(wal: &Wal) -> Vec<Entry> {
    crate::support::entries(&mut wal.replay().unwrap())
}

/// The end that recovery found, and the bytes and records that it dropped.
pub fn verdict(wal: &Wal) -> (Lsn, usize, usize) {
    let recovery = wal.recovery();
    (recovery.end, recovery.dropped_bytes as usize, recovery.dropped_records as usize)
}

#[track_caller]
pub fn assert_names(error: &Error, name: &str, offset: Option<usize>, lsn: Option<Lsn>) {
    let expected = (Some(&*path(name)), offset.map(|offset| offset as u64), lsn);
    assert_eq!((error.path(), error.offset(), error.lsn()), expected, "{error}");
}

/// Checks for an error about the record at `lsn`.
#[track_caller]
pub fn assert_at(result: pagewal::Result<impl Debug>, kind: ErrorKind, lsn: Lsn, words: &str) {
    let (name, offset) = place(lsn);
    assert_names(&assert_fails(result, kind, &[words]), &name, Some(offset), Some(lsn));
}

/// Checks for an error about a segment as a whole.
#[track_caller]
pub fn assert_in(result: pagewal::Result<impl Debug>, kind: ErrorKind, number: usize, words: &str) {
    let start = Lsn::from((number * SEGMENT) as u64);
    assert_names(&assert_fails(result, kind, &[words]), &segment(number), Some(0), Some(start));
}

pub fn is_read(call: &Call<'_>) -> bool {
    matches!(call.op, Op::Read { .. })
}

pub fn is_segment_write(call: &Call<'_>) -> bool {
    matches!(call.op, Op::Write { .. }) && is_segment(call.path)
}

pub fn is_segment_sync(call: &Call<'_>) -> bool {
    matches!(call.op, Op::Sync(_)) && is_segment(call.path)
}

/// Calls, each with the name of its file.
#[derive(Clone, Default)]
pub struct Trace(Arc<Mutex<Vec<(String, Op)>>>);

impl Trace {
    pub fn take(&self) -> Vec<(String, Op)> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

/// A fault that waits for its call.
pub struct Trap {
    nth: usize,
    count: Arc<AtomicUsize>,
}

impl Trap {
    pub fn has_struck(&self) -> bool {
        self.count.load(SeqCst) > self.nth
    }
}

#[derive(Clone)]
pub struct Rig {
    pub disk: SimDisk,
    pub options: Options,
}

impl Rig {
    /// Background work runs only while a call waits for it, and in [`idle`](Self::idle).
    pub fn new() -> Rig {
        Rig::seeded(0)
    }

    pub fn seeded(seed: u64) -> Rig {
        Rig::on(SimDisk::new(seed))
    }

    pub fn on(disk: SimDisk) -> Rig {
        disk.set_overlap(0.0);
        Rig { options: small().vfs(disk.clone()), disk }
    }

    pub fn holding(files: &Files) -> Rig {
        Rig::new().given(files)
    }

    /// Creates the log's directory, with these files in it.
    pub fn given(self, files: &Files) -> Rig {
        self.disk.create_dir(DIR.as_ref()).unwrap();
        self.disk.sync_dir("/".as_ref()).unwrap();
        files.iter().for_each(|(name, content)| self.write(name, content));
        self
    }

    /// The same disk with other options.
    pub fn with(&self, change: impl FnOnce(Options) -> Options) -> Rig {
        Rig { disk: self.disk.clone(), options: change(self.options.clone()) }
    }

    pub fn dir(&self, path: &str) -> Dir {
        Dir::on(self.disk.clone(), path)
    }

    pub fn try_open(&self) -> pagewal::Result<Wal> {
        self.options.open(DIR)
    }

    #[track_caller]
    pub fn open(&self) -> Wal {
        self.try_open().unwrap()
    }

    /// Checks that opening fails, and changes nothing.
    #[track_caller]
    pub fn refusal(&self) -> pagewal::Result<Wal> {
        let before = self.files();
        let result = self.try_open();
        assert!(result.is_err(), "the log opened: {:?}", result.unwrap().recovery());
        assert!(before == self.files(), "a refused open changed a file");
        result
    }

    /// The records up to the end or the first error, be that from opening or from reading.
    pub fn contents(&self) -> (Vec<Entry>, pagewal::Result<()>) {
        match self.try_open() {
            Ok(wal) => drain(&mut wal.replay().unwrap()),
            Err(error) => (Vec::new(), Err(error)),
        }
    }

    pub fn idle(&self) {
        self.disk.advance(Duration::from_secs(1));
    }

    pub fn kill(&self, wal: Wal) {
        self.disk.kill();
        drop(wal);
        self.disk.restart();
    }

    /// Cuts the power, and loses all that is unsynced.
    pub fn cut(&self, wal: Wal) {
        self.cut_keeping(wal, |_| false);
    }

    /// Cuts the power, and keeps the unsynced sectors that `keep` picks by their place in a segment.
    pub fn cut_keeping(&self, wal: Wal, keep: impl Fn(usize) -> bool) {
        let in_stream = |offset: u64| (offset as usize).checked_sub(PAGE);
        self.disk.power_cut_keeping(|_, offset| offset.and_then(in_stream).is_some_and(&keep));
        drop(wal);
        self.disk.restart();
    }

    pub fn trace(&self) -> Trace {
        let trace = Trace::default();
        let calls = trace.0.clone();
        self.disk.on_call(move |call| {
            let name = call.path.file_name().unwrap_or_default().to_string_lossy();
            calls.lock().unwrap().push((name.into_owned(), call.op));
            None
        });
        trace
    }

    /// Gives `fault` to the call of index `nth` among those that `picks`.
    pub fn fail_nth(&self, nth: usize, fault: Fault, picks: Filter) -> Trap {
        let count = Arc::new(AtomicUsize::new(0));
        let trap = Trap { nth, count: count.clone() };
        self.disk.on_call(move |call| {
            (picks(call) && count.fetch_add(1, SeqCst) == nth).then_some(fault)
        });
        trap
    }

    pub fn heal(&self) {
        self.disk.on_call(|_| None);
    }

    pub fn names(&self) -> Vec<String> {
        let names = self.disk.list(DIR.as_ref()).unwrap();
        names.into_iter().map(|name| name.into_string().unwrap()).collect()
    }

    pub fn segments(&self) -> Vec<usize> {
        let number = |name: &String| usize::from_str_radix(name.strip_suffix(".wal")?, 16).ok();
        self.names().iter().filter_map(number).collect()
    }

    pub fn files(&self) -> Files {
        self.files_in(DIR.as_ref())
    }

    /// All but the lock file.
    pub fn files_in(&self, dir: &Path) -> Files {
        let names = self.disk.list(dir).unwrap().into_iter().filter(|name| name != "lock");
        let read = |name: &_| self.disk.read_file(dir.join(name)).unwrap();
        names.map(|name| (name.to_string_lossy().into_owned(), read(&name))).collect()
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        self.disk.read_file(path(name)).unwrap()
    }

    pub fn write(&self, name: &str, content: &[u8]) {
        self.disk.write_file(path(name), content).unwrap();
    }

    pub fn edit(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let mut content = self.read(name);
        change(&mut content);
        self.write(name, &content);
    }

    pub fn remove(&self, name: &str) {
        self.disk.remove(&path(name)).unwrap();
        self.disk.sync_dir(DIR.as_ref()).unwrap();
    }

    /// Overwrites the stream from `lsn`.
    pub fn put(&self, lsn: Lsn, bytes: &[u8]) {
        let (name, offset) = place(lsn);
        let (here, rest) = bytes.split_at(bytes.len().min(FILE_SIZE - offset));
        self.edit(&name, |file| file[offset..][..here.len()].copy_from_slice(here));
        if !rest.is_empty() {
            self.put(at(bytes_to(lsn) + here.len()), rest);
        }
    }

    /// Flips a bit in a record's last byte.
    pub fn spoil(&self, entry: &Entry) {
        let (name, offset) = place(at(bytes_to(entry.end) - 1));
        self.edit(&name, |file| file[offset] ^= 1);
    }
}
