//! Rounds that have left the writer's baton. They finish in any order, and *land* in the order in
//! which they left, so that nothing counts as written or synced before all that precedes it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use crate::error::Result;
use crate::lsn::Lsn;
use crate::progress::Progress;
use crate::runtime::primitives::Mutex;
use crate::runtime::{ANY_CHANGE, Waiters};

pub struct Flights {
    progress: Arc<Progress>,
    queue: Mutex<Queue>,
    /// Whoever has the baton waits here.
    landings: Arc<Waiters>,
}

#[derive(Default)]
struct Queue {
    flights: VecDeque<Flight>,
    /// The number of the first.
    landed: usize,
}

struct Flight {
    end: Lsn,
    writes: bool,
    is_finished: bool,
}

/// Which flights to wait for.
#[derive(Clone, Copy, PartialEq)]
pub enum Which {
    /// Those that carry a write.
    Writing,
    All,
}

/// Names a flight that has not finished.
#[must_use]
pub struct FlightNo(usize);

/// What one flight's finish has brought about.
#[derive(Default)]
pub struct Landing {
    /// The log is through the sync method up to here. Zero if nothing has landed.
    pub reached: Lsn,
    /// The batches that count as written from now on.
    pub written: Range<Lsn>,
}

impl Flights {
    pub fn new(progress: &Arc<Progress>) -> Flights {
        Flights {
            progress: progress.clone(),
            queue: Mutex::default(),
            landings: progress.new_queue(),
        }
    }

    /// Adds a round that will take all that earlier ones do not, up to the batch end `end`, through
    /// the sync method. The caller has the baton.
    pub fn take_off(&self, end: Lsn, writes: bool) -> FlightNo {
        let mut queue = self.queue.lock();
        queue.flights.push_back(Flight { end, writes, is_finished: false });
        FlightNo(queue.landed + queue.flights.len() - 1)
    }

    /// Lands this flight and the finished ones behind it, unless an earlier one is still under way.
    /// A flight that has failed poisons the log before it calls this. Otherwise:
    ///
    /// ```text
    /// first flight:  fails, and is marked as finished
    /// second flight: succeeds, finds the log healthy, and acknowledges both
    /// ```
    pub fn finish(&self, FlightNo(number): FlightNo) -> Landing {
        let mut guard = self.queue.lock();
        let (queue, mut landing) = (&mut *guard, Landing::default());
        queue.flights[number - queue.landed].is_finished = true;
        let count = queue.flights.iter().take_while(|flight| flight.is_finished).count();
        queue.landed += count;
        let end = queue.flights.drain(..count).map(|flight| flight.end).max();
        if let (Some(end), Ok(())) = (end, self.progress.check_healthy()) {
            landing = Landing { reached: end, written: self.progress.written()..end };
            self.progress.raise_written(end);
        }
        drop(guard);
        self.landings.wake(ANY_CHANGE);
        landing
    }

    pub fn has(&self, which: Which) -> bool {
        self.queue.lock().flights.iter().any(|flight| flight.writes || which == Which::All)
    }

    /// Returns once they have landed, or the log has failed. The caller has the baton.
    pub fn wait_for(&self, which: Which) -> Result<()> {
        self.landings.wait(ANY_CHANGE, || {
            // In this order, since a flight that fails lands too.
            let (have_landed, health) = (!self.has(which), self.progress.check_healthy());
            (have_landed || health.is_err()).then_some(health)
        })
    }

    /// Returns once no flight can touch a file, even if the log has failed.
    pub fn wait_until_idle(&self) {
        self.landings.wait(ANY_CHANGE, || (!self.has(Which::All)).then_some(()));
    }
}
