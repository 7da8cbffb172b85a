//! Many logs on a few shared threads.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use pagewal::sim::SimDisk;
use pagewal::streams::Change;
use pagewal::{ErrorKind, Workers};
use testkit::gate::{Gate, block_on, gated_vfs};
use testkit::tap::{Call, Tap};

use crate::support::*;

#[test]
fn a_thousand_logs_share_four_workers_and_commit_while_others_hang() {
    let threads = Arc::new(Mutex::new(HashSet::new()));
    let (seen, test) = (threads.clone(), thread::current().id());
    let noting = Tap::new(move |_, _| {
        let thread = thread::current();
        seen.lock()
            .unwrap()
            .extend((thread.id() != test).then(|| (thread.id(), thread.name().map(str::to_owned))));
        Ok(())
    });
    let options = small().page_size(4 * KIB).buffer_size(8 * KIB).workers(&Workers::new(4));
    let open =
        |seed| options.clone().vfs(noting.clone().on(SimDisk::with_threads(seed))).open("log");
    let logs = Vec::from_iter((0..1000).map(|seed| open(seed).unwrap()));
    let commit_all = || {
        let flushes =
            Vec::from_iter(logs.iter().map(|wal| wal.flush_async(wal.append(b"put").unwrap().lsn)));
        flushes
            .iter()
            .for_each(|flush| assert!(flush.wait_timeout(Duration::from_secs(120)).unwrap()));
    };
    commit_all();
    // A busy machine can hold a worker up, and so bring in a few more.
    let seen = threads.lock().unwrap().clone();
    assert!(
        seen.len() < 100 && seen.iter().all(|(_, name)| name.as_deref() == Some("pagewal-worker")),
        "{seen:?}"
    );

    let gate = Arc::<Gate>::default();
    let hanging = gated_vfs(&gate, |call| matches!(call, Call::Sync(_)));
    let open =
        |seed| options.clone().vfs(hanging.clone().on(SimDisk::with_threads(seed))).open("log");
    let hung = Vec::from_iter((0..6).map(|seed| open(seed).unwrap()));
    let shut = gate.shut();
    let flushes =
        Vec::from_iter(hung.iter().map(|wal| wal.flush_async(wal.append(b"put").unwrap().lsn)));
    commit_all();
    block_on(logs[0].commit_async(&[1; 5 * SEGMENT])).unwrap();
    assert!(flushes.iter().all(|flush| !flush.wait_timeout(Duration::ZERO).unwrap()));
    drop(shut);
    flushes.into_iter().for_each(|flush| block_on(flush).unwrap());
    assert!(logs[1..].iter().all(|wal| entries(&mut wal.replay().unwrap()).len() == 2));
}

#[test]
fn one_worker_runs_tasks_that_wait_for_each_other_and_their_timers() {
    let options = small().workers(&Workers::new(1)).vfs(SimDisk::with_threads(1));
    let options =
        options.flush_interval(Duration::from_millis(5)).record_times(Duration::from_millis(5));
    let streams = options.max_size(8 * (SEGMENT + PAGE) as u64).open_streams("log").unwrap();
    let mut change = Change::new();
    change.push(9, 0, b"an idle stream's entry");
    for index in 0..400 {
        change.push(1, index, &[7; 3000]);
        change.trim(1, index);
        block_on(streams.append_async(&mut change)).unwrap();
        change.clear();
    }
    let end = streams.end_lsn();
    eventually("the timer flushes", || streams.durable_end() >= end);
    assert_eq!((streams.range(1), streams.range(9)), (Some(399..400), Some(0..1)));
    streams.close().unwrap();
}

#[test]
fn no_workers_are_refused() {
    let dir = temp_dir();
    assert_fails(
        small().workers(&Workers::new(0)).open(&dir),
        ErrorKind::InvalidOptions,
        &["no threads"],
    );
}
