//! The system calls of a round, on whichever handles to the segment it has.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::overlap::SLOW_ROUND;
use super::planner::Step;
use crate::error::{Context, Result};
use crate::lsn::Lsn;
use crate::progress::Progress;
use crate::runtime::DiskCall;
use crate::space::Segment;
use crate::store::Segments;
use crate::sync::SyncMethod;
use crate::vfs::SyncKind;

/// A device has slow writes after this many in a row. One that is merely busy has a quick one between.
const SLOW_WRITES: u32 = 48;

pub struct Calls {
    progress: Arc<Progress>,
    pub segments: Arc<Segments>,
    method: Arc<dyn SyncMethod>,
    /// How many of the last writes were slow, up to `SLOW_WRITES`. It orders nothing.
    slow_writes: AtomicU32,
}

impl Calls {
    pub fn new(
        progress: &Arc<Progress>,
        segments: &Arc<Segments>,
        method: &Arc<dyn SyncMethod>,
    ) -> Calls {
        let (progress, segments, method) = (progress.clone(), segments.clone(), method.clone());
        Calls { progress, segments, method, slow_writes: AtomicU32::new(0) }
    }

    pub fn has_slow_writes(&self) -> bool {
        self.slow_writes.load(Relaxed) == SLOW_WRITES
    }

    /// Takes a step within `segment`. For a write, `blocks` are all that its bytes touch.
    pub fn run(&self, segment: &mut Segment, step: &Step, blocks: [&[u8]; 3]) -> Result<()> {
        let Calls { segments, method, .. } = self;
        match step {
            Step::Enter(_) => unreachable!("the device takes this step"),
            Step::Write { bytes, is_sole } => {
                return self.write(segment, (bytes, *is_sole), blocks);
            }
            Step::SyncWrite(bytes) => {
                let handle = segment.through.as_ref().unwrap_or(&segment.plain);
                self.sync(segment, || method.sync_write(&*handle.file, self.blocks_of(bytes)))?;
            }
            Step::SyncFile => self.sync(segment, || method.sync_all(&*segment.plain.file))?,
            Step::ForceSync => segments.sync(&segment.plain, SyncKind::Data)?,
        }
        self.progress.counters.syncs.add(1);
        Ok(())
    }

    fn write(
        &self,
        segment: &mut Segment,
        (bytes, is_sole): (&Range<Lsn>, bool),
        blocks: [&[u8]; 3],
    ) -> Result<()> {
        let place = self.blocks_of(bytes);
        let handle = segment.through.as_mut().filter(|_| is_sole).unwrap_or(&mut segment.plain);
        let clock = &self.progress.host.scheduler;
        let began = (!self.segments.is_past_direct_writes(bytes.end)).then(|| clock.now());
        let written = self.segments.write_at(handle, blocks, place.start);
        written.map_err(|error| error.at(bytes.start))?;
        let is_slow = began.is_some_and(|began| clock.now() - began >= SLOW_ROUND);
        let streak = if is_slow { self.slow_writes.load(Relaxed) + 1 } else { 0 };
        self.slow_writes.store(streak.min(SLOW_WRITES), Relaxed);

        let (counters, page) = (&self.progress.counters, self.segments.layout.page_size);
        counters.writes.add(1);
        counters.bytes_written.add(place.end - place.start);
        counters
            .pages_written
            .add(bytes.end.align_up(page).since(bytes.start.align_down(page)) / page);
        Ok(())
    }

    /// Where in their file the blocks lie that `bytes` touch.
    fn blocks_of(&self, bytes: &Range<Lsn>) -> Range<u64> {
        let Segments { layout, block, .. } = *self.segments;
        let from = bytes.start.align_down(block);
        layout.file_offset(from)..layout.file_offset(from) + bytes.end.align_up(block).since(from)
    }

    fn sync(&self, segment: &Segment, call: impl FnOnce() -> io::Result<()>) -> Result<()> {
        let synced = self.segments.dir.watched(DiskCall::SyncSegment, call);
        if synced.is_ok() {
            return Ok(());
        }
        let path = self.segments.path(segment.plain.number);
        let action = format!("sync a segment with {}", self.method.name());
        synced.context(&action, &path).map_err(|error| error.at(self.progress.durable()))
    }
}
