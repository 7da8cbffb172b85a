//! The one way to get a reservation, for threads, futures and the background task alike.
//!
//! [`Admission::attempt`] never waits: it gives a reservation, an error, or the obstacle. A thread
//! then blocks on that obstacle's queue, and anyone else leaves an alarm there.

use std::sync::Arc;
use std::task::Poll;

use super::gate::{Admitted, Gate, Pass};
use super::line::{Line, Standing, Turn};
use crate::codec::Batch;
use crate::error::Result;
use crate::flush::{Writer, headroom};
use crate::format::record::HEADER_BYTES;
use crate::lsn::Lsn;
use crate::progress::Progress;
use crate::ring::{Refusal, Reservation, Ring};
use crate::runtime::{ANY_CHANGE, Alarm, Place, Waiters};
use crate::space::{Request, Space};

pub struct Admission {
    progress: Arc<Progress>,
    ring: Arc<Ring>,
    space: Arc<Space>,
    room: Arc<dyn Room>,
    pub line: Line,
    pad_unit: u64,
    headroom: u64,
}

/// Whoever empties the ring, as admission sees it.
pub trait Room: Send + Sync {
    /// Returns once the ring has space up to `needed`.
    fn make(&self, needed: Lsn) -> Result<()>;

    /// Has someone else see to that.
    fn request(&self, needed: Lsn);

    /// Those who wait for it, by position.
    fn waiters(&self) -> &Arc<Waiters>;
}

impl Room for Writer {
    fn make(&self, needed: Lsn) -> Result<()> {
        self.make_room(needed)
    }

    fn request(&self, needed: Lsn) {
        self.request_room(needed);
    }

    fn waiters(&self) -> &Arc<Waiters> {
        &self.room
    }
}

/// Gives a pass for one try.
pub type Enter<'a> = &'a dyn Fn() -> Result<Pass>;

/// What an append wants to reserve.
#[derive(Clone, Copy)]
pub enum Want {
    Bytes(u64),
    /// Padding up to the end of the segment, which has this size.
    RestOfSegment(u64),
}

#[derive(Clone, Copy)]
enum Obstacle {
    /// Others came first.
    Turn,
    /// The ring must have space up to here.
    Ring(Lsn),
    /// The keeper has been asked for segments.
    Segments(Request),
    /// Too many appends are being copied.
    Lanes,
}

/// An append that is in the line. Its owner must see that it [leaves](Admission::leave).
pub struct Waiter {
    pub turn: Turn,
    want: Want,
    /// What it has asked of the keeper, and why.
    request: Option<(Request, Reason)>,
    /// The keeper has refused what the line needs, so it only waits for its turn.
    is_resigned: bool,
    /// It has to leave more free than a grant allows for, so it tries again only as the first.
    is_demanding: bool,
    has_stood_aside: bool,
    /// Where it waits while it stands aside.
    place: Option<Place>,
    is_counted: bool,
}

/// Why a waiter has asked for segments.
#[derive(Clone, Copy, PartialEq)]
enum Reason {
    /// It is the first, and a refusal is its own.
    First,
    /// The same, but it has left the line meanwhile. Preparing for a large append takes long and may
    /// fail, and small ones should not wait for that. It stands aside only once, so it cannot starve.
    StandsAside,
    /// For itself and those ahead, who may be futures that are not being polled.
    Line,
}

/// What a waiter does next, by its standing in the line.
enum Move {
    Reserve,
    AskFor(Lsn),
    WaitFor(Obstacle),
}

impl Admission {
    pub fn new(
        (progress, ring): (&Arc<Progress>, &Arc<Ring>),
        (space, room): (&Arc<Space>, Arc<dyn Room>),
        line: Line,
        pad_unit: u64,
    ) -> Admission {
        Admission {
            progress: progress.clone(),
            ring: ring.clone(),
            space: space.clone(),
            room,
            line,
            pad_unit,
            headroom: headroom(pad_unit),
        }
    }

