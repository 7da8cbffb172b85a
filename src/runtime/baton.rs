//! The sole use of something that I/O is done with, handed on in the order of asking.
//!
//! The holder has the value itself, and no lock. So others can always ask whether the baton is
//! taken, and a wait for it is one that the scheduler sees.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::host::Host;
use super::primitives::Mutex;
use super::waiters::Waiters;

pub struct Baton<T> {
    turns: Mutex<Turns<T>>,
    /// By ticket.
    waiters: Arc<Waiters>,
}

struct Turns<T> {
    value: Option<Box<T>>,
    next_ticket: u64,
    serving: u64,
}

/// Dropping it hands the baton on.
pub struct Held<'a, T> {
    baton: &'a Baton<T>,
    value: Option<Box<T>>,
}

impl<T> Baton<T> {
    pub fn new(host: &Host, value: T) -> Baton<T> {
        let turns = Turns { value: Some(Box::new(value)), next_ticket: 0, serving: 0 };
        Baton { turns: Mutex::new(turns), waiters: Waiters::new(host) }
    }

    /// Waits for those who asked earlier.
    pub fn take(&self) -> Held<'_, T> {
        let mut ticket = None;
        let mut take_in_turn = || {
            let turns = &mut *self.turns.lock();
            let ticket = *ticket.get_or_insert_with(|| turns.issue());
            turns.value.take_if(|_| turns.serving == ticket).ok_or(ticket)
        };
        let value = take_in_turn()
            .unwrap_or_else(|ticket| self.waiters.wait(ticket, || take_in_turn().ok()));
        Held { baton: self, value: Some(value) }
    }

    /// `None` if anyone holds it, or waits for it.
    pub fn try_take(&self) -> Option<Held<'_, T>> {
        let mut turns = self.turns.lock();
        (turns.serving == turns.next_ticket).then(|| {
            turns.issue();
            Held { baton: self, value: turns.value.take() }
        })
    }

    pub fn is_taken(&self) -> bool {
        let turns = self.turns.lock();
        turns.serving != turns.next_ticket
    }

    /// For a forked child, which can wait for nobody: uses the value if the fork left it at rest.
    pub fn if_at_rest(&self, work: impl FnOnce(&mut T)) {
        if let Some(mut turns) = self.turns.try_lock() {
            turns.value.as_deref_mut().map(work);
        }
    }
}

impl<T> Turns<T> {
    fn issue(&mut self) -> u64 {
        self.next_ticket += 1;
        self.next_ticket - 1
    }
}

impl<T> Deref for Held<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("held until dropped")
    }
}

impl<T> DerefMut for Held<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.value.as_mut().expect("held until dropped")
    }
}

impl<T> Drop for Held<'_, T> {
    fn drop(&mut self) {
        let mut turns = self.baton.turns.lock();
        (turns.value, turns.serving) = (self.value.take(), turns.serving + 1);
        let next = Some(turns.serving).filter(|&ticket| ticket < turns.next_ticket);
        drop(turns);
        next.inspect(|&ticket| self.baton.waiters.wake(ticket));
    }
}
