//! Zeroed memory that is aligned for direct I/O, and safe from a fork.
//!
//! A fork makes pages copy-on-write, even while a device is transferring to or from them. A store
//! to such a page then gives the process a new copy, while the transfer goes on with the old page.
//! So a buffer shares no page with other data, and where the system allows, children do not inherit
//! it.

use std::ops::{Deref, DerefMut};

use super::os;
use crate::error::{Error, Result};
use crate::runtime::Process;

/// The alignment that suits any device, since direct I/O is never used with a block larger than the
/// largest page.
pub const LARGEST_BLOCK: u64 = 64 << 10;
const HUGE_PAGE: usize = 2 << 20;

#[derive(Default)]
pub struct AlignedBuf {
    memory: Vec<u8>,
    start: usize,
    len: usize,
    /// The only process that has these pages, if children do not get them.
    owner: Option<Process>,
}

impl AlignedBuf {
    /// A buffer that a forked child may drop, but must not touch.
    pub fn new(len: usize, align: u64) -> Result<AlignedBuf> {
        let mut buffer = AlignedBuf::inheritable(len, align)?;
        let process = Process::current();
        buffer.owner = os::set_inherited(buffer.pages(), false).then_some(process);
        Ok(buffer)
    }

    /// A buffer that a child gets too, for bytes that are lent to callers.
    ///
    /// Large buffers ask for huge pages, which a direct transfer pins far faster than small ones.
    pub fn inheritable(len: usize, align: u64) -> Result<AlignedBuf> {
        let page = os::memory_page() as usize;
        let align = if len >= HUGE_PAGE { HUGE_PAGE } else { page.max(align as usize) };
        let size = len.checked_next_multiple_of(page).unwrap_or(usize::MAX).saturating_add(align);
        let memory =
            bytemuck::try_zeroed_vec::<u8>(size).map_err(|()| Error::out_of_memory(len))?;
        let start = memory.as_ptr().addr().wrapping_neg() % align;
        let mut buffer = AlignedBuf { memory, start, len, owner: None };
        if len >= HUGE_PAGE {
            os::prefer_huge_pages(&mut buffer);
        }
        Ok(buffer)
    }

    fn pages(&mut self) -> &mut [u8] {
        &mut self.memory[self.start..][..self.len.next_multiple_of(os::memory_page() as usize)]
    }
}

impl Drop for AlignedBuf {
    /// Makes the pages inheritable again before freeing them. If that fails, or this is a child
    /// that never got the pages, the memory is leaked: the allocator must not reuse pages that a
    /// process lacks.
    fn drop(&mut self) {
        let Some(owner) = self.owner else { return };
        if !(owner.is_current() && os::set_inherited(self.pages(), true)) {
            std::mem::forget(std::mem::take(&mut self.memory));
        }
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
