//! The built-in sync methods: their names, their calls and what each guarantees.

use std::ops::Range;
use std::str::FromStr;
use std::{fmt, io};

use super::{Guarantee, SyncMethod};
use crate::error::{Error, ErrorKind, Result};
use crate::vfs::{File, SyncKind, WriteThrough};

/// The built-in sync methods, under PostgreSQL's names where it has them.
///
/// They print as those names and parse from them, in any case and with `-` or `_`.
///
/// ```
/// use pagewal::sync::{Method, SyncMethod};
///
/// let method: Method = "none".parse()?;
/// assert!(!method.guarantee().is_durable());
/// assert!(Method::default().guarantee().is_durable());
/// # Ok::<(), pagewal::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Method {
    /// `fdatasync`: write, then `fdatasync`. Durable.
    #[default]
    Fdatasync,
    /// `fsync`: write, then `fsync`. Durable.
    Fsync,
    /// `open_datasync`: write with `O_DSYNC`. Durable.
    OpenDatasync,
    /// `open_sync`: write with `O_SYNC`. Durable.
    OpenSync,
    /// `sync_file_range`: **not durable**. It skips the drive's cache and the file's metadata.
    SyncFileRange,
    /// `none`: **not durable**. Records are handed to the operating system, and no more.
    None,
}

impl Method {
    /// The methods that this platform has, the default first.
    pub fn available() -> &'static [Method] {
        use Method::*;
        &[Fdatasync, Fsync, OpenDatasync, OpenSync, SyncFileRange, None]
    }
}

impl SyncMethod for Method {
    fn name(&self) -> &str {
        match self {
            Method::Fdatasync => "fdatasync",
            Method::Fsync => "fsync",
            Method::OpenDatasync => "open_datasync",
            Method::OpenSync => "open_sync",
            Method::SyncFileRange => "sync_file_range",
            Method::None => "none",
        }
    }

    fn guarantee(&self) -> Guarantee {
        match self {
            Method::SyncFileRange | Method::None => Guarantee::ProcessCrash,
            _ => Guarantee::PowerLoss,
        }
    }

    fn sync_all(&self, file: &dyn File) -> io::Result<()> {
        match self {
            Method::Fdatasync | Method::OpenDatasync => file.sync(SyncKind::Data),
            Method::Fsync | Method::OpenSync => file.sync(SyncKind::Fsync),
            Method::SyncFileRange => file.sync(SyncKind::Range { offset: 0, len: 0 }),
            Method::None => Ok(()),
        }
    }

    fn sync_write(&self, file: &dyn File, range: Range<u64>) -> io::Result<()> {
        match self {
            Method::OpenDatasync | Method::OpenSync => Ok(()),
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
        let methods = Method::available();
        methods.iter().copied().find(|method| method.name() == name).ok_or_else(|| {
            let names: Vec<&str> = methods.iter().map(Method::name).collect();
            let message =
                format!("{text:?} is not a sync method; choose from {}", names.join(", "));
            Error::new(ErrorKind::InvalidOptions, message)
        })
    }
}
