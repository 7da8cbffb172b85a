//! Trimmed or damaged? A reader holds nothing back, so a segment can be reused while it is read.
//!
//! Bad bytes are therefore damage only if the log, asked *afterwards*, still keeps them. Asking only
//! beforehand would allow:
//!
//! ```text
//! reader: finds that the log keeps the segment
//! log:    checkpoints past it, and fills its file with later records
//! reader: reads those, and calls a sound log damaged
//! ```

use std::sync::Arc;

use super::followers::Followers;
use crate::error::{Error, ErrorKind, Result};
use crate::format::control::Control;
use crate::format::record::Epoch;
use crate::lsn::Lsn;
use crate::progress::Progress;
use crate::runtime::Proxy;
use crate::store::{self, Segments};

/// Whom to ask what a log keeps.
#[derive(Clone)]
pub enum Origin {
    /// A log of this process.
    Open {
        progress: Arc<Progress>,
        followers: Arc<Followers>,
        proxy: Arc<Proxy>,
        segment_size: u64,
    },
    /// The control file of a log that was in `epoch` when it was inspected.
    Outside { files: Arc<Segments>, epoch: Epoch },
    /// Nobody: an archive keeps all that it has.
    Archive,
}

impl Origin {
    /// Fails unless the segment that holds `lsn` is still what it was.
    #[inline]
    pub fn check_kept(&self, lsn: Lsn) -> Result<()> {
        match self {
            Origin::Open { progress, segment_size, .. } => {
                progress.check_open()?;
                check_segment_kept(lsn, progress.first(), *segment_size)
            }
            Origin::Outside { files, epoch } => current_control(files, *epoch, lsn).map(drop),
            Origin::Archive => Ok(()),
        }
    }

    /// What to report for a read at `lsn` that failed with `error`.
    #[cold]
    pub fn explain(&self, lsn: Lsn, error: Error) -> Error {
        self.check_kept(lsn).err().unwrap_or(error)
    }
}

/// The control file as it is now, provided that it still vouches for `lsn` as of `epoch`.
pub fn current_control(files: &Segments, epoch: Epoch, lsn: Lsn) -> Result<Control> {
    let control = store::read_control(&files.dir)?;
    if control.epoch != epoch || control.layout != files.layout {
        let message = "the log has been reopened or cut since it was inspected; inspect it again";
        return Err(Error::new(ErrorKind::Closed, message).in_file(&files.dir.path));
    }
    check_segment_kept(lsn, control.first(), control.layout.segment_size).map(|()| control)
}

#[inline]
fn check_segment_kept(lsn: Lsn, first: Lsn, segment_size: u64) -> Result<()> {
    if lsn < first.align_down(segment_size) { Err(Error::trimmed(lsn, first)) } else { Ok(()) }
}
