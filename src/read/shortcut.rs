//! Records at known positions, from memory: the ring, or else the system's page cache.
//!
//! A record passes the same checks here as in a scanner. But one that does not is only a miss, since
//! memory may be out of date. The caller then goes to the files, which alone can show damage.

use std::ops::Range;
use std::sync::Arc;

use super::scanner::replace;
use crate::codec::{Decoder, Frame};
use crate::format::crc;
use crate::format::record::{
    Epoch, HEADER_BYTES, HEADER_SIZE, Header, HeaderFormat, MAX_FRAME_RECORDS,
};
use crate::lsn::Lsn;
use crate::progress::Progress;
use crate::store::Source;
use crate::vfs::AlignedBuf;

/// The most bytes that are fetched at once. For more, the wait for the device hardly counts.
pub const MOST_BYTES: u64 = 1 << 20;

/// A read from the page cache takes a payload of a guessed size along with the header.
const GUESSES: Range<usize> = 256..16 << 10;

pub struct Shortcut {
    progress: Arc<Progress>,
    source: Arc<Source>,
    format: HeaderFormat,
    epoch: Epoch,
    decoder: Decoder,
}

/// A stretch of the log that has been fetched for the records in it.
#[derive(Default)]
pub struct Span {
    buffer: AlignedBuf,
    range: Range<Lsn>,
}

impl Shortcut {
    pub fn new(
        progress: &Arc<Progress>,
        source: &Arc<Source>,
        epoch: Epoch,
        decoder: &Decoder,
    ) -> Shortcut {
        let format = HeaderFormat::new(source.files.layout.log_id);
        Shortcut {
            progress: progress.clone(),
            source: source.clone(),
            format,
            epoch,
            decoder: decoder.clone(),
        }
    }

    /// Where the frame that holds a record at `lsn` may start.
    pub fn earliest_start(&self, lsn: Lsn) -> Lsn {
        let distance = if self.epoch.required.has_frames() { MAX_FRAME_RECORDS - 1 } else { 0 };
        lsn.minus(distance as u64).max(self.progress.first()).min(lsn)
    }

    /// Replaces `data` with the first record from `lsn` on, and gives its end. A miss leaves `data`
    /// as it was. `frame` is tried first, and gets any other that is decoded.
    pub fn read(&self, mut lsn: Lsn, data: &mut Vec<u8>, frame: &mut Frame) -> Option<Lsn> {
        // The record is put behind the old content until it has passed.
        let old = data.len();
        loop {
            if let Some((record, end)) = frame.record(lsn).filter(|_| lsn < self.complete_end(lsn))
            {
                return replace(data, record).ok().map(|()| end);
            }
            let header = self.fetch_behind(self.frame_around(lsn).unwrap_or(lsn), data);
            let payload =
                |header: Header| old + HEADER_SIZE..old + HEADER_SIZE + header.len as usize;
            let next = match header {
                Some(header) if header.tag.is_data() => {
                    data.truncate(payload(header).end);
                    data.drain(..payload(header).start);
                    return Some(header.end());
                }
                Some(header) if header.tag.is_frame() => {
                    let is_decoded = self.decode_frame(&header, &data[payload(header)], frame);
                    data.truncate(old);
                    let (record, end) = frame.record(lsn).filter(|_| is_decoded)?;
                    return replace(data, record).ok().map(|()| end);
                }
                skipped => skipped.map(|header| header.end()),
            };
            data.truncate(old);
            lsn = next?;
        }
    }

    /// The start of the frame that holds a record at `lsn` other than its first.
    #[inline]
    fn frame_around(&self, lsn: Lsn) -> Option<Lsn> {
        let start = Some(self.earliest_start(lsn)).filter(|&start| start < lsn)?;
        let mut bytes = [0; MAX_FRAME_RECORDS + HEADER_SIZE];
        let bytes =
            &mut bytes[..lsn.plus(HEADER_BYTES).min(self.limit_for(lsn)?).since(start) as usize];
        self.copy(start, bytes).then_some(())?;
        self.format.frame_around(lsn, (start, bytes)).map(|header| header.lsn)
    }

    fn decode_frame(&self, header: &Header, payload: &[u8], frame: &mut Frame) -> bool {
        matches!(self.decoder.decode(header, payload, frame), Ok(Ok(())))
    }

    /// Adds to `data` at least the record at `lsn`, checked and with its header.
    fn fetch_behind(&self, lsn: Lsn, data: &mut Vec<u8>) -> Option<Header> {
        let (old, limit) = (data.len(), self.limit_for(lsn)?);
        let guess = match self.progress.ring.holds(lsn) {
            true => 0,
            false => old.clamp(GUESSES.start, GUESSES.end),
        };
        let mut fetch_until = |end: Lsn| {
            let (from, len) = (data.len() - old, end.since(lsn) as usize);
            if from < len {
                data.try_reserve_exact(len - from).ok()?;
                data.resize(old + len, 0);
                self.copy(lsn.plus(from as u64), &mut data[old + from..]).then_some(())?;
            }
            data[old..].first_chunk().copied()
        };
        let head = fetch_until(lsn.plus(HEADER_BYTES + guess as u64).min(limit))?;
        let header = self.decode(lsn, &head).filter(|header| header.end() <= limit)?;
        if header.tag.records() > 0 {
            (u64::from(header.len) <= MOST_BYTES).then(|| fetch_until(header.end()))??;
            checked_payload(&header, &data[old..])?;
        }
        Some(header)
    }

