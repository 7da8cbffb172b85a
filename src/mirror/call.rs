//! One call to the halves that are in service: who is asked, who lags, and when it may return.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::link::Link;
use super::pair::{Pair, Poll, State};
use super::table::{Phase, Side};
use crate::error::Error;
use crate::runtime::{Event, Moment};

/// Which halves a call goes to.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// All in service, and it changes them. The caller has a turn.
    Change,
    /// All in service.
    Look,
    /// One, and the other only if the first fails or is slow.
    Read,
}

/// One half's part in a call.
enum Part<T> {
    Unasked,
    /// Since when.
    Pending(Moment),
    /// Until when the other half may take.
    Done(io::Result<T>, Moment),
}

enum Step<T> {
    Ask(Side),
    Lose(Side),
    Poll(Poll<io::Result<Vec<T>>>),
}

struct Call<T, F> {
    pair: Arc<Pair>,
    make: F,
    /// Locked within the pair's state, if at all.
    parts: Mutex<[Part<T>; 2]>,
    bell: Arc<Event>,
}

/// Makes a call, and gives what came of it on each half that is still in service. A half that is at fault
/// is taken out by `make` itself, so any error that is left is the caller's.
pub fn call<T: Send + 'static>(
    pair: &Arc<Pair>,
    reach: Reach,
    make: impl Fn(Side, &Arc<Link>) -> io::Result<T> + Send + Sync + 'static,
) -> io::Result<Vec<T>> {
    let (parts, bell) = (Mutex::new([Part::Unasked, Part::Unasked]), Arc::default());
    let call = Arc::new(Call { pair: pair.clone(), make, parts, bell });
    let mut asked = [Weak::new(), Weak::new()];
    pair.wait(&call.bell, || {
        loop {
            let (now, mut link) = (pair.scheduler.now(), None);
            let step = pair.with(|state| {
                let mut parts = call.parts.lock();
                let step = advance((pair, state), (reach, &mut parts), now);
                if let Step::Ask(side) = step {
                    (parts[side], link) = (Part::Pending(now), state.links[side].clone());
                }
                step
            });
            match step {
                Step::Poll(poll) => return poll,
                Step::Lose(side) => pair.lose(side, &asked[side], pair.lag(side)),
                Step::Ask(side) => {
                    let link = link.expect("it is in service");
                    asked[side] = Arc::downgrade(&link);
                    call.clone().post(side, link, now);
                }
            }
        }
    })
}

impl<T: Send + 'static, F> Call<T, F>
where
    F: Fn(Side, &Arc<Link>) -> io::Result<T> + Send + Sync + 'static,
{
    fn post(self: Arc<Self>, side: Side, link: Arc<Link>, began: Moment) {
        let (call, pair) = (self.clone(), self.pair.clone());
        let make = move || {
            catch_unwind(AssertUnwindSafe(|| (call.make)(side, &link))).unwrap_or_else(|_| {
                call.pair.lose(side, &Arc::downgrade(&link), Error::panicked());
                Err(io::Error::other(Error::panicked()))
            })
        };
        pair.lanes[side].post(make, move |outcome| {
            // A call that takes long on one half may take as much longer on the other.
            let now = self.pair.scheduler.now();
            let patience = now.saturating_add(self.pair.timeout).saturating_add(now - began);
            let is_last = self.pair.with(|state| {
                let mut parts = self.parts.lock();
                parts[side] = Part::Done(outcome, patience);
                !matches!(parts[1 - side], Part::Pending(_)) || !state.phase.serves(1 - side)
            });
            // First, so that the caller finds its buffer free. It looks once in each timeout anyway.
            let bell = self.bell.clone();
            drop(self);
            if is_last {
                bell.notify();
            }
        });
    }
}

fn advance<T>(
    (pair, state): (&Pair, &State),
    (reach, parts): (Reach, &mut [Part<T>; 2]),
    now: Moment,
) -> Step<T> {
    let fail = |error: Error| Step::Poll(Poll::Ready(Err(io::Error::other(error))));
    match (state.phase, &state.cause) {
        _ if state.is_closed => return fail(Error::closed()),
        (Phase::Stopped(_), Some(cause)) if reach == Reach::Change => return fail(cause.clone()),
        _ => {}
    }
    let first = state.phase.survivor().unwrap_or(0);
    let sides = &[first, 1 - first][..1 + usize::from(state.phase.serves(1 - first))];
    let mut deadline = now.saturating_add(pair.timeout);
    let mut is_pending = false;
    for &side in sides {
        let other = Some(&parts[1 - side]).filter(|_| sides.len() > 1);
        let due = match (&parts[side], other) {
            (Part::Unasked, _) if reach != Reach::Read => return Step::Ask(side),
            (Part::Unasked, Some(Part::Done(Ok(_), _))) | (Part::Done(..), _) => continue,
            (Part::Unasked, Some(Part::Pending(since))) => {
                (since.saturating_add(pair.timeout), Step::Ask(side))
            }
            (Part::Unasked, _) => return Step::Ask(side),
            (Part::Pending(_), Some(Part::Done(Ok(_), patience))) => (*patience, Step::Lose(side)),
            (Part::Pending(_), _) => (deadline, Step::Poll(Poll::Until(Some(deadline)))),
        };
        if now >= due.0 {
            return due.1;
        }
        (deadline, is_pending) = (deadline.min(due.0), true);
    }
    if is_pending || reach == Reach::Change && !state.phase.lets_changes_return() {
        return Step::Poll(Poll::Until(Some(deadline)));
    }
    let take = |&side: &Side| match std::mem::replace(&mut parts[side], Part::Unasked) {
        Part::Done(outcome, _) => Some(outcome),
        _ => None,
    };
    let mut outcomes = Vec::from_iter(sides.iter().filter_map(take));
    if reach == Reach::Read && outcomes.iter().any(io::Result::is_ok) {
        outcomes.retain(io::Result::is_ok);
    }
    Step::Poll(Poll::Ready(outcomes.into_iter().collect()))
}
