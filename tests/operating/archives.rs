//! Archiving from outside a log's process, and pruning.

use pagewal::sim::{Fault, SimDisk};
use pagewal::vfs::Dir;
use pagewal::{Appended, ErrorKind, inspect, offline};

use crate::simulated;
use crate::support::*;

fn archive(disk: &SimDisk) -> pagewal::Result<()> {
    let mut finished =
        inspect::open(Dir::on(disk.clone(), "log"))?.segments_to_archive("archive")?;
    while let Some(segment) = finished.next_segment()? {
        segment.copy_to("archive")?;
    }
    Ok(())
}

/// Archives in steps, with records that span several segments among them.
fn archived(seed: u64) -> (SimDisk, Vec<Appended>) {
    let (disk, options) = simulated(seed);
    let commit = |len| {
        let at = options.open("log").unwrap().commit(&payload(seed, len)).unwrap();
        archive(&disk).unwrap();
        at
    };
    let places = [40, 50, 200, 1, 30, 64, 70, 64].map(|kib| commit(kib * KIB));
    (disk, places.to_vec())
}

#[test]
fn an_archive_that_is_made_in_steps_is_whole_until_a_segment_is_missed() {
    let (disk, places) = archived(1);
    let verified = inspect::verify(Dir::on(disk.clone(), "archive")).unwrap();
    assert_eq!((verified.first, verified.records), (places[0].lsn, 7));

    let wal = small().vfs(disk.clone()).open("log").unwrap();
    wal.checkpoint(wal.commit(&[1; 2 * SEGMENT]).unwrap().end).unwrap();
    assert_fails(archive(&disk), ErrorKind::Trimmed, &["before it was archived"]);
    drop(wal.truncate(wal.end_lsn()));
    assert_fails(archive(&disk), ErrorKind::AlreadyExists, &["history"]);
}

#[test]
fn an_archiver_that_resumes_within_a_batch_lets_go_of_nothing_that_it_lacks() {
    let (disk, options) = simulated(1);
    let batch = options.open("log").unwrap().commit(&[1; 4 * SEGMENT]).unwrap();
    // One inspection for all, which is older than the archive from the second turn on.
    let log = inspect::open(Dir::on(disk, "log")).unwrap();
    for resume in [batch.lsn, batch.lsn, batch.lsn, batch.end] {
        let segment = log.segments_to_archive("archive").unwrap().next_segment().unwrap().unwrap();
        segment.copy_to("archive").unwrap();
        assert_eq!(segment.resume_lsn(), resume, "{segment:?}");
    }
}

#[test]
fn an_archive_that_is_ahead_of_an_inspection_is_no_sign_of_a_rollback() {
    let (disk, options) = simulated(1);
    let wal = options.open("log").unwrap();
    let old = inspect::open(Dir::on(disk.clone(), "log")).unwrap();
    let mut finished = wal.finished_segments(wal.first_lsn()).unwrap();
    for _ in 0..3 {
        wal.commit(b"record").and_then(|_| wal.switch_segment()).unwrap();
        finished.next_segment().unwrap().unwrap().copy_to("archive").unwrap();
        for log in [&old, &inspect::open(Dir::on(disk.clone(), "log")).unwrap()] {
            assert!(log.segments_to_archive("archive").unwrap().next_segment().unwrap().is_none());
        }
    }
}

#[test]
fn an_archiver_keeps_a_second_one_out_and_copies_a_last_file_again_that_is_cut_short() {
    let ((dir, wal), archive) = (new_log(), temp_dir());
    wal.commit(b"record").and_then(|_| wal.switch_segment()).and_then(|_| wal.close()).unwrap();
    let start = || inspect::open(&dir).unwrap().segments_to_archive(&archive);
    for _ in 0..2 {
        let segment = start().unwrap().next_segment().unwrap().unwrap();
        if cfg!(unix) {
            assert_fails(start(), ErrorKind::Locked, &["another archiver"]);
        }
        let copy = segment.copy_to(&archive).unwrap();
        assert_eq!(inspect::verify(&archive).unwrap().records, 1);
        std::fs::File::options().write(true).open(copy).unwrap().set_len(20_000).unwrap();
    }
}

#[test]
fn pruning_keeps_all_from_its_position_through_a_crash_at_every_call() {
    for (index, fault) in (0..7).flat_map(|index| [(index, Fault::Kill), (index, Fault::PowerCut)])
    {
        for call in 0.. {
            let (disk, places) = archived(call);
            let (dir, from) = (|| Dir::on(disk.clone(), "archive"), places[index].lsn);
            let plan = offline::prune(dir(), shifted(from, 1)).unwrap();
            let dropped = plan.dropped();
            disk.inject(call, fault);
            let is_done = plan.apply(|_| {}).is_ok();
            if is_done {
                disk.power_cut();
            }
            disk.restart();
            let log = inspect::open(dir()).unwrap();
            assert_eq!(log.count_whole_from(from).unwrap().records, 7 - index as u64);
            if is_done {
                assert_eq!((log.first_lsn(), dropped.is_empty()), (dropped.end, index < 2));
                assert_eq!(offline::prune(dir(), from).unwrap().file_count(), 0);
                break;
            }
        }
    }
}

#[test]
fn only_an_archive_is_pruned_and_not_past_its_end() {
    let (disk, places) = archived(1);
    let prune = |path, lsn| offline::prune(Dir::on(disk.clone(), path), lsn);
    assert_fails(prune("log", places[3].lsn), ErrorKind::InvalidOptions, &["only an archive"]);
    assert_fails(prune("nothing", places[3].lsn), ErrorKind::NotFound, &["no archive"]);
    assert_fails(prune("archive", u64::MAX.into()), ErrorKind::InvalidLsn, &["past the end"]);
    disk.delete_path("log/control").unwrap();
    assert_fails(prune("log", places[3].lsn), ErrorKind::InvalidOptions, &["not an archived"]);

    disk.delete_path("archive/0000000000000002.wal").unwrap();
    prune("archive", places[5].lsn).unwrap().apply(|_| {}).unwrap();
    assert!(inspect::verify(Dir::on(disk, "archive")).unwrap().records >= 2);
}
