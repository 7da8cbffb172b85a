//! How long a group waits for more committers. Pure policy: it affects speed, never safety.

use std::ops::Range;
use std::time::Duration;

use crate::wait::Moment;

/// One stalled sync must not make later groups wait for as long.
const LONGEST_WAIT: Duration = Duration::from_millis(20);
const MOST_SKIPPED_ROUNDS: u32 = 32;

/// Whether a flush waits for other committers, so that they share its sync.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CommitDelay {
    /// Waits for as many committers as the last sync kept waiting, but no longer than a sync
    /// usually takes. A lone committer never waits.
    #[default]
    Adaptive,
    /// Never waits. Those who arrive during a sync still share the next.
    None,
    /// Waits for a fixed time, like PostgreSQL's `commit_delay` and `commit_siblings`.
    Fixed {
        /// How long, up to one second.
        delay: Duration,
        /// Waits only if at least this many others are committing, or were in the last round.
        siblings: u32,
    },
}

pub struct Pacer {
    delay: CommitDelay,
    /// How many committers the last round kept waiting, covered or not.
    crowd: u32,
    /// When the next round starts at the latest, once that is decided.
    deadline: Option<Moment>,
    /// How many were already there when the wait began, if there was one.
    held: Option<u32>,
    recent: [Duration; 5],
    /// Rounds still to start at once, after a wait that brought nobody.
    skip: u32,
    next_skip: u32,
}

impl Pacer {
    pub fn new(delay: CommitDelay) -> Pacer {
        let recent = Default::default();
        Pacer { delay, crowd: 0, deadline: None, held: None, recent, skip: 0, next_skip: 1 }
    }

    /// Until when a group of `waiting` committers should hold on; `None` if it should start now.
    pub fn hold_until(&mut self, waiting: u32, now: Moment) -> Option<Moment> {
        let deadline = match self.delay {
            CommitDelay::Adaptive if waiting < self.crowd => self.deadline,
            CommitDelay::Fixed { delay, siblings } if waiting.max(self.crowd) > siblings => {
                Some(*self.deadline.get_or_insert(now + delay))
            }
            _ => None,
        };
        deadline.filter(|&deadline| now < deadline).inspect(|_| {
            self.held.get_or_insert(waiting);
        })
    }

    pub fn finish_round(&mut self, covered: u32, waiting: u32, time: Range<Moment>) {
        self.crowd = covered + waiting;
        self.deadline = None;
        if self.delay != CommitDelay::Adaptive {
            return;
        }
        match self.held.take() {
            Some(before) if covered <= before => {
                self.skip = self.next_skip;
                self.next_skip = (self.next_skip * 2).min(MOST_SKIPPED_ROUNDS);
            }
            Some(_) => self.next_skip = 1,
            None => self.skip = self.skip.saturating_sub(1),
        }
        self.recent.rotate_left(1);
        self.recent[0] = time.end.saturating_sub(time.start);
        if self.skip == 0 {
            let mut sorted = self.recent;
            sorted.sort_unstable();
            self.deadline = Some(time.end + sorted[sorted.len() / 2].min(LONGEST_WAIT));
        }
    }
}
