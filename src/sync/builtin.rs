//! The built-in sync methods: their names, their calls and what each guarantees.

use std::ops::Range;
use std::str::FromStr;
use std::{fmt, io};

use super::{Guarantee, SyncMethod};
use crate::error::{Error, ErrorKind, Result};
use crate::vfs::{File, PLATFORM, Platform, SyncKind, WriteThrough};

/// The built-in sync methods, under PostgreSQL's names where it has them.
///
/// They print as those names and parse from them, in any case and with `-` or `_`. One that the
/// platform lacks is refused when a log is opened. The default is durable on every platform.
/// A [`Guarantee`] is that of the call: a file system that sends the drive no flush at all, such as
/// FreeBSD's UFS, needs a drive whose cache is off or protected.
///
/// ```
/// use pagewal::sync::{Method, SyncMethod};
///
/// let method: Method = "none".parse()?;
/// assert!(!method.guarantee().is_durable());
/// assert!(Method::default().guarantee().is_durable());
/// # Ok::<(), pagewal::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Method {
    /// `fdatasync`: durable, and the default on Linux, FreeBSD and Windows. On Windows it is the
    /// data-only flush of NTFS, and `FlushFileBuffers` where there is none.
    Fdatasync,
    /// `fsync`, or `FlushFileBuffers` on Windows: durable, but **not on macOS**. It is the default
    /// on any other Unix.
    Fsync,
    /// `fsync_writethrough`: `F_FULLFSYNC`. Durable, on macOS only, and the default there.
    FsyncWritethrough,
    /// `fsync_barrier`: `F_BARRIERFSYNC`, on macOS only. **Not durable**: the drive keeps the writes
    /// in order, but may still lose them.
    FsyncBarrier,
    /// `open_datasync`: write with `O_DSYNC`, or `FILE_FLAG_WRITE_THROUGH`. Durable on Linux and
    /// FreeBSD, but **not on macOS or Windows**.
    OpenDatasync,
    /// `open_sync`: write with `O_SYNC`. Durable, on Linux and FreeBSD only.
    OpenSync,
    /// `sync_file_range`, on Linux only. **Not durable**: it skips the drive's cache and the file's
    /// metadata.
    SyncFileRange,
    /// `none`: **not durable**. Records are handed to the operating system, and no more.
    None,
}

impl Default for Method {
    fn default() -> Method {
        Method::available()[0]
    }
}

impl Method {
    /// The methods that this platform has, the default first.
    pub fn available() -> &'static [Method] {
        Method::all_on(PLATFORM)
    }

    fn all_on(platform: Platform) -> &'static [Method] {
        use Method::*;
        match platform {
            Platform::Linux => &[Fdatasync, Fsync, OpenDatasync, OpenSync, SyncFileRange, None],
            Platform::Apple => &[FsyncWritethrough, FsyncBarrier, Fsync, OpenDatasync, None],
            Platform::FreeBsd => &[Fdatasync, Fsync, OpenDatasync, OpenSync, None],
            Platform::Windows => &[Fdatasync, Fsync, OpenDatasync, None],
            Platform::Posix => &[Fsync, None],
        }
    }

    fn guarantee_on(self, platform: Platform) -> Guarantee {
        let flushes_drive = match self {
            Method::SyncFileRange | Method::None => return Guarantee::ProcessCrash,
            Method::Fdatasync | Method::FsyncWritethrough => true,
            Method::Fsync => platform.has_true_fsync(),
            Method::OpenDatasync | Method::OpenSync => platform.has_true_write_through(),
            Method::FsyncBarrier => false,
        };
        if flushes_drive { Guarantee::PowerLoss } else { Guarantee::DriveCache }
    }
}

fn choices() -> String {
    let names: Vec<&str> = Method::available().iter().map(Method::name).collect();
    format!("choose from {}", names.join(", "))
}

impl SyncMethod for Method {
    fn name(&self) -> &str {
        match self {
            Method::Fdatasync => "fdatasync",
            Method::Fsync => "fsync",
            Method::FsyncWritethrough => "fsync_writethrough",
            Method::FsyncBarrier => "fsync_barrier",
            Method::OpenDatasync => "open_datasync",
            Method::OpenSync => "open_sync",
            Method::SyncFileRange => "sync_file_range",
            Method::None => "none",
        }
    }

    fn guarantee(&self) -> Guarantee {
        self.guarantee_on(PLATFORM)
    }

    fn sync_all(&self, file: &dyn File) -> io::Result<()> {
        match self {
            Method::Fdatasync | Method::OpenDatasync => file.sync(SyncKind::Data),
            Method::Fsync | Method::OpenSync => file.sync(SyncKind::Fsync),
            Method::FsyncWritethrough => file.sync(SyncKind::Full),
            Method::FsyncBarrier => file.sync(SyncKind::Ordering),
            Method::SyncFileRange => file.sync(SyncKind::Range { offset: 0, len: 0 }),
            Method::None => Ok(()),
        }
    }

    fn sync_write(&self, file: &dyn File, range: Range<u64>) -> io::Result<()> {
        match self {
            Method::OpenDatasync | Method::OpenSync if PLATFORM.has_checked_write_through() => {
                Ok(())
            }
            Method::SyncFileRange => file.sync(SyncKind::Range {
                offset: range.start,
                len: range.end.saturating_sub(range.start),
            }),
            _ => self.sync_all(file),
        }
    }

    fn write_through(&self) -> Option<WriteThrough> {
        match self {
            Method::OpenDatasync => Some(WriteThrough::Data),
            Method::OpenSync => Some(WriteThrough::DataAndMetadata),
            _ => None,
        }
    }

    fn concurrent(&self) -> bool {
        // Only Linux is known to report a failed write-back to each descriptor.
        PLATFORM == Platform::Linux
    }

    fn check_supported(&self) -> io::Result<()> {
        if Method::available().contains(self) {
            return Ok(());
        }
        let message = format!("this platform lacks it; {}", choices());
        Err(io::Error::new(io::ErrorKind::Unsupported, message))
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Method {
    type Err = Error;

    fn from_str(text: &str) -> Result<Method> {
        let name = text.trim().to_ascii_lowercase().replace('-', "_");
        let mut all = [Platform::Linux, Platform::Apple].into_iter().flat_map(Method::all_on);
        all.find(|method| method.name() == name).copied().ok_or_else(|| {
            let message = format!("{text:?} is not a sync method; {}", choices());
            Error::new(ErrorKind::InvalidOptions, message)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_platform_has_a_durable_default_and_marks_its_weaker_methods() {
        // The default first; `~` trusts the drive's cache, and `!` survives only a process crash.
        let table = [
            (Platform::Linux, "fdatasync fsync open_datasync open_sync sync_file_range! none!"),
            (Platform::Apple, "fsync_writethrough fsync_barrier~ fsync~ open_datasync~ none!"),
            (Platform::FreeBsd, "fdatasync fsync open_datasync open_sync none!"),
            (Platform::Windows, "fdatasync fsync open_datasync~ none!"),
            (Platform::Posix, "fsync none!"),
        ];
        for (platform, expected) in table {
            let marked = Method::all_on(platform).iter().map(|method| {
                assert_eq!(method.name().parse::<Method>().unwrap(), *method);
                match method.guarantee_on(platform) {
                    Guarantee::PowerLoss => format!("{method}"),
                    Guarantee::DriveCache => format!("{method}~"),
                    Guarantee::ProcessCrash => format!("{method}!"),
                }
            });
            assert_eq!(Vec::from_iter(marked).join(" "), expected);
        }
    }
}
