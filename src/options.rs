//! How to open a log. The defaults are durable and fast with no tuning.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::codec::Compression;
use crate::engine::{DEFAULT_PAGE_SIZE, Layer, Settings};
use crate::error::{Error, ErrorKind, Result};
use crate::flush::CommitDelay;
use crate::format::segment::Layout;
use crate::lsn::Lsn;
use crate::mirror;
use crate::runtime::Workers;
use crate::store::DirectIo;
use crate::sync::{Method, SyncMethod};
use crate::vfs::{Dir, OsVfs, Vfs};

/// A builder for opening a [`Wal`](crate::Wal) with other than the default settings.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// let wal = pagewal::Options::new().segment_size(1 << 20).buffer_size(256 << 10).open(&dir)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    vfs: Arc<dyn Vfs>,
    settings: Settings,
}

impl Default for Options {
    fn default() -> Options {
        Options::new()
    }
}

impl Options {
    /// The defaults, which [`Wal::open`](crate::Wal::open) uses.
    pub fn new() -> Options {
        let settings = Settings {
            create: true,
            page_size: None,
            segment_size: 16 << 20,
            buffer_size: 8 << 20,
            sync_method: Arc::new(Method::default()),
            direct_io: DirectIo::default(),
            commit_delay: CommitDelay::default(),
            flush_interval: Duration::from_millis(200),
            max_size: u64::MAX,
            pad_flushes: false,
            expect_at_least: Lsn::ZERO,
            compression: Compression::None,
            keys: None,
            encrypt_existing: false,
            time_step: None,
            file_mode: None,
            erase_freed: false,
            reserve: 0,
            start_at: Lsn::ZERO,
            stall_after: Duration::from_secs(5),
            workers: None,
            mirror: None,
            mirror_timeout: mirror::DEFAULT_TIMEOUT,
            promote: false,
            layer: Layer::NONE,
        };
        Options { vfs: Arc::new(OsVfs), settings }
    }

    /// The size of a page (`BLCKSZ`) in bytes: a power of two from 4 KiB to 64 KiB, 8 KiB by
    /// default, or the device's block if [`pad_flushes`](Self::pad_flushes) needs more. An existing
    /// log keeps its own.
    pub fn page_size(mut self, bytes: usize) -> Options {
        self.settings.page_size = Some(bytes as u64);
        self
    }

    /// How many bytes of the log go in one file: a power of two from 64 KiB to 1 GiB, 16 MiB by
    /// default. An existing log keeps its own. Even an empty log takes two files.
    pub fn segment_size(mut self, bytes: u64) -> Options {
        self.settings.segment_size = bytes;
        self
    }

    /// The size of the ring in bytes, rounded up to a power of two: from two pages to 1 GiB, 8 MiB
    /// by default. It does not limit the size of a record.
    pub fn buffer_size(mut self, bytes: usize) -> Options {
        self.settings.buffer_size = bytes as u64;
        self
    }

    /// How flushes reach the disk. The default, [`Method::default`], is durable.
    pub fn sync_method(mut self, method: impl SyncMethod) -> Options {
        self.settings.sync_method = Arc::new(method);
        self
    }

    /// Whether to bypass the page cache; [`DirectIo::Auto`] by default.
    pub fn direct_io(mut self, direct_io: DirectIo) -> Options {
        self.settings.direct_io = direct_io;
        self
    }

    /// Whether a flush waits for other committers; [`CommitDelay::Adaptive`] by default.
    pub fn commit_delay(mut self, delay: CommitDelay) -> Options {
        self.settings.commit_delay = delay;
        self
    }

    /// How long a record may wait before a flush starts in the background: at least 1 ms, 200 ms by
    /// default, and never with [`Duration::MAX`].
    pub fn flush_interval(mut self, interval: Duration) -> Options {
        self.settings.flush_interval = interval;
        self
    }

    /// The most bytes that the segment files may take together, past which appends are refused as
    /// [`Full`](ErrorKind::Full). There is no limit by default.
    ///
    /// A file takes `segment_size + page_size`, and the limit must allow two. An append that might
    /// not fit even after a checkpoint, being larger than all segments but one, is
    /// [`TooLarge`](ErrorKind::TooLarge). Padding for [overlapping rounds](CommitDelay::Adaptive)
    /// takes at most an eighth of it. A log that is larger when it is opened shrinks as checkpoints allow.
    pub fn max_size(mut self, bytes: u64) -> Options {
        self.settings.max_size = bytes;
        self
    }

    /// Keeps so many bytes of the prepared segments for batches that
    /// [`use_reserve`](crate::Batch::use_reserve): up to 64 GiB, and none by default.
    ///
    /// Other appends are [`Full`](ErrorKind::Full) that much sooner, at `max_size` or on a full disk. So
    /// an engine can still log what it needs to make room. Count 24 bytes more for each record, and
    /// with [`pad_flushes`](Self::pad_flushes) a block for each flush.
    pub fn reserve(mut self, bytes: u64) -> Options {
        self.settings.reserve = bytes;
        self
    }

