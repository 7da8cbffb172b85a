//! Makes the next segments, from spares where there are any.
//!
//! A segment is at full size, has its header, and is durable in content and name before anyone is
//! told of it.

use std::collections::VecDeque;
use std::sync::Arc;

use super::demand::Shortage;
use super::spares::Spares;
use crate::error::{Error, ErrorKind, Result};
use crate::format::CHECKSUMMED_SIZE;
use crate::format::control::Control;
use crate::format::features::Features;
use crate::format::segment::{SegmentHeader, SegmentNo};
use crate::lsn::Lsn;
use crate::stats::Counters;
use crate::store::{Handle, Listing, Segments, Source};
use crate::vfs::{AlignedBuf, OpenMode, SyncKind, is_out_of_descriptors};

/// How many zeros go into one write, and into a small one. No block is larger than that.
const ZERO_PIECE: u64 = 256 << 10;
const SMALL_PIECE: u64 = 64 << 10;

/// How a new file gets its space.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fill {
    /// Zeros are written to the whole file, so that no later sync has to commit the file system's
    /// journal.
    Zeros,
    /// The space is only reserved. Where flushes are large, zeros would double the bytes written.
    Allocate,
}

/// Called before each write of zeros. It may rest, and tells whether to keep that write small.
pub type GiveWay<'a> = &'a mut dyn FnMut() -> bool;

pub struct Supply {
    segments: Arc<Segments>,
    source: Arc<Source>,
    counters: Arc<Counters>,
    spares: Arc<Spares>,
    /// Files from here up are in use.
    in_use: SegmentNo,
    highest: SegmentNo,
    /// The highest segment whose name has been made durable by a sync of the directory.
    named: SegmentNo,
    /// Segments from before this open that will be written, and may have holes or shared blocks.
    inherited: VecDeque<SegmentNo>,
    max_files: u64,
    /// What goes into each new header.
    features: Features,
}

/// How far [`Supply::prepare`] got.
pub struct Prepared {
    pub highest: SegmentNo,
    pub shortage: Option<Shortage>,
}

impl Supply {
    /// Takes stock, once `control` is durable. Removes what a crash left half prepared.
    pub fn new(
        source: &Arc<Source>,
        spares: Arc<Spares>,
        counters: Arc<Counters>,
        (control, listing): (&Control, &Listing),
        max_files: u64,
    ) -> Result<Supply> {
        let segments = source.files.clone();
        let past_end = listing.segments.range(control.layout.segment_of(control.mark)..);
        spares.erase_past(control.mark, past_end.copied())?;
        for leftover in listing.segments.range(control.highest.next()..) {
            segments.dir.remove(&leftover.file_name())?;
        }
        let (in_use, highest) = (control.oldest(), control.highest);
        spares.add(listing.segments.range(..in_use).copied(), in_use);
        let inherited = control.layout.segment_of(control.mark).through(highest).collect();
        let (named, features) = (highest, control.features.for_segment());
        Ok(Supply {
            segments,
            source: source.clone(),
            counters,
            spares,
            in_use,
            highest,
            named,
            inherited,
            max_files,
            features,
        })
    }

    /// How far the log can be written without needing more disk space.
    pub fn usable_end(&self) -> Lsn {
        self.segments.layout.start_of(self.inherited.front().copied().unwrap_or(self.named.next()))
    }

    /// Turns the segments below `oldest`, which the control file has let go of, into spares. Tells
    /// whether there were any.
    pub fn retire_below(&mut self, oldest: SegmentNo) -> bool {
        let in_use = self.in_use.max(oldest);
        self.spares.add(self.in_use.through(oldest).filter(|&number| number < oldest), in_use);
        std::mem::replace(&mut self.in_use, in_use) < in_use
    }

    /// Tells the spares how many of them may stay.
    pub fn limit_spares(&self, are_wanted: bool) {
        self.spares.limit_to(if are_wanted { self.room() } else { 0 });
    }

