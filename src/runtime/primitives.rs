//! Atomics, locks and sleeping on a word. Under `--cfg pagewal_loom` these are loom's, so that it
//! checks the real code.

#[cfg(pagewal_loom)]
pub use {
    checked::{Condvar, Mutex, Shadow},
    loom::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence},
};
#[cfg(not(pagewal_loom))]
pub use {
    parking_lot::Mutex,
    std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence},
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
                Some(timeout) => _ = self.changed.wait_for(&mut guard, timeout),
                None => self.changed.wait(&mut guard),
            }
        }
    }

    pub fn wake_all(&self, _word: &AtomicU32) {
        drop(self.lock.lock());
        self.changed.notify_all();
    }
}

/// Tells loom of accesses to raw bytes, so that it sees a race on them. Otherwise it is nothing.
#[cfg(not(pagewal_loom))]
pub struct Shadow;

#[cfg(not(pagewal_loom))]
impl Shadow {
    pub fn new(_size: u64) -> Shadow {
        Shadow
    }

    #[inline(always)]
    pub fn read(&self, _offset: u64, _len: u64) {}

    #[inline(always)]
    pub fn write(&self, _offset: u64, _bytes: &[u8]) {}

    #[inline(always)]
    pub fn peek(&self, _offset: u64, _into: &mut [u8]) {}
}

/// Loom's types, behind the signatures that the rest of the crate uses.
#[cfg(pagewal_loom)]
mod checked {
    use std::ops::{Deref, DerefMut};
    use std::sync::atomic::Ordering::Relaxed;
    use std::time::Duration;

    use loom::cell::UnsafeCell;
    use loom::sync::atomic::AtomicU8;

    /// For each byte: a cell on which a race is an error, and its value, which a peek may see stale.
    pub struct Shadow(Vec<(UnsafeCell<()>, AtomicU8)>);

    impl Shadow {
        pub fn new(size: u64) -> Shadow {
            Shadow((0..size).map(|_| (UnsafeCell::new(()), AtomicU8::new(0))).collect())
        }

        pub fn read(&self, offset: u64, len: u64) {
            (offset..offset + len).for_each(|at| self.0[at as usize].0.with(|_| ()));
        }

        pub fn write(&self, offset: u64, bytes: &[u8]) {
            for ((cell, value), &byte) in self.0[offset as usize..].iter().zip(bytes) {
                cell.with_mut(|_| ());
                value.store(byte, Relaxed);
            }
        }

        pub fn peek(&self, offset: u64, into: &mut [u8]) {
            for ((_, value), byte) in self.0[offset as usize..].iter().zip(into) {
                *byte = value.load(Relaxed);
            }
        }
    }

    #[derive(Debug, Default)]
    pub struct Mutex<T>(loom::sync::Mutex<T>);

    /// Empty only inside [`Condvar::wait`].
    pub struct Guard<'a, T>(Option<loom::sync::MutexGuard<'a, T>>);

    impl<T> Mutex<T> {
        pub fn new(value: T) -> Mutex<T> {
            Mutex(loom::sync::Mutex::new(value))
        }

        pub fn lock(&self) -> Guard<'_, T> {
            Guard(Some(self.0.lock().unwrap()))
        }

        pub fn try_lock(&self) -> Option<Guard<'_, T>> {
            self.0.try_lock().ok().map(|guard| Guard(Some(guard)))
        }
    }

    impl<T> Deref for Guard<'_, T> {
        type Target = T;

        fn deref(&self) -> &T {
            self.0.as_ref().unwrap()
        }
    }

    impl<T> DerefMut for Guard<'_, T> {
        fn deref_mut(&mut self) -> &mut T {
            self.0.as_mut().unwrap()
        }
    }

    #[derive(Debug, Default)]
    pub struct Condvar(loom::sync::Condvar);

    impl Condvar {
        pub fn wait<T>(&self, guard: &mut Guard<'_, T>) {
            guard.0 = guard.0.take().map(|held| self.0.wait(held).unwrap());
        }

        /// Loom has no clock, so this times out at once. Tells that it did.
        pub fn wait_for<T>(&self, _guard: &mut Guard<'_, T>, _timeout: Duration) -> bool {
            true
        }

        pub fn notify_all(&self) {
            self.0.notify_all();
        }
    }
}
