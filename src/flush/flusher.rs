//! Flushing: from a position to a round of group commit, and on to the writer.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::filler::Filler;
use super::group::{Group, Rounds, Urgency};
use super::writer::{Purpose, Writer};
use crate::error::Result;
use crate::lsn::Lsn;
use crate::progress::Progress;
use crate::runtime::event;
use crate::runtime::primitives::AtomicLsn;
use crate::space::{Reminder, Space};

/// A round that takes longer than this is reported as an event.
const SLOW_SYNC: Duration = Duration::from_millis(500);

/// Every `target` here comes from [`Progress::target`], or is a batch end.
pub struct Flusher {
    pub(super) progress: Arc<Progress>,
    writer: Arc<Writer>,
    filler: Filler,
    group: Group,
    space: Arc<Space>,
    reminder: Arc<Reminder>,
    /// Rounds are padded to overlap only while the log keeps fewer bytes than this.
    most_to_pad: u64,
    /// How far futures want the background task to flush.
    requested: AtomicLsn,
    /// For events.
    dir: PathBuf,
}

impl Flusher {
    pub fn new(
        (progress, writer, filler): (&Arc<Progress>, &Arc<Writer>, &Filler),
        (space, reminder, max_size): (&Arc<Space>, &Arc<Reminder>, u64),
        group: Group,
        dir: PathBuf,
    ) -> Flusher {
        Flusher {
            progress: progress.clone(),
            writer: writer.clone(),
            filler: filler.clone(),
            group,
            space: space.clone(),
            reminder: reminder.clone(),
            // So padding never takes more than this share of a limited log.
            most_to_pad: max_size / 8,
            requested: AtomicLsn::new(Lsn::ZERO),
            dir,
        }
    }

    /// Returns once the durable end has reached `target`, sharing a sync with others.
    pub fn commit(&self, target: Lsn) -> Result<()> {
        if self.count_commit(target) {
            self.join_group(target)
        } else {
            self.progress.check_uncut(target)
        }
    }

    /// Has the background task do that.
    pub(super) fn request(&self, target: Lsn) {
        if self.count_commit(target) && self.requested.raise(target) {
            self.writer.bell.notify();
        }
    }

    /// Tells whether it needs a sync.
    fn count_commit(&self, target: Lsn) -> bool {
        let needs_sync = self.progress.durable() < target;
        if needs_sync {
            self.progress.counters.commits.add(1);
        }
        needs_sync
    }

    pub(super) fn join_group(&self, target: Lsn) -> Result<()> {
        let flushed = self.group.flush(self, &self.progress, target, Urgency::Gather);
        self.progress.host.notifier.await_events();
        flushed.and_then(|()| self.progress.check_uncut(target))
    }

    /// The background task's share: one committer on behalf of all futures.
    pub fn flush_requested(&self) -> Result<()> {
        self.group.flush(self, &self.progress, self.requested.get(), Urgency::Gather)
    }

    /// A flush for the log's own purposes, which waits for no other committer.
    pub fn flush_now(&self, target: Lsn) -> Result<()> {
        self.group.flush(self, &self.progress, target, Urgency::Now)
    }

    /// Returns once everything below `target` has been handed to the operating system.
    pub fn write_out(&self, target: Lsn, purpose: Purpose) -> Result<()> {
        if self.progress.written() < target {
            self.writer.write_until(self.filler.pad_flush(self.progress.head())?, purpose)?;
        }
        self.progress.check_uncut(target)
    }

    /// Takes note of a read that ended at `end` and had to go to the device.
    pub fn note_slow_read(&self, end: Lsn) {
        self.writer.note_slow_read(end);
    }

    /// Lets the mark move up to the durable end.
    pub fn settle(&self) -> Result<()> {
        self.writer.settle()
    }

    /// Whether a flush would have to wait for someone else.
    pub fn is_busy(&self) -> bool {
        self.writer.is_busy() || self.group.is_busy()
    }
}

impl Rounds for Flusher {
    fn make_durable(&self, mut goal: Lsn, may_overlap: bool) -> Result<Lsn> {
        goal = self.filler.pad_flush(goal)?;
        // Where it is the writes that take the time they have to overlap, and so may share no block.
        if may_overlap && self.writer.has_slow_writes() {
            let most = self.progress.first().plus(self.most_to_pad);
            let bound = || self.space.prepared().minus(self.space.reserve()).min(most);
            goal = self.filler.pad_block(bound).unwrap_or(goal);
        }
        self.writer.sync_until(goal, may_overlap)
    }

    fn note_round(&self, time: Duration) {
        self.progress.counters.flushes.record(time);
        self.reminder.note_growth();
        if time > SLOW_SYNC {
            let event = event!(WARN, dir = self.dir.clone(), time = time; "a sync was slow");
            self.progress.host.notifier.report(event);
        }
    }
}
