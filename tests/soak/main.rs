//! 512 threads on the smallest log, beside threads that only burn CPU.
//!
//! The work goes in rounds. Each ends only when every call has returned, so a lost wake-up cannot
//! be hidden by later traffic, and what is then still allocated or open is the log's.
//!
//! It takes a few seconds. The long run is
//! `PAGEWAL_SOAK_SECONDS=300 cargo test --test soak -- --nocapture`.

mod usage;

use std::io::{self, IoSlice, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Barrier, Weak};
use std::time::{Duration, Instant};
use std::{env, hint, process, thread};

use fastrand::Rng;
use pagewal::{Reader, Wal};
use support::{KIB, PAGE, SEGMENT, Seed, batch_of, payload, small, temp_dir};
use testkit::support;
use usage::Usage;

const THREADS: usize = 512;
const RING: usize = 2 * PAGE;
const ROUND: Duration = Duration::from_secs(1);
/// Only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(120);
/// A record starts with its thread and its number in that thread.
const NAME: usize = 8;

struct Soak {
    wal: Wal,
    /// How many records each thread has appended.
    appended: Vec<AtomicUsize>,
    appending: AtomicBool,
    /// The last batch end that the reader has passed.
    read_to: AtomicU64,
}

#[test]
fn many_threads_on_a_tiny_log_neither_hang_nor_leak() {
    let seconds = env::var("PAGEWAL_SOAK_SECONDS").map_or(3, |text| text.parse().unwrap());
    let (seed, dir) = (Seed::new(), temp_dir());
    let mut rng = Rng::with_seed(seed.0);
    let closed = Usage::settled(dir.path());
    let options = small().buffer_size(RING).flush_interval(Duration::from_millis(10));
    let soak = Soak {
        wal: options.open(&dir).unwrap(),
        appended: (0..THREADS).map(|_| AtomicUsize::new(0)).collect(),
        appending: AtomicBool::new(false),
        read_to: AtomicU64::new(0),
    };
    let rounds = Arc::new(AtomicUsize::new(0));
    start_hogs(&Arc::downgrade(&rounds));
    start_watchdog(Arc::downgrade(&rounds), seed.0);

    let mut reader = soak.wal.read_from(soak.wal.first_lsn()).unwrap();
    let mut read = vec![0; THREADS];
    let (start, mut warm) = (Instant::now(), None);
    while rounds.load(Relaxed) < 2 || start.elapsed().as_secs() < seconds {
        soak.round(&mut reader, &mut read, &mut rng);
        let usage = Usage::settled(dir.path());
        usage.assert_bounded(closed, *warm.get_or_insert(usage));
        let round = rounds.fetch_add(1, Relaxed);
        // Seldom, because captured output counts as growth.
        if round.is_multiple_of(20) {
            println!("round {round}: {usage:?}");
        }
    }
    let stats = soak.wal.stats();
    println!("after {rounds:?} rounds: {:?}", Usage::settled(dir.path()));
    println!("{} records, {} segments recycled", stats.records, stats.segments_recycled);
    assert!(stats.ring_full_waits > 0 && stats.segments_recycled > 0, "{stats:?}");
    soak.wal.close().unwrap();
}

impl Soak {
    fn round(&self, reader: &mut Reader, read: &mut [usize], rng: &mut Rng) {
        let ready = &Barrier::new(THREADS);
        self.appending.store(true, Relaxed);
        thread::scope(|scope| {
            let appenders: Vec<_> = (0..THREADS)
                .map(|thread| {
                    let rng = rng.fork();
                    let builder = thread::Builder::new().stack_size(256 * KIB);
                    let append = move || self.append(thread, ready, rng);
                    builder.spawn_scoped(scope, append).unwrap()
                })
                .collect();
            scope.spawn(|| self.while_appending(|| self.catch_up(reader, read)));
            scope.spawn(|| self.while_appending(|| self.checkpoint()));
            let results: Vec<_> = appenders.into_iter().map(|thread| thread.join()).collect();
            self.appending.store(false, Relaxed);
            assert!(results.iter().all(Result::is_ok), "an appender failed");
        });
        self.wal.flush_all().unwrap();
        self.catch_up(reader, read);
        self.checkpoint();
        let appended = self.appended.iter().map(|count| count.load(Relaxed));
        assert!(appended.eq(read.iter().copied()), "the reader missed records");
    }

    fn while_appending(&self, mut work: impl FnMut()) {
        while self.appending.load(Relaxed) {
            work();
            thread::sleep(Duration::from_millis(5));
        }
    }

    fn append(&self, thread: usize, ready: &Barrier, mut rng: Rng) {
        ready.wait();
        let start = Instant::now();
        while start.elapsed() < ROUND {
            let kind = rng.u8(..4);
            let mut next = || {
                let len = match rng.u8(..200) {
                    0 => rng.usize(SEGMENT..2 * SEGMENT),
                    1..5 => rng.usize(RING..2 * RING),
                    _ => rng.usize(NAME..300),
                };
                record(thread, self.appended[thread].fetch_add(1, Relaxed), len)
            };
            let appended = match kind {
                0 => self.wal.commit(&next()),
                1 => self.wal.append(&next()),
                2 => self.wal.append_batch(&mut batch_of([next(), next(), next()])),
                _ => {
                    let data = next();
                    self.wal.append_vectored(&[&data[..NAME], &data[NAME..]].map(IoSlice::new))
                }
            };
            let lsn = appended.unwrap().lsn;
            match rng.u8(..4) {
                0 => self.wal.flush(lsn).unwrap(),
                1 => self.wal.write_out(lsn).unwrap(),
                _ => {}
            }
        }
    }

    fn catch_up(&self, reader: &mut Reader, read: &mut [usize]) {
        while let Some(found) = reader.next_record().unwrap() {
            let data = found.data();
            let thread = u32::from_le_bytes(*data.first_chunk().unwrap()) as usize;
            let expected = record(thread, read[thread], data.len());
            assert!(data == expected, "the record at {} is wrong or out of order", found.lsn());
            read[thread] += 1;
            if found.ends_batch() {
                self.read_to.store(found.end().into(), Relaxed);
            }
        }
    }

    fn checkpoint(&self) {
        self.wal.checkpoint(self.read_to.load(Relaxed).into()).unwrap();
    }
}

fn record(thread: usize, number: usize, len: usize) -> Vec<u8> {
    let name = (number as u64) << 32 | thread as u64;
    let mut data = payload(name, len);
    data[..NAME].copy_from_slice(&name.to_le_bytes());
    data
}

/// Keeps every core busy until `rounds` is dropped.
fn start_hogs(rounds: &Weak<AtomicUsize>) {
    for _ in 0..thread::available_parallelism().unwrap().get() {
        let rounds = rounds.clone();
        thread::spawn(move || {
            while rounds.strong_count() > 0 {
                hint::black_box(());
            }
        });
    }
}

/// Ends the process if `rounds` stands still, because a panic could not end the stuck threads.
fn start_watchdog(rounds: Weak<AtomicUsize>, seed: u64) {
    thread::spawn(move || {
        let mut last = (0, Instant::now());
        while let Some(round) = rounds.upgrade().map(|rounds| rounds.load(Relaxed)) {
            if round != last.0 {
                last = (round, Instant::now());
            } else if last.1.elapsed() > PATIENCE {
                // Past the harness's capture, which an abort would lose.
                _ = writeln!(io::stderr(), "round {round} hangs; PAGEWAL_SEED={seed}");
                process::abort();
            }
            thread::sleep(ROUND);
        }
    });
}
