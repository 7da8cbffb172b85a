//! What an open log offers for its mirror.

use super::Wal;
#[cfg(doc)]
use crate::error::ErrorKind::*;
use crate::error::{Error, ErrorKind, Result};
use crate::mirror::{Half, Mirror, Scrubbed};

impl Wal {
    /// The log's directory and then its [mirror](crate::Options::mirror), or nothing if it has none. This does
    /// no I/O, and waits for none.
    pub fn halves(&self) -> Vec<Half> {
        self.parts.mirror.iter().flat_map(|mirror| mirror.halves()).collect()
    }

    /// Reads all that the log keeps in both halves, and mends each from the other. Commits go on meanwhile.
    ///
    /// Readers see only one half, so run this now and then to find rot in the other. A half that is out of
    /// service is first caught up, and this waits for it even if it hangs.
    ///
    /// # Errors
    /// - [`Damaged`] for the first record that is bad in both halves. All else has been mended.
    /// - Why a half is out of service, if it cannot be brought back now.
    /// - [`InvalidOptions`] if the log has no mirror, [`Poisoned`] and [`Closed`].
    pub fn scrub(&self) -> Result<Scrubbed> {
        let scrubbed = self.mirror()?.scrub();
        self.parts.progress.check_accepting().and(scrubbed)
    }

    /// Says that the half which is out of service is gone for good, so that an empty directory in its place is
    /// filled, in the background. Mount the new disk first. The history stays.
    ///
    /// # Errors
    /// [`InvalidOptions`] if the log has no mirror or both halves are in service, [`Poisoned`] and [`Closed`].
    pub fn promote(&self) -> Result<()> {
        self.mirror()?.promote()
    }

    fn mirror(&self) -> Result<&Mirror> {
        self.parts()?.progress.check_accepting()?;
        let message = "the log has no mirror; open it with `Options::mirror`";
        self.parts.mirror.as_deref().ok_or_else(|| Error::new(ErrorKind::InvalidOptions, message))
    }
}
