//! The logs that inputs start from, written by the real writer.

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::time::Duration;

use pagewal::sim::SimDisk;
use pagewal::{Batch, Compression, Keys, Lsn, Options, Wal};

use crate::image::{DIR, Image, PAGE, SEGMENT};

pub struct Sample {
    pub image: Image,
    /// What a replay gives.
    pub records: Vec<(Lsn, Vec<u8>)>,
    /// Where each of those, and any padding, starts and ends.
    pub boundaries: BTreeSet<u64>,
    /// How many of the records the log can prove to have been durable.
    pub proven: usize,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Plain,
    /// With time stamps too.
    Lz4,
    Zstd,
    /// With LZ4 and a note too. If it has a past, that was under another key.
    Sealed,
}

impl Kind {
    fn keys(current: u32) -> Keys {
        Keys::new(current, [current as u8; 32]).with_old(1, [1; 32])
    }

    pub fn apply(self, options: Options, key_id: u32) -> Options {
        match self {
            Kind::Plain => options,
            Kind::Lz4 => options.compression(Compression::Lz4).record_times(Duration::from_secs(1)),
            Kind::Zstd => options.compression(Compression::Zstd(1)),
            Kind::Sealed => options.compression(Compression::Lz4).encryption(Kind::keys(key_id)),
        }
    }
}

/// Closed or killed, packed or padded, new or with a past, and of each kind.
pub static ALL: LazyLock<[Sample; 32]> = LazyLock::new(|| {
    let kinds = [Kind::Plain, Kind::Lz4, Kind::Zstd, Kind::Sealed];
    std::array::from_fn(|n| Sample::new(n & 1 != 0, n & 2 != 0, n & 4 != 0, kinds[n / 8]))
});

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
    fn new(killed: bool, padded: bool, aged: bool, kind: Kind) -> Sample {
        let disk = SimDisk::new(0);
        let open =
            |kind: Kind, key_id| kind.apply(options(&disk, padded), key_id).open(DIR).unwrap();
        let is_rotated = aged && kind == Kind::Sealed;
        let mut wal =
            open(if aged && !is_rotated { Kind::Plain } else { kind }, 2 - u32::from(aged));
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
            wal = open(kind, 2);
        }
        if kind == Kind::Sealed {
            wal.checkpoint_with(wal.first_lsn(), b"note").unwrap();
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
        // Only the first record of a frame has a header.
        let all = boundaries.clone();
        boundaries.retain(|lsn| !all.contains(&(lsn - 1)));
        assert_eq!(records.last().unwrap().0, last);
        if killed {
            kill(&disk, wal);
        } else {
            wal.close().unwrap();
        }
        // After a kill the last record is the only witness for those before it, and may be hit too.
        let proven = if killed { usize::from(aged) } else { records.len() };
        Sample { image: Image::of(&disk), records, boundaries, proven, kind }
    }
}
