//! Reading entries: finding where they lie under their stream's lock, and fetching them without it.

use std::fmt;
use std::ops::Range;

use super::locations::Location;
use super::record::{Op, Record, broken};
use super::stream::Stream;
use crate::error::{Error, ErrorKind, Result};
use crate::lsn::Lsn;
use crate::wal::Wal;

/// No more is allocated on the word of the index alone.
const MOST_TRUSTED: usize = 16 << 20;

/// A run of one stream's entries. It is reusable: each read replaces them, and keeps the memory.
#[derive(Clone, Default)]
pub struct Entries {
    stream: u64,
    first: u64,
    lsns: Vec<Lsn>,
    /// Where each lies in `data`.
    spans: Vec<Range<usize>>,
    data: Vec<u8>,
    /// How many bytes the index says that they have.
    planned: usize,
}

impl Entries {
    /// None. It allocates nothing.
    pub fn new() -> Entries {
        Entries::default()
    }

    /// Each with its index, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (u64, &[u8])> + DoubleEndedIterator {
        let spans = self.spans.iter().enumerate();
        spans.map(|(place, span)| (self.first + place as u64, &self.data[span.clone()]))
    }

    /// Their indices. The next read goes on at the end of these.
    pub fn range(&self) -> Range<u64> {
        self.first..self.first + self.len() as u64
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub(super) fn clear(&mut self, stream: u64, first: u64) {
        (self.stream, self.first, self.planned) = (stream, first, 0);
        self.lsns.clear();
        self.spans.clear();
    }

    /// Notes where the first of `locations` lie: as many as fit in `max_bytes`, and at least one.
    #[inline]
    pub(super) fn plan(&mut self, locations: impl Iterator<Item = Location>, max_bytes: usize) {
        let mut bytes = 0usize;
        for location in locations {
            bytes = bytes.saturating_add(location.len as usize);
            if bytes > max_bytes && !self.lsns.is_empty() {
                break;
            }
            self.lsns.push(location.lsn);
            self.planned = bytes;
        }
    }

    /// Plans to read what `stream` has of `range`, which starts where these do.
    #[inline]
    pub(super) fn plan_range(
        &mut self,
        stream: &Stream,
        range: &Range<u64>,
        max_bytes: usize,
    ) -> Result<()> {
        let (id, held) = (self.stream, stream.bounds.range());
        if range.is_empty() {
            return Ok(());
        } else if range.start < held.start {
            return Err(trimmed(id, range.start, held.start));
        } else if range.start > held.end {
            let message =
                format!("stream {id} ends at {}, before the entry {}", held.end, range.start);
            return Err(Error::new(ErrorKind::InvalidIndex, message));
        }
        let count = (range.end.min(held.end) - range.start) as usize;
        self.plan(stream.from(range.start).take(count), max_bytes);
        Ok(())
    }

    /// Fetches those that were planned. `read` visits the records at some LSNs, each with its place.
    /// After an error there are none.
    #[inline]
    pub(super) fn fetch(
        &mut self,
        read: impl FnOnce(&[Lsn], &mut dyn FnMut(usize, &[u8])) -> Result<()>,
    ) -> Result<()> {
        let Entries { stream, first, lsns, spans, data, planned } = self;
        data.clear();
        let _ = data.try_reserve((*planned).min(MOST_TRUSTED));
        spans.resize(lsns.len(), 0..0);
        let mut taken = Ok(());
        let read = read(lsns, &mut |place, record| {
            let entry = entry_in(record, (*stream, *first + place as u64), lsns[place]);
            let added = entry.and_then(|entry| {
                data.try_reserve(entry.len()).map_err(|_| Error::out_of_memory(entry.len()))?;
                spans[place] = data.len()..data.len() + entry.len();
                data.extend_from_slice(entry);
                Ok(())
            });
            if added.is_err() && taken.is_ok() {
                taken = added;
            }
        });
        read.map_err(as_damage).and(taken).inspect_err(|_| spans.clear())
    }

    /// Fetches those that were planned from an open log. Tells whether it did: one that has been moved
    /// or dropped since has to be looked up again. `last_miss` is for telling that from damage.
    #[inline]
    pub(super) fn fetch_from(&mut self, wal: &Wal, last_miss: &mut Option<Lsn>) -> Result<bool> {
        if self.fetch_from_ring(wal).is_some() {
            return Ok(true);
        }
        match self.fetch(|lsns, visit| wal.read_many(lsns, visit)) {
            Err(error) if error.kind() == ErrorKind::Trimmed && *last_miss != error.lsn() => {
                *last_miss = error.lsn();
                Ok(false)
            }
            fetched => fetched.map(|()| true),
        }
    }

    /// The usual case, which takes one copy less: all are plain and recent.
    #[inline]
    pub(super) fn fetch_from_ring(&mut self, wal: &Wal) -> Option<()> {
        let (shortcut, mut end) = (&wal.parts.lookup.shortcut, 0);
        for (&lsn, index) in self.lsns.iter().zip(self.first..) {
            let record = shortcut.peek(lsn, (&mut self.data, end))?;
            end += record.len();
            self.spans.push(end - entry_in(record, (self.stream, index), lsn).ok()?.len()..end);
        }
        Some(())
    }
}

/// The entry in the record at `lsn`, which the index says is the one with this stream and index.
#[inline]
pub fn entry_in(record: &[u8], wanted: (u64, u64), lsn: Lsn) -> Result<&[u8]> {
    match Record::decode(record) {
        Some(Record::Op(id, Op::Push(index, entry) | Op::Copy(index, entry)))
            if (id, index) == wanted =>
        {
            Ok(entry)
        }
        _ => Err(misplaced(wanted, lsn)),
    }
}

pub fn misplaced((id, index): (u64, u64), lsn: Lsn) -> Error {
    broken(format_args!("the entry {index} of stream {id} is not where the index has it"), lsn)
}

/// The index has only positions that the log gave, so one without a record is damage.
pub fn as_damage(error: Error) -> Error {
    if error.kind() == ErrorKind::InvalidLsn { error.into_damage() } else { error }
}

pub fn trimmed(id: u64, index: u64, first: u64) -> Error {
    let message =
        format!("stream {id} starts at {first}, after the entry {index}; read from there");
    Error::new(ErrorKind::Trimmed, message)
}

pub fn no_stream(id: u64) -> Error {
    Error::new(ErrorKind::NotFound, format!("there is no stream {id}"))
}

impl fmt::Debug for Entries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entries")
            .field("range", &self.range())
            .field("bytes", &self.planned)
            .finish()
    }
}
