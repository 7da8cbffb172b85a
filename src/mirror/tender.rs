//! One half's background task: it brings the half back into service, and looks into its failed reads.
//!
//! It may hang with that half, so nothing waits for it without a deadline, and it never holds the
//! survivor's lock.

use std::sync::Arc;
use std::time::Duration;

use super::copier::Copier;
use super::found::{Found, check_follows, is_empty};
use super::heal::Healer;
use super::link::{Link, Place, store_rank};
use super::names::Names;
use super::pair::{Pair, State, User, surviving};
use super::served::{Served, View};
use super::table::{Change, Phase, Side};
use crate::error::{Error, Result};
use crate::format::half::{Rank, Standing};
use crate::runtime::{Event, Moment, Next, Task};
use crate::store::{Lock, Request};

/// How often it looks for the half, and for a request to promote the survivor.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// The rest before a try doubles between these, unless the half has been in service for `STEADY`.
const RESTS: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(30)];
const STEADY: Duration = Duration::from_secs(60);
/// Changes are held back for a last pass of at most so many bytes.
const NEAR: u64 = 1 << 20;
const HARDEST_BRAKE: u32 = 16;

pub struct Tender {
    side: Side,
    pair: Arc<Pair>,
    names: Arc<Names>,
    served: Arc<Served>,
    healer: Arc<Healer>,
    erases: bool,
    stage: Stage,
    rest: Duration,
    /// After the stage, so that a close which has waited for this finds the half unlocked.
    _user: User,
}

enum Stage {
    /// Since when.
    InService(Moment),
    /// Until when.
    Resting(Moment),
    Trying(Box<Try>),
}

struct Try {
    copier: Copier,
    step: Step,
}

#[derive(Clone, Copy)]
enum Step {
    Checking,
    /// With the size of the pass.
    Copying(u64),
    Joining,
    /// Until when, after a join that was given up.
    Resting(Moment),
}

impl Tender {
    pub fn new(
        (side, pair): (Side, &Arc<Pair>),
        (names, served, healer): (&Arc<Names>, &Arc<Served>, &Arc<Healer>),
        erases: bool,
    ) -> Tender {
        let (pair, names, served, healer) =
            (pair.clone(), names.clone(), served.clone(), healer.clone());
        let stage = match pair.with(|state| state.phase.serves(side)) {
            true => Stage::InService(Moment::ZERO),
            false => Stage::Resting(Moment::ZERO),
        };
        Tender {
            _user: pair.user(),
            side,
            pair,
            names,
            served,
            healer,
            erases,
            stage,
            rest: Duration::ZERO,
        }
    }

    fn back_off(&mut self) -> Moment {
        self.rest = (self.rest * 2).clamp(RESTS[0], RESTS[1]);
        self.pair.scheduler.now() + self.rest
    }

    fn note_failed_try(&self) {
        self.pair.with(|state| state.failed_tries += 1);
        self.pair.wake_callers();
    }

    fn fail(&mut self, cause: Error, until: Moment) -> Next {
        self.pair.tell(Change::Lost(self.side), |state| matches!(state.phase, Phase::Joining(_)));
        self.names.set_tracking(false);
        self.stage = Stage::Resting(until);
        self.pair.with(|state| (state.cause, state.is_catching_up) = (Some(cause), false));
        self.note_failed_try();
        Next::Again
    }

    /// The rest is over, and the half may be there.
    fn begin(&mut self, survivor: &Place, rank: Rank, now: Moment) -> Next {
        let link = match surviving(|| self.attach(survivor, rank)) {
            Ok(link) => link,
            Err(cause) => return self.fail(cause, now + LOOK_INTERVAL),
        };
        // In this order, so that a change is in the backlog unless the view has it.
        self.names.set_tracking(true);
        let Some(view) = self.served.view() else {
            self.names.set_tracking(false);
            self.note_failed_try();
            return Next::BellOr(now + LOOK_INTERVAL);
        };
        match surviving(|| Copier::new((survivor, link), (&self.names, &view), self.erases)) {
            Ok(copier) => {
                self.stage = Stage::Trying(Try { copier, step: Step::Checking }.into());
                self.pair.with(|state| state.is_catching_up = true);
                self.served.stir();
                Next::Again
            }
            Err(cause) => {
                let until = self.back_off();
                self.fail(cause, until)
            }
        }
    }

    /// Locks the half, provided that it is this mirror's to overwrite.
    fn attach(&self, survivor: &Place, rank: Rank) -> Result<Arc<Link>> {
        let dir = self.pair.dirs[self.side].clone().creating_like(&survivor.dir);
        let link = match Found::in_dir(&dir) {
            Found::Half(link, own) => {
                check_follows((rank, own), [&survivor.dir, &dir])?;
                link.confirm_rank(&survivor.dir.path)?;
                return Ok(link);
            }
            Found::Empty if rank.standing == Standing::Seeking => {
                dir.create()?;
                Link::new(Lock::take(&dir)?)?
            }
            found @ Found::Empty => {
                let advice =
                    format!("is filled only once {:?} has been promoted", survivor.dir.path);
                return Err(found.absence(&dir).with_advice(&advice));
            }
            found => return Err(found.absence(&dir)),
        };
        if !is_empty(link.dir())? {
            return Err(Found::Plain(link).absence(&dir));
        }
        let own = Rank { generation: 0, standing: Standing::Paired, ..rank };
        store_rank(link.dir(), own, &survivor.dir.path).map(|()| link)
    }

