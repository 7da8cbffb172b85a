//! Time stamps, on the simulated disk's clock and once on the real one.

use std::time::{Duration, SystemTime};

use pagewal::sim::SimDisk;
use pagewal::vfs::Dir;
use pagewal::{ErrorKind, Options, inspect, offline};

use crate::sealed;
use crate::support::*;

const STEP: Duration = Duration::from_millis(100);
const HOUR: Duration = Duration::from_secs(3600);

fn timed(disk: &SimDisk) -> Options {
    small().vfs(disk.clone()).record_times(STEP)
}

#[test]
fn a_position_has_all_from_a_step_before_its_time_below_it_and_nothing_later() {
    let seed = Seed::new();
    let (disk, mut rng) = (SimDisk::new(seed.0), fastrand::Rng::with_seed(seed.0));
    let (mut wal, mut all) = (timed(&disk).open("log").unwrap(), Vec::new());
    for index in 0..400 {
        let before = disk.time();
        let appended = wal.append(&payload(index, rng.usize(..3000))).unwrap();
        all.push((before..disk.time(), appended));
        disk.advance(Duration::from_millis(rng.choice([0, 1, 30, 70, 5000]).unwrap()));
        if index % 150 == 149 {
            drop(wal);
            wal = timed(&disk).open("log").unwrap();
        }
    }
    disk.advance(STEP);
    for (moment, _) in &all {
        let time = moment.start + Duration::from_millis(rng.u64(..200)) - STEP;
        let found = wal.lsn_at(time).unwrap();
        assert!(!found.is_doubtful && found.time.is_none_or(|stamped| stamped <= time));
        for (moment, appended) in &all {
            assert!(moment.end >= time - STEP || appended.end <= found.lsn, "{found:?}");
            assert!(moment.start <= time || appended.lsn >= found.lsn, "{found:?}");
        }
    }
    let early = wal.lsn_at(SystemTime::UNIX_EPOCH - HOUR).unwrap();
    assert_eq!((early.lsn, early.time), (wal.first_lsn(), None));
}

#[test]
fn an_idle_log_gets_no_stamp_and_makes_no_call() {
    let disk = SimDisk::new(0);
    let options = timed(&disk).flush_interval(STEP);
    let wal = options.open("log").unwrap();
    let appended = wal.commit(b"record").unwrap();
    disk.advance(Duration::from_secs(5));
    let (end, calls) = (wal.end_lsn(), disk.calls());
    assert_eq!((end, wal.durable_end()), (shifted(appended.end, 36), end));
    disk.advance(HOUR);
    assert_eq!((wal.end_lsn(), disk.calls()), (end, calls));
    drop(wal);
    let wal = options.open("log").unwrap();
    assert_eq!(wal.end_lsn(), end);
    disk.advance(HOUR);
    let appended = wal.append(b"after a rest").unwrap();
    disk.advance(STEP);
    assert_eq!(wal.lsn_at(disk.time()).unwrap().lsn, shifted(appended.end, 36));
}

#[test]
fn records_that_a_crash_left_without_a_stamp_count_as_from_the_next_open() {
    let disk = SimDisk::new(0);
    let wal = timed(&disk).open("log").unwrap();
    wal.commit(b"stamped").unwrap();
    disk.advance(STEP);
    let last = wal.commit(b"not stamped").unwrap();
    disk.power_cut();
    drop(wal);
    disk.restart();
    disk.advance(HOUR);
    let wal = timed(&disk).open("log").unwrap();
    assert_eq!(wal.lsn_at(disk.time() - HOUR / 2).unwrap().lsn, last.lsn);
    assert!(wal.lsn_at(disk.time()).unwrap().lsn > last.end);
}

#[test]
fn stamps_never_go_back_and_an_answer_that_rests_on_a_held_one_says_so() {
    for is_trimmed in [false, true] {
        let disk = SimDisk::new(0);
        let (start, wal) = (disk.time(), timed(&disk).open("log").unwrap());
        disk.set_time(start + HOUR);
        wal.commit(b"while the clock is ahead").unwrap();
        disk.advance(STEP);
        if is_trimmed {
            wal.checkpoint(wal.end_lsn()).unwrap();
        }
        drop(wal);
        disk.set_time(start);
        let wal = timed(&disk).open("log").unwrap();
        wal.commit(b"once it is right").unwrap();
        disk.advance(STEP);
        let found = wal.lsn_at(disk.time()).unwrap();
        assert_eq!((found.lsn, found.is_doubtful), (wal.first_lsn(), true));

        disk.advance(2 * HOUR);
        let later = wal.commit(b"when it has caught up").unwrap();
        disk.advance(STEP);
        let found = wal.lsn_at(disk.time()).unwrap();
        assert!(found.lsn > later.end && !found.is_doubtful);
        assert!(wal.lsn_at(start + HOUR / 2).unwrap().is_doubtful);
        let span =
            inspect::open(Dir::on(disk.clone(), "log")).unwrap().time_span().unwrap().unwrap();
        assert!(*span.start() >= start + HOUR && Some(*span.end()) == found.time);
    }
}

