//! Writes and syncs that fail, fall short or stop at the drive's cache.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use pagewal::ErrorKind::Poisoned;
use pagewal::sim::Fault;
use pagewal::sync::Method;
use pagewal::{Batch, DirectIo, SyncMethod};

use crate::rig::*;
use crate::support::*;

#[test]
fn after_a_failed_write_or_sync_all_is_refused_and_nothing_is_retried() {
    let steps: [(Filter, _, _); 2] = [
        (is_segment_write, "write a segment", Some(PAGE + BLOCK)),
        (is_segment_sync, "sync a segment", None),
    ];
    for (seed, (picks, action, offset)) in (0..8).zip(steps.into_iter().cycle()) {
        let rig = Rig::seeded(seed);
        let wal = rig.open();
        let all = [commit(&wal, 5000), append(&wal, 9000)];
        rig.fail_nth(0, Fault::Io, picks);
        let error = assert_fails(wal.flush_all(), Poisoned, &[action]);
        assert_names(&error, &segment(1), offset, Some(all[0].end));

        let trace = rig.trace();
        assert_fails(wal.flush_all(), Poisoned, &[action]);
        assert_fails(wal.commit(b"refused"), Poisoned, &[action]);
        assert_fails(wal.checkpoint(all[0].end), Poisoned, &[action]);
        rig.idle();
        assert_eq!(wal.durable_end(), all[0].end);
        assert_fails(wal.close(), Poisoned, &[action]);
        assert_eq!(trace.take(), []);

        let wal = rig.open();
        assert!(!wal.recovery().clean);
        assert!(replayed(&wal) == all || replayed(&wal) == all[..1], "seed {seed}");
        commit(&wal, 100);
    }
}

#[test]
fn what_a_failed_sync_left_only_in_the_cache_is_never_built_on() {
    let mut rescued = 0;
    for seed in 0..32 {
        let (pad, reopened) = (seed & 1 == 1, [DirectIo::Never, DirectIo::Auto][seed >> 1 & 1]);
        let rig = Rig::seeded(seed as u64).with(|options| options.pad_flushes(pad));
        let wal = rig.with(|options| options.direct_io(DirectIo::Never)).open();
        let mut expected = vec![commit(&wal, 5000), append(&wal, 9000)];
        rig.fail_nth(0, Fault::Io, is_segment_sync);
        assert_fails(wal.flush_all(), Poisoned, &[]);
        drop(wal);

        let wal = rig.with(|options| options.direct_io(reopened)).open();
        expected.retain(|entry| entry.end <= wal.recovery().end);
        rescued += expected.len() - 1;
        expected.push(commit(&wal, 100));
        rig.disk.evict_cache();
        rig.cut(wal);
        assert_eq!(replayed(&rig.open()), expected, "seed {seed}");
    }
    assert!((8..32).contains(&rescued), "both outcomes must occur: {rescued}");
}

/// A new file holds zeros, so a record of zeros is whole on the disk once its header is there.
#[test]
fn what_a_failed_sync_left_only_in_the_cache_never_hides_a_record_of_a_padded_log() {
    let mut recovered = 0;
    for seed in 0..64 {
        let rig = Rig::seeded(seed).with(|it| it.pad_flushes(true).direct_io(DirectIo::Never));
        let rig = if seed & 1 == 1 { rig.with(|it| it.mirror("mirror")) } else { rig };
        let fail_commit = |record: &[u8], picks: Filter| {
            let wal = rig.open();
            let start = wal.end_lsn();
            rig.disk.on_call(move |call| picks(call).then_some(Fault::Io));
            assert_fails(wal.commit(record), Poisoned, &[]);
            drop(wal);
            rig.heal();
            start
        };
        fail_commit(&[1; 2 * BLOCK - 100], is_segment_sync);
        let start = fail_commit(&[0; 2 * BLOCK - 24], is_segment_write);

        // Whichever open takes the record, a later one must read it.
        let end = rig.with(|it| it.direct_io(DirectIo::Auto)).open().end_lsn();
        let last = replayed(&rig.open()).pop().map_or(start, |entry| entry.end);
        assert_eq!(last > start, end > start, "seed {seed}");
        recovered += usize::from(end > start);
    }
    assert!(recovered >= 16, "the record must often be recovered: {recovered}");
}

