//! Looking at the streams of a log that is not open here: listing, reading, verifying, and planning a cut.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;

use super::entries::{Entries, as_damage, misplaced, no_stream};
use super::locations::Location;
use super::record::{Op, Record, broken};
use super::replay::{Log, Rebuilt, hint_in};
use super::stream::Stream;
#[cfg(doc)]
use crate::error::ErrorKind::*;
use crate::error::{Error, ErrorKind, Result};
use crate::inspect::Inspection;
use crate::lsn::Lsn;
use crate::read::Reader;

/// Reading on for this many bytes costs less than starting a new reader.
const NEAR: u64 = 256 << 10;

/// The streams of an inspected log, as opening it would find them. See [`Inspection::streams`].
pub struct View<'a> {
    log: &'a Inspection,
    index: Rebuilt,
}

/// What ending a log early costs its streams. See [`Inspection::stream_losses`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Losses {
    /// The streams that lose what was done to them from there on, if only that an entry was copied.
    /// If damage hides that, all are listed.
    pub set_back: Vec<u64>,
    /// Those that also lose entries or values from before, which the log has since let go of.
    pub incomplete: Vec<u64>,
}

impl Inspection {
    /// Its streams. This reads the saved index and the changes since; of an archive, all records.
    ///
    /// # Errors
    /// - [`Unsupported`] if it is no log of streams.
    /// - Those of [`Reader::next_record`]: among them [`WrongKey`] if it is encrypted and still locked.
    pub fn streams(&self) -> Result<View<'_>> {
        Ok(View { log: self, index: self.rebuild(self.end_lsn())? })
    }

    /// What its streams would lose by a truncation, repair or restore that ends it at `end`, the start
    /// or the end of a batch. The ids are in rising order.
    ///
    /// # Errors
    /// Those of [`streams`](Self::streams), but for damage from `end` on.
    pub fn stream_losses(&self, end: Lsn) -> Result<Losses> {
        let cut = self.rebuild(end)?;
        let whole = match self.rebuild(self.end_lsn()) {
            Err(error) if error.kind() == ErrorKind::Damaged => None,
            whole => Some(whole?.streams),
        };
        let mut ids = BTreeSet::from_iter(
            cut.streams.keys().chain(whole.iter().flat_map(BTreeMap::keys)).copied(),
        );
        let whole = whole.filter(|_| self.damage().is_none());
        let is_set_back =
            |id: &u64| whole.as_ref().is_none_or(|whole| whole.get(id) != cut.streams.get(id));
        let set_back = ids.iter().copied().filter(is_set_back).collect();
        if cut.last_save.is_some() {
            return Ok(Losses { set_back, incomplete: cut.incomplete });
        }
        // With no save left, all that is known of a stream may be that it was removed later.
        let walked = self.up_to(self.end_lsn(), |log| {
            log.walk(end, |record, _| {
                if let Record::Op(id, Op::Remove) = record {
                    ids.insert(id);
                }
                Ok(())
            })
        });
        walked.err().filter(|error| error.kind() != ErrorKind::Damaged).map_or(Ok(()), Err)?;
        Ok(Losses { set_back, incomplete: ids.into_iter().collect() })
    }

    fn rebuild(&self, end: Lsn) -> Result<Rebuilt> {
        if !self.features().contains(&"streams") {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "the log holds no streams; read its records",
            ));
        }
        self.up_to(end, |log| log.rebuild(hint_in(&self.last_checkpoint().note)))
    }

    fn up_to<T>(&self, end: Lsn, work: impl FnOnce(Log<'_>) -> T) -> T {
        work(Log {
            read_from: &|lsn| self.read_from(lsn),
            kept: self.last_checkpoint().lsn.min(end)..end,
        })
    }
}

