//! How deeply MessagePack nests. Every read asks, and skipping through serde costs more than decoding.

/// Whether the value in `bytes` has `levels` maps and arrays within each other. It stops where the
/// bytes do, which is for the decoder to report.
pub fn reaches(mut bytes: &[u8], levels: usize) -> bool {
    // How many values are still to come at this level, and at each one around it.
    let (mut left, mut outer) = (1, Vec::new());
    while outer.len() < levels {
        if left == 0 {
            let Some(above) = outer.pop() else { return false };
            left = above;
            continue;
        }
        left -= 1;
        match step(&mut bytes) {
            None => return false,
            Some(0) => {}
            Some(inner) => outer.push(std::mem::replace(&mut left, inner)),
        }
    }
    true
}

/// Passes a plain value or the head of a map or an array. Gives the number of values that it holds.
#[inline]
fn step(bytes: &mut &[u8]) -> Option<u64> {
    let marker = *bytes.split_off_first()?;
    let mut number = |width: usize| {
        let digits = bytes.split_off(..width)?;
        Some(digits.iter().fold(0, |number, &digit| number << 8 | u64::from(digit)))
    };
    let size = match marker {
        0x00..=0x7f | 0xc0..=0xc3 | 0xe0..=0xff => 0,
        // Maps and arrays.
        0x80..=0x8f => return Some(2 * u64::from(marker - 0x80)),
        0x90..=0x9f => return Some(u64::from(marker - 0x90)),
        0xdc..=0xdd => return number(2 << (marker - 0xdc)),
        0xde..=0xdf => return Some(2 * number(2 << (marker - 0xde))?),
        // Strings and bytes.
        0xa0..=0xbf => u64::from(marker - 0xa0),
        0xd9..=0xdb => number(1 << (marker - 0xd9))?,
        0xc4..=0xc6 => number(1 << (marker - 0xc4))?,
        // Extensions, with a byte for their type.
        0xc7..=0xc9 => 1 + number(1 << (marker - 0xc7))?,
        0xd4..=0xd8 => 1 + (1 << (marker - 0xd4)),
        // Floats and integers.
        0xca..=0xcb => 4 << (marker - 0xca),
        0xcc..=0xd3 => 1 << (marker & 3),
    };
    *bytes = bytes.get(usize::try_from(size).ok()?..)?;
    Some(0)
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde::de::IgnoredAny;

    use super::*;

    #[test]
    fn every_marker_is_passed_as_the_decoder_passes_it() {
        for marker in (0..=255).filter(|&marker| marker != 0xc1) {
            // Where the marker takes a length, that is 2.
            let width = match marker {
                0xc4 | 0xc7 | 0xd9 => 1,
                0xc5 | 0xc8 | 0xda | 0xdc | 0xde => 2,
                _ => 4,
            };
            let padded = [&[marker], &[0, 0, 0, 2][4 - width..], &[1; 40]].concat();
            let mut rest = &padded[..];
            IgnoredAny::deserialize(&mut rmp_serde::Deserializer::new(&mut rest)).unwrap();
            let value = &padded[..padded.len() - rest.len()];

            let bytes = [&[0x92], value, &[0x91, 0x81, 1, 0x91, 1]].concat();
            assert!(reaches(&bytes, 4) && !reaches(&bytes, 5), "{marker:#x}");
            assert!((0..value.len() + 5).all(|cut| !reaches(&bytes[..cut], 4)), "{marker:#x}");
        }
    }
}
