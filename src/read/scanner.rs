//! The one parser of records. It stays where it is unless a record passes every check.

use std::sync::Arc;

use memchr::{memchr2_iter, memmem};

use super::window::Window;
use crate::error::{Error, ErrorKind, Result};
use crate::format::record::{EPOCH_OFFSET, Epoch, HEADER_BYTES, HEADER_SIZE, Header, HeaderFormat};
use crate::format::{Flaw, crc};
use crate::lsn::Lsn;
use crate::store::Segments;

pub const OVERRUN: Flaw = Flaw::Invalid("a record runs past the end of the log");
const BAD_PAYLOAD: Flaw = Flaw::Invalid("a record fails its checksum");
const STALE: Flaw = Flaw::Invalid("a record is left over from an earlier epoch");

/// Why there is no record. Only the first can be a torn tail.
pub enum Stop {
    Flaw(Flaw),
    Failed(Error),
}

impl From<Flaw> for Stop {
    fn from(flaw: Flaw) -> Stop {
        Stop::Flaw(flaw)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Stop {
        Stop::Failed(error)
    }
}

pub struct Scanner {
    window: Window,
    codec: HeaderFormat,
    epoch: Epoch,
    previous_epoch: u32,
    position: Lsn,
}

impl Scanner {
    pub fn new(segments: Arc<Segments>, epoch: Epoch, position: Lsn) -> Scanner {
        let codec = HeaderFormat::new(segments.layout.log_id);
        Scanner { window: Window::new(segments), codec, epoch, previous_epoch: 0, position }
    }

    #[inline]
    pub fn segments(&self) -> &Arc<Segments> {
        &self.window.segments
    }

