//! What a caller wants done to streams, all or nothing.

use std::fmt;

use super::record::{MAX_INDEX, MAX_KEY, MAX_STREAMS, MAX_VALUE, Op, Record};
use super::stream::value_weight;
use crate::codec::Batch;
#[cfg(doc)]
use crate::error::ErrorKind::*;
use crate::error::{Error, ErrorKind, Result};

/// Steps on any number of streams, which take effect in order, and all or not at all.
///
/// Nothing is checked against the streams until it is [appended](super::Streams::append). A step that
/// passes a limit makes the whole change be refused until it is cleared. A change is reusable:
/// appending leaves it as it is, and [`clear`](Self::clear) keeps its memory.
#[derive(Clone, Default)]
pub struct Change {
    batch: Batch,
    front: Vec<u8>,
    refusal: Option<Error>,
    /// Whether it has a push or a put.
    pub(super) adds: bool,
    /// The most that its values take in a save.
    pub(super) values_weight: u64,
}

impl Change {
    /// The highest index of an entry: 2^63 - 1.
    pub const MAX_INDEX: u64 = MAX_INDEX;

    /// The most bytes in a value's key: 4 KiB.
    pub const MAX_KEY_BYTES: usize = MAX_KEY;

    /// The most bytes in a value: 1 MiB.
    pub const MAX_VALUE_BYTES: usize = MAX_VALUE;

    /// The most steps in a change. With up to 21 bytes for each, they hold up to [`Batch::MAX_BYTES`].
    pub const MAX_STEPS: usize = Batch::MAX_RECORDS;

    /// The most streams in a log, and in a change: 1,048,576.
    pub const MAX_STREAMS: usize = MAX_STREAMS as usize;

    /// An empty change. It allocates nothing.
    pub fn new() -> Change {
        Change::default()
    }

    /// Adds the entry `index`, which may be empty, and creates the stream if need be.
    ///
    /// `index` is the end of the stream's range. Or it is one that the stream holds: the entries from
    /// there on are then replaced. A stream with no entries starts anywhere from its trim point on.
    /// Any other index refuses the change as [`InvalidIndex`].
    pub fn push(&mut self, stream: u64, index: u64, entry: &[u8]) {
        self.adds = true;
        self.add(stream, Op::Push(index, entry), check_index(stream, index, MAX_INDEX));
    }

    /// Sets the value of `key`, and creates the stream if need be. All values are kept in memory.
    pub fn put(&mut self, stream: u64, key: &[u8], value: &[u8]) {
        self.adds = true;
        self.values_weight += value_weight(key, value);
        let checked = check_len("key", key, MAX_KEY).and(check_len("value", value, MAX_VALUE));
        self.add(stream, Op::Put(key, value), checked);
    }

    /// Removes the value of `key`, if there is one.
    pub fn delete(&mut self, stream: u64, key: &[u8]) {
        self.add(stream, Op::Delete(key), check_len("key", key, MAX_KEY));
    }

    /// Drops the entries from `index` on, if there are any.
    pub fn cut(&mut self, stream: u64, index: u64) {
        self.add(stream, Op::Cut(index), Ok(()));
    }

    /// Drops the entries below `index`, which becomes the stream's *trim point* unless that is higher.
    ///
    /// It may lie past the end, as when a snapshot is installed. It creates the stream if need be.
    pub fn trim(&mut self, stream: u64, index: u64) {
        self.add(stream, Op::Trim(index), check_index(stream, index, MAX_INDEX + 1));
    }

    /// Drops the stream, if there is one, with its values and its trim point. Its id can be used again.
    pub fn remove(&mut self, stream: u64) {
        self.add(stream, Op::Remove, Ok(()));
    }

    /// Removes all steps.
    pub fn clear(&mut self) {
        self.batch.clear();
        (self.refusal, self.adds, self.values_weight) = (None, false, 0);
    }

    /// How many steps it holds.
    pub fn len(&self) -> usize {
        self.batch.len()
    }

    /// Whether no step has been added.
    pub fn is_empty(&self) -> bool {
        self.batch.is_empty() && self.refusal.is_none()
    }

    #[inline]
    fn add(&mut self, stream: u64, op: Op<'_>, checked: Result<()>) {
        match checked {
            Ok(()) => Record::Op(stream, op).add_to(&mut self.batch, &mut self.front),
            Err(error) => _ = self.refusal.get_or_insert(error),
        }
    }

    /// Its records, unless a step has passed a limit.
    pub(super) fn batch(&mut self) -> Result<&mut Batch> {
        self.refusal.clone().map_or(Ok(&mut self.batch), Err)
    }
}

fn check_index(stream: u64, index: u64, most: u64) -> Result<()> {
    if index <= most {
        return Ok(());
    }
    let message = format!("stream {stream} cannot take the index {index}; keep it to {most}");
    Err(Error::new(ErrorKind::InvalidIndex, message))
}

fn check_len(what: &str, bytes: &[u8], most: usize) -> Result<()> {
    if bytes.len() <= most {
        return Ok(());
    }
    let message = format!("a {what} has {} bytes; keep it to {most}", bytes.len());
    Err(Error::new(ErrorKind::TooLarge, message))
}

impl fmt::Debug for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Change").field("steps", &self.len()).finish_non_exhaustive()
    }
}
