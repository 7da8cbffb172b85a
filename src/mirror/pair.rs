//! The two halves at run time: the phase that they are in, and who may change them.
//!
//! Only [`Pair::tell`] changes the phase, and only as the table says. Whatever a change of phase sets
//! going is finished by a half's own threads, never by a caller that waits.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::lanes::Lanes;
use super::link::{Link, store_rank};
use super::table::{Change, Order, Phase, Side, raised};
use crate::error::{Error, ErrorKind};
use crate::format::half::Rank;
use crate::runtime::{Event, Moment, Process, Scheduler, catching_panic};
use crate::vfs::Dir;

/// Changes wait for a half to join for the timeout, and as long as so many of the survivor's syncs.
const SYNCS_TO_JOIN: u32 = 8;
/// Background work on a half has nothing to be compared with. It hangs once it takes this and the timeout.
const HUNG: Duration = Duration::from_secs(2);
const PATIENCE_AT_CLOSE: Duration = Duration::from_secs(1);

pub struct Pair {
    pub scheduler: Arc<dyn Scheduler>,
    pub process: Process,
    /// By path, and not held.
    pub dirs: [Dir; 2],
    pub lanes: [Lanes; 2],
    /// Rung at each change of phase, and when the last change that a join waits for is over.
    pub bells: [Arc<Event>; 2],
    pub timeout: Duration,
    state: Mutex<State>,
}

pub struct State {
    pub phase: Phase,
    /// The last that the survivor has stored, or is storing.
    pub rank: Rank,
    /// Those of the halves that are in service, or past `Change::Level`. None once the mirror is closed.
    pub links: [Option<Arc<Link>>; 2],
    /// Why a half is out of service.
    pub cause: Option<Error>,
    /// How many changes have started and not returned.
    pub changes: usize,
    /// How long the last sync took.
    pub sync_time: Duration,
    /// How many tries to catch a half up have failed, and whether one is under way.
    pub failed_tries: u64,
    pub is_catching_up: bool,
    /// The next try is not to wait for its time.
    pub is_urgent: bool,
    /// Which tender of each half is on duty, and since when that has been busy. Earlier ones change nothing.
    pub shifts: [(u64, Option<Moment>); 2],
    pub is_closed: bool,
    users: usize,
    since: Moment,
    waiting: Vec<Arc<Event>>,
}

/// The right to change the halves. No half joins while one exists.
pub struct Turn<'a>(&'a Pair);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.changes -= 1;
        if state.changes == 0 && !state.phase.lets_changes_start() {
            drop(state);
            self.0.bells.iter().for_each(|bell| bell.notify());
        }
    }
}

/// Someone who may have a half locked, though it is not in service.
pub struct User(Arc<Pair>);

impl Drop for User {
    fn drop(&mut self) {
        self.0.state.lock().users -= 1;
        self.0.wake_all();
    }
}

/// What a waiting thread does next.
pub enum Poll<T> {
    Ready(T),
    Until(Option<Moment>),
}

impl Pair {
    pub fn new(
        (dirs, lanes): ([Dir; 2], [Lanes; 2]),
        (scheduler, timeout): (Arc<dyn Scheduler>, Duration),
        (links, rank, cause): ([Option<Arc<Link>>; 2], Rank, Option<Error>),
    ) -> Arc<Pair> {
        let out = links.iter().position(Option::is_none);
        let state = Mutex::new(State {
            phase: out.map_or(Phase::Paired, |out| Phase::Alone(1 - out)),
            rank,
            links,
            cause,
            changes: 0,
            sync_time: Duration::ZERO,
            failed_tries: 0,
            is_catching_up: false,
            is_urgent: false,
            shifts: Default::default(),
            is_closed: false,
            users: 0,
            since: Moment::ZERO,
            waiting: Vec::new(),
        });
        let (process, bells) = (Process::current(), Default::default());
        Arc::new(Pair { scheduler, process, dirs, lanes, bells, timeout, state })
    }

