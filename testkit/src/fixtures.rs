//! Logs with known content, ways to harm them, and checks of their copies.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::{env, fs};

use pagewal::sim::SimDisk;
use pagewal::vfs::Vfs;
use pagewal::{Lsn, Wal};
use tempfile::TempDir;

use crate::support::*;

/// Commits ten batches of two records of 10 KiB, which reach into the fourth segment.
pub fn fill(wal: &Wal, seed: u64) -> Vec<Entry> {
    let mut reader = wal.read_from(wal.end_lsn()).unwrap();
    for index in 0..10 {
        let records = [0, 1].map(|half| payload(seed * 100 + index * 2 + half, 10 * KIB));
        wal.flush(wal.append_batch(&mut batch_of(records)).unwrap().lsn).unwrap();
    }
    entries(&mut reader)
}

/// A closed log that has been through [`fill`].
pub fn filled_log() -> (TempDir, Vec<Entry>) {
    let (dir, wal) = new_log();
    (dir, fill(&wal, 0))
}

/// Finishes the current segment, and archives all that the log keeps.
pub fn archive_of(wal: &Wal) -> TempDir {
    let (archive, mut finished) = (temp_dir(), wal.finished_segments(wal.first_lsn()).unwrap());
    wal.switch_segment().unwrap();
    while let Some(segment) = finished.next_segment().unwrap() {
        segment.copy_to(&archive).unwrap();
    }
    archive
}

/// What a crash would leave of an open log whose background work is done.
pub fn crashed_copy(dir: impl AsRef<Path>) -> TempDir {
    let copy = temp_dir();
    // First, so that every segment that it names is whole.
    fs::copy(dir.as_ref().join("control"), copy.path().join("control")).unwrap();
    for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        if is_segment(&entry.path()) {
            fs::copy(entry.path(), copy.path().join(entry.file_name())).unwrap();
        }
    }
    fs::write(copy.path().join("lock"), b"").unwrap();
    copy
}

/// Checks that the log in `dir` opens, holds exactly `expected`, and takes more.
#[track_caller]
pub fn assert_holds(dir: impl AsRef<Path>, expected: &[Entry]) {
    let wal = small().create(false).open(&dir).unwrap();
    assert_eq!(entries(&mut wal.read_from(wal.first_lsn()).unwrap()), expected);
    wal.commit(&payload(0, SEGMENT)).unwrap();
    drop(wal);
    assert_eq!(pagewal::inspect::verify(&dir).unwrap().records, expected.len() as u64 + 1);
}

pub fn golden(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("tests").join("golden").join(name)
}

pub fn copy_golden(name: &str) -> TempDir {
    let dir = temp_dir();
    copy_dir(golden(name), &dir);
    dir
}

/// Unless it is there already, stores the directory that `write` makes and names as a golden log, or in
/// `PAGEWAL_GOLDEN_DIR`.
pub fn write_golden(name: &str, seed: u64, write: impl FnOnce(&SimDisk) -> &'static str) {
    let to =
        env::var_os("PAGEWAL_GOLDEN_DIR").map_or(golden(name), |root| Path::new(&root).join(name));
    if to.exists() {
        return;
    }
    let disk = SimDisk::new(seed);
    let from = Path::new(write(&disk));
    fs::create_dir_all(&to).unwrap();
    for name in disk.list(from).unwrap().into_iter().filter(|name| name != "lock") {
        fs::write(to.join(&name), disk.read_file(from.join(&name)).unwrap()).unwrap();
    }
    assert!(pagewal::inspect::verify(&to).unwrap().records > 0);
}

pub fn segment_path(dir: impl AsRef<Path>, number: u64) -> PathBuf {
    dir.as_ref().join(format!("{number:016x}.wal"))
}

pub fn flip(path: impl AsRef<Path>, offset: usize) {
    let mut bytes = fs::read(&path).unwrap();
    bytes[offset] ^= 1;
    fs::write(path, bytes).unwrap();
}

/// Flips a bit of the log, and gives the file that holds it.
pub fn flip_at(dir: impl AsRef<Path>, lsn: Lsn) -> PathBuf {
    let path = segment_path(dir, u64::from(lsn) / SEGMENT as u64);
    flip(&path, PAGE + u64::from(lsn) as usize % SEGMENT);
    path
}

fn numbered(number: u64) -> Vec<u8> {
    [&number.to_le_bytes()[..], &payload(number, number as usize * 7919 % (24 * KIB))].concat()
}

/// Checks that these are records of [`under_load`], with no gap.
#[track_caller]
pub fn assert_consecutive(entries: &[Entry]) {
    let first = entries.first().map(|entry| u64::from_le_bytes(*entry.data.first_chunk().unwrap()));
    for (number, entry) in (first.unwrap_or(0)..).zip(entries) {
        assert!(entry.data == numbered(number), "not record {number}: {entry:?}");
    }
}

/// Runs `work` again and again beside commits and checkpoints, until 30 segments have been reused.
pub fn under_load(wal: &Wal, mut work: impl FnMut() + Send) {
    let enough = AtomicBool::new(false);
    thread::scope(|scope| {
        let worker = scope.spawn(|| {
            (0..5).for_each(|_| work());
            while !enough.load(SeqCst) {
                work();
            }
        });
        let mut lsns = Vec::new();
        while !worker.is_finished() {
            let committed = wal.commit(&numbered(lsns.len() as u64)).and_then(|appended| {
                lsns.push(appended.lsn);
                if lsns.len() % 5 == 0 { wal.checkpoint(lsns[lsns.len() - 5]) } else { Ok(()) }
            });
            enough.store(committed.is_err() || wal.stats().segments_recycled >= 30, SeqCst);
            committed.unwrap();
        }
    });
}
