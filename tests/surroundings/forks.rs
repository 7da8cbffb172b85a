//! A process that forks with a log open.

#![allow(unsafe_code)]

use std::io::{self, Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use pagewal::streams::{Change, Entries};
use pagewal::{ErrorKind, inspect, offline};

use crate::child::in_own_process;
use crate::fixtures::*;
use crate::support::*;

/// Runs `work` in a forked child, which is killed if it hangs.
fn fork(work: impl FnOnce()) -> libc::pid_t {
    // SAFETY: the child never returns from here, and the C library keeps allocation working in it.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            libc::_exit(catch_unwind(AssertUnwindSafe(work)).is_err().into());
        }
        child
    }
}

#[track_caller]
fn assert_succeeds(child: libc::pid_t) {
    let mut status = -1;
    // SAFETY: `status` is valid.
    assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
    assert_eq!(status, 0, "the forked child failed");
}

#[track_caller]
fn assert_names_the_fork(result: pagewal::Result<impl std::fmt::Debug>) {
    assert_fails(result, ErrorKind::Closed, &["fork"]);
}

#[test]
fn every_call_in_a_forked_child_process_is_an_error_that_names_the_fork() {
    in_own_process(|| {
        let ((dir, wal), elsewhere) = (new_log(), temp_dir());
        let records = fill(&wal, 0);
        let (lsn, bookmark) = (records[0].lsn, wal.starting_bookmark(records[0].lsn).unwrap());
        let (mut reader, mut finished) =
            (wal.replay().unwrap(), wal.finished_segments(lsn).unwrap());
        let segment = finished.next_segment().unwrap().unwrap();
        let unflushed = wal.append(b"unflushed").unwrap().lsn;
        assert_succeeds(fork(|| {
            (0..300).for_each(|_| assert_names_the_fork(wal.commit(&payload(0, KIB))));
            assert_names_the_fork(wal.append_batch(&mut batch_of(["a"])));
            assert_names_the_fork(wal.append_vectored(&[]));
            assert_names_the_fork(wal.flush(unflushed));
            assert_names_the_fork(wal.flush_all());
            assert_names_the_fork(wal.flush_async(unflushed).wait());
            assert_names_the_fork(wal.write_out(unflushed));
            assert_names_the_fork(wal.checkpoint(records[2].lsn));
            assert_names_the_fork(wal.create_slot("slot", lsn));
            assert_names_the_fork(wal.switch_segment());
            assert_names_the_fork(wal.backup(&elsewhere));
            assert_names_the_fork(wal.replay());
            assert_names_the_fork(wal.resume(bookmark));
            assert_names_the_fork(wal.read_at(lsn, &mut Vec::new()));
            assert_names_the_fork(reader.next_record());
            assert_names_the_fork(reader.wait(Duration::MAX));
            assert_names_the_fork(finished.next_segment());
            assert_names_the_fork(segment.copy_to(&elsewhere));
            assert_names_the_fork(wal.close());
            assert_eq!((wal.first_lsn(), wal.stats().commits), (lsn, 10));
            assert_fails(small().open(&dir), ErrorKind::Locked, &[]);
        }));
        wal.close().unwrap();
        assert_eq!(inspect::verify(&dir).unwrap().records, 21);
    });
}

#[test]
fn a_forked_child_process_that_drops_a_busy_log_leaves_it_to_the_parent() {
    in_own_process(|| {
        let ((dir, wal), is_done) = (new_log(), AtomicBool::new(false));
        let committed = thread::scope(|scope| {
            let committer = scope.spawn(|| {
                let records = (0..).map(|seed| payload(seed, KIB));
                let records = records.take_while(|_| !is_done.load(Relaxed));
                Vec::from_iter(records.inspect(|data| _ = wal.commit(data).unwrap()))
            });
            let forks = catch_unwind(AssertUnwindSafe(|| {
                for _ in 0..100 {
                    // SAFETY: nothing else in the child uses its copy of the log, or drops it.
                    assert_succeeds(fork(|| drop(unsafe { std::ptr::read(&wal) })));
                    assert_fails(small().open(&dir), ErrorKind::Locked, &[]);
                }
            }));
            is_done.store(true, Relaxed);
            forks.and(committer.join()).unwrap()
        });
        assert_eq!(inspect::open(&dir).unwrap().status(), inspect::Status::Open);
        wal.close().unwrap();
        assert_replays(&small().open(&dir).unwrap(), &committed);
    });
}

