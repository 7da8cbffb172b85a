//! The shared ring of pages: reserve in one step, copy in parallel, publish without waiting.
//!
//! An append takes a *lane* and notes the head in it, then moves the head, copies, and frees the
//! lane. So everything below both the head and every lane is complete. A byte of the ring belongs
//! to one [`Reservation`] until it is published, then to the one [`Drain`] until it is released.
//! Readers own nothing: they [`peek`](Ring::peek), and then find out whether they were in time.

#![allow(unsafe_code)]

mod memory;

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use self::memory::Memory;
use crate::error::Result;
use crate::lsn::Lsn;
use crate::runtime::primitives::{AtomicLsn, AtomicU64, fence};
use crate::vfs::AlignedBuf;

const LANES: usize = if cfg!(pagewal_loom) { 2 } else { 64 };
const FREE: u64 = u64::MAX;

// The head is one word, a position above these flags, so that they change with it atomically.
/// No more appends.
const CLOSED: u64 = 1;
/// The background writer sleeps with no timer; the append that clears this wakes it.
const DOZING: u64 = 2;
/// The log ends in padding, which started at `padded_from`.
const PADDED: u64 = 4;
const FLAG_BITS: u32 = 3;

#[inline]
fn position(word: u64) -> Lsn {
    Lsn::from(word >> FLAG_BITS)
}

#[inline]
fn word_at(lsn: Lsn) -> u64 {
    u64::from(lsn) << FLAG_BITS
}

/// For the loser of a race for the head, so that the winner keeps that in its cache. The loser has no
/// lane, so this is also a better moment to give up the processor than in the middle of a copy.
#[cold]
fn stand_back() {
    if !cfg!(pagewal_loom) {
        (0..128).for_each(|_| std::hint::spin_loop());
        std::thread::yield_now();
    }
}

struct Lane {
    /// A batch end at or below the holder's reservation, or `FREE`.
    start: AtomicU64,
    /// How far a holder that had to wait for space has got. An earlier holder's value is harmless,
    /// because it lies below the present holder's reservation.
    copied: AtomicLsn,
    /// Changed only by the holder, so counting costs no atomic operation.
    records: AtomicU64,
}

pub struct Ring {
    head: CachePadded<AtomicU64>,
    /// Bytes below this may be filled: one ring past what the drain has released.
    limit: CachePadded<AtomicLsn>,
    padded_from: AtomicLsn,
    /// The ring never held anything below this.
    first: Lsn,
    lanes: Box<[CachePadded<Lane>]>,
    memory: Memory,
    /// The unit in which the drain releases.
    pub block: u64,
}

/// Why there is no reservation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Closed,
    /// Every lane is taken.
    Crowded,
    /// The ring must first have space up to here.
    RingFull(Lsn),
    /// The reservation would end here, past the caller's bound.
    OutOfBounds(Lsn),
}

/// How far the ring is complete.
#[derive(Clone, Copy, Debug)]
pub struct Published {
    pub batch_end: Lsn,
    /// Past `batch_end` only while a batch streams through the ring.
    pub bytes: Lsn,
}

impl Ring {
    /// A ring of `size` bytes, a power of two, whose log goes on at `end`. `tail` is the part
    /// of the last block that lies before `end`.
    pub fn new(
        size: usize,
        (align, block): (u64, u64),
        end: Lsn,
        tail: &[u8],
    ) -> Result<(Arc<Ring>, Drain)> {
        let released = end.minus(tail.len() as u64);
        let mut buffer = AlignedBuf::new(size, align)?;
        buffer[released.offset_in(size as u64) as usize..][..tail.len()].copy_from_slice(tail);
        let lane = |_| Lane {
            start: AtomicU64::new(FREE),
            copied: AtomicLsn::new(Lsn::ZERO),
            records: AtomicU64::new(0),
        };
        let ring = Arc::new(Ring {
            head: AtomicU64::new(word_at(end)).into(),
            limit: AtomicLsn::new(released.plus(size as u64)).into(),
            padded_from: AtomicLsn::new(Lsn::ZERO),
            first: released,
            lanes: (0..LANES).map(lane).map(CachePadded::new).collect(),
            memory: Memory::new(buffer),
            block,
        });
        let published = Published { batch_end: end, bytes: end };
        Ok((ring.clone(), Drain { ring, released, published }))
    }