    /// Pads every flush to a block boundary, so that no block that holds an acknowledged byte is
    /// written again. Off by default.
    ///
    /// Use it on a drive that may garble a block when power fails during its rewrite. Each flush
    /// then takes a block of space at least. Turning it on for a log written without it, or
    /// truncating, rewrites one block once. It needs true direct reads, which only Linux and
    /// Windows have.
    pub fn pad_flushes(mut self, pad: bool) -> Options {
        self.settings.pad_flushes = pad;
        self
    }

    /// Whether to create the log, and its directory, if there is none. On by default.
    pub fn create(mut self, create: bool) -> Options {
        self.settings.create = create;
        self
    }

    /// Refuses a log that ends before `lsn`, as [`Damaged`](ErrorKind::Damaged), and a missing one,
    /// as [`NotFound`](ErrorKind::NotFound). [`Lsn::ZERO`], the default, expects nothing.
    ///
    /// Pass the end of the last record that your own files depend on. That catches what the log cannot
    /// know: that it was swapped for an older copy, or lost its very last flush.
    pub fn expect_at_least(mut self, lsn: Lsn) -> Options {
        self.settings.expect_at_least = lsn;
        self
    }

    /// Has a new log's LSNs start at or above `lsn`, at most 2^59, so that they follow those that your files
    /// have from another log. An existing log keeps its own.
    pub fn start_at(mut self, lsn: Lsn) -> Options {
        self.settings.start_at = lsn;
        self
    }

    /// How long a call to the disk may take before [`Wal::health`](crate::Wal::health) calls it a stall: at
    /// least 1 ms, 5 s by default, and never with [`Duration::MAX`]. Nothing is given up on.
    pub fn stall_after(mut self, time: Duration) -> Options {
        self.settings.stall_after = time;
        self
    }

    /// Has `workers` do the log's background work, in place of threads of its own. A mirror keeps its threads.
    ///
    /// A blocking commit still does its own I/O. Flushes for futures and the timer are the workers', so
    /// no more of those are under way at once than there are workers. A single-threaded simulated disk
    /// ignores this.
    pub fn workers(mut self, workers: &Workers) -> Options {
        self.settings.workers = Some(workers.clone());
        self
    }

    /// Compresses what is appended, on the caller's thread, wherever that makes it smaller. It can
    /// change at each open, and is off by default.
    ///
    /// Batches gain, and lone small records do not. Reading one record decodes up to 64 KiB of its
    /// batch. The log changes to format 2 for good, and then needs a build with that codec's feature.
    pub fn compression(mut self, compression: Compression) -> Options {
        self.settings.compression = compression;
        self
    }

    /// Encrypts records and checkpoint notes with AES-256-GCM. It needs the feature `encryption`.
    ///
    /// The log then opens only with every key that [`Wal::key_ids`](crate::Wal::key_ids) listed. To
    /// rotate, open it with a new current key and those. Verifying, copying and cutting need no key.
    /// The package's `docs/security.md` says what is protected.
    #[cfg(feature = "encryption")]
    pub fn encryption(mut self, keys: impl crate::codec::KeySource) -> Options {
        self.settings.keys = Some(crate::codec::provider(keys));
        self
    }

    /// Lets [`encryption`](Self::encryption) take over a plain log, from its end on and for good. What
    /// it holds already stays plain. Off by default, so that a plain log is refused.
    #[cfg(feature = "encryption")]
    pub fn encrypt_existing(mut self, encrypt: bool) -> Options {
        self.settings.encrypt_existing = encrypt;
        self
    }

    /// Follows appends with a time stamp within `step`, at least 1 ms, for
    /// [`Wal::lsn_at`](crate::Wal::lsn_at). Off by default.
    ///
    /// A stamp takes 36 bytes, and readers skip it. A busy log gets two in each step, and an idle or
    /// full one none. It takes one more thread, and the log changes to format 2 for good.
    pub fn record_times(mut self, step: Duration) -> Options {
        self.settings.time_step = Some(step);
        self
    }

    /// The Unix permissions of a new log's files, less the umask: from `0o600` to `0o777`, and `0o666`
    /// by default. Windows ignores it.
    ///
    /// An existing log goes by its control file's, and so do its backups and archives.
    pub fn file_mode(mut self, mode: u32) -> Options {
        self.settings.file_mode = Some(mode);
        self
    }

    /// Overwrites with zeros each segment that has been freed, at the latest by
    /// [`close`](crate::Wal::close), and at open all that lies past the log's end. Off by default.
    ///
    /// The log's bytes are then written twice. The package's `docs/security.md` says what it cannot reach.
    pub fn erase_freed(mut self, erase: bool) -> Options {
        self.settings.erase_freed = erase;
        self
    }

