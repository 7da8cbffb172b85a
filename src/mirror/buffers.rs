//! Memory for the halves' reads and writes. A call that hangs keeps its own, and never the ring's.

use std::io;

use parking_lot::Mutex;

use crate::vfs::{AlignedBuf, LARGEST_BLOCK};

/// The most bytes of one call. A longer read or write is short.
pub const MOST_BYTES: usize = 2 << 20;
const LEAST_BYTES: usize = 16 << 10;
const MOST_SPARE_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Buffers(Mutex<Vec<AlignedBuf>>);

impl Buffers {
    pub fn take(&self, len: usize) -> io::Result<AlignedBuf> {
        let size = len.max(LEAST_BYTES).next_power_of_two();
        let mut spares = self.0.lock();
        let spare = spares.iter().rposition(|it| it.len() == size).map(|at| spares.remove(at));
        drop(spares);
        spare.map_or_else(|| Ok(AlignedBuf::new(size, LARGEST_BLOCK)?), Ok)
    }

    pub fn give_back(&self, buffer: AlignedBuf) {
        let mut spares = self.0.lock();
        spares.push(buffer);
        while spares.iter().map(|spare| spare.len()).sum::<usize>() > MOST_SPARE_BYTES {
            spares.remove(0);
        }
    }
}
