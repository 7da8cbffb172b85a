//! Commits, appends and reading, beside the bare device and a hand-written log.

use std::time::Duration;

use pagewal::Wal;

use crate::baselines::{ByHand, Device, print_share_of_device};
use crate::harness::{
    Outcome, TURN, contender, for_a_while, in_bulk, once, random_bytes, scratch, spread,
};
use crate::{on_log, run};

const BULK_BYTES: u64 = 256 << 20;
const SEGMENT: u64 = 16 << 20;
const LARGE: usize = 64 << 10;

pub fn all() {
    for threads in [1, 16] {
        run(&format!("128 B commits, threads: {threads}."), |title| commits(title, threads));
    }
    for threads in [1, 2, 16] {
        run(&format!("128 B appends, threads: {threads}."), |title| appends(title, threads));
    }
    run("64 KiB appends", bandwidth);
    for gibibytes in [1, 10] {
        run(&format!("64 KiB replay of {gibibytes} GiB, past the cache"), |title| {
            replay(title, gibibytes)
        });
    }
}

fn commits(title: &str, threads: usize) {
    let (dir, record) = (scratch(), random_bytes(128));
    let (device, by_hand) = (Device::filled(dir.path(), 16 << 20), ByHand::recycled(dir.path()));
    let wal = Wal::open(dir.path().join("log")).expect("open");
    let commit = || _ = wal.commit(&record).expect("commit");
    let commit_by_hand = || {
        by_hand.append(&record);
        by_hand.flush();
    };
    let contenders = vec![
        contender("bare device, one block per sync", || for_a_while(1, TURN, || device.commit())),
        contender("Mutex<BufWriter>", || {
            by_hand.rewind();
            for_a_while(threads, TURN, commit_by_hand)
        }),
        contender("pagewal", || on_log(&wal, || for_a_while(threads, TURN, commit))),
    ];
    Outcome::of(21, contenders).print(title, 0);
}

/// Each turn fills a new log, so segments are created rather than reused.
fn appends(title: &str, threads: usize) {
    let (record, time) = (random_bytes(128), Duration::from_millis(250));
    let by_hand = || {
        let dir = scratch();
        let log = ByHand::new(dir.path());
        in_bulk(threads, time, || log.append(&record), || log.flush())
    };
    let device = || {
        let dir = scratch();
        let device = Device::growing(dir.path(), BULK_BYTES);
        once(BULK_BYTES / 128, || device.fill())
    };
    let pagewal = || {
        let dir = scratch();
        let wal = Wal::open(&dir).expect("open");
        in_bulk(
            threads,
            time,
            || _ = wal.append(&record).expect("append"),
            || wal.flush_all().expect("flush"),
        )
    };
    let contenders = vec![
        contender("Mutex<BufWriter>", by_hand),
        contender("bare device, growing, payloads alone", device),
        contender("pagewal", pagewal),
    ];
    let outcome = Outcome::of(5, contenders);
    outcome.print(title, 0);
    print_share_of_device(&outcome, 2, 1, record.len());
}

/// Appends `BULK_BYTES` and flushes, calling `each_part` after each eighth.
fn fill(wal: &Wal, record: &[u8], each_part: impl Fn()) {
    for _ in 0..8 {
        (0..BULK_BYTES as usize / 8 / record.len())
            .for_each(|_| _ = wal.append(record).expect("append"));
        each_part();
    }
    wal.flush_all().expect("flush");
}

fn bandwidth(title: &str) {
    let (dir, record, count) = (scratch(), random_bytes(LARGE), BULK_BYTES / LARGE as u64);
    let device = Device::filled(dir.path(), BULK_BYTES);
    let recycling = Wal::open(dir.path().join("log")).expect("open");
    let growing = || {
        let dir = scratch();
        let wal = Wal::open(&dir).expect("open");
        once(count, || fill(&wal, &record, || {}))
    };
    let growing_device = |part| {
        let dir = scratch();
        let device = Device::growing(dir.path(), BULK_BYTES);
        once(count, || device.fill_in_parts(part))
    };
    let checkpoint = || recycling.checkpoint(recycling.end_lsn()).expect("checkpoint");
    let contenders = vec![
        contender("bare device, overwriting", || once(count, || device.fill())),
        contender("pagewal, recycling", || once(count, || fill(&recycling, &record, checkpoint))),
        contender("bare device, growing", || growing_device(BULK_BYTES)),
        contender("pagewal, growing", growing),
        contender("overwriting, a sync each segment", || {
            once(count, || device.fill_in_parts(SEGMENT))
        }),
        contender("growing, a sync each segment", || growing_device(SEGMENT)),
    ];
    let outcome = Outcome::of(11, contenders);
    outcome.print(title, 0);
    println!("  recycling, to the device overwriting: {}", spread(outcome.ratio(1, 0)));
    println!("  growing, to the device growing: {}", spread(outcome.ratio(3, 2)));
    let [recycling, growing] =
        [(1, 4), (3, 5)].map(|(own, device)| spread(outcome.ratio(own, device)));
    println!("  the same, to a device that syncs each segment: {recycling} and {growing}");
}

fn replay(title: &str, gibibytes: u64) {
    let (dir, count) = (scratch(), (gibibytes << 30) / LARGE as u64);
    let (device, path) = (Device::filled(dir.path(), gibibytes << 30), dir.path().join("log"));
    let (wal, record) = (Wal::open(&path).expect("open"), random_bytes(LARGE));
    (0..count).for_each(|_| _ = wal.append(&record).expect("append"));
    if !wal.io_mode().direct {
        return println!("\n{title}: not run, because there is no direct I/O here");
    }
    wal.close().expect("close");
    let replay = || {
        let wal = Wal::open(&path).expect("open");
        once(count, || {
            let (mut reader, mut seen) = (wal.replay().expect("replay"), 0);
            while reader.next_record().expect("read").is_some() {
                seen += 1;
            }
            assert_eq!(seen, count);
        })
    };
    let verify = || assert_eq!(pagewal::inspect::verify(&path).expect("verify").records, count);
    let contenders = vec![
        contender("bare device", || once(count, || device.read())),
        contender("pagewal, replay", replay),
        contender("pagewal, verify", || once(count, verify)),
    ];
    Outcome::of(if gibibytes == 1 { 21 } else { 5 }, contenders).print(title, 0);
}
