//! Logs and their copies on a simulated disk, and ways to harm them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use pagewal::offline::{self, Repair};
use pagewal::sim::SimDisk;
use pagewal::vfs::{Dir, Vfs};
use pagewal::{History, Lsn, Options, Wal, inspect};
use testkit::fixtures::segment_path;
use testkit::support::*;

pub const LOG: &str = "/log";
pub const BACKUP: &str = "/backup";
pub const ARCHIVE: &str = "/archive";
/// A copy of the log's directory, as a mirror's half is.
pub const TWIN: &str = "/twin";
pub const NEW: &str = "/new";

pub struct Rig {
    pub disk: SimDisk,
}

/// The file that holds `lsn`, and its offset there.
pub fn place(dir: &str, lsn: Lsn) -> (PathBuf, usize) {
    let lsn = u64::from(lsn) as usize;
    (segment_path(dir, (lsn / SEGMENT) as u64), PAGE + lsn % SEGMENT)
}

pub fn segment_start(number: u64) -> Lsn {
    Lsn::from(number * SEGMENT as u64)
}

/// Commits records of `len` bytes, one for each seed, and gives them.
pub fn commit(wal: &Wal, seeds: Range<u64>, len: usize) -> Vec<Entry> {
    let mut reader = wal.read_from(wal.end_lsn()).unwrap();
    seeds.for_each(|seed| _ = wal.commit(&payload(seed, len)).unwrap());
    entries(&mut reader)
}

impl Rig {
    pub fn new(seed: u64) -> Rig {
        Rig { disk: SimDisk::new(seed) }
    }

    /// A closed log of 40 records, which reach into the fourth segment, and its twin.
    pub fn filled(seed: u64) -> (Rig, Vec<Entry>) {
        let rig = Rig::new(seed);
        let records = commit(&rig.open(LOG), 0..40, 5000);
        rig.copy(LOG, TWIN);
        (rig, records)
    }

    pub fn dir(&self, path: &str) -> Dir {
        Dir::on(self.disk.clone(), path)
    }

    pub fn options(&self) -> Options {
        small().vfs(self.disk.clone())
    }

    pub fn open(&self, dir: &str) -> Wal {
        self.options().open(dir).unwrap()
    }

    /// Ends the log's process, and leaves the disk as it is.
    pub fn crash<T>(&self, log: T) {
        self.disk.kill();
        drop(log);
        self.disk.restart();
    }

    /// Archives the segments that are finished.
    pub fn archive(&self, wal: &Wal, to: &str) {
        let mut finished = wal.finished_segments(wal.first_lsn()).unwrap();
        while let Some(segment) = finished.next_segment().unwrap() {
            segment.copy_to(to).unwrap();
        }
    }

    /// Each file in `dir` that can be read, by name.
    pub fn files(&self, dir: &str) -> BTreeMap<String, Vec<u8>> {
        let names = self.disk.list(dir.as_ref()).unwrap().into_iter();
        let read =
            |name: String| Some((name.clone(), self.disk.read_file(format!("{dir}/{name}")).ok()?));
        names.filter_map(|name| read(name.into_string().unwrap())).collect()
    }

    /// Replaces `to` with a copy of `from`, as `cp -a` makes it.
    pub fn copy(&self, from: &str, to: &str) {
        let _ = self.disk.delete_path(to);
        self.disk.create_dir(to.as_ref()).and_then(|()| self.disk.sync_dir("/".as_ref())).unwrap();
        for (name, bytes) in self.files(from) {
            self.disk.write_file(format!("{to}/{name}"), &bytes).unwrap();
        }
    }

    pub fn edit(&self, path: impl Into<PathBuf>, change: impl FnOnce(&mut Vec<u8>)) {
        let path = path.into();
        let mut bytes = self.disk.read_file(&path).unwrap();
        change(&mut bytes);
        self.disk.write_file(path, &bytes).unwrap();
    }

    pub fn flip(&self, dir: &str, lsn: Lsn) {
        let (path, offset) = place(dir, lsn);
        self.edit(path, |bytes| bytes[offset] ^= 4);
    }

    /// Overwrites `range` with zeros.
    pub fn wipe(&self, dir: &str, range: Range<Lsn>) {
        let mut from = range.start;
        while from < range.end {
            let (path, offset) = place(dir, from);
            let len = (u64::from(range.end) - u64::from(from)) as usize;
            let len = len.min(PAGE + SEGMENT - offset);
            self.edit(path, |bytes| bytes[offset..][..len].fill(0));
            from = shifted(from, len as i64);
        }
    }

    pub fn remove_segment(&self, dir: &str, number: u64) {
        self.disk.delete_path(segment_path(dir, number)).unwrap();
    }

    pub fn remove_control(&self, dir: &str) {
        self.disk.delete_path(format!("{dir}/control")).unwrap();
    }

    pub fn history(&self, dir: &str) -> History {
        inspect::open(self.dir(dir)).unwrap().history()
    }

    pub fn repair(&self, sources: &[&str]) -> pagewal::Result<Repair> {
        offline::repair(self.dir(LOG))?.with_sources(sources.iter().map(|it| self.dir(it)))
    }

    pub fn rebuild(&self, sources: &[&str]) -> pagewal::Result<Repair> {
        offline::rebuild_control(self.dir(LOG))?.with_sources(sources.iter().map(|it| self.dir(it)))
    }

    pub fn join(&self, base: &str, others: &[&str]) -> pagewal::Result<offline::Join> {
        offline::join(self.dir(base), others.iter().map(|it| self.dir(it)))
    }

    /// All that the log in `dir` keeps, having checked that it is whole, opens and takes more.
    #[track_caller]
    pub fn contents_with(&self, options: Options, dir: &str) -> Vec<Entry> {
        inspect::verify(self.dir(dir)).unwrap();
        let wal = options.create(false).open(dir).unwrap();
        let found = entries(&mut wal.read_from(wal.first_lsn()).unwrap());
        wal.commit(&payload(0, SEGMENT)).unwrap();
        drop(wal);
        assert_eq!(inspect::verify(self.dir(dir)).unwrap().records, found.len() as u64 + 1);
        found
    }

    #[track_caller]
    pub fn contents(&self, dir: &str) -> Vec<Entry> {
        self.contents_with(self.options(), dir)
    }
}

/// Each range that a plan takes, with its source.
pub fn taken(taken: impl Iterator<Item = offline::Taken>) -> Vec<(Range<Lsn>, String)> {
    taken.map(|it| (it.range, it.source.to_str().unwrap().replace('\\', "/"))).collect()
}

/// Checks that exactly these sources are passed over, each for a cause that has the words given.
#[track_caller]
pub fn assert_passes_over(causes: Vec<pagewal::Error>, expected: &[(&str, &str)]) {
    assert_eq!(causes.len(), expected.len(), "{causes:?}");
    for (cause, (source, words)) in causes.into_iter().zip(expected) {
        assert_eq!(cause.path(), Some(source.as_ref()));
        assert_fails(Err::<(), _>(cause), pagewal::ErrorKind::Diverged, &[words]);
    }
}
