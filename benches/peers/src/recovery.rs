//! Coming back: replay from a cold cache, and opening after a kill.

use std::env;
use std::path::Path;
use std::process::{self, Command};

use pagewal::Wal;

use crate::cache::evict;
use crate::harness::{Outcome, contender, once, random_bytes, scratch};
use crate::logs::{Log, raft_engine};

pub const CRASH_FLAG: &str = "--crash";

/// Both open their log and go through every record.
pub fn replay(title: &str) {
    const COUNT: u64 = 1_000_000;
    let (ours, theirs, record) = (scratch(), scratch(), random_bytes(128));
    let (wal, engine) = (Wal::open(&ours).expect("open"), raft_engine(theirs.path(), false));
    for _ in 0..COUNT {
        wal.append(&record).expect("append");
        engine.append(&record);
    }
    drop((wal, engine));
    let replay = || {
        let wal = Wal::open(&ours).expect("open");
        let (mut reader, mut count) = (wal.replay().expect("replay"), 0);
        while reader.next_record().expect("read").is_some() {
            count += 1;
        }
        assert_eq!(count, COUNT);
    };
    let recover = || assert!(raft_engine(theirs.path(), false).get(1, b"k").is_some());
    let cold = |dir: &Path, work: &(dyn Fn() + Sync)| {
        evict(dir);
        once(COUNT, work)
    };
    let contenders = vec![
        contender("pagewal", || cold(ours.path(), &replay)),
        contender("raft-engine", || cold(theirs.path(), &recover)),
    ];
    Outcome::of(11, contenders).print(title, 1);
}

/// The child's part: adds `mebibytes` to the log, and dies without closing it.
pub fn crash(dir: &str, mebibytes: &str) -> ! {
    let (wal, record) = (Wal::open(dir).expect("open"), random_bytes(64 << 10));
    for _ in 0..mebibytes.parse::<u64>().expect("a number") * 16 {
        wal.append(&record).expect("append");
    }
    wal.flush_all().expect("flush");
    process::exit(0)
}

pub fn open_after_kill(title: &str) {
    let grow = |dir: &Path, mebibytes: u64| {
        let mut child = Command::new(env::current_exe().expect("own path"));
        assert!(
            child
                .arg(CRASH_FLAG)
                .arg(dir)
                .arg(mebibytes.to_string())
                .status()
                .expect("child")
                .success()
        );
    };
    let contenders = [1, 10].map(|gibibytes| {
        let dir = scratch();
        grow(dir.path(), gibibytes << 10);
        let end = pagewal::inspect::open(&dir).expect("inspect").end_lsn();
        contender(&format!("pagewal, {gibibytes} GiB"), move || {
            pagewal::offline::truncate(&dir, end).expect("truncate");
            // The work depends on where in a segment, and how far past the mark, the log ends.
            grow(dir.path(), fastrand::u64(32..48));
            let opened = std::sync::OnceLock::new();
            let turn = once(1, || _ = opened.set(Wal::open(&dir).expect("open")));
            assert!(!opened.get().expect("opened").recovery().clean);
            turn
        })
    });
    Outcome::of(41, contenders.into()).print(title, 0);
}
