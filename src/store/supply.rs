//! Makes the next segments, from spares where there are any.
//!
//! A segment is at full size, has its header, and is durable in content and name before anyone is
//! told of it. A spare is a file below the retained range, and is never read.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{Handle, Listing, Segments};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::format::SEALED_SIZE;
use crate::format::control::Control;
use crate::format::segment::{Layout, SegmentHeader, SegmentNo};
use crate::stats::Counters;
use crate::vfs::{AlignedBuf, OpenMode, SyncKind};

/// Zeros go out in pieces this small so that a commit never queues behind much.
const ZERO_PIECE: u64 = 256 << 10;

/// How a new file gets its space.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fill {
    /// Written once, so that no later sync has to commit the file system's journal.
    Zeros,
    /// Only reserved: under bulk load zeros would double the bytes written.
    Allocate,
}

pub struct Supply {
    segments: Arc<Segments>,
    counters: Arc<Counters>,
    spares: VecDeque<SegmentNo>,
    /// Files from here up are in use.
    in_use: SegmentNo,
    highest: SegmentNo,
    max_files: u64,
}

/// How far [`Supply::prepare`] got.
pub struct Prepared {
    pub highest: SegmentNo,
    /// Why it stopped short, and the last segment that there was room for.
    pub shortage: Option<(Error, SegmentNo)>,
}

impl Supply {
    /// The most segments to prepare ahead of need, and also the most spares to keep.
    pub fn reserve(layout: &Layout) -> u64 {
        ((128 << 20) / layout.segment_size).clamp(1, 8)
    }

    /// Takes stock, once `control` is durable. Removes what a crash left half prepared.
    pub fn new(
        segments: Arc<Segments>,
        counters: Arc<Counters>,
        control: &Control,
        listing: &Listing,
        max_files: u64,
    ) -> Result<Supply> {
        for leftover in listing.segments.range(control.highest.next()..) {
            segments.dir.remove(&leftover.file_name())?;
        }
        let (in_use, highest) = (control.oldest(), control.highest);
        let spares = listing.segments.range(..in_use).copied().collect();
        Ok(Supply { segments, counters, spares, in_use, highest, max_files })
    }

    /// Turns the segments below `oldest`, which the control file has let go of, into spares.
    pub fn retire_below(&mut self, oldest: SegmentNo) {
        self.spares.extend(self.in_use.through(oldest).filter(|&number| number < oldest));
        self.in_use = self.in_use.max(oldest);
    }

    /// A file that cannot be removed harms nothing, and stays a spare.
    pub fn remove_excess_spares(&mut self) {
        let allowed = Supply::reserve(&self.segments.layout);
        while self.spares.len() as u64 > allowed || self.files() > self.max_files {
            let remove = |spare: &SegmentNo| self.segments.dir.remove(&spare.file_name()).is_ok();
            if !self.spares.front().is_some_and(remove) {
                return;
            }
            self.spares.pop_front();
        }
    }

    fn files(&self) -> u64 {
        self.highest.next().since(self.in_use) + self.spares.len() as u64
    }

    /// Prepares segments up to `wanted`. If it runs short, it gives back those past `keep`, so that
    /// one refused append does not leave the disk full. An error must poison the log.
    pub fn prepare(&mut self, wanted: SegmentNo, keep: SegmentNo, fill: Fill) -> Result<Prepared> {
        let before = self.highest;
        let mut shortage = None;
        while self.highest < wanted && shortage.is_none() {
            let number = self.highest.next();
            // A file that cannot be had, say for want of descriptors, harms nothing either.
            let error = match self.obtain(number) {
                Err(error) => error,
                Ok((handle, recycled)) => match self.complete(handle, recycled, fill) {
                    Ok(()) => {
                        self.highest = number;
                        continue;
                    }
                    Err(error) if error.kind() == ErrorKind::Full => error,
                    Err(error) => return Err(error),
                },
            };
            self.segments.dir.remove(&number.file_name())?;
            shortage = Some((error, self.highest));
        }
        if shortage.is_some() {
            let keep = keep.max(before);
            for number in keep.next().through(self.highest).rev() {
                self.segments.dir.remove(&number.file_name())?;
            }
            self.highest = self.highest.min(keep);
        }
        if self.highest > before {
            self.segments.dir.sync()?;
        }
        Ok(Prepared { highest: self.highest, shortage })
    }

    /// Opens a file under the name of `number`, and tells whether it was a spare.
    fn obtain(&mut self, number: SegmentNo) -> Result<(Handle, bool)> {
        let segments = &*self.segments;
        if !segments.layout.can_hold(number) {
            let message = "the log has used up its LSNs; copy its records into a new one";
            return Err(Error::new(ErrorKind::Full, message).in_file(&segments.dir.path));
        }
        while let Some(&spare) = self.spares.front() {
            // A spare is never judged: one that somebody removed or cut short is just not used.
            let is_whole = match segments.open(spare, OpenMode::READ) {
                Ok(handle) => {
                    handle.file.size().is_ok_and(|size| size == segments.layout.file_size())
                }
                Err(error) if error.kind() == ErrorKind::Damaged => false,
                Err(error) => return Err(error),
            };
            if is_whole {
                segments.dir.rename(&spare.file_name(), &number.file_name())?;
                self.spares.pop_front();
                return Ok((segments.open(number, OpenMode::WRITE)?, true));
            }
            segments.dir.remove(&spare.file_name())?;
            self.spares.pop_front();
        }
        if self.files() >= self.max_files {
            let message = "the log has reached `max_size`; checkpoint it to make room";
            return Err(Error::new(ErrorKind::Full, message).in_file(&segments.dir.path));
        }
        Ok((segments.open(number, OpenMode::CREATE)?, false))
    }

    fn complete(&self, mut handle: Handle, recycled: bool, fill: Fill) -> Result<()> {
        if !recycled {
            grow(&self.segments, &mut handle, fill)?;
        }
        seal(&self.segments, &mut handle)?;
        let Counters { segments_created, segments_recycled, .. } = &*self.counters;
        (if recycled { segments_recycled } else { segments_created }).add(1);
        Ok(())
    }
}

/// Brings a new file to its full size.
fn grow(segments: &Segments, handle: &mut Handle, fill: Fill) -> Result<()> {
    let size = segments.layout.file_size();
    match handle.file.allocate(size).context("allocate a segment", &segments.path(handle.number)) {
        Ok(()) if fill == Fill::Allocate => return Ok(()),
        Err(error) if error.kind() != ErrorKind::Unsupported => return Err(error),
        _ => {}
    }
    let zeros = AlignedBuf::new(ZERO_PIECE.min(size) as usize, segments.block)?;
    (0..size).step_by(zeros.len()).try_for_each(|offset| {
        segments.write_at(handle, [&zeros[..ZERO_PIECE.min(size - offset) as usize]], offset)
    })
}

/// Writes the header page and makes the whole file durable.
fn seal(segments: &Segments, handle: &mut Handle) -> Result<()> {
    let header = SegmentHeader { layout: segments.layout, number: handle.number, stamp: None };
    let mut page = AlignedBuf::new(segments.layout.page_size as usize, segments.block)?;
    page[..SEALED_SIZE].copy_from_slice(&header.encode());
    segments.write_at(handle, [&page], 0)?;
    segments.sync(handle, SyncKind::Full)
}
