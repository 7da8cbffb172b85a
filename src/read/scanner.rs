//! The one parser of records. It stays where it is unless a record passes every check.

use std::ops::Range;
use std::sync::Arc;

use memchr::{memchr2_iter, memmem};

use super::window::{MAX_READ_AHEAD, Window};
use crate::codec::{Decoder, Frame, stated_size};
use crate::error::{Error, ErrorKind, Result};
use crate::format::control::Control;
use crate::format::record::{
    EPOCH_OFFSET, Epoch, HEADER_BYTES, HEADER_SIZE, Header, HeaderFormat, MAX_FRAME_RECORDS,
};
use crate::format::{Flaw, crc};
use crate::lsn::Lsn;
use crate::ring::Ring;
use crate::store::Source;

pub const OVERRUN: Flaw = Flaw::Invalid("a record runs past the end of the log");
const BAD_PAYLOAD: Flaw = Flaw::Invalid("a record fails its checksum");
const STALE: Flaw = Flaw::Invalid("a record is left over from an earlier epoch");

/// Why there is no record. Only a `Flaw` can be a torn tail; a failed read never is.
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
    format: HeaderFormat,
    epoch: Epoch,
    previous_epoch: u32,
    position: Lsn,
    /// Without one, frames are checked by their checksums alone.
    decoder: Option<Decoder>,
    /// The last that was decoded.
    pub frame: Frame,
}

impl Scanner {
    pub fn new(source: Arc<Source>, epoch: Epoch, position: Lsn) -> Scanner {
        let format = HeaderFormat::new(source.files.layout.log_id);
        let (window, frame) = (Window::new(source), Frame::default());
        Scanner { window, format, epoch, previous_epoch: 0, position, decoder: None, frame }
    }

    /// One that can load frames, and decodes those that it checks as far as it can.
    pub fn decoding(self, decoder: &Decoder) -> Scanner {
        Scanner { decoder: Some(decoder.clone()), ..self }
    }

    /// A scanner at `lsn`, which came from a caller and is checked to be a record boundary, or a
    /// batch boundary if `whole_batches`. The files hold the log up to `end`, a batch boundary.
    /// For a record within a frame, the scanner is at that frame.
    pub fn at_boundary(
        source: &Arc<Source>,
        control: &Control,
        (lsn, end): (Lsn, Lsn),
        whole_batches: bool,
    ) -> Result<Scanner> {
        if lsn < control.first() {
            return Err(Error::trimmed(lsn, control.first()));
        }
        if lsn > end {
            return Err(Error::past_end("go", lsn, end));
        }
        let mut scanner = Scanner::new(source.clone(), control.epoch, lsn);
        let is_known = lsn == end || control.names(lsn);
        let starts_batch = |header: Header| header.lsn == lsn && header.tag.starts_batch();
        if is_known || starts_batch(scanner.peek_claimed(control.first()..end)?) || !whole_batches {
            return Ok(scanner);
        }
        let message = "this record is in the middle of a batch; pass the start or the end of one";
        Err(Error::new(ErrorKind::InvalidLsn, message).at(lsn))
    }

    /// Whether it may read the files. If not, a call that needs to fails, and that is noted.
    pub fn set_may_block(&mut self, may_block: bool) {
        self.window.may_block = may_block;
    }

    /// Whether a call has failed for that reason since this was last asked.
    pub fn take_would_block(&mut self) -> bool {
        std::mem::take(&mut self.window.would_block)
    }

    /// Another at the same place, which takes over the buffers and may block.
    pub fn split_off(&mut self) -> Scanner {
        let Scanner { format, epoch, previous_epoch, position, .. } = *self;
        let (window, frame) = (self.window.split_off(), self.frame.split_off());
        Scanner {
            window,
            format,
            epoch,
            previous_epoch,
            position,
            decoder: self.decoder.clone(),
            frame,
        }
    }

    /// From now on, copies what `ring` still holds in place of reading the files.
    pub fn use_ring(&mut self, ring: &Arc<Ring>) {
        self.window.ring.get_or_insert_with(|| ring.clone());
    }

