//! A power cut, a kill and an I/O error at every call of each operation, which is then run again.

use pagewal::sim::Fault;
use pagewal::{Lsn, inspect};
use testkit::fixtures::segment_path;
use testkit::support::*;

use crate::joining::scattered;
use crate::rig::*;

const SAVED: &str = "/saved";

/// Strikes `operation` at each call in turn, and once more after its end. `between` looks at what that
/// leaves, and `after` at the result of a second run, once the power has failed again.
fn strike_every_call<T>(
    set_up: impl Fn(u64) -> (Rig, T),
    operation: impl Fn(&Rig) -> pagewal::Result<()>,
    between: impl Fn(&Rig, &T),
    after: impl Fn(&Rig, &T),
) {
    let seed = Seed::new();
    for fault in [Fault::PowerCut, Fault::Kill, Fault::Io] {
        for call in 0.. {
            let (rig, expected) = set_up(seed.0.wrapping_add(call));
            let start = rig.disk.calls();
            rig.disk.inject(call, fault);
            let is_done = operation(&rig).is_ok();
            let is_last = rig.disk.calls() - start <= call;
            assert!(is_done || !is_last, "it failed with no fault");
            if is_last {
                rig.disk.power_cut_keeping(|_, _| false);
            } else if !rig.disk.is_down() {
                rig.disk.kill();
            }
            rig.disk.restart();
            if !is_last {
                between(&rig, &expected);
                operation(&rig)
                    .unwrap_or_else(|error| panic!("after {fault:?} at {call}: {error}"));
            }
            after(&rig, &expected);
            if is_last {
                assert!(call > 30);
                break;
            }
        }
    }
}

/// A crashed log that lacks a file, has a bad header, and has bad records that no later one vouches for.
fn wrecked(seed: u64) -> (Rig, Vec<Entry>) {
    let rig = Rig::new(seed);
    let wal = rig.open(LOG);
    let mut records = commit(&wal, 0..10, 5000);
    let mut reader = wal.read_from(wal.end_lsn()).unwrap();
    (10..30).for_each(|seed| _ = wal.append(&payload(seed, 5000)).unwrap());
    wal.flush_all().unwrap();
    records.extend(entries(&mut reader));
    rig.crash((reader, wal));
    rig.copy(LOG, TWIN);
    rig.remove_segment(LOG, 2);
    rig.edit(segment_path(LOG, 1), |bytes| bytes[20] ^= 1);
    [3, 28].into_iter().for_each(|index| rig.flip(LOG, records[index].lsn));
    (rig, records)
}

/// Checks that the log, in its old history, does not pass for whole while it ends before `end`.
fn assert_hides_no_loss(rig: &Rig, end: Lsn) {
    if let Ok(verified) = inspect::verify(rig.dir(LOG)) {
        assert!(verified.end == end || rig.history(LOG) != rig.history(TWIN), "{verified:?}");
    }
}

#[test]
fn a_mend_loses_nothing_and_keeps_the_history() {
    strike_every_call(
        wrecked,
        |rig| rig.repair(&[TWIN])?.apply().map(drop),
        |rig, records| assert_hides_no_loss(rig, records[29].end),
        |rig, records| {
            assert_eq!(rig.history(LOG), rig.history(TWIN));
            assert_eq!(rig.contents(LOG), *records);
        },
    );
}

#[test]
fn so_does_one_in_place_on_a_full_disk() {
    let set_up = |seed| {
        let (rig, records) = Rig::filled(seed);
        rig.flip(LOG, records[3].lsn);
        rig.disk.make_unreadable(segment_path(LOG, 2), 5 * 4096).unwrap();
        rig.disk.set_capacity(rig.disk.used());
        (rig, records)
    };
    strike_every_call(
        set_up,
        |rig| rig.repair(&[TWIN])?.saving_to(Rig::new(0).dir(SAVED)).apply().map(drop),
        |rig, records| assert_hides_no_loss(rig, records[39].end),
        |rig, records| {
            rig.disk.set_capacity(u64::MAX);
            assert_eq!(rig.history(LOG), rig.history(TWIN));
            assert_eq!(rig.contents(LOG), *records);
        },
    );
}

#[test]
fn a_mend_that_also_cuts_keeps_all_that_it_can_in_a_new_history() {
    let set_up = |seed| {
        let (rig, records) = wrecked(seed);
        rig.flip(LOG, records[10].lsn);
        rig.remove_segment(LOG, 3);
        rig.edit(segment_path(TWIN, 3), |bytes| bytes.truncate(PAGE + 10_000));
        (rig, records)
    };
    strike_every_call(
        set_up,
        |rig| rig.repair(&[TWIN])?.saving_to(rig.dir(SAVED)).apply().map(drop),
        |rig, _| assert_hides_no_loss(rig, Lsn::ZERO),
        |rig, records| {
            assert_ne!(rig.history(LOG), rig.history(TWIN));
            assert_eq!(rig.contents(LOG), records[..28]);
        },
    );
}

#[test]
fn a_rebuild_ends_with_every_record() {
    let set_up = |seed| {
        let (rig, records) = wrecked(seed);
        rig.edit("/log/control", |bytes| bytes.fill(1));
        (rig, records)
    };
    strike_every_call(
        set_up,
        |rig| rig.rebuild(&[TWIN])?.apply().map(drop),
        |rig, records| {
            let end = inspect::open(rig.dir(LOG)).map(|log| log.end_lsn());
            assert!(end.is_err() || end.is_ok_and(|end| end == records[29].end));
        },
        |rig, records| assert_eq!(rig.contents(LOG), *records),
    );
}

#[test]
fn a_joined_restore_is_whole_or_no_log() {
    strike_every_call(
        scattered,
        |rig| rig.join(BACKUP, &[ARCHIVE, LOG])?.restore(rig.dir(NEW), None).map(drop),
        |rig, records| {
            if inspect::open(rig.dir(NEW)).is_ok() {
                assert_eq!(inspect::verify(rig.dir(NEW)).unwrap().end, records[57].end);
            }
        },
        |rig, records| assert_eq!(rig.contents(NEW), *records),
    );
}
