//! The writer's files, opened a segment ahead.
//!
//! Once an append is accepted, failing to write it stops the log. So a file that cannot be opened,
//! say for want of descriptors, must show before that: appends are not admitted into its segment.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use parking_lot::Mutex;

use super::Log;
use crate::error::Result;
use crate::format::segment::SegmentNo;
use crate::lsn::Lsn;
use crate::runtime::Event;
use crate::store::{Handle, Shortage};
use crate::vfs::{OpenMode, is_out_of_descriptors};

/// How long the writer waits for a file, when appends got more than a segment ahead of it.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_millis(5);

fn may_pass(error: &io::Error) -> bool {
    is_out_of_descriptors(error) || error.kind() == io::ErrorKind::PermissionDenied
}

/// A segment, open for the writer.
pub struct Segment {
    pub plain: Handle,
    /// For a method that syncs by writing. Writes that only free ring space never use it.
    pub through: Option<Handle>,
}

pub struct Files {
    /// Held across opening a file.
    ahead: Mutex<Ahead>,
}

struct Ahead {
    /// The writer's segment, or the one that it will start in.
    current: SegmentNo,
    /// Those that end just before `unopened`.
    ready: VecDeque<Segment>,
    unopened: SegmentNo,
    /// The end of the segments that the keeper has made.
    usable_end: Lsn,
}

impl Files {
    pub fn new(first: SegmentNo) -> Files {
        let ahead = Ahead {
            current: first,
            ready: VecDeque::new(),
            unopened: first,
            usable_end: Lsn::ZERO,
        };
        Files { ahead: Mutex::new(ahead) }
    }

    #[cfg_attr(not(feature = "sim"), allow(dead_code, reason = "only a simulation asks"))]
    pub fn is_opening(&self) -> bool {
        self.ahead.is_locked()
    }

    pub fn close(&self) {
        self.ahead.lock().ready.clear();
    }
}

impl Log {
    /// Opens what the writer needs next, and admits appends as far as there are files for them.
    /// The keeper passes how far its segments reach.
    pub(super) fn open_ahead(&self, usable_end: Option<Lsn>) -> Option<Shortage> {
        let mut ahead = self.files.ahead.lock();
        ahead.usable_end = usable_end.unwrap_or(ahead.usable_end);
        while ahead.unopened <= ahead.current.next() {
            let start = self.segments.layout.start_of(ahead.unopened);
            if start >= ahead.usable_end {
                break;
            }
            match self.open_segment(ahead.unopened) {
                Ok(segment) => ahead.ready.push_back(segment),
                Err(error) => {
                    self.prepared.set(start);
                    return Some((error, start));
                }
            }
            ahead.unopened = ahead.unopened.next();
        }
        self.prepared.set(ahead.usable_end);
        None
    }

    /// Gives the writer its next segment.
    pub(super) fn enter_segment(&self, number: SegmentNo) -> Result<Segment> {
        let scheduler = &self.watch.scheduler;
        let deadline = scheduler.now() + PATIENCE;
        let segment = loop {
            match self.take_segment(number) {
                Err(error)
                    if error.io_error().is_some_and(may_pass) && scheduler.now() < deadline =>
                {
                    let (nothing, time) = (Event::default(), scheduler.now() + RETRY_INTERVAL);
                    scheduler.wait(&nothing, nothing.ticket(), Some(time));
                }
                segment => break segment?,
            }
        };
        let file = self.segments.dir.is_held().then(|| segment.plain.file.identify().ok());
        if let Some(file) = file.flatten() {
            self.custody.note_segment(number, file.id);
            self.check_segment_in_use()?;
        }
        // An append that meets the shortage asks the keeper, and is told.
        let _ = self.open_ahead(None);
        Ok(segment)
    }

    fn take_segment(&self, number: SegmentNo) -> Result<Segment> {
        let mut ahead = self.files.ahead.lock();
        let segment = ahead.ready.pop_front().map_or_else(|| self.open_segment(number), Ok)?;
        assert_eq!(segment.plain.number, number, "the writer takes the segments in order");
        (ahead.current, ahead.unopened) = (number, ahead.unopened.max(number.next()));
        Ok(segment)
    }

    fn open_segment(&self, number: SegmentNo) -> Result<Segment> {
        let open = |write_through| {
            self.segments.open(number, OpenMode { write_through, ..OpenMode::WRITE })
        };
        let through = self.method.write_through().map(|flag| open(Some(flag))).transpose()?;
        Ok(Segment { plain: open(None)?, through })
    }
}
