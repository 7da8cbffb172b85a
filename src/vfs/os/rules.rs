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

    /// Gives the system's refusals the `io::ErrorKind` that the log checks for, where `std` does
    /// not.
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

    /// On Windows, retries `call` while a virus scanner or an indexer holds the file, or while the
    /// lock of a process that has just died lingers. "Access denied" can mean that a removal is
    /// pending, but is usually permanent, so it is retried for less time than a sharing violation.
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

    /// What to rename a file to before removing it. On Windows a removed file can keep its name,
    /// and so block that name's reuse, until its last reader closes it.
    pub(super) fn name_for_removal(self, path: &Path) -> Option<PathBuf> {
        let name = || format!("{:016x}.removed", RandomState::new().hash_one(path));
        (self == Platform::Windows).then(|| path.with_file_name(name()))
    }

    /// Whether a write-through write gets past the drive's cache.
    pub fn has_true_write_through(self) -> bool {
        !matches!(self, Platform::Apple | Platform::Windows)
    }

    /// Whether a write-through write reports the drive's error. FreeBSD's UFS discards that error.
    pub fn has_checked_write_through(self) -> bool {
        self != Platform::FreeBsd
    }

    /// Whether a plain `fsync` gets past the drive's cache.
    pub fn has_true_fsync(self) -> bool {
        self != Platform::Apple
    }

    /// Works out the block sizes. `unit` is what the system reports for direct I/O:
    ///
    /// - Linux: the alignment, where zero means that there is no direct I/O.
    /// - Windows: the larger of the logical and the physical sector.
    /// - FreeBSD: the file system's block, because a smaller direct write reads that block first.
    /// - macOS: nothing, so the memory page is used.
    ///
    /// An unknown unit is guessed, except on FreeBSD. The first direct requests test the guess.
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
        Blocks { direct_reads_device, syncs_beside_writes: true, ..Blocks::new(physical, direct) }
    }
}

/// `block` is the file system's block size, and `align` the alignment that the kernel reports for
/// direct I/O. If the kernel reports none, the guess is the sector, or else the block, rather than
/// the memory page, which can be far larger than needed.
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

/// Repeats `call` after `EINTR`. An interrupted sync has not failed, so no failed sync is retried.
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
