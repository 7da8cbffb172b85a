//! The keeper: prepares segments ahead of the appends, and moves the mark.
//!
//! An append that lacks room states its need and waits. It is refused only by an attempt that began
//! after it asked, so `Full` always means a real lack of space.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;

use super::Log;
use crate::error::Result;
use crate::lsn::Lsn;
use crate::runtime::{Event, Moment, Next, Task};
use crate::store::{Fill, Shortage, Supply};

/// With this many bytes to a flush, zero-filling costs more than the journal commits it saves.
const BULK_BYTES_PER_FLUSH: u64 = 512 << 10;

/// How far the mark may fall behind under bulk load. It bounds what an open has to read.
const MOST_MARK_LAG: u64 = 64 << 20;

/// What appends have asked of the keeper, and its answer.
#[derive(Default)]
pub struct Demand {
    need: Lsn,
    asked: u64,
    answered: u64,
    /// Why the last answer fell short.
    shortage: Option<Shortage>,
}

/// One append's request for segments.
#[derive(Clone, Copy)]
pub struct Request {
    need: Lsn,
    number: u64,
}

impl Log {
    pub(super) fn request_segments(&self, need: Lsn) -> Request {
        let mut demand = self.demand.lock();
        demand.need = demand.need.max(need);
        demand.asked += 1;
        let number = demand.asked;
        drop(demand);
        self.keeper_bell.notify();
        Request { need, number }
    }

    /// `Ok` means that reserving is worth another try; `None` that there is no answer yet.
    pub(super) fn answer(&self, request: Request) -> Option<Result<()>> {
        if let Err(error) = self.check_accepting() {
            return Some(Err(error));
        }
        if self.prepared.get() >= request.need {
            return Some(Ok(()));
        }
        let demand = self.demand.lock();
        (demand.answered >= request.number).then(|| match &demand.shortage {
            Some((error, room)) if *room < request.need => Err(self.blame_slots(error.clone())),
            _ => Ok(()),
        })
    }

    pub(super) fn await_segments(&self, need: Lsn) -> Result<()> {
        let request = self.request_segments(need);
        loop {
            let ticket = self.room.ticket();
            match self.answer(request) {
                Some(answer) => return answer,
                None => self.watch.scheduler.wait(&self.room, ticket, None),
            }
        }
    }
}

pub struct Keeper {
    log: Arc<Log>,
    state: Mutex<State>,
}

struct State {
    supply: Supply,
    /// How many segments to keep prepared past the one being appended to.
    ahead: u64,
    /// Where the appends had got to, and the count of flushes, at the last preparation.
    last: (Lsn, u64),
}

impl Keeper {
    pub fn new(log: Arc<Log>, supply: Supply) -> Keeper {
        let state = State { supply, ahead: 1, last: (log.head(), 0) };
        Keeper { log, state: Mutex::new(state) }
    }

    fn work(&self) -> Result<()> {
        let (log, state) = (&*self.log, &mut *self.state.lock());
        let (need, asked, waited) = {
            let demand = &mut *log.demand.lock();
            (std::mem::take(&mut demand.need), demand.asked, demand.asked > demand.answered)
        };
        // After the demand, so that an append is never refused for want of an earlier checkpoint.
        let (layout, control) = (log.segments.layout, log.control());
        // The update that let them go tells the readers too, but may not have got that far.
        log.segments.retire_below(control.oldest());
        state.supply.retire_below(log.oldest_needed(&control));

        let current = layout.segment_of(log.head());
        let needed = layout.segment_before(need).max(current);
        let (mut highest, mut shortage) = (control.highest, None);
        let is_short = state.supply.usable_end() < control.prepared_end();
        if is_short || highest <= needed.plus(state.ahead / 2) {
            let fill = state.adapt(log, need, waited);
            let keep = current.plus(Supply::reserve(&layout));
            let wanted = needed.max(current.plus(state.ahead));
            let prepared = state.supply.prepare(wanted, keep, fill)?;
            (highest, shortage) = (prepared.highest, prepared.shortage);
        }
        // While pages are queueing for the device, the mark is not worth two more syncs of its own.
        let is_fresh = log.barrier.get().since(control.mark) < MOST_MARK_LAG;
        if highest != control.highest || !is_fresh || !log.is_backlog(log.head()) {
            log.update_control(|control| {
                control.highest = highest;
                Ok(())
            })?;
        }
        let shortage = log.open_ahead(Some(state.supply.usable_end())).or(shortage);

        if waited {
            let mut demand = log.demand.lock();
            demand.answered = asked;
            demand.shortage = shortage;
            // It may have asked for a handover whose future is not parked at this moment.
            log.writer_bell.notify();
        }
        log.notify_room();
        state.supply.remove_excess_spares();
        Ok(())
    }
}

impl State {
    /// Sets how far to prepare ahead, and chooses how, from the load since the last time.
    fn adapt(&mut self, log: &Log, need: Lsn, waited: bool) -> Fill {
        let now = (log.head().max(need), log.counters.flushes.count());
        let (bytes, flushes) = (now.0.since(self.last.0), now.1 - self.last.1);
        self.last = now;
        let most = Supply::reserve(&log.segments.layout);
        let bulk = bytes > flushes * BULK_BYTES_PER_FLUSH;
        self.ahead = match (bulk, waited) {
            (true, _) => most,
            (false, true) => (self.ahead * 2).min(most),
            (false, false) => (self.ahead - 1).max(1),
        };
        if bulk { Fill::Allocate } else { Fill::Zeros }
    }
}

impl Task for Keeper {
    fn step(&self, _now: Moment) -> Next {
        if self.log.stopping.load(Ordering::SeqCst) {
            return Next::Done;
        }
        // An error has poisoned the log, and reaches its callers that way.
        let _ = self.log.guarded(|| self.work());
        Next::Bell
    }

    fn bell(&self) -> &Event {
        &self.log.keeper_bell
    }

    fn is_blocked(&self) -> bool {
        self.log.store.is_updating() || self.log.files.is_opening()
    }
}