#[test]
fn a_daemons_child_process_opens_the_log_again_once_its_parent_is_gone() {
    in_own_process(|| {
        let (dir, (mut outcome, mut report)) = (temp_dir(), io::pipe().unwrap());
        let path = dir.path();
        assert_succeeds(fork(move || {
            let wal = small().open(path).unwrap();
            wal.commit(b"parent").unwrap();
            let mut inherited = Some(wal);
            fork(|| {
                drop(inherited.take());
                eventually("the parent has gone", || {
                    small().open(path).and_then(|wal| wal.commit(b"child")).is_ok()
                });
                report.write_all(b"done").unwrap();
            });
            // As `daemon(3)` exits.
            std::mem::forget(inherited);
        }));
        outcome.read_exact(&mut [0; 4]).unwrap();
        assert_replays(&small().open(&dir).unwrap(), &["parent", "child"]);
    });
}

#[test]
fn a_forked_child_process_neither_keeps_a_closed_log_locked_nor_applies_its_parents_repair() {
    in_own_process(|| {
        let (dir, wal) = new_log();
        let records = fill(&wal, 0);
        let (mut signal, mut release) = io::pipe().unwrap();
        let sleeper = fork(|| signal.read_exact(&mut [0]).unwrap());
        drop(wal);
        flip_at(&dir, records[4].lsn);
        let mut repair = Some(offline::repair(&dir).unwrap());
        release.write_all(&[0]).unwrap();
        assert_succeeds(sleeper);

        let before = Snapshot::of(&dir);
        assert_succeeds(fork(|| assert_names_the_fork(repair.take().unwrap().apply())));
        before.assert_unchanged(&dir);
        assert_fails(small().open(&dir), ErrorKind::Locked, &[]);
    });
}

/// A fork during a direct transfer can leave the data in the wrong process (open(2)).
#[test]
fn a_forked_child_process_does_not_get_the_memory_of_direct_writes() {
    in_own_process(|| {
        const RING: u64 = 64 << 20;
        let mapped = || {
            let pages = std::fs::read_to_string("/proc/self/statm").unwrap();
            // SAFETY: the call takes no pointer.
            let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
            pages.split(' ').next().unwrap().parse::<u64>().unwrap() * page
        };
        let dir = temp_dir();
        let wal = small().buffer_size(RING as usize).open(&dir).unwrap();
        fill(&wal, 0);
        thread::sleep(Duration::from_secs(1));
        let in_parent = mapped();
        assert_succeeds(fork(|| assert!(mapped() < in_parent - RING / 2)));
    });
}

#[test]
fn streams_in_a_forked_child_process_are_left_alone() {
    in_own_process(|| {
        let dir = temp_dir();
        let mut streams = Some(small().open_streams(&dir).unwrap());
        let (mut change, mut entries) = (Change::new(), Entries::new());
        change.push(1, 0, b"entry");
        streams.as_ref().unwrap().commit(&mut change).unwrap();
        let mut follower = Some(streams.as_ref().unwrap().follow(1, 0).unwrap());
        assert_succeeds(fork(|| {
            let (streams, mut follower) = (streams.take().unwrap(), follower.take().unwrap());
            assert_names_the_fork(streams.commit(&mut change));
            assert_names_the_fork(streams.read(1, 0..1, 0, &mut entries));
            assert_names_the_fork(streams.get(1, b""));
            assert_names_the_fork(streams.follow(1, 0));
            assert_names_the_fork(follower.read(0, &mut entries));
            assert_names_the_fork(follower.wait(Duration::MAX));
            assert_eq!((streams.ids(), streams.range(1), streams.heavy()), (vec![], None, vec![]));
        }));
        streams.unwrap().commit(&mut change).unwrap();
    });
}
