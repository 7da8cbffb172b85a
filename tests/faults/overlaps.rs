//! One call is held still on its thread while others go on.

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, mpsc};
use std::thread;

use pagewal::ErrorKind::{Poisoned, Trimmed};
use pagewal::sim::{Fault, SimDisk};
use pagewal::{CommitDelay, Lsn};

use crate::rig::*;
use crate::support::*;

type Outcome = fn() -> Option<Fault>;

/// Holds the next call of some kind. Dropping it lets that call go on.
struct Gate {
    arrived: mpsc::Receiver<()>,
    outcome: mpsc::Sender<Outcome>,
}

impl Gate {
    fn before(rig: &Rig, picks: Filter) -> Gate {
        let ((arrive, arrived), (outcome, awaited)) = (mpsc::channel(), mpsc::channel::<Outcome>());
        let (awaited, used) = (Mutex::new(awaited), AtomicBool::new(false));
        rig.disk.on_call(move |call| {
            if !picks(call) || used.swap(true, SeqCst) {
                return None;
            }
            arrive.send(()).ok()?;
            let outcome = awaited.lock().unwrap().recv().ok()?;
            outcome()
        });
        Gate { arrived, outcome }
    }

    fn wait(&self) {
        eventually("the call is made", || self.arrived.try_recv().is_ok());
    }
}

fn threaded() -> Rig {
    Rig::on(SimDisk::with_threads(0)).with(|options| options.commit_delay(CommitDelay::None))
}

#[test]
fn a_sync_vouches_only_for_what_was_written_before_it() {
    let rig = threaded().with(|options| options.buffer_size(4 * SEGMENT));
    let wal = rig.open();
    let (a, b) = thread::scope(|scope| {
        let gate = Gate::before(&rig, is_segment_sync);
        let a = scope.spawn(|| commit(&wal, 100));
        gate.wait();
        let b = append(&wal, SEGMENT);
        drop(gate);
        (a.join().unwrap(), b)
    });
    assert_eq!(wal.durable_end(), a.end);
    wal.write_out(b.end).unwrap();
    let c = commit(&wal, 100);
    rig.cut(wal);
    assert_eq!(replayed(&rig.open()), [a, b, c]);
}

/// Queues four committers and an append that lacks ring space behind a sync. Then it gives that
/// sync an outcome, or closes the log. Gives what each was told, and the end found after a cut.
fn queue_behind_a_sync(outcome: Option<Outcome>) -> (Vec<pagewal::Result<Lsn>>, Lsn) {
    let rig = threaded();
    let wal = rig.open();
    let results = thread::scope(|scope| {
        let (wal, gate) = (&wal, Gate::before(&rig, is_segment_sync));
        let commit = |len| scope.spawn(move || wal.commit(&vec![7; len]).map(|done| done.end));
        let mut threads = Vec::from([76; 4].map(commit));
        gate.wait();
        eventually("all have queued", || wal.stats().commits == 4);
        threads.push(commit(2 * RING));
        eventually("the ring is full", || wal.stats().ring_full_waits > 0);
        match outcome {
            Some(outcome) => gate.outcome.send(outcome).unwrap(),
            None => {
                scope.spawn(|| wal.close().unwrap());
                eventually("closing has begun", || wal.checkpoint(Lsn::ZERO).is_err());
            }
        }
        drop(gate);
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    rig.cut(wal);
    (results, rig.open().recovery().end)
}

#[test]
fn a_sync_that_fails_or_panics_wakes_every_waiter_with_the_error() {
    let outcomes: [(Outcome, _); 2] =
        [(|| Some(Fault::Io), "simulated"), (|| resume_unwind(Box::new(())), "panicked")];
    for (outcome, words) in outcomes {
        for result in queue_behind_a_sync(Some(outcome)).0 {
            assert_fails(result, Poisoned, &[words]);
        }
    }
}

#[test]
fn closing_makes_every_waiter_durable() {
    let (results, end) = queue_behind_a_sync(None);
    assert_eq!(end, at(400 + HEADER + 2 * RING));
    assert_eq!(results.into_iter().map(Result::unwrap).max(), Some(end));
}

/// The simulated disk panics, which poisons the log, if a write's buffers change under it.
#[test]
fn appends_never_change_the_memory_of_a_write_in_progress() {
    for first in [100, BLOCK, BLOCK + 100] {
        let rig = threaded();
        let wal = rig.open();
        let all = thread::scope(|scope| {
            let gate = Gate::before(&rig, is_segment_write);
            let a = scope.spawn(|| commit(&wal, first));
            gate.wait();
            let same_block = append(&wal, 100);
            let around_the_ring = scope.spawn(|| commit(&wal, RING));
            eventually("the ring is full", || wal.stats().ring_full_waits > 0);
            drop(gate);
            [a.join().unwrap(), same_block, around_the_ring.join().unwrap()]
        });
        assert_eq!(replayed(&wal), all);
    }
}

#[test]
fn a_segment_that_is_reused_during_a_read_gives_trimmed_and_not_damage() {
    for has_file_open in [false, true] {
        let rig = threaded().with(|options| options.max_size(2 * FILE_SIZE as u64));
        let wal = rig.open();
        let all = commit_many(&wal, 8, SEGMENT / 4);
        let mut reader = wal.replay().unwrap();
        if has_file_open {
            reader.next_record().unwrap();
        }
        let result = thread::scope(|scope| {
            let gate = Gate::before(&rig, is_read);
            let read = scope.spawn(|| drain(&mut reader));
            gate.wait();
            wal.checkpoint(wal.end_lsn()).unwrap();
            commit_many(&wal, 4, SEGMENT / 4);
            drop(gate);
            read.join().unwrap()
        });
        assert_eq!(result.0, []);
        let error = assert_fails(result.1, Trimmed, &[]);
        assert_eq!(error.lsn(), Some(all[usize::from(has_file_open)].lsn));
    }
}
