//! Waiting for the tail, and reading single records.

use std::thread;
use std::time::Duration;

use pagewal::{ErrorKind, Lsn};

use crate::gate::*;
use crate::support::*;

#[test]
fn a_wait_times_out_until_there_is_a_durable_record() {
    let (_dir, wal) = new_log();
    let mut reader = wal.replay().unwrap();
    wal.write_out(wal.append(b"a").unwrap().lsn).unwrap();
    assert!(!reader.wait(Duration::ZERO).unwrap());
    assert!(!reader.wait(Duration::from_millis(5)).unwrap());
    wal.flush_all().unwrap();
    assert!(reader.wait(Duration::ZERO).unwrap());
    assert_reads(&mut reader, &[b"a"]);
}

#[test]
fn waiting_followers_get_every_record_in_order() {
    let (_dir, wal) = new_log();
    let records: Vec<_> = (0..60).map(|seed| payload(seed, seed as usize * 200)).collect();
    thread::scope(|scope| {
        for is_async in [false, true] {
            let (mut reader, records) = (wal.read_from(wal.first_lsn()).unwrap(), &records);
            scope.spawn(move || {
                let mut seen = Vec::new();
                while seen.len() < records.len() {
                    if is_async {
                        block_on(reader.wait_async()).unwrap();
                    } else {
                        assert!(reader.wait(Duration::MAX).unwrap());
                    }
                    seen.extend(entries(&mut reader).into_iter().map(|entry| entry.data));
                }
                assert!(seen == *records);
            });
        }
        records.iter().for_each(|record| _ = wal.commit(record).unwrap());
    });
}

#[test]
fn a_cancelled_wait_loses_nothing() {
    let (_dir, wal) = new_log();
    let mut reader = wal.replay().unwrap();
    let task = Task::pending(reader.wait_async());
    wal.commit(b"a").unwrap();
    drop(task);
    block_on(reader.wait_async()).unwrap();
    assert_reads(&mut reader, &[b"a"]);
}

#[test]
fn closing_wakes_followers_and_archivers() {
    let (_dir, wal) = new_log();
    let [mut blocking, mut polled] = [(); 2].map(|()| wal.replay().unwrap());
    let mut finished = wal.finished_segments(wal.first_lsn()).unwrap();
    let task = Task::pending(polled.wait_async());
    let threads = [
        thread::spawn(move || blocking.wait(Duration::MAX)),
        thread::spawn(move || finished.wait(Duration::MAX)),
    ];
    wal.close().unwrap();
    assert_fails(task.finish(), ErrorKind::Closed, &[]);
    for thread in threads {
        assert_fails(thread.join().unwrap(), ErrorKind::Closed, &[]);
    }
}

#[test]
fn a_stalled_follower_and_archiver_hold_nothing_back_and_learn_that_they_were_overtaken() {
    let (dir, archive) = (temp_dir(), temp_dir());
    let wal = small().max_size(3 * (SEGMENT + PAGE) as u64).open(&dir).unwrap();
    let mut reader = wal.read_from(wal.first_lsn()).unwrap();
    let mut finished = wal.finished_segments(wal.first_lsn()).unwrap();
    wal.commit(b"held").unwrap();
    wal.switch_segment().unwrap();
    let (record, segment) = (reader.next_record(), finished.next_segment().unwrap().unwrap());
    for seed in 0..20 {
        wal.checkpoint(wal.commit(&payload(seed, RING)).unwrap().end).unwrap();
    }
    assert_eq!(record.unwrap().unwrap().data(), b"held");
    assert!(reader.wait(Duration::ZERO).unwrap());
    assert_fails(reader.next_record(), ErrorKind::Trimmed, &["slot"]);
    assert_fails(finished.next_segment(), ErrorKind::Trimmed, &["slot"]);
    assert_fails(segment.copy_to(&archive), ErrorKind::Trimmed, &["slot"]);
    assert_eq!(segment_count(&archive), 0);
}

#[test]
fn read_at_gives_any_record_flushed_or_not_to_many_threads() {
    let (_dir, wal) = new_log();
    let work = |thread: u64| {
        let (mut mine, mut data) = (Vec::new(), Vec::new());
        for seed in thread * 100..thread * 100 + 20 {
            let record = payload(seed, [0, 100, PAGE, SEGMENT][seed as usize % 4]);
            mine.push((wal.append(&record).unwrap(), record));
            for (appended, record) in [&mine[mine.len() - 1], &mine[mine.len() / 2]] {
                assert_eq!(wal.read_at(appended.lsn, &mut data).unwrap(), appended.end);
                assert!(data == *record, "the record at {}", appended.lsn);
            }
        }
    };
    thread::scope(|scope| (0..4).for_each(|thread| _ = scope.spawn(move || work(thread))));
}

#[test]
fn read_at_finds_records_inside_a_batch_and_behind_padding() {
    let ((_dir, wal), mut data) = (new_log(), Vec::new());
    let mut batch = batch_of([b"a", b"b"]);
    let end = wal.append_batch(&mut batch).unwrap().end;
    wal.switch_segment().unwrap();
    assert_eq!(wal.read_at(batch.lsns().last().unwrap(), &mut data).unwrap(), end);
    assert_eq!(data, b"b");
    assert_fails(wal.read_at(end, &mut data), ErrorKind::InvalidLsn, &["end of the log"]);
    let next = wal.append(b"c").unwrap();
    assert_eq!((wal.read_at(end, &mut data).unwrap(), &data[..]), (next.end, &b"c"[..]));
}

#[test]
fn read_at_leaves_the_buffer_alone_when_it_fails() {
    let ((_dir, wal), mut data) = (new_log(), b"mine".to_vec());
    let (old, new) = (wal.append(b"old").unwrap(), wal.append(b"new").unwrap());
    wal.checkpoint(new.lsn).unwrap();
    for (lsn, kind) in [
        (Lsn::ZERO, ErrorKind::Trimmed),
        (old.lsn, ErrorKind::Trimmed),
        (shifted(new.lsn, 1), ErrorKind::InvalidLsn),
        (new.end, ErrorKind::InvalidLsn),
        (u64::MAX.into(), ErrorKind::InvalidLsn),
    ] {
        assert_fails(wal.read_at(lsn, &mut data), kind, &[]);
    }
    wal.close().unwrap();
    assert_fails(wal.read_at(new.lsn, &mut data), ErrorKind::Closed, &[]);
    assert_eq!(data, b"mine");
}