    /// Whether the ring shows that a record starts at `lsn`.
    pub fn finds_header(&self, lsn: Lsn) -> bool {
        let mut head = [0; HEADER_SIZE];
        self.complete_end(lsn).since(lsn) >= HEADER_BYTES
            && self.progress.ring.peek(lsn, &mut head)
            && self.decode(lsn, &head).is_some()
    }

    /// Fetches as much of `range` as there is, which is at most `MOST_BYTES` long. Where it is not in
    /// memory, this reads the files, once, and says so. If that fails, `span` is empty.
    pub fn fetch(&self, range: Range<Lsn>, span: &mut Span) -> bool {
        let block = self.source.files.block;
        let start = range.start.align_down(block);
        let end = range.end.min(self.complete_end(range.end));
        let size = end.align_up(block).since(start) as usize;
        span.range = Range::default();
        if span.buffer.len() < size {
            let Ok(larger) = AlignedBuf::inheritable(size, block) else { return false };
            span.buffer = larger;
        }
        let buffer = &mut span.buffer[..size];
        let is_in_memory = self.copy(start, &mut buffer[..end.since(start) as usize]);
        let has_read = !is_in_memory
            && end <= self.progress.written()
            && self.source.read(start, buffer).is_ok();
        if is_in_memory || has_read {
            span.range = start..end;
        }
        has_read
    }

    /// Has the page cache start to fetch `range`, as far as it would be read from there.
    pub fn will_read(&self, range: Range<Lsn>) {
        let end = range.end.min(self.progress.written()).min(self.source.files.cacheable_end());
        if range.start < end && !self.progress.ring.holds(range.start) {
            self.source.will_read(range.start..end);
        }
    }

    /// Copies the plain record at `lsn` to `at` in `buffer`, which only grows, if the ring has it.
    #[inline]
    pub fn peek<'a>(&self, lsn: Lsn, (buffer, at): (&'a mut Vec<u8>, usize)) -> Option<&'a [u8]> {
        let (ring, limit, mut head) =
            (&self.progress.ring, self.complete_end(lsn), [0; HEADER_SIZE]);
        (limit.since(lsn) >= HEADER_BYTES && ring.peek(lsn, &mut head)).then_some(())?;
        let fits = |header: &Header| header.end() <= limit && u64::from(header.len) <= MOST_BYTES;
        let header =
            self.decode(lsn, &head).filter(|header| header.tag.is_data() && fits(header))?;
        buffer.resize(buffer.len().max(at + header.len as usize), 0);
        let payload = &mut buffer[at..][..header.len as usize];
        (ring.peek(header.payload_start(), payload) && crc::of(payload) == header.payload_crc)
            .then_some(payload)
    }

    /// The record at `lsn`, if it is in `frame`, or all of it is in `span`.
    #[inline]
    pub fn find<'a>(&self, lsn: Lsn, span: &'a Span, frame: &'a mut Frame) -> Option<&'a [u8]> {
        if frame.record(lsn).is_none() {
            let Range { start, end } = span.range;
            let bytes =
                span.range.contains(&lsn).then(|| &span.buffer[..end.since(start) as usize])?;
            let from = |lsn: Lsn| &bytes[lsn.since(start) as usize..];
            let header = self.decode(lsn, from(lsn).first_chunk()?).or_else(|| {
                let earliest = self.earliest_start(lsn).max(start);
                let found = self.format.frame_around(lsn, (earliest, from(earliest)))?;
                self.decode(found.lsn, from(found.lsn).first_chunk()?)
            })?;
            let payload = checked_payload(&header, from(header.lsn))?;
            if !header.tag.is_frame() {
                return header.tag.is_data().then_some(payload);
            }
            self.decode_frame(&header, payload, frame);
        }
        frame.record(lsn).map(|(record, _)| record)
    }

    /// How far memory can be read on from `lsn`, if at all.
    fn limit_for(&self, lsn: Lsn) -> Option<Lsn> {
        let limit = match self.progress.ring.holds(lsn) {
            true => self.complete_end(lsn),
            false => self.progress.written().min(self.source.files.cacheable_end()),
        };
        Some(limit).filter(|&limit| lsn < limit)
    }

    /// A batch end below which no append is still being copied; past `lsn` if there is one. After a
    /// failure, what was never written does not count.
    fn complete_end(&self, lsn: Lsn) -> Lsn {
        let written = self.progress.written();
        if lsn < written || self.progress.check_healthy().is_err() {
            return written;
        }
        self.progress.ring.published().batch_end.max(written)
    }

    fn copy(&self, from: Lsn, into: &mut [u8]) -> bool {
        let end = from.plus(into.len() as u64);
        self.progress.ring.peek(from, into)
            || end <= self.progress.written().min(self.source.files.cacheable_end())
                && self.source.read_cached(from, into)
    }

    #[inline]
    fn decode(&self, lsn: Lsn, bytes: &[u8; HEADER_SIZE]) -> Option<Header> {
        let belongs =
            |header: &Header| self.epoch.admits(header, 0) && self.epoch.check_kind(header).is_ok();
        self.format.decode(lsn, bytes).ok().filter(belongs)
    }
}

/// `record` starts with `header`.
#[inline]
fn checked_payload<'a>(header: &Header, record: &'a [u8]) -> Option<&'a [u8]> {
    let payload = record[HEADER_SIZE..].get(..header.len as usize)?;
    Some(payload).filter(|payload| crc::of(payload) == header.payload_crc)
}
