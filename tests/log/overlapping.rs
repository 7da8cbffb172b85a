//! Rounds that overlap on a volume whose writes are slow. The simulation crashes them.

#![cfg(target_os = "linux")] // Elsewhere no built-in method is concurrent.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use pagewal::vfs::Blocks;
use pagewal::{CommitDelay, Options};
use testkit::tap::{Call, Tap};

use crate::gate::Gate;
use crate::support::*;

const RECORD: [u8; 100] = [7; 100];
const COMMITS: usize = 60;

/// Has `threads` commit at their leisure. Gives the most writes of records that were ever in flight
/// at once, and the bytes of padding.
fn load(options: Options, threads: usize) -> (usize, u64) {
    load_on(options, threads, |blocks| blocks)
}

fn load_on(options: Options, threads: usize, describe: fn(Blocks) -> Blocks) -> (usize, u64) {
    let counts = Arc::new([AtomicUsize::new(0), AtomicUsize::new(0)]);
    let (dir, own) = (temp_dir(), counts.clone());
    let volume = Tap::new(move |_, call| {
        if let Call::Blocks(blocks) = call {
            *blocks = describe(*blocks);
        } else if let (Call::Write { .. }, Some("committer")) = (call, thread::current().name()) {
            let [now, most] = &*own;
            most.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
            thread::sleep(Duration::from_millis(8));
            now.fetch_sub(1, SeqCst);
        }
        Ok(())
    });
    let wal =
        options.segment_size(1 << 20).flush_interval(Duration::MAX).vfs(volume).open(&dir).unwrap();
    let start = wal.end_lsn();
    let commit = || {
        for _ in 0..COMMITS {
            wal.commit(&RECORD).unwrap();
            thread::sleep(Duration::from_micros(fastrand::u64(..2000 * threads as u64)));
        }
    };
    thread::scope(|scope| {
        for _ in 0..threads {
            thread::Builder::new().name("committer".into()).spawn_scoped(scope, commit).unwrap();
        }
    });
    assert_replays(&wal, &vec![RECORD; threads * COMMITS]);
    let records = (threads * COMMITS * (HEADER + RECORD.len())) as u64;
    (counts[1].load(SeqCst), u64::from(wal.end_lsn()) - u64::from(start) - records)
}

#[test]
fn up_to_eight_rounds_overlap_and_each_is_padded() {
    let (most, padding) = load(Options::new(), 16);
    assert!((3..=8).contains(&most) && padding > 100 * KIB as u64, "{most} {padding}");
}

#[test]
fn nothing_overlaps_or_is_padded_for_a_lone_committer_a_serial_method_or_another_delay() {
    let cases = [
        (Options::new(), 1),
        (Options::new().sync_method(Gate::default()), 8),
        (Options::new().commit_delay(CommitDelay::None), 8),
    ];
    thread::scope(|scope| {
        for (options, threads) in cases {
            scope.spawn(move || assert_eq!(load(options, threads), (1, 0)));
        }
    });
}

#[test]
fn padding_takes_at_most_an_eighth_of_a_limited_log() {
    let max_size = 5 << 19;
    let (_, padding) = load(Options::new().max_size(max_size), 16);
    assert!((1..=max_size / 8).contains(&padding), "{padding}");
}

#[test]
fn nothing_overlaps_on_a_file_system_that_does_not_say_that_it_may() {
    assert_eq!(load_on(Options::new(), 8, |_| Blocks::new(4096, None)), (1, 0));
}
