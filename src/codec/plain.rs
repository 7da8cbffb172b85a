//! The plain encoding: each record is a header, and then its bytes as they are.
//!
//! Encoding has two halves. Whatever takes time or can be refused comes before the reservation, and
//! gives an [`Encoded`]. Writing that out comes after it, and cannot fail.

use crate::format::crc;
use crate::format::record::{HEADER_BYTES, Header, TIME_STAMP_SIZE, Tag};

/// A batch that is ready for the log.
pub trait Encoded {
    /// The bytes that it takes in the log.
    fn size(&self) -> u64;

    /// Gives exactly that many to `sink`, and tells how many records they hold.
    fn write(self, sink: &mut impl Sink) -> u64;
}

/// Where encoded bytes go. It adds to a header what depends on the position.
pub trait Sink {
    /// The header for a record that is put next, less its checksums.
    fn next_header(&self, len: usize, tag: Tag) -> Header;

    fn put_header(&mut self, header: &Header);

    fn put(&mut self, bytes: &[u8]);

    /// Whether it takes no more. Its position then no longer moves.
    fn is_abandoned(&self) -> bool;

    #[inline(always)]
    fn header(&mut self, len: usize, tag: Tag, payload_crc: u32) {
        self.put_header(&Header { payload_crc, ..self.next_header(len, tag) });
    }
}

/// A record that is a batch of its own, and is no longer than a record may be.
#[inline(always)]
pub fn record(data: &[u8]) -> impl Encoded {
    let (len, tag) = (data.len(), Tag::data(true, true));
    Single { pieces: std::iter::once(data), len, tag, crc: crc::of(data) }
}

/// The same for one of `len` bytes that comes in pieces.
pub fn record_in_pieces<'a>(
    pieces: impl Iterator<Item = &'a [u8]> + Clone,
    len: usize,
) -> impl Encoded {
    Single::new(pieces, len, Tag::data(true, true))
}

pub fn time_stamp(payload: &[u8; TIME_STAMP_SIZE]) -> impl Encoded {
    Single::new(std::iter::once(&payload[..]), TIME_STAMP_SIZE, Tag::TIME_STAMP)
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
        self.tag.records()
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
