//! One half's background task: it brings the half back into service, and looks into its failed reads.
//!
//! It may hang with that half, so nothing waits for it without a deadline, and it never holds the
//! survivor's lock. The survivor's tender watches it, and a promotion replaces it.

use std::sync::Arc;
use std::time::Duration;

use super::copier::Copier;
use super::found::{Found, behind, check_follows, check_given_up, is_empty};
use super::heal::Healer;
use super::link::{Link, Place, store_rank};
use super::names::Names;
use super::pair::{Pair, State, User};
use super::served::{Served, View};
use super::table::{Change, Phase, Side};
use crate::error::{Error, ErrorKind, Result};
use crate::format::half::{Rank, Standing};
use crate::runtime::{Event, Moment, Next, Task, catching_panic};
use crate::store::{Lock, Request};

/// How often it looks for the half, and for a request to promote the survivor.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// The rest before a try doubles between these, unless the half has been in service for `STEADY`.
const RESTS: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(30)];
const STEADY: Duration = Duration::from_secs(60);
/// Changes are held back for a last pass of at most so many bytes.
const NEAR: u64 = 1 << 20;

/// What the tenders of a mirror work on.
#[derive(Clone)]
pub struct Charge {
    pub pair: Arc<Pair>,
    pub names: Arc<Names>,
    pub served: Arc<Served>,
    pub healer: Arc<Healer>,
    pub erases: bool,
}

struct Tender {
    side: Side,
    shift: u64,
    pair: Arc<Pair>,
    charge: Charge,
    /// Another process waits for the promotion that is being stored.
    owes_answer: bool,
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

impl Charge {
    /// Starts a half's tender. One that it has is relieved, unless the half is about to join.
    pub fn start_tender(&self, side: Side) -> Result<()> {
        let pair = self.pair.clone();
        let shift = pair.with(|state| {
            let (shift, serves) = (state.shifts[side].0, state.phase.serves(side));
            let is_out = state.phase == Phase::Alone(1 - side);
            (shift == 0 || is_out).then(|| {
                state.is_catching_up &= !is_out;
                state.shifts[side] = (shift + 1, None);
                (shift + 1, serves)
            })
        });
        let Some((shift, serves)) = shift else { return Ok(()) };
        pair.wake_all();
        let tender = Tender {
            _user: pair.user(),
            side,
            shift,
            pair,
            charge: self.clone(),
            owes_answer: false,
            stage: if serves {
                Stage::InService(Moment::ZERO)
            } else {
                Stage::Resting(Moment::ZERO)
            },
            rest: Duration::ZERO,
        };
        let Pair { scheduler, dirs, .. } = &*self.pair;
        let started = scheduler.start_for(&dirs[side].path, "pagewal-mirror", Box::new(tender));
        started.map(drop).map_err(|cause| Error::io("start a thread", cause))
    }
}

impl Tender {
    /// Changes the state, unless this tender has been relieved.
    fn on_duty<T>(&self, act: impl FnOnce(&mut State) -> T) -> Option<T> {
        self.pair.with(|state| (state.shifts[self.side].0 == self.shift).then(|| act(state)))
    }

    fn tell(&self, change: Change, prepare: impl FnOnce(&mut State) -> bool) -> bool {
        self.pair.tell(change, |state| state.shifts[self.side].0 == self.shift && prepare(state))
    }

    fn back_off(&mut self) -> Moment {
        self.rest = (self.rest * 2).clamp(RESTS[0], RESTS[1]);
        self.pair.scheduler.now() + self.rest
    }

    fn note_failed_try(&self) {
        self.on_duty(|state| state.failed_tries += 1);
        self.pair.wake_callers();
    }

    fn fail(&mut self, cause: Error, until: Moment) -> Next {
        self.tell(Change::Lost(self.side), |state| matches!(state.phase, Phase::Joining(_)));
        self.stage = Stage::Resting(until);
        self.on_duty(|state| {
            // The lock is this log's own while a call to the half hangs.
            let is_known = state.cause.as_ref().is_some_and(|it| it.kind() == ErrorKind::Io);
            if !is_known || cause.kind() != ErrorKind::Locked {
                state.cause = Some(cause);
            }
            state.is_catching_up = false;
        });
        self.note_failed_try();
        Next::Again
    }

