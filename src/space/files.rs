//! The writer's files, opened a segment ahead.
//!
//! Once an append is accepted, failing to write it stops the log. So a file that cannot be opened,
//! say for want of descriptors, must show before that: appends are not admitted into its segment.

use std::collections::BTreeMap;
use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::demand::Shortage;
use crate::error::Result;
use crate::format::segment::SegmentNo;
use crate::lsn::Lsn;
use crate::progress::Progress;
use crate::runtime::{Event, Scheduler};
use crate::store::{Handle, Segments};
use crate::vfs::{OpenMode, WriteThrough, is_out_of_descriptors};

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
    scheduler: Arc<dyn Scheduler>,
    segments: Arc<Segments>,
    write_through: Option<WriteThrough>,
    ahead: Mutex<Ahead>,
    keeper_bell: Arc<Event>,
}

struct Ahead {
    /// Those that the writer has yet to enter, as far as they should be open by now.
    wanted: RangeInclusive<SegmentNo>,
    ready: BTreeMap<SegmentNo, Segment>,
}

impl Ahead {
    fn first_lacking(&self) -> Option<SegmentNo> {
        let mut wanted = self.wanted.start().through(*self.wanted.end());
        wanted.find(|number| !self.ready.contains_key(number))
    }
}

impl Files {
    pub fn new(
        progress: &Progress,
        segments: &Arc<Segments>,
        write_through: Option<WriteThrough>,
        keeper_bell: &Arc<Event>,
    ) -> Files {
        let first = segments.layout.segment_of(progress.written());
        Files {
            scheduler: progress.host.scheduler.clone(),
            segments: segments.clone(),
            write_through,
            ahead: Mutex::new(Ahead { wanted: first..=first.next(), ready: BTreeMap::new() }),
            keeper_bell: keeper_bell.clone(),
        }
    }

    /// Opens what the writer needs next, of the segments that lie below `usable_end`.
    pub fn open_ahead(&self, usable_end: Lsn) -> Option<Shortage> {
        loop {
            let number = self.ahead.lock().first_lacking()?;
            let start =
                Some(self.segments.layout.start_of(number)).filter(|&at| at < usable_end)?;
            let opened = self.open(number, true);
            let mut ahead = self.ahead.lock();
            // The writer may have got there first, and opened the file by itself.
            if ahead.wanted.contains(&number) {
                match opened {
                    Ok(segment) => ahead.ready.insert(number, segment),
                    Err(error) => return Some((error, start)),
                };
            }
        }
    }

    /// Gives the writer its next segment.
    pub fn enter(&self, number: SegmentNo) -> Result<Segment> {
        let deadline = self.scheduler.now() + PATIENCE;
        let segment = loop {
            let ready = self.ahead.lock().ready.remove(&number);
            let (opened, now) =
                (ready.map_or_else(|| self.open(number, true), Ok), self.scheduler.now());
            match opened {
                Err(error) if error.io_error().is_some_and(may_pass) && now < deadline => {
                    self.scheduler.sleep_until(now + RETRY_INTERVAL);
                }
                opened => break opened?,
            }
        };
        let mut ahead = self.ahead.lock();
        ahead.wanted = number.next()..=number.next();
        let opened_twice = ahead.ready.remove(&number);
        drop((ahead, opened_twice));
        self.keeper_bell.notify();
        Ok(segment)
    }

    /// Closes the files past `highest`, which are about to be deleted.
    pub fn close_past(&self, highest: SegmentNo) {
        let past = self.ahead.lock().ready.split_off(&highest.next());
        drop(past);
    }

    pub fn close(&self) {
        let ready = std::mem::take(&mut self.ahead.lock().ready);
        drop(ready);
    }

    /// Opens a segment anew: `direct` if that works, or else through the page cache.
    pub fn open(&self, number: SegmentNo, direct: bool) -> Result<Segment> {
        let open = |write_through| {
            self.segments.open_as(number, OpenMode { write_through, direct, ..OpenMode::WRITE })
        };
        let through = self.write_through.map(|flag| open(Some(flag))).transpose()?;
        Ok(Segment { plain: open(None)?, through })
    }
}