    pub fn with<T>(&self, look: impl FnOnce(&mut State) -> T) -> T {
        look(&mut self.state.lock())
    }

    /// The same for a forked child, which can wait for nobody.
    pub fn if_at_rest<T>(&self, look: impl FnOnce(&mut State) -> T) -> Option<T> {
        self.state.try_lock().map(|mut state| look(&mut state))
    }

    /// Blocks until `poll` is ready. It is asked again when `bell` rings, and at each change of phase.
    pub fn wait<T>(&self, bell: &Arc<Event>, mut poll: impl FnMut() -> Poll<T>) -> T {
        self.state.lock().waiting.push(bell.clone());
        let outcome = loop {
            let ticket = bell.ticket();
            match poll() {
                Poll::Ready(outcome) => break outcome,
                Poll::Until(deadline) => self.scheduler.wait(bell, ticket, deadline),
            }
        };
        self.state.lock().waiting.retain(|other| !Arc::ptr_eq(other, bell));
        outcome
    }

    pub fn wait_until(&self, is_over: impl Fn(&State) -> bool) {
        let poll = || match is_over(&self.state.lock()) {
            true => Poll::Ready(()),
            false => Poll::Until(None),
        };
        self.wait(&Arc::default(), poll);
    }

    /// Has a half that is out of service caught up now, and waits for that. Tells whether it is back.
    pub fn await_catching_up(&self) -> bool {
        let tries = self.with(|state| {
            state.is_urgent = state.phase != Phase::Paired;
            state.failed_tries
        });
        self.wake_all();
        self.wait_until(|state| {
            matches!(state.phase, Phase::Paired | Phase::Stopped(_))
                || state.is_closed
                || state.failed_tries > tries
        });
        self.with(|state| state.phase == Phase::Paired)
    }

    /// Lets go of the halves, once the survivor's rank is stored. One with a call under way stays locked
    /// until that returns.
    pub fn close(self: &Arc<Self>) {
        if !self.process.is_current() {
            return drop(self.if_at_rest(|state| std::mem::take(&mut state.links)));
        }
        let turn = self.take_turn();
        let links = self.wait(&Arc::default(), || {
            self.with(|state| {
                if matches!(state.phase, Phase::Parting(_)) && !state.is_closed {
                    return Poll::Until(None);
                }
                state.is_closed = true;
                Poll::Ready(std::mem::take(&mut state.links))
            })
        });
        drop((turn, links));
        self.wake_all();
        // What is left to wait for is a half that is out of service, and so may hang.
        let deadline = self.scheduler.now() + PATIENCE_AT_CLOSE;
        self.wait(&Arc::default(), || match self.with(|state| state.users) {
            1.. if self.scheduler.now() < deadline => Poll::Until(Some(deadline)),
            _ => Poll::Ready(()),
        });
        self.lanes.iter().for_each(Lanes::close);
    }

    /// Has [`close`](Self::close) wait a moment for the result to be dropped.
    pub fn user(self: &Arc<Self>) -> User {
        self.state.lock().users += 1;
        User(self.clone())
    }

    pub fn wake_callers(&self) {
        let waiting = self.state.lock().waiting.clone();
        waiting.iter().for_each(|bell| bell.notify());
    }

    pub fn wake_all(&self) {
        self.wake_callers();
        self.bells.iter().for_each(|bell| bell.notify());
    }

