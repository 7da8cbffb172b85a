//! Appending: checksum, reserve, copy, publish.
//!
//! Every refusal comes before the reservation, so a refused append leaves no trace. Between
//! reserving and publishing no caller's code runs, so no hole is ever left in the stream.

use std::io::IoSlice;

use super::ring::{Refusal, Reservation};
use super::{Batch, Log};
use crate::error::{Error, ErrorKind, Result};
use crate::format::crc;
use crate::format::record::{HEADER_BYTES, Header, MAX_PAYLOAD, Tag};
use crate::lsn::Lsn;

/// Where an append went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Appended {
    /// Where the record, or the batch's first record, starts.
    pub lsn: Lsn,
    /// Where the record or batch ends.
    pub end: Lsn,
    /// The `end` of the append before this one; for the first, the log's end when it was opened.
    ///
    /// Concurrent writers apply in log order by each waiting until `follows` has been applied.
    pub follows: Lsn,
}

impl Log {
    #[inline]
    pub fn append(&self, data: &[u8]) -> Result<Appended> {
        let size = self.record_size(data.len())?;
        let crc = crc::of(data);
        let mut filler = self.reserve(size)?;
        filler.header(data.len(), Tag::data(true, true), crc);
        filler.put(data);
        Ok(filler.publish(1))
    }

    pub fn append_vectored(&self, parts: &[IoSlice<'_>]) -> Result<Appended> {
        let len = parts.iter().fold(0, |len: usize, part| len.saturating_add(part.len()));
        let size = self.record_size(len)?;
        let crc = parts.iter().fold(0, |crc, part| crc::extend(crc, part));
        let mut filler = self.reserve(size)?;
        filler.header(len, Tag::data(true, true), crc);
        parts.iter().for_each(|part| filler.put(part));
        Ok(filler.publish(1))
    }

    pub fn append_batch(&self, batch: &mut Batch) -> Result<Appended> {
        let size = self.batch_size(batch)?;
        Ok(self.reserve(size)?.batch(batch))
    }

    #[inline]
    fn record_size(&self, len: usize) -> Result<u64> {
        let size = HEADER_BYTES.saturating_add(len as u64);
        if len > MAX_PAYLOAD || size > self.max_batch {
            Err(self.too_large(size))
        } else {
            Ok(size)
        }
    }

    /// Also forgets where the batch was appended before.
    pub(super) fn batch_size(&self, batch: &mut Batch) -> Result<u64> {
        batch.appended_at = None;
        let size = batch.stream_size();
        if batch.overflowed || size > self.max_batch { Err(self.too_large(size)) } else { Ok(size) }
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

    /// What every append leaves free in the prepared segments, so that a full log still flushes.
    #[inline]
    pub(super) fn headroom(&self) -> u64 {
        headroom(self.epoch.pad_unit)
    }

    #[inline(always)]
    pub(super) fn try_reserve(&self, size: u64) -> Result<Filler<'_>, Refusal> {
        let bound = self.prepared.get().minus(self.headroom());
        self.ring.reserve(size, bound).map(|reservation| Filler::new(self, reservation))
    }

    #[inline(always)]
    fn reserve(&self, size: u64) -> Result<Filler<'_>> {
        let mut attempt = 0;
        loop {
            match self.try_reserve(size) {
                Ok(filler) => return Ok(filler),
                Err(refusal) => self.overcome(refusal, &mut attempt)?,
            }
        }
    }

    /// Waits until trying again has a chance.
    #[cold]
    fn overcome(&self, refusal: Refusal, attempt: &mut u32) -> Result<()> {
        match refusal {
            Refusal::Closed => self.check_accepting(),
            Refusal::RingFull(needed) => self.make_room(needed),
            Refusal::OutOfBounds(end) => self.await_segments(end.plus(self.headroom())),
            Refusal::Crowded => self.pause(attempt),
        }
    }

    /// Returns once the ring has space up to `needed`, writing pages out if nobody else is.
    fn make_room(&self, needed: Lsn) -> Result<()> {
        self.counters.ring_full_waits.add(1);
        let mut attempt = 0;
        loop {
            let ticket = self.room.ticket();
            self.watch.check_healthy()?;
            if self.ring.limit() >= needed {
                return Ok(());
            }
            match self.writer.try_lock() {
                None => self.watch.scheduler.wait(&self.room, ticket, None),
                Some(writer) => {
                    if !self.with_writer(writer, |writer| writer.write_ahead(self))? {
                        self.pause(&mut attempt)?;
                    }
                }
            }
        }
    }

