//! Checks that the log's files are still its own, and stops it if not.
//!
//! An open file takes writes and syncs long after it has lost its name, so nothing else would show
//! that acknowledged records are going nowhere. Looking at a file makes its next write update the
//! inode, which is too dear for every commit.

use std::time::Duration;

use super::Log;
use crate::error::{Error, Result};
use crate::format::control::Control;
use crate::lsn::Lsn;
use crate::store::Listing;

/// A round looks at the files in use if nobody has for this long.
pub const CHECK_INTERVAL: Duration = Duration::from_millis(100);

impl Log {
    /// The directory, the lock, the control file and the writer's segment.
    pub(super) fn check_files_in_use(&self) -> Result<()> {
        self.store.check()?;
        self.check_segment_in_use()
    }

    pub(super) fn check_segment_in_use(&self) -> Result<()> {
        let Some((number, id)) = self.files.in_use() else { return Ok(()) };
        let (dir, name) = (&self.segments.dir, number.file_name());
        let is_cut = |size| size != self.segments.layout.file_size();
        let checked = dir.check_named(id, &name, "a segment").and_then(|()| {
            if dir.identify(&name).is_some_and(|file| is_cut(file.size)) {
                return Err(Error::taken("a segment", "resized").in_file(dir.join(&name)));
            }
            Ok(())
        });
        // A checkpoint at its very end lets it go before the writer has left it.
        if number < self.control().oldest() { Ok(()) } else { checked }
    }

    /// Those, and every other segment that the log keeps: it does not open without them. This takes
    /// longer the longer the log is, so no commit does it.
    ///
    /// What a `checkpoint` is about to let go of is left out, so that it can still save the log.
    pub(super) fn check_all_files(&self, checkpoint: Lsn) -> Result<()> {
        self.guarded(|| {
            self.check_files_in_use()?;
            let (dir, highest) = (&self.segments.dir, self.control().highest);
            // A listing that fails, say for want of descriptors, proves nothing.
            let Some(Ok(listing)) = dir.is_held().then(|| Listing::of(dir)) else { return Ok(()) };
            let mut control = Control::clone(&self.control());
            control.checkpoint = control.checkpoint.max(checkpoint);
            let mut kept = control.oldest().through(highest);
            kept.find(|number| !listing.segments.contains(number)).map_or(Ok(()), |number| {
                let error = Error::taken("a segment", "moved or deleted");
                Err(error.in_file(self.segments.path(number)))
            })
        })
    }
}
