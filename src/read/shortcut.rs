//! Records at known positions, from memory: the ring, or else the system's page cache.
//!
//! A record passes the same checks here as in a scanner. But one that does not is only a miss, since
//! memory may be out of date. The caller then goes to the files, which alone can show damage.

use std::ops::Range;
use std::sync::Arc;

use crate::format::crc;
use crate::format::record::{Epoch, HEADER_BYTES, HEADER_SIZE, Header, HeaderFormat, Tag};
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
}

/// A stretch of the log that has been fetched for the records in it.
#[derive(Default)]
pub struct Span {
    buffer: AlignedBuf,
    range: Range<Lsn>,
}

impl Shortcut {
    pub fn new(progress: &Arc<Progress>, source: &Arc<Source>, epoch: Epoch) -> Shortcut {
        let format = HeaderFormat::new(source.files.layout.log_id);
        Shortcut { progress: progress.clone(), source: source.clone(), format, epoch }
    }

    /// Replaces `data` with the first record from `lsn` on, and gives its end. A miss leaves `data`
    /// as it was.
    pub fn read(&self, mut lsn: Lsn, data: &mut Vec<u8>) -> Option<Lsn> {
        // The record is put behind the old content until it has passed.
        let old = data.len();
        loop {
            match self.fetch_behind(lsn, data) {
                Some(header) if header.tag == Tag::PADDING => lsn = header.end(),
                Some(header) => {
                    data.truncate(old + HEADER_SIZE + header.len as usize);
                    data.drain(..old + HEADER_SIZE);
                    return Some(header.end());
                }
                None => {
                    data.truncate(old);
                    return None;
                }
            }
            data.truncate(old);
        }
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
        if header.tag != Tag::PADDING {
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

    /// The payload of the record at `lsn`, if all of that is in `span`.
    pub fn find<'a>(&self, lsn: Lsn, span: &'a Span) -> Option<&'a [u8]> {
        let Range { start, end } = span.range;
        let bytes = span
            .range
            .contains(&lsn)
            .then(|| &span.buffer[lsn.since(start) as usize..end.since(start) as usize])?;
        let header = self.decode(lsn, bytes.first_chunk()?)?;
        checked_payload(&header, bytes).filter(|_| header.tag != Tag::PADDING)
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
        self.format.decode(lsn, bytes).ok().filter(|header| self.epoch.admits(header, 0))
    }
}

/// `record` starts with `header`.
#[inline]
fn checked_payload<'a>(header: &Header, record: &'a [u8]) -> Option<&'a [u8]> {
    let payload = record[HEADER_SIZE..].get(..header.len as usize)?;
    Some(payload).filter(|payload| crc::of(payload) == header.payload_crc)
}
