//! The engines in `engines/`, each beside its usual log.

mod lsm;
mod multiraft;
mod rival_store;
mod slate;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use multiraft::serve_if_asked;
use tokio::runtime::Runtime;

use crate::harness::{Turn, Worker, timed};

pub fn all() {
    multiraft::all();
    slate::all();
    lsm::all();
}

/// Repeats and times `operation` in each of `tasks` tasks for `time`. It gets its task's number.
pub fn in_tasks<F: Future<Output = ()> + Send>(
    runtime: &Runtime,
    (tasks, time): (usize, Duration),
    operation: impl Fn(usize) -> F + Send + Sync + 'static,
) -> Turn {
    let operation = Arc::new(operation);
    let work = |worker: &mut Worker| {
        let spawn = |number| {
            let (operation, started) = (operation.clone(), worker.started);
            runtime.spawn(async move {
                let mut latencies = Vec::new();
                while started.elapsed() < time {
                    let began = Instant::now();
                    operation(number).await;
                    latencies.push(began.elapsed());
                }
                latencies
            })
        };
        for task in Vec::from_iter((0..tasks).map(spawn)) {
            worker.latencies.extend(runtime.block_on(task).expect("task"));
        }
        worker.count = worker.latencies.len() as u64;
    };
    timed(1, work, || {})
}
