//! Streams, through the public API. Their crashes are in the simulation.

mod changes;
mod cuts;
mod following;
mod golden;
mod space;
mod threads;

use std::ops::Range;

use pagewal::streams::{Change, Entries, Streams};
use pagewal::{Appended, Result};
use tempfile::TempDir;
use testkit::support::{self, *};

fn new_streams() -> (TempDir, Streams) {
    let dir = temp_dir();
    let streams = small().open_streams(&dir).unwrap();
    (dir, streams)
}

fn change(build: impl FnOnce(&mut Change)) -> Change {
    let mut change = Change::new();
    build(&mut change);
    change
}

fn commit(streams: &Streams, build: impl FnOnce(&mut Change)) -> Result<Appended> {
    streams.commit(&mut change(build))
}

/// The entry that [`push`] gives a stream at an index.
fn entry(id: u64, index: u64, len: usize) -> Vec<u8> {
    payload(id << 32 ^ index, len)
}

fn push(streams: &Streams, id: u64, indices: Range<u64>, len: usize) -> Result<Appended> {
    streams.append(&mut change(|it| {
        indices.for_each(|index| it.push(id, index, &entry(id, index, len)))
    }))
}

fn read(streams: &Streams, id: u64, range: Range<u64>) -> Result<Vec<Vec<u8>>> {
    let mut entries = Entries::new();
    streams.read(id, range, usize::MAX, &mut entries)?;
    Ok(entries.iter().map(|(_, entry)| entry.to_vec()).collect())
}

#[track_caller]
fn assert_holds(streams: &Streams, id: u64, indices: Range<u64>, len: usize) {
    assert_eq!(streams.range(id), Some(indices.clone()), "stream {id}");
    let found = read(streams, id, indices.clone()).unwrap();
    assert!(
        found.into_iter().eq(indices.map(|index| entry(id, index, len))),
        "stream {id} differs"
    );
}

/// Sends about so many segments through the stream `id`, which keeps only its last entry.
fn churn(streams: &Streams, id: u64, segments: u64) {
    let next = streams.range(id).map_or(0, |range| range.end);
    for index in next..next + 16 * segments {
        let mut change = change(|it| it.push(id, index, &entry(id, index, 4 * KIB)));
        change.trim(id, index);
        streams.append(&mut change).unwrap();
    }
}
