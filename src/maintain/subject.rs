//! The log that is being archived: one that is open here, or one that is seen from outside.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use crate::error::Result;
use crate::flush::Flusher;
use crate::format::control::Control;
use crate::lsn::Lsn;
use crate::read::{self, Origin};
use crate::store::Source;

pub struct Subject {
    pub source: Arc<Source>,
    pub origin: Origin,
    /// As it was at first. What an archive takes from it changes only at an open.
    pub control: Arc<Control>,
    /// That of an open log.
    pub flusher: Option<Arc<Flusher>>,
    /// That of an archiver from outside, on its archive.
    pub _lock: Option<Box<dyn Any + Send + Sync>>,
}

impl Subject {
    pub fn check_open(&self) -> Result<()> {
        match &self.origin {
            Origin::Open { progress, .. } => progress.check_open(),
            _ => Ok(()),
        }
    }

    /// A batch end that no recovery goes back past, once the log is [settled](Self::settle). From outside
    /// that is the mark.
    pub fn firm_end(&self) -> Result<Lsn> {
        match &self.origin {
            Origin::Open { progress, .. } => progress.check_open().map(|()| progress.durable()),
            _ => {
                Ok(read::current_control(&self.source.files, self.control.epoch, Lsn::LIMIT)?.mark)
            }
        }
    }

    pub fn settle(&self) -> Result<()> {
        self.flusher.as_ref().map_or(Ok(()), |flusher| flusher.settle())
    }

    /// Blocks until the firm end reaches `target`, and tells whether that was within `timeout`.
    pub fn wait(&self, target: Lsn, timeout: Duration) -> Result<bool> {
        if let Origin::Open { progress, .. } = &self.origin {
            return progress.wait(target, timeout);
        }
        let look = || Ok((self.firm_end()? >= target).then_some(()));
        Ok(read::poll(&self.source.files.dir, timeout, look)?.is_some())
    }
}