    /// Lets an append that is being copied finish.
    pub(super) fn pause(&self, attempt: &mut u32) -> Result<()> {
        self.watch.scheduler.pause(*attempt);
        *attempt = attempt.saturating_add(1);
        self.watch.check_healthy()
    }

    /// Pads the stream to `end(head)`, and gives that end.
    pub(super) fn pad(&self, end: impl Fn(Lsn) -> Result<Lsn, Refusal>) -> Result<Lsn> {
        static ZEROS: [u8; 4096] = [0; 4096];
        let mut attempt = 0;
        let mut filler = loop {
            match self.ring.reserve_padding(&end) {
                Ok(reservation) => break Filler::new(self, reservation),
                Err(refusal) => self.overcome(refusal, &mut attempt)?,
            }
        };
        let range = filler.reservation.range();
        if !range.is_empty() {
            let len = (range.end.since(range.start) - HEADER_BYTES) as usize;
            let pieces =
                || (0..len).step_by(ZEROS.len()).map(|at| &ZEROS[..ZEROS.len().min(len - at)]);
            filler.header(len, Tag::PADDING, pieces().fold(0, crc::extend));
            pieces().for_each(|piece| filler.put(piece));
        }
        Ok(filler.publish(0).end)
    }
}

pub(super) fn headroom(pad_unit: u64) -> u64 {
    if pad_unit == 1 { 0 } else { pad_unit + HEADER_BYTES }
}

/// Fills a reservation with records, streaming them through the ring if need be.
pub(super) struct Filler<'a> {
    log: &'a Log,
    reservation: Reservation<'a>,
    /// The log failed while this waited for space.
    abandoned: bool,
}

impl<'a> Filler<'a> {
    #[inline(always)]
    fn new(log: &'a Log, reservation: Reservation<'a>) -> Filler<'a> {
        Filler { log, reservation, abandoned: false }
    }

    #[inline(always)]
    fn header(&mut self, len: usize, tag: Tag, payload_crc: u32) {
        let log = self.log;
        let claim = if log.durable { log.watch.end.get() } else { Lsn::ZERO };
        let (lsn, epoch) = (self.reservation.cursor(), log.epoch.number);
        let header = Header { lsn, len: len as u32, tag, epoch, claim, payload_crc, checksum: 0 };
        // Encoded again for the rare case, so that the usual one goes from registers to the ring.
        if self.abandoned || !self.reservation.put(&log.codec.encode(&header)) {
            self.put_in_pieces(&log.codec.encode(&header));
        }
    }

    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) {
        if self.abandoned || !self.reservation.put(bytes) {
            self.put_in_pieces(bytes);
        }
    }

    #[cold]
    fn put_in_pieces(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() && !self.abandoned {
            let (piece, rest) = bytes.split_at(bytes.len().min(self.reservation.space()));
            if piece.is_empty() {
                self.reservation.publish_progress();
                self.abandoned = self.log.make_room(self.reservation.cursor().plus(1)).is_err();
            } else if self.reservation.put(piece) {
                bytes = rest;
            }
        }
    }

    pub(super) fn batch(mut self, batch: &mut Batch) -> Appended {
        for (index, (data, crc)) in batch.records().enumerate() {
            self.header(data.len(), Tag::data(index == 0, index + 1 == batch.len()), crc);
            self.put(data);
        }
        let appended = self.publish(batch.len() as u64);
        batch.appended_at = Some(appended.lsn);
        appended
    }

    /// An abandoned append is not refused, because what is missing of it may equal what the disk
    /// already holds. Like any other append from before a failure, it fails at its flush.
    #[inline(always)]
    fn publish(self, records: u64) -> Appended {
        let Filler { log, reservation, abandoned } = self;
        let (range, follows, woke) = (reservation.range(), reservation.follows, reservation.woke);
        if !abandoned {
            reservation.publish(records);
        }
        let quarter = log.ring.quarter();
        let crossed = range.start < range.end.align_down(quarter);
        if woke || crossed && log.is_backlog(range.end) {
            log.writer_bell.notify();
        }
        Appended { lsn: range.start, end: range.end, follows }
    }
}
