//! Chooses between plain records and frames, and refuses what is too large.

use std::io::IoSlice;
use std::sync::Arc;

use super::batch::Batch;
use super::compression::{Compression, Compressor};
use super::frames::Frames;
use super::keyring::Sealer;
use super::plain::{self, Encoded, Sink};
use crate::error::{Error, ErrorKind, Result};
use crate::format::record::{HEADER_BYTES, MAX_PAYLOAD};

#[derive(Clone)]
pub struct Codec {
    /// The most bytes that one batch may take in the log, and one that uses the reserve.
    max_batch: u64,
    max_with_reserve: u64,
    compressor: Option<Arc<Compressor>>,
    sealer: Option<Arc<Sealer>>,
}

/// A batch that has been [prepared](Codec::prepare).
struct Prepared<'a> {
    batch: &'a mut Batch,
    sealer: Option<&'a Sealer>,
}

impl Codec {
    /// `room` is what an empty log can take at once, `reserve` included.
    pub fn new(
        (room, reserve): (u64, u64),
        compression: Compression,
        sealer: Option<Arc<Sealer>>,
    ) -> Codec {
        let compressor = Compressor::new(compression).map(Arc::new);
        Codec {
            max_batch: room.saturating_sub(reserve),
            max_with_reserve: room,
            compressor,
            sealer,
        }
    }

    /// Whether it never makes a frame.
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        self.compressor.is_none() && self.sealer.is_none()
    }

    #[inline(always)]
    pub fn plain_record<'a>(&self, data: &'a [u8]) -> Result<impl Encoded + use<'a>> {
        self.check_len(data.len()).map(|_| plain::record(data))
    }

    pub fn plain_record_in_parts<'a>(
        &self,
        parts: &'a [IoSlice<'a>],
    ) -> Result<impl Encoded + use<'a>> {
        let len = self.check_len(length_of(parts))?;
        Ok(plain::record_in_pieces(parts.iter().map(|part| &**part), len))
    }

    /// On Windows an `IoSlice` panics past 4 GiB, so this comes first.
    pub fn within_limit<'a>(&self, data: &'a [u8]) -> Result<&'a [u8]> {
        if data.len() > MAX_PAYLOAD { Err(self.too_large(0)) } else { Ok(data) }
    }

    /// One record as a frame, or `None` if it is better off plain.
    pub fn framed_record(&self, parts: &[IoSlice<'_>]) -> Result<Option<impl Encoded + use<'_>>> {
        if self.is_plain() {
            return Ok(None);
        }
        let (len, mut frames, mut joined) = (length_of(parts), Frames::default(), Vec::new());
        if len > MAX_PAYLOAD {
            return Err(self.too_large(0));
        }
        let data = if let [whole] = parts {
            &**whole
        } else {
            joined.try_reserve_exact(len).map_err(|_| Error::out_of_memory(len))?;
            parts.iter().for_each(|part| joined.extend_from_slice(part));
            &joined
        };
        self.frame(data, std::iter::once(len), &mut frames)?;
        self.check_size(frames.size())?;
        Ok((frames.size() > 0).then_some((frames, self.sealer.as_deref())))
    }

    /// Does all that can fail or take time for a batch, and gives its size. It then has to be
    /// [written](Self::prepared) before it is changed.
    pub fn prepare(&self, batch: &mut Batch) -> Result<u64> {
        batch.appended_at = None;
        if batch.overflowed {
            return Err(self.too_large(batch.plain_size()));
        }
        let mut frames = std::mem::take(&mut batch.frames);
        self.frame(&batch.payloads, batch.lengths(), &mut frames)?;
        batch.frames = frames;
        let size = self.prepared(batch).size();
        if batch.uses_reserve && size <= self.max_with_reserve {
            Ok(size)
        } else {
            self.check_size(size)
        }
    }

    pub fn prepared<'a>(&'a self, batch: &'a mut Batch) -> impl Encoded + 'a {
        Prepared { batch, sealer: self.sealer.as_deref() }
    }

    /// Leaves `frames` empty if plain records will do, and are no larger.
    fn frame(
        &self,
        data: &[u8],
        lengths: impl Iterator<Item = usize> + Clone,
        frames: &mut Frames,
    ) -> Result<()> {
        frames.clear();
        if self.is_plain() {
            return Ok(());
        }
        let plain_size = data.len() as u64 + HEADER_BYTES * lengths.clone().count() as u64;
        frames.build(data, lengths, self.compressor.as_deref(), self.sealer.as_deref())?;
        if self.sealer.is_none() && frames.size() >= plain_size {
            frames.clear();
        }
        Ok(())
    }

    #[inline(always)]
    fn check_len(&self, len: usize) -> Result<usize> {
        let size = HEADER_BYTES.saturating_add(len as u64);
        if len > MAX_PAYLOAD || size > self.max_batch { Err(self.too_large(size)) } else { Ok(len) }
    }

    fn check_size(&self, size: u64) -> Result<u64> {
        if size > self.max_batch { Err(self.too_large(size)) } else { Ok(size) }
    }

    #[cold]
    fn too_large(&self, size: u64) -> Error {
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

fn length_of(parts: &[IoSlice<'_>]) -> usize {
    parts.iter().fold(0, |len: usize, part| len.saturating_add(part.len()))
}

impl Encoded for Prepared<'_> {
    #[inline]
    fn size(&self) -> u64 {
        self.batch.stored_size()
    }

    #[inline]
    fn write(self, sink: &mut impl Sink) -> u64 {
        match self.batch.frames.size() {
            0 => (&*self.batch).write(sink),
            _ => self.batch.frames.write(self.sealer, sink),
        }
    }
}

impl Encoded for (Frames, Option<&Sealer>) {
    fn size(&self) -> u64 {
        self.0.size()
    }

    fn write(mut self, sink: &mut impl Sink) -> u64 {
        self.0.write(self.1, sink)
    }
}
