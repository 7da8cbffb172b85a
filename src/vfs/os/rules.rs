//! Which call each system gets, and which fallback follows which error.
//!
//! Nothing here calls the system, so the rules of every platform are tested on any of them. A sync
//! falls back only to a stronger one, and only if it was refused before it began.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::vfs::{Blocks, SyncKind};

const SMALLEST_BLOCK: u64 = 4096;

// Error numbers, spelled out so that they have their own system's value everywhere.
const BSD_EINVAL: i32 = 22;
const BSD_ENOTTY: i32 = 25;
/// `ENOTSUP` on macOS, and also `EOPNOTSUPP` on FreeBSD.
const BSD_ENOTSUP: i32 = 45;
const ERROR_INVALID_FUNCTION: i32 = 1;
const ERROR_ACCESS_DENIED: i32 = 5;
const ERROR_SHARING_VIOLATION: i32 = 32;
const ERROR_LOCK_VIOLATION: i32 = 33;
const ERROR_NOT_SUPPORTED: i32 = 50;
const ERROR_INVALID_PARAMETER: i32 = 87;
const ERROR_DELETE_PENDING: i32 = 303;
const ERROR_OFFSET_ALIGNMENT_VIOLATION: i32 = 327;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(dead_code, reason = "a build is for one of them")]
pub enum Platform {
    Linux,
    Apple,
    FreeBsd,
    Windows,
    /// Any other Unix.
    Posix,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyncCall {
    Fdatasync,
    Fsync,
    SyncFileRange {
        offset: u64,
        len: u64,
    },
    FullFsync,
    BarrierFsync,
    /// `NtFlushBuffersFileEx` with `FLUSH_FLAGS_FILE_DATA_SYNC_ONLY`.
    FlushData,
    FlushFileBuffers,
}

impl Platform {
    pub(super) fn sync(
        self,
        kind: SyncKind,
        has_data_sync: bool,
        mut make: impl FnMut(SyncCall) -> io::Result<()>,
    ) -> io::Result<()> {
        use Platform::*;
        let call = match (self, kind) {
            (Linux | FreeBsd, SyncKind::Data) if has_data_sync => SyncCall::Fdatasync,
            (Windows, SyncKind::Data) if has_data_sync => SyncCall::FlushData,
            (Apple, SyncKind::Data | SyncKind::Full) => SyncCall::FullFsync,
            (Windows, SyncKind::Data | SyncKind::Full | SyncKind::Fsync) => {
                SyncCall::FlushFileBuffers
            }
            (_, SyncKind::Data | SyncKind::Full | SyncKind::Fsync) => SyncCall::Fsync,
            (Apple, SyncKind::Ordering) => SyncCall::BarrierFsync,
            (Linux, SyncKind::Range { offset, len }) => SyncCall::SyncFileRange { offset, len },
            _ => return Err(io::ErrorKind::Unsupported.into()),
        };
        match uninterrupted(|| make(call)) {
            // Older builds of Windows 10 have the function but not the flag.
            Err(error) if call == SyncCall::FlushData && self.lacks_call(&error) => {
                make(SyncCall::FlushFileBuffers)
            }
            result => result,
        }
        .map_err(|error| self.classify_lack(error))
    }

    /// Never shrinks a file, which the calls of macOS and Windows would.
    pub(super) fn allocate(
        self,
        growth: Range<u64>,
        mut make: impl FnMut(Range<u64>) -> io::Result<()>,
    ) -> io::Result<()> {
        if growth.is_empty() {
            return Ok(());
        }
        uninterrupted(|| make(growth.clone())).map_err(|error| self.classify_lack(error))
    }

    /// Whether a sync or an allocation failed because the file system has no such call.
    fn lacks_call(self, error: &io::Error) -> bool {
        let codes = match self {
            Platform::Apple | Platform::FreeBsd => [BSD_EINVAL, BSD_ENOTTY, BSD_ENOTSUP],
            Platform::Windows => {
                [ERROR_INVALID_FUNCTION, ERROR_NOT_SUPPORTED, ERROR_INVALID_PARAMETER]
            }
            Platform::Linux | Platform::Posix => return false,
        };
        error.raw_os_error().is_some_and(|code| codes.contains(&code))
    }

    fn classify_lack(self, error: io::Error) -> io::Error {
        if self.lacks_call(&error) {
            io::Error::new(io::ErrorKind::Unsupported, error)
        } else {
            error
        }
    }

    /// Gives a refusal the kind by which the log knows one, where `std` does not.
    pub(super) fn classify(self, error: io::Error) -> io::Error {
        let kind = match (self, error.raw_os_error()) {
            (Platform::Apple | Platform::FreeBsd, Some(BSD_ENOTSUP))
            | (Platform::Windows, Some(ERROR_NOT_SUPPORTED)) => io::ErrorKind::Unsupported,
            (Platform::Windows, Some(ERROR_OFFSET_ALIGNMENT_VIOLATION)) => {
                io::ErrorKind::InvalidInput
            }
            _ => return error,
        };
        io::Error::new(kind, error)
    }