    pub fn source(&self) -> &Arc<Source> {
        &self.window.source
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

    /// Does `read`, and once more if it fails and the log has another copy of the record here.
    #[inline(always)]
    fn mending<T>(
        &mut self,
        mut read: impl FnMut(&mut Self) -> Result<T, Stop>,
    ) -> Result<T, Stop> {
        match read(self) {
            Ok(found) => Ok(found),
            Err(stop) => self.mend_and_retry(stop, read),
        }
    }

    #[cold]
    #[inline(never)]
    fn mend_and_retry<T>(
        &mut self,
        stop: Stop,
        mut read: impl FnMut(&mut Self) -> Result<T, Stop>,
    ) -> Result<T, Stop> {
        if !matches!(stop, Stop::Flaw(OVERRUN)) && self.mend() { read(self) } else { Err(stop) }
    }

    /// Tells whether it is worth reading here again.
    #[cold]
    fn mend(&mut self) -> bool {
        let Some(mender) = self.source().mender.get().cloned() else { return false };
        if !self.window.may_block {
            self.window.would_block = true;
            return false;
        }
        mender.mend(self.position);
        self.forget();
        true
    }

    /// The header here, if its record ends by `limit`.
    #[inline(always)]
    pub fn peek(&mut self, limit: Lsn) -> Result<Header, Stop> {
        self.mending(
            #[inline(always)]
            move |this| this.guess(limit),
        )
    }

    /// The same where there may be no record.
    #[inline(always)]
    fn guess(&mut self, limit: Lsn) -> Result<Header, Stop> {
        let payload_start = self.position.plus(HEADER_BYTES);
        if payload_start > limit {
            return Err(OVERRUN.into());
        }
        let bytes = self.window.get(self.position, payload_start, limit)?;
        let header = self.format.decode(self.position, bytes.first_chunk().expect("just read"))?;
        if !self.epoch.admits(&header, self.previous_epoch) {
            return Err(STALE.into());
        }
        self.epoch.check_kind(&header)?;
        if header.end() > limit { Err(OVERRUN.into()) } else { Ok(header) }
    }

    /// Whether the bytes here can be read, and are neither a valid header nor one byte away from
    /// one. This tells other content from a header that is slightly damaged.
    pub fn finds_no_header(&mut self, limit: Lsn) -> bool {
        self.is_far_from_a_header(limit) && (!self.mend() || self.is_far_from_a_header(limit))
    }

    fn is_far_from_a_header(&mut self, limit: Lsn) -> bool {
        let (at, format) = (self.position, self.format);
        let Ok(bytes) = self.window.get(at, at.plus(HEADER_BYTES), limit) else { return false };
        let found = *bytes.first_chunk().expect("just read");
        let is_valid_with = |index: usize, flips: u8| {
            let mut bytes: [u8; HEADER_SIZE] = found;
            bytes[index] ^= flips;
            format.decode(at, &bytes).is_ok_and(|header| self.epoch.admits(&header, 0))
        };
        !(0..HEADER_SIZE).any(|index| (0..=u8::MAX).any(|flips| is_valid_with(index, flips)))
    }

    /// Reads and checks the payload of the record just peeked at, for [`payload`](Self::payload).
    #[inline(always)]
    pub fn load(&mut self, header: &Header, limit: Lsn) -> Result<(), Stop> {
        let header = *header;
        self.mending(
            #[inline(always)]
            move |this| {
                let bytes = this.window.get(header.payload_start(), header.end(), limit)?;
                let crc = crc::of(&bytes[..header.len as usize]);
                this.pass(&header, crc)
            },
        )
    }

    #[inline]
    pub fn payload(&self, header: &Header) -> &[u8] {
        self.window.held(header.payload_start(), header.end())
    }

    /// Reads, checks and decodes the frame just peeked at, into [`frame`](Self::frame).
    pub fn load_frame(&mut self, header: &Header, limit: Lsn) -> Result<(), Stop> {
        self.load(header, limit)?;
        let payload = self.window.held(header.payload_start(), header.end());
        let decoder = self.decoder.get_or_insert_default();
        self.position = header.lsn;
        decoder.decode(header, payload, &mut self.frame)??;
        self.position = header.end();
        Ok(())
    }

    /// Replaces `data` with the payload of the record just peeked at, or leaves it as it was.
    pub fn load_into(&mut self, header: &Header, data: &mut Vec<u8>) -> Result<(), Stop> {
        let len = header.len as usize;
        if len as u64 <= MAX_READ_AHEAD {
            self.load(header, header.end())?;
            return Ok(replace(data, self.payload(header))?);
        }
        // Piece by piece, so that the window holds no second copy.
        let mut payload = if data.is_empty() { std::mem::take(data) } else { Vec::new() };
        payload.try_reserve_exact(len).map_err(|_| Error::out_of_memory(len))?;
        self.mending(|this| {
            payload.clear();
            this.check_pieces(header, header.end(), |piece| payload.extend_from_slice(piece))
        })?;
        *data = payload;
        Ok(())
    }

    /// Checks the payload of the record just peeked at, in constant memory.
    #[inline]
    pub fn check(&mut self, header: &Header, limit: Lsn) -> Result<(), Stop> {
        self.mending(|this| this.check_pieces(header, limit, |_| {}))
    }

    #[inline]
    fn check_pieces(
        &mut self,
        header: &Header,
        limit: Lsn,
        mut visit: impl FnMut(&[u8]),
    ) -> Result<(), Stop> {
        let (mut at, mut crc) = (header.payload_start(), 0);
        while at < header.end() {
            let bytes = self.window.get(at, at.plus(1), limit)?;
            let len = bytes.len().min(header.end().since(at) as usize);
            crc = crc::extend(crc, &bytes[..len]);
            visit(&bytes[..len]);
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

    /// Checks the next record and moves past it. Also gives how many bytes of a caller's it holds.
    #[inline]
    pub fn skip(&mut self, limit: Lsn) -> Result<(Header, u64), Stop> {
        let header = self.peek(limit)?;
        if header.tag.is_frame() {
            return self.mending(|this| this.skip_frame(&header, limit)).map(|size| (header, size));
        }
        self.check(&header, limit)?;
        Ok((header, if header.tag.is_data() { header.len.into() } else { 0 }))
    }

    fn skip_frame(&mut self, header: &Header, limit: Lsn) -> Result<u64, Stop> {
        let (start, front_end) =
            (header.payload_start(), header.end().min(header.payload_start().plus(4)));
        let front = &self.window.get(start, front_end, limit)?[..front_end.since(start) as usize];
        let size = stated_size(header, front);
        if size.is_ok() && self.decoder.as_ref().is_some_and(|decoder| decoder.can_decode(header)) {
            self.load_frame(header, limit)?;
        } else {
            self.check(header, limit)?;
        }
        // Only now, since what fails its checksum may be torn.
        Ok(size.inspect_err(|_| self.position = header.lsn)? as u64)
    }

    /// Moves on to the next valid header of the current epoch, wherever it is.
    pub fn search(&mut self, limit: Lsn) -> Result<Option<Header>> {
        self.search_for((&self.epoch.number.to_le_bytes(), EPOCH_OFFSET), limit)
    }

    /// Moves on to the next valid header that has `needle` at `offset`.
    pub fn search_for(
        &mut self,
        (needle, offset): (&[u8], usize),
        limit: Lsn,
    ) -> Result<Option<Header>> {
        let finder = memmem::Finder::new(needle);
        while self.position.plus(HEADER_BYTES) <= limit {
            let bytes = self.window.get(self.position, self.position.plus(HEADER_BYTES), limit)?;
            let starts = bytes.len() - HEADER_SIZE + 1;
            let Some(found) = finder.find(&bytes[offset..][..starts + needle.len() - 1]) else {
                self.position = self.position.plus(starts as u64);
                continue;
            };
            self.position = self.position.plus(found as u64);
            match self.guess(limit) {
                Ok(header) => return Ok(Some(header)),
                Err(Stop::Flaw(_)) => self.position = self.position.plus(1),
                Err(Stop::Failed(error)) => return Err(error),
            }
        }
        Ok(None)
    }

    /// Moves on to the next valid header of the current epoch or a later one. A later one exists
    /// only if the control file is stale. The header's record may end past `limit`.
    pub fn search_later_epochs(&mut self, limit: Lsn) -> Result<Option<Header>> {
        let oldest = self.epoch.number;
        self.search_epochs((oldest, |epoch| epoch >= oldest), limit)
    }

    /// The same for the current epoch or an earlier one.
    pub fn search_earlier_epochs(&mut self, limit: Lsn) -> Result<Option<Header>> {
        let newest = self.epoch.number;
        self.search_epochs((newest.saturating_sub(1 << 24), |epoch| epoch <= newest), limit)
    }

    /// Searches for the most significant byte of `from`, or that byte plus one. Each open adds one to the
    /// epoch, so the two values cover at least 2^24 opens.
    fn search_epochs(
        &mut self,
        (from, is_wanted): (u32, impl Fn(u32) -> bool),
        limit: Lsn,
    ) -> Result<Option<Header>> {
        let (format, [.., last]) = (self.format, from.to_le_bytes());
        while self.position.plus(HEADER_BYTES) <= limit {
            let from = self.position;
            let bytes = self.window.get(from, from.plus(HEADER_BYTES), limit)?;
            let starts = bytes.len() - HEADER_SIZE + 1;
            let found =
                memchr2_iter(last, last.wrapping_add(1), &bytes[EPOCH_OFFSET + 3..][..starts])
                    .filter_map(|at| {
                        format.decode(from.plus(at as u64), bytes[at..].first_chunk()?).ok()
                    })
                    .find(|header| is_wanted(header.epoch));
            self.position = found.map_or(from.plus(starts as u64), |header| header.lsn);
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    /// The distance from here to just past the last non-zero byte before `limit`.
    pub fn debris(&mut self, limit: Lsn) -> Result<u64> {
        let len = limit.since(self.position) as usize;
        let bytes = &self.window.get(self.position, limit, limit)?[..len];
        Ok(bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last as u64 + 1))
    }

    /// The error for a stop at a position that is known to be durable and a boundary.
    #[cold]
    pub fn damage(&self, stop: Stop) -> Error {
        match stop {
            Stop::Flaw(flaw) => self.source().files.locate(flaw.into(), self.position),
            Stop::Failed(error) => error,
        }
    }

    /// The header at a position that a caller claims to be a boundary. A wrong position cannot be
    /// told from a damaged header, so both are reported as `InvalidLsn`.
    /// For a record within a frame, it goes back to that frame. `kept` is what can be read.
    pub fn peek_claimed(&mut self, kept: Range<Lsn>) -> Result<Header> {
        let peeked = self.mending(|this| this.peek_around(&kept));
        peeked.map_err(|stop| match stop {
            Stop::Flaw(Flaw::Invalid(_)) => {
                let message = "no record starts here; pass an LSN that this log gave, or verify the log if you did";
                self.source().files.locate(Error::new(ErrorKind::InvalidLsn, message), self.position)
            }
            stop => self.damage(stop),
        })
    }

    fn peek_around(&mut self, kept: &Range<Lsn>) -> Result<Header, Stop> {
        let (lsn, limit) = (self.position, kept.end);
        let mut peeked = self.guess(limit);
        if matches!(peeked, Err(Stop::Flaw(Flaw::Invalid(_)))) && self.epoch.required.has_frames() {
            let start = lsn.minus(MAX_FRAME_RECORDS as u64 - 1).max(kept.start).min(lsn);
            let bytes = self.window.get(start, lsn.plus(HEADER_BYTES).min(limit), limit)?;
            if let Some(frame) = self.format.frame_around(lsn, (start, bytes)) {
                self.position = frame.lsn;
                peeked = self.guess(limit).inspect_err(|_| self.position = lsn);
            }
        }
        peeked
    }
}

/// Replaces the content of `data`, or leaves it as it was.
pub fn replace(data: &mut Vec<u8>, record: &[u8]) -> Result<()> {
    let more = record.len().saturating_sub(data.len());
    data.try_reserve(more).map_err(|_| Error::out_of_memory(record.len()))?;
    data.clear();
    data.extend_from_slice(record);
    Ok(())
}