    #[inline]
    pub fn size(&self) -> u64 {
        self.memory.size
    }

    /// A reservation up to this size finds all its space free. A larger one streams.
    #[inline]
    pub fn quarter(&self) -> u64 {
        self.size() / 4
    }

    #[inline]
    pub fn limit(&self) -> Lsn {
        self.limit.get()
    }

    /// The end of the last reservation: always a batch end.
    pub fn head(&self) -> Lsn {
        position(self.head.load(Acquire))
    }

    pub fn records(&self) -> u64 {
        self.lanes.iter().map(|lane| lane.records.load(Relaxed)).sum()
    }

    /// Moves the head as an append would, without a lane and without ordering anything.
    #[cfg(all(test, pagewal_loom))]
    pub fn skip(&self, size: u64) -> u64 {
        (self.head.fetch_add(size << FLAG_BITS, Relaxed) >> FLAG_BITS) + size
    }

    pub fn close(&self) {
        self.head.fetch_or(CLOSED, AcqRel);
    }

    /// Whether enough is unwritten below `end` to be worth a write of its own.
    #[inline]
    pub fn has_backlog(&self, end: Lsn) -> bool {
        let released = self.limit().minus(self.size());
        end.since(released) >= self.quarter() / 2 + self.block
    }

    /// Asks to be woken by the next append, unless there has been one since `head`.
    pub fn doze(&self, head: Lsn) -> bool {
        let flag = |word| (position(word) == head).then_some(word | DOZING);
        self.head.fetch_update(AcqRel, Acquire, flag).is_ok()
    }

    pub fn is_dozing(&self) -> bool {
        self.head.load(Acquire) & DOZING != 0
    }

    /// Whether no reservation is being made or filled. If so, every later one sees what the caller has
    /// stored before this, such as a lower bound, since it looks only once it has its lane. Otherwise:
    ///
    /// ```text
    /// appender: reads how far segments are prepared
    /// keeper:   lowers that, finds the head short of it, and deletes the segments past it
    /// appender: reserves bytes in those
    /// ```
    pub fn is_at_rest(&self) -> bool {
        self.lanes.iter().all(|lane| lane.start.fetch_add(0, AcqRel) == FREE)
    }

