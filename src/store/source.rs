//! The log's bytes at an LSN. Every reader gets them here, whatever it reads for.
//!
//! A file's size and header are checked before any of its bytes are used, except in a salvage.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::segments::{DirectIo, Handle, Segments};
use super::unreadable;
use crate::error::{Context, Error, ErrorKind, Result};
use crate::format::CHECKSUMMED_SIZE;
use crate::format::features::{Features, Required};
use crate::format::segment::{Layout, SegmentHeader, SegmentNo};
use crate::lsn::Lsn;
use crate::vfs::{AlignedBuf, Blocks, Dir, File, OpenMode, transfer};

/// How many files stay open for direct reads, and how many for buffered ones.
const OPEN_DIRECT: usize = 8;
const OPEN_BUFFERED: usize = 32;
const SWEEP_PIECE: u64 = 1 << 20;

pub struct Source {
    pub files: Arc<Segments>,
    purpose: Purpose,
    /// The unreadable blocks that salvaging has met, by file and offset.
    unreadable: Mutex<BTreeSet<(SegmentNo, u64)>>,
    cache: Mutex<Cache>,
    overlay: Option<Overlay>,
    pub mender: OnceLock<Arc<dyn Mender>>,
}

/// Who has another copy of an open log.
pub trait Mender: Send + Sync {
    /// Sees that the record at `lsn` reads back sound, if a sound copy can be had.
    fn mend(self: Arc<Self>, lsn: Lsn);
}

/// Changes the whole blocks that have just been read from a position.
type Overlay = Box<dyn Fn(Lsn, &mut [u8]) -> Result<()> + Send + Sync>;

/// What the files are read for, which decides how a damaged file is treated.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// An unreadable block is an I/O error.
    Running,
    /// An unreadable block is damage.
    Checking,
    /// Reads ignore a file's header and size, and see zeros where nothing can be read.
    Salvage,
}

#[derive(Default)]
struct Cache {
    /// The most recently opened last.
    handles: VecDeque<Handle>,
    /// No file below this is kept open.
    oldest: Option<SegmentNo>,
    /// The buffered handles beside a direct writer, also those that only a reader still has.
    buffered: Vec<(SegmentNo, Weak<dyn File>)>,
}

impl Source {
    pub fn new(files: impl Into<Arc<Segments>>, purpose: Purpose) -> Arc<Source> {
        let (unreadable, cache, mender) = Default::default();
        Arc::new(Source { files: files.into(), purpose, unreadable, cache, overlay: None, mender })
    }

    /// The same files for a salvage, with `overlay` applied to all that [`read`](Self::read) gives.
    pub fn overlaid(&self, overlay: Overlay) -> Arc<Source> {
        let mut source = Source::new(self.files.clone(), Purpose::Salvage);
        Arc::get_mut(&mut source).expect("it is new").overlay = Some(overlay);
        source
    }

    /// For checking a log from outside, on the device that holds the file `sample`.
    pub fn to_check(dir: &Dir, layout: Layout, sample: &str) -> Result<Arc<Source>> {
        let files = Segments::new(dir, layout, DirectIo::Auto, dir.blocks(sample)?)?;
        Ok(Source::new(files, Purpose::Checking))
    }

    /// The same files, for the same purpose, read past the page cache.
    pub fn past_cache(&self, blocks: Blocks) -> Result<Arc<Source>> {
        let files = Segments::new(&self.files.dir, self.files.layout, DirectIo::Always, blocks)?;
        Ok(Source::new(files, self.purpose))
    }

    /// A file's header, having checked that it is whole and is this segment of this log.
    pub fn checked_header(&self, number: SegmentNo) -> Result<SegmentHeader> {
        Ok(self.check(self.files.open(number, OpenMode::READ)?)?.1)
    }

    /// The header for a copy of a segment, in a log that has `features`. It keeps its own if it can.
    pub fn header_for_copy(&self, number: SegmentNo, features: &Features) -> Result<SegmentHeader> {
        let own = (features.required != Required::NONE).then(|| self.checked_header(number));
        let features = match own {
            Some(Ok(own)) if features.required.contains(own.features.required) => own.features,
            Some(Err(error)) if error.kind() != ErrorKind::Damaged => return Err(error),
            _ => features.for_segment(),
        };
        Ok(SegmentHeader { layout: self.files.layout, number, stamp: None, features })
    }

    fn check(&self, mut handle: Handle) -> Result<(Handle, SegmentHeader)> {
        let number = handle.number;
        let size = self.files.size(&handle)?;
        if size != self.files.layout.file_size() {
            let problem =
                format!("a segment has {size} bytes, not {}", self.files.layout.file_size());
            return Err(self.files.locate_file(Error::damaged(problem), number));
        }
        let mut block = AlignedBuf::new(self.files.block as usize, self.files.block)?;
        self.read_at(&mut handle, &mut block, 0)?;
        let head = block.first_chunk::<CHECKSUMMED_SIZE>().expect("a block holds a header");
        let error = match SegmentHeader::decode(head) {
            Ok(header) if header.layout != self.files.layout => {
                Error::damaged("a segment belongs to another log")
            }
            Ok(header) if header.number != number => Error::damaged("a segment has the wrong name"),
            Ok(header) => return Ok((handle, header)),
            Err(flaw) => flaw.into(),
        };
        Err(self.files.locate_file(error, number))
    }

