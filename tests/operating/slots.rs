//! Slots with a limit, and removing one from another process.

use std::time::Duration;

use pagewal::sim::{Fault, SimDisk};
use pagewal::streams::Change;
use pagewal::vfs::Dir;
use pagewal::{ErrorKind, Wal, inspect, offline};
use testkit::fixtures::{archive_of, copy_golden, write_golden};

use crate::simulated;
use crate::support::*;

const FILE: u64 = (SEGMENT + PAGE) as u64;
const LIMIT: u64 = 4 * SEGMENT as u64;

#[test]
fn a_dead_replica_loses_its_slot_and_is_told_so_after_a_restart() {
    let dir = temp_dir();
    let options = small().max_size(7 * FILE);
    let wal = options.open(&dir).unwrap();
    wal.create_slot("replica", wal.first_lsn()).unwrap();
    wal.limit_slot("replica", Some(LIMIT)).unwrap();
    let (start, bookmark) = (wal.first_lsn(), wal.starting_bookmark(wal.first_lsn()).unwrap());
    for number in 0..400 {
        let at = wal.commit(&[7; 4000]).unwrap();
        if number % 50 == 0 {
            wal.checkpoint(at.end).unwrap();
        }
        assert!(!wal.slots()[0].is_lost() || wal.bytes_between(start, at.end) > LIMIT);
        assert!(wal.usage().disk_bytes < 8 * FILE);
    }
    drop(wal);

    let wal = options.open(&dir).unwrap();
    let slot = wal.slots().remove(0);
    assert_eq!((slot.is_lost(), slot.lsn, slot.limit), (true, start, Some(LIMIT)));
    assert_eq!(wal.usage().held_bytes["replica"], 0);
    assert_fails(wal.resume(bookmark), ErrorKind::Trimmed, &[]);
    assert_fails(wal.advance_slot("replica", wal.end_lsn()), ErrorKind::Trimmed, &["lost"]);
    assert_fails(wal.create_slot("replica", wal.end_lsn()), ErrorKind::AlreadyExists, &["lost"]);
    wal.limit_slot("replica", None).unwrap();
    assert!(wal.slots()[0].is_lost());
    wal.remove_slot("replica").unwrap();
    wal.create_slot("replica", wal.end_lsn()).unwrap();
    assert_eq!((wal.slots()[0].is_lost(), wal.slots()[0].limit), (false, None));
}

#[test]
fn a_slot_that_costs_nothing_is_not_lost_and_only_the_control_file_changes_its_format() {
    let (dir, wal) = new_log();
    assert_fails(wal.limit_slot("nobody", Some(1)), ErrorKind::NotFound, &["nobody"]);
    wal.create_slot("replica", wal.first_lsn()).unwrap();
    wal.limit_slot("replica", None).unwrap();
    let before = inspect::open(&dir).unwrap();
    assert_eq!(before.format_version(), 1);
    let mut follower = before.replay().unwrap();

    wal.limit_slot("replica", Some(0)).unwrap();
    wal.commit(&[7; 5 * SEGMENT]).unwrap();
    wal.checkpoint(wal.first_lsn()).unwrap();
    assert!(!wal.slots()[0].is_lost());
    assert!(follower.wait(Duration::MAX).unwrap());
    assert_eq!(inspect::open(&dir).unwrap().features(), ["slot_limits"]);
    assert_eq!(inspect::open(archive_of(&wal).path()).unwrap().format_version(), 1);
}

#[test]
fn a_slot_that_the_appends_alone_take_past_its_limit_is_lost_safely_at_every_call() {
    for (fault, call) in (0..).flat_map(|call| [(Fault::PowerCut, call), (Fault::Kill, call)]) {
        let (disk, options) = simulated(call);
        let wal = options.clone().max_size(7 * FILE).open("log").unwrap();
        let start = wal.first_lsn();
        wal.create_slot("replica", start).unwrap();
        wal.limit_slot("replica", Some(LIMIT)).unwrap();
        wal.checkpoint(wal.commit(&[1; 3 * SEGMENT]).unwrap().end).unwrap();
        disk.inject(call, fault);
        let acknowledged = (0..5).take_while(|_| wal.commit(&[2; SEGMENT]).is_ok()).count();
        let (was_lost, is_done) = (wal.slots()[0].is_lost(), !disk.is_down());
        disk.power_cut();
        drop(wal);
        disk.restart();

        let log = inspect::open(Dir::on(disk, "log")).unwrap();
        let (is_lost, records) = (log.slots()[0].is_lost(), log.verify(|_, _| {}).unwrap().records);
        assert!(is_lost || !was_lost, "{fault:?} at {call}");
        assert_eq!(log.first_lsn() > start, is_lost, "{fault:?} at {call}");
        assert!(records >= acknowledged as u64 + u64::from(!is_lost), "{fault:?} at {call}");
        if is_done {
            return assert!(is_lost && acknowledged == 5);
        }
    }
}

