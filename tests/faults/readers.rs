//! Readers that are overtaken, misdirected or interrupted, and what they cost.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use pagewal::ErrorKind::{Closed, Damaged, InvalidLsn, Io, Trimmed};
use pagewal::sim::{Fault, Op};

use crate::rig::*;
use crate::support::*;

/// The reads of records, as segment, place in it and length.
fn reads(trace: &Trace) -> Vec<(String, usize, usize)> {
    let read = |(name, op)| match op {
        Op::Read { offset, len, .. } => Some((name, (offset as usize).checked_sub(PAGE)?, len)),
        _ => None,
    };
    trace.take().into_iter().filter_map(read).collect()
}

#[test]
fn a_paused_reader_whose_segment_is_released_gets_trimmed() {
    let rig = Rig::new().with(|options| options.max_size(2 * FILE_SIZE as u64));
    let wal = rig.open();
    let all = commit_many(&wal, 8, SEGMENT / 4);
    let [mut behind, mut kept] = [0, 4].map(|index| wal.read_from(all[index].lsn).unwrap());
    assert_eq!(behind.next_record().unwrap().unwrap().data(), all[0].data);
    wal.checkpoint(all[5].lsn).unwrap();
    let new = commit_many(&wal, 4, SEGMENT / 4);
    assert_eq!(wal.stats().segments_recycled, 1);
    assert_eq!(assert_fails(behind.next_record(), Trimmed, &[]).lsn(), Some(all[1].lsn));
    assert_eq!(entries(&mut kept), [&all[4..], &new].concat());
}

#[test]
fn lsns_keep_rising_after_everything_is_checkpointed() {
    let (rig, mut end) = (Rig::new(), at(0));
    for size in [SEGMENT, 100, 2 * SEGMENT - 100, 100] {
        let wal = rig.open();
        assert_eq!((wal.first_lsn(), replayed(&wal)), (end, Vec::new()));
        let entry = commit(&wal, size);
        assert_eq!(entry.lsn, end);
        end = entry.end;
        wal.checkpoint(end).unwrap();
        rig.idle();
        rig.cut(wal);
    }
}

#[test]
fn a_follower_sees_each_commit_and_a_replay_stops_where_it_began() {
    let wal = Rig::new().open();
    let a = commit(&wal, 100);
    let (mut follower, mut replay) = (wal.read_from(a.lsn).unwrap(), wal.replay().unwrap());
    assert_eq!(entries(&mut follower), std::slice::from_ref(&a));
    for size in [100, BLOCK - 200, BLOCK, HEADER, SEGMENT] {
        let entry = append(&wal, size);
        wal.write_out(entry.end).unwrap();
        assert_eq!(entries(&mut follower), []);
        wal.flush_all().unwrap();
        assert_eq!(entries(&mut follower), [entry]);
    }
    assert_eq!(entries(&mut replay), [a]);
    assert_eq!(format!("{replay:?}"), "Reader { position: Lsn(0x10064), .. }");
    wal.close().unwrap();
    assert_fails(follower.next_record(), Closed, &[]);
}

#[test]
fn a_wrong_position_is_invalid_and_never_damage() {
    let rig = Rig::new();
    let wal = rig.open();
    wal.append_batch(&mut batch_of([[1; 76]; 2])).unwrap();
    commit(&wal, 100);
    for inside in [at(1), at(299)] {
        assert_at(wal.read_from(inside), InvalidLsn, inside, "no record starts here");
        assert_at(wal.checkpoint(inside), InvalidLsn, inside, "no record starts here");
    }
    let error = assert_fails(wal.checkpoint(at(100)), InvalidLsn, &["middle of a batch"]);
    assert_eq!(error.lsn(), Some(at(100)));
    assert_eq!(entries(&mut wal.read_from(at(100)).unwrap()).len(), 2);
    wal.checkpoint(at(200)).unwrap();
}

#[test]
fn a_bad_record_at_the_checkpoint_is_damage_and_not_a_wrong_position() {
    let rig = Rig::new();
    let wal = rig.open();
    let all = commit_many(&wal, 2, 100);
    wal.checkpoint(all[1].lsn).unwrap();
    // So that the ring no longer has it.
    commit(&wal, 2 * SEGMENT);
    rig.put(all[1].lsn, &[0xff]);
    let mut reader = wal.read_from(all[1].lsn).unwrap();
    assert_at(reader.next_record(), Damaged, all[1].lsn, "header fails its checksum");
}

