//! All that a plain log can do, on one whose records are in frames.

use std::io::IoSlice;
use std::time::Duration;

use pagewal::{Compression, ErrorKind, Lsn, Options, Wal, inspect};
use testkit::keys::keys;

use crate::support::*;
use crate::{commit, kept, lz4, sealed, zstd};

fn every_kind() -> Vec<Options> {
    let both = sealed(&[1]).compression(Compression::Lz4);
    let mut all = vec![lz4(), zstd(), sealed(&[1]), both.clone()];
    all.push(both.clone().record_times(Duration::from_millis(1)));
    all.extend(cfg!(target_os = "linux").then(|| both.pad_flushes(true)));
    all
}

/// Batches of one frame and of several, with records that are empty, small, and larger than the ring.
fn fill(wal: &Wal) -> Vec<Entry> {
    let batches = [
        vec![wordy(1, 500)],
        vec![Vec::new(); 3],
        (0..600).map(|seed| payload(seed, seed as usize % 40)).collect(),
        vec![wordy(2, 70 * KIB), payload(3, 40 * KIB), wordy(4, 40 * KIB), vec![7]],
        (0..256).map(|seed| wordy(seed % 5, 256)).collect(),
    ];
    batches.into_iter().flat_map(|records| commit(wal, records)).collect()
}

#[test]
fn every_way_of_reading_gives_each_record_from_memory_and_from_the_files() {
    for options in every_kind() {
        let dir = temp_dir();
        let mut wal = options.clone().buffer_size(1 << 20).open(&dir).unwrap();
        let all = fill(&wal);
        for _ in 0..2 {
            assert_eq!(entries(&mut wal.replay().unwrap()), all);
            let mut data = Vec::new();
            for (index, entry) in all.iter().enumerate().rev().step_by(7) {
                assert_eq!(wal.read_at(entry.lsn, &mut data).unwrap(), entry.end);
                assert!(data == entry.data, "{entry:?}");
                let mut reader = wal.read_from(entry.end).unwrap();
                let next = reader.next_record().unwrap().map(|record| record.lsn());
                assert_eq!(next, all.get(index + 1).map(|next| next.lsn));
            }
            let (lsns, mut seen) = (Vec::from_iter(all.iter().rev().map(|entry| entry.lsn)), 0);
            let visit = |index: usize, data: &[u8]| {
                seen += usize::from(data == all[all.len() - 1 - index].data);
            };
            wal.read_many(&lsns, visit).unwrap();
            assert_eq!(seen, all.len());
            drop(wal);
            wal = options.open(&dir).unwrap();
        }
        let verified = inspect::verify(&dir).unwrap();
        let bytes = all.iter().map(|entry| entry.data.len() as u64).sum();
        assert_eq!((verified.records, verified.data_bytes), (all.len() as u64, bytes));
    }
}

#[test]
fn a_bookmark_resumes_after_any_record_of_a_frame() {
    for options in every_kind() {
        let dir = temp_dir();
        let wal = options.open(&dir).unwrap();
        let (all, mut reader) = (fill(&wal), wal.replay().unwrap());
        for (index, entry) in all.iter().enumerate() {
            let bookmark = reader.next_record().unwrap().unwrap().bookmark();
            if index % 37 == 0 || entry.end > shifted(entry.lsn, 1) {
                let mut resumed = wal.resume(bookmark).unwrap();
                let next = resumed.next_record().unwrap().map(|record| record.lsn());
                assert_eq!(next, all.get(index + 1).map(|next| next.lsn));
                wal.starting_bookmark(bookmark.slot_lsn()).unwrap();
            }
        }
    }
}

