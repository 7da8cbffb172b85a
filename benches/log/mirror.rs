//! A mirror on two modelled volumes, beside a log on one: its rate, a stall, and catching up.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use pagewal::{HalfState, Options, Wal};
use testkit::tap::{Call, Tap};

use crate::harness::{
    Outcome, TURN, Turn, Worker, contender, for_a_while, own_figure, scratch, timed,
};
use crate::volume::{Volume, WRITE_TIME};
use crate::{on_log, run};

const STALL: Duration = Duration::from_secs(10);
const BEHIND_MIB: usize = 256;

pub fn all() {
    for threads in [1, 16] {
        run(
            &format!("mirror: {threads} threads on modelled volumes, {WRITE_TIME:?} a write"),
            |title| {
                rates(title, threads, &Options::new().vfs(Volume::new()));
            },
        );
        run(&format!("mirror: {threads} threads, with both halves on this disk"), |title| {
            rates(title, threads, &Options::new());
        });
    }
    run(&format!("mirror: one half stalls for {STALL:?}"), stall);
    run(&format!("mirror: catching up {BEHIND_MIB} MiB beside 16 threads"), catching_up);
}

fn commit(wal: &Wal) {
    wal.commit(&[0xa5; 128]).expect("commit");
}

fn is_level(wal: &Wal) -> bool {
    wal.halves().iter().all(|half| half.state == HalfState::InService)
}

fn rates(title: &str, threads: usize, options: &Options) {
    let dir = scratch();
    // No half may drop out, which would flatter the mirror.
    let mirrored = options.clone().mirror(dir.path().join("other")).mirror_timeout(Duration::MAX);
    let logs = [("one disk", options), ("one disk again", options), ("a mirror", &mirrored)];
    let contenders = logs.map(|(name, options)| {
        let wal = options.open(dir.path().join(name)).expect("open");
        contender(name, move || {
            assert!(is_level(&wal));
            on_log(&wal, || for_a_while(threads, 3 * TURN, || commit(&wal)))
        })
    });
    Outcome::of(9, contenders.into()).print(title, 0);
}

/// A mirror whose second half hangs while the flag is set.
fn that_hangs(dir: &Path) -> (Wal, Arc<AtomicBool>) {
    let (hangs, other) = (Arc::new(AtomicBool::new(false)), dir.join("other"));
    let (flag, half) = (hangs.clone(), other.clone());
    let tap = Tap::new(move |path, _: Call<'_>| {
        while path.starts_with(&half) && flag.load(Relaxed) {
            thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    });
    let options = Options::new().vfs(tap.on(Volume::new())).mirror(other);
    (options.open(dir.join("log")).expect("open"), hangs)
}

fn stall(title: &str) {
    let dir = scratch();
    let (wal, hangs) = that_hangs(dir.path());
    let longest = |is_over: &(dyn Fn(&Worker) -> bool + Sync)| {
        let longest = std::sync::Mutex::new(Duration::ZERO);
        let work = |worker: &mut Worker| {
            while !is_over(worker) {
                worker.time(|| commit(&wal));
            }
            let mut longest = longest.lock().expect("no panic");
            *longest = worker.latencies.iter().copied().fold(*longest, Duration::max);
        };
        timed(16, work, || {});
        longest.into_inner().expect("no panic")
    };
    let memory = || own_figure("status", "VmRSS:") / 1024.0;
    // Once round the ring, so that its memory counts from the start.
    (0..256).for_each(|_| _ = wal.append(&[0; 64 << 10]).expect("append"));
    wal.checkpoint(wal.end_lsn()).expect("checkpoint");
    println!("\n{title}: the longest commit of 16 threads");
    println!("  before: {:.1?}", longest(&|worker| worker.started.elapsed() > STALL / 5));
    let before = memory();
    hangs.store(true, Relaxed);
    println!("  during it: {:.1?}", longest(&|worker| worker.started.elapsed() > STALL));
    for _ in 0..16 {
        (0..1024).for_each(|_| _ = wal.append(&[0; 64 << 10]).expect("append"));
        wal.checkpoint(wal.end_lsn()).expect("checkpoint");
    }
    println!("  memory: {before:.1} MiB before, {:.1} MiB after that and 1 GiB more", memory());
    hangs.store(false, Relaxed);
    println!("  until it is back: {:.1?}", longest(&|_| is_level(&wal)));
}

/// Each turn of the second contender lasts as long as the copy.
fn catching_up(title: &str) {
    let dirs = [scratch(), scratch()];
    let [(steady, _), (wal, hangs)] = dirs.each_ref().map(|dir| that_hangs(dir.path()));
    let mut times = Vec::new();
    let catch_up = || -> Turn {
        wal.checkpoint(wal.end_lsn()).expect("checkpoint");
        hangs.store(true, Relaxed);
        (0..16 * BEHIND_MIB).for_each(|_| _ = wal.append(&[0; 64 << 10]).expect("append"));
        commit(&wal);
        hangs.store(false, Relaxed);
        while wal.halves()[1].state == HalfState::OutOfService {
            thread::sleep(Duration::from_millis(1));
        }
        let began = Instant::now();
        let work = |worker: &mut Worker| {
            while !is_level(&wal) {
                worker.time(|| commit(&wal));
            }
        };
        let turn = timed(16, work, || {});
        times.push(began.elapsed());
        turn
    };
    let in_service = || on_log(&steady, || for_a_while(16, 8 * TURN, || commit(&steady)));
    Outcome::of(
        5,
        vec![contender("both in service", in_service), contender("catching up", catch_up)],
    )
    .print(title, 0);
    println!("  it took {times:.1?}");
}
