//! How long a group waits for more committers. Pure policy: it affects speed, never safety.

use std::ops::Range;
use std::time::Duration;

use crate::runtime::Moment;

/// Caps the typical sync time, so that a spell of stalled syncs does not make later groups wait as
/// long.
const LONGEST_WAIT: Duration = Duration::from_millis(20);
const MOST_SKIPPED_ROUNDS: u32 = 32;

/// Whether a flush waits for other committers, so that they share its sync.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CommitDelay {
    /// Waits for as many committers as the last sync kept waiting, but only for as long as a sync
    /// usually takes, or up to three times that while they keep arriving. It backs off while
    /// waiting does not pay, and a lone committer never waits.
    ///
    /// On a slow device that takes requests side by side, such as a network volume, committers who
    /// arrive during a sync get one of their own at once. That can pad each flush to a block.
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
    /// How many committers to expect: those whom the last round covered, and those who were left
    /// waiting for the next.
    crowd: u32,
    /// When the next round starts at the latest, once that is decided.
    deadline: Option<Moment>,
    /// How many committers were waiting when the group was first held back. `None` if it was not.
    held: Option<u32>,
    /// How many committers were waiting when `extend` last looked, or when the last round ended.
    arrived: u32,
    /// The deadline moves no further than this.
    latest: Moment,
    last_end: Moment,
    recent: [Duration; 5],
    /// The median of the `recent` sync times, capped at `LONGEST_WAIT`.
    typical: Duration,
    /// Rounds still to start at once, after a wait that did not pay.
    skip: u32,
    next_skip: u32,
}

impl Pacer {
    pub fn new(delay: CommitDelay) -> Pacer {
        Pacer {
            delay,
            crowd: 0,
            deadline: None,
            held: None,
            arrived: 0,
            latest: Moment::ZERO,
            last_end: Moment::ZERO,
            recent: Default::default(),
            typical: Duration::ZERO,
            skip: 0,
            next_skip: 1,
        }
    }

    pub fn crowd(&self) -> u32 {
        self.crowd
    }

    /// The median of the last few rounds' times.
    pub fn usual_round(&self) -> Duration {
        let mut sorted = self.recent;
        sorted.sort_unstable();
        sorted[sorted.len() / 2]
    }

    /// Until when a group of `waiting` committers should hold on; `None` if it should start now.
    pub fn hold_until(&mut self, waiting: u32, now: Moment) -> Option<Moment> {
        let deadline = match self.delay {
            CommitDelay::Adaptive if waiting < self.crowd => self.extend(waiting, now),
            CommitDelay::Fixed { delay, siblings } if waiting.max(self.crowd) > siblings => {
                Some(*self.deadline.get_or_insert(now + delay))
            }
            _ => None,
        };
        deadline.filter(|&deadline| now < deadline).inspect(|_| {
            self.held.get_or_insert(waiting);
        })
    }

    /// Returns the deadline, moved later if more committers have arrived. Waking a large group can
    /// take longer than a sync, and starting the round meanwhile would split the group in two.
    fn extend(&mut self, waiting: u32, now: Moment) -> Option<Moment> {
        let deadline = self.deadline.as_mut()?;
        if waiting > std::mem::replace(&mut self.arrived, waiting) && now < *deadline {
            *deadline = (now + self.typical / 4).clamp(*deadline, self.latest);
        }
        Some(*deadline)
    }

