//! Files that someone else has open. Windows is where that matters.

use std::fs;

use crate::support::*;

#[test]
fn segments_are_recycled_and_removed_while_a_reader_has_them_open() {
    let (dir, wal) = new_log();
    (0..20).for_each(|seed| _ = wal.commit(&payload(seed, SEGMENT)).unwrap());
    let paths = fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().path());
    let paths = Vec::from_iter(paths.filter(|path| is_segment(path)));
    let _held = Vec::from_iter(paths.iter().map(|path| fs::File::open(path).unwrap()));
    let mut reader = pagewal::inspect::open(&dir).unwrap().replay().unwrap();
    reader.next_record().unwrap().unwrap();

    for seed in 20..40 {
        wal.checkpoint(wal.end_lsn()).unwrap();
        wal.commit(&payload(seed, SEGMENT)).unwrap();
    }
    assert!(wal.stats().segments_recycled > 0);
    eventually("the old names are gone", || paths.iter().all(|path| !path.exists()));
    assert_replays(&wal, &[payload(39, SEGMENT)]);
}

#[test]
#[cfg(windows)] // Elsewhere an open file keeps nobody out.
fn a_scanner_that_holds_the_next_segment_for_a_moment_does_not_poison_the_log() {
    use std::os::windows::fs::OpenOptionsExt;
    use std::sync::mpsc;
    use std::{thread, time::Duration};

    // The log keeps the second segment open, so this leaves it a third that is prepared.
    let (dir, wal) = new_log();
    let start = wal.commit(&payload(0, 2 * SEGMENT)).unwrap().lsn;
    drop(wal);
    pagewal::offline::truncate(dir.path(), start).unwrap();
    let wal = small().open(&dir).unwrap();
    let next = dir.path().join("0000000000000003.wal");
    let scanner = fs::File::options().read(true).share_mode(0).open(next).unwrap();
    let (done, is_done) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(|| done.send(wal.commit(&payload(1, 2 * SEGMENT))));
        assert!(is_done.recv_timeout(Duration::from_millis(300)).is_err(), "it did not wait");
        drop(scanner);
        is_done.recv().unwrap().unwrap();
    });
    assert_replays(&wal, &[payload(1, 2 * SEGMENT)]);
}
