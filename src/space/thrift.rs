//! When to give space back: once the log has hardly grown for half a minute.
//!
//! A load that fills a segment in two minutes or less keeps all its spares, however rarely it checkpoints.

use std::time::Duration;

use crate::lsn::Lsn;
use crate::runtime::Moment;

const QUIET: Duration = Duration::from_secs(30);
/// Growing by this part of a segment is use.
const SHARE: u64 = 4;

pub struct Thrift {
    step: u64,
    /// Where the log ended at its last use, and when that was.
    last_use: (Lsn, Moment),
}

impl Thrift {
    pub fn new(segment_size: u64, head: Lsn, now: Moment) -> Thrift {
        Thrift { step: segment_size / SHARE, last_use: (head, now) }
    }

    /// When what is unused is to go. `is_used` tells of a new spare, or of an append that wants room.
    pub fn due(&mut self, head: Lsn, now: Moment, is_used: bool) -> Moment {
        if is_used || head.since(self.last_use.0) >= self.step {
            self.last_use = (head, now);
        }
        self.last_use.1 + QUIET
    }
}
