//! Appending records and batches of every size, from one thread and from many.

use std::io::IoSlice;
use std::thread;

use pagewal::{Batch, ErrorKind, Options};

use crate::support::*;

#[test]
fn every_kind_of_append_is_replayed_in_order_at_the_position_it_reported() {
    let (_dir, wal) = new_log();
    let parts = [IoSlice::new(b"t"), IoSlice::new(b""), IoSlice::new(b"wo")];
    let appended = [
        wal.append(b"one").unwrap(),
        wal.append_vectored(&parts).unwrap(),
        wal.append_batch(&mut batch_of(["three"])).unwrap(),
        wal.commit(b"four").unwrap(),
    ];
    assert_replays(&wal, &["one", "two", "three", "four"]);
    for (entry, appended) in entries(&mut wal.replay().unwrap()).iter().zip(appended) {
        assert_eq!((entry.lsn, entry.end, entry.ends_batch), (appended.lsn, appended.end, true));
    }
    assert_eq!(wal.end_lsn(), appended[3].end);
}

#[test]
fn the_first_append_follows_the_end_that_open_found() {
    let (dir, wal) = new_log();
    let start = wal.end_lsn();
    let first = wal.append(b"first").unwrap();
    assert_eq!(first.follows, start);
    drop(wal);
    let wal = small().open(&dir).unwrap();
    assert_eq!(wal.append(b"second").unwrap().follows, first.end);
}

#[test]
fn concurrent_appends_form_one_chain_by_follows_in_log_order() {
    let (_dir, wal) = new_log();
    let start = wal.end_lsn();
    let write = |writer: u64| {
        let records = (0..300).map(|n| payload(writer << 32 | n, (n * n % 700) as usize));
        records.map(|data| (wal.append(&data).unwrap(), data)).collect::<Vec<_>>()
    };
    let mut all: Vec<_> = thread::scope(|scope| {
        let writers: Vec<_> = (0..8).map(|writer| scope.spawn(move || write(writer))).collect();
        writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect()
    });
    all.sort_by_key(|(appended, _)| appended.lsn);
    let mut end = start;
    for (appended, _) in &all {
        assert_eq!(appended.follows, end);
        end = appended.end;
    }
    wal.flush_all().unwrap();
    assert_replays(&wal, &all.iter().map(|(_, data)| data).collect::<Vec<_>>());
}

#[test]
fn a_batch_tells_each_records_lsn_and_only_its_last_record_ends_it() {
    let (_dir, wal) = new_log();
    let mut batch = batch_of(["a", "", "ccc"]);
    assert_eq!((batch.len(), batch.lsns().count()), (3, 0));
    let appended = wal.append_batch(&mut batch).unwrap();
    wal.flush_all().unwrap();

    let found = entries(&mut wal.replay().unwrap());
    assert!(batch.lsns().eq(found.iter().map(|entry| entry.lsn)));
    assert!(found.iter().map(|entry| entry.ends_batch).eq([false, false, true]));
    assert_eq!((found[0].lsn, found[2].end), (appended.lsn, appended.end));
}

#[test]
fn a_batch_can_be_appended_again_extended_and_cleared() {
    let (_dir, wal) = new_log();
    let mut batch = batch_of(["a"]);
    wal.append_batch(&mut batch).unwrap();
    let again = wal.append_batch(&mut batch).unwrap();
    assert!(batch.lsns().eq([again.lsn]));
    batch.push(b"b");
    assert_eq!(batch.lsns().count(), 0);
    wal.append_batch(&mut batch).unwrap();
    batch.clear();
    assert!(batch.is_empty());
    batch.push(b"c");
    wal.append_batch(&mut batch).unwrap();
    wal.flush_all().unwrap();
    assert_replays(&wal, &["a", "a", "a", "b", "c"]);
}

#[test]
fn concurrent_batches_larger_than_the_ring_never_interleave() {
    let (_dir, wal) = new_log();
    thread::scope(|scope| {
        for writer in 0..4 {
            let (wal, mut batch) = (&wal, batch_of([[writer; 500]; 100]));
            scope.spawn(move || (0..5).for_each(|_| _ = wal.append_batch(&mut batch).unwrap()));
        }
    });
    wal.flush_all().unwrap();
    let found = entries(&mut wal.replay().unwrap());
    assert_eq!(found.len(), 4 * 5 * 100);
    for batch in found.split_inclusive(|entry| entry.ends_batch) {
        assert_eq!(batch.len(), 100);
        assert!(batch.iter().all(|entry| entry.data == batch[0].data));
    }
}

#[test]
fn empty_records_take_a_position_and_survive_a_reopen() {
    let (dir, wal) = new_log();
    let empty = wal.append(b"").unwrap();
    assert!(empty.lsn < empty.end);
    wal.append_vectored(&[]).unwrap();
    wal.append_batch(&mut batch_of(["", ""])).unwrap();
    drop(wal);
    assert_replays(&small().open(&dir).unwrap(), &[""; 4]);
}

#[test]
fn an_empty_batch_appends_nothing() {
    let (_dir, wal) = new_log();
    let before = wal.append(b"before").unwrap();
    let empty = wal.append_batch(&mut Batch::new()).unwrap();
    assert_eq!((empty.lsn, empty.end, wal.end_lsn()), (before.end, before.end, before.end));
    let after = wal.commit(b"after").unwrap();
    assert_eq!(after.follows, before.end);
    wal.switch_segment().unwrap();
    wal.append_batch(&mut Batch::new()).unwrap();
    assert_eq!(wal.commit(b"after padding").unwrap().follows, after.end);
    assert_replays(&wal, &["before", "after", "after padding"]);
}