#[test]
fn a_limited_slot_does_not_keep_streams_from_being_reclaimed() {
    let (_disk, options) = simulated(1);
    let streams = options.max_size(12 * FILE).open_streams("log").unwrap();
    streams.create_slot("archiver", streams.first_lsn()).unwrap();
    streams.limit_slot("archiver", Some(LIMIT)).unwrap();
    let mut change = Change::new();
    change.push(9, 0, b"an idle stream's entry");
    for index in 0..1000 {
        change.push(1, index, &[7; 2000]);
        change.trim(1, index);
        streams.commit(&mut change).unwrap();
        change.clear();
    }
    assert!(streams.slots()[0].is_lost());
}

#[test]
fn a_request_is_answered_by_an_idle_writer_and_never_outlives_its_writer() {
    let (dir, wal) = new_log();
    let name = "../é/".to_owned() + &"x".repeat(58);
    wal.create_slot(&name, wal.first_lsn()).unwrap();
    assert_fails(
        offline::ask_to_remove_slot(&dir, "other", || true),
        ErrorKind::NotFound,
        &["other"],
    );
    assert!(offline::ask_to_remove_slot(&dir, &name, || true).unwrap());
    assert!(wal.slots().is_empty());

    wal.create_slot("a", wal.first_lsn()).unwrap();
    wal.close().unwrap();
    let before = Snapshot::of(&dir);
    assert!(!offline::ask_to_remove_slot(&dir, "a", || false).unwrap());
    // A second asker would take the first one's withdrawal for an answer.
    let ask_beside = || {
        let second = offline::ask_to_remove_slot(&dir, "a", || false);
        assert_fails(second, ErrorKind::Locked, &["asking"]);
        false
    };
    assert!(!offline::ask_to_remove_slot(&dir, "a", ask_beside).unwrap());
    before.assert_unchanged(&dir);

    // As an asker that was killed leaves them.
    let [for_a, for_b] = ["remove-slot-61", "remove-slot-62"].map(|name| dir.path().join(name));
    std::fs::write(&for_a, "").unwrap();
    let wal = small().open(&dir).unwrap();
    std::fs::write(&for_b, "").unwrap();
    wal.create_slot("b", wal.first_lsn()).unwrap();
    assert!(!for_a.exists() && !for_b.exists());
    assert_eq!(wal.slots().len(), 2);
}

const GOLDEN: &str = "v2-slot-limits";

fn write_limits(disk: &SimDisk) -> &'static str {
    let wal = small()
        .vfs(disk.clone())
        .page_size(4 * KIB)
        .start_at((5 * SEGMENT as u64).into())
        .open("log")
        .unwrap();
    let ends = [&[1; 70_000][..], b"second", b"third"].map(|data| wal.commit(data).unwrap());
    for (name, lsn, limit) in [
        ("free", ends[1].lsn, None),
        ("limited", ends[2].lsn, Some(u64::MAX)),
        ("lost", ends[0].lsn, Some(100)),
    ] {
        wal.create_slot(name, lsn).and_then(|()| wal.limit_slot(name, limit)).unwrap();
    }
    wal.checkpoint(ends[2].lsn).unwrap();
    disk.advance(Duration::from_secs(60));
    "log"
}

#[test]
#[ignore = "writes into the source tree"]
fn absent_golden_logs_are_written() {
    write_golden(GOLDEN, 1, write_limits);
}

#[test]
fn the_golden_log_with_slot_limits_opens_whole() {
    let dir = copy_golden(GOLDEN);
    let wal = Wal::open(&dir).unwrap();
    let slots = Vec::from_iter(wal.slots().into_iter().map(|slot| (slot.is_lost(), slot.limit)));
    assert_eq!(slots, [(false, None), (false, Some(u64::MAX)), (true, Some(100))]);
    assert_reads(&mut wal.read_from(wal.first_lsn()).unwrap(), &["second", "third"]);
}