#[test]
fn a_commit_gets_past_the_drives_cache_exactly_if_its_method_says_so() {
    for &method in Method::available() {
        for direct_io in [DirectIo::Always, DirectIo::Never] {
            // The larger record makes writes that only free ring space.
            for size in [100, RING + BLOCK] {
                let rig =
                    Rig::new().with(|options| options.sync_method(method).direct_io(direct_io));
                let wal = rig.open();
                let (a, mode) = (commit(&wal, size), wal.io_mode());
                let is_durable = mode.guarantee.is_durable();
                assert_eq!(mode.guarantee, method.guarantee());
                assert_eq!(mode.to_string().contains("not durable"), !is_durable);
                rig.cut(wal);
                // After writes that only freed ring space, these make a real sync.
                let was_synced = method.write_through().is_some() && size > RING;
                let expected = if is_durable || was_synced { vec![a] } else { Vec::new() };
                assert_eq!(replayed(&rig.open()), expected, "{mode}, {size} bytes");
            }
        }
    }
}

#[test]
fn a_checkpoint_is_behind_a_real_barrier_under_every_method() {
    for &method in Method::available() {
        let rig = Rig::new().with(|options| options.sync_method(method));
        let wal = rig.open();
        let all = commit_many(&wal, 2, 100);
        wal.checkpoint(all[1].lsn).unwrap();
        rig.cut(wal);
        assert_eq!(replayed(&rig.open()), all[1..], "{method}");
    }
}

#[test]
fn short_and_interrupted_transfers_leave_the_same_bytes_and_stay_aligned() {
    let life = |rig: &Rig| {
        let all = commit_many(&rig.open(), 5, 30_000);
        let wal = rig.open();
        assert_eq!(replayed(&wal), all);
        assert_eq!(wal.io_mode().fallback, None);
        drop(wal);
        rig.files()
    };
    for (seed, direct_io) in (0..6).zip([DirectIo::Auto, DirectIo::Never].into_iter().cycle()) {
        let [calm, rough] = [(); 2].map(|()| Rig::seeded(seed).with(|o| o.direct_io(direct_io)));
        let (calls, faults) =
            (AtomicUsize::new(0), [Fault::Short, Fault::Interrupted, Fault::Short]);
        rough.disk.on_call(move |_| faults.get(calls.fetch_add(1, SeqCst) % 4).copied());
        assert!(life(&calm) == life(&rough), "seed {seed}");
        assert!(rough.disk.calls() > calm.disk.calls());
    }
}

#[test]
fn a_write_that_never_makes_progress_fails_instead_of_spinning() {
    // A short direct write of one block is as good as one of no bytes.
    for fault in [Fault::Short, Fault::Interrupted] {
        let rig = Rig::new();
        let wal = rig.open();
        rig.disk.on_call(move |_| Some(fault));
        assert_fails(wal.commit(b"stuck"), Poisoned, &["makes no progress"]);
        assert_eq!(wal.durable_end(), at(0));
    }
}

#[test]
fn a_callers_panic_part_way_through_a_batch_leaves_no_hole() {
    let rig = Rig::new();
    let wal = rig.open();
    let a = append(&wal, 100);
    let records = (0..3).map(|index| if index < 2 { [index] } else { resume_unwind(Box::new(())) });
    let panicked = catch_unwind(AssertUnwindSafe(|| {
        let mut batch: Batch = batch_of(records);
        wal.append_batch(&mut batch)
    }));
    assert!(panicked.is_err());
    let b = commit(&wal, 100);
    rig.cut(wal);
    assert_eq!(replayed(&rig.open()), [a, b]);
}

#[test]
fn a_panic_in_the_file_system_poisons_the_log_and_a_reopened_one_goes_on() {
    let rig = Rig::new();
    let wal = rig.open();
    let a = commit(&wal, 100);
    rig.disk.on_call(|_| resume_unwind(Box::new(())));
    assert_fails(wal.commit(b"lost"), Poisoned, &["panicked"]);
    drop(wal);
    rig.heal();
    let wal = rig.open();
    let b = commit(&wal, 100);
    rig.cut(wal);
    assert_eq!(replayed(&rig.open()), [a, b]);
}
