//! How a flush makes its records durable.
//!
//! [`Method`] lists the built-in ways; its default is durable on every platform. Implement
//! [`SyncMethod`] for another, and pass either to
//! [`Options::sync_method`](crate::Options::sync_method).

mod builtin;

use std::fmt::{self, Debug};
use std::io;
use std::ops::Range;
use std::sync::Arc;

pub use builtin::Method;

use crate::vfs::{File, WriteThrough};

/// A way to make written records durable.
///
/// The log calls the two syncs on one thread at a time, unless the method is
/// [`concurrent`](Self::concurrent). If a flush's own write is the only one not
/// yet synced, it calls [`sync_write`](Self::sync_write). After other writes, and when it leaves a
/// segment, it calls [`sync_all`](Self::sync_all). An error or a panic from either poisons the log;
/// neither is ever retried, and neither may call the log.
///
/// The control file and new segments get real syncs whatever the method. So do records, now and
/// then, under a method that is not durable.
///
/// ```
/// use pagewal::sync::{Guarantee, SyncMethod};
/// use pagewal::vfs::{File, SyncKind};
///
/// #[derive(Debug)]
/// struct Strongest;
///
/// impl SyncMethod for Strongest {
///     fn name(&self) -> &str {
///         "strongest"
///     }
///     fn guarantee(&self) -> Guarantee {
///         Guarantee::PowerLoss
///     }
///     fn sync_all(&self, file: &dyn File) -> std::io::Result<()> {
///         file.sync(SyncKind::Full)
///     }
/// }
/// ```
pub trait SyncMethod: Debug + Send + Sync + 'static {
    /// The name that [`IoMode`](crate::IoMode) and error messages show.
    fn name(&self) -> &str;

    /// What synced data survives. The log believes this: a method that claims
    /// [`Guarantee::PowerLoss`] falsely can make a crash look like damage.
    fn guarantee(&self) -> Guarantee;

    /// Makes everything written to `file` so far durable.
    ///
    /// # Errors
    /// Whatever the sync returns.
    fn sync_all(&self, file: &dyn File) -> io::Result<()>;

    /// Makes durable the one write that just went to `range` of `file`. By default that is nothing
    /// for a [`write_through`](Self::write_through) method, and `sync_all` for any other.
    ///
    /// # Errors
    /// Whatever the sync returns.
    fn sync_write(&self, file: &dyn File, range: Range<u64>) -> io::Result<()> {
        let _ = range;
        if self.write_through().is_some() { Ok(()) } else { self.sync_all(file) }
    }

    /// The flag with which to make the write that precedes `sync_write`. No other write gets it.
    fn write_through(&self) -> Option<WriteThrough> {
        None
    }

    /// Whether rounds of commits may overlap, which shortens the wait on a slow device. By default
    /// they may not.
    ///
    /// Up to eight threads then call the two syncs at once, each with a handle of its own to the same
    /// file. A sync must cover every write that returned before it began, and must fail if such a
    /// write was lost, even if a sync of another handle has reported that already.
    fn concurrent(&self) -> bool {
        false
    }

    /// Called before a log is opened.
    ///
    /// # Errors
    /// Why the method cannot work here. The open then fails with that text, as
    /// [`Unsupported`](crate::ErrorKind::Unsupported).
    fn check_supported(&self) -> io::Result<()> {
        Ok(())
    }
}

/// Lets a method be chosen at run time, or be shared with the code that made it.
macro_rules! forward {
    ($pointer:ident) => {
        impl<M: SyncMethod + ?Sized> SyncMethod for $pointer<M> {
            fn name(&self) -> &str {
                (**self).name()
            }
            fn guarantee(&self) -> Guarantee {
                (**self).guarantee()
            }
            fn sync_all(&self, file: &dyn File) -> io::Result<()> {
                (**self).sync_all(file)
            }
            fn sync_write(&self, file: &dyn File, range: Range<u64>) -> io::Result<()> {
                (**self).sync_write(file, range)
            }
            fn write_through(&self) -> Option<WriteThrough> {
                (**self).write_through()
            }
            fn concurrent(&self) -> bool {
                (**self).concurrent()
            }
            fn check_supported(&self) -> io::Result<()> {
                (**self).check_supported()
            }
        }
    };
}

forward!(Arc);
forward!(Box);

/// What a record survives once a flush has returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Guarantee {
    /// A power cut, even with a volatile cache in the drive. Only this one is durable.
    PowerLoss,
    /// A crash of the operating system, and a power cut only if the drive's cache does.
    DriveCache,
    /// A crash of the process, and no more.
    ProcessCrash,
}

impl Guarantee {
    /// Whether this is [`PowerLoss`](Self::PowerLoss).
    pub fn is_durable(self) -> bool {
        self == Guarantee::PowerLoss
    }
}

impl fmt::Display for Guarantee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Guarantee::PowerLoss => "durable",
            Guarantee::DriveCache => "not durable: trusts the drive's cache",
            Guarantee::ProcessCrash => "not durable: survives only a process crash",
        })
    }
}