    /// Reserves `size` bytes that end by `bound`.
    #[inline(always)]
    pub fn reserve(&self, size: u64, bound: impl Fn() -> Lsn) -> Result<Reservation<'_>, Refusal> {
        let (limit, first_part) = (self.limit(), size.min(self.quarter()));
        self.advance(|word| {
            let start = position(word);
            if word & CLOSED != 0 {
                Err(Refusal::Closed)
            } else if size == 0 {
                // The flags stay, so that the next append still follows the one before any padding.
                Ok(word)
            } else if start.plus(size) > bound() {
                Err(Refusal::OutOfBounds(start.plus(size)))
            } else if start.plus(first_part) > limit {
                Err(Refusal::RingFull(start.plus(first_part)))
            } else {
                Ok(word_at(start.plus(size)))
            }
        })
    }

    /// Reserves padding from the head to `end(head)`, which may be the head itself. It is given
    /// even by a full or closed ring, since it takes a flush to empty either.
    pub fn reserve_padding(
        &self,
        end: impl Fn(Lsn) -> Result<Lsn, Refusal>,
    ) -> Result<Reservation<'_>, Refusal> {
        self.advance(|word| {
            let (start, end) = (position(word), end(position(word))?);
            if end == start {
                return Ok(word);
            }
            // Noted before the head moves, so it may be noted by a padder that then loses the race
            // for the head. That does no harm: whoever next pads after an append notes a higher one.
            if word & PADDED == 0 {
                self.padded_from.raise(start);
            }
            Ok(word_at(end) | PADDED | word & CLOSED)
        })
    }

    /// Has the next append follow the padding so far. Only for when nobody else can reserve.
    pub fn follow_padding(&self) {
        self.head.fetch_and(!PADDED, AcqRel);
    }

    /// Takes a lane, then replaces the head with `next(head)`.
    #[inline(always)]
    fn advance(
        &self,
        next: impl Fn(u64) -> Result<u64, Refusal>,
    ) -> Result<Reservation<'_>, Refusal> {
        loop {
            let word = self.head.load(Acquire);
            let lane = self.take_lane(position(word))?;
            let wanted = next(word).inspect_err(|_| lane.start.store(FREE, Release))?;
            let start = position(word);
            let follows = if word & PADDED == 0 { start } else { self.padded_from.get() };
            // Release pairs with the head's load in `published`. Without it:
            //   appender: takes a lane, moves the head, starts to copy
            //   drain:    sees the new head but the lane still free, and writes unfilled bytes
            match self.head.compare_exchange(word, wanted, AcqRel, Acquire) {
                Ok(_) => {
                    // Pairs with the fence in `peek`. On x86 it costs nothing.
                    fence(Release);
                    let (end, ends_doze) = (position(wanted), word & !wanted & DOZING != 0);
                    self.memory.prefetch(end);
                    return Ok(Reservation {
                        ring: self,
                        lane,
                        start,
                        end,
                        follows,
                        ends_doze,
                        cursor: start,
                    });
                }
                Err(_) => lane.start.store(FREE, Release),
            }
            stand_back();
        }
    }

    #[inline(always)]
    fn take_lane(&self, head: Lsn) -> Result<&Lane, Refusal> {
        // Acquire pairs with the store in `publish`. Without it:
        //   first holder:  copies, frees the lane
        //   second holder: takes the lane, with a later start
        //   drain:         sees that start, but not yet the first holder's bytes below it
        let take = |index: usize| {
            let lane = &*self.lanes[index];
            lane.start.compare_exchange(FREE, head.into(), AcqRel, Relaxed).is_ok().then_some(lane)
        };
        let usual = usual_lane::get() % LANES;
        take(usual).ok_or(()).or_else(|()| {
            let mut others = (1..LANES).map(|step| (usual + step) % LANES);
            let found = others.find_map(|index| take(index).inspect(|_| usual_lane::set(index)));
            found.ok_or(Refusal::Crowded)
        })
    }

    /// Whether the byte at `lsn`, once published, has not been reserved for the next lap.
    #[inline]
    pub fn holds(&self, lsn: Lsn) -> bool {
        self.first <= lsn && self.head().since(lsn) <= self.size()
    }

    /// Copies bytes that the caller knows to be published, and tells whether the ring still held
    /// them. If not, `into` has rubbish. It writes to nothing shared, so it delays no append.
    #[must_use]
    pub fn peek(&self, from: Lsn, into: &mut [u8]) -> bool {
        if !self.holds(from) {
            return false;
        }
        let to_wrap = self.size() - from.offset_in(self.size());
        let (before, after) = into.split_at_mut(into.len().min(to_wrap as usize));
        self.memory.peek(from, before);
        if !after.is_empty() {
            self.memory.peek(from.plus(to_wrap), after);
        }
        // Pairs with the fence in `advance`. Without the two:
        //   appender: moves the head into the next lap, and overwrites the bytes
        //   reader:   sees the new bytes but the old head, and takes them for those that it wanted
        fence(Acquire);
        self.holds(from)
    }

    /// May be lower than an earlier answer, while a lane notes a stale head.
    pub fn published(&self) -> Published {
        let head = self.head();
        let mut published = Published { batch_end: head, bytes: head };
        for lane in &self.lanes {
            // Acquire pairs with `publish`: a lane seen free has had its bytes copied.
            let start = lane.start.load(Acquire);
            if start != FREE {
                published.batch_end = published.batch_end.min(start.into());
                published.bytes = published.bytes.min(lane.copied.get().max(start.into()));
            }
        }
        published
    }
}

