//! Fills a reservation: adds what depends on the position, copies, and publishes.
//!
//! Nothing here can be refused and no caller's code runs, so no hole is ever left in the log.

use std::sync::Arc;

use super::writer::Writer;
use crate::codec::{Encoded, Sink, padding};
use crate::error::Result;
use crate::format::record::{Epoch, HEADER_BYTES, Header, HeaderFormat, Tag};
use crate::lsn::Lsn;
use crate::progress::Progress;
use crate::ring::{Refusal, Reservation, Ring};
use crate::runtime::Event;

/// Where an append went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Appended {
    /// Where the record, or the batch's first record, starts.
    pub lsn: Lsn,
    /// Where the record or batch ends.
    pub end: Lsn,
    /// The `end` of the append before this one; for the first, the [`end_lsn`](crate::Wal::end_lsn) that
    /// opening left.
    ///
    /// [`InOrder`](crate::InOrder) uses it to have concurrent writers apply in log order.
    pub follows: Lsn,
}

/// What every append leaves free in the prepared segments, so that a full log can still pad a flush.
pub fn headroom(pad_unit: u64) -> u64 {
    if pad_unit == 1 { 0 } else { pad_unit + HEADER_BYTES }
}

#[derive(Clone)]
pub struct Filler {
    progress: Arc<Progress>,
    ring: Arc<Ring>,
    writer: Arc<Writer>,
    format: HeaderFormat,
    epoch: Epoch,
    /// Whether the sync method is a real sync. If not, headers do not say how far the log is durable.
    makes_claims: bool,
    /// Rung by the first append after the log has been idle.
    pub awakening: Arc<Event>,
}

impl Filler {
    pub fn new(
        (progress, ring, writer): (&Arc<Progress>, &Arc<Ring>, &Arc<Writer>),
        (format, epoch): (HeaderFormat, Epoch),
        makes_claims: bool,
    ) -> Filler {
        let (progress, ring, writer) = (progress.clone(), ring.clone(), writer.clone());
        let awakening = progress.new_bell();
        Filler { progress, ring, writer, format, epoch, makes_claims, awakening }
    }

    /// If the log fails while this waits for room, the append is left unfinished but is not refused,
    /// because what is missing of it may equal what the disk already holds. Like any other append
    /// from before a failure, it fails at its flush.
    #[inline(always)]
    pub fn fill(&self, reservation: Reservation<'_>, encoded: impl Encoded) -> Appended {
        let Reservation { follows, ends_doze, .. } = reservation;
        let range = reservation.range();
        let mut copy = Copying { filler: self, reservation, is_abandoned: false };
        let records = encoded.write(&mut copy);
        if !copy.is_abandoned {
            copy.reservation.publish(records);
        }
        let ends_quarter = range.start < range.end.align_down(self.ring.quarter());
        if ends_doze || ends_quarter && self.ring.has_backlog(range.end) {
            self.ring_bells(ends_doze);
        }
        Appended { lsn: range.start, end: range.end, follows }
    }

    #[cold]
    fn ring_bells(&self, ends_doze: bool) {
        self.writer.bell.notify();
        if ends_doze {
            self.awakening.notify();
        }
    }

    /// Fills it with padding, and gives its end.
    pub fn fill_padding(&self, reservation: Reservation<'_>) -> Lsn {
        let range = reservation.range();
        self.fill(reservation, padding(range.end.since(range.start))).end
    }

    /// Where a write that covers `end`, an earlier head, may stop. With `pad_flushes` that is a block
    /// boundary, which this pads the log to.
    pub fn pad_flush(&self, end: Lsn) -> Result<Lsn> {
        self.progress.check_healthy()?;
        let (unit, mut pauses) = (self.epoch.pad_unit, 0);
        if end.offset_in(unit) == 0 {
            return Ok(end);
        }
        loop {
            match self.ring.reserve_padding(|head| Ok(end_of_padding(head, unit))) {
                Ok(reservation) => return Ok(self.fill_padding(reservation)),
                // Only for want of a lane.
                Err(_) => self.progress.pause(&mut pauses)?,
            }
        }
    }

    /// Pads the log to the end of a block, or of a larger pad unit, and gives that. It is never needed, so it is not done past
    /// `bound`, or once the log is closing.
    pub fn pad_block(&self, bound: impl Fn() -> Lsn) -> Option<Lsn> {
        let unit = self.ring.block.max(self.epoch.pad_unit);
        let end = |head| match end_of_padding(head, unit) {
            _ if self.progress.check_accepting().is_err() => Err(Refusal::Closed),
            end if end > bound() => Err(Refusal::OutOfBounds(end)),
            end => Ok(end),
        };
        self.ring.reserve_padding(end).ok().map(|reservation| self.fill_padding(reservation))
    }
}

fn end_of_padding(head: Lsn, unit: u64) -> Lsn {
    if head.offset_in(unit) == 0 { head } else { head.plus(HEADER_BYTES).align_up(unit) }
}

/// A reservation that is being filled. One that is larger than the free space streams through it.
struct Copying<'a> {
    filler: &'a Filler,
    reservation: Reservation<'a>,
    /// The log failed while this waited for room.
    is_abandoned: bool,
}

impl Sink for Copying<'_> {
    #[inline(always)]
    fn next_header(&self, len: usize, tag: Tag) -> Header {
        let Filler { progress, epoch, makes_claims, .. } = self.filler;
        let claim = if *makes_claims { progress.durable() } else { Lsn::ZERO };
        let (lsn, epoch) = (self.reservation.cursor(), epoch.number);
        Header { lsn, len: len as u32, tag, epoch, claim, payload_crc: 0, checksum: 0 }
    }

    #[inline(always)]
    fn put_header(&mut self, header: &Header) {
        let format = self.filler.format;
        // Encoded again for the rare case, so that the usual one goes from registers to the ring.
        if self.is_abandoned || !self.reservation.put(&format.encode(header)) {
            self.put_in_pieces(&format.encode(header));
        }
    }

    fn is_abandoned(&self) -> bool {
        self.is_abandoned
    }

    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) {
        if self.is_abandoned || !self.reservation.put(bytes) {
            self.put_in_pieces(bytes);
        }
    }
}

impl Copying<'_> {
    #[cold]
    fn put_in_pieces(&mut self, mut bytes: &[u8]) {
        let Filler { progress, writer, .. } = self.filler;
        while !bytes.is_empty() && !self.is_abandoned {
            let (piece, rest) = bytes.split_at(bytes.len().min(self.reservation.space()));
            if piece.is_empty() {
                self.reservation.publish_progress();
                progress.counters.ring_full_waits.add(1);
                self.is_abandoned = writer.make_room(self.reservation.cursor().plus(1)).is_err();
            } else if self.reservation.put(piece) {
                bytes = rest;
            }
        }
    }
}