#[test]
fn a_reader_goes_on_from_where_it_was_once_the_fault_has_passed() {
    let rig = Rig::new();
    let wal = rig.open();
    let all = commit_many(&wal, 3, BLOCK);
    let (mut reader, whole) = (wal.replay().unwrap(), rig.read(&segment(1)));
    reader.next_record().unwrap();
    rig.fail_nth(0, Fault::Io, is_read);
    assert_at(reader.next_record(), Io, all[1].lsn, "cannot read a segment");
    rig.spoil(&all[1]);
    assert_at(reader.next_record(), Damaged, all[1].lsn, "a record fails its checksum");
    rig.write(&segment(1), &whole);
    assert_eq!(entries(&mut reader), all[1..]);
}

#[test]
fn reading_ahead_grows_stops_at_a_segments_end_and_reads_no_block_twice() {
    let rig = Rig::new();
    let wal = rig.open();
    let all = commit_many(&wal, 100, 1000);
    let trace = rig.trace();
    assert_eq!(replayed(&wal), all);
    let expected = [(1, 0, 1), (1, 1, 3), (1, 4, 12), (2, 0, 9)];
    assert_eq!(
        reads(&trace),
        expected.map(|(n, from, len)| (segment(n), from * BLOCK, len * BLOCK))
    );
}

#[test]
fn readers_share_the_eight_files_that_were_opened_last() {
    let rig = Rig::new();
    let wal = rig.open();
    let all = commit_many(&wal, 9, SEGMENT);
    let trace = rig.trace();
    let opens = |from: usize| {
        assert_eq!(entries(&mut wal.read_from(all[from].lsn).unwrap()), all[from..]);
        trace.take().iter().filter(|(_, op)| matches!(op, Op::Open(_))).count()
    };
    assert_eq!([opens(1), opens(1), opens(0)], [8, 0, 9]);
    wal.checkpoint(all[7].lsn).unwrap();
    assert_eq!(opens(7), 0);
}

#[test]
fn finding_a_finished_segment_checks_a_large_record_in_pieces() {
    let rig = Rig::new();
    let wal = rig.open();
    let a = commit(&wal, SEGMENT);
    let trace = rig.trace();
    wal.finished_segments(a.lsn).unwrap().next_segment().unwrap().unwrap();
    let blocks = Vec::from_iter(reads(&trace).iter().map(|(.., len)| len / BLOCK));
    assert_eq!(blocks, [1, 4, 11]);
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

#[test]
fn an_async_wait_lasts_until_there_is_more_and_keeps_no_waker_if_it_is_cancelled() {
    let rig = Rig::new();
    let wal = rig.open();
    let (mut reader, woken) = (wal.replay().unwrap(), Arc::new(Woken::default()));
    let waker = Waker::from(woken.clone());
    let context = &mut Context::from_waker(&waker);
    assert!(pin!(reader.wait_async()).poll(context).is_pending());
    assert_eq!(Arc::strong_count(&woken), 2);

    let mut waiting = Box::pin(reader.wait_async());
    assert!(waiting.as_mut().poll(context).is_pending());
    let a = commit(&wal, 100);
    rig.idle();
    assert!(woken.0.load(SeqCst));
    assert!(matches!(waiting.as_mut().poll(context), Poll::Ready(Ok(()))));
    drop(waiting);

    // With a record left to read, the wait does not move the reader's end.
    commit(&wal, 100);
    assert!(matches!(pin!(reader.wait_async()).poll(context), Poll::Ready(Ok(()))));
    assert_eq!(entries(&mut reader), [a]);
}

#[test]
fn a_reader_that_keeps_up_reads_no_file() {
    let rig = Rig::new();
    let wal = rig.open();
    commit(&wal, BLOCK);
    let first = commit_many(&wal, 2, 100);
    let trace = rig.trace();
    let mut reader = wal.read_from(first[0].lsn).unwrap();
    assert_eq!(entries(&mut reader), first);
    let more = commit_many(&wal, 20, 1000);
    assert_eq!(entries(&mut reader), more);
    assert_eq!(reads(&trace), []);
}
