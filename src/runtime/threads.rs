//! The real scheduler: the system's clock and randomness, and a thread for each task unless
//! it is given workers.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};
use std::{hint, io, process, thread};

use super::event::{Event, Ticket};
use super::pool::Workers;
use super::scheduler::{Join, Moment, Next, Scheduler, Task};

/// With at least this many committers per core, yielding to each other is quicker than having the
/// kernel put each to sleep and wake it. With fewer, yielding would only spin on an idle core.
const CROWD_PER_CORE: u32 = 6;
const MOST_YIELDS: u32 = 16;
/// A yield that takes this long has handed a time slice to a thread that is not committing.
const SLOW_YIELD: Duration = Duration::from_millis(2);
const LONGEST_BREAK: Duration = Duration::from_secs(1);

/// A look is made about once in the time of a write to the cache, and all take some twenty microseconds.
const MOST_LOOKS: u32 = 8;
const SPINS_PER_LOOK: u32 = 128;

/// How late a timed wait may end. On Windows it lasts to the next tick of the timer.
const TICK: Duration = Duration::from_millis(if cfg!(windows) { 16 } else { 0 });
/// How long one `thread::sleep` lasts within the last tick. On Windows it uses a finer timer than a
/// timed wait does, and overruns by at most about this much.
const NAP: Duration = Duration::from_micros(500);

/// One step of a wait that must not overrun.
#[derive(Debug, PartialEq)]
enum Step {
    Block(Duration),
    Nap,
    Yield,
}

fn step_for(left: Duration, tick: Duration) -> Step {
    match left.checked_sub(tick) {
        Some(early) if !early.is_zero() => Step::Block(early),
        _ if left > 2 * NAP => Step::Nap,
        _ => Step::Yield,
    }
}

static CORES: LazyLock<u32> =
    LazyLock::new(|| thread::available_parallelism().map_or(u32::MAX, |cores| cores.get() as u32));

pub struct Threads {
    origin: Instant,
    workers: Option<Workers>,
    /// After a slow yield, committers take a break from yielding. These are when the break ends,
    /// and how long it was.
    yield_from: SharedTime,
    last_break: SharedTime,
}

/// A time that threads share as a hint. No other memory depends on it, so `Relaxed` is enough.
#[derive(Default)]
struct SharedTime(AtomicU64);

impl SharedTime {
    fn get(&self) -> Duration {
        Duration::from_micros(self.0.load(Relaxed))
    }

    fn set(&self, time: Duration) {
        self.0.store(time.as_micros() as u64, Relaxed);
    }
}

impl Threads {
    pub fn new() -> Threads {
        Threads {
            origin: Instant::now(),
            workers: None,
            yield_from: SharedTime::default(),
            last_break: SharedTime::default(),
        }
    }

    pub fn on(workers: &Workers) -> Threads {
        Threads { workers: Some(workers.clone()), ..Threads::new() }
    }

    /// Starts a break from yielding, after a yield that lasted for `slow`. One slow yield may be
    /// chance, so the break is short. Another right after a break means a busy machine, so the
    /// break grows.
    fn stop_yielding(&self, slow: Range<Moment>) {
        // All yielding threads see the same delay. The first to get here moves `yield_from` past
        // the start of the others' yields, so they return.
        let Some(resumed) = slow.start.checked_sub(self.yield_from.get()) else { return };
        let longer = (self.last_break.get() * 4).clamp(SLOW_YIELD, LONGEST_BREAK);
        let time = if resumed < 4 * SLOW_YIELD { longer } else { SLOW_YIELD };
        self.last_break.set(time);
        self.yield_from.set(slow.end + time);
    }

    fn run(&self, mut task: Box<dyn Task>) {
        let bell = task.bell();
        loop {
            let ticket = bell.ticket();
            match task.step(self.now()) {
                Next::Again => {}
                Next::BellOr(moment) => self.wait(&bell, ticket, Some(moment)),
                Next::Bell => self.wait(&bell, ticket, None),
                Next::Done => return,
            }
        }
    }
}

impl Scheduler for Threads {
    fn now(&self) -> Moment {
        self.origin.elapsed()
    }

    fn can_share_threads(&self) -> bool {
        true
    }

    fn random(&self) -> u64 {
        // The hasher's keys come from the system. Time and process id tell forked children apart.
        RandomState::new().hash_one((SystemTime::now(), process::id()))
    }

    fn start(&self, name: &str, task: Box<dyn Task>) -> io::Result<Join> {
        if let Some(workers) = &self.workers {
            return workers.start(task, self.origin);
        }
        let this = Threads { origin: self.origin, ..Threads::new() };
        let handle = thread::Builder::new().name(name.to_owned()).spawn(move || this.run(task))?;
        Ok(Box::new(move || {
            // A caller's code may drop the log on one of the log's own threads. That thread cannot
            // join itself, and ends on its own.
            if handle.thread().id() != thread::current().id() {
                let _ = handle.join();
            }
        }))
    }

    fn wait(&self, event: &Event, ticket: Ticket, deadline: Option<Moment>) {
        event.block(ticket, deadline.map(|deadline| deadline.saturating_sub(self.now())));
    }

    fn wait_precisely(&self, event: &Event, ticket: Ticket, deadline: Moment) {
        while event.ticket() == ticket
            && let Some(left) = deadline.checked_sub(self.now())
        {
            match step_for(left, TICK) {
                Step::Block(time) => return event.block(ticket, Some(time)),
                Step::Nap => thread::sleep(NAP),
                Step::Yield => thread::yield_now(),
            }
        }
    }

    fn linger(&self, event: &Event, ticket: Ticket, crowd: u32) {
        if crowd < CROWD_PER_CORE || crowd / CROWD_PER_CORE < *CORES {
            return;
        }
        let mut before = self.now();
        for _ in 0..MOST_YIELDS {
            if event.ticket() != ticket || before < self.yield_from.get() {
                return;
            }
            thread::yield_now();
            let now = self.now();
            if now - before > SLOW_YIELD {
                self.stop_yielding(before..now);
            }
            before = now;
        }
    }

    fn spin_until(&self, is_ready: &dyn Fn() -> bool) {
        for _ in 0..if *CORES > 1 { MOST_LOOKS } else { 0 } {
            if is_ready() {
                return;
            }
            (0..SPINS_PER_LOOK).for_each(|_| hint::spin_loop());
        }
    }

    fn pause(&self, attempt: u32) {
        // Sleeping rather than yielding: beside a busy thread a yield gives up a whole time slice.
        match attempt.checked_sub(8) {
            None => (0..1 << attempt).for_each(|_| hint::spin_loop()),
            Some(sleeps) => thread::sleep(Duration::from_micros(8 << sleeps.min(7))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_delay_shorter_than_the_timers_tick_never_waits_for_that() {
        let (micros, tick) = (Duration::from_micros, Duration::from_millis(16));
        for (left, step) in [
            (micros(50), Step::Yield),
            (micros(1000), Step::Yield),
            (micros(5000), Step::Nap),
            (tick, Step::Nap),
            (tick + micros(4000), Step::Block(micros(4000))),
        ] {
            assert_eq!(step_for(left, tick), step);
            assert_eq!(step_for(left, Duration::ZERO), Step::Block(left));
        }
    }
}
