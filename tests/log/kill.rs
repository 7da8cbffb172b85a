//! Kills a writer again and again, and checks what recovery finds against what it acknowledged.
//!
//! The writer is this test binary, run again. It checkpoints only what has already been checked, so
//! every acknowledged batch is looked for. `PAGEWAL_SEED` repeats the choices, though not the timing.

use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::time::Duration;
use std::{env, panic, thread};

use fastrand::Rng;
use pagewal::sync::Method;
use pagewal::{DirectIo, Lsn, Wal};
use testkit::ledger::Ledger;
use testkit::ledger::event::Event;
use testkit::ledger::record::{Id, MIN_LEN};

use crate::support::*;

const KILLS: u64 = 200;
const WRITERS: u8 = 4;
const TEST: &str = "kill::a_child_process_killed_at_random_moments_loses_nothing_acknowledged";
/// Holds the child's seed, its round, and the position up to which it may checkpoint.
const ORDERS: &str = "PAGEWAL_KILL_ORDERS";
const DIR: &str = "PAGEWAL_KILL_DIR";

#[test]
fn a_child_process_killed_at_random_moments_loses_nothing_acknowledged() {
    if let (Ok(orders), Some(dir)) = (env::var(ORDERS), env::var_os(DIR)) {
        let [seed, round, checked] = numbers(&orders).unwrap();
        return write_until_killed(dir.as_ref(), seed, round, checked.into());
    }
    let (seed, dir) = (Seed::new(), temp_dir());
    let mut rng = Rng::with_seed(seed.0);
    let mut judge = Judge::default();
    for round in 0..KILLS {
        run_and_kill(dir.path(), round, &mut rng, &mut judge);
        // Otherwise the next child recovers, and may be killed doing so.
        if rng.u32(0..3) > 0 || round == KILLS - 1 {
            judge.check(&small().open(&dir).unwrap(), round);
        }
    }
    let Coverage { acknowledged, switches, recycling_rounds, unclean_opens } = judge.coverage;
    println!("{:?}", judge.coverage);
    assert!(acknowledged > 5 * KILLS && unclean_opens > KILLS / 4, "{:?}", judge.coverage);
    assert!(switches > KILLS / 2 && recycling_rounds > KILLS / 20, "{:?}", judge.coverage);
}

fn numbers<const N: usize>(text: &str) -> Option<[u64; N]> {
    let numbers: Option<Vec<u64>> = text.split(' ').map(|word| word.parse().ok()).collect();
    numbers?.try_into().ok()
}

/// Tells the parent, in one write so that a kill cannot cut it. Fails once the parent is gone.
fn report(line: &str) {
    io::stderr().write_all(format!("{line}\n").as_bytes()).unwrap();
}

fn write_until_killed(dir: &Path, seed: u64, round: u64, checked: Lsn) {
    panic::set_hook(Box::new(|panic| {
        let _ = io::stderr().write_all(format!("failed: {panic}\n").as_bytes());
        process::exit(1);
    }));
    let mut rng = Rng::with_seed(seed);
    // Even the weakest method promises to survive the death of the process.
    let options = small()
        .sync_method(*rng.choice(Method::available()).unwrap())
        .direct_io(if rng.bool() { DirectIo::Auto } else { DirectIo::Never })
        .flush_interval(Duration::from_millis(2));
    report("opening");
    let wal = &options.open(dir).unwrap();
    report(&Event::Opened(wal.recovery().end, round).to_string());
    let mut old = entries(&mut wal.replay().unwrap());
    old.retain(|entry| entry.ends_batch && entry.end <= checked);
    thread::scope(|scope| {
        for writer in 0..WRITERS {
            let rng = rng.fork();
            scope.spawn(move || write_batches(wal, round, writer, rng));
        }
        for entry in old.iter().rev().step_by(old.len() / 2 + 1).rev() {
            wal.checkpoint(entry.end).unwrap();
        }
    });
}