#[test]
fn a_record_that_looks_like_a_stamp_is_not_taken_for_one() {
    let disk = SimDisk::new(0);
    let wal = timed(&disk).open("log").unwrap();
    wal.commit(b"").unwrap();
    disk.advance(STEP);
    wal.flush_all().unwrap();
    let (time, end) = (disk.time(), wal.end_lsn());
    let file = disk.read_file("log/0000000000000001.wal").unwrap();
    disk.advance(HOUR);
    wal.commit(&file[PAGE + HEADER..][..36].repeat(1000)).unwrap();
    assert_eq!(wal.lsn_at(time).unwrap().lsn, end);
}

#[test]
fn a_log_without_stamps_and_a_step_of_zero_say_what_to_do() {
    let (dir, wal) = new_log();
    assert_fails(wal.lsn_at(SystemTime::now()), ErrorKind::NotFound, &["record_times"]);
    assert_eq!(inspect::open(&dir).unwrap().time_span().unwrap(), None);
    drop(wal);
    assert_fails(
        small().record_times(Duration::ZERO).open(&dir),
        ErrorKind::InvalidOptions,
        &["1 ms"],
    );
    small().record_times(Duration::MAX).open(&dir).unwrap().commit(b"record").unwrap();
}

#[test]
fn an_encrypted_archive_is_restored_to_a_time_without_a_key() {
    let (dir, restored) = (temp_dir(), temp_dir());
    let wal = sealed(&[1]).record_times(Duration::from_millis(2)).open(&dir).unwrap();
    let good = wal.commit(b"insert a row").unwrap();
    eventually("it has a stamp", || wal.lsn_at(SystemTime::now()).unwrap().lsn > good.end);
    let time = SystemTime::now();
    eventually("the clock has moved", || SystemTime::now() > time);
    wal.commit(b"drop everything").unwrap();
    let archive = testkit::fixtures::archive_of(&wal);
    let end = inspect::open(&archive).unwrap().lsn_at(time).unwrap().lsn;
    offline::restore(&archive, &restored, Some(end)).unwrap();
    assert_replays(&sealed(&[1]).open(&restored).unwrap(), &[b"insert a row"]);
}

#[test]
fn an_archive_and_a_backup_have_a_stamp_behind_their_last_record() {
    let disk = SimDisk::new(0);
    let wal = timed(&disk).open("log").unwrap();
    let mut finished = wal.finished_segments(wal.first_lsn()).unwrap();
    let commit_two = || [b"1", b"2"].map(|record| wal.commit(record).unwrap().end)[1];
    let archived = commit_two();
    wal.switch_segment().unwrap();
    finished.next_segment().unwrap().unwrap().copy_to("archive").unwrap();
    let backed_up = commit_two();
    wal.backup("backup").unwrap();
    for (path, end) in [("archive", archived), ("backup", backed_up)] {
        let copy = inspect::open(Dir::on(disk.clone(), path)).unwrap();
        assert!(copy.lsn_at(disk.time() + HOUR).unwrap().lsn >= end, "{path}");
    }
}

#[test]
fn the_first_append_follows_what_opening_has_added() {
    let disk = SimDisk::new(0);
    let options = || small().vfs(disk.clone()).pad_flushes(true).flush_interval(STEP);
    options().open("log").unwrap().commit(b"plain").unwrap();
    let keyed = |ids| options().encryption(testkit::keys::keys(ids)).encrypt_existing(true);
    for options in [options().record_times(STEP), keyed(&[1]), keyed(&[1, 2])] {
        let wal = options.open("log").unwrap();
        let opened_at = wal.end_lsn();
        disk.advance(HOUR);
        assert!(wal.recovery().end < opened_at && wal.end_lsn() == opened_at);
        assert_eq!(wal.commit(b"first").unwrap().follows, opened_at);
    }
}
