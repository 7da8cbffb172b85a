//! The open segment, and the channels to it. It does what it is told, and decides nothing.

use std::io;
use std::sync::Arc;

use super::calls::Calls;
use super::channel::{Channel, Idle};
use super::planner::Step;
use crate::custody::Custody;
use crate::error::Result;
use crate::format::segment::SegmentNo;
use crate::progress::Progress;
use crate::ring::Drain;
use crate::space::{Files, Segment};
use crate::store::{Handle, Segments};
use crate::sync::SyncMethod;
use crate::vfs::AlignedBuf;

pub struct Device {
    pub calls: Arc<Calls>,
    files: Arc<Files>,
    custody: Arc<Custody>,
    segment: Option<Segment>,
    pub channels: Idle,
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
        segments.end_direct_writes(progress.written().align_down(segments.layout.segment_size));
        Ok(Device {
            calls: Arc::new(Calls::new(progress, segments, method)),
            files: files.clone(),
            custody: custody.clone(),
            segment: None,
            channels: Idle::default(),
            last_block: AlignedBuf::new(segments.block as usize, segments.block)?,
        })
    }

    /// Takes one step, with the bytes in `drain`.
    pub fn run(&mut self, step: &Step, drain: &Drain) -> Result<()> {
        let blocks = match step {
            Step::Enter(number) => return self.enter(*number),
            Step::Write { bytes, .. } => {
                let block = self.calls.segments.block;
                let whole = bytes.end.align_down(block);
                let [before_wrap, after_wrap] = drain.bytes(bytes.start.align_down(block), whole);
                let [partial, _] = drain.bytes(whole, bytes.end);
                self.last_block[..partial.len()].copy_from_slice(partial);
                self.last_block[partial.len()..].fill(0);
                let last = if partial.is_empty() { partial } else { &self.last_block };
                [before_wrap, after_wrap, last]
            }
            _ => [&[][..]; 3],
        };
        self.calls.run(self.segment.as_mut().expect("entered"), step, blocks)
    }

    /// Whether a segment is open, and for direct writes.
    fn is_direct(&self) -> bool {
        self.segment.as_ref().is_some_and(|segment| segment.plain.is_direct())
    }

    /// Writes the rest of the open segment through the page cache, and opens a channel for its syncs
    /// if they may run beside writes. No round may be in flight. If the file cannot be opened again, nothing changes.
    pub fn use_cache(&mut self) {
        let Some(segment) = self.open_again(false) else { return };
        let segments = &self.calls.segments;
        segments.end_direct_writes(segments.layout.end_of(segment.plain.number));
        self.segment = Some(segment);
        self.keep_channels(0);
        self.open_channels(self.calls.segments.syncs_beside_writes.into());
    }

    /// Opens channels until there are `count`, or one fails. No round may be in flight, and no
    /// buffered write may be waiting for a sync.
    pub fn open_channels(&mut self, count: usize) {
        let open = self.channels.lock().len();
        let open_one = |_| Some(Channel::new(&self.calls, self.open_again(self.is_direct())?));
        let opened = Vec::from_iter((open..count).map_while(open_one));
        self.channels.lock().extend(opened);
    }

    pub fn close(&mut self) {
        self.leave();
        self.files.close();
    }

    /// New handles to the open segment, provided that its name still leads to the same file. A
    /// file system that cannot tell goes by names, here as everywhere.
    fn open_again(&self, direct: bool) -> Option<Segment> {
        let open = &self.segment.as_ref()?.plain;
        let again = self.files.open(open.number, direct).ok()?;
        let is_same = |handle: &Handle| match (handle.file.identify(), open.file.identify()) {
            (Ok(new), Ok(old)) => new.id == old.id,
            (Err(error), _) | (_, Err(error)) => error.kind() == io::ErrorKind::Unsupported,
        };
        (is_same(&again.plain) && again.through.iter().all(is_same)).then_some(again)
    }

    fn enter(&mut self, number: SegmentNo) -> Result<()> {
        self.custody.check_segment_in_use()?;
        // Closed first, so that its descriptor is free for the next.
        self.leave();
        self.calls.segments.end_direct_writes(self.calls.segments.layout.start_of(number));
        self.custody.note_segment(&self.segment.insert(self.files.enter(number)?).plain)
    }

    fn leave(&mut self) {
        self.segment = None;
        self.keep_channels(0);
    }

    /// Closes the idle channels beyond `count`.
    pub fn keep_channels(&mut self, count: usize) {
        let mut channels = self.channels.lock();
        let first_excess = count.min(channels.len());
        let excess = channels.split_off(first_excess);
        drop((channels, excess));
    }
}
