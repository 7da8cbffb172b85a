//! Which calls to the disk are under way, and since when. Asking takes no lock, so it works while they hang.

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{array, fmt};

use super::scheduler::Scheduler;

/// More than a log has threads that write. A call that finds none free is younger than all of those.
const PLACES: usize = 16;
const FREE: u64 = 0;
const KIND_BITS: u32 = 4;

#[derive(Clone, Copy)]
pub enum DiskCall {
    WriteSegment = 1,
    SyncSegment,
    Allocate,
    WriteControl,
    SyncControl,
    Open,
    Rename,
    Remove,
    Look,
    SyncDirectory,
}

/// In the order of [`DiskCall`].
const NAMES: [&str; 10] = [
    "write a segment",
    "sync a segment",
    "allocate a segment",
    "write the control file",
    "sync the control file",
    "open a file",
    "rename a file",
    "remove a file",
    "look at the directory",
    "sync the directory",
];

pub struct Watch {
    clock: Arc<dyn Scheduler>,
    /// Each is `FREE`, or a call's kind below the microsecond in which it began. They order nothing.
    places: [AtomicU64; PLACES],
    /// A call has begun or ended since anyone asked. It orders nothing.
    is_used: AtomicBool,
    /// Someone wants to hear of the next call.
    is_awaited: AtomicBool,
    listener: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

/// Frees its place, also after a panic.
struct Entry<'a>(&'a Watch, Option<&'a AtomicU64>);

impl Watch {
    pub fn new(clock: &Arc<dyn Scheduler>) -> Watch {
        let (places, is_used, is_awaited) =
            (array::from_fn(|_| FREE.into()), false.into(), false.into());
        Watch { clock: clock.clone(), places, is_used, is_awaited, listener: OnceLock::new() }
    }

    #[inline]
    pub fn during<T>(&self, kind: DiskCall, call: impl FnOnce() -> T) -> T {
        let _entry = self.enter(kind);
        call()
    }

    fn enter(&self, kind: DiskCall) -> Entry<'_> {
        let word = (self.clock.now().as_micros() as u64) << KIND_BITS | kind as u64;
        let take = |place: &&AtomicU64| place.compare_exchange(FREE, word, SeqCst, Relaxed).is_ok();
        let entry = Entry(self, self.places.iter().find(take));
        self.is_used.store(true, Relaxed);
        if self.is_awaited.load(SeqCst) && self.is_awaited.swap(false, SeqCst) {
            self.listener.get().inspect(|listener| listener());
        }
        entry
    }

    /// What the call does that has been under way the longest, and for how long.
    pub fn oldest(&self) -> Option<(&'static str, Duration)> {
        let words = self.places.iter().map(|place| place.load(SeqCst));
        let word = words.filter(|&word| word != FREE).min()?;
        let age = self.clock.now().saturating_sub(Duration::from_micros(word >> KIND_BITS));
        Some((NAMES[(word % (1 << KIND_BITS)) as usize - 1], age))
    }

    /// Whether a call has begun or ended since this was last asked.
    pub fn take_used(&self) -> bool {
        self.is_used.swap(false, Relaxed)
    }

    /// `listener` is called once after each [`await_call`](Self::await_call), before the call is made.
    pub fn listen(&self, listener: impl Fn() + Send + Sync + 'static) {
        self.listener.get_or_init(|| Box::new(listener));
    }

    /// Has the next call tell the listener. It does not, and says so, if the disk is in use. The flag comes
    /// first, as a call's place does. Otherwise:
    ///
    /// ```text
    /// listener: finds no call under way
    /// writer:   takes a place, finds that nobody wants to hear of it, and hangs
    /// listener: sets the flag, and waits for a call that never comes
    /// ```
    pub fn await_call(&self) -> bool {
        self.is_awaited.store(true, SeqCst);
        self.oldest().is_none() && !self.is_used.load(Relaxed)
            || !self.is_awaited.swap(false, SeqCst)
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        self.0.is_used.store(true, Relaxed);
        self.1.inspect(|place| place.store(FREE, Release));
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").finish_non_exhaustive()
    }
}
