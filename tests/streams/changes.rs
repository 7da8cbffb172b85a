//! What each step does, what is refused, and what a read gives.

use pagewal::streams::{Change, Entries, Streams};
use pagewal::{ErrorKind, Wal, inspect};

use crate::support::*;
use crate::{assert_holds, change, commit, entry, new_streams, push, read};

#[test]
fn each_step_shows_at_once_and_after_reopening() {
    let (dir, streams) = new_streams();
    for id in 1..6 {
        push(&streams, id, 10..20, 50).unwrap();
    }
    let mut change = change(|it| {
        it.push(1, 15, &entry(1, 15, 50));
        it.cut(2, 12);
        it.trim(3, 18);
        it.trim(4, 100);
        it.put(5, b"vote", b"1");
        it.remove(5);
        it.put(u64::MAX, b"", b"");
        it.put(u64::MAX, b"gone", b"soon");
        it.delete(u64::MAX, b"gone");
        it.cut(6, 0);
    });
    streams.append(&mut change).unwrap();
    let check = |streams: &Streams| {
        assert_eq!(streams.ids(), [1, 2, 3, 4, u64::MAX]);
        for (id, range) in [(1, 10..16), (2, 10..12), (3, 18..20), (4, 100..100), (u64::MAX, 0..0)]
        {
            assert_holds(streams, id, range, 50);
        }
        assert_eq!((streams.range(5), streams.get(5, b"vote").unwrap()), (None, None));
        assert_eq!(streams.values(u64::MAX).unwrap(), [(vec![], vec![])].into());
    };
    check(&streams);
    drop(streams);
    check(&small().open_streams(&dir).unwrap());
}

#[test]
fn a_bad_step_refuses_the_whole_change() {
    use ErrorKind::{InvalidIndex, TooLarge};
    type Case<'a> = (&'a dyn Fn(&mut Change), ErrorKind, &'a [&'a str]);
    let (_dir, streams) = new_streams();
    push(&streams, 1, 10..20, 50).unwrap();
    commit(&streams, |it| it.trim(1, 5)).unwrap();
    let (end, long) = (streams.end_lsn(), vec![0; Change::MAX_VALUE_BYTES + 1]);
    let cases: [Case<'_>; 10] = [
        (&|it| it.push(1, 21, b""), InvalidIndex, &["stream 1", "21", "gap", "20"]),
        (&|it| it.push(1, 9, b""), InvalidIndex, &["start at 10"]),
        (&|it| it.push(1, 4, b""), InvalidIndex, &["trimmed below 5"]),
        (&|it| it.push(2, 2, b""), InvalidIndex, &["stream 2", "gap"]),
        (&|it| it.push(3, u64::MAX, b""), InvalidIndex, &["stream 3", "9223372036854775807"]),
        (&|it| it.trim(3, u64::MAX), InvalidIndex, &["stream 3"]),
        (&|it| it.put(1, &long[..Change::MAX_KEY_BYTES + 1], b""), TooLarge, &["key", "4096"]),
        (&|it| it.delete(1, &long), TooLarge, &["key"]),
        (&|it| it.put(1, b"key", &long), TooLarge, &["value", "1048576"]),
        (
            &|it| (0..=Change::MAX_STREAMS as u64).for_each(|id| it.remove(id + 9)),
            TooLarge,
            &["streams"],
        ),
    ];
    let mut change = Change::new();
    for (spoil, kind, words) in cases {
        change.clear();
        change.push(2, 0, b"fine");
        change.put(1, b"vote", b"fine");
        spoil(&mut change);
        assert_fails(streams.append(&mut change), kind, words);
        assert_eq!((streams.ids(), streams.end_lsn()), (vec![1], end));
        assert_eq!(streams.get(1, b"vote").unwrap(), None);
    }
    change.clear();
    assert_eq!(streams.commit(&mut change).unwrap().end, end);
}

