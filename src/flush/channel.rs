//! What a round needs to finish without the writer's baton: handles and a buffer of its own.
//!
//! Linux reports a failed write-back once to each descriptor that was open at the time. So a channel
//! is opened only while the page cache has no write of the log's that waits for a sync, and serves
//! one round at a time. Otherwise:
//!
//! ```text
//! first round:  writes, and the write-back fails
//! second round: syncs, and is told of the error
//! first round:  syncs the same descriptor with success, and acknowledges lost records
//! ```

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::calls::Calls;
use super::planner::Step;
use crate::error::Result;
use crate::lsn::Lsn;
use crate::ring::Drain;
use crate::space::Segment;
use crate::vfs::AlignedBuf;

/// The largest write that a channel carries. A larger one is made from the ring, with the baton.
const CAPACITY: u64 = 256 << 10;

/// The channels to the open segment that no round is using.
pub type Idle = Arc<Mutex<Vec<Channel>>>;

pub struct Channel {
    calls: Arc<Calls>,
    segment: Segment,
    buffer: AlignedBuf,
    loaded: usize,
}

impl Channel {
    pub fn new(calls: &Arc<Calls>, segment: Segment) -> Channel {
        Channel { calls: calls.clone(), segment, buffer: AlignedBuf::default(), loaded: 0 }
    }

    /// Copies the blocks for a write of `bytes` out of the ring. It does not, and says so, if they
    /// are too many, or if the next write would share the last of them.
    pub fn load(&mut self, drain: &Drain, bytes: &Range<Lsn>) -> bool {
        let block = self.calls.segments.block;
        let from = bytes.start.align_down(block);
        let size = bytes.end.since(from);
        if bytes.end.offset_in(block) != 0 || size > CAPACITY {
            return false;
        }
        if self.buffer.len() < size as usize {
            let Ok(larger) = AlignedBuf::new(size.next_power_of_two() as usize, block) else {
                return false;
            };
            self.buffer = larger;
        }
        self.loaded = 0;
        for part in drain.bytes(from, bytes.end) {
            self.buffer[self.loaded..][..part.len()].copy_from_slice(part);
            self.loaded += part.len();
        }
        true
    }

    pub fn run(&mut self, step: &Step) -> Result<()> {
        self.calls.run(&mut self.segment, step, [&self.buffer[..self.loaded], &[], &[]])
    }
}
