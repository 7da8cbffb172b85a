//! The logs that inputs start from, written by the real writer.

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::time::Duration;

use pagewal::sim::SimDisk;
use pagewal::{Batch, Lsn, Options, Wal};

use crate::image::{DIR, Image, PAGE, SEGMENT};

pub struct Sample {
    pub image: Image,
    /// What a replay gives.
    pub records: Vec<(Lsn, Vec<u8>)>,
    /// Where each of those, and any padding, starts and ends.
    pub boundaries: BTreeSet<u64>,
    /// How many of the records the log can prove to have been durable.
    pub proven: usize,
}

/// Closed or killed, packed or padded, new or with a past.
pub static ALL: LazyLock<[Sample; 8]> =
    LazyLock::new(|| std::array::from_fn(|n| Sample::new(n & 1 != 0, n & 2 != 0, n & 4 != 0)));

pub fn options(disk: &SimDisk, padded: bool) -> Options {
    Options::new()
        .vfs(disk.clone())
        .page_size(PAGE as usize)
        .segment_size(SEGMENT)
        .buffer_size(2 * PAGE as usize)
        .flush_interval(Duration::MAX)
        .pad_flushes(padded)
}

pub fn kill(disk: &SimDisk, wal: Wal) {
    disk.kill();
    drop(wal);
    disk.restart();
}

impl Sample {
    fn new(killed: bool, padded: bool, aged: bool) -> Sample {
        let disk = SimDisk::new(0);
        let options = options(&disk, padded);
        let mut wal = options.open(DIR).unwrap();
        let mut count = 0u8;
        let mut payload = |len: usize| -> Vec<u8> {
            count += 1;
            (0..len).map(|index| (index % 251) as u8 ^ count).collect()
        };
        if aged {
            // Leaves reused segments, an earlier epoch, and an end just short of a segment's.
            for len in [SEGMENT, SEGMENT, SEGMENT - if padded { 5 * PAGE } else { 400 }] {
                wal.checkpoint(wal.commit(&payload(len as usize)).unwrap().end).unwrap();
            }
            wal.commit(&payload(50)).unwrap();
            kill(&disk, wal);
            wal = options.open(DIR).unwrap();
        }
        let mut batch = Batch::new();
        let mut last = Lsn::ZERO;
        for lens in [&[0][..], &[1, 30, 0], &[300], &[5000, 7], &[20]] {
            batch.clear();
            lens.iter().for_each(|&len| batch.push(&payload(len)));
            last = wal.append_batch(&mut batch).unwrap().lsn;
            wal.flush(last).unwrap();
        }

        let (mut records, mut boundaries) = (Vec::new(), BTreeSet::from([wal.end_lsn().into()]));
        let mut reader = wal.replay().unwrap();
        while let Some(record) = reader.next_record().unwrap() {
            records.push((record.lsn(), record.data().to_vec()));
            boundaries.extend([record.lsn(), record.end()].map(u64::from));
        }
        assert_eq!(records.last().unwrap().0, last);
        if killed {
            kill(&disk, wal);
        } else {
            wal.close().unwrap();
        }
        // After a kill the last record is the only witness for those before it, and may be hit too.
        let proven = if killed { usize::from(aged) } else { records.len() };
        Sample { image: Image::of(&disk), records, boundaries, proven }
    }
}
