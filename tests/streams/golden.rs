//! Logs of streams, in `tests/golden`. Every release must open them whole, so a directory there is never
//! changed or removed. The key is that of `testkit::keys`.
//!
//! `cargo test --test streams -- --ignored absent_golden_logs` writes those that are missing, there or in
//! `PAGEWAL_GOLDEN_DIR`.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use pagewal::sim::{Fault, SimDisk};
use pagewal::streams::{Change, Streams};
use pagewal::vfs::Dir;
use pagewal::{Compression, Lsn, Options, inspect, offline};
use testkit::fixtures::{copy_golden, write_golden};
use testkit::keys::keys;

use crate::support::*;
use crate::{commit, read};

const HOT: u64 = 300;
const BUSY: u64 = 400;
const HOT_END: u64 = 150;

/// With no randomness, since another release of a generator may give other bytes.
fn entry(id: u64, index: u64) -> Vec<u8> {
    let len = if id == HOT { 4000 } else { index % 3 * 70 };
    (0..len).map(|at| (at % 23 + id % 7 + index) as u8).collect()
}

fn options(name: &str) -> Options {
    let options = small().page_size(4 * KIB);
    if name.ends_with("sealed") {
        options.compression(Compression::Lz4).encryption(keys(&[1]))
    } else {
        options
    }
}

/// Has each kind of step before a save, and after it. Gives a position before the last trim.
fn fill(disk: &SimDisk, streams: &Streams) -> Lsn {
    let steps = |base: u64| {
        let change = commit(streams, |it| {
            for id in [1, 2, 3].map(|id| base + id) {
                (5..15).for_each(|index| it.push(id, index, &entry(id, index)));
                it.put(id, b"vote", &[id as u8, 0xff]);
                it.put(id, b"gone", b"");
                it.delete(id, b"gone");
            }
            it.push(base + 1, 12, &entry(base + 1, 12));
            it.trim(base + 1, 7);
            it.cut(base + 2, 0);
            it.trim(base + 2, 1 << 40);
            it.remove(base + 3);
        });
        change.unwrap();
    };
    steps(0);
    for index in 0..HOT_END {
        commit(streams, |it| it.push(HOT, index, &entry(HOT, index))).unwrap();
        disk.advance(Duration::from_millis(1));
        if index % 20 == 19 && streams.usage().to_replay_bytes < 20_000 {
            streams.switch_segment().unwrap();
        }
    }
    let before_trim = streams.end_lsn();
    commit(streams, |it| it.trim(HOT, HOT_END - 50)).unwrap();
    disk.advance(Duration::from_secs(2));
    steps(10);
    before_trim
}

/// Leaves two whole saves and an unfinished one, with steps within them and a stream that they remove.
fn write_busy(disk: &SimDisk) -> &'static str {
    let options = options("").vfs(disk.clone());
    let streams = Arc::new(options.open_streams("log").unwrap());
    commit(&streams, |it| (0..8).for_each(|id| it.put(id, b"key", &entry(HOT, id)))).unwrap();
    let note = || inspect::open(Dir::on(disk.clone(), "log")).unwrap().last_checkpoint().note;
    let (mut notes, weak) = (BTreeSet::from([note()]), Arc::downgrade(&streams));
    for index in 0.. {
        commit(&streams, |it| it.push(HOT, index, &entry(HOT, index))).unwrap();
        commit(&streams, |it| it.trim(BUSY + 1, 0)).unwrap();
        let (weak, before, is_last) = (weak.clone(), streams.end_lsn(), notes.len() == 3);
        disk.on_call(move |_| {
            let streams = weak.upgrade()?;
            let saved = u64::from(streams.end_lsn()) - u64::from(before);
            let (next, mut change) = (streams.range(BUSY).map_or(0, |it| it.end), Change::new());
            change.push(BUSY, next, &entry(BUSY, next));
            change.trim(BUSY, next);
            change.remove(BUSY + 1);
            if saved > 0 {
                _ = pin!(streams.append_async(&mut change))
                    .poll(&mut Context::from_waker(Waker::noop()));
            }
            (is_last && saved > 20_000).then_some(Fault::Kill)
        });
        disk.advance(Duration::from_millis(1));
        disk.on_call(|_| None);
        if disk.is_down() {
            break;
        }
        notes.insert(note());
    }
    drop(streams);
    disk.restart();
    "log"
}

