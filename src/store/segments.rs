//! Opening, reading, writing and syncing segment files, direct where possible.
//!
//! Every write is in whole aligned blocks, in either mode, so going over to buffered I/O changes
//! nothing but a flag.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use crate::error::{Context, Error, ErrorKind, Result};
use crate::format::CHECKSUMMED_SIZE;
use crate::format::segment::{Layout, SegmentHeader, SegmentNo};
use crate::lsn::Lsn;
use crate::runtime::primitives::AtomicLsn;
use crate::runtime::{DiskCall, Host, event, report_here};
use crate::vfs::{Blocks, Dir, File, OpenMode, SyncKind, transfer};

const MIN_BLOCK: u64 = 4096;

/// Whether segment I/O bypasses the operating system's page cache. Durability is the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DirectIo {
    /// Direct, falling back to buffered whenever that is refused.
    /// [`Wal::io_mode`](crate::Wal::io_mode) tells which, and why.
    ///
    /// The cache is still used where it is much faster: for [`read_at`](crate::Wal::read_at), and
    /// while [`write_out`](crate::Wal::write_out) is called often. That is no fallback.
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
    /// Whether the system caches and writes back single blocks, and no larger unit.
    pub caches_blocks: bool,
    /// Whether a segment may be written while it is being synced.
    pub syncs_beside_writes: bool,
    policy: DirectIo,
    fallback: OnceLock<String>,
    /// The writer makes no more direct writes below this, the end of a segment.
    direct_from: AtomicLsn,
    /// The host of the open log, through which a later fallback to buffered I/O is reported.
    host: OnceLock<Host>,
}

/// An open segment file.
#[derive(Clone)]
pub struct Handle {
    pub file: Arc<dyn File>,
    pub number: SegmentNo,
    mode: OpenMode,
}

impl Handle {
    pub fn is_direct(&self) -> bool {
        self.mode.direct
    }
}

