//! Space comes back by itself, and a full log can be emptied.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use pagewal::sim::{Op, SimDisk};
use pagewal::streams::{Change, Streams};
use pagewal::{Compression, ErrorKind, Options, inspect};
use testkit::keys::keys;

use crate::support::*;
use crate::{assert_holds, change, churn, commit, push};

const FILE: u64 = (PAGE + SEGMENT) as u64;

/// Pushes to each of so many streams in turn until the log is full.
fn fill(streams: &Streams, count: u64, len: usize) -> pagewal::Error {
    let push = |number: u64| {
        let next = streams.range(number % count).map_or(0, |range| range.end);
        push(streams, number % count, next..next + 1, len).err()
    };
    (0..).find_map(push).unwrap()
}

#[test]
fn twenty_times_its_size_goes_through_a_log_with_hot_and_idle_streams() {
    let sealed = small().compression(Compression::Lz4).encryption(keys(&[1]));
    for options in [small(), sealed] {
        let (dir, size) = (temp_dir(), 16 * FILE);
        let options = options.max_size(size);
        let streams = options.open_streams(&dir).unwrap();
        (100..300).for_each(|id| _ = push(&streams, id, 0..3, 100).unwrap());
        std::thread::scope(|scope| {
            for id in 0..4 {
                let streams = &streams;
                scope.spawn(move || {
                    for index in 0..20 * size / 4 / 1000 {
                        push(streams, id, index..index + 1, 1000).unwrap();
                        streams
                            .append(&mut change(|it| it.trim(id, index.saturating_sub(20))))
                            .unwrap();
                        assert!(streams.usage().disk_bytes <= size + 68 * KIB as u64);
                    }
                });
            }
        });
        assert!(u64::from(streams.end_lsn()) > 20 * size);
        drop(streams);
        assert!(segment_count(&dir) <= 16);
        let (streams, end) = (options.open_streams(&dir).unwrap(), 20 * size / 4 / 1000);
        (100..300).for_each(|id| assert_holds(&streams, id, 0..3, 100));
        (0..4).for_each(|id| assert_holds(&streams, id, end - 21..end, 1000));
    }
}

#[test]
fn a_full_log_is_emptied_by_trims_alone_and_fills_again() {
    for (files, count, len) in [(5, 1, 1000), (5, 20, 0), (8, 300, 100), (16, 50, 9000)] {
        let dir = temp_dir();
        let open = || small().max_size(files * FILE).open_streams(&dir).unwrap();
        let mut held = Vec::new();
        for _ in 0..3 {
            assert_fails(
                Err::<(), _>(fill(&open(), count, len)),
                ErrorKind::Full,
                &["max_size", "trim"],
            );
            let streams = open();
            let ranges = Vec::from_iter(
                streams.ids().into_iter().map(|id| (id, streams.range(id).unwrap())),
            );
            held.push(ranges.iter().map(|(_, range)| range.end - range.start).sum::<u64>());
            // The worst order: the newest stream first, and by halves.
            for (id, range) in ranges.into_iter().rev() {
                assert_holds(&streams, id, range.clone(), len);
                commit(&streams, |it| it.trim(id, range.start.midpoint(range.end))).unwrap();
                commit(&streams, |it| it.trim(id, range.end)).unwrap();
            }
        }
        assert!(held.iter().all(|&entries| entries > held[0] / 2), "it took {held:?} entries");
    }
}

#[test]
fn trims_that_drop_nothing_do_not_keep_a_full_log_from_being_emptied() {
    let dir = temp_dir();
    let streams = small().max_size(6 * FILE).open_streams(&dir).unwrap();
    fill(&streams, 10, 500);
    (0..20_000).for_each(|_| _ = streams.append(&mut change(|it| it.trim(0, 0))));
    (0..10).for_each(|id| _ = commit(&streams, |it| it.remove(id)).unwrap());
    churn(&streams, 0, 12);
}

#[test]
fn a_full_disk_is_emptied_too() {
    let disk = SimDisk::new(0);
    disk.set_capacity(68 * KIB as u64 + 8 * FILE);
    let streams = small().vfs(disk.clone()).open_streams("log").unwrap();
    let error = fill(&streams, 10, 500);
    assert_eq!(error.io_error().unwrap().kind(), std::io::ErrorKind::StorageFull, "{error}");
    (0..10).for_each(|id| _ = commit(&streams, |it| it.trim(id, 1000)).unwrap());
    churn(&streams, 0, 20);
}

