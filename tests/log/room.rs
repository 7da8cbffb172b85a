//! The reserve, and what a log says of its space.

use pagewal::{ErrorKind, Wal};

use crate::support::*;

const FILE: u64 = (PAGE + SEGMENT) as u64;

fn fill(wal: &Wal, uses_reserve: bool) -> u64 {
    let (mut batch, before) = (batch_of([[7; 100]]), wal.end_lsn());
    if uses_reserve {
        batch.use_reserve();
    }
    let refused = std::iter::repeat_with(|| wal.append_batch(&mut batch)).find(Result::is_err);
    assert_fails(refused.unwrap(), ErrorKind::Full, &["max_size"]);
    wal.bytes_between(before, wal.end_lsn())
}

#[test]
fn only_a_batch_that_asks_gets_the_reserve() {
    let dir = temp_dir();
    let wal = small().max_size(4 * FILE).reserve(80_000).open(&dir).unwrap();
    let free = wal.usage().free_bytes.unwrap();
    assert_eq!(free, 4 * SEGMENT as u64 - 80_000);
    assert_eq!(fill(&wal, false), free / 124 * 124);
    assert_fails(wal.append(&[7; 100]), ErrorKind::Full, &[]);
    assert_fails(wal.switch_segment(), ErrorKind::Full, &[]);
    assert!((80_000 - 124..80_000 + 124).contains(&fill(&wal, true)));
    assert_eq!(wal.usage().free_bytes, Some(0));
    wal.checkpoint(wal.end_lsn()).unwrap();
    assert!(fill(&wal, false) > SEGMENT as u64);
}

#[test]
fn the_reserve_is_there_when_the_disk_fills() {
    let disk = pagewal::sim::SimDisk::new(0);
    let wal = small().vfs(disk.clone()).reserve(3 * SEGMENT as u64).open("log").unwrap();
    wal.commit(b"first").unwrap();
    disk.set_capacity(disk.used());
    while wal.append(&[7; 1000]).is_ok() {}
    let mut batch = batch_of([vec![7; 3 * SEGMENT - HEADER]]);
    assert_fails(wal.append_batch(&mut batch), ErrorKind::Full, &[]);
    batch.use_reserve();
    wal.flush(wal.append_batch(&mut batch).unwrap().lsn).unwrap();
}

#[test]
fn a_reserve_that_cannot_be_kept_is_refused() {
    let (dir, limited) = (temp_dir(), || small().max_size(4 * FILE));
    assert_fails(
        small().reserve(u64::MAX).open(&dir),
        ErrorKind::InvalidOptions,
        &["reserve", "64 GiB"],
    );
    assert_fails(
        limited().reserve(3 * SEGMENT as u64).open(&dir),
        ErrorKind::InvalidOptions,
        &["reserve"],
    );
    let wal = limited().reserve(2 * SEGMENT as u64).open(&dir).unwrap();
    assert_fails(wal.append(&[7; 2 * SEGMENT]), ErrorKind::TooLarge, &["max_size"]);
}

#[test]
fn usage_adds_up_to_the_files() {
    let (dir, wal) = new_log();
    let on_disk = || {
        dir.path()
            .read_dir()
            .unwrap()
            .filter_map(|file| file.ok()?.metadata().ok())
            .map(|it| it.len())
            .sum()
    };
    let first = wal.first_lsn();
    wal.create_slot("replica", first).unwrap();
    let [old, new] = [5, 1].map(|segments| wal.commit(&vec![7; segments * SEGMENT]).unwrap());
    wal.checkpoint(old.end).unwrap();
    eventually("all files are counted", || wal.usage().disk_bytes == on_disk());
    let usage = wal.usage();
    assert_eq!((usage.to_replay_bytes, usage.free_bytes), ((SEGMENT + HEADER) as u64, None));
    assert_eq!(
        usage.held_bytes,
        [("replica".to_owned(), wal.bytes_between(first, new.lsn))].into()
    );
    assert_eq!(usage.disk_bytes - usage.spare_bytes, 68 * KIB as u64 + 7 * FILE);
    assert_eq!(wal.bytes_between(new.lsn, first), 0);

    wal.remove_slot("replica").unwrap();
    eventually("five files are spare", || {
        let usage = wal.usage();
        usage.disk_bytes == on_disk()
            && usage.disk_bytes - usage.spare_bytes == 68 * KIB as u64 + 2 * FILE
    });
}
