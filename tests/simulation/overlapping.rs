//! Many committers on a slow simulated disk, whose concurrent writes finish in any order.
//!
//! Rounds overlap only on real threads, so a seed fixes the choices here but not the interleaving.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use pagewal::sim::{Call, Fault, Op, SimDisk};
use pagewal::sync::{Guarantee, Method, SyncMethod};
use pagewal::{Compression, DirectIo, ErrorKind, Lsn, Options, Wal};
use testkit::keys::AllKeys;
use testkit::ledger::Ledger;
use testkit::ledger::event::Event;
use testkit::ledger::record::{Id, MIN_LEN};
use testkit::support::{eventually, is_segment};
use testkit::tap::{self, Tap};

use crate::runner::number_from_env;

/// They mostly sleep, so this many runs go on at once.
const RUNS: u64 = 6;
const COMMITTERS: u8 = 8;

/// The disk's timing, and the fault that ends one life of the log.
struct Volume {
    state: Mutex<State>,
}

struct State {
    rng: Rng,
    writing: Vec<(PathBuf, Range<u64>)>,
    /// How many more calls there are before the fault.
    left: u32,
    fault: Fault,
    overlaps: u64,
    has_shared_a_block: bool,
}

impl Volume {
    fn on_call(&self, call: &Call<'_>) -> Option<Fault> {
        let range = match call.op {
            _ if !is_segment(call.path) => return None,
            Op::Write { offset, len, .. } => offset..offset + len as u64,
            Op::Sync(_) => 0..0,
            _ => return None,
        };
        let mut state = self.state.lock().unwrap();
        let others = state.writing.iter().filter(|(path, _)| path == call.path);
        let shares = Vec::from_iter(
            others.map(|(_, other)| other.start.max(range.start) < other.end.min(range.end)),
        );
        state.has_shared_a_block |= shares.contains(&true);
        state.overlaps += u64::from(!shares.is_empty());
        state.left = state.left.wrapping_sub(1);
        // The call that is struck takes long, so that later ones finish first.
        let fault = (state.left == 0).then_some(state.fault);
        if fault.is_some() {
            // The log outlives one that only strikes the erasing of a spare.
            state.left = 300;
        }
        let micros = match fault {
            Some(_) => state.rng.u64(..8000),
            None if range.is_empty() => state.rng.u64(..200),
            None => state.rng.u64(1500..2200),
        };
        let entry = (call.path.to_owned(), range);
        state.writing.push(entry.clone());
        drop(state);

        thread::sleep(Duration::from_micros(micros));
        let writing = &mut self.state.lock().unwrap().writing;
        writing.swap_remove(writing.iter().position(|other| *other == entry).unwrap());
        fault
    }
}

/// One life of the log.
struct Life<'a> {
    wal: &'a Wal,
    run: u64,
    ledger: &'a Mutex<Ledger>,
    /// How far `write_out` has got.
    written: AtomicU64,
    /// One in so many appends is only written out.
    write_outs: u8,
}

impl Life<'_> {
    /// Each of these goes on until the log fails.
    fn commit(&self, thread: u8, mut rng: Rng) -> pagewal::Result<()> {
        for number in 0.. {
            let id = Id { run: self.run, thread, number };
            let most = if rng.u8(..30) == 0 { 20_000 } else { 300 };
            let data = id.payload(rng.u32(MIN_LEN as u32..most) as usize, true);
            let appended = self.wal.append(&data)?;
            if rng.u8(..self.write_outs) == 0 {
                self.wal.write_out(appended.lsn)?;
                self.written.fetch_max(appended.end.into(), Relaxed);
            } else {
                self.wal.flush(appended.lsn)?;
                self.ledger.lock().unwrap().add(Event::Committed(appended.end, id));
            }
            thread::sleep(Duration::from_micros(rng.u64(..6000)));
            let mut found = Vec::new();
            match self.wal.read_at(appended.lsn, &mut found) {
                Err(error) if error.kind() == ErrorKind::Trimmed => {}
                read => read.map(|_| assert!(found == data, "{appended:?} reads back wrong"))?,
            }
        }
        Ok(())
    }

    fn follow_and_checkpoint(&self, mut rng: Rng) -> pagewal::Result<()> {
        let mut reader = self.wal.read_from(self.wal.recovery().end)?;
        loop {
            reader.wait(Duration::MAX)?;
            while let Some(record) = reader.next_record()? {
                self.ledger.lock().unwrap().add(Event::Followed(record.end(), Id::of(&record)));
                if rng.u8(..100) == 0 {
                    self.wal.checkpoint(record.lsn())?;
                }
            }
        }
    }
}

fn options(disk: &SimDisk, rng: &mut Rng) -> Options {
    let methods =
        Method::available().iter().filter(|method| method.guarantee() == Guarantee::PowerLoss);
    let methods = Vec::from_iter(methods);
    // A pad unit that is larger than a block, as with large memory pages.
    let large_pages = Tap::new(|_, call| {
        if let tap::Call::Blocks(blocks) = call {
            blocks.physical = 8 << 10;
        }
        Ok(())
    });
    let options = match rng.u8(..3) {
        0 => Options::new().vfs(large_pages.on(disk.clone())),
        _ => Options::new().vfs(disk.clone()),
    };
    options
        .segment_size(256 << 10)
        .buffer_size(16 << 10 << rng.u8(..4))
        .sync_method(*methods[usize::from(rng.u8(..methods.len() as u8))])
        .direct_io(if rng.u8(..4) == 0 { DirectIo::Never } else { DirectIo::Auto })
        .pad_flushes(rng.u8(..4) == 0)
}

