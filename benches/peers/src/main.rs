//! pagewal beside other durable logs, in short interleaved turns.
//!
//! Start it with `benches/peers/run`, which provides RocksDB.
//! Words on the command line select the rows whose title holds them. `--charts` also redraws the
//! charts in `docs/`. Ratios are to the fastest rival in each row.

mod appends;
#[path = "../../log/baselines.rs"]
#[allow(dead_code, reason = "shared with the crate's own benchmark")]
mod baselines;
#[path = "../../log/cache.rs"]
mod cache;
mod charts;
mod commits;
#[cfg(feature = "commonware")]
mod commonware;
mod compressed;
mod engines;
#[path = "../../log/harness.rs"]
#[allow(dead_code, reason = "shared with the crate's own benchmark")]
mod harness;
mod logs;
mod okay;
mod raft;
mod raft_log;
mod reads;
mod recovery;
mod rocks;
mod streams;
#[path = "../../log/text.rs"]
mod text;

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    if let [flag, dir, mebibytes] = &args[..]
        && flag == recovery::CRASH_FLAG
    {
        recovery::crash(dir, mebibytes);
    }
    raft::serve_if_asked(&args);
    engines::serve_if_asked(&args);
    streams::serve_if_asked(&args);
    let rows = commits::small();
    if args.iter().any(|arg| arg == "--charts") {
        charts::draw_all(&rows)?;
    }
    commits::others();
    appends::all();
    run("LZ4, 64 KiB of text in 64 records", compressed::text);
    reads::all();
    run("128 B replay, cold cache", recovery::replay);
    run("open after a kill", recovery::open_after_kill);
    raft::all();
    engines::all();
    streams::all();
    Ok(())
}

/// Runs `comparison` if the command line selects it.
fn run<T>(title: &str, comparison: impl FnOnce(&str) -> T) -> Option<T> {
    harness::is_selected(title).then(|| comparison(title))
}