#[test]
fn a_size_that_cannot_work_is_refused_at_once() {
    let dir = temp_dir();
    assert_fails(
        small().max_size(4 * FILE).open_streams(&dir),
        ErrorKind::InvalidOptions,
        &["5 segment files"],
    );
    let streams = small().max_size(5 * FILE).open_streams(&dir).unwrap();
    assert_fails(push(&streams, 1, 0..1, 3 * SEGMENT), ErrorKind::TooLarge, &["max_size"]);
    assert_fails(
        commit(&streams, |it| it.put(1, b"", &[7; SEGMENT])),
        ErrorKind::TooLarge,
        &["max_size"],
    );
    push(&streams, 1, 0..1, SEGMENT).unwrap();
}

fn simulated(options: Options) -> (SimDisk, Streams) {
    let disk = SimDisk::new(0);
    let streams = options.vfs(disk.clone()).open_streams("log").unwrap();
    (disk, streams)
}

#[test]
fn a_heavy_stream_is_named_rather_than_copied_and_its_trim_frees_the_space() {
    let (disk, streams) = simulated(small());
    for index in 0..100 {
        push(&streams, 1, index..index + 1, 4 * KIB).unwrap();
    }
    push(&streams, 2, 0..1, 10).unwrap();
    assert_eq!(streams.heavy(), []);
    churn(&streams, 3, 20);
    disk.advance(Duration::from_secs(5));
    assert_eq!(streams.heavy(), [1]);
    assert!(u64::from(streams.first_lsn()) < 2 * SEGMENT as u64);

    commit(&streams, |it| it.trim(1, 100)).unwrap();
    disk.advance(Duration::from_secs(5));
    assert_eq!(streams.heavy(), []);
    assert!(streams.usage().to_replay_bytes < 4 * SEGMENT as u64, "{:?}", streams.usage());
    assert_holds(&streams, 2, 0..1, 10);
}

#[test]
fn idle_streams_cost_no_calls_and_few_bytes() {
    let (disk, streams) = simulated(small());
    (0..100).for_each(|id| _ = push(&streams, id, 0..1, 100).unwrap());
    let before = u64::from(streams.end_lsn());
    for _ in 0..200 {
        churn(&streams, 100, 1);
        disk.advance(Duration::from_millis(1));
    }
    let written = u64::from(streams.end_lsn()) - before;
    assert!(written < 200 * SEGMENT as u64 * 11 / 10, "{written} bytes were written");
    assert!(streams.usage().to_replay_bytes < 20 * SEGMENT as u64, "{:?}", streams.usage());
    disk.advance(Duration::from_secs(100));
    let calls = disk.calls();
    disk.advance(Duration::from_secs(1000));
    assert_eq!(disk.calls(), calls);
}

#[test]
fn opening_reads_the_index_and_a_tail_but_not_the_entries() {
    let (disk, streams) = simulated(small());
    let (mut change, read) = (Change::new(), Arc::new(AtomicU64::new(0)));
    for index in 0..200 * 16 {
        change.clear();
        change.push(index % 10, index / 10, &crate::entry(index % 10, index / 10, 4 * KIB));
        streams.commit(&mut change).unwrap();
        disk.advance(Duration::from_millis(1));
    }
    disk.kill();
    drop(streams);
    disk.restart();
    let counted = read.clone();
    disk.on_call(move |call| {
        if let Op::Read { len, .. } = call.op {
            counted.fetch_add(len as u64, Relaxed);
        }
        None
    });
    let streams = small().vfs(disk.clone()).open_streams("log").unwrap();
    let bytes = read.load(Relaxed);
    assert!(bytes < 40 * SEGMENT as u64, "it read {bytes} bytes");
    (0..10).for_each(|id| assert_holds(&streams, id, 0..320, 4 * KIB));
    inspect::open(pagewal::vfs::Dir::on(disk, "log")).unwrap().streams().unwrap().verify().unwrap();
}

