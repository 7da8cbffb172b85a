//! Small records that are not synced one by one. Each turn has a new log.

use crate::baselines::{Device, print_share_of_device};
use crate::harness::{Outcome, TURN, contender, in_bulk, once, random_bytes, scratch};
use crate::logs::{self, Fjall, Log, NAMES, Pagewal, Use};
use crate::run;

const SIZE: usize = 128;

pub fn all() {
    for threads in [1, 2, 16] {
        run(&format!("128 B appends, threads: {threads}."), |title| buffered(title, threads));
    }
    for threads in [1, 8] {
        let title = format!("128 B, write_out for each and no sync, threads: {threads}.");
        run(&title, |title| written_out(title, threads));
    }
}

/// okaywal is left out: it cannot append without a sync.
fn buffered(title: &str, threads: usize) {
    const DEVICE_BYTES: u64 = 1 << 30;
    let record = &random_bytes(SIZE);
    let turn = |name| {
        let dir = scratch();
        let log = logs::open(name, dir.path(), Use::Appends, threads);
        let turn = in_bulk(threads, 2 * TURN, || log.append(record), || log.flush());
        log.check(record);
        turn
    };
    let names = NAMES.iter().filter(|&&name| name != "okaywal");
    let mut contenders: Vec<_> = names.map(|name| contender(name, move || turn(name))).collect();
    let device = contenders.len();
    contenders.push(contender("bare device, growing, payloads alone", || {
        let dir = scratch();
        let device = Device::growing(dir.path(), DEVICE_BYTES);
        once(DEVICE_BYTES / SIZE as u64, || device.fill())
    }));
    let outcome = Outcome::of(5, contenders);
    outcome.print(title, outcome.fastest(1..device));
    print_share_of_device(&outcome, 0, device, SIZE);
}

/// Each record is handed to the operating system. That is all that either promises, so no final
/// sync is timed.
fn written_out(title: &str, threads: usize) {
    let (record, time) = (&random_bytes(SIZE), 3 * TURN);
    let pagewal = || {
        let dir = scratch();
        let log = Pagewal::open(dir.path());
        let write = || log.wal.write_out(log.wal.append(record).expect("append").lsn);
        let turn = in_bulk(threads, time, || write().expect("write out"), || {});
        log.flush();
        log.check(record);
        turn
    };
    let fjall = || {
        let dir = scratch();
        let log = Fjall::open(dir.path(), false);
        let turn = in_bulk(threads, time, || log.append(record), || {});
        log.flush();
        turn
    };
    let contenders = vec![contender("pagewal", pagewal), contender("fjall, default insert", fjall)];
    Outcome::of(11, contenders).print(title, 1);
}
