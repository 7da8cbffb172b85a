//! Reading neighbouring records in one call, and one by one, when no cache has them.

use std::time::Instant;

use pagewal::{DirectIo, Lsn, Options, Wal};

use crate::cache::evict;
use crate::harness::{Outcome, Turn, contender, random_bytes, scratch};
use crate::run;

const NEIGHBOURS: usize = 1000;

pub fn all() {
    run("read_many of 1,000 neighbouring 128 B records, cold", neighbours);
}

/// Each turn opens the log anew, evicts it from the page cache, and reads at a random place.
fn neighbours(title: &str) {
    let (dir, record) = (scratch(), random_bytes(128));
    let wal = Wal::open(&dir).expect("open");
    let lsns = Vec::from_iter((0..400_000).map(|_| wal.append(&record).expect("append").lsn));
    wal.close().expect("close");
    let cold = |direct_io, read: &dyn Fn(&Wal, &[Lsn])| {
        let wal = Options::new().direct_io(direct_io).open(&dir).expect("open");
        evict(dir.path());
        // Far from the tail, which opening has read.
        let chosen = &lsns[fastrand::usize(..lsns.len() / 2)..][..NEIGHBOURS];
        // Timed here, since ending a thread would be a large part of so short a turn.
        let began = Instant::now();
        read(&wal, chosen);
        Turn { per_second: NEIGHBOURS as f64 / began.elapsed().as_secs_f64(), ..Turn::default() }
    };
    let one_by_one = |wal: &Wal, chosen: &[Lsn]| {
        let mut data = Vec::new();
        for &lsn in chosen {
            wal.read_at(lsn, &mut data).expect("read");
            assert!(data == record);
        }
    };
    let together = |wal: &Wal, chosen: &[Lsn]| {
        let mut right = 0;
        wal.read_many(chosen, |_, data| right += usize::from(data == record)).expect("read");
        assert_eq!(right, chosen.len());
    };
    let contenders = vec![
        contender("read_at for each", || cold(DirectIo::Auto, &one_by_one)),
        contender("read_many", || cold(DirectIo::Auto, &together)),
        contender("read_at for each, with no cache", || cold(DirectIo::Always, &one_by_one)),
    ];
    Outcome::of(41, contenders).print(title, 0);
}
