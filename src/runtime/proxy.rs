//! Makes blocking calls on behalf of futures, one at a time, so that no executor's thread waits for the disk.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::errands::{Errands, WouldWait, catching_panic};
use super::host::Host;
use super::process::Process;
use super::waiters::Waiters;
use crate::error::Result;

pub struct Proxy {
    host: Host,
    errands: Errands,
    /// The futures, by the number of their call.
    waiters: Arc<Waiters>,
    /// It orders nothing.
    calls: AtomicU64,
}

/// What will come of a call.
pub struct Answer<T> {
    process: Process,
    waiters: Arc<Waiters>,
    number: u64,
    outcome: Arc<Mutex<Option<Result<T>>>>,
}

impl<T> Answer<T> {
    /// It may be cancelled and asked again, but gives the outcome only once.
    pub async fn wait(&self) -> Result<T> {
        let mut place = None;
        std::future::poll_fn(|cx| {
            self.process.check()?;
            self.waiters.poll(&mut place, (self.number, cx.waker()), || self.outcome.lock().take())
        })
        .await
    }
}

impl Proxy {
    pub fn new(host: &Host, would_wait: &WouldWait) -> Proxy {
        let errands = Errands::that_may_wait(
            &host.scheduler,
            |on, task| on.start("pagewal-proxy", task),
            Some(would_wait.clone()),
        );
        Proxy { host: host.clone(), errands, waiters: Waiters::new(host), calls: AtomicU64::new(0) }
    }

    /// Once this has been polled, the call is made even if it is dropped.
    pub async fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.host.process.check()?;
        self.post(call).wait().await
    }

    /// Has the call made, whether or not anyone waits for it.
    pub fn post<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Answer<T> {
        let (number, outcome) = (self.calls.fetch_add(1, Relaxed), Arc::new(Mutex::new(None)));
        let (waiters, answer) = (self.waiters.clone(), outcome.clone());
        self.errands.post(move || {
            let made = catching_panic(call);
            *answer.lock() = Some(made);
            waiters.wake(number);
        });
        Answer { process: self.host.process, waiters: self.waiters.clone(), number, outcome }
    }

    /// Waits for the calls so far.
    pub fn close(&self) {
        self.errands.close().into_iter().for_each(|join| join());
    }
}
