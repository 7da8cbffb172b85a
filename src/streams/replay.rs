//! Rebuilding the index: from a whole save, and the records since its start.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::entries::as_damage;
use super::locations::Location;
use super::record::{MAX_INDEX, Op, Record, Saved, broken};
use super::stream::{Bounds, Stream};
use crate::error::{Error, ErrorKind, Result};
use crate::lsn::Lsn;
use crate::read::Reader;

/// A run of a log's whole batches, from its checkpoint on.
pub struct Log<'a> {
    pub read_from: &'a dyn Fn(Lsn) -> Result<Reader>,
    pub kept: Range<Lsn>,
}

#[derive(Default)]
pub struct Rebuilt {
    pub streams: BTreeMap<u64, Stream>,
    /// The start of the last whole save. With none, only what the records show is known.
    pub last_save: Option<Lsn>,
    /// The streams that may lack something from before the log's start. Only a cut brings that about.
    pub incomplete: Vec<u64>,
}

/// A save, as far as it has been loaded.
#[derive(Default)]
struct Base {
    streams: HashMap<u64, Option<Stream>>,
    as_of: HashMap<u64, Lsn>,
    /// The lowest batch start that it needs.
    lowest: Option<Lsn>,
    /// The steps between its records, without their entries. They wait until it is whole.
    steps: Vec<(Box<[u8]>, Location)>,
}

/// Where a record lies.
#[derive(Clone, Copy)]
pub struct At {
    pub batch_start: Lsn,
    pub lsn: Lsn,
}

/// The save's start that a checkpoint's note names.
pub fn hint_in(note: &[u8]) -> Option<Lsn> {
    Some(u64::from_le_bytes(note.try_into().ok()?).into())
}

pub fn note_for(start: Lsn) -> [u8; 8] {
    u64::from(start).to_le_bytes()
}

impl Log<'_> {
    /// Visits the records from `start` on.
    #[inline]
    pub fn walk(
        &self,
        start: Lsn,
        mut visit: impl FnMut(Record<'_>, At) -> Result<()>,
    ) -> Result<()> {
        if start >= self.kept.end {
            return Ok(());
        }
        let (mut reader, mut batch_start) = ((self.read_from)(start)?, None);
        while reader.position() < self.kept.end {
            let record = match reader.next_record() {
                Ok(Some(record)) if record.lsn() < self.kept.end => record,
                // Behind padding, the reader has gone on to what a repair is about to drop.
                Err(error) if error.lsn().is_none_or(|lsn| lsn < self.kept.end) => {
                    return Err(error);
                }
                _ => break,
            };
            let at =
                At { batch_start: *batch_start.get_or_insert(record.lsn()), lsn: record.lsn() };
            batch_start.take_if(|_| record.ends_batch());
            visit(Record::read(record.data(), at.lsn)?, at)?;
        }
        Ok(())
    }

    /// The starts of the whole saves. It reads all records.
    pub fn saves(&self) -> Result<Vec<Lsn>> {
        let mut starts = Vec::new();
        let walked = self.walk(self.kept.start, |record, at| {
            if let Record::End { start, .. } = record {
                starts.extend((self.kept.start..=at.lsn).contains(&start).then_some(start));
            }
            Ok(())
        });
        walked.map_err(as_damage).map(|()| starts)
    }

    /// Goes by the save at `hint` if there is a whole one, and else by the last.
    pub fn rebuild(&self, hint: Option<Lsn>) -> Result<Rebuilt> {
        if let Some(start) = hint.filter(|start| self.kept.contains(start))
            && let Ok(rebuilt) = self.replay_from_save(start)?
        {
            return Ok(rebuilt);
        }
        // The log has been cut since, and something else may lie there by now.
        match self.saves()?.pop() {
            Some(start) => self.replay_from_save(start)?.map_err(as_damage),
            None => self.replay_without_save(),
        }
    }

    /// The inner error says why no whole save starts at `start`.
    fn replay_from_save(&self, start: Lsn) -> Result<Result<Rebuilt>> {
        let (mut base, mut last_save) = (Base::default(), None);
        let walked = self.walk(start, |record, at| {
            match (record, last_save) {
                (Record::Op(id, op), Some(_)) => {
                    base.take(id, op, Location::of(op, at.batch_start, at.lsn))?
                }
                (Record::Op(id, op), None) => base.put_off(id, op, at),
                (Record::Saved(id, saved), None) => {
                    base.add(id, saved, start..at.lsn).ok_or_else(|| impossible(at.lsn))?
                }
                (Record::End { start: own, floor }, None) => {
                    (own == start && base.is_sound(start, floor))
                        .then_some(())
                        .ok_or_else(|| impossible(at.lsn))?;
                    last_save = Some(start);
                    base.catch_up()?;
                }
                (Record::End { start: own, .. }, Some(_)) if (start..=at.lsn).contains(&own) => {
                    last_save = Some(own)
                }
                _ => {}
            }
            Ok(())
        });
        match (walked, last_save) {
            (Ok(()), Some(_)) => Ok(Ok(self.finish(base, last_save))),
            (Ok(()), None) => Ok(Err(impossible(start))),
            (Err(error), None)
                if matches!(error.kind(), ErrorKind::InvalidLsn | ErrorKind::Damaged) =>
            {
                Ok(Err(error))
            }
            (Err(error), _) => Err(as_damage(error)),
        }
    }

    fn replay_without_save(&self) -> Result<Rebuilt> {
        let mut streams = HashMap::<u64, Option<Stream>>::new();
        let walked = self.walk(self.kept.start, |record, at| {
            let Record::Op(id, mut op) = record else { return Ok(()) };
            let stream = streams.entry(id).or_default();
            let own = stream.as_ref().map(|stream| stream.bounds).unwrap_or_default();
            if let Op::Copy(index, entry) = op
                && (index == own.end || own.is_empty() && index > own.end)
            {
                // Its original is gone.
                op = Op::Push(index, entry);
            }
            Stream::apply(stream, op, Location::of(op, at.batch_start, at.lsn));
            Ok(())
        });
        walked.map_err(as_damage).map(|()| self.finish(Base { streams, ..Base::default() }, None))
    }

    fn finish(&self, Base { streams, lowest, .. }: Base, last_save: Option<Lsn>) -> Rebuilt {
        let mut rebuilt = Rebuilt { last_save, ..Rebuilt::default() };
        let may_lack = lowest.is_some_and(|lowest| lowest < self.kept.start);
        for (id, mut stream) in streams {
            if may_lack && self.trim_to_kept(&mut stream) || last_save.is_none() && stream.is_some()
            {
                rebuilt.incomplete.push(id);
            }
            rebuilt.streams.extend(stream.map(|stream| (id, stream)));
        }
        rebuilt.incomplete.sort_unstable();
        rebuilt
    }

    /// Trims a stream past the last of its entries that the log no longer keeps, and tells if there is one.
    fn trim_to_kept(&self, slot: &mut Option<Stream>) -> bool {
        let Some(stream) = slot else { return false };
        let gone = stream
            .locations
            .from(0)
            .enumerate()
            .filter(|(_, at)| at.batch_start() < self.kept.start);
        let Some((place, location)) = gone.last() else { return false };
        let trim = Op::Trim(stream.bounds.first + place as u64 + 1);
        Stream::apply(slot, trim, location);
        true
    }
}

