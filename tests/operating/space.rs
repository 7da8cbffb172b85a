//! Knowing when to checkpoint, and getting space back.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;
use std::{fs, thread};

use pagewal::sim::Op;
use pagewal::vfs::Dir;
use pagewal::{ErrorKind, Health, Options, Wal, inspect};
use testkit::gate::Task;

use crate::simulated;
use crate::support::*;

const MIB: u64 = 1 << 20;
const FILE: u64 = (SEGMENT + PAGE) as u64;
const SECOND: Duration = Duration::from_secs(1);

fn fill_segments(wal: &Wal, count: usize) {
    (0..8 * count).for_each(|_| _ = wal.append(&[7; SEGMENT / 8 - HEADER]).unwrap());
}

#[test]
fn a_log_that_goes_quiet_after_a_burst_gives_its_space_back() {
    let dir = temp_dir();
    let on_disk = || -> u64 {
        let files = fs::read_dir(&dir).unwrap().filter_map(|file| file.ok()?.metadata().ok());
        files.map(|file| file.len()).sum()
    };
    let (wal, record) = (Wal::open(&dir).unwrap(), vec![7; MIB as usize]);
    (0..400).for_each(|_| _ = wal.append(&record).unwrap());
    wal.checkpoint(wal.end_lsn()).unwrap();
    let mut follower = inspect::open(&dir).unwrap().replay().unwrap();
    assert!(on_disk() > 128 * MIB);
    eventually("the space is back", || on_disk() < 50 * MIB && wal.usage().disk_bytes == on_disk());

    // Segments with the same names are made again.
    (0..50).for_each(|_| _ = wal.append(&record).unwrap());
    wal.flush_all().unwrap();
    for _ in 0..50 {
        while follower.next_record().unwrap().is_none() {
            assert!(follower.wait(60 * SECOND).unwrap());
        }
    }
    wal.close().unwrap();
    assert_eq!(inspect::verify(&dir).unwrap().records, 50);
}

#[test]
fn space_goes_after_half_a_minute_even_under_a_trickle_and_then_the_log_rests() {
    let (disk, options) = simulated(1);
    let wal = options.open("log").unwrap();
    fill_segments(&wal, 30);
    wal.checkpoint(wal.end_lsn()).unwrap();
    disk.advance(SECOND / 10);
    for second in 0..35 {
        assert!(second > 29 || wal.usage().spare_bytes > 8 * FILE, "{second}: {:?}", wal.usage());
        wal.commit(b"a heartbeat").unwrap();
        disk.advance(SECOND);
    }
    assert_eq!((wal.usage().spare_bytes, wal.usage().disk_bytes), (FILE, disk.used()));
    let calls = disk.calls();
    disk.advance(3600 * SECOND);
    assert_eq!(disk.calls(), calls);
    fill_segments(&wal, 10);
    assert_eq!(entries(&mut wal.flush_all().and_then(|()| wal.replay()).unwrap()).len(), 35 + 80);
}

#[test]
fn a_steady_load_gives_up_no_spare_however_rarely_it_checkpoints() {
    for seconds_a_segment in [1, 20, 100] {
        let (disk, options) = simulated(2);
        let wal = options.open("log").unwrap();
        let cycle = || {
            for _ in 0..6 * 64 {
                wal.commit(&[7; KIB - HEADER]).unwrap();
                disk.advance(SECOND * seconds_a_segment / 64);
            }
            wal.checkpoint(wal.end_lsn()).unwrap();
        };
        let removals = Arc::new(AtomicU64::new(0));
        let count = removals.clone();
        disk.on_call(move |call| {
            count.fetch_add(matches!(call.op, Op::Remove).into(), SeqCst);
            None
        });
        (0..5).for_each(|_| cycle());
        assert_eq!(removals.load(SeqCst), 0, "a segment in {seconds_a_segment} s");
        assert!(wal.stats().segments_recycled > 20);
    }
}