    /// The usual case: nobody waits, and there is room. An empty batch takes nobody's.
    #[inline(always)]
    pub fn at_once(&self, size: u64, keep_free: u64) -> Option<Reservation<'_>> {
        if self.line.is_barred() && size > 0 {
            return None;
        }
        self.ring.reserve(size, || self.bound(keep_free)).ok()
    }

    /// What an ordinary append leaves free.
    #[inline(always)]
    pub fn reserve(&self) -> u64 {
        self.space.reserve()
    }

    pub fn pass_for(&self, batch: &Batch, gate: Option<&Gate>) -> Result<Pass> {
        let keep_free = || if batch.uses_reserve { 0 } else { self.reserve() };
        gate.map_or_else(|| Ok(Pass::leaving(keep_free())), |gate| gate(batch))
    }

    /// Whether that many bytes have to stream through the ring, which blocks.
    pub fn streams(&self, size: u64) -> bool {
        size > self.ring.quarter()
    }

    /// Joins the line, and blocks until it is served or refused.
    #[cold]
    pub fn wait(&self, want: Want, enter: Enter<'_>) -> Result<Admitted<'_>> {
        let (mut waiter, mut pauses) = (self.join(want, false), 0);
        let mut wait = || loop {
            match self.attempt(&mut waiter, enter)? {
                Ok(admitted) => return Ok(admitted),
                // A thread needs nobody's help with these two.
                Err(Obstacle::Ring(needed)) => self.room.make(needed)?,
                Err(Obstacle::Lanes) => self.progress.pause(&mut pauses)?,
                Err(obstacle) => {
                    let (queue, key) = self.queue_for(obstacle, &waiter);
                    queue.wait(key, || self.is_gone(obstacle, &mut waiter).then_some(()));
                }
            }
        };
        let outcome = wait();
        self.leave(&waiter);
        outcome
    }

    /// Tries for a waiter that cannot block, and has `alarm` rung when it is worth trying again.
    pub fn poll(
        &self,
        waiter: &mut Waiter,
        alarm: &Alarm,
        enter: Enter<'_>,
    ) -> Poll<Result<Admitted<'_>>> {
        loop {
            let obstacle = match self.attempt(waiter, enter)? {
                Ok(admitted) => return Poll::Ready(Ok(admitted)),
                Err(obstacle) => obstacle,
            };
            let (queue, key) = self.queue_for(obstacle, waiter);
            let place = queue.park(key, alarm.clone());
            match obstacle {
                // Nobody tells when a lane is free.
                Obstacle::Lanes => {
                    place.wake();
                    return Poll::Pending;
                }
                Obstacle::Ring(needed) => self.room.request(needed),
                Obstacle::Turn | Obstacle::Segments(_) => {}
            }
            drop(match waiter.request {
                Some((_, Reason::StandsAside)) => waiter.place.replace(place),
                _ => self.line.keep(&mut waiter.turn, place),
            });
            if !self.is_gone(obstacle, waiter) {
                return Poll::Pending;
            }
        }
    }

    pub fn join(&self, want: Want, is_future: bool) -> Waiter {
        let (Want::Bytes(size) | Want::RestOfSegment(size)) = want;
        Waiter {
            turn: self.line.join(size, is_future),
            want,
            request: None,
            is_resigned: false,
            is_demanding: false,
            has_stood_aside: false,
            place: None,
            is_counted: false,
        }
    }

    /// It may drop a waker, which is a caller's code. So a future fills its reservation first.
    pub fn leave(&self, waiter: &Waiter) {
        self.line.leave(&waiter.turn, self.free_room(self.ring.head(), self.ring.limit()));
    }

    fn attempt(
        &self,
        waiter: &mut Waiter,
        enter: Enter<'_>,
    ) -> Result<Result<Admitted<'_>, Obstacle>> {
        let obstacle = loop {
            self.progress.check_accepting()?;
            if let Some((request, reason)) = waiter.request {
                match self.space.answer_to(request) {
                    None => break Obstacle::Segments(request),
                    Some(Err(_)) if reason == Reason::Line => waiter.is_resigned = true,
                    Some(answer) => answer?,
                }
                waiter.request = None;
            }
            let (refusal, keep_free) = match self.next_move(waiter) {
                Move::WaitFor(obstacle) => break obstacle,
                Move::AskFor(end) => {
                    self.ask(waiter, end.plus(self.reserve()), Reason::Line);
                    continue;
                }
                Move::Reserve => {
                    let pass = enter()?;
                    match self.try_for(waiter.want, pass.keep_free) {
                        Ok(reservation) => return Ok(Ok(Admitted { reservation, pass })),
                        Err(refusal) => (refusal, pass.keep_free),
                    }
                }
            };
            match refusal {
                Refusal::Crowded => break Obstacle::Lanes,
                Refusal::Closed => {}
                _ if !self.line.bar(&mut waiter.turn) => {
                    waiter.is_demanding =
                        matches!(refusal, Refusal::OutOfBounds(_)) && keep_free > self.reserve();
                }
                Refusal::RingFull(needed) => break Obstacle::Ring(needed),
                Refusal::OutOfBounds(end) => self.ask_as_first(waiter, end.plus(keep_free)),
            }
        };
        self.count(waiter, obstacle);
        Ok(Err(obstacle))
    }

    fn next_move(&self, waiter: &mut Waiter) -> Move {
        let (head, limit) = (self.ring.head(), self.ring.limit());
        let room = self.free_room(head, limit);
        let Standing::Needs(bytes) = self.line.standing(&mut waiter.turn, room) else {
            let waits = waiter.is_demanding && !self.line.is_first(&waiter.turn);
            return if waits { Move::WaitFor(Obstacle::Turn) } else { Move::Reserve };
        };
        // Even an empty ring may keep nearly a block.
        let fits_ring = bytes <= self.ring.size() - self.ring.block;
        match head.plus(bytes) {
            end if fits_ring && end > limit => Move::WaitFor(Obstacle::Ring(end)),
            end if fits_ring && !waiter.is_resigned => Move::AskFor(end),
            _ => Move::WaitFor(Obstacle::Turn),
        }
    }

    fn try_for(&self, want: Want, keep_free: u64) -> Result<Reservation<'_>, Refusal> {
        match want {
            Want::Bytes(size) => self.ring.reserve(size, || self.bound(keep_free)),
            Want::RestOfSegment(size) => {
                self.ring.reserve_padding(|head| self.end_of_padding(head, size, keep_free))
            }
        }
    }

    fn ask(&self, waiter: &mut Waiter, end: Lsn, reason: Reason) {
        waiter.request = Some((self.space.request(end.plus(self.headroom)), reason));
    }

    fn ask_as_first(&self, waiter: &mut Waiter, end: Lsn) {
        let is_large = matches!(waiter.want, Want::Bytes(size) if self.streams(size));
        if is_large && !std::mem::replace(&mut waiter.has_stood_aside, true) {
            self.ask(waiter, end, Reason::StandsAside);
            self.leave(waiter);
        } else {
            self.ask(waiter, end, Reason::First);
        }
    }

    /// Each append that waits for the ring counts once, also if it does so behind others.
    fn count(&self, waiter: &mut Waiter, obstacle: Obstacle) {
        let is_ring_full = match obstacle {
            Obstacle::Turn => self.progress.has_backlog(),
            obstacle => matches!(obstacle, Obstacle::Ring(_)),
        };
        if is_ring_full && !std::mem::replace(&mut waiter.is_counted, true) {
            self.progress.counters.ring_full_waits.add(1);
        }
    }

    /// Where padding from `head` ends that finishes its segment. A header may reach into the next.
    fn end_of_padding(&self, head: Lsn, segment_size: u64, keep_free: u64) -> Result<Lsn, Refusal> {
        let end = match head.align_up(segment_size) {
            end if end == head => end,
            end => end.max(head.plus(HEADER_BYTES)),
        };
        let is_block_end = end.offset_in(self.pad_unit) == 0;
        let needed = if is_block_end { end } else { end.plus(self.headroom) };
        if self.progress.check_accepting().is_err() {
            Err(Refusal::Closed)
        } else if needed.plus(if end > head { keep_free } else { 0 }) > self.space.prepared() {
            Err(Refusal::OutOfBounds(needed.minus(self.headroom)))
        } else {
            Ok(end)
        }
    }

    /// Without the reserve, so one who may use that gets it by being the first.
    fn free_room(&self, head: Lsn, limit: Lsn) -> u64 {
        limit.min(self.bound(self.reserve())).since(head)
    }

    /// No append that leaves so much free may end past this.
    #[inline(always)]
    pub fn bound(&self, keep_free: u64) -> Lsn {
        self.space.prepared().minus(self.headroom + keep_free)
    }

    fn queue_for(&self, obstacle: Obstacle, waiter: &Waiter) -> (&Arc<Waiters>, u64) {
        match obstacle {
            Obstacle::Turn | Obstacle::Lanes => (&self.line.turns, waiter.turn.number),
            Obstacle::Ring(needed) => (self.room.waiters(), needed.into()),
            Obstacle::Segments(_) => (&self.space.answers, ANY_CHANGE),
        }
    }

    /// Whether another attempt would end otherwise.
    fn is_gone(&self, obstacle: Obstacle, waiter: &mut Waiter) -> bool {
        self.progress.check_accepting().is_err()
            || match obstacle {
                Obstacle::Turn => !matches!(self.next_move(waiter), Move::WaitFor(Obstacle::Turn)),
                Obstacle::Ring(needed) => self.ring.limit() >= needed,
                Obstacle::Segments(request) => self.space.answer_to(request).is_some(),
                Obstacle::Lanes => true,
            }
    }
}
