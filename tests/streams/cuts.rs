//! Backups, archives, truncation and repair of a log of streams.

use pagewal::streams::Streams;
use pagewal::{ErrorKind, inspect, offline};
use testkit::fixtures::flip_at;

use crate::support::*;
use crate::{assert_holds, churn, commit, new_streams, push, read};

#[test]
fn a_backup_and_a_restored_archive_hold_the_streams() {
    let ((_dir, streams), [backup, archive, restored]) =
        (new_streams(), [(); 3].map(|()| temp_dir()));
    streams.create_slot("archiver", streams.first_lsn()).unwrap();
    push(&streams, 1, 0..5, 100).unwrap();
    commit(&streams, |it| it.put(1, b"vote", b"3")).unwrap();
    churn(&streams, 2, 10);
    streams.switch_segment().unwrap();
    streams.backup(&backup).unwrap();
    let mut finished = streams.finished_segments(streams.first_lsn()).unwrap();
    while let Some(segment) = finished.next_segment().unwrap() {
        segment.copy_to(&archive).unwrap();
    }
    offline::restore(&archive, &restored, None).unwrap();
    for dir in [backup, restored] {
        let copy = small().open_streams(&dir).unwrap();
        assert_holds(&copy, 1, 0..5, 100);
        assert_holds(&copy, 2, 159..160, 4 * KIB);
        assert_eq!(
            (copy.get(1, b"vote").unwrap().unwrap(), copy.incomplete()),
            (b"3".to_vec(), &[][..])
        );
    }
}

#[test]
fn a_truncation_sets_back_the_streams_that_its_plan_names() {
    let (dir, streams) = new_streams();
    push(&streams, 1, 0..5, 100).unwrap();
    let end = push(&streams, 2, 0..5, 100).unwrap().end;
    commit(&streams, |it| it.remove(2)).unwrap();
    push(&streams, 3, 0..5, 100).unwrap();
    drop(streams);
    let losses = inspect::open(&dir).unwrap().stream_losses(end).unwrap();
    assert_eq!((losses.set_back, losses.incomplete), (vec![2, 3], vec![]));
    offline::truncate(&dir, end).unwrap();
    let streams = small().open_streams(&dir).unwrap();
    assert_eq!(streams.ids(), [1, 2]);
    assert_holds(&streams, 2, 0..5, 100);
}

#[test]
fn a_stream_whose_entries_a_cut_would_need_again_is_incomplete() {
    let (dir, streams) = new_streams();
    for index in 0..160 {
        push(&streams, 1, index..index + 1, 4 * KIB).unwrap();
    }
    push(&streams, 2, 0..1, 100).unwrap();
    let (first, end) = (streams.first_lsn(), streams.end_lsn());
    commit(&streams, |it| it.trim(1, 40)).unwrap();
    eventually("space has come back", || streams.first_lsn() > shifted(first, SEGMENT as i64));
    drop(streams);
    assert_eq!(inspect::open(&dir).unwrap().stream_losses(end).unwrap().incomplete, [1]);
    offline::truncate(&dir, end).unwrap();
    for incomplete in [&[1][..], &[]] {
        let streams = small().open_streams(&dir).unwrap();
        assert_eq!(streams.incomplete(), incomplete);
        assert_holds(&streams, 1, 40..160, 4 * KIB);
        assert_holds(&streams, 2, 0..1, 100);
    }
}

#[test]
fn a_damaged_entry_is_an_error_for_its_reader_alone() {
    let dir = temp_dir();
    let disk_open = || small().open_streams(&dir);
    let streams: Streams = disk_open().unwrap();
    let damaged = push(&streams, 1, 0..1, 1000).unwrap();
    let hint = |dir| inspect::open(dir).unwrap().last_checkpoint().note.clone();
    let (before, mut next) = (hint(&dir), 0);
    eventually("the index has been saved", || {
        push(&streams, 2, next..next + 1, 4 * KIB).unwrap();
        next += 1;
        hint(&dir) != before
    });
    drop(streams);
    flip_at(&dir, shifted(damaged.lsn, 500));
    let streams = disk_open().unwrap();
    assert_eq!(
        assert_fails(read(&streams, 1, 0..1), ErrorKind::Damaged, &[]).lsn(),
        Some(damaged.lsn)
    );
    assert_holds(&streams, 2, 0..next, 4 * KIB);
}
