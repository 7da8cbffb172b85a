//! Zeroed memory that is aligned for direct I/O.

use std::ops::{Deref, DerefMut};

use crate::error::{Error, Result};

const HUGE_PAGE: usize = 2 << 20;

#[derive(Default)]
pub struct AlignedBuf {
    memory: Vec<u8>,
    start: usize,
    len: usize,
}

impl AlignedBuf {
    /// Large buffers ask for huge pages, which a direct transfer pins far faster than small ones.
    pub fn new(len: usize, align: u64) -> Result<AlignedBuf> {
        let align = if len >= HUGE_PAGE { HUGE_PAGE } else { align as usize };
        let mut memory = bytemuck::try_zeroed_vec::<u8>(len.saturating_add(align))
            .map_err(|()| Error::out_of_memory(len))?;
        let start = memory.as_ptr().addr().wrapping_neg() % align;
        if len >= HUGE_PAGE {
            super::os::prefer_huge_pages(&mut memory[start..start + len]);
        }
        Ok(AlignedBuf { memory, start, len })
    }
}

impl Deref for AlignedBuf {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.memory[self.start..][..self.len]
    }
}

impl DerefMut for AlignedBuf {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.start..][..self.len]
    }
}
