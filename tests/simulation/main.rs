//! The real log on the simulated disk, judged against a model of what it has acknowledged.
//!
//! The promises that a failure names:
//!
//! 1. What a flush reported durable survives any crash.
//! 2. Reading gives a gap-free run of what was appended, and nothing refused or discarded.
//! 3. A batch is recovered whole or not at all.
//! 4. What `open` recovers is durable.
//! 5. Damage to durable data is a located error, and a crash is never called damage.
//! 6. Nothing is acknowledged after a failed write or sync.
//! 7. A full disk harms nothing, and after a checkpoint work goes on.
//! 8. The log writes only to its own files, and stops within a second if they are taken.
//!
//! And 11: with a mirror, losing, damaging or stalling either disk loses nothing.
//!
//! | Variable | Effect |
//! |---|---|
//! | `PAGEWAL_CRASHES` | How many crashes the random runs go on for. |
//! | `PAGEWAL_FIRST_SEED` | Where the seeds start; 0 by default. |
//! | `PAGEWAL_SEED` | Replays one seed, and prints every operation and I/O call. |
//!
//! The long run, which prints what it exercised:
//!
//! ```sh
//! PAGEWAL_CRASHES=1000000 cargo test --release --test simulation random_crashes -- --nocapture
//! ```

mod copies;
mod damage;
mod exhaustive;
mod faults;
mod features;
mod futures;
mod intruder;
mod meddling;
mod mirror;
mod offline;
mod operating;
mod operations;
mod overlapping;
mod runner;
mod setup;
mod streams;
mod tally;
mod upgrades;
mod world;

use pagewal::sim::{Fault, Op, SimDisk};
use pagewal::sync::Method;
use pagewal::vfs::Dir;
use pagewal::{DirectIo, ErrorKind, Options};
use testkit::model;

use exhaustive::{Script, explore, play, play_offline};
use faults::Strike;
use model::Checked;
use runner::{for_seeds, number_from_env, run};
use setup::{KIB, Shape};
use tally::Tally;
use world::World;

#[test]
fn random_crashes_and_faults_break_no_promise() {
    let crashes = number_from_env("PAGEWAL_CRASHES").unwrap_or(15_000);
    let Some(tally) = for_seeds(("crashes", crashes), |seed, tally| run(seed, |_| {}, tally))
    else {
        return;
    };
    let events = [
        "appends inside I/O calls",
        "appends retried after a checkpoint",
        "archives checked",
        "archives restored",
        "backups checked",
        "backups restored",
        "batches compressed",
        "bookmarks resumed",
        "checkpoints during a copy",
        "crashes in offline operations",
        "crashes in recovery",
        "crashes on a garbling disk",
        "crashes under a weak method",
        "damage found by open",
        "damage found by reading",
        "direct logs that wrote through the cache",
        "fallbacks to buffered I/O",
        "files taken from a writer",
        "inspections",
        "linked files checked",
        "live truncations",
        "lives with several keys",
        "operations on a poisoned log",
        "readers overtaken",
        "records discarded",
        "repairs",
        "replicas told of a loss",
        "segments recycled",
        "slots lost",
        "slots removed on request",
        "times found",
        "times that space was given back",
        "torn tails reported",
        "truncations",
        "unreadable blocks",
        "waits for the ring",
        "wrong keys refused",
    ];
    for what in operations::ALL.iter().map(|operation| operation.name).chain(events) {
        assert!(tally.get(what) > 0 || crashes < 10_000, "never exercised: {what}");
    }
}

#[test]
fn the_same_seed_gives_the_same_trace() {
    let trace = |seed| {
        let mut tally = Tally::tracing();
        run(seed, |shape| shape.encryption = false, &mut tally).unwrap();
        tally.trace.unwrap().split_off(1)
    };
    for seed in 0..5 {
        assert!(trace(seed) == trace(seed), "seed {seed} does not replay");
        assert!(trace(seed) != trace(seed + 1), "seed {seed} makes no difference");
    }
}

fn garbling(padded: bool) -> impl Fn(&mut Shape) {
    move |shape| (shape.garbling, shape.padded) = (true, Some(padded))
}

#[test]
fn an_unpadded_log_loses_records_on_a_disk_that_garbles_rewritten_blocks() {
    let mut failures =
        (0..1000).filter_map(|seed| run(seed, garbling(false), &mut Tally::default()).err());
    assert!(failures.any(|message| message.starts_with("promise 1 broken")));
}

#[test]
fn a_padded_log_loses_nothing_on_a_disk_that_garbles_rewritten_blocks() {
    for_seeds(("crashes", 2000), |seed, tally| run(seed, garbling(true), tally));
}

