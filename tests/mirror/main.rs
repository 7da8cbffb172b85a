//! A mirror on real files, as an engine and its operator meet it.

mod damage;
mod failing;
mod golden;
mod opening;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use pagewal::{HalfState, Lsn, Options, Wal};
use tempfile::TempDir;
use testkit::support::*;

/// Two directories, and the records that have been committed to them.
struct Halves {
    root: TempDir,
    dirs: [PathBuf; 2],
    records: Vec<Vec<u8>>,
}

impl Halves {
    fn new() -> Halves {
        let root = temp_dir();
        Halves { dirs: ["a", "b"].map(|name| root.path().join(name)), root, records: Vec::new() }
    }

    /// However busy the machine is, no half counts as slow.
    fn options(&self) -> Options {
        small().mirror(&self.dirs[1]).mirror_timeout(Duration::MAX)
    }

    fn open(&self) -> Wal {
        self.options().open(&self.dirs[0]).unwrap()
    }

    /// Gives where each record starts.
    fn commit(&mut self, wal: &Wal, count: usize) -> Vec<Lsn> {
        let mut commit = |_| {
            self.records.push(payload(self.records.len() as u64, 3000));
            wal.commit(self.records.last().unwrap()).unwrap().lsn
        };
        (0..count).map(&mut commit).collect()
    }

    /// A mirror that has been closed, with records in three segments.
    fn filled() -> (Halves, Vec<Lsn>) {
        let mut halves = Halves::new();
        let lsns = halves.commit(&halves.open(), 50);
        (halves, lsns)
    }

    #[track_caller]
    fn assert_each_is_whole(&self) {
        for dir in &self.dirs {
            assert_eq!(pagewal::inspect::verify(dir).unwrap().records, self.records.len() as u64);
            assert_reads(
                &mut pagewal::inspect::open(dir).unwrap().replay().unwrap(),
                &self.records,
            );
        }
    }

    fn segment(&self, side: usize, lsn: Lsn) -> PathBuf {
        self.dirs[side].join(format!("{:016x}.wal", u64::from(lsn) / SEGMENT as u64))
    }

    /// Flips a bit `after` bytes past `lsn`.
    fn flip(&self, side: usize, lsn: Lsn, after: i64) {
        let lsn = shifted(lsn, after);
        flip_in(&self.segment(side, lsn), PAGE as u64 + u64::from(lsn) % SEGMENT as u64);
    }
}

fn flip_in(path: &Path, offset: u64) {
    use std::io::{Read, Seek, SeekFrom, Write};
    let mut file = fs::File::options().read(true).write(true).open(path).unwrap();
    let mut byte = [0];
    file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(&mut byte)).unwrap();
    file.seek(SeekFrom::Start(offset)).and_then(|_| file.write_all(&[byte[0] ^ 4])).unwrap();
    file.sync_all().unwrap();
}

fn states(wal: &Wal) -> Vec<HalfState> {
    wal.halves().iter().map(|half| half.state).collect()
}

fn await_both(wal: &Wal) {
    eventually("both halves are in service", || states(wal) == [HalfState::InService; 2]);
}
