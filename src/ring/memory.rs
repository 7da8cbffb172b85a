//! The ring's memory: raw reads and writes at an LSN.

use std::ptr::NonNull;

use crate::lsn::Lsn;
use crate::runtime::primitives::Shadow;
use crate::vfs::AlignedBuf;

/// The ring's bytes, addressed by LSN. The ring decides who may touch which.
pub struct Memory {
    base: NonNull<u8>,
    pub size: u64,
    _owner: AlignedBuf,
    shadow: Shadow,
}

// SAFETY: `base` points into `_owner`, which is never touched again, and every access is through
// `write` and `read`, whose callers have the bytes to themselves, or through `peek`.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

impl Memory {
    pub fn new(mut buffer: AlignedBuf) -> Memory {
        let size = buffer.len() as u64;
        assert!(size.is_power_of_two());
        let shadow = Shadow::new(size);
        Memory { base: NonNull::from(&mut *buffer).cast(), size, _owner: buffer, shadow }
    }

    /// Fetches what the appends after the one that ends at `end` will fill. Taking a lane waits for
    /// the last append's stores, and so for every cache miss among them.
    #[inline(always)]
    pub fn prefetch(&self, _end: Lsn) {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("sse4.2") {
            const DISTANCE: u64 = 1024;
            let ahead =
                self.base.as_ptr().wrapping_add(_end.plus(DISTANCE).offset_in(self.size) as usize);
            // SAFETY: a prefetch changes nothing and never faults, whatever its address. Every
            // processor with SSE 4.2 has this one, or skips it.
            unsafe {
                std::arch::asm!(
                    "prefetchw [{0}]",
                    "prefetchw [{0} + 64]",
                    "prefetchw [{0} + 128]",
                    in(reg) ahead,
                    options(readonly, nostack, preserves_flags),
                );
            }
        }
    }

    /// # Safety
    /// The range does not cross the wrap, and nobody else reads or writes it.
    #[inline(always)]
    pub unsafe fn write(&self, at: Lsn, bytes: &[u8]) {
        self.shadow.write(at.offset_in(self.size), bytes);
        // SAFETY: in bounds and exclusive, by the contract.
        unsafe {
            let target = self.base.add(at.offset_in(self.size) as usize);
            target.copy_from_nonoverlapping(NonNull::from(bytes).cast(), bytes.len());
        }
    }

    /// # Safety
    /// The range does not cross the wrap, and nobody writes it while the result lives.
    pub unsafe fn read(&self, from: Lsn, to: Lsn) -> &[u8] {
        self.shadow.read(from.offset_in(self.size), to.since(from));
        // SAFETY: in bounds, initialised and unchanging, by the contract.
        unsafe {
            let start = self.base.add(from.offset_in(self.size) as usize);
            std::slice::from_raw_parts(start.as_ptr(), to.since(from) as usize)
        }
    }

    /// Copies bytes that may be being overwritten, in which case `into` gets a mix of old and new.
    pub fn peek(&self, from: Lsn, into: &mut [u8]) {
        let offset = from.offset_in(self.size);
        assert!(into.len() as u64 <= self.size - offset, "the range does not cross the wrap");
        // SAFETY: the range is in bounds, as just asserted, and initialised.
        unsafe { copy_racing(self.base.add(offset as usize), into) };
        self.shadow.peek(offset, into);
    }
}

/// The read side of a sequence lock, for which Rust has no operation yet. In assembly, the compiler
/// can assume nothing about the source.
///
/// # Safety
/// `from` points to as many readable bytes as `into` has, and the two do not overlap.
#[cfg(target_arch = "x86_64")]
#[inline]
unsafe fn copy_racing(from: NonNull<u8>, into: &mut [u8]) {
    // SAFETY: both ranges are valid by the contract, and the direction flag is clear by the ABI.
    unsafe {
        std::arch::asm!(
            "rep movsb",
            inout("rsi") from.as_ptr() => _,
            inout("rdi") into.as_mut_ptr() => _,
            inout("rcx") into.len() => _,
            options(nostack, preserves_flags),
        );
    }
}

#[cfg(not(target_arch = "x86_64"))]
use copy_volatile as copy_racing;

/// The same for any processor: each load is made once, and its value is only stored.
#[cfg(any(test, not(target_arch = "x86_64")))]
unsafe fn copy_volatile(from: NonNull<u8>, into: &mut [u8]) {
    const WORD: usize = size_of::<usize>();
    let mut done = 0;
    while done < into.len() {
        // SAFETY: in bounds by the contract, and a word is read only where one is aligned.
        unsafe {
            let at = from.add(done);
            if let (Some(word), true) =
                (into[done..].first_chunk_mut(), at.cast::<usize>().is_aligned())
            {
                *word = at.cast::<usize>().read_volatile().to_ne_bytes();
                done += WORD;
            } else {
                into[done] = at.read_volatile();
                done += 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_copies_take_any_length_at_any_alignment() {
        let bytes = Vec::from_iter(1..=64);
        for copy in [copy_racing, copy_volatile] {
            for (start, len) in (0..16).flat_map(|start| (0..48).map(move |len| (start, len))) {
                let mut into = vec![0; len];
                // SAFETY: `start + len` is within `bytes`.
                unsafe { copy(NonNull::from(&bytes[start..]).cast(), &mut into) };
                assert_eq!(into, bytes[start..][..len]);
            }
        }
    }
}
