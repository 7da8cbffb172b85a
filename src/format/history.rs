//! The name of a log's line of descent, which the control file and archived segments both carry.

use std::fmt;

/// Identifies one line of a log's descent. Within a history an LSN means the same record, unless
/// the disk loses what was durable; a [`Bookmark`](crate::Bookmark) tells of that too.
///
/// A restart keeps it. Truncation, restore and the first writable open of a backup each choose a new
/// random one. So do a repair and a promotion that may lose records. It converts to and from `u64` for
/// storing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct History(u64);

impl From<u64> for History {
    fn from(value: u64) -> History {
        History(value)
    }
}

impl From<History> for u64 {
    fn from(history: History) -> u64 {
        history.0
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}
