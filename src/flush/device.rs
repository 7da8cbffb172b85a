//! The open segment, and the system calls of a round. It does what it is told, and decides nothing.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::planner::Step;
use crate::custody::Custody;
use crate::error::{Context, Result};
use crate::format::segment::SegmentNo;
use crate::lsn::Lsn;
use crate::progress::Progress;
use crate::ring::Drain;
use crate::space::{Files, Segment};
use crate::store::Segments;
use crate::sync::SyncMethod;
use crate::vfs::{AlignedBuf, SyncKind};

pub struct Device {
    progress: Arc<Progress>,
    segments: Arc<Segments>,
    files: Arc<Files>,
    custody: Arc<Custody>,
    method: Arc<dyn SyncMethod>,
    segment: Option<Segment>,
    /// The unfinished last block goes out from here, so memory that the kernel reads never changes.
    last_block: AlignedBuf,
}

impl Device {
    pub fn new(
        progress: &Arc<Progress>,
        (segments, files): (&Arc<Segments>, &Arc<Files>),
        custody: &Arc<Custody>,
        method: &Arc<dyn SyncMethod>,
    ) -> Result<Device> {
        Ok(Device {
            progress: progress.clone(),
            segments: segments.clone(),
            files: files.clone(),
            custody: custody.clone(),
            method: method.clone(),
            segment: None,
            last_block: AlignedBuf::new(segments.block as usize, segments.block)?,
        })
    }

    /// Takes one step, with the bytes in `drain`.
    pub fn run(&mut self, step: &Step, drain: &Drain) -> Result<()> {
        match step {
            Step::Enter(number) => return self.enter(*number),
            Step::Write { bytes, is_sole } => return self.write(drain, bytes, *is_sole),
            Step::SyncWrite(bytes) => {
                let segment = self.segment();
                let handle = segment.through.as_ref().unwrap_or(&segment.plain);
                self.blame_method(self.method.sync_write(&*handle.file, self.blocks_of(bytes)))?;
            }
            Step::SyncFile => {
                self.blame_method(self.method.sync_all(&*self.segment().plain.file))?
            }
            Step::ForceSync => self.segments.sync(&self.segment().plain, SyncKind::Data)?,
        }
        self.progress.counters.syncs.add(1);
        Ok(())
    }

    pub fn close(&mut self) {
        self.segment = None;
        self.files.close();
    }

    fn segment(&self) -> &Segment {
        self.segment.as_ref().expect("entered")
    }

    fn enter(&mut self, number: SegmentNo) -> Result<()> {
        self.custody.check_segment_in_use()?;
        // Closed first, so that its descriptor is free for the next.
        self.segment = None;
        self.custody.note_segment(&self.segment.insert(self.files.enter(number)?).plain)
    }

    fn write(&mut self, drain: &Drain, bytes: &Range<Lsn>, is_sole: bool) -> Result<()> {
        let (block, blocks) = (self.segments.block, self.blocks_of(bytes));
        let whole = bytes.end.align_down(block);
        let [before_wrap, after_wrap] = drain.bytes(bytes.start.align_down(block), whole);
        let [partial, _] = drain.bytes(whole, bytes.end);
        self.last_block[..partial.len()].copy_from_slice(partial);
        self.last_block[partial.len()..].fill(0);
        let last = if partial.is_empty() { partial } else { &self.last_block };

        let segment = self.segment.as_mut().expect("entered");
        let handle = segment.through.as_mut().filter(|_| is_sole).unwrap_or(&mut segment.plain);
        let written = self.segments.write_at(handle, [before_wrap, after_wrap, last], blocks.start);
        written.map_err(|error| error.at(bytes.start))?;

        let (counters, page) = (&self.progress.counters, self.segments.layout.page_size);
        counters.writes.add(1);
        counters.bytes_written.add(blocks.end - blocks.start);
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

    fn blame_method(&self, synced: io::Result<()>) -> Result<()> {
        if synced.is_ok() {
            return Ok(());
        }
        let path = self.segments.path(self.segment().plain.number);
        let action = format!("sync a segment with {}", self.method.name());
        synced.context(&action, &path).map_err(|error| error.at(self.progress.durable()))
    }
}
