//! `cargo bench`: the log beside the bare device, and what each of its mechanisms is worth.
//!
//! `cargo bench -- WORD` runs only the comparisons with `WORD` in their title. Every timing
//! includes the final sync. The comparison with other logs is the package in `benches/peers`.

mod baselines;
mod basics;
mod cache;
mod codecs;
mod crowds;
mod delay;
mod engine;
mod followers;
mod harness;
mod lookups;
mod mechanisms;
mod mirror;
mod network;
mod text;
mod volume;
mod workers;

use harness::{Turn, is_selected};
use pagewal::Wal;

/// Runs `comparison` if the command line selects it.
fn run(title: &str, comparison: impl FnOnce(&str)) {
    if is_selected(title) {
        comparison(title);
    }
}

/// Adds to a turn how many of its commits shared each sync, and lets the log reuse its segments.
fn on_log(wal: &Wal, turn: impl FnOnce() -> Turn) -> Turn {
    let (before, turn, after) = (wal.stats(), turn(), wal.stats());
    wal.checkpoint(wal.end_lsn()).expect("checkpoint");
    let commits_per_sync =
        (after.commits - before.commits) as f64 / (after.syncs - before.syncs) as f64;
    Turn { commits_per_sync, ..turn }
}

fn main() {
    engine::memory();
    basics::all();
    codecs::all();
    lookups::all();
    engine::all();
    followers::all();
    network::all();
    mirror::all();
    crowds::all();
    workers::all();
    delay::all();
    mechanisms::all();
}
