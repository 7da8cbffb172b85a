//! A gate at which a test pauses a sync, a waker or a copy, and a way to poll futures by hand.

use std::io;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use pagewal::Wal;
use pagewal::sync::{Guarantee, SyncMethod};
use pagewal::vfs::{File, SyncKind};
use tempfile::TempDir;

use crate::support::*;
use crate::tap::{Call, Tap};

/// Holds up the threads that pass it while it is shut.
#[derive(Debug, Default)]
pub struct Gate {
    shut: AtomicBool,
    reached: AtomicBool,
    broken: AtomicBool,
}

/// Opens its gate when dropped, so that a failing test does not hang.
pub struct Shut<'a>(&'a Gate);

impl Drop for Shut<'_> {
    fn drop(&mut self) {
        self.0.shut.store(false, SeqCst);
    }
}

impl Gate {
    pub fn shut(&self) -> Shut<'_> {
        self.reached.store(false, SeqCst);
        self.shut.store(true, SeqCst);
        Shut(self)
    }

    pub fn pass(&self) {
        self.reached.store(true, SeqCst);
        eventually("the gate opens", || !self.shut.load(SeqCst));
    }

    pub fn await_arrival(&self) {
        eventually("a thread is at the gate", || self.reached.load(SeqCst));
    }

    pub fn fail_syncs(&self) {
        self.broken.store(true, SeqCst);
    }
}

impl SyncMethod for Gate {
    fn name(&self) -> &str {
        "gate"
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::PowerLoss
    }

    fn sync_all(&self, file: &dyn File) -> io::Result<()> {
        self.pass();
        if self.broken.load(SeqCst) {
            return Err(io::Error::other("the drive is gone"));
        }
        file.sync(SyncKind::Data)
    }
}

impl Wake for Gate {
    fn wake(self: Arc<Self>) {
        self.pass();
    }
}

/// The real file system, where the calls that are `chosen` pass the gate.
pub fn gated_vfs(gate: &Arc<Gate>, chosen: fn(&Call<'_>) -> bool) -> Tap {
    let gate = gate.clone();
    Tap::new(move |_, call| {
        if chosen(&call) {
            gate.pass();
        }
        Ok(())
    })
}

pub fn gated_log() -> (TempDir, Arc<Gate>, Wal) {
    let (dir, gate) = (temp_dir(), Arc::<Gate>::default());
    let wal = small().sync_method(gate.clone()).open(&dir).unwrap();
    (dir, gate, wal)
}

pub fn poll_with<F: Future>(future: Pin<&mut F>, waker: impl Into<Waker>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(&waker.into()))
}

#[derive(Default)]
struct Flag(Mutex<bool>);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        *self.0.lock().unwrap() = true;
    }
}

/// A future that is polled again only after it was woken, so that a lost wake-up fails the test.
pub struct Task<F> {
    future: Pin<Box<F>>,
    woken: Arc<Flag>,
}

impl<F: Future> Task<F> {
    /// Polls `future` once, and checks that it is pending.
    #[track_caller]
    pub fn pending(future: F) -> Task<F> {
        let mut task = Task { future: Box::pin(future), woken: Arc::default() };
        assert!(poll_with(task.future.as_mut(), task.woken.clone()).is_pending());
        task
    }

    pub fn is_woken(&self) -> bool {
        *self.woken.0.lock().unwrap()
    }

    pub fn finish(mut self) -> F::Output {
        eventually("the future is woken", || self.is_woken());
        block_on(self.future.as_mut())
    }
}

pub fn block_on<F: Future>(future: F) -> F::Output {
    let mut future = pin!(future);
    loop {
        let woken = Arc::<Flag>::default();
        if let Poll::Ready(output) = poll_with(future.as_mut(), woken.clone()) {
            return output;
        }
        eventually("the future is woken", || *woken.0.lock().unwrap());
    }
}