    pub fn has_spares(&self) -> bool {
        self.spares.count().0 > 0
    }

    /// The highest segment that `max_size` allows.
    pub fn highest_allowed(&self) -> SegmentNo {
        self.in_use.plus(self.max_files - 1)
    }

    /// Deletes the segments past `highest`, which the control file has let go of. One that stays harms
    /// nothing: it is prepared again from the start, or deleted by the next open.
    pub fn give_back_past(&mut self, highest: SegmentNo) {
        // Their names will be given to new files.
        self.source.close_files();
        for number in highest.next().through(self.highest).rev() {
            let _ = self.segments.dir.remove(&number.file_name());
        }
        self.inherited.retain(|&number| number <= highest);
        (self.highest, self.named) = (highest, highest);
    }

    /// How many files `max_size` allows beside those in use.
    fn room(&self) -> u64 {
        self.max_files.saturating_sub(self.highest.next().since(self.in_use))
    }

    /// Prepares segments up to `wanted`. If it runs short, it gives back those past `keep`, so that
    /// one refused append does not leave the disk full. An error must poison the log.
    pub fn prepare(
        &mut self,
        wanted: SegmentNo,
        keep: SegmentNo,
        fill: Fill,
        give_way: GiveWay<'_>,
    ) -> Result<Prepared> {
        let (before, layout) = (self.highest, self.segments.layout);
        let mut shortage = self.own_inherited()?.map(|error| (error, self.usable_end()));
        while self.highest < wanted && shortage.is_none() {
            let number = self.highest.next();
            // Failing to get a file, say for want of descriptors, is a shortage just as a full disk
            // is, and does not poison the log.
            let error = match self.obtain(number) {
                Err(error) => error,
                Ok((handle, recycled)) => {
                    match self.complete(handle, recycled, (fill, &mut *give_way)) {
                        Ok(()) => {
                            self.highest = number;
                            continue;
                        }
                        Err(error) if error.kind() == ErrorKind::Full => error,
                        Err(error) => return Err(error),
                    }
                }
            };
            // The removal may fail for the same reason as the preparation did. That is harmless,
            // since the next attempt prepares the file from the start.
            let _ = self.segments.dir.remove(&number.file_name());
            shortage = Some((error, layout.end_of(self.highest)));
        }
        self.spares.check()?;
        if shortage.is_some() {
            let keep = keep.max(before);
            for number in keep.next().through(self.highest).rev() {
                self.segments.dir.remove(&number.file_name())?;
            }
            self.highest = self.highest.min(keep);
        }
        if self.highest > self.named {
            match self.segments.dir.sync() {
                Ok(()) => self.named = self.highest,
                // The directory could not be opened, so no sync has failed, and a retry is safe.
                Err(error) if error.io_error().is_some_and(is_out_of_descriptors) => {
                    shortage = Some((error, self.usable_end()));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(Prepared { highest: self.named, shortage })
    }

    /// Gives each inherited segment blocks of its own. Returns the error as a value if the cause
    /// may pass: the disk is full, or a file cannot be opened.
    fn own_inherited(&mut self) -> Result<Option<Error>> {
        while let Some(&number) = self.inherited.front() {
            match self.segments.open(number, OpenMode::WRITE).map(|file| self.own_blocks(&file)) {
                Ok(Ok(())) => self.inherited.pop_front(),
                Ok(Err(error)) if error.kind() != ErrorKind::Full => return Err(error),
                Ok(Err(error)) | Err(error) => return Ok(Some(error)),
            };
        }
        Ok(None)
    }

    /// Gives the file blocks of its own, deleting spares to make room if the disk is full.
    fn own_blocks(&mut self, handle: &Handle) -> Result<()> {
        loop {
            let error = match self.segments.own_blocks(handle) {
                Err(error) if error.kind() == ErrorKind::Full => error,
                owned => return owned,
            };
            let Ok(Some(spare)) = self.spares.take() else { return Err(error) };
            if self.segments.dir.remove(&spare.file_name()).is_err() {
                self.spares.put_back(spare);
                return Err(error);
            }
        }
    }

    /// Opens a file under the name of `number`, and tells whether it was a spare.
    fn obtain(&mut self, number: SegmentNo) -> Result<(Handle, bool)> {
        let segments = &*self.segments;
        if !segments.layout.can_hold(number) {
            let message = "the log has used up its LSNs; copy its records into a new one";
            return Err(Error::new(ErrorKind::Full, message).in_file(&segments.dir.path));
        }
        while let Some(spare) = self.spares.take()? {
            if self.recycle(spare, number).inspect_err(|_| self.spares.put_back(spare))? {
                return Ok((segments.open(number, OpenMode::WRITE)?, true));
            }
        }
        if self.room() == 0 {
            let message = "the log has reached `max_size`; checkpoint it to make room";
            return Err(Error::new(ErrorKind::Full, message).in_file(&segments.dir.path));
        }
        Ok((segments.open(number, OpenMode::CREATE)?, false))
    }

    /// Renames a spare to `number`, and tells whether it did. A spare that somebody has removed,
    /// resized, linked or opened to more readers, or that is still being read, is deleted instead. That is
    /// no damage, since the log needs nothing in it.
    fn recycle(&self, spare: SegmentNo, number: SegmentNo) -> Result<bool> {
        let Segments { dir, layout, .. } = &*self.segments;
        let is_whole = match self.segments.open(spare, OpenMode::READ) {
            Ok(handle) => handle.file.size().is_ok_and(|size| size == layout.file_size()),
            Err(error) if error.kind() == ErrorKind::Damaged => false,
            Err(error) => return Err(error),
        };
        if is_whole
            && !self.source.is_being_cached(spare)
            && !dir.is_unfit_for_reuse(&spare.file_name())
        {
            return dir.rename(&spare.file_name(), &number.file_name()).map(|()| true);
        }
        dir.remove(&spare.file_name()).map(|()| false)
    }

    fn complete(
        &mut self,
        mut handle: Handle,
        recycled: bool,
        fill: (Fill, GiveWay<'_>),
    ) -> Result<()> {
        if recycled {
            self.own_blocks(&handle)?;
        } else {
            grow(&self.segments, &mut handle, fill)?;
        }
        write_header(&self.segments, &mut handle, self.features.clone())?;
        let Counters { segments_created, segments_recycled, .. } = &*self.counters;
        (if recycled { segments_recycled } else { segments_created }).add(1);
        Ok(())
    }
}

/// Brings a new file to its full size.
fn grow(
    segments: &Segments,
    handle: &mut Handle,
    (fill, give_way): (Fill, GiveWay<'_>),
) -> Result<()> {
    let size = segments.layout.file_size();
    match segments.allocate(handle) {
        Ok(()) if fill == Fill::Allocate => return Ok(()),
        Err(error) if error.kind() != ErrorKind::Unsupported => return Err(error),
        _ => {}
    }
    let (zeros, mut offset) = (AlignedBuf::new(ZERO_PIECE.min(size) as usize, segments.block)?, 0);
    while offset < size {
        let len = (if give_way() { SMALL_PIECE } else { ZERO_PIECE }).min(size - offset);
        segments.write_at(handle, [&zeros[..len as usize]], offset)?;
        offset += len;
    }
    Ok(())
}

/// Writes the header page and makes the whole file durable.
fn write_header(segments: &Segments, handle: &mut Handle, features: Features) -> Result<()> {
    let header =
        SegmentHeader { layout: segments.layout, number: handle.number, stamp: None, features };
    let mut page = AlignedBuf::new(segments.layout.page_size as usize, segments.block)?;
    page[..CHECKSUMMED_SIZE].copy_from_slice(&header.encode());
    segments.write_at(handle, [&page], 0)?;
    segments.sync(handle, SyncKind::Full)
}
