//! How an open log reaches the disk, as its caller sees that.

use std::fmt;

use crate::sync::Guarantee;

/// How a log reaches the disk. It prints as one line. See [`Wal::io_mode`](crate::Wal::io_mode).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IoMode {
    /// The sync method's name.
    pub sync_method: String,
    /// What that method guarantees.
    pub guarantee: Guarantee,
    /// Whether I/O bypasses the page cache.
    pub direct: bool,
    /// Why it does not, if it was meant to.
    pub fallback: Option<String>,
    pub(crate) caveat: Option<&'static str>,
}

impl IoMode {
    /// What the file system or the platform takes away from the [`guarantee`](Self::guarantee), in
    /// words: tmpfs keeps nothing, say. `None` means that nothing of the kind is known.
    pub fn caveat(&self) -> Option<&str> {
        self.caveat
    }
}

impl fmt::Display for IoMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let io = if self.direct { "direct" } else { "buffered" };
        write!(f, "{} ({}), {io} I/O", self.sync_method, self.guarantee)?;
        self.fallback.iter().try_for_each(|reason| write!(f, " because {reason}"))?;
        self.caveat.iter().try_for_each(|caveat| write!(f, "; but {caveat}"))
    }
}
