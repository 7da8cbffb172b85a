//! A short life of a log, stopped at each of its calls in turn: creation, segment switches, a
//! checkpoint, reuse of a segment, close, and the recovery after each.

use pagewal::sim::{Fault, Op};
use pagewal::{ErrorKind, Lsn, Wal};

use crate::rig::*;
use crate::support::*;

/// What the log's user knows.
#[derive(Default)]
struct Ledger {
    appended: Vec<Entry>,
    acknowledged: Lsn,
    /// The last checkpoint that returned, and the last that was asked for.
    checkpoint: (Lsn, Lsn),
}

impl Ledger {
    fn live(&mut self, rig: &Rig) -> pagewal::Result<()> {
        let wal = rig.with(|options| options.max_size(3 * FILE_SIZE as u64)).try_open()?;
        for round in 0..5 {
            self.appended.push(try_append(&wal, 45_000)?);
            wal.flush_all()?;
            self.acknowledged = wal.end_lsn();
            if round == 2 {
                self.checkpoint.1 = self.appended[2].lsn;
                wal.checkpoint(self.checkpoint.1)?;
                self.checkpoint.0 = self.checkpoint.1;
            }
        }
        assert_eq!(wal.stats().segments_recycled, 1);
        wal.close()
    }

    #[track_caller]
    fn check(&self, wal: &Wal) {
        let (first, end) = (wal.first_lsn(), wal.recovery().end);
        assert!(end >= self.acknowledged, "the log ends at {end}");
        assert!([self.checkpoint.0.max(at(0)), self.checkpoint.1].contains(&first), "{first}");
        let kept = self.appended.iter().filter(|entry| (first..end).contains(&entry.lsn));
        assert!(replayed(wal).iter().eq(kept), "wrong records in {first}..{end}");
    }
}

/// Runs `test` with the number of each call that a whole life makes.
fn at_each_call(test: impl Fn(u64)) {
    let rig = Rig::new();
    Ledger::default().live(&rig).unwrap();
    for call in 0..rig.disk.calls() {
        println!("call {call}");
        test(call);
    }
}

#[test]
fn a_crash_at_any_call_and_two_more_during_recovery_leave_no_gap() {
    at_each_call(|first| {
        // Neighbouring calls leave much the same state, so they share out the second crashes.
        for second in (first % 4..).step_by(4) {
            let (rig, mut ledger) = (Rig::seeded(first << 8 | second), Ledger::default());
            let faults = [Fault::PowerCut, Fault::PowerCut, Fault::Kill];
            rig.disk.inject(first, faults[second as usize % 3]);
            ledger.live(&rig).unwrap_err();
            let mut interrupted = [false; 2];
            for (index, call) in [second, (first + 7 * second) % 30].into_iter().enumerate() {
                rig.disk.restart();
                rig.disk.inject(call, Fault::PowerCut);
                let opened = rig.try_open();
                interrupted[index] = rig.disk.is_down();
                assert_eq!(opened.is_err(), interrupted[index], "call {second}: {opened:?}");
                rig.disk.power_cut();
            }
            rig.disk.restart();
            ledger.check(&rig.open());
            if !interrupted[0] {
                break;
            }
        }
    });
}

#[test]
fn a_cut_that_undoes_every_unsynced_rename_loses_no_acknowledged_record() {
    at_each_call(|call| {
        for keeps_names in [false, true] {
            let (rig, mut ledger) = (Rig::seeded(call), Ledger::default());
            rig.disk.inject(call, Fault::Kill);
            ledger.live(&rig).unwrap_err();
            rig.disk.power_cut_keeping(|_, offset| offset.is_none() == keeps_names);
            rig.disk.restart();
            ledger.check(&rig.open());
        }
    });
}

#[test]
fn no_space_at_any_call_is_a_typed_error_and_harms_nothing_acknowledged() {
    at_each_call(|call| {
        let (rig, mut ledger) = (Rig::seeded(call), Ledger::default());
        rig.disk.inject(call, Fault::NoSpace);
        if let Err(error) = ledger.live(&rig) {
            assert!(matches!(error.kind(), ErrorKind::Full | ErrorKind::Poisoned), "{error}");
            let cause = error.io_error().map(std::io::Error::kind);
            assert_eq!(cause, Some(std::io::ErrorKind::StorageFull), "{error}");
        }
        rig.disk.restart();
        if ledger.acknowledged > Lsn::ZERO {
            rig.disk.set_capacity(rig.disk.used());
        }
        ledger.check(&rig.open());
    });
}

#[test]
fn an_error_at_any_call_is_reported_and_harms_nothing_acknowledged() {
    at_each_call(|call| {
        let (rig, mut ledger) = (Rig::seeded(call), Ledger::default());
        let must_surface = |op| matches!(op, Op::Write { .. } | Op::Sync(_) | Op::SyncDir);
        let trace = rig.trace();
        rig.disk.inject(call, Fault::Io);
        match ledger.live(&rig) {
            Ok(()) => assert!(!must_surface(trace.take()[call as usize].1)),
            Err(error) => {
                assert!(matches!(error.kind(), ErrorKind::Io | ErrorKind::Poisoned), "{error}");
            }
        }
        let wal = rig.open();
        ledger.check(&wal);
        ledger.acknowledged = wal.recovery().end;
        rig.cut(wal);
        ledger.check(&rig.open());
    });
}
