//! Archives and backups that are cut short, run out of space, or grow long.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pagewal::sim::{Op, SimDisk};
use pagewal::vfs::{Dir, Vfs};
use pagewal::{ErrorKind, inspect, offline};

use crate::fixtures::*;
use crate::operator::*;
use crate::support::*;

/// What an interrupted `cp` leaves of a file: so many bytes, and then nothing or zeros.
fn cuts() -> impl Iterator<Item = (usize, bool)> {
    [0, 100, PAGE, PAGE + 1000].into_iter().flat_map(|len| [(len, false), (len, true)])
}

fn cut(path: impl AsRef<std::path::Path>, (len, keeps_size): (usize, bool)) {
    let mut bytes = fs::read(&path).unwrap();
    let size = if keeps_size { bytes.len() } else { len };
    bytes.truncate(len);
    bytes.resize(size, 0);
    fs::write(path, bytes).unwrap();
}

#[test]
fn an_archive_whose_newest_file_is_cut_short_or_missing_restores_to_an_earlier_point() {
    let (_dir, wal) = new_log();
    let records = fill(&wal, 0);
    for how in cuts().map(Some).chain([None]) {
        let (archive, (_root, [early, whole])) = (archive_of(&wal), paths(["early", "whole"]));
        match how {
            Some(how) => cut(segment_path(&archive, 4), how),
            None => fs::remove_file(segment_path(&archive, 3)).unwrap(),
        }
        offline::restore(&archive, &early, Some(records[4].lsn)).unwrap();
        assert_holds(&early, &records[..4]);
        // Nobody who asks for all of it gets less.
        assert_fails(offline::restore(&archive, &whole, None), ErrorKind::Damaged, &[".wal"]);
    }
}

#[test]
fn archiving_again_replaces_a_part_of_a_segment_and_refuses_other_bytes() {
    let (_dir, wal) = new_log();
    fill(&wal, 0);
    let archive = archive_of(&wal);
    let (whole, path) = (Snapshot::of(&archive), segment_path(&archive, 1));
    let segment = wal.finished_segments(wal.first_lsn()).unwrap().next_segment().unwrap().unwrap();
    for how in cuts() {
        cut(&path, how);
        segment.copy_to(&archive).unwrap();
        whole.assert_unchanged(&archive);
    }
    flip(&path, PAGE + 5000);
    let error = assert_fails(segment.copy_to(&archive), ErrorKind::AlreadyExists, &["other bytes"]);
    assert_eq!(error.offset(), Some(PAGE as u64 + 5000));
}

#[test]
fn an_archiver_does_not_go_on_past_a_file_that_is_cut_short() {
    let (_dir, wal) = new_log();
    fill(&wal, 0);
    for how in cuts() {
        let (archive, mut finished) = (temp_dir(), wal.finished_segments(wal.first_lsn()).unwrap());
        let [first, second] = [(); 2].map(|()| finished.next_segment().unwrap().unwrap());
        let earlier = wal.finished_segments(wal.first_lsn()).unwrap().next_segment().unwrap();
        cut(earlier.unwrap().copy_to(&archive).unwrap(), how);
        assert_fails(second.copy_to(&archive), ErrorKind::Damaged, &["01.wal", "cut short"]);
        first.copy_to(&archive).and_then(|_| second.copy_to(&archive)).unwrap();
    }
}

#[test]
fn a_copy_can_be_repeated_after_the_log_has_let_go_of_its_segment() {
    let ((_dir, wal), archive) = (new_log(), temp_dir());
    fill(&wal, 0);
    let mut finished = wal.finished_segments(wal.first_lsn()).unwrap();
    let segments = [(); 3].map(|()| finished.next_segment().unwrap().unwrap());
    let paths = [0, 1].map(|index| segments[index].copy_to(&archive).unwrap());
    wal.checkpoint(wal.end_lsn()).unwrap();
    assert_eq!([0, 1].map(|index| segments[index].copy_to(&archive).unwrap()), paths);
    assert_fails(segments[2].copy_to(&archive), ErrorKind::Trimmed, &[]);
    cut(&paths[0], (PAGE, false));
    assert_fails(segments[0].copy_to(&archive), ErrorKind::Trimmed, &[]);
}