#[test]
fn records_larger_than_the_ring_and_a_segment_round_trip() {
    let (dir, wal) = new_log();
    let records = [RING + 1, 1, SEGMENT + 1, 80 * SEGMENT].map(|len| payload(len as u64, len));
    records.iter().for_each(|record| _ = wal.append(record).unwrap());
    let parts: Vec<_> = records[2].chunks(999).map(IoSlice::new).collect();
    wal.append_vectored(&parts).unwrap();
    drop(wal);
    let expected: Vec<_> = records.iter().chain([&records[2]]).collect();
    assert_replays(&small().open(&dir).unwrap(), &expected);
}

/// Ends a record at each distance from a multiple of `unit` at which it, or the next record's
/// header, meets or straddles the boundary. Reopens there, or carries on without a flush.
fn assert_round_trips_around(unit: usize) {
    let header = HEADER as i64;
    let (dir, mut wal) = new_log();
    let mut expected = Vec::new();
    for distance in [-header - 1, -header, -header + 1, -1, 0, 1] {
        for reopen in [false, true] {
            let start = u64::from(wal.end_lsn());
            let boundary = (start + 4 * HEADER as u64).next_multiple_of(unit as u64);
            let end = shifted(boundary.into(), distance);
            let record = payload(start, (u64::from(end) - start) as usize - HEADER);
            assert_eq!(wal.append(&record).unwrap().end, end, "the test missed its boundary");
            if reopen {
                drop(wal);
                wal = small().open(&dir).unwrap();
                assert_eq!(wal.end_lsn(), end);
            }
            wal.append(b"next").unwrap();
            expected.extend([record, b"next".to_vec()]);
        }
    }
    wal.flush_all().unwrap();
    assert_replays(&wal, &expected);
}

#[test]
fn records_that_end_around_a_page_boundary_round_trip() {
    assert_round_trips_around(PAGE);
}

#[test]
fn records_that_end_around_the_rings_wrap_round_trip() {
    assert_round_trips_around(RING);
}

#[test]
fn records_that_end_around_a_segment_boundary_round_trip() {
    assert_round_trips_around(SEGMENT);
}

#[test]
fn records_about_the_size_of_the_smallest_ring_round_trip_at_every_page_size() {
    for page in [4, 8, 16, 32, 64].map(|kib| kib * KIB) {
        let dir = temp_dir();
        let wal = small().page_size(page).buffer_size(2 * page).open(&dir).unwrap();
        let sizes = [page, 2 * page].map(|unit| [unit - HEADER, unit - 1, unit, unit + 1]);
        let records: Vec<_> = sizes.concat().iter().map(|&len| payload(len as u64, len)).collect();
        records.iter().for_each(|record| _ = wal.append(record).unwrap());
        wal.flush_all().unwrap();
        assert_replays(&wal, &records);
    }
}

#[test]
fn a_record_past_one_gibibyte_is_too_large_and_leaves_no_trace() {
    let (dir, wal) = new_log();
    let (before, end) = (Snapshot::of(&dir), wal.end_lsn());
    let mebibyte = vec![7; 1 << 20];
    // The second total is one byte past what 32 bits can count.
    for mebibytes in [1 << 10, 4 << 10] {
        let mut parts = vec![IoSlice::new(&mebibyte); mebibytes];
        parts.push(IoSlice::new(b"!"));
        assert_fails(wal.append_vectored(&parts), ErrorKind::TooLarge, &["1073741824", "split"]);
    }
    assert_eq!(wal.end_lsn(), end);
    before.assert_unchanged(&dir);
    wal.commit(b"small").unwrap();
    assert_replays(&wal, &["small"]);
}

#[test]
#[cfg(target_pointer_width = "64")] // A 32-bit process may have no gibibyte of addresses in a row.
fn a_batch_past_one_gibibyte_is_too_large_until_it_is_cleared() {
    let (_dir, wal) = new_log();
    // Zeroed memory that is never touched costs nothing.
    let mut batch = batch_of([vec![1], vec![0; Batch::MAX_BYTES], vec![2]]);
    assert_fails(wal.append_batch(&mut batch), ErrorKind::TooLarge, &["split"]);
    assert_eq!(batch.lsns().count(), 0);
    batch.clear();
    batch.push(b"small");
    wal.flush(wal.append_batch(&mut batch).unwrap().lsn).unwrap();
    assert_replays(&wal, &["small"]);
}

#[test]
#[ignore = "writes 1 GiB, and reads it back into memory"]
fn a_record_of_exactly_one_gibibyte_round_trips() {
    let dir = temp_dir();
    let mebibyte = payload(1, 1 << 20);
    let wal = Options::new().open(&dir).unwrap();
    wal.append_vectored(&vec![IoSlice::new(&mebibyte); 1 << 10]).unwrap();
    drop(wal);

    let wal = Options::new().open(&dir).unwrap();
    let mut reader = wal.replay().unwrap();
    let data = reader.next_record().unwrap().unwrap().data();
    assert_eq!(data.len(), 1 << 30);
    assert!(data.chunks(1 << 20).all(|chunk| chunk == mebibyte));
    assert!(reader.next_record().unwrap().is_none());
}