#[test]
fn a_lowered_limit_is_met_as_soon_as_a_checkpoint_allows() {
    let (disk, options) = simulated(3);
    let wal = options.open("log").unwrap();
    fill_segments(&wal, 20);
    disk.advance(SECOND);
    drop(wal);
    let wal = options.max_size(3 * FILE).open("log").unwrap();
    assert!(wal.usage().spare_bytes > 3 * FILE);
    wal.checkpoint(wal.end_lsn()).unwrap();
    disk.advance(SECOND);
    assert_eq!(inspect::open(Dir::on(disk.clone(), "log")).unwrap().segment_file_count(), 3);
    fill_segments(&wal, 3);
    assert_fails(wal.append(b"more"), ErrorKind::Full, &["max_size"]);
}

#[test]
fn the_wait_for_a_checkpoint_ends_with_enough_bytes_past_the_last_one() {
    let (_dir, wal) = new_log();
    assert!(wal.wait_checkpoint_due(0, Duration::ZERO).unwrap());
    let first = wal.commit(&[1; 1000 - HEADER]).unwrap();
    assert!(wal.wait_checkpoint_due(1000, Duration::MAX).unwrap());
    assert!(!wal.wait_checkpoint_due(1001, Duration::from_millis(5)).unwrap());
    assert!(!wal.wait_checkpoint_due(u64::MAX, Duration::ZERO).unwrap());

    let waiting = Task::pending(wal.wait_checkpoint_due_async(1500));
    wal.checkpoint(first.end).unwrap();
    wal.commit(&[1; 1000 - HEADER]).unwrap();
    thread::scope(|scope| {
        let blocked =
            scope.spawn(|| wal.wait_checkpoint_due(1500, Duration::MAX).map(|_| wal.usage()));
        // Nothing flushes this one.
        wal.append(&[1; 500 - HEADER]).unwrap();
        assert_eq!(blocked.join().unwrap().unwrap().to_replay_bytes, 1500);
    });
    waiting.finish().unwrap();

    let waiting = Task::pending(wal.wait_checkpoint_due_async(MIB));
    wal.close().unwrap();
    assert_fails(waiting.finish(), ErrorKind::Closed, &[]);
}

#[test]
fn a_full_log_calls_for_a_checkpoint_and_its_reserve_takes_the_record_that_this_needs() {
    let dir = temp_dir();
    let wal = small().max_size(4 * FILE).reserve(1000).open(&dir).unwrap();
    let waiting = Task::pending(wal.wait_checkpoint_due_async(u64::MAX));
    while wal.append(&[1; 100]).is_ok() {}
    waiting.finish().unwrap();
    assert!(matches!(wal.health(), Health::Healthy), "{}", wal.health());

    let mut batch = batch_of([[2; 900]]);
    assert_fails(wal.append_batch(&mut batch), ErrorKind::Full, &[]);
    batch.use_reserve();
    wal.checkpoint(wal.append_batch(&mut batch).unwrap().lsn).unwrap();
    assert!(!wal.wait_checkpoint_due(MIB, Duration::ZERO).unwrap());
    wal.commit(&[3; SEGMENT]).unwrap();
    assert_replays(&wal, &[&[2; 900][..], &[3; SEGMENT]]);
}

#[test]
fn appends_race_with_the_giving_back_of_their_segments() {
    // A lowered limit has segments given back at once, while appends of every size reach for them.
    let seed = Seed::new();
    for round in 0..20 {
        let disk = pagewal::sim::SimDisk::with_threads(seed.0);
        let options = Options::new().vfs(disk.clone()).segment_size(SEGMENT as u64);
        let wal = options.open("log").unwrap();
        fill_segments(&wal, 20);
        eventually("segments are prepared", || wal.usage().spare_bytes > 3 * FILE);
        drop(wal);
        let wal = options.max_size(3 * FILE).open("log").unwrap();
        let start = wal.end_lsn();
        let accepted = thread::scope(|scope| {
            scope.spawn(|| wal.checkpoint(start).unwrap());
            thread::sleep(Duration::from_micros(20 * round));
            (0..4).filter(|_| wal.append(&[7; SEGMENT + 1]).is_ok()).count()
        });
        wal.close().unwrap();
        assert_eq!(inspect::verify(Dir::on(disk, "log")).unwrap().records, accepted as u64);
    }
}
