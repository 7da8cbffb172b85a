//! Opens the log with random options, all of them durable.

use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use pagewal::sync::{Method, SyncMethod};
use pagewal::{CommitDelay, Compression, DirectIo, ErrorKind, Options, Wal};
use testkit::keys::AllKeys;
use testkit::support::is_segment;
use testkit::tap::{Call, Tap};

use crate::event::Event;
use crate::mirror;

pub fn open(dir: &Path, rng: &mut Rng) -> Wal {
    open_with(dir, random(rng), rng)
}

fn open_with(dir: &Path, options: Options, rng: &mut Rng) -> Wal {
    let options = if rng.u8(..3) == 0 { with_features(options, rng) } else { options };
    let opened = open_with_keys(dir, mirror::add_to(options, dir), rng.u32(1..3));
    opened.unwrap_or_else(|error| panic!("open failed: {error}"))
}

/// If the log turns out to be encrypted, it goes on under the key `id`.
pub fn open_with_keys(dir: &Path, options: Options, id: u32) -> pagewal::Result<Wal> {
    options.open(dir).or_else(|error| match error.kind() {
        ErrorKind::WrongKey => options.encryption(AllKeys(id)).open(dir),
        _ => Err(error),
    })
}

fn with_features(mut options: Options, rng: &mut Rng) -> Options {
    if rng.bool() {
        options = options.encryption(AllKeys(rng.u32(1..3))).encrypt_existing(true);
    }
    if rng.bool() {
        options = options.record_times(Duration::from_millis(2));
    }
    let compression = rng.choice([Compression::None, Compression::Lz4]).unwrap();
    options.compression(compression).erase_freed(rng.u8(..4) == 0)
}

/// What a lone record that cannot be compressed takes beyond a plain one's size.
pub fn overhead(wal: &Wal) -> usize {
    if wal.key_ids().is_empty() { 0 } else { 40 }
}

pub fn random(rng: &mut Rng) -> Options {
    let methods = Method::available().iter().filter(|method| method.guarantee().is_durable());
    let page_size = 4096 << rng.u8(..3);
    Options::new()
        .page_size(page_size)
        .segment_size(64 << 10 << rng.u8(..2))
        .buffer_size(page_size << rng.u8(1..6))
        .sync_method(*rng.choice(methods.collect::<Vec<_>>()).unwrap())
        .direct_io(rng.choice([DirectIo::Auto, DirectIo::Never]).unwrap())
        .commit_delay(rng.choice([CommitDelay::Adaptive, CommitDelay::None]).unwrap())
        .flush_interval(rng.choice([Duration::from_millis(5), Duration::MAX]).unwrap())
        .pad_flushes(rng.u8(..4) == 0)
}

/// Delays each write of records, so that rounds overlap. It reports a committer's write that is made
/// beside another, or through the page cache.
pub fn open_remote(dir: &Path, rng: &mut Rng) -> Wal {
    let writing = AtomicU32::new(0);
    let volume = Tap::new(move |path, call| {
        let Call::Write { offset: 1.., mode, .. } = call else { return Ok(()) };
        if is_segment(path) && thread::current().name().is_none() {
            let others = writing.fetch_add(1, Relaxed);
            (others > 0).then(|| Event::Overlapped.print());
            (!mode.direct).then(|| Event::Buffered.print());
            thread::sleep(Duration::from_micros(fastrand::u64(3000..4000)));
            writing.fetch_sub(1, Relaxed);
        }
        Ok(())
    });
    let options = random(rng).direct_io(DirectIo::Auto).commit_delay(CommitDelay::Adaptive);
    open_with(dir, options.vfs(volume).buffer_size(1 << 20), rng)
}
