//! How changes call for the reclaimer: by filling the log, by dropping something, or by being refused.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;

use super::reserve::Claim;
use crate::error::Error;
use crate::lsn::Lsn;
use crate::progress::Progress;
use crate::runtime::{Event, Waiters};

pub struct Summons {
    pub bell: Arc<Event>,
    /// Those who wait for an answer, by the number of their plea.
    pub answers: Arc<Waiters>,
    /// The reclaimer wants to look again once the log gets here.
    next_look: AtomicU64,
    /// Whether anything has been dropped since it last looked.
    has_shrunk: AtomicBool,
    /// Whether any change has been made since then.
    has_changed: AtomicBool,
    pleas: Mutex<Pleas>,
}

/// A call for room, from changes that were refused.
#[derive(Clone, Copy)]
pub struct Plea {
    pub number: u64,
    /// The highest of theirs.
    pub claim: Claim,
}

#[derive(Clone, Default)]
pub enum Answer {
    #[default]
    Gained,
    /// With the error that stopped it, if one did.
    Futile(Option<Error>),
}

#[derive(Default)]
struct Pleas {
    last: u64,
    open: Option<Claim>,
    answered: Option<(u64, Answer)>,
}

impl Summons {
    pub fn new(progress: &Progress) -> Summons {
        Summons {
            bell: progress.new_bell(),
            answers: progress.new_queue(),
            next_look: AtomicU64::new(0),
            has_shrunk: AtomicBool::new(false),
            has_changed: AtomicBool::new(false),
            pleas: Mutex::default(),
        }
    }

    #[inline]
    pub fn note_change(&self, end: Lsn, has_shrunk: bool) {
        if !self.has_changed() {
            self.has_changed.store(true, Relaxed);
        }
        // Always a write, so that a look which clears the flag later also sees what was dropped.
        let is_news = has_shrunk && !self.has_shrunk.swap(true, AcqRel);
        if is_news || self.is_passed_by(end) {
            self.bell.notify();
        }
    }

    /// Gives the number to wait under.
    pub fn plead(&self, claim: Claim) -> u64 {
        let mut pleas = self.pleas.lock();
        (pleas.last, pleas.open) = (pleas.last + 1, pleas.open.max(Some(claim)));
        self.bell.notify();
        pleas.last
    }

    pub fn answer_to(&self, number: u64) -> Option<Answer> {
        let answered = self.pleas.lock().answered.clone();
        answered.filter(|(last, _)| *last >= number).map(|(_, answer)| answer)
    }

    // The reclaimer's side.

    pub fn is_passed_by(&self, end: Lsn) -> bool {
        u64::from(end) >= self.next_look.load(Relaxed)
    }

    pub fn has_shrunk(&self) -> bool {
        self.has_shrunk.load(Relaxed)
    }

    #[inline]
    pub fn has_changed(&self) -> bool {
        self.has_changed.load(Relaxed)
    }

    pub fn begin_look(&self, next: Lsn) {
        self.has_changed.store(false, Relaxed);
        self.next_look.store(next.into(), Relaxed);
        self.has_shrunk.swap(false, AcqRel);
    }

    pub fn take_plea(&self) -> Option<Plea> {
        let mut pleas = self.pleas.lock();
        Some(Plea { claim: pleas.open.take()?, number: pleas.last })
    }

    pub fn answer(&self, plea: Plea, answer: Answer) {
        self.pleas.lock().answered = Some((plea.number, answer));
        self.answers.wake(plea.number);
    }
}
