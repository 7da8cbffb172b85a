//! Reads the next piece of a long run on a thread of its own, while the last one is being checked.
//!
//! It is only ever a shortcut: whatever goes wrong, the window reads the same bytes itself.

use std::ops::Range;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use crate::lsn::Lsn;
use crate::store::Segments;
use crate::vfs::AlignedBuf;

/// Room in front of the piece, for the part of a record that was read before it.
pub const FRONT: usize = 1 << 20;

pub struct Prefetch {
    /// Starts at a block boundary.
    pub range: Range<Lsn>,
    thread: Option<JoinHandle<Option<AlignedBuf>>>,
}

impl Prefetch {
    /// Reads `range` into `buffer`, behind its first [`FRONT`] bytes.
    pub fn start(segments: Arc<Segments>, range: Range<Lsn>, mut buffer: AlignedBuf) -> Prefetch {
        let (from, len) = (range.start, range.end.align_up(segments.block).since(range.start));
        let read =
            move || segments.read(from, &mut buffer[FRONT..][..len as usize]).ok().map(|()| buffer);
        let thread = thread::Builder::new().name("pagewal-reader".to_owned()).spawn(read).ok();
        Prefetch { range, thread }
    }

    pub fn finish(&mut self) -> Option<AlignedBuf> {
        self.thread.take()?.join().ok()?
    }
}

impl Drop for Prefetch {
    fn drop(&mut self) {
        self.finish();
    }
}