impl Segments {
    pub fn new(dir: &Dir, layout: Layout, policy: DirectIo, blocks: Blocks) -> Result<Segments> {
        let usable =
            blocks.direct.filter(|&align| align.is_power_of_two() && align <= layout.page_size);
        let block = usable.unwrap_or(MIN_BLOCK).max(MIN_BLOCK);
        let segments = Segments {
            dir: dir.clone(),
            layout,
            block,
            caches_blocks: blocks.physical <= block,
            syncs_beside_writes: blocks.syncs_beside_writes,
            policy,
            fallback: OnceLock::new(),
            direct_from: AtomicLsn::new(Lsn::ZERO),
            host: OnceLock::new(),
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

    pub fn is_direct(&self) -> bool {
        self.policy != DirectIo::Never && self.fallback.get().is_none()
    }

    /// Whether `handle` may still be used, as a direct one may not after a fallback.
    pub fn is_current(&self, handle: &Handle) -> bool {
        !handle.is_direct() || self.is_direct()
    }

    /// Whether the log may choose to write through the page cache, even though direct I/O works.
    pub fn may_choose_cache(&self) -> bool {
        self.policy == DirectIo::Auto && self.is_direct()
    }

    /// Whether the bytes just before `end` are in a segment that is finished, or that the log has
    /// chosen to write through the cache.
    pub fn is_past_direct_writes(&self, end: Lsn) -> bool {
        end <= self.direct_from.get()
    }

    /// The log may be read through the page cache below this. A segment that is being written direct
    /// may not:
    ///
    /// ```text
    /// reader: has the system read ahead, into blocks that are yet to be written
    /// writer: writes one of them direct meanwhile, and the cache keeps its old bytes
    /// writer: goes over to buffered writes, and the system writes those old bytes back
    /// ```
    #[inline]
    pub fn cacheable_end(&self) -> Lsn {
        match self.policy {
            DirectIo::Always => Lsn::ZERO,
            _ if self.is_direct() => self.direct_from.get(),
            _ => Lsn::LIMIT,
        }
    }

    /// The writer's promise that every direct write below `end` has returned.
    pub fn end_direct_writes(&self, end: Lsn) {
        self.direct_from.raise(end);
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
        if let (Ok(()), Some(host)) = (self.fallback.set(reason.clone()), self.host.get()) {
            host.notifier.report(self.fallback_event(reason));
        }
        Ok(())
    }

    /// Reports a fallback as an event, now or whenever it happens.
    pub fn report_fallback(&self, host: &Host) {
        self.host.get_or_init(|| host.clone());
        if let Some(reason) = self.fallback.get() {
            report_here(self.fallback_event(reason.clone()));
        }
    }

    fn fallback_event(&self, reason: String) -> impl FnOnce() + use<> {
        event!(WARN, dir = self.dir.path.clone(), reason = reason; "fell back to buffered I/O")
    }

    pub fn path(&self, number: SegmentNo) -> PathBuf {
        self.dir.join(&number.file_name())
    }

    /// Adds the file, the offset and the LSN to an error about the bytes at `lsn`.
    pub fn locate(&self, error: Error, lsn: Lsn) -> Error {
        let path = self.path(self.layout.segment_of(lsn));
        error.in_file(path).at_offset(self.layout.file_offset(lsn)).at(lsn)
    }

    /// Adds the file and the segment's first LSN to an error about the file as a whole.
    pub fn locate_file(&self, error: Error, number: SegmentNo) -> Error {
        let error = error.in_file(self.path(number)).at_offset(0);
        if self.layout.can_hold(number) { error.at(self.layout.start_of(number)) } else { error }
    }

    pub fn missing(&self, number: SegmentNo) -> Error {
        self.locate_file(Error::damaged("a segment is missing"), number)
    }

    /// Opens a file without looking at what it holds.
    pub fn open(&self, number: SegmentNo, mode: OpenMode) -> Result<Handle> {
        self.open_as(number, OpenMode { direct: true, ..mode })
    }

    /// The same, but direct only if `mode` asks for that.
    pub fn open_as(&self, number: SegmentNo, mode: OpenMode) -> Result<Handle> {
        let mode = self.dir.permit(OpenMode { direct: mode.direct && self.is_direct(), ..mode });
        let path = self.path(number);
        match self.dir.watched(DiskCall::Open, || self.dir.vfs().open(&path, mode)) {
            Ok(file) => Ok(Handle { file: file.into(), number, mode }),
            Err(error) if mode.direct && is_refusal(&error) => {
                self.fall_back(format!("opening a file for direct I/O was refused: {error}"))?;
                self.open(number, mode)
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(self.missing(number)),
            Err(error) => Err(error).context("open a segment", &path),
        }
    }

    /// Runs `call`, and runs it again on a buffered file if direct I/O is refused.
    fn transfer(
        &self,
        handle: &mut Handle,
        (action, offset): (&str, u64),
        mut call: impl FnMut(&dyn File, u64) -> io::Result<()>,
    ) -> Result<()> {
        loop {
            if !self.is_current(handle) {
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

    /// Reads whole blocks at a file offset.
    pub fn read_at(&self, handle: &mut Handle, buf: &mut [u8], offset: u64) -> Result<()> {
        let read = |file: &dyn File, align| transfer::read_all(file, buf, offset, align);
        self.transfer(handle, ("read a segment", offset), read)
    }

    /// Writes whole blocks at a file offset, in one call unless that is short.
    pub fn write_at<const N: usize>(
        &self,
        handle: &mut Handle,
        bufs: [&[u8]; N],
        offset: u64,
    ) -> Result<()> {
        let write = |file: &dyn File, align| transfer::write_all(file, bufs, offset, align);
        let write = || self.transfer(handle, ("write a segment", offset), write);
        self.dir.watched(DiskCall::WriteSegment, write)
    }

    pub fn sync(&self, handle: &Handle, kind: SyncKind) -> Result<()> {
        let synced = self.dir.watched(DiskCall::SyncSegment, || handle.file.sync(kind));
        synced.context("sync a segment", &self.path(handle.number))
    }

    /// Brings a file to its full size.
    pub fn allocate(&self, handle: &Handle) -> Result<()> {
        let allocate = || handle.file.allocate(self.layout.file_size());
        let allocated = self.dir.watched(DiskCall::Allocate, allocate);
        allocated.context("allocate a segment", &self.path(handle.number))
    }

    /// Fills the file's holes, and ends its sharing of blocks with a copy.
    pub fn own_blocks(&self, handle: &Handle) -> Result<()> {
        let owned = self.dir.watched(DiskCall::Allocate, || handle.file.own_blocks());
        owned.context("allocate a segment", &self.path(handle.number))
    }

    pub fn size(&self, handle: &Handle) -> Result<u64> {
        handle.file.size().context("find a segment's size", &self.path(handle.number))
    }
}

/// The header of a segment whose log is not known yet.
pub fn read_header(dir: &Dir, number: SegmentNo) -> Result<SegmentHeader> {
    let (name, mut block) = (number.file_name(), [0; CHECKSUMMED_SIZE]);
    let path = dir.join(&name);
    match transfer::read_all(&*dir.open(&name, OpenMode::READ)?, &mut block, 0, 1) {
        // The bytes that a short file lacks stay zero. The header then fails its checksum, or the
        // file fails a later check of its size.
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
        read => read.context("read a segment", &path)?,
    }
    SegmentHeader::decode(&block).map_err(|flaw| Error::from(flaw).in_file(path).at_offset(0))
}

/// Whether `error` is of a kind with which a file system refuses direct I/O.
pub fn is_refusal(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported)
}
