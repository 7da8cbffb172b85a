//! I/O on segment files by LSN, direct where possible.
//!
//! Every transfer is in whole aligned blocks, in either mode, so falling back to buffered I/O
//! changes nothing but a flag.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::unreadable;
use crate::error::{Context, Error, ErrorKind, Result};
use crate::events::event;
use crate::format::CHECKSUMMED_SIZE;
use crate::format::segment::{Layout, SegmentHeader, SegmentNo, Stamp};
use crate::lsn::Lsn;
use crate::runtime::primitives::AtomicLsn;
use crate::vfs::{AlignedBuf, Blocks, Dir, File, OpenMode, SyncKind, transfer};

const MIN_BLOCK: u64 = 4096;
const CACHED_FILES: usize = 8;
const SWEEP_PIECE: u64 = 1 << 20;

/// Whether segment I/O bypasses the operating system's page cache. Durability is the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DirectIo {
    /// Direct, falling back to buffered whenever that is refused.
    /// [`Wal::io_mode`](crate::Wal::io_mode) tells which, and why.
    #[default]
    Auto,
    /// Direct, or an error: [`Unsupported`](crate::ErrorKind::Unsupported) at open, and a poisoned
    /// log if a later write is refused.
    Always,
    /// Buffered.
    Never,
}

pub struct Segments {
    pub dir: Dir,
    pub layout: Layout,
    /// The unit of every transfer. It divides the page size.
    pub block: u64,
    /// The start of the oldest retained segment. Files below it may be reused at any moment.
    pub retained: AtomicLsn,
    policy: DirectIo,
    fallback: OnceLock<String>,
    reports: AtomicBool,
    purpose: Purpose,
    /// The unreadable blocks that salvaging has met, by file and offset.
    unreadable: Mutex<BTreeSet<(SegmentNo, u64)>>,
    /// Readers' files, most recently opened last.
    cache: Mutex<VecDeque<Handle>>,
}

/// What the files are read for, which decides what becomes of one that is not sound.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    /// An unreadable block is an I/O error.
    Running,
    /// It is damage.
    Checking,
    /// Reads ignore a file's header and size, and see zeros where nothing can be read.
    Salvage,
}

/// An open segment file.
#[derive(Clone)]
pub struct Handle {
    pub file: Arc<dyn File>,
    pub number: SegmentNo,
    mode: OpenMode,
}

impl Segments {
    pub fn new(dir: &Dir, layout: Layout, policy: DirectIo, blocks: Blocks) -> Result<Segments> {
        let usable =
            blocks.direct.filter(|&align| align.is_power_of_two() && align <= layout.page_size);
        let segments = Segments {
            dir: dir.clone(),
            layout,
            block: usable.unwrap_or(MIN_BLOCK).max(MIN_BLOCK),
            retained: AtomicLsn::new(Lsn::ZERO),
            policy,
            fallback: OnceLock::new(),
            purpose: Purpose::Running,
            unreadable: Mutex::default(),
            reports: AtomicBool::new(false),
            cache: Mutex::default(),
        };
        match (policy, blocks.direct, usable) {
            (DirectIo::Never, ..) | (.., Some(_)) => {}
            (_, None, _) => segments.fall_back("the file system has no direct I/O".to_owned())?,
            (_, Some(sector), _) => segments.fall_back(format!(
                "its unit, a sector or block of {sector} bytes, does not fit the page of {}",
                layout.page_size
            ))?,
        }
        Ok(segments)
    }

    /// For reading only, on the device that holds the file `sample`.
    pub fn to_read(dir: &Dir, layout: Layout, sample: &str) -> Result<Arc<Segments>> {
        let segments = Segments::new(dir, layout, DirectIo::Auto, dir.blocks(sample)?)?;
        Ok(Arc::new(segments.for_checking()))
    }

    pub fn for_checking(self) -> Segments {
        Segments { purpose: Purpose::Checking, ..self }
    }

