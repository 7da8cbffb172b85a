//! The write path: append, CRC, reserve, copy, publish; then gather, write, sync.
//!
//! Two rights keep it free of deadlock. The *lead* of a group commit may be held while waiting for
//! an append to publish. The *writer* lock is held across I/O, and never while waiting for an append
//! or running a waker, because an append that lacks ring space takes it to make some.

mod append;
mod background;
mod batch;
mod custody;
mod files;
mod flush;
mod futures;
mod group;
mod keeper;
mod lookup;
#[cfg(all(test, pagewal_loom))]
mod models;
mod pacer;
pub mod recover;
mod retention;
mod ring;
mod start;
mod writer;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

pub use append::Appended;
pub use batch::Batch;
pub use futures::Flush;
pub use pacer::CommitDelay;
pub use recover::Recovery;
pub use start::{DEFAULT_PAGE_SIZE, Settings, start};

use crate::error::{Error, Result};
use crate::format::control::{Control, LogState};
use crate::format::record::{Epoch, HeaderFormat};
use crate::format::segment::SegmentNo;
use crate::lsn::Lsn;
use crate::runtime::primitives::AtomicLsn;
use crate::runtime::{Event, Join, Process, Wakers, Watch};
use crate::stats::{Counters, Stats};
use crate::store::{Segments, Store, UpdateError};
use crate::sync::SyncMethod;

/// An open log: what its callers and its two background tasks share.
///
/// Always `mark <= barrier <= written <= head`, and `durable <= written`. All are batch ends.
pub struct Log {
    ring: Arc<ring::Ring>,
    writer: Mutex<writer::Writer>,
    group: group::Group,
    demand: Mutex<keeper::Demand>,
    handovers: futures::Handovers,
    /// The oldest segment of each copy in progress.
    holds: Mutex<Vec<SegmentNo>>,

    /// The durable end, and whether the log has failed or closed.
    pub watch: Arc<Watch>,
    /// Handed to the operating system up to here.
    written: AtomicLsn,
    /// Behind a real barrier up to here, whatever the sync method: the mark may move this far.
    barrier: AtomicLsn,
    /// How far futures want the background writer to flush.
    wanted: AtomicLsn,
    /// How far appends are admitted: the end of the highest prepared segment, unless a file before
    /// that lacks space or cannot be opened.
    prepared: AtomicLsn,
    files: files::Files,
    custody: custody::Custody,

    /// Notified when the writer lock is released, and when ring or segment space appears.
    room: Event,
    room_wakers: Wakers,
    writer_bell: Arc<Event>,
    keeper_bell: Event,
    /// Tells the background tasks to end.
    stopping: AtomicBool,

    store: Store,
    pub segments: Arc<Segments>,
    counters: Arc<Counters>,

    /// The one that opened the log.
    pub process: Process,
    pub method: Arc<dyn SyncMethod>,
    pub caveat: Option<&'static str>,
    /// Whether `method` is durable. If not, records claim nothing.
    durable: bool,
    codec: HeaderFormat,
    epoch: Epoch,
    /// The most bytes that one batch may take in the stream.
    max_batch: u64,
}

impl Log {
    pub fn head(&self) -> Lsn {
        self.ring.head()
    }

    pub fn control(&self) -> Arc<Control> {
        self.store.control()
    }

    pub fn stats(&self) -> Stats {
        self.counters.snapshot(self.ring.records(), self.head().since(self.epoch.start))
    }

    /// Poisons the log: nothing more is appended or acknowledged, and every waiter wakes.
    fn fail(&self, cause: Error) -> Error {
        let error = self.watch.fail(cause);
        self.ring.close();
        self.notify_room();
        error
    }

    fn notify_room(&self) {
        self.room.notify();
        self.room_wakers.alert(Lsn::ZERO);
    }

    /// Why the ring is closed, if it is.
    fn check_accepting(&self) -> Result<()> {
        let closed = self.ring.is_closed();
        self.watch.check_healthy()?;
        if closed { Err(Error::closed()) } else { Ok(()) }
    }

    /// Changes the control file, and brings the mark up to date with the same write.
    fn update_control(&self, change: impl FnOnce(&mut Control) -> Result<()>) -> Result<()> {
        let change = |control: &mut Control| {
            self.watch.check_healthy()?;
            change(control)?;
            control.mark = control.mark.max(self.barrier.get());
            Ok(())
        };
        let updated = self.guarded(|| match self.store.update(change) {
            Ok(control) => Ok(Ok(control)),
            Err(UpdateError::Refused(error)) => Ok(Err(error)),
            Err(UpdateError::Failed(error)) => Err(error),
        });
        self.segments.retire_below(updated??.oldest());
        Ok(())
    }

    /// Flushes, ends the tasks, records a clean close and unlocks. Whatever fails, the log is
    /// closed and unlocked afterwards.
    pub fn close(&self, tasks: Vec<Join>) -> Result<()> {
        self.ring.close();
        self.notify_room();
        let flushed = self.flush_now(self.head()).and_then(|()| self.raise_barrier());
        self.stopping.store(true, Ordering::SeqCst);
        self.writer_bell.notify();
        self.keeper_bell.notify();
        tasks.into_iter().for_each(|join| join());
        let closed =
            flushed.and_then(|()| self.check_all_files(Lsn::ZERO, usize::MAX)).and_then(|()| {
                self.update_control(|control| {
                    control.state = LogState::Closed;
                    Ok(())
                })
            });
        self.watch.close();
        self.writer.lock().close();
        self.files.close();
        self.segments.close_files();
        self.store.close();
        self.wake_futures();
        closed
    }

    /// For a forked child, in place of closing: the engine stays as it is, and is never dropped.
    pub fn abandon(self: &Arc<Log>) {
        self.store.abandon();
        std::mem::forget(self.clone());
    }
}
