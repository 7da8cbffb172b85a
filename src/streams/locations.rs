//! Where a stream's entries lie in the log, in 16 bytes each.
//!
//! They are kept in blocks that clones share. So a save or a survey clones them under the stream's
//! lock, and goes through them without it.

use std::collections::VecDeque;
use std::sync::Arc;

use super::record::{Op, number};
use crate::format::record::MAX_PAYLOAD;
use crate::format::varint;
use crate::lsn::Lsn;

const BLOCK: usize = 128;

/// What the step from one LSN to the next takes in a save, in a log of up to 2 TiB.
const STEP_BYTES: u64 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    pub lsn: Lsn,
    /// The entry's.
    pub len: u32,
    /// How far before `lsn` its batch starts.
    back: u32,
}

impl Location {
    /// That of the record at `lsn`, which does `op`.
    #[inline]
    pub fn of(op: Op<'_>, batch_start: Lsn, lsn: Lsn) -> Location {
        let len = if let Op::Push(_, entry) | Op::Copy(_, entry) = op { entry.len() } else { 0 };
        Location { lsn, len: len as u32, back: lsn.since(batch_start) as u32 }
    }

    /// The log must be kept from here on.
    #[inline]
    pub fn batch_start(self) -> Lsn {
        self.lsn.minus(self.back.into())
    }

    /// The most that it takes in a save.
    #[inline]
    pub fn weight(self) -> u64 {
        let size = |number: u32| if number < 1 << 14 { 2 } else { 5 };
        STEP_BYTES + size(self.len) + size(self.back)
    }

    /// `previous` is the LSN that was encoded last, and becomes this one.
    pub fn encode(self, previous: &mut Lsn, bytes: &mut Vec<u8>) {
        let previous = std::mem::replace(previous, self.lsn);
        let (ahead, behind) = (self.lsn.since(previous), previous.since(self.lsn));
        let step = 2 * (ahead + behind) - u64::from(behind > 0);
        [step, self.len.into(), self.back.into()].into_iter().for_each(|it| varint::put(bytes, it));
    }

    #[inline(always)]
    fn decode(previous: Lsn, bytes: &mut &[u8]) -> Option<Location> {
        let step = number(bytes, 2 * u64::from(Lsn::LIMIT))?;
        let lsn =
            u64::from(previous).checked_add_signed((step / 2) as i64 ^ -((step % 2) as i64))?;
        let len = number(bytes, MAX_PAYLOAD as u64)? as u32;
        let back = number(bytes, lsn.min(u32::MAX.into()))? as u32;
        Some(Location { lsn: lsn.into(), len, back })
    }
}

#[derive(Clone, Default)]
pub struct Locations {
    /// Each is full.
    blocks: VecDeque<Arc<[Location]>>,
    /// Those after the blocks, which would not fill one.
    rest: Vec<Location>,
    /// How many at the start of the first block, or else of `rest`, have been dropped.
    skip: usize,
    weight: u64,
}

impl Locations {
    #[inline]
    pub fn len(&self) -> usize {
        self.blocks.len() * BLOCK + self.rest.len() - self.skip
    }

    /// The most that they take in a save.
    pub fn weight(&self) -> u64 {
        self.weight
    }

    /// Those from the one at `place`, which is at most `len`.
    #[inline]
    pub fn from(&self, place: usize) -> impl Iterator<Item = Location> {
        let (block, mut skip) = self.find(place);
        let blocks = self.blocks.range(block..).map(|block| &**block).chain([&*self.rest]);
        blocks.flat_map(move |block| &block[std::mem::take(&mut skip)..]).copied()
    }

    /// The block with `place`, where `rest` counts as the last, and the place within it.
    #[inline]
    fn find(&self, place: usize) -> (usize, usize) {
        ((self.skip + place) / BLOCK, (self.skip + place) % BLOCK)
    }

    #[inline]
    pub fn push(&mut self, location: Location) {
        self.rest.push(location);
        self.weight += location.weight();
        self.close_block();
    }

    #[inline]
    fn close_block(&mut self) {
        if self.rest.len() == BLOCK {
            self.blocks.push_back(self.rest[..].into());
            self.rest.clear();
        }
    }

    /// Adds those of one record of a save, and gives the lowest start of their batches. `None` unless
    /// all are sound and lie below `end`.
    #[inline(never)]
    pub fn load(&mut self, mut bytes: &[u8], end: Lsn) -> Option<Lsn> {
        let (mut previous, mut lowest, mut weight) = (Lsn::ZERO, end, 0);
        let mut block = [Location { lsn: previous, len: 0, back: 0 }; BLOCK];
        while !bytes.is_empty() {
            let mut count = 0;
            while count < BLOCK - self.rest.len() && !bytes.is_empty() {
                let location = Location::decode(previous, &mut bytes).filter(|it| it.lsn < end)?;
                (previous, lowest) = (location.lsn, lowest.min(location.batch_start()));
                (block[count], count, weight) = (location, count + 1, weight + location.weight());
            }
            self.rest.extend_from_slice(&block[..count]);
            self.close_block();
        }
        self.weight += weight;
        Some(lowest)
    }

    pub fn replace(&mut self, place: usize, location: Location) {
        let (block, within) = self.find(place);
        let block = self.blocks.get_mut(block).map_or(&mut *self.rest, Arc::make_mut);
        let old = std::mem::replace(&mut block[within], location);
        self.weight = self.weight + location.weight() - old.weight();
    }

    #[inline]
    pub fn keep_first(&mut self, count: usize) {
        if count == 0 {
            *self = Locations::default();
        } else if count < self.len() {
            self.weight -= self.from(count).map(Location::weight).sum::<u64>();
            let (block, within) = self.find(count);
            if let Some(last) = self.blocks.drain(block..).next() {
                self.rest = last.to_vec();
            }
            self.rest.truncate(within);
        }
    }

    pub fn keep_last(&mut self, count: usize) {
        if count == 0 {
            *self = Locations::default();
        } else if let Some(dropped @ 1..) = self.len().checked_sub(count) {
            self.weight -= self.from(0).take(dropped).map(Location::weight).sum::<u64>();
            let (block, within) = self.find(dropped);
            self.blocks.drain(..block);
            self.blocks.shrink_to(4 * self.blocks.len());
            self.skip = within;
            if self.blocks.is_empty() {
                self.rest.drain(..std::mem::take(&mut self.skip));
                self.rest.shrink_to(4 * count);
            }
        }
    }
}

impl PartialEq for Locations {
    fn eq(&self, other: &Locations) -> bool {
        self.from(0).eq(other.from(0))
    }
}
