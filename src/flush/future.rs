//! A flush as a future. The background task does whatever would block.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use super::flusher::Flusher;
use crate::error::Result;
use crate::lsn::Lsn;
use crate::runtime::Place;

/// A flush in progress, from [`Wal::flush_async`](crate::Wal::flush_async).
///
/// Await it on any runtime, or [`wait`](Self::wait) for it. Dropping it does not stop the flush.
#[must_use = "the flush goes on, but only this tells whether it succeeded"]
pub struct Flush {
    flusher: Arc<Flusher>,
    target: Result<Lsn>,
    place: Option<Place>,
}

impl Flush {
    pub(crate) fn start(flusher: &Arc<Flusher>, lsn: Lsn) -> Flush {
        let progress = &flusher.progress;
        let target = progress.host.process.check().and_then(|()| progress.target("flush", lsn));
        let target = target.inspect(|&target| flusher.request(target));
        Flush { flusher: flusher.clone(), target, place: None }
    }

    /// Blocks until the flush is done.
    ///
    /// # Errors
    /// Those of [`Wal::flush`](crate::Wal::flush).
    pub fn wait(self) -> Result<()> {
        self.flusher.progress.host.process.check()?;
        self.flusher.join_group(self.target.clone()?)
    }

    /// Blocks until the flush is done, and tells whether that was within `timeout`, even if the disk hangs.
    ///
    /// `false` never means that the records are absent. The flush goes on, and can be waited for again.
    ///
    /// # Errors
    /// Those of [`Wal::flush`](crate::Wal::flush).
    pub fn wait_timeout(&self, timeout: Duration) -> Result<bool> {
        self.flusher.progress.wait(self.target.clone()?, timeout)
    }
}

impl Future for Flush {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let Flush { flusher, target, place } = &mut *self;
        flusher.progress.poll(place, target.clone()?, cx.waker())
    }
}

impl Drop for Flush {
    fn drop(&mut self) {
        self.place = None;
    }
}

impl fmt::Debug for Flush {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Flush").finish_non_exhaustive()
    }
}
