//! The calls that reach the file system: how many, how aligned, and on which handle.

use std::path::Path;
use std::time::Duration;

use pagewal::sync::Method;
use pagewal::vfs::SyncKind;
use pagewal::{DirectIo, ErrorKind, Options, SyncMethod, Wal};
use tempfile::TempDir;

use crate::spy::{Op, Refusal, Spy, Write};
use crate::support::*;

const BLOCK: usize = 4 * KIB;

/// A ring and segments so large that the background writer has no reason to write.
fn roomy() -> Options {
    Options::new().segment_size(2 << 20).buffer_size(1 << 20).flush_interval(Duration::MAX)
}

/// A log whose first segment is already open for writing.
fn spied_log(options: Options) -> (TempDir, Spy, Wal) {
    let (dir, spy) = (temp_dir(), Spy::default());
    let wal = options.vfs(spy.vfs()).open(&dir).unwrap();
    wal.commit(b"first").unwrap();
    (dir, spy, wal)
}

/// Whether the test's directory has direct I/O at all; `target/` may be on any file system.
fn has_direct_io() -> bool {
    let dir = temp_dir();
    small().direct_io(DirectIo::Always).open(&dir).is_ok()
}

#[track_caller]
fn one_write_and_one_sync(ops: &[Op]) -> &Write {
    let [Op::Write(write), Op::Sync(_)] = ops else { panic!("{ops:?}") };
    assert!(write.is_aligned_to(BLOCK), "{write:?}");
    write
}

#[test]
fn a_100_kib_commit_is_one_aligned_direct_write_and_one_sync() {
    let (_dir, spy, wal) = spied_log(Options::new().flush_interval(Duration::MAX));
    let ops = spy.ops_of(|| wal.commit(&payload(0, 100 * KIB)).unwrap());
    let write = one_write_and_one_sync(&ops);
    assert_eq!((write.offset, write.len()), (PAGE as u64, 100 * KIB + BLOCK));
    assert_eq!(write.mode.direct, has_direct_io());
    assert_eq!(wal.io_mode().direct, write.mode.direct);
    assert_eq!((wal.stats().writes, wal.stats().syncs), (2, 2), "on any thread");
}

#[test]
fn a_small_commit_writes_only_the_block_that_changed() {
    let (_dir, spy, wal) = spied_log(roomy());
    wal.commit(&payload(0, BLOCK)).unwrap();
    let ops = spy.ops_of(|| wal.commit(b"small").unwrap());
    let write = one_write_and_one_sync(&ops);
    assert_eq!((write.offset, write.len()), ((PAGE + BLOCK) as u64, BLOCK));
}

#[test]
fn appends_that_fit_the_ring_do_no_io_on_the_calling_thread() {
    let (_dir, spy, wal) = spied_log(roomy());
    let mut batch = batch_of([[1; 64]; 2]);
    let ops = spy.ops_of(|| {
        for _ in 0..2000 {
            wal.append(&[0; 128]).unwrap();
            wal.append_batch(&mut batch).unwrap();
        }
    });
    assert_eq!(ops, []);
}

#[test]
fn a_commit_across_the_rings_wrap_is_still_one_write() {
    let (_dir, spy, wal) = spied_log(roomy());
    // Less than an eighth of the ring at a time, which the background writer leaves alone.
    let record = payload(0, 100 * KIB);
    let mut wraps = 0;
    for _ in 0..12 {
        let ops = spy.ops_of(|| wal.commit(&record).unwrap());
        // Up to the wrap, from the ring's start, and the private copy of the last block.
        wraps += usize::from(one_write_and_one_sync(&ops).slices.len() == 3);
    }
    assert_eq!((wraps, wal.stats().writes), (1, 13));
    assert_replays(&wal, &[&[&b"first"[..]][..], &[&record[..]; 12]].concat());
}

#[test]
fn a_segment_is_synced_before_the_next_is_written_under_every_method() {
    for &method in Method::available() {
        let (_dir, spy, wal) = spied_log(small().sync_method(method));
        let mut calls = spy.calls_during(|| wal.commit(&payload(0, SEGMENT)).unwrap());
        // Later segments are being prepared meanwhile; the second was ready at open.
        let is_in = |path: &Path, number: u64| path.ends_with(format!("{number:016x}.wal"));
        let switch = calls
            .iter()
            .position(|call| is_in(&call.path, 2) && matches!(call.op, Op::Write(_)))
            .unwrap();
        let last_of_first = calls.iter().rposition(|call| is_in(&call.path, 1)).unwrap();
        assert!(last_of_first < switch, "{method}: {calls:#?}");
        let op = calls.swap_remove(last_of_first).op;
        assert!(
            matches!(op, Op::Sync(kind) if !matches!(kind, SyncKind::Range { .. })),
            "{method}"
        );
    }
}