/// Crashes one log again and again, and gives how many calls overlapped another.
fn run(seed: u64, lives: u64) -> u64 {
    let (disk, mut rng) = (SimDisk::with_threads(seed), Rng::with_seed(seed));
    disk.set_stale_pages(true);
    let (ledger, mut written, mut overlaps) = (Mutex::new(Ledger::default()), Lsn::ZERO, 0);
    let is_mirrored = seed % 6 >= 4;
    for run in 0..=lives {
        let mut options = options(&disk, &mut rng);
        if seed % 3 == 2 {
            let keys = AllKeys(rng.u32(1..3));
            options =
                options.compression(Compression::Lz4).encryption(keys).erase_freed(rng.bool());
            options = options.record_times(Duration::from_millis(5));
        }
        if is_mirrored {
            // A call that is struck often takes longer than this.
            options = options.mirror("other").mirror_timeout(Duration::from_millis(rng.u64(3..30)));
        }
        let wal = &options.open("log").unwrap();
        if is_mirrored && rng.u8(..4) > 0 {
            // Which also waits for a half that is behind. A busy machine can make one lag again.
            let _ = wal.scrub().inspect_err(|it| assert!(it.kind() != ErrorKind::Damaged, "{it}"));
        }
        let end = wal.recovery().end;
        assert!(end >= written, "the log ends at {end}, but was written out to {written}");
        ledger.lock().unwrap().add(Event::Opened(end, run));
        ledger.lock().unwrap().check_records("the log", wal.replay().unwrap());
        if run == lives {
            break;
        }

        let fault =
            [Fault::PowerCut, Fault::PowerCut, Fault::Kill, Fault::Io][usize::from(rng.u8(..4))];
        let (writing, left) = (Vec::new(), rng.u32(120..320));
        let state =
            State { rng: rng.fork(), writing, left, fault, overlaps, has_shared_a_block: false };
        let volume = Arc::new(Volume { state: state.into() });
        let hook = volume.clone();
        disk.on_call(move |call| hook.on_call(call));
        let write_outs = [255, 255, 30, 5][usize::from(rng.u8(..4))];
        let life = &Life { wal, run, ledger: &ledger, written: 0.into(), write_outs };
        let errors = thread::scope(|scope| {
            let spawn = |thread| {
                let rng = rng.fork();
                scope.spawn(move || match thread {
                    0 => life.follow_and_checkpoint(rng),
                    _ => life.commit(thread, rng),
                })
            };
            let threads = Vec::from_iter((0..=COMMITTERS).map(spawn));
            Vec::from_iter(threads.into_iter().map(|thread| thread.join().unwrap().unwrap_err()))
        });
        for error in errors {
            assert!(matches!(error.kind(), ErrorKind::Poisoned | ErrorKind::Io), "{error}");
            assert!(!error.to_string().contains("panicked"), "{error}");
        }
        wal.close().unwrap_err();
        if is_mirrored {
            // Those of a half that has lagged may outlive the close.
            eventually("no call is left", || volume.state.lock().unwrap().writing.is_empty());
        }
        if fault == Fault::Io && rng.bool() {
            disk.power_cut();
        }
        disk.restart();
        disk.on_call(|_| None);
        let state = volume.state.lock().unwrap();
        assert!(!state.has_shared_a_block, "two writes in flight shared a block");
        assert!(state.writing.is_empty(), "a call outlived the close");
        overlaps = state.overlaps;
        written = if fault == Fault::Kill { life.written.load(Relaxed).into() } else { Lsn::ZERO };
    }
    overlaps
}

#[test]
fn overlapping_rounds_break_no_promise() {
    let crashes = number_from_env("PAGEWAL_CRASHES").unwrap_or(15_000) / 100;
    let first = number_from_env("PAGEWAL_FIRST_SEED").unwrap_or(0);
    let seeds = number_from_env("PAGEWAL_SEED").map_or(first..first + RUNS, |seed| seed..seed + 1);
    let checked = |seed| {
        catch_unwind(AssertUnwindSafe(|| run(seed, crashes.div_ceil(RUNS)))).unwrap_or_else(
            |panic| {
                let message =
                    panic.downcast_ref::<String>().map_or("a thread panicked", String::as_str);
                panic!("promise 1 broken: {message}\ntry it again with PAGEWAL_SEED={seed}")
            },
        )
    };
    let overlaps: u64 = thread::scope(|scope| {
        let runs = Vec::from_iter(seeds.map(|seed| scope.spawn(move || checked(seed))));
        runs.into_iter().map(|run| run.join().unwrap()).sum()
    });
    println!("{crashes} crashes, and {overlaps} calls that overlapped another");
    assert!(overlaps > 8 * crashes || !Method::default().concurrent(), "rounds hardly overlapped");
}
