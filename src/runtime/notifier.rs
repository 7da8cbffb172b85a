//! Runs callers' code that the log has to call: wakers, and the `tracing` subscriber.
//!
//! Each kind has its own queue and thread, which hold no lock and do no I/O. So a waker that blocks
//! delays only other wakers, and a subscriber only other events.

use std::cell::Cell;
use std::sync::Arc;
use std::task::Waker;

use super::errands::{Errands, survive};
use super::scheduler::Scheduler;

/// Behind a subscriber that blocks, events past this many are dropped.
const MOST_EVENTS: usize = 1024;

thread_local! {
    /// Whether this thread has reported an event since it last waited for events.
    #[allow(clippy::missing_const_for_thread_local, reason = "a false alarm on some targets")]
    static HAS_REPORTED: Cell<bool> = const { Cell::new(false) };
}

/// A rare event that an operator wants to hear of, as a closure that gives it to `tracing`.
macro_rules! event {
    ($level:ident, $($field:ident = $value:expr),+; $message:literal) => {{
        let ($($field,)+) = ($($value,)+);
        move || {
            #[cfg(feature = "tracing")]
            tracing::event!(target: "pagewal", tracing::Level::$level, $(?$field),+, $message);
            $(let _ = &$field;)+
        }
    }};
}

pub(crate) use event;

/// Reports an event, or metrics, on the caller's thread. Only opening, closing and the monitor do that,
/// so no commit waits for it.
pub fn report_here(event: impl FnOnce()) {
    survive(event);
}

pub struct Notifier {
    wakers: Errands,
    events: Errands,
}

impl Notifier {
    pub fn new(scheduler: &Arc<dyn Scheduler>) -> Notifier {
        Notifier {
            wakers: Errands::new(scheduler, |on, task| on.start("pagewal-wakers", task)),
            events: Errands::new(scheduler, |on, task| on.start_observer("pagewal-events", task)),
        }
    }

    pub fn wake(&self, wakers: Vec<Waker>) {
        self.wakers.post(|| wakers.into_iter().for_each(|waker| survive(|| waker.wake())));
    }

    pub fn report(&self, event: impl FnOnce() + Send + 'static) {
        if cfg!(feature = "tracing") && self.events.pending() < MOST_EVENTS {
            HAS_REPORTED.set(true);
            self.events.post(with_own_subscriber(event));
        }
    }

    /// Lets a caller find, once its call has returned, the events that the call caused. No other
    /// caller waits for them.
    #[inline]
    pub fn await_events(&self) {
        if self.events.pending() > 0 && HAS_REPORTED.take() {
            self.events.settle();
        }
    }

    /// Waits for what has been posted, unless that is stuck in a caller's code.
    pub fn close(&self) {
        for errands in [&self.wakers, &self.events] {
            let is_settled = errands.settle();
            if let Some(join) = errands.close().filter(|_| is_settled) {
                join();
            }
        }
    }
}

/// Takes along the subscriber of this thread, which may not be that of the process.
#[cfg(feature = "tracing")]
fn with_own_subscriber(event: impl FnOnce() + Send) -> impl FnOnce() + Send {
    use tracing::{Dispatch, dispatcher, subscriber::NoSubscriber};
    let own = dispatcher::get_default(Dispatch::clone);
    // Setting even this one would end `tracing`'s own fallback to the `log` crate.
    move || if own.is::<NoSubscriber>() { event() } else { dispatcher::with_default(&own, event) }
}

#[cfg(not(feature = "tracing"))]
use std::convert::identity as with_own_subscriber;
