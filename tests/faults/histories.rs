//! Crashes around archiving, truncation and repair never mix two versions of the log.

use std::time::Duration;

use pagewal::sim::Fault;
use pagewal::{Lsn, Wal, inspect, offline};

use crate::rig::*;
use crate::support::*;

const ARCHIVE: &str = "/archive";

/// Archives the finished segments from `from`, and gives their names.
fn archive(wal: &Wal, from: Lsn) -> pagewal::Result<Vec<String>> {
    let (mut finished, mut names) = (wal.finished_segments(from)?, Vec::new());
    while let Some(segment) = finished.next_segment()? {
        segment.copy_to(ARCHIVE)?;
        names.push(segment.file_name());
    }
    Ok(names)
}

fn archived(rig: &Rig) -> Vec<Entry> {
    entries(&mut inspect::open(rig.dir(ARCHIVE)).unwrap().replay().unwrap())
}

#[test]
fn a_segment_that_ends_in_half_a_record_is_not_archived_and_a_follower_never_sees_that_half() {
    let rig = Rig::new();
    let wal = rig.open();
    let a = commit(&wal, SEGMENT - 1000);
    let mut follower = wal.read_from(a.end).unwrap();
    wal.write_out(append(&wal, 5000).end).unwrap();
    assert_eq!(archive(&wal, a.lsn).unwrap(), [""; 0]);
    assert!(!follower.wait(Duration::from_secs(1)).unwrap());
    rig.cut(wal);

    let wal = rig.open();
    assert_eq!(verdict(&wal), (a.end, 5000, 1));
    assert_eq!(archive(&wal, a.lsn).unwrap(), [""; 0]);
    let mut follower = wal.read_from(follower.position()).unwrap();
    let later = commit_many(&wal, 2, 500);
    assert!(follower.wait(Duration::MAX).unwrap());
    assert_eq!(entries(&mut follower), later);
    assert_eq!(archive(&wal, a.lsn).unwrap(), [segment(1)]);
    assert_eq!(archived(&rig), [vec![a], later].concat());
}

#[test]
fn an_archive_matches_the_log_after_a_cut_at_any_call_under_every_method() {
    for &method in pagewal::sync::Method::available() {
        for call in 0.. {
            let rig = Rig::seeded(call).with(|options| options.sync_method(method));
            let wal = rig.open();
            commit(&wal, SEGMENT - 1000);
            rig.disk.inject(call, Fault::PowerCut);
            let done = wal.commit(&[7; 5000]).and_then(|_| archive(&wal, at(0))).is_ok();
            rig.cut(wal);

            let wal = rig.open();
            commit_many(&wal, 3, 700);
            wal.switch_segment().unwrap();
            archive(&wal, at(0)).unwrap();
            assert_eq!(archived(&rig), replayed(&wal), "{method}, call {call}");
            if done {
                break;
            }
        }
    }
}

#[test]
fn a_cut_at_any_call_of_a_truncation_and_refill_leaves_the_old_history_or_the_new() {
    const SIZE: usize = SEGMENT / 2;
    let rig = Rig::new();
    let wal = rig.open();
    let (old, old_history) = (commit_many(&wal, 6, SIZE), wal.history());
    rig.kill(wal);
    let (files, new) = (rig.files(), [7; SIZE - HEADER]);
    for call in 0.. {
        let mut done = false;
        for seed in 0..4 {
            let (rig, mut truncated, mut acknowledged) =
                (Rig::seeded(seed).given(&files), false, 0);
            rig.disk.inject(call, Fault::PowerCut);
            let result = offline::truncate(rig.dir(DIR), old[1].lsn).and_then(|()| {
                truncated = true;
                let wal = rig.try_open()?;
                (0..3).try_for_each(|_| wal.commit(&new).map(|_| acknowledged += 1))?;
                rig.disk.power_cut();
                Ok(())
            });
            done = result.is_ok();
            rig.disk.restart();

            let wal = rig.open();
            let found = replayed(&wal);
            if wal.history() == old_history {
                assert!(!truncated && found == old, "call {call}: {found:?}");
            } else {
                assert!(found.len() > acknowledged && found[0] == old[0], "call {call}");
                assert!(found[1..].iter().all(|entry| entry.data == new), "call {call}: {found:?}");
            }
        }
        if done {
            break;
        }
    }
}

#[test]
fn a_repair_that_is_cut_at_any_call_and_twice_more_can_be_run_again() {
    let rig = Rig::new();
    let wal = rig.open();
    let (all, history) = (commit_many(&wal, 6, 20_000), wal.history());
    rig.kill(wal);
    let whole = rig.files();
    type Harm = fn(&Rig);
    let harms: [(Harm, _); 3] = [
        (|rig| rig.put(at(85_000), b"noise"), 4),
        (|rig| rig.remove(&segment(2)), 3),
        (|rig| rig.edit(&segment(1), |file| file[0] ^= 1), 6),
    ];
    let repair = |rig: &Rig| offline::repair(rig.dir(DIR))?.apply();
    for (harm, kept) in harms {
        for first in 0.. {
            let rig = Rig::seeded(first).given(&whole);
            harm(&rig);
            let finished = [first, first, 7 * first % 100].map(|call| {
                rig.disk.inject(call, Fault::PowerCut);
                let result = repair(&rig);
                assert_eq!(result.is_err(), rig.disk.is_down(), "call {first}: {result:?}");
                rig.disk.power_cut();
                rig.disk.restart();
                result.is_ok()
            });
            repair(&rig).unwrap();
            let wal = rig.open();
            assert_ne!(wal.history(), history, "call {first}");
            let expected = [&all[..kept], &[commit(&wal, 20_000)]].concat();
            rig.cut(wal);
            assert_eq!(replayed(&rig.open()), expected, "call {first}");
            if finished[0] {
                break;
            }
        }
    }
}