    /// Checks each file that an open needs whole, given the log's mark and its highest segment.
    /// Gives all the features that they require.
    pub fn check_tail(&self, mark: Lsn, highest: SegmentNo) -> Result<Required> {
        self.files
            .layout
            .segment_of(mark)
            .through(highest)
            .try_fold(Required::NONE, |all, number| {
                Ok(all | self.checked_header(number)?.features.required)
            })
    }

    /// Reads whole blocks, and retries a failed read block by block. If that fails at an unreadable
    /// block, the error has the block's offset, and `buf` holds all the bytes before it.
    fn read_at(&self, handle: &mut Handle, buf: &mut [u8], offset: u64) -> Result<()> {
        let number = handle.number;
        let mut read = |buf: &mut [u8], offset| self.files.read_at(handle, buf, offset);
        let mut outcome = read(buf, offset);
        if !outcome.as_ref().is_err_and(unreadable::is_suspect) {
            return outcome;
        }
        let (size, ends) =
            (self.files.block as usize, [0, self.files.layout.file_size() - self.files.block]);
        for (at, block) in (offset..).step_by(size).zip(buf.chunks_mut(size)) {
            let Err(error) = unreadable::read_again(&mut read, (block, at), ends) else { continue };
            if !error.is_unreadable() || self.purpose == Purpose::Running {
                return Err(error);
            }
            if self.purpose == Purpose::Checking {
                return Err(error.into_damage());
            }
            block.fill(0);
            self.unreadable.lock().insert((number, at));
            outcome = Ok(());
        }
        outcome
    }

    /// Reads whole blocks of the log, across segments.
    pub fn read(&self, mut from: Lsn, mut buf: &mut [u8]) -> Result<()> {
        while !buf.is_empty() {
            let number = self.files.layout.segment_of(from);
            let len = self.files.layout.end_of(number).since(from).min(buf.len() as u64);
            let (piece, rest) = buf.split_at_mut(len as usize);
            let offset = self.files.layout.file_offset(from);
            let read = if self.purpose == Purpose::Salvage {
                self.read_raw(number, piece, offset)
            } else {
                self.read_at(&mut self.handle(number, self.files.is_direct())?, piece, offset)
            };
            read.map_err(|error| {
                let before = error.offset().map_or(0, |at| at.saturating_sub(offset));
                error.at(from.plus(before))
            })?;
            self.overlay.iter().try_for_each(|overlay| overlay(from, piece))?;
            (from, buf) = (from.plus(len), rest);
        }
        Ok(())
    }

    /// Reads any bytes below the files' `cacheable_end` through the page cache, and tells whether
    /// that worked. Only [`read`](Self::read) can tell why not.
    #[must_use]
    pub fn read_cached(&self, mut from: Lsn, mut buf: &mut [u8]) -> bool {
        let layout = self.files.layout;
        while !buf.is_empty() {
            let number = layout.segment_of(from);
            let len = layout.end_of(number).since(from).min(buf.len() as u64);
            let (piece, rest) = buf.split_at_mut(len as usize);
            let Ok(handle) = self.handle(number, false) else { return false };
            if transfer::read_all(&*handle.file, piece, layout.file_offset(from), 1).is_err() {
                return false;
            }
            (from, buf) = (from.plus(len), rest);
        }
        true
    }

    /// Has the page cache start to fetch what `range` has of its first segment. It lies below the files'
    /// `cacheable_end`.
    pub fn will_read(&self, range: Range<Lsn>) {
        let (layout, number) = (self.files.layout, self.files.layout.segment_of(range.start));
        if let Ok(handle) = self.handle(number, false) {
            let len = range.end.min(layout.end_of(number)).since(range.start);
            handle.file.will_read(layout.file_offset(range.start), len);
        }
    }

    /// Like [`read`](Self::read), with zeros in place of whatever lies past `end`.
    pub fn read_until(&self, from: Lsn, buf: &mut [u8], end: Lsn) -> Result<()> {
        let kept = end.since(from).min(buf.len() as u64) as usize;
        self.read(from, &mut buf[..kept.next_multiple_of(self.files.block as usize)])?;
        buf[kept..].fill(0);
        Ok(())
    }