impl Base {
    fn is_sound(&self, start: Lsn, floor: Lsn) -> bool {
        let mut all = self.streams.values().flatten().map(|stream| stream.bounds);
        floor <= self.lowest.map_or(start, |lowest| lowest.min(start))
            && all.all(|bounds| bounds == Bounds::new(bounds.trimmed, bounds.range()))
    }

    fn put_off(&mut self, id: u64, op: Op<'_>, at: At) {
        let bare = match op {
            Op::Push(index, _) => Op::Push(index, &[]),
            Op::Copy(index, _) => Op::Copy(index, &[]),
            op => op,
        };
        let mut bytes = Vec::new();
        let rest = Record::Op(id, bare).encode(&mut bytes);
        bytes.extend_from_slice(rest);
        self.steps.push((bytes.into(), Location::of(op, at.batch_start, at.lsn)));
    }

    fn catch_up(&mut self) -> Result<()> {
        for (bytes, location) in std::mem::take(&mut self.steps) {
            if let Some(Record::Op(id, op)) = Record::decode(&bytes)
                && self.as_of.get(&id).is_none_or(|&as_of| location.lsn >= as_of)
            {
                self.take(id, op, location)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn take(&mut self, id: u64, op: Op<'_>, location: Location) -> Result<()> {
        let stream = self.streams.entry(id).or_default();
        let bounds = stream.as_ref().map(|stream| stream.bounds);
        Bounds::check(bounds, id, op).map_err(|error| broken(error, location.lsn))?;
        Stream::apply(stream, op, location);
        if stream.is_none() {
            self.streams.remove(&id);
        }
        Ok(())
    }

    /// `span` is from the save's start to this record. `None` if the record is impossible.
    fn add(&mut self, id: u64, saved: Saved<'_>, span: Range<Lsn>) -> Option<()> {
        let mut begin = |as_of: Lsn, stream| {
            self.streams.insert(id, stream);
            let is_first = self.as_of.insert(id, as_of).is_none();
            (is_first && span.start <= as_of && as_of <= span.end).then_some(())
        };
        match saved {
            Saved::Absent { as_of } => begin(as_of, None),
            Saved::Stream { as_of, trimmed, first } => {
                let mut stream = Stream::default();
                stream.bounds = Bounds { trimmed, first, end: first };
                begin(as_of, Some(stream))
            }
            Saved::Value(key, value) => {
                self.streams.get_mut(&id)?.as_mut().map(|stream| stream.set(key, Some(value)))
            }
            Saved::Locations(bytes) => {
                let (stream, as_of) = (self.streams.get_mut(&id)?.as_mut()?, self.as_of[&id]);
                let lowest = stream.locations.load(bytes, as_of)?;
                self.lowest = Some(self.lowest.map_or(lowest, |other| other.min(lowest)));
                stream.bounds.end = stream.bounds.first + stream.locations.len() as u64;
                (stream.bounds.end <= MAX_INDEX + 1).then_some(())
            }
        }
    }
}

fn impossible(lsn: Lsn) -> Error {
    broken("a saved index is impossible", lsn)
}
