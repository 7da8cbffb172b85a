//! The real ring, wait queues, admission, progress and group commit, run by loom in every interleaving and with every stale
//! read that the memory model allows, up to a bound on preemptions. A lost wake-up is a deadlock.
//!
//! ```sh
//! RUSTFLAGS="--cfg pagewal_loom" cargo test --lib --target-dir target/loom models
//! ```
//!
//! `LOOM_MAX_PREEMPTIONS` replaces each model's own bound.

mod admission;
mod event;
mod followers;
mod group;
mod host;
mod overlap;
mod progress;
mod ring;
mod waiters;

use std::rc::Rc;

use loom::thread::{self, JoinHandle};

fn check(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.check(model);
}

/// Loom runs its threads on one real thread, and its own `Arc` would only add interleavings.
fn spawn<S: 'static, T: 'static>(
    shared: &Rc<S>,
    work: impl FnOnce(&S) -> T + 'static,
) -> JoinHandle<T> {
    let shared = shared.clone();
    thread::spawn(move || work(&shared))
}