    pub fn finish_round(&mut self, covered: u32, waiting: u32, time: Range<Moment>) {
        let expected = std::mem::replace(&mut self.crowd, covered + waiting);
        let with_wait = time.end.saturating_sub(std::mem::replace(&mut self.last_end, time.end));
        let sync = time.end.saturating_sub(time.start);
        self.deadline = None;
        if self.delay != CommitDelay::Adaptive {
            return;
        }
        // The wait paid if all the expected committers came, and the commit rate was higher than it
        // would have been without waiting: `covered / with_wait > before / sync`.
        let has_paid = |before| covered >= expected && sync * covered > with_wait * before;
        // But if, at the pace of those arrivals, gathering the whole crowd takes longer than a
        // sync, the processor is the limit and not the disk. It must not rest while all wait for one.
        // The quickest sync counts, since a busy processor also holds up leaders.
        let quickest = self.recent.into_iter().fold(sync, Duration::min);
        let is_brisk = |before| {
            with_wait.saturating_sub(sync) * expected
                <= quickest * covered.saturating_sub(before) * 5 / 4
        };
        match self.held.take() {
            Some(before) if has_paid(before) && is_brisk(before) => {
                self.next_skip = self.next_skip.div_ceil(2);
            }
            Some(_) => {
                self.skip = self.next_skip;
                self.next_skip = (self.next_skip * 2).min(MOST_SKIPPED_ROUNDS);
            }
            None => self.skip = self.skip.saturating_sub(1),
        }
        self.recent.rotate_left(1);
        self.recent[0] = sync;
        if self.skip == 0 {
            self.typical = self.usual_round().min(LONGEST_WAIT);
            self.deadline = Some(time.end + self.typical);
            (self.arrived, self.latest) = (waiting, time.end + 3 * self.typical);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn micros(count: u64) -> Duration {
        Duration::from_micros(count)
    }

    /// After rounds of 100 microseconds with `crowd` committers, the last of which ends at 1000.
    fn warmed_up(crowd: u32) -> Pacer {
        let mut pacer = Pacer::new(CommitDelay::Adaptive);
        (0..5).for_each(|_| pacer.finish_round(crowd, 0, micros(900)..micros(1000)));
        pacer
    }

    #[test]
    fn a_lone_committer_and_the_last_of_a_crowd_never_wait() {
        assert_eq!(warmed_up(1).hold_until(1, micros(1001)), None);
        assert_eq!(warmed_up(4).hold_until(3, micros(1001)), Some(micros(1100)));
        assert_eq!(warmed_up(4).hold_until(4, micros(1001)), None);
        assert_eq!(warmed_up(4).hold_until(1, micros(1100)), None);
    }

    #[test]
    fn only_arrivals_extend_the_wait_and_only_to_three_syncs() {
        let mut pacer = warmed_up(100);
        assert_eq!(pacer.hold_until(1, micros(1090)), Some(micros(1115)));
        assert_eq!(pacer.hold_until(1, micros(1110)), Some(micros(1115)));
        let deadlines = (2..21)
            .map(|waiting| pacer.hold_until(waiting, micros(1090 + 10 * u64::from(waiting))));
        assert_eq!(deadlines.last(), Some(Some(micros(1300))));
        assert_eq!(pacer.hold_until(21, micros(1300)), None);
    }

    #[test]
    fn waiting_goes_on_only_if_the_crowd_came_briskly_and_raised_the_rate() {
        // Of 8 who are expected: how many were there, how many came in all, and after how long.
        for (before, covered, wait, pays) in
            [(4, 8, 60, true), (4, 7, 10, false), (7, 8, 20, false), (1, 8, 200, false)]
        {
            let mut pacer = warmed_up(8);
            assert!(pacer.hold_until(before, micros(1001)).is_some());
            pacer.finish_round(covered, 0, micros(1000 + wait)..micros(1100 + wait));
            assert_eq!(
                pacer.hold_until(1, micros(1101 + wait)).is_some(),
                pays,
                "{before} {covered}"
            );
        }
    }

    #[test]
    fn a_wait_that_brings_nobody_is_not_repeated_at_once() {
        let mut pacer = warmed_up(4);
        assert!(pacer.hold_until(1, micros(1001)).is_some());
        pacer.finish_round(1, 3, micros(1100)..micros(1200));
        assert_eq!(pacer.hold_until(3, micros(1201)), None);
        pacer.finish_round(3, 1, micros(1201)..micros(1301));
        assert_eq!(pacer.hold_until(1, micros(1302)), Some(micros(1401)));
    }
}