#[test]
#[cfg(target_os = "linux")] // Other platforms map the methods to other calls.
fn each_method_makes_the_call_that_it_is_named_after() {
    use pagewal::vfs::WriteThrough;

    let range = SyncKind::Range { offset: PAGE as u64, len: BLOCK as u64 };
    for (method, flag, sync) in [
        (Method::Fdatasync, None, Some(SyncKind::Data)),
        (Method::Fsync, None, Some(SyncKind::Fsync)),
        (Method::OpenDatasync, Some(WriteThrough::Data), None),
        (Method::OpenSync, Some(WriteThrough::DataAndMetadata), None),
        (Method::SyncFileRange, None, Some(range)),
        (Method::None, None, None),
    ] {
        let (_dir, spy, wal) = spied_log(small().sync_method(method));
        let ops = spy.ops_of(|| wal.commit(b"record").unwrap());
        let [Op::Write(write), rest @ ..] = &ops[..] else { panic!("{method}: {ops:?}") };
        assert_eq!(write.mode.write_through, flag, "{method}");
        assert_eq!(rest, sync.map(Op::Sync).as_slice(), "{method}");
    }
}

#[test]
fn writes_that_only_free_ring_space_are_not_write_through_and_the_next_flush_syncs_them() {
    for &method in Method::available().iter().filter(|method| method.write_through().is_some()) {
        let (_dir, spy, wal) = spied_log(roomy().buffer_size(RING).sync_method(method));
        let mut calls = spy.calls_during(|| {
            (0..100).for_each(|n| _ = wal.append(&payload(n, 2 * KIB)).unwrap());
            wal.flush_all().unwrap();
        });
        calls.retain(|call| is_segment(&call.path));
        let (last, writes) = calls.split_last().unwrap();
        assert!(matches!(last.op, Op::Sync(_)), "{method}: {last:?}");
        assert!(writes.len() > 200 * KIB / RING, "{method}: {writes:?}");
        for call in writes {
            let is_plain =
                matches!(&call.op, Op::Write(write) if write.mode.write_through.is_none());
            assert!(is_plain, "{method}: {call:?}");
        }

        let ops = spy.ops_of(|| wal.commit(b"alone").unwrap());
        let [Op::Write(write)] = &ops[..] else { panic!("{method}: {ops:?}") };
        assert_eq!(write.mode.write_through, method.write_through());
    }
}

#[test]
fn buffered_io_that_was_asked_for_is_not_reported_as_a_fallback() {
    let (_dir, spy, wal) = spied_log(small().direct_io(DirectIo::Never));
    let ops = spy.ops_of(|| wal.commit(b"record").unwrap());
    assert!(!one_write_and_one_sync(&ops).mode.direct);
    assert_eq!((wal.io_mode().direct, wal.io_mode().fallback), (false, None));
}

#[track_caller]
fn assert_fell_back(wal: &Wal) {
    let mode = wal.io_mode();
    assert!(!mode.direct && mode.guarantee.is_durable(), "{mode}");
    let reason = mode.fallback.as_ref().expect("a reason");
    assert!(mode.to_string().contains(&format!("buffered I/O because {reason}")), "{mode}");
}

const REFUSALS: [Refusal; 5] =
    [Refusal::UpFront, Refusal::HugeSector, Refusal::AtOpen, Refusal::AtWrite, Refusal::AtRead];

#[test]
fn direct_io_refused_from_the_start_falls_back_at_open_and_says_why() {
    for refusal in REFUSALS {
        let (dir, spy) = (temp_dir(), Spy::default());
        spy.refuse(refusal);
        small().open(&dir).unwrap().append(b"first").unwrap();
        let wal = small().vfs(spy.vfs()).open(&dir).unwrap();
        assert_fell_back(&wal);
        wal.commit(b"second").unwrap();
        let ops = spy.ops_of(|| wal.commit(b"third").unwrap());
        assert!(!one_write_and_one_sync(&ops).mode.direct, "{refusal:?}");
        assert_replays(&wal, &["first", "second", "third"]);
    }
}

#[test]
fn direct_io_refused_later_falls_back_without_losing_a_record_or_a_sync() {
    for refusal in [Refusal::AtOpen, Refusal::AtWrite, Refusal::AtRead] {
        let (_dir, spy, wal) = spied_log(small());
        spy.refuse(refusal);
        let ops = spy.ops_of(|| wal.commit(b"second").unwrap());
        assert!(matches!(ops[..], [.., Op::Write(_), Op::Sync(_)]), "{refusal:?}: {ops:?}");
        let third = payload(0, 3 * SEGMENT);
        wal.commit(&third).unwrap();
        assert_replays(&wal, &[&b"first"[..], b"second", &third]);
        assert_fell_back(&wal);
    }
}

#[test]
fn required_direct_io_that_is_refused_is_unsupported() {
    let (dir, wal) = new_log();
    wal.append(b"record").unwrap();
    drop(wal);
    let before = Snapshot::of(&dir);
    for refusal in REFUSALS {
        let spy = Spy::default();
        spy.refuse(refusal);
        let opened = small().vfs(spy.vfs()).direct_io(DirectIo::Always).open(&dir);
        assert_fails(opened, ErrorKind::Unsupported, &["DirectIo::Always", "drop the option"]);
        before.assert_unchanged(&dir);
    }
}

#[test]
#[cfg(target_os = "linux")] // Only Linux has a tmpfs at a known path.
fn tmpfs_works_under_every_method_and_the_fallback_is_reported() {
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    let mut expected = Vec::new();
    for &method in Method::available() {
        let record = payload(expected.len() as u64, SEGMENT);
        small().sync_method(method).open(&dir).unwrap().commit(&record).unwrap();
        expected.push(record);
    }
    let wal = small().open(&dir).unwrap();
    assert_fell_back(&wal);
    assert_replays(&wal, &expected);
}
