//! Followers of one stream, and the async calls.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::Duration;

use pagewal::ErrorKind;
use pagewal::sim::SimDisk;
use pagewal::streams::{Entries, Followed, Follower};

use crate::support::*;
use crate::{assert_holds, change, commit, entry, new_streams, push};

fn next(follower: &mut Follower) -> (Followed, Vec<u64>) {
    let mut entries = Entries::new();
    let found = follower.read(usize::MAX, &mut entries).unwrap();
    (found, entries.iter().map(|(index, _)| index).collect())
}

fn poll_once<F: Future>(future: F) -> Poll<F::Output> {
    pin!(future).poll(&mut Context::from_waker(Waker::noop()))
}

#[test]
fn a_follower_gets_what_is_durable_and_is_told_of_cuts() {
    let (_dir, streams) = new_streams();
    let (mut follower, nothing) = (streams.follow(1, 0).unwrap(), (Followed::CaughtUp, vec![]));
    assert_eq!((next(&mut follower), streams.ids()), (nothing.clone(), vec![]));
    push(&streams, 1, 5..8, 10).unwrap();
    assert!(!follower.wait(Duration::ZERO).unwrap());
    assert_eq!(next(&mut follower), nothing);
    streams.flush_all().unwrap();
    assert!(follower.wait(Duration::ZERO).unwrap());
    assert_eq!(next(&mut follower), (Followed::Entries, vec![5, 6, 7]));

    push(&streams, 1, 6..9, 20).unwrap();
    assert_eq!(next(&mut follower), nothing);
    streams.flush_all().unwrap();
    assert_eq!(next(&mut follower), (Followed::Cut(6), vec![]));
    assert_eq!(next(&mut follower), (Followed::Entries, vec![6, 7, 8]));

    // It never had these.
    push(&streams, 1, 9..12, 10).unwrap();
    commit(&streams, |it| it.cut(1, 10)).unwrap();
    assert_eq!(next(&mut follower), (Followed::Entries, vec![9]));

    commit(&streams, |it| it.remove(1)).unwrap();
    assert_eq!(next(&mut follower), (Followed::Cut(0), vec![]));
    commit(&streams, |it| it.trim(1, 3)).unwrap();
    assert_fails(follower.read(0, &mut Entries::new()), ErrorKind::Trimmed, &["starts at 3"]);
}

#[test]
fn a_waiting_follower_is_woken_by_a_commit_and_by_the_end_of_the_log() {
    let (dir, streams) = new_streams();
    let mut follower = streams.follow(1, 0).unwrap();
    let (tell, told) = std::sync::mpsc::channel();
    let waiter = thread::spawn(move || {
        loop {
            follower.wait(Duration::MAX)?;
            tell.send(next(&mut follower)).unwrap();
        }
    });
    for index in 0..50 {
        streams.flush(push(&streams, 1, index..index + 1, 10).unwrap().lsn).unwrap();
        assert_eq!(told.recv().unwrap(), (Followed::Entries, vec![index]));
    }
    drop(streams);
    let ended: pagewal::Result<()> = waiter.join().unwrap();
    assert_fails(ended, ErrorKind::Closed, &[]);
    small().open_streams(&dir).unwrap();
}

#[test]
fn tasks_commit_and_follow_through_a_log_that_keeps_filling() {
    let (dir, runtime) = (temp_dir(), tokio::runtime::Builder::new_multi_thread().build().unwrap());
    let streams = std::sync::Arc::new(
        small().max_size(12 * (PAGE + SEGMENT) as u64).open_streams(&dir).unwrap(),
    );
    // The last is too large for a future to place by itself.
    let lens = [10, 1000, 3000, RING / 2];
    let tasks = (0..).zip(lens).map(|(id, len)| {
        let streams = streams.clone();
        runtime.spawn(async move {
            let mut follower = streams.follow(id, 0).unwrap();
            for index in 0..200 {
                let mut change = change(|it| it.push(id, index, &entry(id, index, len)));
                change.trim(id, index);
                let appended = streams.append_async(&mut change).await.unwrap();
                let flush = streams.flush_async(appended.lsn);
                let mut found = (Followed::CaughtUp, vec![]);
                while found.0 == Followed::CaughtUp {
                    follower.wait_async().await.unwrap();
                    found = next(&mut follower);
                }
                assert_eq!(found, (Followed::Entries, vec![index]));
                flush.await.unwrap();
            }
            streams.commit_async(&mut change(|it| it.put(id, b"done", b""))).await.unwrap();
        })
    });
    Vec::from_iter(tasks).into_iter().for_each(|task| runtime.block_on(task).unwrap());
    (0..).zip(lens).for_each(|(id, len)| assert_holds(&streams, id, 199..200, len));
}

#[test]
fn a_cancelled_append_happens_whole_or_not_at_all() {
    let disk = SimDisk::new(0);
    let open = || small().vfs(disk.clone()).open_streams("log").unwrap();
    let (streams, mut cancelled, mut end) = (open(), 0, 0);
    for turn in 0..200 {
        let len = if turn % 5 == 4 { RING } else { 2 * KIB };
        let mut change =
            change(|it| [1, 2].into_iter().for_each(|id| it.push(id, end, &entry(id, end, len))));
        let is_done = poll_once(streams.append_async(&mut change)).is_ready();
        assert_eq!((streams.range(1), change.len()), (streams.range(2), 2));
        cancelled += u64::from(!is_done);
        end += u64::from(is_done);
        assert_eq!(streams.range(1).unwrap_or_default(), 0..end);
        if turn % 20 == 19 {
            disk.advance(Duration::from_millis(10));
        }
    }
    assert!(cancelled > 40 && end > 40, "{cancelled} were cancelled, and {end} made");
    drop(streams);
    let streams = open();
    [1, 2].into_iter().for_each(|id| assert_holds(&streams, id, 0..end, 2 * KIB));
}

#[test]
fn a_follower_gets_all_of_a_stream_that_starts_again_lower() {
    let (_dir, streams) = new_streams();
    let mut follower = streams.follow(1, 0).unwrap();
    streams.flush(push(&streams, 1, 10..12, 10).unwrap().lsn).unwrap();
    assert_eq!(next(&mut follower), (Followed::Entries, vec![10, 11]));
    commit(&streams, |it| it.cut(1, 10)).unwrap();
    streams.flush(push(&streams, 1, 8..11, 10).unwrap().lsn).unwrap();
    assert_eq!(next(&mut follower), (Followed::Cut(0), vec![]));
    assert_eq!(next(&mut follower), (Followed::Entries, vec![8, 9, 10]));
}