fn write_batches(wal: &Wal, run: u64, thread: u8, mut rng: Rng) {
    let mut id = Id { run, thread, number: 0 };
    loop {
        let count = if rng.bool() { 1 } else { rng.u32(2..5) };
        let record = |index| {
            let most = if rng.u32(0..30) == 0 { 2 * SEGMENT } else { 3 * KIB };
            let len = MIN_LEN + rng.u32(..most as u32) as usize;
            Id { number: id.number + index, ..id }.payload(len, index + 1 == count)
        };
        let appended = match &(0..count).map(record).collect::<Vec<_>>()[..] {
            [record] => wal.append(record).unwrap(),
            records => wal.append_batch(&mut batch_of(records)).unwrap(),
        };
        id.number += count;
        match rng.u32(0..5) {
            0 => continue,
            1 => wal.write_out(appended.lsn).unwrap(),
            _ => wal.flush(appended.lsn).unwrap(),
        }
        report(&Event::Committed(appended.end, Id { number: id.number - 1, ..id }).to_string());
        if wal.stats().segments_recycled > 0 && rng.u32(0..4) == 0 {
            report(&Event::Recycled(appended.end).to_string());
        }
    }
}

fn run_and_kill(dir: &Path, round: u64, rng: &mut Rng, judge: &mut Judge) {
    let mut child = Command::new(env::current_exe().unwrap())
        .args(["--exact", TEST, "--nocapture"])
        .env(ORDERS, format!("{} {round} {}", rng.u64(..), u64::from(judge.checked)))
        .env(DIR, dir)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);

    // Counting reports, rather than only time, reaches the same phases on a slow machine.
    let wanted = if rng.u32(0..8) == 0 { 1 } else { rng.u32(2..50) as usize };
    let mut reports: Vec<String> = lines.by_ref().take(wanted).collect();
    thread::sleep(Duration::from_micros(rng.u64(0..3000)));
    let was_running = reports.len() == wanted && child.try_wait().unwrap().is_none();
    child.kill().unwrap();
    child.wait().unwrap();
    reports.extend(lines);
    let failed = reports.iter().any(|line| line.starts_with("failed"));
    assert!(was_running && !failed, "the child of round {round} gave up: {reports:#?}");

    let mut has_recycled = false;
    for event in reports.iter().filter(|line| *line != "opening").map(|line| Event::parse(line)) {
        judge.ledger.add(event);
        judge.coverage.acknowledged += u64::from(matches!(event, Event::Committed(..)));
        has_recycled |= matches!(event, Event::Recycled(_));
    }
    judge.coverage.recycling_rounds += u64::from(has_recycled);
}

#[derive(Default)]
struct Judge {
    ledger: Ledger,
    /// The end of the log at the last check.
    checked: Lsn,
    coverage: Coverage,
}

/// Shows that the kills met what they were meant to.
#[derive(Clone, Copy, Debug, Default)]
struct Coverage {
    acknowledged: u64,
    switches: u64,
    recycling_rounds: u64,
    unclean_opens: u64,
}

impl Judge {
    fn check(&mut self, wal: &Wal, round: u64) {
        let (first, end) = (wal.first_lsn(), wal.end_lsn());
        if self.checked == Lsn::ZERO {
            self.checked = first;
        }
        assert!(first <= self.checked && self.checked <= end, "round {round}: {first}..{end}");

        self.ledger.check_recovered(end);
        let read = self.ledger.check_records(&format!("round {round}"), wal.replay().unwrap());
        assert_eq!(read, first..end);
        let all = entries(&mut wal.replay().unwrap());
        assert!(all.windows(2).all(|pair| pair[0].end == pair[1].lsn), "round {round} has a gap");

        let segment = |lsn| u64::from(lsn) / SEGMENT as u64;
        self.coverage.switches += segment(end) - segment(self.checked);
        self.coverage.unclean_opens += u64::from(!wal.recovery().clean);
        self.checked = end;
    }
}