    /// The rest is over, and the half may be there.
    fn begin(&mut self, survivor: &Place, rank: Rank, now: Moment) -> Next {
        let link = match catching_panic(|| self.attach(survivor, rank)) {
            Ok(link) => link,
            Err(cause) => return self.fail(cause, now + LOOK_INTERVAL),
        };
        // In this order, so that a change is in the backlog unless the view has it.
        let Some(backlog) = self.on_duty(|_| self.charge.names.track()) else { return Next::Done };
        let Some(view) = self.charge.served.view() else {
            self.note_failed_try();
            return Next::BellOr(now + LOOK_INTERVAL);
        };
        match catching_panic(|| Copier::new((survivor, link), (backlog, &view), self.charge.erases))
        {
            Ok(copier) => {
                self.stage = Stage::Trying(Try { copier, step: Step::Checking }.into());
                let cause = behind(&self.pair.dirs[self.side]);
                self.on_duty(|state| (state.is_catching_up, state.cause) = (true, Some(cause)));
                self.charge.served.stir();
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
                check_given_up((rank, own), [&survivor.dir, &dir])?;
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
            Found::Unusable(error) if error.kind() == ErrorKind::Damaged => {
                return Err(error.with_advice("move this half away, and promote the other"));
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
            Step::Checking if !copier.check_survivor(&self.charge.served, view)? => {}
            Step::Resting(until) if now < until => return Ok(Some(Next::BellOr(until))),
            Step::Checking | Step::Resting(_) => *step = Step::Copying(copier.begin_pass()?),
            Step::Copying(_) if !copier.step()? => {}
            Step::Copying(size) => {
                let next = copier.backlog_bytes();
                if next <= NEAR && self.tell(Change::Near, |_| true) {
                    *step = Step::Joining;
                } else {
                    // The log is written about as fast as it is copied.
                    if next > NEAR.max(size - size / 4) && size > NEAR {
                        copier.backlog.brake_harder();
                    }
                    *step = Step::Copying(copier.begin_pass()?);
                }
            }
            Step::Joining => {
                let is_paused =
                    || self.on_duty(|it| matches!(it.phase, Phase::Joining(_))) == Some(true);
                if matches!(phase, Phase::Joining(_)) && self.pair.with(|state| state.changes > 0) {
                    return Ok(Some(Next::Bell));
                }
                let is_near = copier.backlog_bytes() <= 2 * NEAR;
                let link = copier.link.clone();
                let join = |state: &mut State| state.links[self.side].replace(link).is_none();
                if is_paused()
                    && is_near
                    && copier.finish(is_paused)?
                    && self.tell(Change::Level, join)
                {
                    return Ok(None);
                }
                let was_slow = !self.tell(Change::Lost(self.side), |_| true);
                copier.link.files.lock().clear();
                self.charge.names.release_brake();
                *step = Step::Resting(if was_slow { self.back_off() } else { now + RESTS[0] / 10 });
                if was_slow {
                    self.note_failed_try();
                }
            }
        }
        Ok(Some(Next::Again))
    }

    fn go_on(&mut self, mut attempt: Box<Try>, phase: Phase, now: Moment) -> Next {
        let Some(view) = self.charge.served.view() else {
            // The log has failed, or is being closed or cut. None of that may wait for a join.
            self.tell(Change::Lost(self.side), |_| true);
            self.stage = Stage::Trying(attempt);
            self.note_failed_try();
            return Next::BellOr(now + LOOK_INTERVAL);
        };
        match catching_panic(|| self.advance(&mut attempt, &view, phase)) {
            Ok(Some(next)) => {
                self.stage = Stage::Trying(attempt);
                next
            }
            Ok(None) => {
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

    /// The survivor's part: it answers another process's request for a promotion once that is durable,
    /// and sees that a tender which hangs holds nobody up.
    fn watch(&mut self, phase: Phase, rank: Rank, now: Moment) -> Next {
        let other = 1 - self.side;
        let (own, busy_since) = self.pair.with(|state| {
            (state.links[self.side].as_ref().map(|link| link.place.clone()), state.shifts[other].1)
        });
        let Some(own) = own else { return Next::Bell };
        let request = Request::to_promote(&own.dir);
        if phase == Phase::Alone(self.side) && !self.owes_answer && request.is_made() {
            self.owes_answer = true;
            if rank.standing != Standing::Seeking {
                self.owes_answer = self.pair.tell(Change::Promoted, |_| true);
                return Next::Again;
            }
        }
        if !matches!(phase, Phase::Parting(_)) && std::mem::take(&mut self.owes_answer) {
            // Without a thread the request stays, and this is tried again.
            let _ = self.charge.start_tender(other).and_then(|()| request.delete());
        } else if busy_since.is_some_and(|since| self.pair.is_overdue(since)) {
            self.charge.names.release_brake();
            self.note_failed_try();
        }
        Next::BellOr(now + LOOK_INTERVAL)
    }

    fn work(&mut self, now: Moment) -> Next {
        let (phase, rank, survivor) = self.pair.with(|state| {
            let survivor = state.links[1 - self.side].as_ref().map(|link| link.place.clone());
            ((!state.is_closed).then_some(state.phase), state.rank, survivor)
        });
        let Some(phase) = phase.filter(|phase| !matches!(phase, Phase::Stopped(_))) else {
            let cause = self.pair.with(|state| state.cause.clone());
            phase.and(cause).into_iter().for_each(|cause| self.charge.served.stop(cause));
            return Next::Done;
        };
        if phase.survivor() == Some(self.side) || self.owes_answer {
            return self.watch(phase, rank, now);
        }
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
                    self.charge.served.stir();
                }
                if self.charge.healer.resolve_doubt(self.side) { Next::Again } else { Next::Bell }
            }
        }
    }
}

impl Task for Tender {
    fn step(&mut self, now: Moment) -> Next {
        if self.on_duty(|state| state.shifts[self.side].1 = Some(now)).is_none() {
            return Next::Done;
        }
        let next = self.work(now);
        self.on_duty(|state| state.shifts[self.side].1 = None).map_or(Next::Done, |()| next)
    }

    fn bell(&self) -> Arc<Event> {
        self.pair.bells[self.side].clone()
    }
}
