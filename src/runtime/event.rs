//! "Something changed, look again", without a lock and without a system call unless someone sleeps.
//!
//! A waiter takes a ticket, checks its condition, then waits on the ticket. A notifier changes the
//! condition, then notifies. So either the check sees the change or the ticket is out of date.

use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::task::Waker;
use std::time::Duration;

use super::primitives::{AtomicU32, Parker};

const SLEEPERS: u32 = 1;

/// Wakes threads when something changes.
#[derive(Debug, Default)]
pub struct Event {
    /// The lowest bit, `SLEEPERS`, says that a thread may be asleep. The other bits count
    /// notifications.
    word: AtomicU32,
    parker: Parker,
    /// Stands for a task that sleeps with no thread of its own.
    waker: parking_lot::Mutex<Option<Waker>>,
}

/// How often an event had been notified at some moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(u32);

impl Event {
    /// The `Acquire` load pairs with the update in `notify`, so a thread whose ticket includes a
    /// notification also sees the change of condition that came before it.
    pub(crate) fn ticket(&self) -> Ticket {
        Ticket(self.word.load(Acquire) | SLEEPERS)
    }

    pub(crate) fn notify(&self) {
        let bump = |word: u32| Some((word | SLEEPERS).wrapping_add(1));
        let (Ok(before) | Err(before)) = self.word.fetch_update(AcqRel, Acquire, bump);
        if before & SLEEPERS != 0 {
            self.parker.wake_all(&self.word);
            let waker = self.waker.lock().take();
            waker.into_iter().for_each(Waker::wake);
        }
    }

    /// Has the next notification wake `waker`. Tells whether there has been none since `ticket`.
    pub(crate) fn wake_on_notify(&self, ticket: Ticket, waker: &Waker) -> bool {
        // Locked first, so that a notification which sees the sleeper also finds its waker.
        let mut slot = self.waker.lock();
        *slot = self.note_sleeper(ticket).then(|| waker.clone());
        slot.is_some()
    }

    fn note_sleeper(&self, ticket: Ticket) -> bool {
        let (Ok(word) | Err(word)) =
            self.word.compare_exchange(ticket.0 & !SLEEPERS, ticket.0, AcqRel, Acquire);
        word | SLEEPERS == ticket.0
    }

    /// Blocks the thread. Only a scheduler calls this.
    pub(crate) fn block(&self, ticket: Ticket, timeout: Option<Duration>) {
        if self.note_sleeper(ticket) {
            self.parker.sleep(&self.word, ticket.0, timeout);
        }
    }
}