    /// Waits out a virus scanner or an indexer. "Access denied" is also what Windows says of a name
    /// whose removal is pending, but mostly it is for good, so it gets less time. The lock of a
    /// process that has just died can linger too.
    pub(super) fn patiently<T>(
        self,
        mut sleep: impl FnMut(Duration),
        mut call: impl FnMut() -> io::Result<T>,
    ) -> io::Result<T> {
        let mut waited = Duration::ZERO;
        loop {
            let error = match call() {
                Err(error) => error,
                done => return done,
            };
            let patience = match error.raw_os_error() {
                _ if self != Platform::Windows => Duration::ZERO,
                _ if error.kind() == io::ErrorKind::WouldBlock => Duration::from_millis(200),
                Some(ERROR_SHARING_VIOLATION | ERROR_LOCK_VIOLATION) => Duration::from_secs(10),
                Some(ERROR_ACCESS_DENIED | ERROR_DELETE_PENDING) => Duration::from_secs(1),
                _ => Duration::ZERO,
            };
            if waited >= patience {
                return Err(self.classify(error));
            }
            let pause = waited.clamp(Duration::from_millis(1), Duration::from_millis(100));
            sleep(pause);
            waited += pause;
        }
    }

    /// What to rename a file to before removing it. On Windows the name of a removed file can stay,
    /// and be of no use, until its last reader closes it.
    pub(super) fn name_for_removal(self, path: &Path) -> Option<PathBuf> {
        let name = || format!("{:016x}.removed", RandomState::new().hash_one(path));
        (self == Platform::Windows).then(|| path.with_file_name(name()))
    }

    /// Whether a write-through write gets past the drive's cache.
    pub fn has_true_write_through(self) -> bool {
        !matches!(self, Platform::Apple | Platform::Windows)
    }

    /// Whether such a write fails when the drive does. FreeBSD's UFS discards that error.
    pub fn has_checked_write_through(self) -> bool {
        self != Platform::FreeBsd
    }

    /// Whether a plain `fsync` gets past the drive's cache.
    pub fn has_true_fsync(self) -> bool {
        self != Platform::Apple
    }

    /// `unit` is what the system reports for direct I/O: its alignment on Linux, where zero means
    /// that there is none; the larger sector on Windows; the file system's block on FreeBSD, because
    /// a smaller direct write reads that block first. On macOS the memory page has that part. An
    /// unknown one is guessed, and then probed.
    pub(super) fn blocks(self, memory_page: u64, sector: Option<u64>, unit: Option<u64>) -> Blocks {
        let page = memory_page.max(SMALLEST_BLOCK);
        let direct = match (self, unit) {
            (Platform::Posix, _) | (Platform::Linux, Some(0)) => None,
            (_, Some(unit)) if unit.is_power_of_two() => Some(unit),
            (Platform::FreeBsd, _) => None,
            (Platform::Linux | Platform::Apple, _) => Some(page),
            _ => Some(SMALLEST_BLOCK),
        };
        // `F_NOCACHE` and FreeBSD's `O_DIRECT` still serve a page that is cached.
        let bypasses = matches!(self, Platform::Linux | Platform::Windows);
        let physical = page.max(sector.unwrap_or(0)).max(direct.filter(|_| bypasses).unwrap_or(0));
        let direct_reads_device = bypasses && direct.is_some();
        Blocks { direct_reads_device, ..Blocks::new(physical, direct) }
    }
}

/// `block` is the file system's, and `align` what the kernel reports for direct I/O. Where it reports
/// nothing, the sector will do, or else the block. A memory page can be far more than is needed.
#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "it is tested everywhere"))]
pub(super) fn linux_blocks(
    page: u64,
    sector: Option<u64>,
    block: u64,
    align: Option<u64>,
) -> Blocks {
    let block = Some(block).filter(|size| size.is_power_of_two());
    let guess = sector.or(block).map(|size| size.min(page).max(SMALLEST_BLOCK));
    let device = Platform::Linux.blocks(page, sector, align.or(guess));
    let physical = device.physical.max(block.unwrap_or(0));
    Blocks { physical, has_large_block: physical > device.physical, ..device }
}

/// What a sync fails to do on a system and a file system, each by its usual name.
#[cfg_attr(any(windows, target_vendor = "apple"), allow(dead_code, reason = "these have none"))]
pub(super) fn caveat(system: &str, file_system: &str) -> Option<&'static str> {
    match (system, file_system) {
        (_, "tmpfs") => Some(
            "this file system is in memory (tmpfs or ramfs), so nothing survives a reboot or a \
             power cut",
        ),
        ("freebsd", "ufs") => Some(
            "UFS sends the drive no flush, so records survive a power cut only if its cache does",
        ),
        ("netbsd", _) => Some(
            "NetBSD's fsync sends the drive no flush, so records survive a power cut only if its \
             cache does",
        ),
        _ => None,
    }
}

/// A call that a signal interrupted has not failed, so this retries nothing that has.
fn uninterrupted(mut call: impl FnMut() -> io::Result<()>) -> io::Result<()> {
    loop {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

#[cfg(test)]
#[path = "rules_tests.rs"]
mod tests;
