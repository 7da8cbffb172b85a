//! Random options and devices: a `Shape` for a whole run, and a `Setup` for each open.

use std::time::Duration;

use fastrand::Rng;
use pagewal::sim::SimDisk;
use pagewal::sync::{Method, SyncMethod};
use pagewal::{CommitDelay, DirectIo, Options};

use crate::features::Features;
use crate::model::HEADER;

pub const KIB: u64 = 1 << 10;
pub const CONTROL_FILE: u64 = 68 * KIB;

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub dir: &'static str,
    pub page: u64,
    pub segment: u64,
    /// `None` decides at each open.
    pub padded: Option<bool>,
    /// `None` decides at each open.
    pub method: Option<Method>,
    pub garbling: bool,
    /// Whether there are archives, backups and offline operations. The disk then has room for them.
    pub copies: bool,
    /// Gives every record one size, so that stale records lie just where new ones are expected.
    pub record: Option<usize>,
    /// Whether an open may ask for what format 2 adds, and for encryption among that.
    pub features: bool,
    pub encryption: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub method: Method,
    pub padded: bool,
    pub ring: u64,
    direct: DirectIo,
    delay: CommitDelay,
    pub flush_interval: Duration,
    pub max_size: Option<u64>,
    pub capacity: Option<u64>,
    sector: u64,
    direct_works: bool,
    overlap: f64,
    /// An intruder acts in one of so many calls.
    pub intrusions: Option<u8>,
    pub features: Features,
}

pub fn one_of<T, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    // Not `choice`, which draws differently on 32-bit machines.
    choices.into_iter().nth(rng.u8(..N as u8).into()).unwrap()
}

impl Shape {
    pub fn random(rng: &mut Rng) -> Shape {
        let padded = one_of(rng, [Some(false), Some(false), Some(true), None]);
        let size = one_of(rng, [64, 512, 2048, 4096, 4096, 8192]);
        Shape {
            dir: one_of(rng, ["log", "log", "data/engine/log"]),
            page: KIB * one_of(rng, [4, 4, 4, 4, 8, 8, 8, 16, 64]),
            segment: KIB * one_of(rng, [64, 64, 64, 64, 64, 128]),
            padded,
            method: None,
            garbling: padded == Some(true),
            copies: rng.u8(..4) == 0,
            record: (rng.u8(..3) == 0).then_some(size - HEADER),
            features: rng.bool(),
            encryption: rng.bool(),
        }
    }

    pub fn file_size(&self) -> u64 {
        self.page + self.segment
    }

    pub fn record_len(&self, rng: &mut Rng, setup: &Setup) -> usize {
        let most = match rng.u8(..64) {
            0..3 => 0,
            3..36 => 200,
            36..56 => 5 * KIB,
            56..62 => (2 * setup.ring).min(self.segment),
            _ => 5 * self.segment / 2,
        };
        self.record.unwrap_or(rng.u64(..=most) as usize)
    }
}

impl Setup {
    pub fn random(rng: &mut Rng, shape: &Shape) -> Setup {
        let methods = Method::available();
        let method = methods[usize::from(rng.u8(..methods.len() as u8))];
        let padded = shape.padded.unwrap_or(rng.bool());
        let direct =
            one_of(rng, [DirectIo::Auto, DirectIo::Always, DirectIo::Never, DirectIo::Never]);
        let needs_direct = padded || direct == DirectIo::Always;
        let sector = one_of(rng, [512, 512, 4096, 8192]);
        // A larger sector is a new device, on which the last block is written once more.
        let largest = if shape.garbling { 4096 } else { shape.page };
        let fixed =
            CommitDelay::Fixed { delay: Duration::from_millis(1), siblings: rng.u8(..3).into() };
        let files = |rng: &mut Rng| (rng.u8(..4) == 0).then(|| rng.u64(2..5) * shape.file_size());
        Setup {
            method: shape.method.unwrap_or(method),
            padded,
            ring: shape.page * one_of(rng, [2, 2, 4, 8]),
            direct,
            delay: one_of(rng, [CommitDelay::Adaptive, CommitDelay::None, fixed]),
            flush_interval: one_of(rng, [Some(1), Some(20), Some(200), None, None])
                .map_or(Duration::MAX, Duration::from_millis),
            max_size: files(rng),
            capacity: files(rng)
                .filter(|_| !shape.copies)
                .map(|bytes| CONTROL_FILE + bytes + rng.u64(..shape.segment)),
            sector: if needs_direct { sector.min(largest) } else { sector },
            direct_works: needs_direct || rng.u8(..8) > 0,
            overlap: one_of(rng, [0.0, 0.1, 0.5, 1.0]),
            intrusions: one_of(rng, [None, None, Some(3), Some(10)]),
            features: match shape.features {
                true => Features::random(rng, shape.encryption),
                false => Features::default(),
            },
        }
    }

    pub fn is_durable(&self) -> bool {
        self.method.guarantee().is_durable()
    }

    pub fn is_limited(&self) -> bool {
        self.max_size.is_some() || self.capacity.is_some()
    }

    pub fn needs_direct(&self, opening: bool) -> bool {
        self.direct == DirectIo::Always || self.padded && opening
    }

    /// Sets the disk up, and gives the options to open a log on it with.
    pub fn apply(&self, disk: &SimDisk, shape: &Shape) -> Options {
        disk.set_capacity(self.capacity.unwrap_or(u64::MAX));
        disk.set_sector_size(self.sector);
        disk.set_direct_io(self.direct_works);
        disk.set_garbling(shape.garbling);
        disk.set_stale_pages(true);
        disk.set_overlap(self.overlap);
        Options::new()
            .vfs(disk.clone())
            .page_size(shape.page as usize)
            .segment_size(shape.segment)
            .buffer_size(self.ring as usize)
            .sync_method(self.method)
            .direct_io(self.direct)
            .commit_delay(self.delay)
            .flush_interval(self.flush_interval)
            .max_size(self.max_size.unwrap_or(u64::MAX))
            .pad_flushes(self.padded)
    }
}
