//! Logs of streams whose records say anything: a real log's records are edited, and written anew by a
//! plain log, so that every checksum passes. Its control file then gets the bit of streams.

use std::sync::LazyLock;
use std::time::Duration;

use arbitrary::{Result, Unstructured};
use pagewal::sim::SimDisk;
use pagewal::streams::{Change, Entries, Streams};
use pagewal::vfs::Dir;
use pagewal::{Batch, ErrorKind, Lsn, inspect};

use crate::image::DIR;
use crate::sample::options;

/// Records, each with whether it ends its batch.
type Records = Vec<(Vec<u8>, bool)>;

/// Steps of each kind before a save, copies, and steps after it.
static SAMPLE: LazyLock<Records> = LazyLock::new(|| {
    let disk = SimDisk::new(0);
    let streams = options(&disk, false).open_streams(DIR).unwrap();
    let first = streams.first_lsn();
    streams.create_slot("all", first).unwrap();
    for turn in 0..10 {
        let mut change = Change::new();
        change.push(1, turn, b"entry");
        change.put(turn % 3, b"key", b"value");
        change.delete(0, b"key");
        change.cut(2, 0);
        change.push(2, turn, &[7; 30_000]);
        change.trim(3, turn);
        change.remove(4);
        streams.commit(&mut change).unwrap();
        disk.advance(Duration::from_secs(2));
    }
    let mut reader = inspect::open(Dir::on(disk, DIR)).unwrap().read_from(first).unwrap();
    let next = || reader.next_record().unwrap().map(|it| (it.data().to_vec(), it.ends_batch()));
    let records = Vec::from_iter(std::iter::from_fn(next));
    assert!(records.iter().any(|(record, _)| record[0] == 9), "it has no saved locations");
    records
});

pub fn run(input: &[u8]) {
    let (mut input, mut records) = (Unstructured::new(input), SAMPLE.clone());
    let Ok((checkpoint, hint)) = input.arbitrary::<(u8, u8)>() else { return };
    while !input.is_empty() && edit(&mut input, &mut records).is_ok() {}
    let disk = write(&records, checkpoint.into(), hint.into());

    let log = inspect::open(Dir::on(disk.clone(), DIR)).unwrap();
    let is_sound = allowing_damage(log.streams().and_then(|view| view.verify())).is_some();
    allowing_damage(log.stream_losses(log.last_checkpoint().lsn));
    let open = || options(&disk, false).open_streams(DIR);
    let Some(streams) = allowing_damage(open()) else { return assert!(!is_sound) };
    let before = read_all(&streams);
    assert!(
        !is_sound || before.iter().all(|(.., entries)| entries.is_some()),
        "verify missed damage"
    );

    // Has it copy and save what it was given.
    let mut change = Change::new();
    change.push(u64::MAX, 0, &[7; 60_000]);
    change.remove(u64::MAX);
    for _ in 0..8 {
        if streams.append(&mut change).is_err_and(|error| error.kind() == ErrorKind::InvalidIndex) {
            return;
        }
        disk.advance(Duration::from_secs(2));
    }
    drop(streams);
    if let Some(streams) = allowing_damage(open()).filter(|_| is_sound) {
        let before = before.into_iter().filter(|(id, ..)| *id != u64::MAX);
        assert!(before.eq(read_all(&streams)), "reclaiming has changed the streams");
    }
}

fn edit(input: &mut Unstructured<'_>, records: &mut Records) -> Result<()> {
    let place = input.choose_index(records.len())?;
    let (record, ends_batch) = &mut records[place];
    let at = input.int_in_range(0..=record.len().min(60))?;
    match input.int_in_range(0..=6)? {
        0 | 1 if at < record.len() => record[at] = input.arbitrary()?,
        2 => _ = record.splice(at..at, input.arbitrary::<&[u8]>()?.iter().copied()),
        3 => record.truncate(at),
        4 => *ends_batch ^= true,
        5 => _ = records.remove(place),
        _ => {
            let mut other = input.choose(records)?.clone();
            other.0.truncate(200);
            records.insert(place, other);
        }
    }
    Ok(())
}

/// The checkpoint and the hint are given as numbers of batches.
fn write(records: &Records, checkpoint: usize, hint: usize) -> SimDisk {
    let disk = SimDisk::new(0);
    let wal = options(&disk, false).open(DIR).unwrap();
    let (mut batch, mut ends) = (Batch::new(), vec![wal.end_lsn()]);
    for (record, ends_batch) in records {
        batch.push(record);
        if *ends_batch {
            ends.push(wal.append_batch(&mut batch).unwrap().end);
            batch.clear();
        }
    }
    let [checkpoint, hint]: [Lsn; 2] = [checkpoint, hint].map(|batch| ends[batch % ends.len()]);
    wal.checkpoint_with(checkpoint, &u64::from(hint).to_le_bytes()).unwrap();
    drop(wal);

    let path = format!("{DIR}/control");
    let mut control = disk.read_file(&path).unwrap();
    for copy in control.chunks_mut(64 << 10) {
        (copy[12], copy[2800]) = (2, 1 | 1 << 5);
        let checksum = crc_fast::crc32_iscsi(&copy[12..4096]);
        copy[8..12].copy_from_slice(&checksum.to_le_bytes());
    }
    disk.write_file(&path, &control).unwrap();
    disk
}

#[track_caller]
fn allowing_damage<T>(result: pagewal::Result<T>) -> Option<T> {
    result.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::Damaged, "{error}")).ok()
}

/// A stream's id, first index, and entries unless they are damaged.
type Content = (u64, u64, Option<Vec<Vec<u8>>>);

fn read_all(streams: &Streams) -> Vec<Content> {
    let read = |id| {
        let (range, mut entries) = (streams.range(id).unwrap(), Entries::new());
        let read = allowing_damage(streams.read(id, range.clone(), usize::MAX, &mut entries));
        (id, range.start, read.map(|()| entries.iter().map(|(_, entry)| entry.to_vec()).collect()))
    };
    streams.ids().into_iter().map(read).collect()
}