#[test]
fn everything_at_its_limit_is_kept() {
    let (dir, streams) = new_streams();
    let (key, value) = (payload(1, Change::MAX_KEY_BYTES), payload(2, Change::MAX_VALUE_BYTES));
    commit(&streams, |it| it.put(1, &key, &value)).unwrap();
    push(&streams, 2, Change::MAX_INDEX - 1..Change::MAX_INDEX + 1, 0).unwrap();
    push(&streams, 3, 0..1, 3 * SEGMENT).unwrap();
    commit(&streams, |it| it.trim(4, Change::MAX_INDEX + 1)).unwrap();
    let first = streams.first_lsn();
    eventually("all has been saved and copied", || {
        crate::churn(&streams, 5, 10);
        streams.first_lsn() > shifted(first, 30 * SEGMENT as i64)
    });
    drop(streams);
    let streams = small().open_streams(&dir).unwrap();
    assert!(streams.get(1, &key).unwrap() == Some(value));
    assert_holds(&streams, 2, Change::MAX_INDEX - 1..Change::MAX_INDEX + 1, 0);
    assert_holds(&streams, 3, 0..1, 3 * SEGMENT);
    assert_holds(&streams, 4, 1 << 63..1 << 63, 0);
}

#[test]
fn a_log_takes_as_many_streams_as_its_limit_and_no_more() {
    let (dir, most) = (temp_dir(), Change::MAX_STREAMS as u64);
    let streams = Streams::open(&dir).unwrap();
    commit(&streams, |it| (0..most).for_each(|id| it.trim(id, 0))).unwrap();
    assert_fails(push(&streams, most, 0..1, 1), ErrorKind::Full, &["1048576 streams"]);
    let swap = |it: &mut Change| {
        it.trim(most, 0);
        it.remove(0);
    };
    commit(&streams, swap).unwrap();
    assert_eq!((streams.range(0), streams.range(most)), (None, Some(0..0)));
}

#[test]
fn a_read_stops_at_its_bytes_and_at_the_end() {
    let (_dir, streams) = new_streams();
    push(&streams, 1, 10..20, 100).unwrap();
    let mut entries = Entries::new();
    for (range, bytes, found) in [
        (10..20, 0, 10..11),
        (12..20, 299, 12..14),
        (12..20, 300, 12..15),
        (18..u64::MAX, 999, 18..20),
        (20..30, 9, 20..20),
    ] {
        streams.read(1, range, bytes, &mut entries).unwrap();
        assert_eq!(entries.range(), found);
        assert!(entries.iter().all(|(index, bytes)| bytes == entry(1, index, 100)));
    }
    assert_fails(read(&streams, 1, 9..12), ErrorKind::Trimmed, &["stream 1 starts at 10"]);
    assert_fails(read(&streams, 1, 21..22), ErrorKind::InvalidIndex, &["ends at 20"]);
    assert_fails(read(&streams, 2, 0..1), ErrorKind::NotFound, &["no stream 2"]);
    streams.close().unwrap();
    assert_fails(read(&streams, 1, 10..11), ErrorKind::Closed, &[]);
    assert_fails(push(&streams, 1, 20..21, 1), ErrorKind::Closed, &[]);
}

#[test]
fn each_kind_of_log_names_the_call_that_opens_it() {
    let (of_streams, plain) = (new_streams().0, new_log().0);
    let (before, plain_before) = (Snapshot::of(&of_streams), Snapshot::of(&plain));
    assert_fails(Wal::open(&of_streams), ErrorKind::Unsupported, &["Streams::open"]);
    assert_fails(Streams::open(&plain), ErrorKind::Unsupported, &["Wal::open"]);
    assert_fails(inspect::open(&plain).unwrap().streams(), ErrorKind::Unsupported, &["no streams"]);
    before.assert_unchanged(&of_streams);
    plain_before.assert_unchanged(&plain);
}

#[test]
fn a_read_that_may_not_wait_gives_only_what_the_ring_has() {
    let (dir, mut entries) = (temp_dir(), Entries::new());
    let streams = small().buffer_size(64 << 10).open_streams(&dir).unwrap();
    (0..100).for_each(|index| _ = push(&streams, 7, index..index + 1, 3000).unwrap());
    assert!(streams.try_read(7, 97..200, 6000, &mut entries).unwrap());
    assert!(entries.iter().eq([(97, &entry(7, 97, 3000)[..]), (98, &entry(7, 98, 3000)[..])]));
    assert!(!streams.try_read(7, 0..100, usize::MAX, &mut entries).unwrap());
    assert!(entries.is_empty());
    let error = streams.try_read(8, 0..1, 0, &mut entries).unwrap_err();
    assert_eq!(error.kind(), pagewal::ErrorKind::NotFound);
}
