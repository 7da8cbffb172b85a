//! Kills a writer again and again, and checks what recovery finds against what it acknowledged.
//!
//! The writer is this test binary, run again. It checkpoints only what has already been checked, so
//! every acknowledged batch is looked for. `PAGEWAL_SEED` repeats the choices, though not the timing.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::time::Duration;
use std::{env, panic, thread};

use fastrand::Rng;
use pagewal::sync::Method;
use pagewal::{DirectIo, Lsn, Wal};

use crate::support::*;

const KILLS: u64 = 200;
const WRITERS: u64 = 4;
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
    let mut ledger = Ledger::default();
    for round in 0..KILLS {
        run_and_kill(dir.path(), round, &mut rng, &mut ledger);
        // Otherwise the next child recovers, and may be killed doing so.
        if rng.u32(0..3) > 0 || round == KILLS - 1 {
            ledger.check(&small().open(&dir).unwrap(), round);
        }
    }
    let Coverage { acknowledged, switches, recycling_rounds, unclean_opens } = ledger.coverage;
    println!("{:?}", ledger.coverage);
    assert!(acknowledged > 5 * KILLS && unclean_opens > KILLS / 4, "{:?}", ledger.coverage);
    assert!(switches > KILLS / 2 && recycling_rounds > KILLS / 20, "{:?}", ledger.coverage);
}

fn numbers<const N: usize>(text: &str) -> Option<[u64; N]> {
    let numbers: Option<Vec<u64>> = text.split(' ').map(|word| word.parse().ok()).collect();
    numbers?.try_into().ok()
}

/// Names a batch, and determines its content.
#[derive(Clone, Copy, Debug, PartialEq)]
struct BatchId {
    round: u64,
    writer: u64,
    sequence: u64,
}

impl BatchId {
    fn pack(self) -> u64 {
        self.round << 40 | self.writer << 32 | self.sequence
    }

    fn unpack(packed: u64) -> BatchId {
        BatchId { round: packed >> 40, writer: packed >> 32 & 0xff, sequence: packed & 0xffff_ffff }
    }

    /// Each record starts with the packed id.
    fn records(self) -> Vec<Vec<u8>> {
        let mut rng = Rng::with_seed(self.pack());
        let count = if rng.bool() { 1 } else { rng.u32(2..5) };
        let record = |_| {
            let most = if rng.u32(0..30) == 0 { 2 * SEGMENT } else { 3 * KIB };
            let body = payload(rng.u64(..), rng.u32(..most as u32) as usize);
            [&self.pack().to_le_bytes()[..], &body].concat()
        };
        (0..count).map(record).collect()
    }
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

fn write_batches(wal: &Wal, round: u64, writer: u64, mut rng: Rng) {
    for sequence in 0.. {
        let id = BatchId { round, writer, sequence };
        let appended = match &id.records()[..] {
            [record] => wal.append(record).unwrap(),
            records => wal.append_batch(&mut batch_of(records)).unwrap(),
        };
        match rng.u32(0..5) {
            0 => continue,
            1 => wal.write_out(appended.lsn).unwrap(),
            _ => wal.flush(appended.lsn).unwrap(),
        }
        let (lsn, recycled) = (u64::from(appended.lsn), wal.stats().segments_recycled);
        report(&format!("acknowledged {lsn} {} {recycled}", id.pack()));
    }
}

fn run_and_kill(dir: &Path, round: u64, rng: &mut Rng, ledger: &mut Ledger) {
    let mut child = Command::new(env::current_exe().unwrap())
        .args(["--exact", TEST, "--nocapture"])
        .env(ORDERS, format!("{} {round} {}", rng.u64(..), u64::from(ledger.checked)))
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
    for report in reports.iter().filter_map(|line| line.strip_prefix("acknowledged ")) {
        let [lsn, id, recycled] = numbers(report).unwrap();
        let other = ledger.owed.insert(lsn.into(), BatchId::unpack(id));
        assert_eq!(other, None, "two batches were acknowledged at {lsn:#x}");
        ledger.coverage.acknowledged += 1;
        has_recycled |= recycled > 0;
    }
    ledger.coverage.recycling_rounds += u64::from(has_recycled);
}

/// What the log must hold.
#[derive(Default)]
struct Ledger {
    /// Batches that were acknowledged, or that an earlier recovery returned.
    owed: BTreeMap<Lsn, BatchId>,
    /// The end of the log at the last check.
    checked: Lsn,
    /// The first round since the last check.
    unchecked_round: u64,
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

impl Ledger {
    fn check(&mut self, wal: &Wal, round: u64) {
        let (first, end) = (wal.first_lsn(), wal.end_lsn());
        if self.checked == Lsn::ZERO {
            self.checked = first;
        }
        assert!(first <= self.checked && self.checked <= end, "round {round}: {first}..{end}");

        let found = self.read_batches(wal);
        for (lsn, id) in self.owed.range(first..) {
            assert_eq!(found.get(lsn), Some(id), "round {round} lost the batch at {lsn}");
        }
        let segment = |lsn| u64::from(lsn) / SEGMENT as u64;
        self.coverage.switches += segment(end) - segment(self.checked);
        self.coverage.unclean_opens += u64::from(!wal.recovery().clean);
        (self.owed, self.checked, self.unchecked_round) = (found, end, round + 1);
    }

    /// Checks that the log is a gap-free run of whole batches, each writer's in its own order.
    fn read_batches(&self, wal: &Wal) -> BTreeMap<Lsn, BatchId> {
        let mut found = BTreeMap::new();
        let mut next_sequences = HashMap::new();
        let (mut position, mut least_round) = (wal.first_lsn(), self.unchecked_round);
        for batch in entries(&mut wal.replay().unwrap()).split_inclusive(|entry| entry.ends_batch) {
            let id = BatchId::unpack(u64::from_le_bytes(*batch[0].data.first_chunk().unwrap()));
            assert!(batch.iter().map(|entry| &entry.data).eq(&id.records()), "{id:?}: {batch:#?}");
            assert_eq!(batch[0].lsn, position, "a gap before {id:?}");
            if position >= self.checked {
                assert!(id.round >= least_round, "{id:?} was discarded, and has come back");
                let next = next_sequences.entry((id.round, id.writer)).or_insert(0);
                assert_eq!(id.sequence, *next, "{id:?} is out of order");
                (*next, least_round) = (*next + 1, id.round);
            }
            found.insert(position, id);
            position = batch[batch.len() - 1].end;
        }
        assert_eq!(position, wal.end_lsn());
        found
    }
}
