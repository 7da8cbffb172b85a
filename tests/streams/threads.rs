//! Random changes, reads and reopenings from many threads, judged by the model.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use pagewal::streams::{Entries, Followed, Streams};
use pagewal::{Compression, ErrorKind, Lsn, inspect};
use testkit::keys::keys;
use testkit::streams::{Model, Script, Steps, change_of, contents_in, contents_of, difference};

use crate::support::*;

const SHARED: std::ops::Range<u64> = 1000..1010;

/// Streams of its own, so that it knows what each read must give.
fn work_alone(streams: &Streams, author: u64, mut rng: Rng) {
    let (mut script, mut entries) = (Script::resume(streams, author), Entries::new());
    for _ in 0..400 {
        let steps = script.next_steps();
        let appended = streams.append(&mut change_of(&steps)).unwrap();
        if rng.u8(..16) == 0 {
            streams.flush(appended.lsn).unwrap();
        }
        let (&id, stream) = rng.choice(&script.model.contents).unwrap();
        let range = rng.u64(stream.first..=stream.range().end)..u64::MAX;
        streams.read(id, range.clone(), usize::MAX, &mut entries).unwrap();
        assert!(entries.iter().eq(stream.entries(range)), "stream {id} differs");
    }
    script.check(streams);
}

/// Streams that others change too. What is accepted is judged afterwards, in the log's order.
fn contend(streams: &Streams, hint: &Mutex<Model>, mut rng: Rng) -> Vec<(Lsn, Steps)> {
    let mut accepted = Vec::new();
    for _ in 0..400 {
        let steps = hint.lock().unwrap().random_steps(&mut rng, SHARED, (3000, 4));
        match streams.append(&mut change_of(&steps)) {
            Ok(appended) => {
                let mut hint = hint.lock().unwrap();
                *hint = hint.after(&steps).unwrap_or(hint.clone());
                accepted.push((appended.lsn, steps));
            }
            Err(error) => assert_eq!(error.kind(), ErrorKind::InvalidIndex, "{error}"),
        }
    }
    accepted
}

/// Keeps a copy of one stream by following it, until `is_over` and it has caught up.
fn replicate(streams: &Streams, id: u64, is_over: &AtomicBool) -> Vec<(u64, Vec<u8>)> {
    let start = || streams.follow(id, streams.range(id).map_or(0, |range| range.start)).unwrap();
    let (mut follower, mut entries, mut copy) = (start(), Entries::new(), Vec::new());
    loop {
        let was_over = is_over.load(SeqCst);
        match follower.read(5000, &mut entries) {
            Ok(Followed::Entries) => {
                copy.extend(entries.iter().map(|(index, it)| (index, it.to_vec())))
            }
            Ok(Followed::Cut(from)) => copy.retain(|&(index, _)| index < from),
            Ok(Followed::CaughtUp) if was_over => return copy,
            Ok(Followed::CaughtUp) => _ = follower.wait(Duration::from_millis(5)).unwrap(),
            Ok(other) => panic!("{other:?}"),
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::Trimmed, "{error}");
                (follower, copy) = (start(), Vec::new());
            }
        }
    }
}

#[test]
fn the_model_agrees_with_many_threads_and_reopenings() {
    let (seed, dir) = (Seed::new(), temp_dir());
    let (mut rng, mut shared) = (Rng::with_seed(seed.0), Model::default());
    for life in 0..6 {
        let compression = [Compression::None, Compression::Lz4][life % 2];
        let mut options = small().compression(compression).flush_interval(Duration::from_millis(1));
        if life > 3 {
            options = options.encryption(keys(&[1])).encrypt_existing(true);
        }
        let streams = &options.open_streams(&dir).unwrap();
        assert_eq!(difference(&contents_of(streams, SHARED).unwrap(), &shared.contents), None);
        let (hint, is_over) = (&Mutex::new(shared.clone()), &AtomicBool::new(false));
        let (mut accepted, copy) = thread::scope(|scope| {
            let replica = scope.spawn(|| replicate(streams, SHARED.start, is_over));
            let workers = Vec::from_iter((0..8).map(|author| {
                let rng = rng.fork();
                scope.spawn(move || match author {
                    0..4 => contend(streams, hint, rng),
                    _ => {
                        work_alone(streams, author, rng);
                        Vec::new()
                    }
                })
            }));
            let joined = Vec::from_iter(workers.into_iter().map(|worker| worker.join()));
            let flushed = streams.flush_all();
            is_over.store(true, SeqCst);
            flushed.unwrap();
            (Vec::from_iter(joined.into_iter().flat_map(Result::unwrap)), replica.join().unwrap())
        });
        accepted.sort_by_key(|&(lsn, _)| lsn);
        for (lsn, steps) in accepted {
            shared = shared.after(&steps).unwrap_or_else(|| panic!("{steps:?} was taken at {lsn}"));
        }
        assert_eq!(difference(&contents_of(streams, SHARED).unwrap(), &shared.contents), None);
        if let Some(stream) = shared.contents.get(&SHARED.start) {
            let kept =
                copy.iter().map(|(index, it)| (*index, &**it)).filter(|it| it.0 >= stream.first);
            let is_same = stream.entries.is_empty() || kept.eq(stream.entries(0..u64::MAX));
            assert!(is_same, "the follower's copy differs");
        }

        let all = contents_of(streams, 0..u64::MAX).unwrap();
        assert!(
            life < 5 || u64::from(streams.first_lsn()) > 20 * SEGMENT as u64,
            "nothing was freed"
        );
        streams.close().unwrap();
        let mut inspection = inspect::open(&dir).unwrap();
        if life > 3 {
            inspection.unlock(keys(&[1])).unwrap();
        }
        let view = inspection.streams().unwrap();
        view.verify().unwrap();
        assert_eq!(difference(&contents_in(&view).unwrap(), &all), None);
    }
}
