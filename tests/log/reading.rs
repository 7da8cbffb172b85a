//! Readers: where they start, where they stop, and what they do when the log moves on.

use std::{fs, thread};

use pagewal::ErrorKind;

use crate::support::*;

#[test]
fn replay_stops_at_the_durable_end_as_of_its_start() {
    let (_dir, wal) = new_log();
    let old = wal.commit(b"old").unwrap();
    let mut reader = wal.replay().unwrap();
    wal.commit(b"new").unwrap();
    assert_reads(&mut reader, &["old"]);
    assert_reads(&mut reader, NOTHING);
    assert_eq!(reader.position(), old.end);
}

#[test]
fn read_from_starts_at_any_record_even_inside_a_batch() {
    let (_dir, wal) = new_log();
    let records = ["a", "b", "c"];
    let mut batch = batch_of(records);
    let end = wal.append_batch(&mut batch).unwrap().end;
    wal.flush_all().unwrap();
    for (index, lsn) in batch.lsns().chain([end]).enumerate() {
        let mut reader = wal.read_from(lsn).unwrap();
        assert_eq!(reader.position(), lsn);
        assert_reads(&mut reader, &records[index..]);
    }
}

#[test]
fn read_from_gives_each_record_once_it_is_durable_and_no_sooner() {
    let (_dir, wal) = new_log();
    wal.append(b"skipped").unwrap();
    let mut reader = wal.read_from(wal.append(b"a").unwrap().lsn).unwrap();
    assert_reads(&mut reader, NOTHING);
    wal.flush_all().unwrap();
    wal.write_out(wal.append(b"b").unwrap().lsn).unwrap();
    assert_reads(&mut reader, &["a"]);
    wal.commit(b"c").unwrap();
    assert_reads(&mut reader, &["b", "c"]);
}

#[test]
fn a_reader_on_another_thread_keeps_up_across_segments() {
    let (_dir, wal) = new_log();
    let records: Vec<_> = (0..200).map(|n| payload(n, (n * 37 % 5000) as usize)).collect();
    let mut reader = wal.read_from(wal.end_lsn()).unwrap();
    let mut found = Vec::new();
    thread::scope(|scope| {
        scope.spawn(|| records.iter().for_each(|record| _ = wal.commit(record).unwrap()));
        eventually("the reader has seen every record", || {
            found.extend(entries(&mut reader).into_iter().map(|entry| entry.data));
            found.len() >= records.len()
        });
    });
    assert!(found == records);
}

#[test]
fn a_reader_that_a_checkpoint_overtakes_is_trimmed() {
    let (_dir, wal) = new_log();
    (0..8).for_each(|n| _ = wal.commit(&payload(n, SEGMENT / 2)).unwrap());
    let mut reader = wal.replay().unwrap();
    let position = reader.next_record().unwrap().unwrap().end();
    wal.checkpoint(wal.end_lsn()).unwrap();
    assert_fails(reader.next_record(), ErrorKind::Trimmed, &["trimmed"]);
    assert_eq!(reader.position(), position);
}

#[test]
fn a_reader_that_outlives_its_log_is_closed_and_holds_no_lock() {
    let (dir, wal) = new_log();
    wal.append(b"a").unwrap();
    wal.commit(b"b").unwrap();
    let mut reader = wal.replay().unwrap();
    reader.next_record().unwrap();
    drop(wal);

    let wal = small().open(&dir).unwrap();
    assert_fails(reader.next_record(), ErrorKind::Closed, &["closed"]);
    assert_reads(&mut wal.read_from(reader.position()).unwrap(), &["b"]);
}

#[test]
fn a_flipped_bit_in_a_durable_record_is_located_and_never_skipped() {
    let (dir, wal) = new_log();
    let [_, victim, _] = [b"before", b"victim", b"behind"].map(|data| wal.append(data).unwrap());
    drop(wal);
    let path = dir.path().join("0000000000000001.wal");
    let mut bytes = fs::read(&path).unwrap();
    let offset = bytes.windows(6).position(|bytes| bytes == b"victim").unwrap();
    bytes[offset] ^= 1;
    fs::write(&path, bytes).unwrap();

    let wal = small().open(&dir).unwrap();
    let mut reader = wal.replay().unwrap();
    assert_eq!(reader.next_record().unwrap().unwrap().data(), b"before");
    for _ in 0..2 {
        let error = assert_fails(reader.next_record(), ErrorKind::Damaged, &["damaged"]);
        assert_eq!(error.path().unwrap().file_name(), path.file_name());
        assert_eq!(error.offset(), Some((offset - HEADER) as u64));
        assert_eq!(error.lsn(), Some(victim.lsn));
    }
}

#[test]
fn a_long_run_that_is_read_ahead_gives_every_record_and_stops_exactly_at_damage() {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let wal = pagewal::Options::new().segment_size(8 << 20).open(&dir).unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut noise = vec![0; 7 << 20];
    rng.fill(&mut noise);
    let mut append = |number| {
        let len = match number % 150 {
            50 => rng.usize(1 << 20..6 << 20),
            100 => rng.usize(900 << 10..1100 << 10),
            _ => rng.usize(1..100 << 10),
        };
        let data = &noise[rng.usize(..1 << 20)..][..len];
        (wal.append(data).unwrap().lsn, data)
    };
    let records: Vec<_> = (0..600).map(&mut append).collect();
    wal.flush_all().unwrap();
    let read = |count| {
        let mut reader = wal.replay().unwrap();
        for &(lsn, data) in &records[..count] {
            assert!(
                reader
                    .next_record()
                    .unwrap()
                    .is_some_and(|record| (record.lsn(), record.data()) == (lsn, data)),
                "{lsn}"
            );
        }
        reader
            .next_record()
            .map(|record| record.is_some())
            .map_err(|error| (error.kind(), error.lsn()))
    };
    assert_eq!(read(600), Ok(false));

    let position = u64::from(records[590].0);
    let path = dir.path().join(format!("{:016x}.wal", position >> 23));
    let mut file = std::fs::File::options().write(true).open(path).unwrap();
    std::io::Seek::seek(&mut file, std::io::SeekFrom::Start(8192 + position % (8 << 20))).unwrap();
    std::io::Write::write_all(&mut file, &[0xff; 4]).unwrap();
    file.sync_all().unwrap();
    assert_eq!(read(590), Err((pagewal::ErrorKind::Damaged, Some(records[590].0))));
}
