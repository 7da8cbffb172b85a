//! Saving the index into the log while changes go on.
//!
//! Each stream is cloned under its lock and written without it, with the position that it was cloned at.
//! Replay from the save's start skips a stream's records below that position.

use std::sync::Arc;

use super::gate::State;
use super::record::{Op, Record, Saved};
use super::reserve::Claim;
use super::stream::Stream;
use crate::append::{Gate, Pass};
use crate::codec::Batch;
use crate::error::Result;
use crate::flush::Purpose;
use crate::lsn::Lsn;
use crate::wal::Wal;

const LOCATIONS_IN_RECORD: usize = 4096;

struct Saver<'a> {
    wal: &'a Wal,
    gate: Gate,
    batch_size: u64,
    batch: Batch,
    front: Vec<u8>,
    floor: Lsn,
    written: u64,
}

/// Gives the save's start, and how many bytes it took. It is not flushed.
///
/// One that goes into the reserve is a single batch, so that no crash leaves a useless part of it
/// there. Any other is in batches of about `piece` bytes, between which commits go on.
///
/// The streams in `incomplete` have been trimmed by no step. They get one, so that an older save too
/// leads to what the index has.
pub fn save(
    (wal, state): (&Wal, &Arc<State>),
    (claim, piece): (Claim, u64),
    incomplete: &[u64],
) -> Result<(Lsn, u64)> {
    // The start is noted while no slot comes or goes. Otherwise:
    //   saver:  notes the start
    //   caller: pushes to an old stream, removes it, and its slot goes
    //   replay: meets that push, and knows nothing of the stream's entries before it
    let (slots, start) = state.index.list(|| wal.end_lsn());
    let shared = state.clone();
    let mut saver = Saver {
        wal,
        gate: Arc::new(move |_| Ok(Pass::leaving(shared.reserve.keep_free(claim, 0)))),
        batch_size: if claim == Claim::Growth { piece } else { Batch::MAX_BYTES as u64 / 4 },
        batch: Batch::new(),
        front: Vec::new(),
        floor: start,
        written: 0,
    };
    for (id, slot) in slots {
        let slot = slot.lock();
        let (stream, removed_at, as_of) = (slot.stream.clone(), slot.removed_at, wal.end_lsn());
        drop(slot);
        match stream {
            Some(stream) => {
                if incomplete.binary_search(&id).is_ok() {
                    saver.add(Record::Op(id, Op::Trim(stream.bounds.trimmed)))?;
                }
                saver.add_stream(id, &stream, as_of)?;
            }
            None if removed_at < start => {}
            None => saver.add(Record::Saved(id, Saved::Absent { as_of }))?,
        }
    }
    saver.add(Record::End { start, floor: saver.floor })?;
    saver.append().map(|()| (start, saver.written))
}

impl Saver<'_> {
    fn add_stream(&mut self, id: u64, stream: &Stream, as_of: Lsn) -> Result<()> {
        let (trimmed, first) = (stream.bounds.trimmed, stream.bounds.first);
        self.add(Record::Saved(id, Saved::Stream { as_of, trimmed, first }))?;
        let mut bytes = Vec::new();
        for place in (0..stream.locations.len()).step_by(LOCATIONS_IN_RECORD) {
            let mut previous = Lsn::ZERO;
            bytes.clear();
            for location in stream.locations.from(place).take(LOCATIONS_IN_RECORD) {
                location.encode(&mut previous, &mut bytes);
                self.floor = self.floor.min(location.batch_start());
            }
            self.add(Record::Saved(id, Saved::Locations(&bytes)))?;
        }
        stream
            .values()
            .try_for_each(|(key, value)| self.add(Record::Saved(id, Saved::Value(key, value))))
    }

    fn add(&mut self, record: Record<'_>) -> Result<()> {
        if self.batch.plain_size() >= self.batch_size {
            self.append()?;
            // Or it would fill the ring, and a commit would have to write all of that.
            self.wal.parts.flusher.write_out(self.wal.end_lsn(), Purpose::Own)?;
        }
        record.add_to(&mut self.batch, &mut self.front);
        Ok(())
    }

    fn append(&mut self) -> Result<()> {
        let appended = self.wal.parts.appender.append_batch(&mut self.batch, Some(&self.gate))?;
        self.written += appended.end.since(appended.lsn);
        self.batch.clear();
        Ok(())
    }
}
