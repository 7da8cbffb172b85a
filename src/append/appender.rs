//! The ways to append. Each is the same three steps: encode, be admitted, fill.

use std::io::IoSlice;
use std::sync::Arc;

use super::admission::{Admission, Waiter, Want};
use super::gate::{Admitted, Gate, Pass};
use super::handover::Handovers;
use crate::codec::{Batch, Codec, Encoded};
use crate::error::Result;
use crate::flush::{Appended, Filler};
use crate::lsn::Lsn;
use crate::ring::Reservation;
use crate::runtime::{Alarm, Process};

#[derive(Clone)]
pub struct Appender {
    process: Process,
    pub codec: Codec,
    admission: Arc<Admission>,
    filler: Filler,
    handovers: Arc<Handovers>,
}

/// A future's place in the line, which it leaves when it ends or is dropped.
struct InLine<'a> {
    appender: &'a Appender,
    waiter: Waiter,
}

impl Appender {
    pub fn new(
        process: Process,
        (codec, admission, filler): (Codec, &Arc<Admission>, Filler),
        handovers: &Arc<Handovers>,
    ) -> Appender {
        Appender {
            process,
            codec,
            admission: admission.clone(),
            filler,
            handovers: handovers.clone(),
        }
    }

    #[inline]
    pub fn append(&self, data: &[u8]) -> Result<Appended> {
        if !self.codec.is_plain() {
            return self.append_vectored(&[IoSlice::new(self.codec.within_limit(data)?)]);
        }
        let record = self.codec.plain_record(data)?;
        Ok(self.filler.fill(self.reserve(record.size())?, record))
    }

    pub fn append_vectored(&self, parts: &[IoSlice<'_>]) -> Result<Appended> {
        if let Some(frame) = self.codec.framed_record(parts)? {
            return Ok(self.filler.fill(self.reserve(frame.size())?, frame));
        }
        let record = self.codec.plain_record_in_parts(parts)?;
        Ok(self.filler.fill(self.reserve(record.size())?, record))
    }

    pub fn append_batch(&self, batch: &mut Batch, gate: Option<&Gate>) -> Result<Appended> {
        let size = self.codec.prepare(batch)?;
        if let Some(appended) = self.batch_at_once(batch, size, gate)? {
            return Ok(appended);
        }
        let admitted =
            self.admission.wait(Want::Bytes(size), &|| self.admission.pass_for(batch, gate))?;
        Ok(admitted.fill(&self.filler, &self.codec, batch))
    }

    pub async fn append_async(&self, batch: &mut Batch, gate: Option<&Gate>) -> Result<Appended> {
        let size = self.codec.prepare(batch)?;
        if self.admission.streams(size) {
            return self.handovers.append(batch, size, gate).await;
        }
        if let Some(appended) = self.batch_at_once(batch, size, gate)? {
            return Ok(appended);
        }
        let mut line =
            InLine { appender: self, waiter: self.admission.join(Want::Bytes(size), true) };
        std::future::poll_fn(|cx| {
            self.process.check()?;
            let alarm = Alarm::Waker(cx.waker().clone());
            let enter = || self.admission.pass_for(batch, gate);
            let polled = self.admission.poll(&mut line.waiter, &alarm, &enter);
            polled.map_ok(|admitted| admitted.fill(&self.filler, &self.codec, batch))
        })
        .await
    }

    #[inline]
    fn batch_at_once(
        &self,
        batch: &mut Batch,
        size: u64,
        gate: Option<&Gate>,
    ) -> Result<Option<Appended>> {
        let pass = self.admission.pass_for(batch, gate)?;
        let Some(reservation) = self.admission.at_once(size, pass.keep_free) else {
            return Ok(None);
        };
        Ok(Some(Admitted { reservation, pass }.fill(&self.filler, &self.codec, batch)))
    }

    /// Pads the log to the end of its current segment, and gives the end of that padding.
    pub fn finish_segment(&self, segment_size: u64, keep_free: u64) -> Result<Lsn> {
        Ok(self.filler.fill_padding(self.wait(Want::RestOfSegment(segment_size), keep_free)?))
    }

    /// Whether anyone waits for room.
    #[cfg_attr(not(feature = "sim"), allow(dead_code, reason = "only a simulation asks"))]
    pub fn has_line(&self) -> bool {
        !self.admission.line.is_empty()
    }

    #[inline(always)]
    fn reserve(&self, size: u64) -> Result<Reservation<'_>> {
        let keep_free = self.admission.reserve();
        match self.admission.at_once(size, keep_free) {
            Some(reservation) => Ok(reservation),
            None => self.wait(Want::Bytes(size), keep_free),
        }
    }

    #[cold]
    fn wait(&self, want: Want, keep_free: u64) -> Result<Reservation<'_>> {
        Ok(self.admission.wait(want, &|| Ok(Pass::leaving(keep_free)))?.reservation)
    }
}

impl Drop for InLine<'_> {
    fn drop(&mut self) {
        // A forked child may find the line locked for ever.
        if self.appender.process.is_current() {
            self.appender.admission.leave(&self.waiter);
        }
    }
}
