//! Logs on shared workers, beside the same on threads of their own.

use pagewal::{Options, Wal, Workers};

use crate::harness::{Outcome, TURN, Turn, Worker, contender, scratch, timed};
use crate::run;

pub fn all() {
    for (logs, threads, is_async) in [
        (1, 1, false),
        (1, 16, false),
        (16, 16, false),
        (1, 1, true),
        (4, 16, true),
        (16, 16, true),
    ] {
        let kind = if is_async { "async" } else { "blocking" };
        run(&format!("workers: {kind} commits into {logs} logs from {threads} threads"), |title| {
            let (dir, own) = (scratch(), Options::new().segment_size(1 << 20));
            let sides = [
                ("own threads", own.clone()),
                ("the same again", own.clone()),
                ("four workers", own.clone().workers(&Workers::new(4))),
                ("sixteen workers", own.workers(&Workers::new(16))),
            ];
            let contenders = sides.map(|(name, options)| {
                let open =
                    |index| options.open(dir.path().join(format!("{name} {index}"))).expect("open");
                let logs = Vec::from_iter((0..logs).map(open));
                contender(name, move || turn(&logs, threads, is_async))
            });
            Outcome::of(41, contenders.into()).print(title, 0);
        });
    }
}

fn turn(logs: &[Wal], threads: usize, is_async: bool) -> Turn {
    let work = |worker: &mut Worker| {
        let wal = &logs[worker.index % logs.len()];
        let executor = tokio::runtime::Builder::new_current_thread().build().expect("a runtime");
        while worker.started.elapsed() < TURN {
            worker.time(|| {
                let record = [7; 128];
                let done = if is_async {
                    executor.block_on(wal.commit_async(&record))
                } else {
                    wal.commit(&record)
                };
                done.expect("commit");
            });
        }
    };
    let turn = timed(threads, work, || {});
    logs.iter().for_each(|wal| wal.checkpoint(wal.end_lsn()).expect("checkpoint"));
    turn
}
