//! Distinguishes the process that created a value from a child that inherited it through `fork`.
//!
//! Such a child has none of the log's threads, may find any mutex held for ever, and shares its
//! files and locks with the parent. So it must not use what it inherited.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::error::{Error, ErrorKind, Result};

/// How many forks lie between the first [`Process::current`] and this process. Only a new child
/// changes it, while that still has a single thread.
static FORKS: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, Debug)]
pub struct Process(u64);

impl Process {
    pub fn current() -> Process {
        #[cfg(unix)]
        count_forks();
        Process(FORKS.load(Relaxed))
    }

    /// Whether the caller runs in this process, and not in a child of it.
    #[inline]
    pub fn is_current(self) -> bool {
        FORKS.load(Relaxed) == self.0
    }

    #[inline]
    pub fn check(self) -> Result<()> {
        if self.is_current() { Ok(()) } else { Err(forked()) }
    }
}

#[cold]
fn forked() -> Error {
    let message = "the log was opened before a fork, and only the parent may use it; open it after \
                   the fork";
    Error::new(ErrorKind::Closed, message)
}

#[cfg(unix)]
#[allow(unsafe_code)]
fn count_forks() {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
    }
    // Not a `Once`: a child forked while another thread was inside it would wait for ever. Two
    // threads may both register the handler, which is harmless, as counts are only compared.
    static IS_COUNTING: AtomicBool = AtomicBool::new(false);
    if !IS_COUNTING.load(SeqCst) {
        // SAFETY: the handler only changes an atomic, which is allowed in a new child.
        let status = unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        IS_COUNTING.fetch_or(status == 0, SeqCst);
    }
}
