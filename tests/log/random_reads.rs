//! `read_at` and `read_many`: what they give, and where they get it.

use std::sync::{Arc, Mutex};
use std::thread;

use pagewal::{DirectIo, ErrorKind, Lsn, Options, Wal};
use tempfile::TempDir;
use testkit::tap::{Call, Tap};

use crate::fixtures::flip_at;
use crate::support::*;

/// For each read of a segment on the test's thread: whether it was direct.
#[derive(Clone, Default)]
struct Reads(Arc<Mutex<Vec<bool>>>);

impl Reads {
    fn open(&self, options: Options, dir: &TempDir) -> Wal {
        let (reads, own) = (self.clone(), thread::current().id());
        let tap = Tap::new(move |path, call| {
            if let (Call::Read { mode, .. }, true) =
                (call, is_segment(path) && thread::current().id() == own)
            {
                reads.0.lock().unwrap().push(mode.direct);
            }
            Ok(())
        });
        options.vfs(tap).open(dir).unwrap()
    }

    fn during(&self, work: impl FnOnce()) -> Vec<bool> {
        self.0.lock().unwrap().clear();
        work();
        self.0.lock().unwrap().clone()
    }
}

fn append_many(wal: &Wal, count: u64, len: usize) -> Vec<(Lsn, Vec<u8>)> {
    let records = (0..count).map(|seed| payload(seed, len));
    records.map(|data| (wal.append(&data).unwrap().lsn, data)).collect()
}

#[track_caller]
fn read_each(wal: &Wal, records: &[(Lsn, Vec<u8>)]) {
    let mut data = Vec::new();
    for (lsn, expected) in records {
        assert_eq!(
            wal.read_at(*lsn, &mut data).unwrap(),
            shifted(*lsn, (HEADER + expected.len()) as i64)
        );
        assert!(data == *expected, "at {lsn}");
    }
}

#[track_caller]
fn read_together(wal: &Wal, records: &[(Lsn, Vec<u8>)]) {
    let (lsns, mut visited) = (Vec::from_iter(records.iter().map(|(lsn, _)| *lsn)), Vec::new());
    let visit = |index: usize, data: &[u8]| {
        assert!(data == records[index].1, "at {}", lsns[index]);
        visited.push((lsns[index], index));
    };
    wal.read_many(&lsns, visit).unwrap();
    let mut expected = Vec::from_iter(lsns.into_iter().zip(0..));
    expected.sort();
    assert_eq!(visited, expected);
}

#[test]
fn recent_records_are_read_with_no_io_whether_or_not_they_are_flushed() {
    let (dir, reads) = (temp_dir(), Reads::default());
    let wal = reads.open(small().buffer_size(1 << 20), &dir);
    for flushes in [false, true] {
        let records = append_many(&wal, 50, 1000);
        if flushes {
            wal.flush_all().unwrap();
        }
        let writes = wal.stats().writes;
        let made = reads.during(|| {
            read_each(&wal, &records);
            read_together(&wal, &records);
            let found = entries(&mut wal.read_from(records[1].0).unwrap());
            assert_eq!(found.len(), if flushes { 49 } else { 0 });
        });
        assert_eq!((made, wal.stats().writes), (vec![], writes));
    }
}

#[test]
fn older_records_take_one_read_through_the_cache_unless_direct_io_is_required() {
    for policy in [DirectIo::Auto, DirectIo::Never, DirectIo::Always] {
        let (dir, reads) = (temp_dir(), Reads::default());
        if small().direct_io(policy).open(&dir).is_err() {
            continue;
        }
        let wal = reads.open(small().direct_io(policy), &dir);
        let records = append_many(&wal, 50, 200);
        wal.commit(&payload(0, 2 * SEGMENT)).unwrap();
        read_each(&wal, &records[..1]);
        let made = reads.during(|| read_each(&wal, &records));
        assert!(made.iter().all(|&direct| direct == (policy == DirectIo::Always)), "{policy:?}");
        assert!(made.len() == 50 || policy == DirectIo::Always, "{policy:?}: {}", made.len());
    }
}

#[test]
fn a_small_record_does_not_double_a_large_buffer() {
    let (_dir, wal) = new_log();
    let mut data = vec![0; 4 << 20];
    wal.read_at(wal.append(b"small").unwrap().lsn, &mut data).unwrap();
    assert!(data == b"small" && data.capacity() < 5 << 20, "{}", data.capacity());
}

#[test]
fn neighbours_share_a_read_and_strangers_do_not() {
    let (dir, reads) = (temp_dir(), Reads::default());
    let options = || Options::new().segment_size(4 << 20);
    let records = append_many(&options().open(&dir).unwrap(), 10_000, 128);
    let wal = reads.open(options(), &dir);
    read_each(&wal, &records[..1]);
    assert_eq!(reads.during(|| read_together(&wal, &records[100..1100])).len(), 1);
    let two_runs = [&records[5000..5100], &records[..100]].concat();
    assert_eq!(reads.during(|| read_together(&wal, &two_runs)).len(), 2);
}

