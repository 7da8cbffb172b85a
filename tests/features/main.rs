//! What format 2 adds, through the public API: compression, encryption, time stamps, and who can
//! read what a log leaves on the disk.

mod compression;
mod encryption;
mod files;
mod forge;
mod frames;
mod golden;
mod lies;
mod times;
mod upkeep;

use std::path::Path;

use pagewal::{Batch, Compression, Options, Wal};
use testkit::keys::keys;
use testkit::support::{self, *};

fn lz4() -> Options {
    small().compression(Compression::Lz4)
}

fn zstd() -> Options {
    small().compression(Compression::Zstd(1))
}

/// With these keys, of which the last is the current one.
fn sealed(ids: &[u32]) -> Options {
    small().encryption(keys(ids))
}

/// Commits one batch, and gives its records as a reader has to find them.
fn commit<T: AsRef<[u8]>>(wal: &Wal, records: impl IntoIterator<Item = T>) -> Vec<Entry> {
    let records = Vec::from_iter(records.into_iter().map(|record| record.as_ref().to_vec()));
    let mut batch: Batch = batch_of(&records);
    let appended = wal.append_batch(&mut batch).unwrap();
    wal.flush(appended.lsn).unwrap();
    let places = batch.lsns().zip(batch.lsns().skip(1).chain([appended.end]));
    let entry = |((lsn, end), data)| Entry { lsn, end, ends_batch: end == appended.end, data };
    places.zip(records).map(entry).collect()
}

fn kept(wal: &Wal) -> Vec<Entry> {
    entries(&mut wal.read_from(wal.first_lsn()).unwrap())
}

/// Whether any file in `dir` has these bytes.
fn holds(dir: impl AsRef<Path>, bytes: &[u8]) -> bool {
    let files = std::fs::read_dir(dir).unwrap().map(|file| file.unwrap().path());
    let mut contents = files.filter_map(|path| std::fs::read(path).ok());
    contents.any(|content| memchr::memmem::find(&content, bytes).is_some())
}