#[test]
fn a_slot_that_fills_the_log_is_named() {
    let (_disk, streams) = simulated(small().max_size(8 * FILE));
    streams.create_slot("archiver", streams.first_lsn()).unwrap();
    let step = |index| streams.append(&mut change(|it| it.push(1, 0, &payload(index, 4 * KIB))));
    let refused = (0..1000).map(step).find(Result::is_err).unwrap();
    assert_fails(refused, ErrorKind::Full, &["archiver"]);
    streams.remove_slot("archiver").unwrap();
    (0..1000).for_each(|index| _ = step(index).unwrap());
}

#[test]
fn a_log_that_filled_during_a_backup_takes_more_after_it() {
    let (disk, streams) = simulated(small().max_size(8 * FILE));
    let streams = Arc::new(streams);
    (1..30).for_each(|id| _ = push(&streams, id, 0..1, 1000).unwrap());
    let step =
        |streams: &Streams| streams.append(&mut change(|it| it.push(0, 0, &payload(0, 4 * KIB))));
    let (weak, refusals) = (Arc::downgrade(&streams), Arc::new(AtomicU64::new(0)));
    let counted = refusals.clone();
    disk.on_call(move |call| {
        if call.path.starts_with("backup") && counted.fetch_add(1, Relaxed) == 0 {
            let streams = weak.upgrade().unwrap();
            for _ in 0..2 {
                let refused = (0..1000).map(|_| step(&streams)).find(Result::is_err);
                assert_fails(refused.unwrap(), ErrorKind::Full, &["backup"]);
            }
        }
        None
    });
    streams.flush_all().unwrap();
    streams.backup("backup").unwrap();
    assert!(refusals.load(Relaxed) > 0);
    (0..200).for_each(|_| _ = step(&streams).unwrap());
}

#[test]
fn what_fills_a_log_is_heavy_however_large_the_reserve_and_whatever_went_before() {
    for options in [small().pad_flushes(true), small().compression(Compression::Lz4)] {
        let (_disk, streams) = simulated(options.max_size(16 * FILE));
        commit(&streams, |it| (100..160).for_each(|id| it.put(id, b"vote", b"1"))).unwrap();
        (0..2000).for_each(|_| {
            _ = streams.append(&mut change(|it| it.push(9, 0, &[0; 30_000]))).unwrap()
        });
        commit(&streams, |it| it.remove(9)).unwrap();
        fill(&streams, 1, 1000);
        assert_eq!(streams.heavy(), [0]);
    }
}

#[test]
fn entries_that_do_not_compress_are_not_copied_for_others_that_did() {
    let (disk, streams) = simulated(small().compression(Compression::Lz4));
    (0..2000)
        .for_each(|_| _ = streams.append(&mut change(|it| it.push(9, 0, &[0; 60_000]))).unwrap());
    disk.advance(Duration::from_secs(5));
    let before = u64::from(streams.end_lsn());
    for index in 0..160 {
        push(&streams, 1, index..index + 1, 4 * KIB).unwrap();
        disk.advance(Duration::from_millis(100));
    }
    let written = u64::from(streams.end_lsn()) - before;
    assert!(written < 11 * SEGMENT as u64, "{written} bytes were written");
}

#[test]
fn followers_of_streams_that_do_not_exist_take_no_space() {
    let (_disk, streams) = simulated(small().max_size(14 * FILE));
    let _followers = Vec::from_iter((1..10_000).map(|id| streams.follow(id, 0).unwrap()));
    churn(&streams, 0, 40);
}

#[test]
fn a_change_that_cannot_fit_is_refused_also_while_others_keep_the_log_turning() {
    let dir = temp_dir();
    let streams = small().max_size(24 * FILE).open_streams(&dir).unwrap();
    (0..80).for_each(|index| _ = push(&streams, 1, index..index + 1, 4 * KIB).unwrap());
    std::thread::scope(|scope| {
        let large = scope.spawn(|| push(&streams, 2, 0..1, 18 * SEGMENT));
        while !large.is_finished() {
            _ = streams.append(&mut change(|it| it.push(3, 0, &[7; 4 * KIB])));
        }
        assert_fails(large.join().unwrap(), ErrorKind::Full, &["max_size"]);
    });
}