/// A thread keeps to the lane that it last found free, so that the lane stays in its cache.
#[allow(clippy::missing_const_for_thread_local, reason = "a false alarm on some targets")]
mod usual_lane {
    use std::cell::Cell;

    thread_local!(static INDEX: Cell<usize> = const { Cell::new(0) });

    #[inline]
    pub fn get() -> usize {
        if cfg!(pagewal_loom) { 0 } else { INDEX.get() }
    }

    pub fn set(index: usize) {
        INDEX.set(index);
    }
}

/// The sole right to fill `start..end`. Nothing past `start` is written out until it says so.
pub struct Reservation<'a> {
    ring: &'a Ring,
    lane: &'a Lane,
    start: Lsn,
    end: Lsn,
    cursor: Lsn,
    /// The end of the last reservation that was not padding.
    pub follows: Lsn,
    /// Whether its holder has to wake the background writer.
    pub ends_doze: bool,
}

impl Reservation<'_> {
    #[inline]
    pub fn range(&self) -> std::ops::Range<Lsn> {
        self.start..self.end
    }

    #[inline]
    pub fn cursor(&self) -> Lsn {
        self.cursor
    }

    /// How many bytes can be copied now in one piece.
    #[inline(always)]
    pub fn space(&self) -> usize {
        let to_wrap = self.ring.size() - self.cursor.offset_in(self.ring.size());
        self.end.min(self.ring.limit()).since(self.cursor).min(to_wrap) as usize
    }

    /// Copies `bytes` if they fit [`space`](Self::space).
    #[inline(always)]
    pub fn put(&mut self, bytes: &[u8]) -> bool {
        let fits = bytes.len() <= self.space();
        if fits {
            // SAFETY: the range does not wrap. It is unpublished and inside this reservation, so
            // nobody else uses it on this lap, and it is below the limit, so the drain has
            // released it from the last one.
            unsafe { self.ring.memory.write(self.cursor, bytes) };
            self.cursor = self.cursor.plus(bytes.len() as u64);
        }
        fits
    }

    /// Lets what has been copied so far be written out, to make space for the rest.
    pub fn publish_progress(&self) {
        self.lane.copied.set(self.cursor);
    }

    #[inline(always)]
    pub fn publish(self, records: u64) {
        assert!(self.cursor == self.end, "a reservation is filled before it is published");
        self.lane.records.store(self.lane.records.load(Relaxed) + records, Relaxed);
        self.lane.start.store(FREE, Release);
    }
}

/// The sole right to read published bytes and release them.
pub struct Drain {
    ring: Arc<Ring>,
    released: Lsn,
    published: Published,
}

impl Drain {
    /// Never lower than before.
    pub fn poll(&mut self) -> Published {
        let now = self.ring.published();
        self.published.batch_end = self.published.batch_end.max(now.batch_end);
        self.published.bytes = self.published.bytes.max(now.bytes);
        self.published
    }

    /// The bytes in `from..to`, before and after the ring's wrap.
    pub fn bytes(&self, from: Lsn, to: Lsn) -> [&[u8]; 2] {
        assert!(self.released <= from && from <= to && to <= self.published.bytes);
        let size = self.ring.size();
        assert!(to <= self.released.plus(size));
        let wrap = from.align_down(size).plus(size).min(to);
        // SAFETY: neither range wraps. Both are published, so no reservation writes them, and
        // `release` cannot be called while they are borrowed.
        unsafe { [self.ring.memory.read(from, wrap), self.ring.memory.read(wrap, to)] }
    }

    /// Lets appends overwrite everything below `end`.
    pub fn release(&mut self, end: Lsn) {
        assert!(self.released <= end && end <= self.published.bytes);
        self.released = end;
        self.ring.limit.set(end.plus(self.ring.size()));
    }
}
