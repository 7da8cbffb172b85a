//! The one error type. An error says what failed, where, and what can be done about it.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::{fmt, io};

use crate::lsn::Lsn;

/// The result of every fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

const REPAIR: &str =
    "repair the log, best from another copy (`pagewal repair --from`), or restore a backup";

/// What kind of thing went wrong. Match on this, not on the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The disk, a quota or a stated limit is full. Nothing was harmed; the message says what makes room.
    Full,
    /// An argument is over its size limit and can never be accepted.
    TooLarge,
    /// The position or index is older than what the log still keeps.
    Trimmed,
    /// The position is past the end of the log, or is not the kind of boundary the call needs.
    InvalidLsn,
    /// An option or a name is impossible.
    InvalidOptions,
    /// Data that is known to have been durable is missing or fails its checksum.
    Damaged,
    /// A write or sync failed, or the log's files were taken from it. Nothing more is acknowledged
    /// until the log is reopened.
    Poisoned,
    /// The log has been closed, or this process is a forked child of the one that opened it.
    Closed,
    /// The log is open elsewhere, in this process or another.
    Locked,
    /// There is no such log, slot or stream.
    NotFound,
    /// The name or directory is taken.
    AlreadyExists,
    /// This version, platform or file system cannot do what was asked.
    Unsupported,
    /// Any other error from the operating system.
    Io,
    /// The log no longer holds what a [`Bookmark`](crate::Bookmark) was taken from, or what a copy
    /// of it has.
    Diverged,
    /// The log is encrypted, and a key that it needs is missing or is not the one that it was written
    /// with. No record was changed.
    WrongKey,
    /// An index does not fit its [stream](crate::streams): it leaves a gap, lies below what has been
    /// trimmed, or is too large. Nothing was changed.
    InvalidIndex,
}

/// An error from the log. It can be cloned, so that every waiter gets the same one.
#[derive(Clone, Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, thiserror::Error)]
struct Details {
    kind: ErrorKind,
    message: String,
    path: Option<PathBuf>,
    offset: Option<u64>,
    lsn: Option<Lsn>,
    /// Part of the message, and so not also a `source`, which reporters would print again.
    os: Option<Arc<io::Error>>,
    /// `offset` is a block that cannot be read, though others can.
    is_unreadable: bool,
}

impl Error {
    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The file or directory concerned.
    pub fn path(&self) -> Option<&Path> {
        self.0.path.as_deref()
    }

    /// The byte offset concerned, within [`path`](Self::path).
    pub fn offset(&self) -> Option<u64> {
        self.0.offset
    }

    /// The position in the log concerned.
    pub fn lsn(&self) -> Option<Lsn> {
        self.0.lsn
    }

