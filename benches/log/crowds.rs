//! The log under a crowd of appenders, and while it deletes a crowd of files.

use std::time::Duration;

use pagewal::Options;

use crate::harness::{Outcome, Turn, contender, for_a_while, random_bytes, scratch};
use crate::{on_log, run};

pub fn all() {
    for (ring, name) in [(256 << 10, "a 256 KiB"), (8 << 20, "the default")] {
        run(&format!("crowds: 100 KB appends through {name} ring"), |title| {
            let (dir, record) = (scratch(), &random_bytes(100_000));
            let wal = &Options::new().buffer_size(ring).open(&dir).expect("open");
            let append = move || _ = wal.append(record).expect("append");
            let turn = move |threads| for_a_while(threads, Duration::from_millis(500), append);
            let contenders = [16, 1000].map(|threads| {
                contender(&format!("{threads} threads"), move || on_log(wal, || turn(threads)))
            });
            Outcome::of(5, contenders.into()).print(title, 0);
        });
    }
    run("crowds: 4 KiB commits for a second after a checkpoint", |title| {
        let contenders = [(10, "that frees 10 segments"), (5000, "that frees 5,000")]
            .map(|(segments, name)| contender(name, move || commit_after_freeing(segments)));
        Outcome::of(3, contenders.into()).print(title, 0);
    });
}

fn commit_after_freeing(segments: usize) -> Turn {
    const SEGMENT: usize = 64 << 10;
    let (dir, record) = (scratch(), random_bytes(SEGMENT));
    let wal = Options::new().segment_size(SEGMENT as u64).open(&dir).expect("open");
    (0..segments).for_each(|_| _ = wal.append(&record).expect("append"));
    wal.checkpoint(wal.end_lsn()).expect("checkpoint");
    for_a_while(1, Duration::from_secs(1), || _ = wal.commit(&record[..4096]).expect("commit"))
}
