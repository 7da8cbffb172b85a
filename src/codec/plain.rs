//! The plain encoding: each record is a header, and then its bytes as they are.
//!
//! Encoding has two halves. Whatever takes time or can be refused comes before the reservation, and
//! gives an [`Encoded`]. Writing that out comes after it, and cannot fail.

use std::io::IoSlice;
use std::iter;

use super::batch::Batch;
use crate::error::{Error, ErrorKind, Result};
use crate::format::crc;
use crate::format::record::{HEADER_BYTES, Header, MAX_PAYLOAD, Tag};

/// A batch that is ready for the log.
pub trait Encoded {
    /// The bytes that it takes in the log.
    fn size(&self) -> u64;

    /// Gives exactly that many to `sink`, and tells how many records they hold.
    fn write(self, sink: &mut impl Sink) -> u64;
}

/// Where encoded bytes go. It adds to a header what depends on the position.
pub trait Sink {
    fn header(&mut self, len: usize, tag: Tag, payload_crc: u32);

    fn put(&mut self, bytes: &[u8]);
}

/// How many of a caller's records lie behind `header`.
#[inline]
pub fn records_in(header: &Header) -> u64 {
    u64::from(header.tag != Tag::PADDING)
}

#[derive(Clone, Copy)]
pub struct Codec {
    /// The most bytes that one batch may take in the log.
    max_batch: u64,
}

impl Codec {
    pub fn new(max_batch: u64) -> Codec {
        Codec { max_batch }
    }

    #[inline(always)]
    pub fn record<'a>(self, data: &'a [u8]) -> Result<impl Encoded + 'a> {
        let (len, tag) = (self.check_len(data.len())?, Tag::data(true, true));
        Ok(Single { pieces: iter::once(data), len, tag, crc: crc::of(data) })
    }

    pub fn record_in_parts<'a>(self, parts: &'a [IoSlice<'a>]) -> Result<impl Encoded + 'a> {
        let len = parts.iter().fold(0, |len: usize, part| len.saturating_add(part.len()));
        let (len, tag) = (self.check_len(len)?, Tag::data(true, true));
        Ok(Single::new(parts.iter().map(|part| &**part), len, tag))
    }

    /// A batch has its checksums already, so it only has to pass the limits. Gives its size.
    pub fn check_batch(self, batch: &Batch) -> Result<u64> {
        let size = batch.size();
        if batch.overflowed || size > self.max_batch { Err(self.too_large(size)) } else { Ok(size) }
    }

    #[inline(always)]
    fn check_len(self, len: usize) -> Result<usize> {
        let size = HEADER_BYTES.saturating_add(len as u64);
        if len > MAX_PAYLOAD || size > self.max_batch { Err(self.too_large(size)) } else { Ok(len) }
    }

    #[cold]
    fn too_large(self, size: u64) -> Error {
        let message = if size > self.max_batch {
            format!(
                "cannot append {size} bytes with headers, as `max_size` leaves room for {} at a \
                 time; split them up or raise it",
                self.max_batch
            )
        } else {
            format!(
                "cannot append more than {} bytes or {} records at a time; split them up",
                Batch::MAX_BYTES,
                Batch::MAX_RECORDS
            )
        };
        Error::new(ErrorKind::TooLarge, message)
    }
}

/// A record that readers skip, of `size` bytes with its header. With a size of zero it is nothing.
pub fn padding(size: u64) -> impl Encoded {
    static ZEROS: [u8; 4096] = [0; 4096];
    size.checked_sub(HEADER_BYTES).map(|len| {
        let len = len as usize;
        let pieces =
            (0..len).step_by(ZEROS.len()).map(move |at| &ZEROS[..ZEROS.len().min(len - at)]);
        Single::new(pieces, len, Tag::PADDING)
    })
}

/// One record that is a batch of its own.
struct Single<P> {
    pieces: P,
    len: usize,
    tag: Tag,
    crc: u32,
}

impl<'a, P: Iterator<Item = &'a [u8]> + Clone> Single<P> {
    fn new(pieces: P, len: usize, tag: Tag) -> Single<P> {
        Single { crc: pieces.clone().fold(0, crc::extend), pieces, len, tag }
    }
}

impl<'a, P: Iterator<Item = &'a [u8]>> Encoded for Single<P> {
    #[inline(always)]
    fn size(&self) -> u64 {
        HEADER_BYTES + self.len as u64
    }

    #[inline(always)]
    fn write(self, sink: &mut impl Sink) -> u64 {
        sink.header(self.len, self.tag, self.crc);
        for piece in self.pieces {
            sink.put(piece);
        }
        u64::from(self.tag != Tag::PADDING)
    }
}

impl Encoded for &Batch {
    fn size(&self) -> u64 {
        self.data_bytes() + HEADER_BYTES * self.len() as u64
    }

    #[inline]
    fn write(self, sink: &mut impl Sink) -> u64 {
        for (index, (data, crc)) in self.records().enumerate() {
            sink.header(data.len(), Tag::data(index == 0, index + 1 == self.len()), crc);
            sink.put(data);
        }
        self.len() as u64
    }
}

impl<E: Encoded> Encoded for Option<E> {
    fn size(&self) -> u64 {
        self.as_ref().map_or(0, E::size)
    }

    fn write(self, sink: &mut impl Sink) -> u64 {
        self.map_or(0, |encoded| encoded.write(sink))
    }
}