/// Goes on until a seed has exercised `what`, or to a hundredth of `PAGEWAL_CRASHES` of that.
fn crash_everywhere(
    what: &str,
    adjust: fn(&mut Shape),
    depth: usize,
    play: impl Fn(&mut World<'_>, &[Strike]) -> Checked<bool>,
) {
    let count = number_from_env("PAGEWAL_CRASHES").map_or(1, |crashes| crashes.div_ceil(100));
    for_seeds((what, count), |seed, tally| explore((seed, adjust), (&[], depth), tally, &play));
}

fn packed(shape: &mut Shape) {
    (shape.page, shape.segment, shape.method) = (4 * KIB, 64 * KIB, Some(Method::default()));
    (shape.padded, shape.garbling, shape.copies) = (Some(false), false, true);
    shape.features = false;
}

fn padded(shape: &mut Shape) {
    packed(shape);
    garbling(true)(shape);
}

#[test]
fn commits_survive_a_crash_at_every_call_and_at_every_call_of_recovery() {
    let script = &["commit", "append_batch", "write_out", "commit", "checkpoint", "append"];
    crash_everywhere("records discarded", padded, 2, |world, strikes| play(world, script, strikes));
}

#[test]
fn recycling_survives_a_crash_at_every_call_and_at_every_call_of_recovery() {
    let script = &["append_a_segment", "commit", "checkpoint_all", "append_a_segment", "commit"];
    crash_everywhere("segments recycled", packed, 2, |world, strikes| {
        // The work grows with the square of the calls, so keep those few.
        world.shape.record = Some(8000);
        (world.setup.ring, world.setup.intrusions) = (64 * KIB, None);
        world.setup.max_size = Some(2 * world.shape.file_size());
        play(world, script, strikes)
    });
}

#[test]
fn giving_space_back_survives_a_crash_at_every_call() {
    let [fill, quiet] = ["append_a_segment", "operating::go_quiet"];
    let script: Script = vec![fill, fill, "checkpoint_all", quiet, fill, fill, "commit"].leak();
    crash_everywhere("times that space was given back", packed, 1, |world, strikes| {
        (world.shape.record, world.setup.intrusions) = (Some(8000), None);
        (world.setup.max_size, world.setup.ring) = (None, 64 * KIB);
        play(world, script, strikes)
    });
}

#[test]
fn losing_a_slot_survives_a_crash_at_every_call() {
    let (limit, ask) = ("operating::limit_a_slot", "operating::ask_to_remove_a_slot");
    let script = vec![limit, "append_a_segment", "checkpoint_all", limit, ask, "commit"].leak();
    crash_everywhere("slots lost", packed, 1, |world, strikes| play(world, script, strikes));
}

const COPYING: Script = &[
    "commit",
    "copies::archive",
    "append_a_segment",
    "commit",
    "copies::switch_segment",
    "copies::archive",
    "commit",
    "copies::backup",
    "commit",
    "commit",
];

#[test]
fn archiving_and_backing_up_survive_a_crash_at_every_call() {
    crash_everywhere("segments archived", packed, 1, |world, strikes| {
        play(world, COPYING, strikes)
    });
}

#[test]
fn a_finished_segment_outlasts_a_power_cut_under_a_weak_method() {
    for seed in 0..50 {
        let disk = SimDisk::new(seed);
        let options = Options::new().vfs(disk.clone()).segment_size(64 * KIB);
        let wal = options.clone().sync_method(Method::None).open("log").unwrap();
        let crossing = wal.commit(&[1; 100_000]).unwrap();
        wal.finished_segments(crossing.lsn).unwrap().next_segment().unwrap().unwrap();
        disk.power_cut();
        drop(wal);
        disk.restart();
        let end = options.open("log").unwrap().end_lsn();
        assert!(end >= crossing.end, "promise 1 broken: seed {seed} reopens a finished segment");
    }
}

#[test]
fn offline_operations_can_be_crashed_at_every_call_and_run_again() {
    for operation in offline::ALL {
        for shape in [packed, padded] {
            let play = |world: &mut World<'_>, strikes: &[Strike]| {
                play_offline(world, COPYING, operation, strikes)
            };
            crash_everywhere("crashes in offline operations", shape, 1, play);
        }
    }
}

/// A random cut seldom keeps the last change of a directory and loses an earlier one.
#[test]
fn a_backup_has_no_control_file_before_its_segments_have_their_names() {
    for call in 0.. {
        let disk = SimDisk::new(call);
        let wal = Options::new().vfs(disk.clone()).segment_size(64 * KIB).open("log").unwrap();
        let end = wal.commit(b"record").unwrap().end;
        disk.inject(call, Fault::Kill);
        let is_finished = wal.backup("backup").is_ok();
        disk.power_cut_keeping(|path, offset| {
            offset.is_some() || !path.to_string_lossy().contains(".wal")
        });
        drop(wal);
        disk.restart();
        if is_finished || disk.read_file("backup/control").is_ok() {
            let found = pagewal::inspect::verify(Dir::on(disk, "backup")).map(|it| it.end);
            let is_whole = found.as_ref().is_ok_and(|&found| found == end);
            assert!(is_whole, "promise 5 broken: a cut at {call} leaves a backup with {found:?}");
        }
        if is_finished {
            break;
        }
    }
}