    fn advance(&mut self, attempt: &mut Try, view: &View, phase: Phase) -> Result<Option<Next>> {
        let Try { copier, step } = attempt;
        let now = self.pair.scheduler.now();
        match *step {
            Step::Checking if !copier.check_survivor(&self.served, view)? => {}
            Step::Resting(until) if now < until => return Ok(Some(Next::BellOr(until))),
            Step::Checking | Step::Resting(_) => *step = Step::Copying(copier.begin_pass()?),
            Step::Copying(_) if !copier.step()? => {}
            Step::Copying(size) => {
                let next = copier.backlog_bytes();
                if next <= NEAR && self.pair.tell(Change::Near, |_| true) {
                    *step = Step::Joining;
                } else {
                    // The log is written about as fast as it is copied.
                    if next > NEAR.max(size - size / 4) && size > NEAR {
                        self.names.set_brake((self.names.brake() * 2).clamp(1, HARDEST_BRAKE));
                    }
                    *step = Step::Copying(copier.begin_pass()?);
                }
            }
            Step::Joining => {
                let is_paused = || self.pair.with(|state| matches!(state.phase, Phase::Joining(_)));
                if matches!(phase, Phase::Joining(_)) && self.pair.with(|state| state.changes > 0) {
                    return Ok(Some(Next::Bell));
                }
                let is_near = copier.backlog_bytes() <= 2 * NEAR;
                let link = copier.link.clone();
                let join = |state: &mut State| state.links[self.side].replace(link).is_none();
                if is_paused()
                    && is_near
                    && copier.finish(is_paused)?
                    && self.pair.tell(Change::Level, join)
                {
                    return Ok(None);
                }
                let was_slow = !self.pair.tell(Change::Lost(self.side), |_| true);
                copier.link.files.lock().clear();
                self.names.set_brake(0);
                *step = Step::Resting(if was_slow { self.back_off() } else { now + RESTS[0] / 10 });
                if was_slow {
                    self.note_failed_try();
                }
            }
        }
        Ok(Some(Next::Again))
    }

    fn go_on(&mut self, mut attempt: Box<Try>, phase: Phase, now: Moment) -> Next {
        let Some(view) = self.served.view() else {
            // The log has failed, or is being closed or cut. None of that may wait for a join.
            self.pair.tell(Change::Lost(self.side), |_| true);
            self.stage = Stage::Trying(attempt);
            self.note_failed_try();
            return Next::BellOr(now + LOOK_INTERVAL);
        };
        match surviving(|| self.advance(&mut attempt, &view, phase)) {
            Ok(Some(next)) => {
                self.stage = Stage::Trying(attempt);
                next
            }
            Ok(None) => {
                self.names.set_tracking(false);
                self.stage = Stage::InService(now);
                Next::Again
            }
            Err(cause) => {
                drop(attempt);
                let until = self.back_off();
                self.fail(cause, until)
            }
        }
    }

    /// Promotes the survivor if another process has asked for that. The request goes once that is durable.
    fn answer_request(&self, survivor: &Place, rank: Rank) -> bool {
        let request = Request::to_promote(&survivor.dir);
        if !request.is_made() {
            return false;
        }
        if rank.standing == Standing::Seeking {
            let _ = request.delete();
            return false;
        }
        self.pair.tell(Change::Promoted, |state| {
            state.is_urgent = true;
            true
        })
    }
}

impl Task for Tender {
    fn step(&mut self, now: Moment) -> Next {
        let (phase, rank, survivor) = self.pair.with(|state| {
            let survivor = state.links[1 - self.side].as_ref().map(|link| link.place.clone());
            ((!state.is_closed).then_some(state.phase), state.rank, survivor)
        });
        let Some(phase) = phase.filter(|phase| !matches!(phase, Phase::Stopped(_))) else {
            let cause = self.pair.with(|state| state.cause.clone());
            phase.and(cause).into_iter().for_each(|cause| self.served.stop(cause));
            return Next::Done;
        };
        match (std::mem::replace(&mut self.stage, Stage::Resting(now)), phase, survivor) {
            (Stage::Trying(attempt), Phase::Alone(_) | Phase::Joining(_), _) => {
                self.go_on(attempt, phase, now)
            }
            (Stage::InService(since), Phase::Alone(_), Some(_)) => {
                if now - since >= STEADY {
                    self.rest = Duration::ZERO;
                }
                self.stage = Stage::Resting(self.back_off());
                // One that did not get as far as being in service.
                if self.pair.with(|state| std::mem::take(&mut state.is_catching_up)) {
                    self.note_failed_try();
                }
                Next::Again
            }
            (Stage::Resting(until), Phase::Alone(_), Some(survivor)) => {
                self.stage = Stage::Resting(until);
                if self.answer_request(&survivor, rank) {
                    return Next::Bell;
                }
                let is_urgent = self.pair.with(|state| std::mem::take(&mut state.is_urgent));
                match is_urgent || now >= until {
                    true => self.begin(&survivor, rank, now),
                    false => Next::BellOr(until.min(now + LOOK_INTERVAL)),
                }
            }
            (stage, ..) => {
                self.stage = stage;
                if phase == Phase::Paired
                    && self.pair.with(|state| std::mem::take(&mut state.is_catching_up))
                {
                    self.served.stir();
                }
                if self.healer.resolve_doubt(self.side) { Next::Again } else { Next::Bell }
            }
        }
    }

    fn bell(&self) -> Arc<Event> {
        self.pair.bells[self.side].clone()
    }
}
