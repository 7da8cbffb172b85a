//! CRC-32C. Short inputs use the processor's instruction inline, because for a header or a small
//! record the library's dispatch costs more than the checksum does.

use crc_fast::{CrcAlgorithm, Digest};

#[inline]
pub fn of(data: &[u8]) -> u32 {
    extend(0, data)
}

/// The checksum of some bytes whose own checksum is `crc`, followed by `data`.
#[inline(always)]
pub fn extend(crc: u32, data: &[u8]) -> u32 {
    #[cfg(target_arch = "x86_64")]
    if let Some(crc) = x86::extend(crc, data) {
        return crc;
    }
    by_library(crc, data)
}

/// [`extend`] for bytes that the caller has just computed, which can then stay in registers.
/// Storing them field by field and loading them back as words would stall the processor.
#[inline(always)]
pub fn extend_by<const N: usize>(crc: u32, data: [u8; N]) -> u32 {
    #[cfg(target_arch = "x86_64")]
    if let Some(crc) = x86::extend(crc, &data) {
        return crc;
    }
    // `black_box` gives this path its own copy of the bytes, so that the path above need not put
    // them in memory.
    by_library(crc, &std::hint::black_box(data))
}

fn by_library(crc: u32, data: &[u8]) -> u32 {
    if crc == 0 {
        return crc_fast::crc32_iscsi(data);
    }
    let mut digest = Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, u64::from(!crc));
    digest.update(data);
    digest.finalize() as u32
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod x86 {
    use std::arch::asm;

    /// Past this length the library's vector code wins.
    const LONGEST: usize = 384;

    /// Assembly rather than intrinsics, which cannot be inlined into code built without SSE 4.2.
    /// The blocks are not marked `pure`, so that they cannot be hoisted above the detection.
    #[inline(always)]
    pub fn extend(crc: u32, data: &[u8]) -> Option<u32> {
        if data.len() > LONGEST || !is_x86_feature_detected!("sse4.2") {
            return None;
        }
        let mut state = u64::from(!crc);
        let (words, rest) = data.as_chunks::<8>();
        let (halves, bytes) = rest.as_chunks::<4>();
        // SAFETY: SSE 4.2 was detected above, and the instruction touches only its registers.
        unsafe {
            for word in words.iter().map(|word| u64::from_le_bytes(*word)) {
                asm!("crc32 {}, {}", inout(reg) state, in(reg) word, options(nomem, nostack));
            }
            for half in halves.iter().map(|half| u32::from_le_bytes(*half)) {
                asm!("crc32 {:e}, {:e}", inout(reg) state, in(reg) half, options(nomem, nostack));
            }
            for &byte in bytes {
                asm!("crc32 {:e}, {}", inout(reg) state, in(reg_byte) byte, options(nomem, nostack));
            }
        }
        Some(!(state as u32))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_and_split_gives_the_standard_checksum() {
        assert_eq!(of(b"123456789"), 0xe306_9283);
        let data: Vec<u8> = (0..1200u32).map(|i| (i * i / 7) as u8).collect();
        for len in 0..data.len() {
            let whole = crc_fast::crc32_iscsi(&data[..len]);
            for split in [0, len / 9, len / 2, len] {
                assert_eq!(extend(of(&data[..split]), &data[split..len]), whole, "{len} {split}");
            }
        }
    }
}