#[test]
fn a_read_error_while_a_restore_is_run_again_is_not_taken_for_another_log() {
    let disk = SimDisk::new(0);
    let wal = Options::new().vfs(disk.clone()).segment_size(64 * KIB).open("log").unwrap();
    wal.commit(b"record").unwrap();
    wal.backup("backup").unwrap();
    drop(wal);
    let dir = |path| Dir::on(disk.clone(), path);
    let restore = || pagewal::offline::restore(dir("backup"), dir("restored"), None);
    restore().unwrap();
    let before = disk.calls();
    restore().unwrap();
    for call in 0..disk.calls() - before {
        disk.inject(call, Fault::Io);
        let error = restore().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Io, "at call {call}: {error}");
    }
}

#[test]
fn a_truncation_that_is_only_in_the_page_cache_is_not_acted_on() {
    let attempt = |kill: u64, cut: u64| {
        let disk = SimDisk::new(kill << 32 | cut);
        let options = Options::new().vfs(disk.clone()).segment_size(64 * KIB).buffer_size(64 << 10);
        let wal = options.open("log").unwrap();
        let [first, second] = [b"kept", b"gone"].map(|data| wal.commit(data).unwrap());
        drop(wal);
        disk.inject(kill, Fault::Kill);
        let finished = pagewal::offline::truncate(Dir::on(disk.clone(), "log"), first.end).is_ok();
        disk.restart();
        disk.inject(cut, Fault::PowerCut);
        drop(options.open("log"));
        disk.restart();
        let found = pagewal::inspect::verify(Dir::on(disk, "log")).map(|verified| verified.end);
        let whole = found.as_ref().is_ok_and(|end| [first.end, second.end].contains(end));
        assert!(whole, "promise 5 broken: a kill at {kill} and a cut at {cut} leave {found:?}");
        finished
    };
    for kill in 0.. {
        let finished: Vec<bool> = (0..40).map(|cut| attempt(kill, cut)).collect();
        if finished[0] {
            break;
        }
    }
}

#[test]
fn a_crash_while_a_slot_is_removed_offline_changes_nothing_else() {
    for seed in 0..400 {
        let (disk, call) = (SimDisk::new(seed), seed / 10);
        let options = Options::new().vfs(disk.clone()).segment_size(64 * KIB);
        let wal = options.open("log").unwrap();
        let (history, first) = (wal.history(), wal.first_lsn());
        wal.create_slot("gone", first).unwrap();
        wal.checkpoint(wal.commit(&[1; 200_000]).unwrap().end).unwrap();
        let last = wal.commit(b"unproven").unwrap();
        disk.power_cut();
        drop(wal);
        disk.restart();

        let remove = || pagewal::offline::remove_slot(Dir::on(disk.clone(), "log"), "gone");
        disk.inject(call, if seed % 2 == 0 { Fault::Kill } else { Fault::PowerCut });
        let is_done = remove().is_ok();
        assert!(is_done || call < 39, "not every call was struck");
        disk.power_cut();
        disk.restart();
        match remove() {
            Ok(()) => assert!(!is_done, "seed {seed}: the removal was not durable"),
            Err(error) => assert_eq!(error.kind(), ErrorKind::NotFound, "seed {seed}"),
        }
        let wal = options.open("log").unwrap();
        let found = (wal.history(), wal.slots().len(), wal.first_lsn(), wal.end_lsn());
        assert_eq!(found, (history, 0, last.lsn, last.end), "seed {seed}");
    }
}

#[test]
fn a_disk_behind_a_pointer_still_replays_its_seed() {
    let history = || {
        let boxed: Box<dyn pagewal::vfs::Vfs> = Box::new(SimDisk::new(7));
        let options = Options::new().segment_size(64 * KIB).vfs(std::sync::Arc::new(boxed));
        options.open("log").unwrap().history()
    };
    assert_eq!(history(), history());
}

#[test]
fn a_file_is_not_reused_beside_a_read_through_the_cache() {
    let disk = SimDisk::new(0);
    disk.set_stale_pages(true);
    let options = Options::new().vfs(disk.clone()).segment_size(64 * KIB).buffer_size(16 << 10);
    let wal = std::sync::Arc::new(options.open("log").unwrap());
    let old = wal.commit(b"old").unwrap();
    wal.commit(&[1; 200_000]).unwrap();
    let waiting = std::sync::Mutex::new(Some(wal.clone()));
    disk.on_call(move |call| {
        let is_cached = matches!(call.op, Op::Read { mode, .. } if !mode.direct);
        let taken = waiting.lock().unwrap().take_if(|_| is_cached);
        if let Some(wal) = taken {
            wal.checkpoint(wal.end_lsn()).unwrap();
            wal.commit(&[2; 300_000]).unwrap();
        }
        None
    });
    let _ = wal.read_at(old.lsn, &mut Vec::new());
    assert!(wal.stats().segments_recycled > 0);
    drop(wal);
    let read = options
        .direct_io(DirectIo::Never)
        .open("log")
        .and_then(|wal| Ok(wal.replay()?.next_record()?.is_some()));
    assert!(matches!(read, Ok(true)), "promise 5 broken: a stale page gives {read:?}");
}
