//! One stream, and what each record does to it: the same when it is appended and when it is replayed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::locations::{Location, Locations};
use super::record::Op;
use crate::error::{Error, ErrorKind, Result};

/// The most that a stream takes in a save, without its entries and values.
pub const STREAM_WEIGHT: u64 = 128;

/// The indices of a stream. With no entries, all three are the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    /// No entry may be pushed below this.
    pub trimmed: u64,
    pub first: u64,
    pub end: u64,
}

impl Bounds {
    pub fn new(trimmed: u64, entries: Range<u64>) -> Bounds {
        let Range { start: first, end } =
            if entries.is_empty() { trimmed..trimmed } else { entries };
        Bounds { trimmed, first, end }
    }

    pub fn range(self) -> Range<u64> {
        self.first..self.end
    }

    pub fn is_empty(self) -> bool {
        self.first == self.end
    }

    #[inline]
    fn continues_at(self, index: u64) -> bool {
        !self.is_empty() && (self.first..=self.end).contains(&index)
    }

    /// Fails unless the stream `id`, which may not exist, can take `op`.
    #[inline]
    pub fn check(bounds: Option<Bounds>, id: u64, op: Op<'_>) -> Result<()> {
        let (Some(bounds @ Bounds { trimmed, first, end }), Op::Push(index, _)) = (bounds, op)
        else {
            return Ok(());
        };
        let problem = match index {
            _ if bounds.continues_at(index) || bounds.is_empty() && index >= trimmed => {
                return Ok(());
            }
            _ if index < trimmed => format!("it has been trimmed below {trimmed}"),
            _ if index < first => format!("its entries start at {first}; cut them first"),
            _ => format!("that would leave a gap, as its next index is {end}"),
        };
        let message = format!("stream {id} cannot take the entry {index}: {problem}");
        Err(Error::new(ErrorKind::InvalidIndex, message))
    }

    /// A push that fails its check starts the entries anew.
    #[inline]
    pub fn after(bounds: Option<Bounds>, op: Op<'_>) -> Option<Bounds> {
        let own @ Bounds { trimmed, first, end } = bounds.unwrap_or_default();
        match op {
            Op::Push(index, _) if own.continues_at(index) => Some(Bounds { end: index + 1, ..own }),
            Op::Push(index, _) => Some(Bounds::new(trimmed.min(index), index..index + 1)),
            Op::Trim(index) => Some(Bounds::new(trimmed.max(index), first.max(index)..end)),
            Op::Cut(index) => bounds.and(Some(Bounds::new(trimmed, first..end.min(index)))),
            Op::Put(..) => Some(own),
            Op::Delete(_) | Op::Copy(..) => bounds,
            Op::Remove => None,
        }
    }
}

type Values = BTreeMap<Box<[u8]>, Arc<[u8]>>;

#[derive(Clone, Default, PartialEq)]
pub struct Stream {
    pub bounds: Bounds,
    pub locations: Locations,
    /// Clones share them.
    values: Arc<Values>,
    values_weight: u64,
}

/// The most that a value takes in a save.
pub fn value_weight(key: &[u8], value: &[u8]) -> u64 {
    let len = (key.len() + value.len()) as u64;
    48 + len + len / 256
}

impl Stream {
    /// Does what the record at `location` says to a stream that may not exist. Gives the index from
    /// which it has cut or replaced entries, if it has.
    #[inline]
    pub fn apply(slot: &mut Option<Stream>, op: Op<'_>, location: Location) -> Option<u64> {
        let Some(new) = Bounds::after(slot.as_ref().map(|stream| stream.bounds), op) else {
            return slot.take().map(|_| 0);
        };
        let stream = slot.get_or_insert_default();
        let (old, len) =
            (std::mem::replace(&mut stream.bounds, new), (new.end - new.first) as usize);
        match op {
            Op::Push(..) => {
                stream.locations.keep_first(len - 1);
                stream.locations.push(location);
            }
            Op::Cut(_) => stream.locations.keep_first(len),
            Op::Trim(_) => stream.locations.keep_last(len),
            Op::Copy(index, _) if new.range().contains(&index) => {
                stream.locations.replace((index - new.first) as usize, location);
            }
            Op::Put(key, value) => stream.set(key, Some(value)),
            Op::Delete(key) => stream.set(key, None),
            Op::Copy(..) | Op::Remove => {}
        }
        // A stream that a cut has emptied may start again lower.
        let from = match op {
            Op::Push(index, _) => index,
            Op::Cut(_) => new.end,
            _ => return None,
        };
        (!old.is_empty() && from < old.end).then_some(from)
    }

    pub fn set(&mut self, key: &[u8], value: Option<&[u8]>) {
        let (values, weight) =
            (Arc::make_mut(&mut self.values), |value: &[u8]| value_weight(key, value));
        let old = match value {
            Some(value) => values.insert(key.into(), value.into()),
            None => values.remove(key),
        };
        self.values_weight += value.map_or(0, weight);
        self.values_weight -= old.as_deref().map_or(0, weight);
    }

    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        self.values.get(key).map(|value| &**value)
    }

    pub fn values(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.values.iter().map(|(key, value)| (&**key, &**value))
    }

    pub fn owned_values(&self) -> BTreeMap<Vec<u8>, Vec<u8>> {
        self.values().map(|(key, value)| (key.to_vec(), value.to_vec())).collect()
    }

    /// Where the entries from `index` on lie. Nothing, unless it holds that one.
    #[inline]
    pub fn from(&self, index: u64) -> impl Iterator<Item = Location> {
        let Bounds { first, end, .. } = self.bounds;
        self.locations.from((if index < first { end } else { index.min(end) } - first) as usize)
    }

    /// The most that it takes in a save.
    pub fn weight(&self) -> u64 {
        STREAM_WEIGHT + self.locations.weight() + self.values_weight
    }
}
