//! Where a log starts, seeking in it, and applying in its order.

use std::sync::Mutex;
use std::thread;

use pagewal::{Batch, Compression, ErrorKind, InOrder, Lsn, inspect};
use testkit::fixtures::{fill, flip_at};
use testkit::spy::Spy;

use crate::support::*;

#[test]
fn a_new_log_starts_at_or_above_what_it_is_told_and_an_old_one_stays() {
    for start in [0, 1, 3 * SEGMENT as u64, 1_000_000_007, 1 << 59].map(Lsn::from) {
        let dir = temp_dir();
        let at = small().start_at(start).open(&dir).unwrap().commit(&[1; 3 * SEGMENT]).unwrap();
        assert!(start <= at.lsn && at.lsn <= shifted(start, SEGMENT as i64));
        let wal = small().start_at((1 << 50).into()).open(&dir).unwrap();
        assert_eq!((wal.first_lsn(), wal.end_lsn()), (at.lsn, at.end));
        assert_eq!(wal.usage().disk_bytes, inspect::open(&dir).unwrap().usage().disk_bytes);
    }
    assert_fails(
        small().start_at(u64::MAX.into()).open(temp_dir()),
        ErrorKind::InvalidOptions,
        &["start_at"],
    );
}

#[test]
fn seeking_from_any_position_finds_the_next_batch() {
    let seed = Seed::new();
    for options in [small(), small().compression(Compression::Lz4)] {
        let dir = temp_dir();
        fill(&options.open(&dir).unwrap(), seed.0 % 1000);
        let wal = options.open(&dir).unwrap();
        fill(&wal, seed.0 % 1000);
        wal.flush_all().unwrap();
        let (log, all) = (inspect::open(&dir).unwrap(), entries(&mut wal.replay().unwrap()));
        let ends =
            Vec::from_iter(all.iter().filter(|entry| entry.ends_batch).map(|entry| entry.end));
        let near = all
            .iter()
            .step_by(all.len() / 60 + 1)
            .flat_map(|entry| [-1, 0, 1].map(|by| shifted(entry.end, by)));
        for lsn in near.filter(|&lsn| lsn <= wal.end_lsn() && lsn > wal.first_lsn()) {
            let next = ends[ends.partition_point(|&end| end < lsn)];
            assert_eq!(
                [wal.boundary_at_or_after(lsn).unwrap(), log.boundary_at_or_after(lsn).unwrap()],
                [next; 2]
            );
        }
        assert_eq!(wal.boundary_at_or_after(Lsn::ZERO).unwrap(), wal.first_lsn());
        assert_fails(
            wal.boundary_at_or_after(u64::MAX.into()),
            ErrorKind::InvalidLsn,
            &["past the end"],
        );
    }
}

#[test]
fn seeking_reads_little_and_passes_no_damage_over() {
    let (dir, spy) = (temp_dir(), Spy::default());
    let wal = small().vfs(spy.vfs()).open(&dir).unwrap();
    let places = Vec::from_iter((0..2000).map(|_| wal.append(&[1; 1000]).unwrap()));
    drop(wal);
    flip_at(&dir, places[500].lsn);
    let log = inspect::open(pagewal::vfs::Dir::on(spy.vfs(), &dir)).unwrap();
    let seek = |index: usize| log.boundary_at_or_after(shifted(places[index].lsn, -5));
    assert!(spy.calls_during(|| assert_eq!(seek(1500).unwrap(), places[1500].lsn)).len() < 12);
    assert_fails(seek(500), ErrorKind::Damaged, &[]);
}

#[test]
fn concurrent_commits_are_applied_in_the_order_of_replay() {
    let dir = temp_dir();
    let wal = small().record_times(std::time::Duration::from_millis(1)).open(&dir).unwrap();
    let state = Mutex::new((InOrder::new(wal.end_lsn()), Vec::new()));
    thread::scope(|scope| {
        for thread in 0..8 {
            let (wal, state) = (&wal, &state);
            scope.spawn(move || {
                for number in 0..30 {
                    let empty = wal.append_batch(&mut Batch::new()).unwrap();
                    let at = wal.commit(&[thread, number]).unwrap();
                    let (order, applied) = &mut *state.lock().unwrap();
                    order.push(at, Some([thread, number]));
                    order.push(empty, None);
                    applied.extend(std::iter::from_fn(|| order.pop()).flatten());
                }
            });
        }
    });
    let (order, applied) = state.into_inner().unwrap();
    assert!(order.is_empty());
    assert_replays(&wal, &applied);
    wal.checkpoint(order.end()).unwrap();
    assert_replays(&wal, NOTHING);
}