    /// Takes the table's step for `change`, and tells whether there is one. `prepare` runs just before
    /// that, and may veto it.
    pub fn tell(
        self: &Arc<Self>,
        change: Change,
        prepare: impl FnOnce(&mut State) -> bool,
    ) -> bool {
        let (fresh, now) = (self.scheduler.random(), self.scheduler.now());
        let mut state = self.state.lock();
        let step = state.phase.after(change).filter(|_| !state.is_closed);
        let Some((phase, order)) = step.filter(|_| prepare(&mut state)) else { return false };
        (state.phase, state.since) = (phase, now);
        state.cause.take_if(|_| phase == Phase::Paired);
        let left = match phase {
            Phase::Parting(s) | Phase::Stopped(s) => {
                state.links[1 - s].take().map(|it| (1 - s, it))
            }
            _ => None,
        };
        let store = order.map(|order| {
            if let Order::Raise(_, standing) = order {
                state.rank = raised(state.rank, standing, fresh);
            }
            let (Order::Raise(side, _) | Order::Repeat(side)) = order;
            (side, state.links[side].clone().expect("only a locked half stores"), state.rank)
        });
        drop(state);
        store.into_iter().for_each(|(side, link, rank)| self.store(side, link, rank));
        // Closing its files may hang too.
        if let Some((side, link)) = left {
            let user = self.user();
            let leave = move || drop(link.write_back.lock().take());
            self.lanes[side].post(leave, |()| drop(user));
        }
        self.wake_all();
        true
    }

    fn store(self: &Arc<Self>, side: Side, link: Arc<Link>, rank: Rank) {
        let (pair, partner, own) =
            (self.clone(), self.dirs[1 - side].path.clone(), Arc::downgrade(&link));
        let store = move || {
            let _ranking = link.ranking.lock();
            catching_panic(|| store_rank(link.dir(), rank, &partner))
        };
        self.lanes[side].post(store, move |stored| {
            let change =
                if stored.is_ok() { Change::Stored(side) } else { Change::NotStored(side) };
            pair.tell(change, |state| state.blame(side, &own, stored.err()));
        });
    }

    /// Takes a half out of service, unless it is the last or has left since `link` was its link.
    pub fn lose(self: &Arc<Self>, side: Side, link: &Weak<Link>, cause: Error) {
        self.tell(Change::Lost(side), |state| state.blame(side, link, Some(cause)));
    }

    /// Whether background work that began at `since` hangs.
    pub fn is_overdue(&self, since: Moment) -> bool {
        self.scheduler.now() >= since.saturating_add(self.timeout).saturating_add(HUNG)
    }

    pub fn lag(&self, side: Side) -> Error {
        let message = format!("one half has lagged the other by over {:?}", self.timeout);
        Error::new(ErrorKind::Io, message).in_file(&self.dirs[side].path)
    }

    /// Waits while a half joins, and gives that up if it takes too long.
    pub fn take_turn(self: &Arc<Self>) -> Turn<'_> {
        let try_take = || {
            let mut state = self.state.lock();
            let (phase, since) = (state.phase, state.since);
            if phase.lets_changes_start() || state.is_closed {
                state.changes += 1;
                return Poll::Ready(Turn(self));
            }
            let deadline =
                since.saturating_add(self.timeout).saturating_add(state.sync_time * SYNCS_TO_JOIN);
            drop(state);
            let (Phase::Joining(s) | Phase::Confirming(s)) = phase else {
                return Poll::Until(None);
            };
            if self.scheduler.now() >= deadline {
                self.tell(Change::Lost(1 - s), |state| {
                    let is_same = (state.phase, state.since) == (phase, since);
                    is_same.then(|| state.cause = Some(self.lag(1 - s))).is_some()
                });
            }
            Poll::Until(Some(deadline))
        };
        match try_take() {
            Poll::Ready(turn) => turn,
            Poll::Until(_) => self.wait(&Arc::default(), try_take),
        }
    }
}

impl State {
    pub fn has(&self, side: Side, link: &Weak<Link>) -> bool {
        self.links[side].as_ref().is_some_and(|own| std::ptr::eq(&**own, link.as_ptr()))
    }

    /// Takes note of `cause` if `link` is still that half's, and tells whether it is.
    fn blame(&mut self, side: Side, link: &Weak<Link>, cause: Option<Error>) -> bool {
        self.has(side, link).then(|| self.cause = cause.or(self.cause.take())).is_some()
    }
}
