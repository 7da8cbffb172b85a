//! When rounds overlap. Pure policy: it affects speed, never safety.
//!
//! A commit that arrives during a round waits for that one and then for its own. Where that keeps
//! happening and rounds are slow, they are started at even intervals instead, for as long as the
//! device takes them side by side as quickly as alone.

use std::time::Duration;

use crate::runtime::Moment;

pub const MOST_ROUNDS: usize = 8;

/// For quicker rounds, waking a leader costs as much as overlapping saves.
pub const SLOW_ROUND: Duration = Duration::from_micros(500);
/// Overlapping starts once this many of the last eight rounds have left someone waiting.
const LATE_ROUNDS: u32 = 4;
/// It ends once half of this many rounds with company have gained nothing. That is well more than a
/// segment switch holds up.
const WINDOW: u32 = 64;
/// And after this many in a row that had no company.
const LONELY: u32 = 16;
/// It also ends after this many, to see how rounds now fare alone.
const SPELL: u32 = 4096;
/// The first pause is short, since a spell fails that starts before slow writes are padded.
const FIRST_PAUSE: u32 = 16;
const LONGEST_PAUSE: u32 = 1 << 14;

pub struct Overlap {
    state: State,
    /// How many rounds to pause for, the next time that the device does not gain.
    next_pause: u32,
}

enum State {
    Never,
    Off { late: u8, pause: u32 },
    On(Spell),
}

#[derive(Default)]
struct Spell {
    /// How long a round takes alone.
    typical: Duration,
    last_start: Moment,
    rounds: u32,
    lonely: u32,
    /// Of the rounds in this window that had company, how many there were and how many gained nothing.
    shared: u32,
    useless: u32,
}

/// A round that has ended.
pub struct Round {
    pub time: Duration,
    pub had_company: bool,
    pub left_waiting: bool,
}

impl Overlap {
    pub fn new(is_allowed: bool) -> Overlap {
        let state = if is_allowed { State::Off { late: 0, pause: 0 } } else { State::Never };
        Overlap { state, next_pause: FIRST_PAUSE }
    }

    pub fn is_on(&self) -> bool {
        matches!(self.state, State::On(_))
    }

    /// When a round may start beside `in_flight` others; `None` if one of them has to end first.
    pub fn next_start(&self, in_flight: usize) -> Option<Moment> {
        let State::On(spell) = &self.state else { return None };
        (in_flight < MOST_ROUNDS).then(|| spell.last_start + spell.typical / MOST_ROUNDS as u32)
    }

    pub fn note_start(&mut self, now: Moment) {
        if let State::On(spell) = &mut self.state {
            spell.last_start = now;
        }
    }

    /// `typical` gives how long recent rounds took that did not overlap.
    pub fn note_end(&mut self, round: &Round, typical: impl FnOnce() -> Duration) {
        match &mut self.state {
            State::Never => {}
            State::Off { pause, .. } if *pause > 0 => *pause -= 1,
            State::Off { late, .. } => {
                *late = *late << 1 | u8::from(round.left_waiting);
                if late.count_ones() >= LATE_ROUNDS
                    && let typical = typical()
                    && typical >= SLOW_ROUND
                {
                    self.state = State::On(Spell { typical, ..Spell::default() });
                }
            }
            State::On(spell) => {
                spell.add(round);
                if spell.useless >= WINDOW / 2 {
                    self.state = State::Off { late: 0, pause: self.next_pause };
                    self.next_pause = (self.next_pause * 4).min(LONGEST_PAUSE);
                } else if spell.lonely >= LONELY || spell.rounds >= SPELL {
                    *self = Overlap::new(true);
                }
            }
        }
    }
}

impl Spell {
    fn add(&mut self, round: &Round) {
        if self.shared == WINDOW {
            (self.shared, self.useless) = (0, 0);
        }
        self.rounds += 1;
        self.lonely = if round.had_company { 0 } else { self.lonely + 1 };
        if round.had_company {
            self.shared += 1;
            // Without overlap a commit takes a round and a half on average.
            let gains = (SLOW_ROUND * 3 / 4..self.typical * 4 / 3).contains(&round.time);
            self.useless += u32::from(!gains);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TYPICAL: Duration = Duration::from_millis(2);
    const LATE: Round = Round { time: TYPICAL, had_company: false, left_waiting: true };
    const ALONE: Round = Round { left_waiting: false, ..LATE };
    const SHARED: Round = Round { had_company: true, ..LATE };
    const QUEUED: Round = Round { time: Duration::from_millis(3), ..SHARED };

    /// After how many such rounds it goes on or off, if ever.
    fn flips_after(overlap: &mut Overlap, round: Round, typical: Duration) -> Option<u32> {
        let was_on = overlap.is_on();
        (1..100_000).find(|_| {
            overlap.note_end(&round, || typical);
            overlap.is_on() != was_on
        })
    }

    #[test]
    fn only_slow_rounds_that_leave_committers_waiting_overlap() {
        assert_eq!(flips_after(&mut Overlap::new(true), LATE, TYPICAL), Some(4));
        assert_eq!(flips_after(&mut Overlap::new(true), ALONE, TYPICAL), None);
        assert_eq!(flips_after(&mut Overlap::new(true), LATE, TYPICAL / 10), None);
        assert_eq!(flips_after(&mut Overlap::new(false), LATE, TYPICAL), None);
    }

    #[test]
    fn a_spell_ends_when_nobody_or_nothing_gains_and_a_serial_device_is_tried_ever_more_rarely() {
        let mut overlap = Overlap::new(true);
        for (wait, round, spell) in
            [(4, ALONE, 16), (4, QUEUED, 32), (20, QUEUED, 32), (68, SHARED, 4096), (4, ALONE, 16)]
        {
            assert_eq!(flips_after(&mut overlap, LATE, TYPICAL), Some(wait));
            assert_eq!(flips_after(&mut overlap, round, TYPICAL), Some(spell));
        }
    }

    #[test]
    fn a_few_slow_rounds_now_and_then_end_no_spell() {
        let mut overlap = Overlap::new(true);
        flips_after(&mut overlap, LATE, TYPICAL);
        for number in 0..1000 {
            overlap.note_end(if number % 100 < 16 { &QUEUED } else { &SHARED }, || TYPICAL);
            assert!(overlap.is_on(), "{number}");
        }
    }

    #[test]
    fn at_most_eight_rounds_are_evenly_spaced() {
        let mut overlap = Overlap::new(true);
        assert_eq!(overlap.next_start(1), None);
        flips_after(&mut overlap, LATE, TYPICAL);
        overlap.note_start(TYPICAL);
        assert_eq!(overlap.next_start(7), Some(TYPICAL + TYPICAL / 8));
        assert_eq!(overlap.next_start(8), None);
    }
}