    pub fn for_salvage(self) -> Segments {
        Segments { purpose: Purpose::Salvage, ..self }
    }

    /// The same files, for the same purpose, read past the page cache.
    pub fn past_cache(&self, blocks: Blocks) -> Result<Segments> {
        let direct = Segments::new(&self.dir, self.layout, DirectIo::Always, blocks)?;
        Ok(Segments { purpose: self.purpose, ..direct })
    }

    pub fn is_direct(&self) -> bool {
        self.policy != DirectIo::Never && self.fallback.get().is_none()
    }

    /// Why direct I/O was given up.
    pub fn fallback(&self) -> Option<&str> {
        self.fallback.get().map(String::as_str)
    }

    fn fall_back(&self, reason: String) -> Result<()> {
        if self.policy == DirectIo::Always {
            let message = format!(
                "direct I/O is required by `DirectIo::Always` or `pad_flushes`, but {reason}; drop \
                 the option or use another file system"
            );
            return Err(Error::new(ErrorKind::Unsupported, message).in_file(&self.dir.path));
        }
        if self.fallback.set(reason).is_ok() && self.reports.load(Relaxed) {
            self.report_fallback();
        }
        Ok(())
    }

    /// Reports a fallback as an event, now or whenever it happens.
    pub fn report_fallback(&self) {
        self.reports.store(true, Relaxed);
        if let Some(reason) = self.fallback() {
            event!(WARN, dir = self.dir.path, reason = reason; "fell back to buffered I/O");
        }
    }

    pub fn path(&self, number: SegmentNo) -> PathBuf {
        self.dir.join(&number.file_name())
    }

    /// Adds the file, the offset and the LSN to an error about the bytes at `lsn`.
    pub fn locate(&self, error: Error, lsn: Lsn) -> Error {
        let path = self.path(self.layout.segment_of(lsn));
        error.in_file(path).at_offset(self.layout.file_offset(lsn)).at(lsn)
    }

    /// Damage to a segment's file as a whole.
    pub fn locate_file(&self, error: Error, number: SegmentNo) -> Error {
        let error = error.in_file(self.path(number)).at_offset(0);
        if self.layout.can_hold(number) { error.at(self.layout.start_of(number)) } else { error }
    }

    pub fn missing(&self, number: SegmentNo) -> Error {
        self.locate_file(Error::damaged("a segment is missing"), number)
    }

