//! Numbers in as few bytes as they need: seven bits in each, the lowest first.

#[inline]
pub fn put(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

/// How many bytes [`put`] takes.
#[inline]
pub fn len(number: u64) -> u64 {
    u64::from((number | 1).ilog2() / 7 + 1)
}

/// Takes one from the start of `bytes`, unless it is longer than `most` bytes or 64 bits.
#[inline(always)]
pub fn take(bytes: &mut &[u8], most: usize) -> Option<u64> {
    let mut number = 0;
    for (place, &byte) in bytes.iter().take(most.min(10)).enumerate() {
        number |= u64::from(byte & 0x7f) << (7 * place);
        if byte < 0x80 {
            *bytes = &bytes[place + 1..];
            return (place < 9 || byte < 2).then_some(number);
        }
    }
    None
}
