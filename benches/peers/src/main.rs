//! pagewal beside other durable logs, in short interleaved turns.
//!
//! Words on the command line select the rows whose title holds them. `--charts` also redraws the
//! charts in `docs/`. Ratios are to the fastest rival in each row.

#[path = "../../log/baselines.rs"]
#[allow(dead_code, reason = "shared with the crate's own benchmark")]
mod baselines;
mod charts;
#[path = "../../log/harness.rs"]
#[allow(dead_code, reason = "shared with the crate's own benchmark")]
mod harness;
mod logs;
mod raft;
mod recovery;
mod rocks;

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use baselines::Device;
use charts::Scale;
use harness::{
    Outcome, TURN, contender, for_a_while, in_bulk, is_selected, once, random_bytes, scratch,
};
use logs::NAMES;

/// pagewal comes first and the bare device last.
fn print(title: &str, outcome: &Outcome, same_work_as_device: bool) {
    let device = outcome.0.len() - 1;
    outcome.print(title, outcome.fastest(1..device));
    if same_work_as_device {
        println!("  pagewal reaches {:.2} of the bare device", outcome.ratio(0, device)[1]);
    }
}

fn commits(title: &str, size: usize, threads: usize) -> Outcome {
    let record = &random_bytes(size);
    // A turn must be long beside starting and ending its threads.
    let time = TURN + Duration::from_micros(500) * threads as u32;
    let mut contenders = Vec::from(NAMES.map(|name| {
        let dir = scratch();
        let state = (logs::open(name, dir.path(), false), dir);
        contender(name, move || {
            let (log, _dir) = &state;
            let turn = for_a_while(threads, time, || log.commit(record));
            log.check(record);
            log.tidy();
            turn
        })
    }));
    let dir = scratch();
    let device = Device::filled(dir.path(), 16 << 20);
    contenders.push(contender("bare device, one block per sync", move || {
        for_a_while(1, TURN, || device.commit())
    }));
    let outcome = Outcome::of(if threads == 1 { 21 } else { 9 }, contenders);
    print(title, &outcome, threads == 1);
    outcome
}

/// Each turn has a new log. okaywal is left out: it cannot append without a sync.
fn appends(title: &str, threads: usize) {
    const DEVICE_BYTES: u64 = 1 << 30;
    let record = &random_bytes(128);
    let turn = |name| {
        let dir = scratch();
        let log = logs::open(name, dir.path(), true);
        let turn = in_bulk(threads, 2 * TURN, || log.append(record), || log.flush());
        log.check(record);
        turn
    };
    let names = NAMES.into_iter().filter(|&name| name != "okaywal");
    let mut contenders: Vec<_> = names.map(|name| contender(name, move || turn(name))).collect();
    contenders.push(contender("bare device, the payloads alone", || {
        let dir = scratch();
        let device = Device::allocated(dir.path(), DEVICE_BYTES);
        once(DEVICE_BYTES / 128, || device.fill())
    }));
    print(title, &Outcome::of(5, contenders), true);
}

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    if let [flag, dir, mebibytes] = &args[..]
        && flag == recovery::CRASH_FLAG
    {
        recovery::crash(dir, mebibytes);
    }
    raft::serve_if_asked(&args);
    let selected = |title: String| is_selected(&title).then_some(title);
    let row = |threads| {
        let title = selected(format!("128 B commits, threads: {threads}."))?;
        Some((threads, commits(&title, 128, threads)))
    };
    let rows: Vec<_> = [1, 4, 16, 64, 256].into_iter().filter_map(row).collect();
    if args.iter().any(|arg| arg == "--charts") {
        let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs");
        let labels = (
            "Durable commits of 128 bytes (higher is better)",
            "thousand commits a second",
            Scale::Linear,
        );
        charts::draw(&docs.join("commits.svg"), labels, &rows, |turn| turn.per_second / 1e3)?;
        let labels = (
            "99th percentile of a commit's latency (lower is better)",
            "milliseconds",
            Scale::Logarithmic,
        );
        charts::draw(&docs.join("latency.svg"), labels, &rows, |turn| turn.latency[1] / 1e3)?;
    }
    if let Some(title) = selected("16 KiB commits, threads: 16.".into()) {
        commits(&title, 16 << 10, 16);
    }
    for threads in [1, 2, 16] {
        if let Some(title) = selected(format!("128 B appends, threads: {threads}.")) {
            appends(&title, threads);
        }
    }
    if let Some(title) = selected("128 B replay, cold cache".into()) {
        recovery::replay(&title);
    }
    if let Some(title) = selected("open after a kill".into()) {
        recovery::open_after_kill(&title);
    }
    raft::all();
    Ok(())
}