#[test]
fn a_position_within_a_frame_is_no_batch_boundary_and_one_past_its_count_is_no_record() {
    for options in every_kind() {
        let dir = temp_dir();
        let wal = options.open(&dir).unwrap();
        let batch = commit(&wal, (0..300).map(|seed| payload(seed, 10)));
        for within in [batch[1].lsn, batch[256].lsn, batch[299].lsn] {
            assert_fails(wal.checkpoint(within), ErrorKind::InvalidLsn, &["middle of a batch"]);
            assert_fails(wal.create_slot("slot", within), ErrorKind::InvalidLsn, &[]);
            wal.flush(within).unwrap();
        }
        let (past, mut data) = (shifted(batch[299].lsn, 1), b"as it was".to_vec());
        assert_fails(wal.read_at(past, &mut data), ErrorKind::InvalidLsn, &["no record"]);
        assert_fails(wal.read_from(past), ErrorKind::InvalidLsn, &["no record"]);
        assert_eq!(data, b"as it was");
        wal.checkpoint(batch[299].end).unwrap();
        assert_fails(wal.read_at(batch[299].lsn, &mut data), ErrorKind::Trimmed, &[]);
    }
}

#[test]
fn threads_and_futures_keep_the_chain_of_follows_and_a_follower_sees_it_all() {
    for options in every_kind() {
        let dir = temp_dir();
        let wal = &options.open(&dir).unwrap();
        let mut follower = wal.read_from(wal.end_lsn()).unwrap();
        let append = |seed: u64| {
            let (data, runtime) = (wordy(seed, seed as usize * 311), || {
                tokio::runtime::Builder::new_current_thread().build().unwrap()
            });
            let (left, right) = data.split_at(data.len() / 3);
            let appended = match seed % 3 {
                0 => wal.commit(&data),
                1 => wal.append_vectored(&[left, right].map(IoSlice::new)),
                _ => runtime().block_on(wal.append_async(&mut batch_of([&data]))),
            };
            (appended.unwrap(), data)
        };
        let mut all = std::thread::scope(|scope| {
            let spawn =
                |first| scope.spawn(move || Vec::from_iter((first..200).step_by(4).map(append)));
            let threads = Vec::from_iter((0..4).map(spawn));
            Vec::from_iter(threads.into_iter().flat_map(|thread| thread.join().unwrap()))
        });
        wal.flush_async(wal.end_lsn()).wait().unwrap();
        all.sort_by_key(|(appended, _)| appended.lsn);
        let ends = [wal.recovery().end].into_iter().chain(all.iter().map(|(at, _)| at.end));
        let follows: Vec<Lsn> = all.iter().map(|(at, _)| at.follows).collect();
        assert_eq!(follows, Vec::from_iter(ends.take(200)));
        assert_reads(&mut follower, &Vec::from_iter(all.iter().map(|(_, data)| data)));
        assert_eq!(wal.stats().records, 200);
    }
}

#[test]
fn a_batch_can_be_appended_again_and_to_a_log_of_another_kind() {
    let mut batch = batch_of([wordy(1, 300), wordy(2, 300)]);
    for options in every_kind().into_iter().chain([small()]) {
        let dir = temp_dir();
        let wal = options.open(&dir).unwrap();
        for _ in 0..2 {
            wal.flush(wal.append_batch(&mut batch).unwrap().lsn).unwrap();
        }
        assert_replays(&wal, &[1, 2, 1, 2].map(|seed| wordy(seed, 300)));
        assert!(kept(&wal)[2..].iter().map(|entry| entry.lsn).eq(batch.lsns()));
    }
}

#[test]
fn the_limit_of_a_batch_is_on_what_is_stored() {
    let (dir, limit) = (temp_dir(), 2 * (SEGMENT + PAGE) as u64);
    let wal = lz4().encryption(keys(&[1])).max_size(limit).open(&dir).unwrap();
    assert_fails(wal.append(&payload(0, SEGMENT - 30)), ErrorKind::TooLarge, &["max_size"]);
    wal.commit(&vec![0; 10 * SEGMENT]).unwrap();
    assert_replays(&wal, &[vec![0; 10 * SEGMENT]]);
}