#[test]
#[ignore = "writes into the source tree"]
fn absent_golden_logs_are_written() {
    write_golden("v2-streams-busy", 0, write_busy);
    for name in ["v2-streams", "v2-streams-sealed", "v2-streams-cut"] {
        write_golden(name, 0, |disk| {
            let streams = options(name).vfs(disk.clone()).open_streams("log").unwrap();
            let before_trim = fill(disk, &streams);
            disk.kill();
            drop(streams);
            disk.restart();
            if name.ends_with("cut") {
                offline::truncate(Dir::on(disk.clone(), "log"), before_trim).unwrap();
            }
            "log"
        });
    }
}

#[track_caller]
fn assert_holds(streams: &Streams, id: u64, range: std::ops::Range<u64>) {
    assert_eq!(streams.range(id), Some(range.clone()), "stream {id}");
    assert!(
        read(streams, id, range.clone())
            .unwrap()
            .into_iter()
            .eq(range.map(|index| entry(id, index)))
    );
}

#[test]
fn each_golden_log_opens_whole_and_takes_more() {
    for name in ["v2-streams", "v2-streams-sealed"] {
        let dir = copy_golden(name);
        commit(&options(name).open_streams(&dir).unwrap(), |it| {
            it.push(HOT, HOT_END, &entry(HOT, HOT_END))
        })
        .unwrap();
        let streams = options(name).open_streams(&dir).unwrap();
        assert_eq!((streams.ids(), streams.incomplete()), (vec![1, 2, 11, 12, HOT], &[][..]));
        assert_holds(&streams, HOT, HOT_END - 50..HOT_END + 1);
        for base in [0, 10] {
            assert_holds(&streams, base + 1, 7..13);
            assert_holds(&streams, base + 2, 1 << 40..1 << 40);
            assert_eq!(
                streams.values(base + 2).unwrap(),
                [(b"vote".to_vec(), vec![base as u8 + 2, 0xff])].into()
            );
        }
    }
}

#[test]
fn the_golden_log_that_was_cut_keeps_what_it_still_has() {
    let dir = copy_golden("v2-streams-cut");
    let streams = small().open_streams(&dir).unwrap();
    assert_eq!((streams.ids(), streams.incomplete()), (vec![1, 2, HOT], &[1, HOT][..]));
    assert_holds(&streams, 1, 13..13);
    assert_holds(&streams, HOT, HOT_END - 50..HOT_END);
}

#[test]
fn a_stream_that_a_cut_has_emptied_starts_anywhere_whichever_save_is_read() {
    let dir = copy_golden("v2-streams-cut");
    commit(&small().open_streams(&dir).unwrap(), |it| it.push(1, 20, b"")).unwrap();
    inspect::open(&dir).unwrap().streams().unwrap().verify().unwrap();
}

#[test]
fn the_golden_log_with_steps_within_its_saves_opens_whole() {
    let dir = copy_golden("v2-streams-busy");
    inspect::open(&dir).unwrap().streams().unwrap().verify().unwrap();
    let streams = small().open_streams(&dir).unwrap();
    assert_eq!(streams.ids(), Vec::from_iter((0..8).chain([HOT, BUSY])));
    (0..8).for_each(|id| assert_eq!(streams.get(id, b"key").unwrap(), Some(entry(HOT, id))));
    assert_holds(&streams, HOT, 0..184);
    assert_holds(&streams, BUSY, 62..63);
}
