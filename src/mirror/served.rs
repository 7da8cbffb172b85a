//! The log that a mirror serves, as far as catching up and healing need to know it.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::error::Error;
use crate::format::control::Control;
use crate::lsn::Lsn;
use crate::progress::Progress;
use crate::retention::{Hold, Retention};
use crate::runtime::{DiskCall, Watch};
use crate::store::{DirectIo, Segments};

#[derive(Clone)]
pub enum Log {
    /// The parts that own the directory, and so the mirror, are held weakly.
    Running {
        progress: Arc<Progress>,
        retention: Weak<Retention>,
        watch: Arc<Watch>,
        files: Weak<Segments>,
    },
    /// Nobody writes it.
    Resting { control: Arc<Control>, end: Lsn },
}

/// A log at one moment.
pub struct View {
    pub control: Arc<Control>,
    /// Every half in service has the log up to this batch end.
    pub written: Lsn,
    /// No write of the log's touches a byte below this any more.
    pub finished: Lsn,
    /// As the log reads.
    pub io: DirectIo,
    /// Below this it may also read through the page cache.
    pub cached_end: Lsn,
}

/// Nothing while the log is being opened, and a later one after a truncation.
#[derive(Default)]
pub struct Served(Mutex<Option<Log>>);

fn is_live(progress: &Progress) -> bool {
    progress.check_healthy().and_then(|()| progress.check_open()).is_ok()
}

impl Served {
    pub fn set(&self, log: Log) {
        let earlier = self.0.lock().replace(log);
        drop(earlier);
    }

    fn log(&self) -> Option<Log> {
        self.0.lock().clone()
    }

    /// `None` unless the log takes new work.
    pub fn view(&self) -> Option<View> {
        let is_closing = |log| matches!(log, Log::Running { progress, .. } if progress.check_accepting().is_err());
        self.view_to_heal().filter(|_| !self.log().is_some_and(is_closing))
    }

    /// `None` once the log has failed or closed. One that is closing still reads, and may meet damage.
    pub fn view_to_heal(&self) -> Option<View> {
        match self.log()? {
            Log::Resting { control, end } => Some(View {
                control,
                written: end,
                finished: Lsn::LIMIT,
                io: DirectIo::Auto,
                cached_end: Lsn::ZERO,
            }),
            Log::Running { progress, retention, files, .. } => {
                let (control, written) = (retention.upgrade()?.control(), progress.written());
                is_live(&progress).then_some(())?;
                let files = files.upgrade()?;
                let io = if files.is_direct() { DirectIo::Auto } else { DirectIo::Never };
                Some(View {
                    control,
                    written,
                    finished: written.align_down(files.block),
                    io,
                    cached_end: files.cacheable_end(),
                })
            }
        }
    }

    /// Keeps the segment of `lsn` from being reused, unless it has been let go of. A log at rest needs no hold.
    pub fn keep(&self, lsn: Lsn) -> Option<Option<Hold>> {
        let Log::Running { progress, retention, .. } = self.log()? else { return Some(None) };
        let hold = retention.upgrade()?.hold();
        let is_kept = hold.control.layout.segment_of(lsn) >= hold.control.oldest();
        (is_kept && is_live(&progress)).then_some(Some(hold))
    }

    /// Poisons the log now, and not only at its next write.
    pub fn stop(&self, cause: Error) {
        if let Some(Log::Running { progress, .. }) = self.log() {
            progress.fail(cause);
        }
    }

    /// Has the log tell of its health again, even if it is at rest.
    pub fn stir(&self) {
        if let Some(Log::Running { watch, .. }) = self.log() {
            watch.during(DiskCall::Look, || {});
        }
    }
}