#[test]
fn any_list_is_read_whatever_its_order_repeats_sizes_and_padding() {
    let seed = Seed::new();
    let mut rng = fastrand::Rng::with_seed(seed.0);
    let (_dir, wal) = new_log();
    let mut records = Vec::new();
    for number in 0..300 {
        let most = [1, 300, 300, 5000, 3 * SEGMENT][rng.usize(..5)];
        let data = payload(number, if number == 7 { 2 << 20 } else { rng.usize(..most) });
        // A position at padding names the record behind it.
        let before = wal.end_lsn();
        if number % 50 == 1 {
            wal.switch_segment().unwrap();
        }
        records.extend([(before, data.clone()), (wal.append(&data).unwrap().lsn, data)]);
    }
    for count in [0, 1, 2, 30, 1000] {
        read_together(&wal, &Vec::from_iter((0..count).map(|_| records[rng.usize(..600)].clone())));
    }
}

#[test]
fn read_many_stops_at_the_lowest_bad_position_and_names_it() {
    let (dir, wal) = new_log();
    let trimmed = wal.commit(&payload(0, 2 * SEGMENT)).unwrap();
    wal.checkpoint(trimmed.end).unwrap();
    let lsns = Vec::from_iter(append_many(&wal, 4, 5000).into_iter().map(|(lsn, _)| lsn));
    wal.commit(&payload(0, SEGMENT)).unwrap();
    flip_at(&dir, shifted(lsns[3], 100));
    for (bad, kind, visits) in [
        (trimmed.lsn, ErrorKind::Trimmed, 0),
        (shifted(lsns[1], 1), ErrorKind::InvalidLsn, 2),
        (lsns[3], ErrorKind::Damaged, 3),
        (wal.end_lsn(), ErrorKind::InvalidLsn, 3),
        (u64::MAX.into(), ErrorKind::InvalidLsn, 3),
    ] {
        let mut visited = Vec::new();
        let read =
            wal.read_many(&[bad, lsns[0], lsns[1], lsns[2], bad], |index, _| visited.push(index));
        assert_eq!(assert_fails(read, kind, &[]).lsn(), Some(bad));
        assert_eq!(visited, [1, 2, 3][..visits]);
    }
    wal.close().unwrap();
    assert_fails(wal.read_many(&[], |_, _| {}), ErrorKind::Closed, &[]);
}

#[test]
fn read_many_on_a_slow_disk_does_not_read_ahead_to_a_position_past_the_end() {
    let (dir, wal) = new_log();
    let lsn = wal.commit(b"old").unwrap().lsn;
    wal.commit(&payload(0, 2 * SEGMENT)).unwrap();
    drop(wal);
    let slow = Tap::new(|_, call| {
        if matches!(call, Call::Read { .. }) {
            thread::sleep(std::time::Duration::from_millis(1));
        }
        Ok(())
    });
    let wal = small().vfs(slow).open(&dir).unwrap();
    assert_fails(wal.read_many(&[lsn, u64::MAX.into()], |_, _| {}), ErrorKind::InvalidLsn, &[]);
}

#[test]
fn readers_that_appends_keep_overtaking_get_the_right_bytes() {
    let (_dir, wal) = new_log();
    let recent = Mutex::new(Vec::new());
    thread::scope(|scope| {
        let appender = scope.spawn(|| {
            for seed in 0..3000 {
                let lsn = wal.append(&payload(seed, 3000)).unwrap().lsn;
                recent.lock().unwrap().push(lsn);
            }
        });
        let mut data = Vec::new();
        while !appender.is_finished() {
            // About one ring back.
            let recent = recent
                .lock()
                .map(|all| (all.len().saturating_sub(10), all.iter().nth_back(9).copied()));
            if let (seed, Some(lsn)) = recent.unwrap() {
                wal.read_at(lsn, &mut data).unwrap();
                assert!(data == payload(seed as u64, 3000), "at {lsn}");
            }
        }
    });
}

#[test]
fn sparse_records_are_announced_once_a_read_has_had_to_wait() {
    let (dir, announced) = (temp_dir(), std::sync::Arc::new(std::sync::Mutex::new(Vec::new())));
    let noted = announced.clone();
    let slow = testkit::tap::Tap::new(move |_, call| {
        match call {
            testkit::tap::Call::Read { .. } => {
                std::thread::sleep(std::time::Duration::from_millis(1))
            }
            testkit::tap::Call::WillRead(len) => noted.lock().unwrap().push(len),
            _ => {}
        }
        Ok(())
    });
    let wal = small().vfs(slow).open(&dir).unwrap();
    let append = |seed| {
        wal.append(&payload(0, 40 * KIB)).unwrap();
        wal.append(&payload(seed, 100)).unwrap().lsn
    };
    let lsns = Vec::from_iter((0..10).map(append));
    wal.commit(&payload(0, 2 * SEGMENT)).unwrap();
    let mut visited = 0;
    wal.read_many(&lsns, |index, data| visited += u32::from(data == payload(index as u64, 100)))
        .unwrap();
    assert_eq!((visited, &*announced.lock().unwrap()), (10, &vec![124; 9]));
}
