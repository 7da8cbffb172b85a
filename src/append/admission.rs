//! The one way to get a reservation, for threads, futures and the background task alike.
//!
//! [`Admission::attempt`] never waits: it gives a reservation, an error, or the obstacle. A thread
//! then blocks on that obstacle's queue, and anyone else leaves an alarm there.

use std::sync::Arc;
use std::task::Poll;

use super::line::{Line, Turn};
use crate::error::Result;
use crate::flush::{Writer, headroom};
use crate::format::record::HEADER_BYTES;
use crate::lsn::Lsn;
use crate::progress::Progress;
use crate::ring::{Refusal, Reservation, Ring};
use crate::runtime::{ANY_CHANGE, Alarm, Waiters};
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
    /// What it has asked of the keeper.
    request: Option<Request>,
    is_counted: bool,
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
    pub fn at_once(&self, size: u64) -> Option<Reservation<'_>> {
        if self.line.is_barred() && size > 0 {
            return None;
        }
        self.ring.reserve(size, self.bound()).ok()
    }

    /// Whether that many bytes have to stream through the ring, which blocks.
    pub fn streams(&self, size: u64) -> bool {
        size > self.ring.quarter()
    }

    /// Joins the line, and blocks until it is served or refused.
    #[cold]
    pub fn wait(&self, want: Want) -> Result<Reservation<'_>> {
        let (mut waiter, mut pauses) = (self.join(want, false), 0);
        let mut wait = || loop {
            match self.attempt(&mut waiter)? {
                Ok(reservation) => return Ok(reservation),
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
    pub fn poll(&self, waiter: &mut Waiter, alarm: &Alarm) -> Poll<Result<Reservation<'_>>> {
        loop {
            let obstacle = match self.attempt(waiter)? {
                Ok(reservation) => return Poll::Ready(Ok(reservation)),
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
            drop(self.line.keep(&mut waiter.turn, place));
            if !self.is_gone(obstacle, waiter) {
                return Poll::Pending;
            }
        }
    }

    pub fn join(&self, want: Want, is_future: bool) -> Waiter {
        let size = if let Want::Bytes(size) = want { size } else { 0 };
        Waiter { turn: self.line.join(size, is_future), want, request: None, is_counted: false }
    }

    /// It may drop a waker, which is a caller's code. So a future fills its reservation first.
    pub fn leave(&self, waiter: &Waiter) {
        self.line.leave(&waiter.turn, self.ring.limit().min(self.bound()).since(self.ring.head()));
    }

    fn attempt(&self, waiter: &mut Waiter) -> Result<Result<Reservation<'_>, Obstacle>> {
        self.progress.check_accepting()?;
        let mut obstacle = Obstacle::Turn;
        if self.line.may_try(&mut waiter.turn) {
            match self.reserve_or_ask(waiter)? {
                Ok(reservation) => return Ok(Ok(reservation)),
                Err(met) if self.line.bar(&mut waiter.turn) => obstacle = met,
                Err(_) => {}
            }
        }
        let is_ring_full = match obstacle {
            Obstacle::Turn => self.progress.has_backlog(),
            obstacle => matches!(obstacle, Obstacle::Ring(_)),
        };
        if is_ring_full && !std::mem::replace(&mut waiter.is_counted, true) {
            self.progress.counters.ring_full_waits.add(1);
        }
        // An answer could be out of date by the time its turn comes.
        waiter.request.take_if(|_| matches!(obstacle, Obstacle::Turn));
        Ok(Err(obstacle))
    }

    fn reserve_or_ask(&self, waiter: &mut Waiter) -> Result<Result<Reservation<'_>, Obstacle>> {
        loop {
            if let Some(request) = waiter.request {
                let Some(answer) = self.space.answer_to(request) else {
                    return Ok(Err(Obstacle::Segments(request)));
                };
                waiter.request = None;
                answer?;
            }
            let reserved = match waiter.want {
                Want::Bytes(size) => self.ring.reserve(size, self.bound()),
                Want::RestOfSegment(size) => {
                    self.ring.reserve_padding(|head| self.end_of_padding(head, size))
                }
            };
            match reserved {
                Ok(reservation) => return Ok(Ok(reservation)),
                Err(Refusal::RingFull(needed)) => return Ok(Err(Obstacle::Ring(needed))),
                Err(Refusal::Crowded) => return Ok(Err(Obstacle::Lanes)),
                Err(Refusal::Closed) => self.progress.check_accepting()?,
                Err(Refusal::OutOfBounds(end)) => {
                    waiter.request = Some(self.space.request(end.plus(self.headroom)));
                }
            }
        }
    }

    /// Where padding from `head` ends that finishes its segment. A header may reach into the next.
    fn end_of_padding(&self, head: Lsn, segment_size: u64) -> Result<Lsn, Refusal> {
        let end = match head.align_up(segment_size) {
            end if end == head => end,
            end => end.max(head.plus(HEADER_BYTES)),
        };
        let is_block_end = end.offset_in(self.pad_unit) == 0;
        let needed = if is_block_end { end } else { end.plus(self.headroom) };
        if self.progress.check_accepting().is_err() {
            Err(Refusal::Closed)
        } else if needed > self.space.prepared() {
            Err(Refusal::OutOfBounds(needed.minus(self.headroom)))
        } else {
            Ok(end)
        }
    }

    /// No append may end past this.
    #[inline(always)]
    fn bound(&self) -> Lsn {
        self.space.prepared().minus(self.headroom)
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
                Obstacle::Turn => self.line.may_try(&mut waiter.turn),
                Obstacle::Ring(needed) => self.ring.limit() >= needed,
                Obstacle::Segments(request) => self.space.answer_to(request).is_some(),
                Obstacle::Lanes => true,
            }
    }
}
