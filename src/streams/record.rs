//! The records of a log of streams, as `docs/format.md` gives them: a kind, numbers, and bytes.

use crate::codec::Batch;
use crate::error::{Error, Result};
use crate::format::varint;
use crate::lsn::Lsn;

pub const MAX_INDEX: u64 = (1 << 63) - 1;
pub const MAX_KEY: usize = 4 << 10;
pub const MAX_VALUE: usize = 1 << 20;
pub const MAX_STREAMS: u64 = 1 << 20;

/// What a record does to its stream.
#[derive(Clone, Copy, Debug)]
pub enum Op<'a> {
    Push(u64, &'a [u8]),
    Put(&'a [u8], &'a [u8]),
    Delete(&'a [u8]),
    Cut(u64),
    Trim(u64),
    Remove,
    /// The entry with this index now lies here.
    Copy(u64, &'a [u8]),
}

/// A stream's share of a saved index.
#[derive(Clone, Copy, Debug)]
pub enum Saved<'a> {
    /// It is as the records below `as_of` left it.
    Stream {
        as_of: Lsn,
        trimmed: u64,
        first: u64,
    },
    /// Where its next entries lie.
    Locations(&'a [u8]),
    Value(&'a [u8], &'a [u8]),
    /// The records below `as_of` left no such stream.
    Absent {
        as_of: Lsn,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Record<'a> {
    Op(u64, Op<'a>),
    Saved(u64, Saved<'a>),
    /// The index that has been saved since `start` is whole, and needs no batch before `floor`.
    End {
        start: Lsn,
        floor: Lsn,
    },
}

impl<'a> Record<'a> {
    /// `front` is only a buffer.
    #[inline]
    pub fn add_to(self, batch: &mut Batch, front: &mut Vec<u8>) {
        let rest = self.encode(front);
        batch.push_after(front, rest);
    }

    /// Replaces `front` with the start of its bytes, and gives the rest.
    #[inline]
    pub fn encode(self, front: &mut Vec<u8>) -> &'a [u8] {
        let mut add = |kind: u8, numbers: &[u64], key: &[u8], rest: &'a [u8]| {
            front.clear();
            front.push(kind);
            numbers.iter().for_each(|&number| varint::put(front, number));
            front.extend_from_slice(key);
            rest
        };
        match self {
            Record::Op(id, Op::Push(index, data)) => add(1, &[id, index], &[], data),
            Record::Op(id, Op::Put(key, value)) => add(2, &[id, key.len() as u64], key, value),
            Record::Op(id, Op::Delete(key)) => add(3, &[id], &[], key),
            Record::Op(id, Op::Cut(index)) => add(4, &[id, index], &[], &[]),
            Record::Op(id, Op::Trim(index)) => add(5, &[id, index], &[], &[]),
            Record::Op(id, Op::Remove) => add(6, &[id], &[], &[]),
            Record::Op(id, Op::Copy(index, data)) => add(7, &[id, index], &[], data),
            Record::Saved(id, Saved::Stream { as_of, trimmed, first }) => {
                add(8, &[id, as_of.into(), trimmed, first], &[], &[])
            }
            Record::Saved(id, Saved::Locations(bytes)) => add(9, &[id], &[], bytes),
            Record::Saved(id, Saved::Value(key, value)) => {
                add(10, &[id, key.len() as u64], key, value)
            }
            Record::Saved(id, Saved::Absent { as_of }) => add(11, &[id, as_of.into()], &[], &[]),
            Record::End { start, floor } => add(12, &[start.into(), floor.into()], &[], &[]),
        }
    }

    /// For the record at `lsn`.
    #[inline(always)]
    pub fn read(bytes: &'a [u8], lsn: Lsn) -> Result<Record<'a>> {
        Record::decode(bytes).ok_or_else(|| broken("a record is none that streams have", lsn))
    }

    #[inline(always)]
    pub fn decode(mut bytes: &'a [u8]) -> Option<Record<'a>> {
        let bytes = &mut bytes;
        let (kind, id) = (*bytes.split_off_first()?, number(bytes, u64::MAX)?);
        let record = match kind {
            1 => Record::Op(id, Op::Push(number(bytes, MAX_INDEX)?, std::mem::take(bytes))),
            2 => pair(bytes).map(|(key, value)| Record::Op(id, Op::Put(key, value)))?,
            3 => Record::Op(id, Op::Delete(bytes.split_off(..bytes.len().min(MAX_KEY))?)),
            4 => Record::Op(id, Op::Cut(number(bytes, u64::MAX)?)),
            5 => Record::Op(id, Op::Trim(number(bytes, MAX_INDEX + 1)?)),
            6 => Record::Op(id, Op::Remove),
            7 => Record::Op(id, Op::Copy(number(bytes, MAX_INDEX)?, std::mem::take(bytes))),
            8 => {
                let (as_of, trimmed) = (position(bytes)?, number(bytes, MAX_INDEX + 1)?);
                let first = number(bytes, MAX_INDEX + 1).filter(|&first| first >= trimmed)?;
                Record::Saved(id, Saved::Stream { as_of, trimmed, first })
            }
            9 => Record::Saved(id, Saved::Locations(std::mem::take(bytes))),
            10 => pair(bytes).map(|(key, value)| Record::Saved(id, Saved::Value(key, value)))?,
            11 => Record::Saved(id, Saved::Absent { as_of: position(bytes)? }),
            12 => Record::End { start: id.into(), floor: position(bytes)? },
            _ => return None,
        };
        bytes.is_empty().then_some(record)
    }
}

/// The records of a batch that a change or a copy has been put in.
pub fn ops_of(batch: &Batch) -> impl Iterator<Item = (u64, Op<'_>)> {
    batch.records().map(|(bytes, _)| match Record::decode(bytes) {
        Some(Record::Op(id, op)) => (id, op),
        _ => unreachable!("its limits were checked as it was added"),
    })
}

#[inline(always)]
pub fn number(bytes: &mut &[u8], most: u64) -> Option<u64> {
    varint::take(bytes, 10).filter(|&number| number <= most)
}

fn position(bytes: &mut &[u8]) -> Option<Lsn> {
    number(bytes, Lsn::LIMIT.into()).map(Lsn::from)
}

fn pair<'a>(bytes: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let len = number(bytes, MAX_KEY as u64)? as usize;
    Some((bytes.split_off(..len)?, bytes.split_off(..bytes.len().min(MAX_VALUE))?))
}

/// For a record whose checksums pass. A repair goes by those, and so would not help.
#[cold]
pub fn broken(problem: impl std::fmt::Display, lsn: Lsn) -> Error {
    Error::damaged_with(format_args!("{problem}; restore a backup, or truncate the log")).at(lsn)
}