    #[inline]
    pub fn position(&self) -> Lsn {
        self.position
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub fn seek(&mut self, position: Lsn) {
        self.position = position;
    }

    /// Makes the next call read from the file again.
    pub fn forget(&mut self) {
        self.window.clear();
    }

    /// The header here, if its record ends by `limit`.
    #[inline(always)]
    pub fn peek(&mut self, limit: Lsn) -> Result<Header, Stop> {
        let payload_start = self.position.plus(HEADER_BYTES);
        if payload_start > limit {
            return Err(OVERRUN.into());
        }
        let bytes = self.window.get(self.position, payload_start, limit)?;
        let header = self.codec.decode(self.position, bytes.first_chunk().expect("just read"))?;
        if !self.epoch.admits(&header, self.previous_epoch) {
            return Err(STALE.into());
        }
        if header.end() > limit { Err(OVERRUN.into()) } else { Ok(header) }
    }

    /// Whether the bytes here can be read, and are not even a header with one byte spoilt.
    pub fn finds_no_header(&mut self, limit: Lsn) -> bool {
        let (at, codec) = (self.position, self.codec);
        let Ok(bytes) = self.window.get(at, at.plus(HEADER_BYTES), limit) else { return false };
        let found = *bytes.first_chunk().expect("just read");
        let is_valid_with = |index: usize, flips: u8| {
            let mut bytes: [u8; HEADER_SIZE] = found;
            bytes[index] ^= flips;
            codec.decode(at, &bytes).is_ok_and(|header| self.epoch.admits(&header, 0))
        };
        !(0..HEADER_SIZE).any(|index| (0..=u8::MAX).any(|flips| is_valid_with(index, flips)))
    }

    /// Reads and checks the payload of the record just peeked at, for [`payload`](Self::payload).
    #[inline(always)]
    pub fn load(&mut self, header: &Header, limit: Lsn) -> Result<(), Stop> {
        let bytes = self.window.get(header.payload_start(), header.end(), limit)?;
        let crc = crc::of(&bytes[..header.len as usize]);
        self.pass(header, crc)
    }

    #[inline]
    pub fn payload(&self, header: &Header) -> &[u8] {
        self.window.held(header.payload_start(), header.end())
    }

    /// Checks the payload of the record just peeked at, in constant memory.
    #[inline]
    pub fn check(&mut self, header: &Header, limit: Lsn) -> Result<(), Stop> {
        let (mut at, mut crc) = (header.payload_start(), 0);
        while at < header.end() {
            let bytes = self.window.get(at, at.plus(1), limit)?;
            let len = bytes.len().min(header.end().since(at) as usize);
            crc = crc::extend(crc, &bytes[..len]);
            at = at.plus(len as u64);
        }
        self.pass(header, crc)
    }

    #[inline]
    fn pass(&mut self, header: &Header, crc: u32) -> Result<(), Stop> {
        if crc != header.payload_crc {
            return Err(BAD_PAYLOAD.into());
        }
        (self.position, self.previous_epoch) = (header.end(), header.epoch);
        Ok(())
    }

    /// Checks the next record and moves past it.
    #[inline]
    pub fn skip(&mut self, limit: Lsn) -> Result<Header, Stop> {
        let header = self.peek(limit)?;
        self.check(&header, limit).map(|()| header)
    }

    /// Moves on to the next valid header of the current epoch, wherever it is.
    pub fn search(&mut self, limit: Lsn) -> Result<Option<Header>> {
        let needle = self.epoch.number.to_le_bytes();
        let finder = memmem::Finder::new(&needle);
        while self.position.plus(HEADER_BYTES) <= limit {
            let bytes = self.window.get(self.position, self.position.plus(HEADER_BYTES), limit)?;
            let starts = bytes.len() - HEADER_SIZE + 1;
            let Some(found) = finder.find(&bytes[EPOCH_OFFSET..][..starts + needle.len() - 1])
            else {
                self.position = self.position.plus(starts as u64);
                continue;
            };
            self.position = self.position.plus(found as u64);
            match self.peek(limit) {
                Ok(header) => return Ok(Some(header)),
                Err(Stop::Flaw(_)) => self.position = self.position.plus(1),
                Err(Stop::Failed(error)) => return Err(error),
            }
        }
        Ok(None)
    }

    /// Moves on to the next valid header of the current epoch or a later one, which only a stale
    /// control file can meet. Its record may end past `limit`.
    pub fn search_later_epochs(&mut self, limit: Lsn) -> Result<Option<Header>> {
        // With a carry, the epoch's last byte covers the next 2^24 opens at least.
        let (codec, oldest) = (self.codec, self.epoch.number);
        let [.., last] = oldest.to_le_bytes();
        while self.position.plus(HEADER_BYTES) <= limit {
            let from = self.position;
            let bytes = self.window.get(from, from.plus(HEADER_BYTES), limit)?;
            let starts = bytes.len() - HEADER_SIZE + 1;
            let found =
                memchr2_iter(last, last.wrapping_add(1), &bytes[EPOCH_OFFSET + 3..][..starts])
                    .filter_map(|at| {
                        codec.decode(from.plus(at as u64), bytes[at..].first_chunk()?).ok()
                    })
                    .find(|header| header.epoch >= oldest);
            self.position = found.map_or(from.plus(starts as u64), |header| header.lsn);
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    /// How many bytes from here to `limit` there are before only zeros follow.
    pub fn debris(&mut self, limit: Lsn) -> Result<u64> {
        let len = limit.since(self.position) as usize;
        let bytes = &self.window.get(self.position, limit, limit)?[..len];
        Ok(bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last as u64 + 1))
    }

    /// The error for a stop at a position that is known to be durable and a boundary.
    #[cold]
    pub fn damage(&self, stop: Stop) -> Error {
        match stop {
            Stop::Flaw(flaw) => self.segments().locate(flaw.into(), self.position),
            Stop::Failed(error) => error,
        }
    }

    /// The header at a position that a caller claims to be a boundary. If none is there, that
    /// cannot be told from damage, and is blamed on the position.
    pub fn peek_claimed(&mut self, limit: Lsn) -> Result<Header> {
        self.peek(limit).map_err(|stop| match stop {
            Stop::Flaw(Flaw::Invalid(_)) => {
                let message = "no record starts here; pass an LSN that this log gave, or verify the log if you did";
                self.segments().locate(Error::new(ErrorKind::InvalidLsn, message), self.position)
            }
            stop => self.damage(stop),
        })
    }

    /// Checks that a record, or with `whole_batches` a batch, starts where a caller says.
    pub fn expect_boundary(&mut self, limit: Lsn, whole_batches: bool) -> Result<()> {
        if self.peek_claimed(limit)?.tag.starts_batch() || !whole_batches {
            return Ok(());
        }
        let message = "this record is in the middle of a batch; pass the start or the end of one";
        Err(Error::new(ErrorKind::InvalidLsn, message).at(self.position))
    }
}
