//! Refused direct I/O is a reported fallback that still syncs, or a clear error if it was required.

use pagewal::DirectIo;
use pagewal::ErrorKind::{Poisoned, Unsupported};
use pagewal::sim::{Call, Fault, Op};

use crate::rig::*;
use crate::support::*;

fn is_direct(op: Op) -> bool {
    matches!(op, Op::Open(mode) | Op::Read { mode, .. } | Op::Write { mode, .. } if mode.direct)
}

fn is_direct_call(call: &Call<'_>) -> bool {
    is_direct(call.op)
}

#[test]
fn a_refusal_at_any_call_is_a_reported_fallback_that_still_syncs() {
    for method in durable_methods() {
        for nth in 0.. {
            let rig = Rig::new().with(|options| options.sync_method(method));
            let trap = rig.fail_nth(nth, Fault::RefuseDirect, is_direct_call);
            let wal = rig.open();
            let all = commit_many(&wal, 2, 40_000);
            assert_eq!(replayed(&wal), all);
            let (mode, struck) = (wal.io_mode(), trap.has_struck());
            assert_eq!(mode.direct, !struck, "call {nth}");
            assert_eq!(mode.fallback.is_some_and(|why| why.contains("was refused")), struck);

            let trace = rig.trace();
            let all = [all, vec![commit(&wal, 100)]].concat();
            assert_eq!(replayed(&wal), all);
            assert_eq!(trace.take().iter().any(|&(_, op)| is_direct(op)), !struck);
            rig.cut(wal);
            assert_eq!(replayed(&rig.open()), all, "{method}, call {nth}");
            if !struck {
                break;
            }
        }
    }
}

#[test]
fn a_refusal_of_required_direct_io_is_unsupported_at_open_and_poisons_later() {
    for nth in 0.. {
        let rig = Rig::new().with(|options| options.direct_io(DirectIo::Always));
        let trap = rig.fail_nth(nth, Fault::RefuseDirect, is_direct_call);
        let words = &["direct I/O is required", "was refused"];
        let error = match rig.try_open() {
            Ok(wal) => match wal.commit(b"record") {
                Ok(_) => return assert!(!trap.has_struck() && nth > 4),
                refused => assert_fails(refused, Poisoned, words),
            },
            refused => assert_fails(refused, Unsupported, words),
        };
        assert_eq!(error.path(), Some(DIR.as_ref()));
    }
}

#[test]
fn an_existing_log_learns_at_open_that_direct_writes_are_refused() {
    let rig = Rig::new();
    commit(&rig.open(), 100);
    rig.disk.on_call(|call| is_segment_write(call).then_some(Fault::RefuseDirect));
    let required = rig.with(|options| options.direct_io(DirectIo::Always));
    assert_fails(required.refusal(), Unsupported, &["request to write a segment was refused"]);
    assert!(!rig.open().io_mode().direct);
}

#[test]
fn a_sector_that_does_not_fit_the_page_means_buffered_io() {
    for (sector, direct) in [(BLOCK, true), (PAGE, true), (2 * PAGE, false), (3 * SECTOR, false)] {
        let rig = Rig::new();
        rig.disk.set_sector_size(sector as u64);
        let why = format!(
            "its unit, a sector or block of {sector} bytes, does not fit the page of {PAGE}"
        );
        if !direct {
            let required = rig.with(|options| options.direct_io(DirectIo::Always));
            assert_fails(required.try_open(), Unsupported, &[&why]);
        }
        let wal = rig.open();
        let all = commit_many(&wal, 3, 5000);
        assert_eq!(replayed(&wal), all);
        assert_eq!(
            (wal.io_mode().direct, wal.io_mode().fallback),
            (direct, (!direct).then_some(why))
        );
        rig.cut(wal);
        assert_eq!(replayed(&rig.open()), all);
    }
}

#[test]
fn buffered_io_by_choice_never_tries_direct_io_and_is_no_fallback() {
    let rig = Rig::new().with(|options| options.direct_io(DirectIo::Never));
    rig.disk.set_sector_size(2 * PAGE as u64);
    let trace = rig.trace();
    let wal = rig.open();
    let all = commit_many(&wal, 2, 100);
    assert_eq!(replayed(&wal), all);
    assert_eq!((wal.io_mode().direct, wal.io_mode().fallback), (false, None));
    assert!(!trace.take().iter().any(|&(_, op)| is_direct(op)));
}

#[test]
fn any_other_error_of_a_direct_call_is_not_taken_for_a_refusal() {
    let rig = Rig::new();
    let wal = rig.open();
    let all = commit_many(&wal, 2, 100);
    for (nth, action) in [(0, "open a segment"), (1, "read a segment")] {
        rig.fail_nth(nth, Fault::Io, is_direct_call);
        assert_fails(drain(&mut wal.replay().unwrap()).1, pagewal::ErrorKind::Io, &[action]);
    }
    assert_eq!(replayed(&wal), all);
    assert!(wal.io_mode().direct);
}