impl View<'_> {
    /// As [`Streams::ids`](super::Streams::ids).
    pub fn ids(&self) -> Vec<u64> {
        self.index.streams.keys().copied().collect()
    }

    /// As [`Streams::range`](super::Streams::range).
    pub fn range(&self, stream: u64) -> Option<Range<u64>> {
        self.index.streams.get(&stream).map(|stream| stream.bounds.range())
    }

    /// The bytes of a stream's entries together; zero if there is no such stream.
    pub fn entry_bytes(&self, stream: u64) -> u64 {
        let locations =
            self.index.streams.get(&stream).into_iter().flat_map(|stream| stream.locations.from(0));
        locations.map(|location| u64::from(location.len)).sum()
    }

    /// As [`Streams::values`](super::Streams::values).
    pub fn values(&self, stream: u64) -> BTreeMap<Vec<u8>, Vec<u8>> {
        self.index.streams.get(&stream).map(Stream::owned_values).unwrap_or_default()
    }

    /// As [`Streams::incomplete`](super::Streams::incomplete).
    pub fn incomplete(&self) -> &[u64] {
        &self.index.incomplete
    }

    /// As [`Streams::read`](super::Streams::read).
    ///
    /// # Errors
    /// Those of that. [`Trimmed`] is also for entries that a live log has since moved; inspect it again.
    pub fn read(
        &self,
        stream: u64,
        range: Range<u64>,
        max_bytes: usize,
        entries: &mut Entries,
    ) -> Result<()> {
        entries.clear(stream, range.start);
        let found = self.index.streams.get(&stream).ok_or_else(|| no_stream(stream))?;
        entries.plan_range(found, &range, max_bytes)?;
        entries.fetch(|lsns, visit| {
            let mut last: Option<Reader> = None;
            for (place, &lsn) in lsns.iter().enumerate() {
                let near = last
                    .take()
                    .filter(|reader| (lsn.minus(NEAR)..=lsn).contains(&reader.position()));
                let reader = last.insert(near.map_or_else(|| self.log.read_from(lsn), Ok)?);
                loop {
                    match reader.next_record()? {
                        Some(record) if record.lsn() < lsn => {}
                        found => break visit(place, found.map_or(&[], |record| record.data())),
                    }
                }
            }
            Ok(())
        })
    }

    /// Checks the index against the records from the checkpoint on: that each entry lies where it says,
    /// in the last record with its index, that each value is the last that was put, and that the oldest
    /// whole save leads to the same streams.
    ///
    /// # Errors
    /// [`Damaged`], with the LSN where they differ, and those of [`Inspection::streams`].
    pub fn verify(&self) -> Result<()> {
        self.log.up_to(self.log.end_lsn(), |log| {
            self.check_locations(&log)?;
            self.check_values(&log)?;
            let Some(&oldest) = log.saves()?.first() else { return Ok(()) };
            let (own, other) = (&self.index.streams, log.rebuild(Some(oldest))?.streams);
            let differing = own.keys().chain(other.keys()).find(|id| own.get(id) != other.get(id));
            differing.map_or(Ok(()), |id| {
                let problem =
                    format_args!("the saved index has stream {id} otherwise than the records");
                Err(broken(problem, self.index.last_save.unwrap_or(oldest)))
            })
        })
    }

    fn check_values(&self, log: &Log<'_>) -> Result<()> {
        // By stream and key, the puts and deletes that disagree with the index and are the last so far.
        let mut differing = BTreeMap::<u64, BTreeMap<Vec<u8>, Lsn>>::new();
        log.walk(log.kept.start, |record, at| {
            let (id, key, value) = match record {
                Record::Op(id, Op::Put(key, value)) => (id, key, Some(value)),
                Record::Op(id, Op::Delete(key)) => (id, key, None),
                Record::Op(id, Op::Remove) => {
                    differing.remove(&id);
                    return Ok(());
                }
                _ => return Ok(()),
            };
            let keys = differing.entry(id).or_default();
            match self.index.streams.get(&id).and_then(|stream| stream.get(key)) == value {
                true => keys.remove(key),
                false => keys.insert(key.to_vec(), at.lsn),
            };
            Ok(())
        })?;
        let first = differing.iter().find_map(|(id, keys)| Some((id, *keys.values().next()?)));
        first.map_or(Ok(()), |(id, lsn)| {
            Err(broken(format_args!("the saved index has another value for stream {id}"), lsn))
        })
    }

    fn check_locations(&self, log: &Log<'_>) -> Result<()> {
        let (streams, mut found) = (&self.index.streams, BTreeMap::<u64, usize>::new());
        let walked = log.walk(log.kept.start, |record, at| {
            if let Record::Op(id, op @ (Op::Push(index, _) | Op::Copy(index, _))) = record
                && let Some(held) = streams.get(&id).and_then(|stream| stream.from(index).next())
                && held.lsn <= at.lsn
            {
                if held != Location::of(op, at.batch_start, at.lsn) {
                    return Err(misplaced((id, index), held.lsn));
                }
                *found.entry(id).or_default() += 1;
            }
            Ok(())
        });
        walked.map_err(as_damage)?;
        let lacking = streams
            .iter()
            .find(|(id, stream)| stream.locations.len() != found.get(id).map_or(0, |&it| it));
        lacking.map_or(Ok(()), |(id, _)| {
            let problem =
                format_args!("stream {id} has entries that are not where the index has them");
            Err(broken(problem, self.index.last_save.unwrap_or(log.kept.start)))
        })
    }
}

impl fmt::Debug for View<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("View").field("streams", &self.index.streams.len()).finish_non_exhaustive()
    }
}