    /// The operating system's error behind this one. The message already includes it.
    pub fn io_error(&self) -> Option<&io::Error> {
        self.0.os.as_deref()
    }

    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        let message = message.into();
        let (path, offset, lsn, os) = (None, None, None, None);
        Error(Box::new(Details { kind, message, path, offset, lsn, os, is_unreadable: false }))
    }

    /// `action` completes "cannot …".
    #[cold]
    pub(crate) fn io(action: &str, cause: io::Error) -> Error {
        let (kind, advice) = match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                (ErrorKind::Full, "; checkpoint the log or free some space")
            }
            io::ErrorKind::Unsupported => (ErrorKind::Unsupported, ""),
            _ => (ErrorKind::Io, ""),
        };
        Error::new(kind, format!("cannot {action}: {cause}{advice}")).caused_by(cause)
    }

    /// The failure of something other than the log's file system, whatever its kind.
    #[cfg(feature = "encryption")]
    pub(crate) fn foreign(action: &str, cause: io::Error) -> Error {
        Error::new(ErrorKind::Io, format!("cannot {action}: {cause}")).caused_by(cause)
    }

    fn caused_by(mut self, cause: io::Error) -> Error {
        self.0.os = Some(Arc::new(cause));
        self
    }

    pub(crate) fn out_of_memory(bytes: usize) -> Error {
        Error::io(&format!("allocate {bytes} bytes"), io::ErrorKind::OutOfMemory.into())
    }

    pub(crate) fn damaged(problem: impl fmt::Display) -> Error {
        Error::damaged_with(format_args!("{problem}; {REPAIR}"))
    }

    /// Damage for which `problem` has advice of its own.
    pub(crate) fn damaged_with(problem: impl fmt::Display) -> Error {
        Error::new(ErrorKind::Damaged, format!("the log is damaged: {problem}"))
    }

    /// `what` has been `fate`, by someone else.
    pub(crate) fn taken(what: &str, fate: &str) -> Error {
        let message = format!(
            "{what} has been {fate} while in use; put it back as it was, and change a log's files \
             only while it is closed"
        );
        Error::new(ErrorKind::Io, message)
    }

    pub(crate) fn panicked() -> Error {
        Error::new(ErrorKind::Io, "the sync method or the file system panicked")
    }

    pub(crate) fn cut(end: Lsn) -> Error {
        let message = "the log has been truncated, and this handle closed; use the new one";
        Error::new(ErrorKind::Closed, message).at(end)
    }

    pub(crate) fn closed() -> Error {
        Error::new(ErrorKind::Closed, "the log is closed; open it again to use it")
    }

    /// For a read at `lsn` in a log that now starts at `first`.
    pub(crate) fn trimmed(lsn: Lsn, first: Lsn) -> Error {
        let message = format!(
            "the log has been trimmed past this position; read from {first}, or hold older \
             records with a slot"
        );
        Error::new(ErrorKind::Trimmed, message).at(lsn)
    }

    pub(crate) fn past_end(action: &str, lsn: Lsn, end: Lsn) -> Error {
        let message =
            format!("cannot {action} past the end, which is {end}; pass an LSN that this log gave");
        Error::new(ErrorKind::InvalidLsn, message).at(lsn)
    }

    /// The same failure, as every later caller is to see it.
    pub(crate) fn into_poison(mut self) -> Error {
        if self.0.kind != ErrorKind::Poisoned {
            self.0.kind = ErrorKind::Poisoned;
            self.0.message =
                format!("the log has stopped and must be reopened: {}", self.0.message);
        }
        self
    }

    /// The same failed read, once it is known to be the fault of the block at `offset`.
    pub(crate) fn into_unreadable(mut self, offset: u64) -> Error {
        self.0.is_unreadable = true;
        self.0.message += &format!("; one block is unreadable, so {REPAIR}");
        self.at_offset(offset)
    }

    pub(crate) fn is_unreadable(&self) -> bool {
        self.0.is_unreadable
    }

    pub(crate) fn into_damage(mut self) -> Error {
        self.0.kind = ErrorKind::Damaged;
        self.0.message = format!("the log is damaged: {}", self.0.message);
        self
    }

    pub(crate) fn with_advice(mut self, advice: &str) -> Error {
        self.0.message = format!("{}, and {advice}", self.0.message);
        self
    }

    /// With the operating system's error that `other` has.
    pub(crate) fn caused_like(mut self, other: &Error) -> Error {
        self.0.os = other.0.os.clone();
        self
    }

    pub(crate) fn in_file(mut self, path: impl Into<PathBuf>) -> Error {
        self.0.path = Some(path.into());
        self
    }

    pub(crate) fn at_offset(mut self, offset: u64) -> Error {
        self.0.offset = Some(offset);
        self
    }

    pub(crate) fn at(mut self, lsn: Lsn) -> Error {
        self.0.lsn = Some(lsn);
        self
    }
}

impl fmt::Display for Details {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let places = [
            self.path.as_ref().map(|path| format!("{path:?}")),
            self.offset.map(|offset| format!("offset {offset}")),
            self.lsn.map(|lsn| format!("LSN {lsn}")),
        ];
        let places: Vec<String> = places.into_iter().flatten().collect();
        f.write_str(&self.message)?;
        if !places.is_empty() {
            write!(f, " ({})", places.join(", "))?;
        }
        Ok(())
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> io::Error {
        let kind = match error.kind() {
            ErrorKind::Full => io::ErrorKind::StorageFull,
            ErrorKind::TooLarge
            | ErrorKind::InvalidLsn
            | ErrorKind::InvalidIndex
            | ErrorKind::InvalidOptions => io::ErrorKind::InvalidInput,
            ErrorKind::Trimmed | ErrorKind::NotFound => io::ErrorKind::NotFound,
            ErrorKind::Damaged | ErrorKind::Diverged => io::ErrorKind::InvalidData,
            ErrorKind::WrongKey => io::ErrorKind::PermissionDenied,
            ErrorKind::Locked => io::ErrorKind::ResourceBusy,
            ErrorKind::AlreadyExists => io::ErrorKind::AlreadyExists,
            ErrorKind::Unsupported => io::ErrorKind::Unsupported,
            ErrorKind::Io => error.io_error().map_or(io::ErrorKind::Other, io::Error::kind),
            ErrorKind::Poisoned | ErrorKind::Closed => io::ErrorKind::Other,
        };
        io::Error::new(kind, error)
    }
}

/// Here, so that `lsn` needs nothing of this module.
impl FromStr for Lsn {
    type Err = Error;

    fn from_str(text: &str) -> std::result::Result<Lsn, Error> {
        let digits = text.trim().to_ascii_lowercase();
        match digits.strip_prefix("0x") {
            Some(hex) => u64::from_str_radix(hex, 16),
            None => digits.parse(),
        }
        .map(Lsn::from)
        .map_err(|_| {
            let message = format!("{text:?} is not an LSN; write it as 0x1000018 or in decimal");
            Error::new(ErrorKind::InvalidLsn, message)
        })
    }
}

/// Names the operation and the file in an operating system error.
pub(crate) trait Context<T> {
    fn context(self, action: &str, path: &Path) -> Result<T>;
}

impl<T> Context<T> for io::Result<T> {
    fn context(self, action: &str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::io(action, cause).in_file(path))
    }
}
