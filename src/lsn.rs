//! Positions in the log, and the only arithmetic that is done on them.

use std::fmt;

/// A log sequence number: a boundary between two records.
///
/// Ranges are half-open, so a record lies in `lsn..end`. Only the order of LSNs has a meaning;
/// for a size, ask [`Wal::bytes_between`](crate::Wal::bytes_between). An LSN prints as `0x1000018`, and parses from that form or
/// from decimal.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lsn(u64);

impl Lsn {
    /// Lies below every record of every log, so it can stand for "none".
    pub const ZERO: Lsn = Lsn(0);

    /// Lies above every record. Stored positions are checked against it, so sums cannot overflow.
    pub(crate) const LIMIT: Lsn = Lsn(1 << 60);

    #[inline]
    pub(crate) fn plus(self, bytes: u64) -> Lsn {
        Lsn(self.0 + bytes)
    }

    /// Stops at zero.
    #[inline]
    pub(crate) fn minus(self, bytes: u64) -> Lsn {
        Lsn(self.0.saturating_sub(bytes))
    }

    /// Bytes from `earlier` to here; zero if it is not earlier.
    #[inline]
    pub(crate) fn since(self, earlier: Lsn) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    /// Bytes past the last multiple of `unit`, a power of two.
    #[inline]
    pub(crate) fn offset_in(self, unit: u64) -> u64 {
        self.0 & (unit - 1)
    }

    #[inline]
    pub(crate) fn align_down(self, unit: u64) -> Lsn {
        Lsn(self.0 - self.offset_in(unit))
    }

    #[inline]
    pub(crate) fn align_up(self, unit: u64) -> Lsn {
        self.plus(unit - 1).align_down(unit)
    }
}

impl From<u64> for Lsn {
    #[inline]
    fn from(value: u64) -> Lsn {
        Lsn(value)
    }
}

impl From<Lsn> for u64 {
    #[inline]
    fn from(lsn: Lsn) -> u64 {
        lsn.0
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{:#x}", self.0))
    }
}

impl fmt::Debug for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Lsn({self})")
    }
}
