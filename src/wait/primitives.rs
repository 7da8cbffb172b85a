//! Atomics, locks and sleeping on a word. Under `--cfg pagewal_loom` these are loom's, so that it
//! checks the real code.

#[cfg(not(pagewal_loom))]
pub use {
    parking_lot::Mutex,
    std::sync::atomic::{AtomicU32, AtomicU64},
};

#[cfg(not(any(target_os = "linux", pagewal_loom)))]
use parking_lot::Condvar;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::time::Duration;

use crate::lsn::Lsn;

/// A position that only rises. Whoever reads it also sees all that was done before it was raised.
#[derive(Debug)]
pub struct AtomicLsn(AtomicU64);

impl AtomicLsn {
    pub fn new(lsn: Lsn) -> AtomicLsn {
        AtomicLsn(AtomicU64::new(lsn.into()))
    }

    #[inline]
    pub fn get(&self) -> Lsn {
        self.0.load(Acquire).into()
    }

    /// For a position that one thread at a time moves.
    pub fn set(&self, lsn: Lsn) {
        self.0.store(lsn.into(), Release);
    }

    /// Whether it rose.
    pub fn raise(&self, lsn: Lsn) -> bool {
        self.0.fetch_max(lsn.into(), AcqRel) < lsn.into()
    }
}

/// Sleeps on a word with the kernel's own broadcast, so that woken threads share no lock.
#[cfg(all(target_os = "linux", not(pagewal_loom)))]
#[derive(Debug, Default)]
pub struct Parker {}

#[cfg(all(target_os = "linux", not(pagewal_loom)))]
impl Parker {
    /// Sleeps unless `word` has changed from `value`. May return early.
    pub fn sleep(&self, word: &AtomicU32, value: u32, timeout: Option<Duration>) {
        use rustix::thread::futex;
        let timeout = timeout.and_then(|timeout| futex::Timespec::try_from(timeout).ok());
        // A changed word, a signal and the timeout all mean the same: look again.
        let _ = futex::wait(word, futex::Flags::PRIVATE, value, timeout.as_ref());
    }

    pub fn wake_all(&self, word: &AtomicU32) {
        use rustix::thread::futex;
        let _ = futex::wake(word, futex::Flags::PRIVATE, i32::MAX as u32);
    }
}

#[cfg(any(not(target_os = "linux"), pagewal_loom))]
#[derive(Debug, Default)]
pub struct Parker {
    lock: Mutex<()>,
    changed: Condvar,
}

#[cfg(any(not(target_os = "linux"), pagewal_loom))]
impl Parker {
    /// Sleeps unless `word` has changed from `value`. May return early.
    pub fn sleep(&self, word: &AtomicU32, value: u32, timeout: Option<Duration>) {
        let mut guard = self.lock.lock();
        if word.load(Acquire) == value {
            match timeout {
                Some(timeout) => drop(self.changed.wait_for(&mut guard, timeout)),
                None => self.changed.wait(&mut guard),
            }
        }
    }

    pub fn wake_all(&self, _word: &AtomicU32) {
        drop(self.lock.lock());
        self.changed.notify_all();
    }
}