    /// Reads whole blocks of a file, whatever its header, with zeros for what it lacks.
    pub fn read_raw(&self, number: SegmentNo, buf: &mut [u8], offset: u64) -> Result<()> {
        buf.fill(0);
        let mut handle = match self.files.open(number, OpenMode::READ) {
            Err(error) if error.kind() == ErrorKind::Damaged => return Ok(()),
            handle => handle?,
        };
        let len = self.files.size(&handle)?.saturating_sub(offset).min(buf.len() as u64);
        let (blocks, stub) =
            buf[..len as usize].split_at_mut((len - len % self.files.block) as usize);
        self.read_at(&mut handle, blocks, offset)?;
        if stub.is_empty() {
            return Ok(());
        }
        // Direct I/O cannot read the end of a file that was cut within a block.
        let (file, at) =
            (self.files.dir.open(&number.file_name(), OpenMode::READ)?, blocks.len() as u64);
        transfer::read_all(&*file, stub, offset + at, 1)
            .context("read a segment", &self.files.path(number))
    }

    /// Reads the parts of a segment's file outside `known`, to find unreadable blocks there.
    /// `known` is the range of the log that the caller has read already.
    pub fn sweep(&self, number: SegmentNo, known: &Range<Lsn>) -> Result<()> {
        let Layout { page_size, segment_size, .. } = self.files.layout;
        let start = self.files.layout.start_of(number);
        let offset_of = |lsn: Lsn| page_size + lsn.since(start).min(segment_size);
        let (before, after) = (
            known.start.align_down(self.files.block),
            known.end.max(known.start).align_down(self.files.block),
        );
        let mut buffer = AlignedBuf::new(SWEEP_PIECE.min(segment_size) as usize, self.files.block)?;
        for part in [0..offset_of(before), offset_of(after)..self.files.layout.file_size()] {
            for offset in part.clone().step_by(buffer.len()) {
                let len = (part.end - offset).min(buffer.len() as u64) as usize;
                self.read_raw(number, &mut buffer[..len], offset).map_err(|error| {
                    let lsn = self.files.layout.lsn_at(number, error.offset().unwrap_or(0));
                    error.at(lsn)
                })?;
            }
        }
        Ok(())
    }

    /// The unreadable blocks that salvaging has met so far, by file and offset.
    pub fn unreadable(&self) -> BTreeSet<(SegmentNo, u64)> {
        self.unreadable.lock().clone()
    }

    fn handle(&self, number: SegmentNo, direct: bool) -> Result<Handle> {
        let fits = |handle: &&Handle| handle.number == number && handle.is_direct() == direct;
        if let Some(handle) = self.cache.lock().handles.iter().find(fits) {
            return Ok(handle.clone());
        }
        let handle = self.files.open_as(number, OpenMode { direct, ..OpenMode::READ })?;
        if !direct && self.files.is_direct() {
            self.note_buffered(&handle)?;
        }
        let (handle, _) = self.check(handle)?;
        self.change_cache(|cache| cache.handles.push_back(handle.clone()));
        Ok(handle)
    }

    /// Before a handle's first read, so that its file is not reused while it is open. Otherwise:
    ///
    /// ```text
    /// reader: starts to read a segment into the page cache
    /// keeper: recycles it, and writes it direct
    /// reader: leaves the old bytes in the cache, where a later open that is not direct finds them
    /// ```
    fn note_buffered(&self, handle: &Handle) -> Result<()> {
        let mut cache = self.cache.lock();
        if let Some(oldest) = cache.oldest.filter(|&oldest| handle.number < oldest) {
            let [lsn, first] = [handle.number, oldest].map(|it| self.files.layout.start_of(it));
            return Err(Error::trimmed(lsn, first));
        }
        cache.buffered.retain(|(_, file)| file.strong_count() > 0);
        cache.buffered.push((handle.number, Arc::downgrade(&handle.file)));
        Ok(())
    }

    /// Whether a read through the page cache is still at work in a file that has been let go of.
    pub fn is_being_cached(&self, spare: SegmentNo) -> bool {
        self.cache
            .lock()
            .buffered
            .iter()
            .any(|(number, file)| *number == spare && file.strong_count() > 0)
    }

    pub fn close_files(&self) {
        let handles = std::mem::take(&mut self.cache.lock().handles);
        drop(handles);
    }

    /// Closes the files below `oldest`, since an open file keeps its space even after it is
    /// removed.
    pub fn close_files_below(&self, oldest: SegmentNo) {
        self.change_cache(|cache| cache.oldest = cache.oldest.max(Some(oldest)));
    }

    /// Applies `change`, then evicts the files below `oldest`, and the earliest opened where there
    /// are too many. They are closed after the lock is released.
    fn change_cache(&self, change: impl FnOnce(&mut Cache)) {
        let mut cache = self.cache.lock();
        change(&mut cache);
        let (mut room, mut closed) = ([OPEN_BUFFERED, OPEN_DIRECT], Vec::new());
        for handle in std::mem::take(&mut cache.handles).into_iter().rev() {
            let room = &mut room[usize::from(handle.is_direct())];
            if *room > 0 && Some(handle.number) >= cache.oldest {
                *room -= 1;
                cache.handles.push_front(handle);
            } else {
                closed.push(handle);
            }
        }
        drop(cache);
    }
}
