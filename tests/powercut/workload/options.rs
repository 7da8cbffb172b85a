//! Opens the log with random options, all of them durable.

use std::path::Path;
use std::time::Duration;

use fastrand::Rng;
use pagewal::sync::{Method, SyncMethod};
use pagewal::{CommitDelay, DirectIo, Options, Wal};

pub fn open(dir: &Path, rng: &mut Rng) -> Wal {
    let methods = Method::available().iter().filter(|method| method.guarantee().is_durable());
    let page_size = 4096 << rng.u8(..3);
    let options = Options::new()
        .page_size(page_size)
        .segment_size(64 << 10 << rng.u8(..2))
        .buffer_size(page_size << rng.u8(1..6))
        .sync_method(*rng.choice(methods.collect::<Vec<_>>()).unwrap())
        .direct_io(rng.choice([DirectIo::Auto, DirectIo::Never]).unwrap())
        .commit_delay(rng.choice([CommitDelay::Adaptive, CommitDelay::None]).unwrap())
        .flush_interval(rng.choice([Duration::from_millis(5), Duration::MAX]).unwrap())
        .pad_flushes(rng.u8(..4) == 0);
    options.open(dir).unwrap_or_else(|error| panic!("open failed: {error}"))
}