#[test]
fn a_copy_that_does_not_read_back_does_not_count() {
    let disk = SimDisk::new(0);
    let wal = small().vfs(disk.clone()).open("log").unwrap();
    fill(&wal, 0);
    let faulty = disk.clone();
    disk.on_call(move |call| {
        if matches!(call.op, Op::Sync(_)) && call.path.to_str().unwrap().contains("01.wal.") {
            let mut bytes = faulty.read_file(call.path).unwrap();
            bytes[PAGE + 100] ^= 1;
            faulty.write_file(call.path, &bytes).unwrap();
        }
        None
    });
    let segment = wal.finished_segments(wal.first_lsn()).unwrap().next_segment().unwrap().unwrap();
    assert_fails(segment.copy_to("archive"), ErrorKind::Io, &["does not read back"]);
    assert_fails(wal.backup("backup"), ErrorKind::Damaged, &["backup"]);
    disk.on_call(|_| None);
    assert!(disk.list("archive".as_ref()).unwrap().is_empty());
}

#[test]
fn a_backup_restore_or_repair_that_runs_out_of_space_removes_what_it_wrote() {
    let disk = SimDisk::new(0);
    let dir = |path| Dir::on(disk.clone(), path);
    let wal = small().vfs(disk.clone()).open("log").unwrap();
    fill(&wal, 0);
    wal.backup("whole").unwrap();
    let check = |copy: &dyn Fn() -> pagewal::Result<()>| {
        let used = disk.used();
        disk.set_capacity(used + 3 * SEGMENT as u64);
        assert_fails(copy(), ErrorKind::Full, &[]);
        assert_eq!(disk.used(), used);
        disk.set_capacity(u64::MAX);
        copy().unwrap();
    };
    check(&|| wal.backup("backup").map(drop));
    check(&|| inspect::open(dir("log"))?.backup(dir("inspected")).map(drop));
    check(&|| offline::restore(dir("whole"), dir("restored"), None).map(drop));

    let mut bytes = disk.read_file(segment_path("whole", 1)).unwrap();
    bytes[PAGE + 100] ^= 1;
    disk.write_file(segment_path("whole", 1), &bytes).unwrap();
    check(&|| offline::repair(dir("whole"))?.apply().map(drop));
}

#[test]
fn each_of_3000_segments_costs_the_same_to_archive() {
    let (disk, listings) = (SimDisk::new(0), Arc::new(AtomicU64::new(0)));
    let wal = small().vfs(disk.clone()).open("log").unwrap();
    let (calls, counts) = (Arc::new(AtomicU64::new(0)), listings.clone());
    let own_calls = calls.clone();
    disk.on_call(move |call| {
        if call.path.starts_with("archive") {
            own_calls.fetch_add(1, Relaxed);
            counts.fetch_add(matches!(call.op, Op::List).into(), Relaxed);
        }
        None
    });
    let costs = (0..3000).map(|_| {
        // As an archiver does that starts anew for each.
        let mut finished = wal.finished_segments(wal.commit(b"record").unwrap().lsn).unwrap();
        let end = wal.switch_segment().unwrap();
        finished.next_segment().unwrap().unwrap().copy_to("archive").unwrap();
        wal.checkpoint(end).unwrap();
        (calls.swap(0, Relaxed), listings.swap(0, Relaxed))
    });
    let costs: Vec<_> = costs.skip(1).collect();
    // A listing is one call, but its time grows with the directory.
    assert_eq!(costs[0].1, 0);
    assert!(costs.iter().all(|cost| *cost == costs[0]), "{:?} to {:?}", costs[0], costs.last());
}