    /// Keeps the log in `dir` too, which belongs on another disk. A commit then waits for both *halves*, and
    /// the log goes on with one if the other fails, hangs or is damaged. `dir` is on the log's [`Vfs`].
    ///
    /// Any log can gain a mirror: `dir` must be empty, and is filled before the open returns. From then on
    /// the log opens only with this option, or after a [promotion](Self::promote). Each half has threads of
    /// its own, also with [`workers`](Self::workers). The halves are set up, or promoted, even if the open is
    /// then refused, as for a wrong key. The package's `docs/mirror.md` has the rest.
    pub fn mirror(mut self, dir: impl AsRef<Path>) -> Options {
        self.settings.mirror = Some(dir.as_ref().to_owned());
        self
    }

    /// How far one half of a mirror may lag the other before the log goes on without it: at least 1 ms,
    /// 100 ms by default, and never with [`Duration::MAX`]. If both are slow, the log waits.
    pub fn mirror_timeout(mut self, timeout: Duration) -> Options {
        self.settings.mirror_timeout = timeout;
        self
    }

    /// Says that a half of the mirror which is missing at this open is gone for good, as
    /// [`offline::promote`](crate::offline::promote) does. Off by default.
    ///
    /// Set it for one open, and never always: a disk that is only not mounted yet may have records that the
    /// other lacks. Verify the half first, since older copies may no longer mend it afterwards. Without
    /// [`mirror`](Self::mirror), the log gives up its mirror.
    pub fn promote(mut self, promote: bool) -> Options {
        self.settings.promote = promote;
        self
    }

    /// The file system to use in place of the real one.
    pub fn vfs(mut self, vfs: impl Vfs) -> Options {
        self.vfs = Arc::new(vfs);
        self
    }

    pub(crate) fn under(mut self, layer: Layer) -> Options {
        self.settings.layer = layer;
        self
    }

    /// The directory on the chosen file system, and the settings once they have passed their checks.
    pub(crate) fn resolve(&self, dir: &Path) -> Result<(Dir, &Settings)> {
        self.check().map(|()| (Dir::new(self.vfs.clone(), dir), &self.settings))
    }

    fn check(&self) -> Result<()> {
        let Settings { segment_size, buffer_size, flush_interval, commit_delay, .. } =
            self.settings;
        let page_size = self.settings.page_size.unwrap_or(DEFAULT_PAGE_SIZE);
        let message = if !Layout::is_page_size(page_size) {
            format!("`page_size` is {page_size}; use a power of two from 4 KiB to 64 KiB")
        } else if !Layout::is_segment_size(segment_size) {
            format!("`segment_size` is {segment_size}; use a power of two from 64 KiB to 1 GiB")
        } else if !(2 * page_size..=1 << 30).contains(&buffer_size) {
            format!(
                "`buffer_size` is {buffer_size}; use from two pages, {} bytes, to 1 GiB",
                2 * page_size
            )
        } else if flush_interval < Duration::from_millis(1) {
            format!("`flush_interval` is {flush_interval:?}; use 1 ms or more")
        } else if matches!(commit_delay, CommitDelay::Fixed { delay, .. } if delay > Duration::from_secs(1))
        {
            format!("`commit_delay` is {commit_delay:?}; use one second or less")
        } else if let Some(step) = self.settings.time_step.filter(|step| step.as_millis() == 0) {
            format!("`record_times` is {step:?}; use 1 ms or more")
        } else if let Some(mode) = self.settings.file_mode.filter(|mode| mode & !0o177 != 0o600) {
            format!("`file_mode` is {mode:#o}; use from 0o600 to 0o777, written in octal")
        } else if self.settings.reserve > 64 << 30 {
            format!("`reserve` is {}; use 64 GiB or less", self.settings.reserve)
        } else if u64::from(self.settings.start_at) > 1 << 59 {
            format!("`start_at` is {}; use 2^59 or less", self.settings.start_at)
        } else if self.settings.stall_after < Duration::from_millis(1) {
            format!("`stall_after` is {:?}; use 1 ms or more", self.settings.stall_after)
        } else if self.settings.mirror_timeout < Duration::from_millis(1) {
            format!("`mirror_timeout` is {:?}; use 1 ms or more", self.settings.mirror_timeout)
        } else {
            self.settings.workers.iter().try_for_each(Workers::check)?;
            self.settings.compression.check()?;
            let method = &self.settings.sync_method;
            return method.check_supported().map_err(|cause| {
                let message = format!("cannot use the sync method {}: {cause}", method.name());
                Error::new(ErrorKind::Unsupported, message)
            });
        };
        Err(Error::new(ErrorKind::InvalidOptions, message))
    }
}