    /// Opens a file without looking at what it holds.
    pub fn open(&self, number: SegmentNo, mode: OpenMode) -> Result<Handle> {
        let mode = OpenMode { direct: self.is_direct(), ..mode };
        let path = self.path(number);
        match self.dir.vfs().open(&path, mode) {
            Ok(file) => Ok(Handle { file: file.into(), number, mode }),
            Err(error) if mode.direct && is_refusal(&error) => {
                self.fall_back(format!("opening a file for direct I/O was refused: {error}"))?;
                self.open(number, mode)
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(self.missing(number)),
            Err(error) => Err(error).context("open a segment", &path),
        }
    }

    /// Opens a file to read, having checked that it is whole and is this segment of this log.
    pub fn open_checked(&self, number: SegmentNo) -> Result<(Handle, Option<Stamp>)> {
        let mut handle = self.open(number, OpenMode::READ)?;
        let size = self.size(&handle)?;
        if size != self.layout.file_size() {
            let problem = format!("a segment has {size} bytes, not {}", self.layout.file_size());
            return Err(self.locate_file(Error::damaged(problem), number));
        }
        let mut block = AlignedBuf::new(self.block as usize, self.block)?;
        self.read_at(&mut handle, &mut block, 0)?;
        let head = block.first_chunk::<CHECKSUMMED_SIZE>().expect("a block holds a header");
        let error = match SegmentHeader::decode(head) {
            Ok(header) if header.layout != self.layout => {
                Error::damaged("a segment belongs to another log")
            }
            Ok(header) if header.number != number => Error::damaged("a segment has the wrong name"),
            Ok(header) => return Ok((handle, header.stamp)),
            Err(flaw) => flaw.into(),
        };
        Err(self.locate_file(error, number))
    }

    /// Checks each file that an open needs whole, given the log's mark and its highest segment.
    pub fn check_tail(&self, mark: Lsn, highest: SegmentNo) -> Result<()> {
        let mut tail = self.layout.segment_of(mark).through(highest);
        tail.try_for_each(|number| self.open_checked(number).map(drop))
    }

    /// Runs `call`, and runs it again on a buffered file if direct I/O is refused.
    fn transfer(
        &self,
        handle: &mut Handle,
        (action, offset): (&str, u64),
        mut call: impl FnMut(&dyn File, u64) -> io::Result<()>,
    ) -> Result<()> {
        loop {
            if handle.mode.direct != self.is_direct() {
                *handle = self.open(handle.number, handle.mode)?;
            }
            match call(&*handle.file, if handle.mode.direct { self.block } else { 1 }) {
                Ok(()) => return Ok(()),
                Err(error) if handle.mode.direct && is_refusal(&error) => {
                    self.fall_back(format!("a direct request to {action} was refused: {error}"))?;
                }
                Err(error) => {
                    let error = Error::io(action, error);
                    return Err(error.in_file(self.path(handle.number)).at_offset(offset));
                }
            }
        }
    }

    /// At an unreadable block, the error has its offset, and `buf` has all before it.
    fn read_at(&self, handle: &mut Handle, buf: &mut [u8], offset: u64) -> Result<()> {
        let number = handle.number;
        let mut read = |buf: &mut [u8], offset| {
            let read = |file: &dyn File, align| transfer::read_all(file, buf, offset, align);
            self.transfer(handle, ("read a segment", offset), read)
        };
        let mut outcome = read(buf, offset);
        if !outcome.as_ref().is_err_and(unreadable::is_suspect) {
            return outcome;
        }
        let (size, ends) = (self.block as usize, [0, self.layout.file_size() - self.block]);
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

    /// Writes whole blocks at a file offset, in one call unless that is short.
    pub fn write_at<const N: usize>(
        &self,
        handle: &mut Handle,
        bufs: [&[u8]; N],
        offset: u64,
    ) -> Result<()> {
        let write = |file: &dyn File, align| transfer::write_all(file, bufs, offset, align);
        self.transfer(handle, ("write a segment", offset), write)
    }

    pub fn sync(&self, handle: &Handle, kind: SyncKind) -> Result<()> {
        handle.file.sync(kind).context("sync a segment", &self.path(handle.number))
    }

    /// Reads whole blocks of the stream, across segments.
    pub fn read(&self, mut from: Lsn, mut buf: &mut [u8]) -> Result<()> {
        while !buf.is_empty() {
            let number = self.layout.segment_of(from);
            let len = self.layout.end_of(number).since(from).min(buf.len() as u64);
            let (piece, rest) = buf.split_at_mut(len as usize);
            let offset = self.layout.file_offset(from);
            let read = if self.purpose == Purpose::Salvage {
                self.read_raw(number, piece, offset)
            } else {
                self.read_at(&mut self.cached(number)?, piece, offset)
            };
            read.map_err(|error| {
                let before = error.offset().map_or(0, |at| at.saturating_sub(offset));
                error.at(from.plus(before))
            })?;
            (from, buf) = (from.plus(len), rest);
        }
        Ok(())
    }

    /// The same, with zeros in place of whatever lies past `end`.
    pub fn read_until(&self, from: Lsn, buf: &mut [u8], end: Lsn) -> Result<()> {
        let kept = end.since(from).min(buf.len() as u64) as usize;
        self.read(from, &mut buf[..kept.next_multiple_of(self.block as usize)])?;
        buf[kept..].fill(0);
        Ok(())
    }

    /// Reads whole blocks of a file, whatever its header, with zeros for what it lacks.
    pub fn read_raw(&self, number: SegmentNo, buf: &mut [u8], offset: u64) -> Result<()> {
        buf.fill(0);
        let mut handle = match self.open(number, OpenMode::READ) {
            Err(error) if error.kind() == ErrorKind::Damaged => return Ok(()),
            handle => handle?,
        };
        let len = self.size(&handle)?.saturating_sub(offset).min(buf.len() as u64);
        let (blocks, stub) = buf[..len as usize].split_at_mut((len - len % self.block) as usize);
        self.read_at(&mut handle, blocks, offset)?;
        if stub.is_empty() {
            return Ok(());
        }
        // Direct I/O cannot read the end of a file that was cut within a block.
        let (file, at) = (self.dir.open(&number.file_name(), OpenMode::READ)?, blocks.len() as u64);
        transfer::read_all(&*file, stub, offset + at, 1)
            .context("read a segment", &self.path(number))
    }

    /// Reads all of a file that does not hold the stream's `known` part, to meet unreadable blocks.
    pub fn sweep(&self, number: SegmentNo, known: &Range<Lsn>) -> Result<()> {
        let Layout { page_size, segment_size, .. } = self.layout;
        let start = self.layout.start_of(number);
        let offset_of = |lsn: Lsn| page_size + lsn.since(start).min(segment_size);
        let (before, after) =
            (known.start.align_down(self.block), known.end.max(known.start).align_down(self.block));
        let mut buffer = AlignedBuf::new(SWEEP_PIECE.min(segment_size) as usize, self.block)?;
        for part in [0..offset_of(before), offset_of(after)..self.layout.file_size()] {
            for offset in part.clone().step_by(buffer.len()) {
                let len = (part.end - offset).min(buffer.len() as u64) as usize;
                self.read_raw(number, &mut buffer[..len], offset).map_err(|error| {
                    let lsn = self.layout.lsn_at(number, error.offset().unwrap_or(0));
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

    /// Fills the file's holes, and ends its sharing of blocks with a copy.
    pub fn own_blocks(&self, handle: &Handle) -> Result<()> {
        handle.file.own_blocks().context("allocate a segment", &self.path(handle.number))
    }

    pub fn size(&self, handle: &Handle) -> Result<u64> {
        handle.file.size().context("find a segment's size", &self.path(handle.number))
    }

    fn cached(&self, number: SegmentNo) -> Result<Handle> {
        let fits =
            |handle: &&Handle| handle.number == number && handle.mode.direct == self.is_direct();
        if let Some(handle) = self.cache.lock().iter().find(fits) {
            return Ok(handle.clone());
        }
        let (handle, _) = self.open_checked(number)?;
        let mut cache = self.cache.lock();
        if self.layout.end_of(number) > self.retained.get() {
            if cache.len() == CACHED_FILES {
                cache.pop_front();
            }
            cache.push_back(handle.clone());
        }
        Ok(handle)
    }

    pub fn close_files(&self) {
        self.cache.lock().clear();
    }

    /// Tells readers that segments below `oldest` are going, and closes their files, which would
    /// otherwise keep the space of a removed one.
    pub fn retire_below(&self, oldest: SegmentNo) {
        self.retained.raise(self.layout.start_of(oldest));
        self.cache.lock().retain(|handle| handle.number >= oldest);
    }
}

/// The header of a segment whose log is not known yet.
pub fn read_header(dir: &Dir, number: SegmentNo) -> Result<SegmentHeader> {
    let (name, mut block) = (number.file_name(), [0; CHECKSUMMED_SIZE]);
    let path = dir.join(&name);
    match transfer::read_all(&*dir.open(&name, OpenMode::READ)?, &mut block, 0, 1) {
        // What a short file lacks stays zero, and fails the checksum or the check of its size.
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
        read => read.context("read a segment", &path)?,
    }
    SegmentHeader::decode(&block).map_err(|flaw| Error::from(flaw).in_file(path).at_offset(0))
}

/// Whether that is how direct I/O is refused.
pub fn is_refusal(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported)
}
