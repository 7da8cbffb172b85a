//! One turn of each kind of work in `cargo bench`. Each has a new log, since where its files lie
//! matters as much as a small change to the code.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use super::log::{Batch, CommitDelay, DirectIo, Options, Wal};
use crate::harness::{
    TURN, Turn, Worker, for_a_while, in_bulk, once, random_bytes, scratch, timed,
};

type Row = (&'static str, fn() -> Turn);

pub const ALL: &[Row] = &[
    ("128 B commits, 1 thread", || commits(Options::new(), 128, 1)),
    ("128 B commits, 4 threads", || commits(Options::new(), 128, 4)),
    ("128 B commits, 16 threads", || commits(Options::new(), 128, 16)),
    ("128 B commits, 256 threads", || commits(Options::new(), 128, 256)),
    ("4 KiB commits, 16 threads", || commits(Options::new(), 4096, 16)),
    ("buffered commits", || commits(Options::new().direct_io(DirectIo::Never), 128, 16)),
    ("padded commits", || commits(Options::new().pad_flushes(true), 128, 16)),
    ("undelayed commits", || commits(Options::new().commit_delay(CommitDelay::None), 128, 16)),
    ("commits with a follower", followed),
    ("commits from 1 task", || tasks(1)),
    ("commits from 16 tasks", || tasks(16)),
    ("commits from 10,000 tasks", || tasks(10_000)),
    ("128 B appends, 1 thread", || appends(128, 1)),
    ("128 B appends, 2 threads", || appends(128, 2)),
    ("128 B appends, 16 threads", || appends(128, 16)),
    ("64 KiB appends, growing", || on_new_log(Options::new(), |wal| fill(wal, 64 << 10, false))),
    ("64 KiB appends, recycling", recycling),
    ("replay of 128 B records", || replay(128)),
    ("replay of 64 KiB records", || replay(64 << 10)),
];

const BULK_BYTES: usize = 128 << 20;

fn on_new_log(options: Options, turn: impl FnOnce(&Arc<Wal>) -> Turn) -> Turn {
    let dir = scratch();
    turn(&Arc::new(options.open(&dir).expect("open")))
}

fn commit_from(wal: &Wal, len: usize, threads: usize) -> Turn {
    let record = random_bytes(len);
    let commit = || _ = wal.commit(&record).expect("commit");
    // The adaptive delay learns the load first.
    for_a_while(threads, TURN / 6, commit);
    for_a_while(threads, TURN, commit)
}

fn commits(options: Options, len: usize, threads: usize) -> Turn {
    on_new_log(options, |wal| commit_from(wal, len, threads))
}

fn followed() -> Turn {
    on_new_log(Options::new(), |wal| {
        let (done, mut reader) =
            (AtomicBool::new(false), wal.read_from(wal.end_lsn()).expect("read"));
        thread::scope(|scope| {
            scope.spawn(|| {
                while reader.wait(Duration::from_millis(10)).expect("wait") || !done.load(Relaxed) {
                    while reader.next_record().expect("read").is_some() {}
                }
            });
            let turn = commit_from(wal, 128, 1);
            done.store(true, Relaxed);
            turn
        })
    })
}

fn tasks(count: usize) -> Turn {
    let runtime = tokio::runtime::Builder::new_multi_thread().build().expect("runtime");
    let task = |wal: Arc<Wal>, started: Instant| async move {
        let (mut batch, mut count) = (Batch::new(), 0);
        batch.push(&[7; 128]);
        while started.elapsed() < 2 * TURN {
            let appended = wal.append_async(&mut batch).await.expect("append");
            wal.flush_async(appended.lsn).await.expect("flush");
            count += 1;
        }
        count
    };
    on_new_log(Options::new(), |wal| {
        let work = |worker: &mut Worker| {
            let spawn = |_| runtime.spawn(task(wal.clone(), worker.started));
            for handle in Vec::from_iter((0..count).map(spawn)) {
                worker.count += runtime.block_on(handle).expect("task");
            }
        };
        timed(1, work, || {})
    })
}

fn appends(len: usize, threads: usize) -> Turn {
    let record = random_bytes(len);
    on_new_log(Options::new(), |wal| {
        let append = || _ = wal.append(&record).expect("append");
        in_bulk(threads, TURN, append, || wal.flush_all().expect("flush"))
    })
}

fn fill(wal: &Wal, len: usize, checkpoints: bool) -> Turn {
    let (record, count) = (random_bytes(len), BULK_BYTES / len);
    once(count as u64, || {
        for _ in 0..4 {
            (0..count / 4).for_each(|_| _ = wal.append(&record).expect("append"));
            if checkpoints {
                wal.checkpoint(wal.end_lsn()).expect("checkpoint");
            }
        }
        wal.flush_all().expect("flush");
    })
}

fn recycling() -> Turn {
    on_new_log(Options::new(), |wal| [(); 3].map(|()| fill(wal, 64 << 10, true))[2])
}

fn replay(len: usize) -> Turn {
    on_new_log(Options::new(), |wal| {
        fill(wal, len, false);
        once((BULK_BYTES / len) as u64, || {
            let mut reader = wal.replay().expect("replay");
            while reader.next_record().expect("read").is_some() {}
        })
    })
}
