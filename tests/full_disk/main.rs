//! The log on a file system that really runs out of space. `run` mounts one and starts these
//! tests, one at a time.

mod copies;
mod disk;
mod particular;

use std::path::Path;
use std::process::{self, Command};
use std::{env, thread};

use disk::{Disk, MORE_THAN_FITS};
use pagewal::{DirectIo, ErrorKind, Options, Wal};
use support::{KIB, SEGMENT, assert_fails, assert_replays, entries, payload, small};
use testkit::{fixtures, support};

const RECORD: usize = 10 * KIB;

fn direct_and_buffered() -> [Options; 2] {
    [DirectIo::Auto, DirectIo::Never].map(|direct_io| small().direct_io(direct_io))
}

fn pagewal(name: &str, dir: impl AsRef<Path>) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_pagewal"));
    command.args([name, "--json"]).arg(dir.as_ref());
    command
}

fn record(number: usize) -> Vec<u8> {
    payload(number as u64, RECORD)
}

/// Appends `record(0)`, `record(1)` and so on, and gives those that were not refused as `Full`.
fn append_until_full(wal: &Wal, record: impl Fn(usize) -> Vec<u8>, flush: bool) -> Vec<Vec<u8>> {
    let mut accepted = Vec::new();
    while accepted.len() * RECORD < MORE_THAN_FITS {
        let data = record(accepted.len());
        let result = if flush { wal.commit(&data) } else { wal.append(&data) };
        if result.is_err() {
            assert_fails(result, ErrorKind::Full, &[]);
            return accepted;
        }
        accepted.push(data);
    }
    panic!("the log never filled");
}

/// Passes more through the log than the disk holds, checkpointing whenever it is full.
fn assert_goes_on_after_checkpoints(disk: &Disk, wal: Wal, options: &Options) {
    let (mut total, mut last) = (0, Vec::new());
    while total * RECORD < MORE_THAN_FITS {
        wal.checkpoint(wal.end_lsn()).unwrap();
        last = append_until_full(&wal, |number| record(total + number), false);
        assert!(!last.is_empty(), "a checkpoint made no room");
        total += last.len();
    }
    wal.close().unwrap();
    assert_replays(&options.open(disk.log()).unwrap(), &last);
}

#[test]
fn log_that_fills_the_disk_refuses_appends_reopens_and_goes_on_after_a_checkpoint() {
    // Segments are zero-filled for commits, and only allocated for a bulk load.
    for flush in [true, false] {
        for options in direct_and_buffered() {
            let disk = Disk::new();
            let wal = options.open(disk.log()).unwrap();
            let accepted = append_until_full(&wal, record, flush);
            assert!(accepted.len() * RECORD > 4 << 20, "refused after {} records", accepted.len());
            disk.fill();
            wal.flush_all().unwrap();
            assert_replays(&wal, &accepted);
            wal.close().unwrap();

            disk.fill();
            let wal = options.open(disk.log()).unwrap();
            assert_replays(&wal, &accepted);
            assert_fails(wal.append(&record(0)), ErrorKind::Full, &[]);
            assert_goes_on_after_checkpoints(&disk, wal, &options);
        }
    }
}

#[test]
fn new_log_keeps_working_when_a_neighbour_takes_all_space() {
    for options in direct_and_buffered() {
        let disk = Disk::new();
        let wal = options.open(disk.log()).unwrap();
        disk.fill();
        let accepted = append_until_full(&wal, record, true);
        assert!(accepted.len() * RECORD > SEGMENT);
        assert_replays(&wal, &accepted);
        assert_goes_on_after_checkpoints(&disk, wal, &options);
    }
}

#[test]
fn appends_resume_without_a_checkpoint_when_space_comes_back() {
    let disk = Disk::new();
    let wal = small().open(disk.log()).unwrap();
    disk.fill();
    let mut accepted = append_until_full(&wal, record, true);
    disk.free();
    accepted.push(payload(0, 5 * SEGMENT));
    wal.commit(accepted.last().unwrap()).unwrap();
    assert_replays(&wal, &accepted);
}

#[test]
fn record_larger_than_the_disk_is_refused_and_leaves_room_for_others() {
    let disk = Disk::new();
    let wal = small().open(disk.log()).unwrap();
    assert_fails(wal.append(&payload(0, MORE_THAN_FITS)), ErrorKind::Full, &[]);
    std::fs::write(disk.log().with_file_name("neighbour"), payload(1, 4 << 20)).unwrap();
    wal.commit(b"small").unwrap();
    assert_replays(&wal, &[b"small"]);
}

#[test]
fn racing_committers_recover_exactly_what_was_not_refused() {
    let disk = Disk::new();
    let wal = &small().open(disk.log()).unwrap();
    let mut accepted: Vec<Vec<u8>> = thread::scope(|scope| {
        let commit = |thread: usize| append_until_full(wal, |n| record(thread << 16 | n), true);
        let threads: Vec<_> = (0..16).map(|thread| scope.spawn(move || commit(thread))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    wal.close().unwrap();
    disk.fill();

    let wal = small().open(disk.log()).unwrap();
    let mut found: Vec<_> =
        entries(&mut wal.replay().unwrap()).into_iter().map(|entry| entry.data).collect();
    accepted.sort();
    found.sort();
    assert!(found == accepted, "{} recovered, {} accepted", found.len(), accepted.len());
}

#[test]
fn creating_a_log_on_a_full_disk_is_refused_and_works_later() {
    let disk = Disk::new();
    disk.fill();
    assert_fails(small().open(disk.log()), ErrorKind::Full, &[]);
    disk.free();
    let wal = small().open(disk.log()).unwrap();
    wal.commit(b"first").unwrap();
    assert_replays(&wal, &[b"first"]);
}

#[test]
fn log_of_a_crashed_child_process_recovers_with_no_free_space() {
    const CRASH_IN: &str = "PAGEWAL_CRASH_IN";
    const CRASHED: i32 = 42;
    let records: Vec<_> = (0..100).map(record).collect();
    if let Some(dir) = env::var_os(CRASH_IN) {
        let wal = small().open(dir).unwrap();
        records.iter().for_each(|data| _ = wal.append(data).unwrap());
        wal.write_out(wal.end_lsn()).unwrap();
        process::exit(CRASHED);
    }
    for options in direct_and_buffered() {
        let disk = Disk::new();
        let child = Command::new(env::current_exe().unwrap())
            .arg("log_of_a_crashed_child_process")
            .env(CRASH_IN, disk.log())
            .output()
            .unwrap();
        assert_eq!(child.status.code(), Some(CRASHED), "{child:?}");
        disk.fill();

        let wal = options.open(disk.log()).unwrap();
        assert!(!wal.recovery().clean);
        assert_replays(&wal, &records);
        assert_goes_on_after_checkpoints(&disk, wal, &options);
    }
}
