//! The compression libraries, each behind its feature. Only this file knows which are built in.

#![cfg_attr(
    not(all(feature = "lz4", feature = "zstd")),
    allow(unused, clippy::ptr_arg, reason = "a build without a codec has no use for its parts")
)]

use crate::error::{Error, ErrorKind, Result};
use crate::format::Flaw;
use crate::format::features::Required;
use crate::format::record::Packing;

/// Less than this is not worth a try.
const LEAST_DATA: usize = 64;

/// How to compress what is appended. See [`Options::compression`](crate::Options::compression).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// Not at all.
    #[default]
    None,
    /// LZ4, which is the faster. It needs the feature `lz4`.
    #[cfg(feature = "lz4")]
    Lz4,
    /// Zstandard, which makes less. It needs the feature `zstd`. The level is from -7, the fastest,
    /// to 22; 1 suits a log.
    #[cfg(feature = "zstd")]
    Zstd(i32),
}

impl Compression {
    pub(crate) fn packing(self) -> Packing {
        match self {
            Compression::None => Packing::None,
            #[cfg(feature = "lz4")]
            Compression::Lz4 => Packing::Lz4,
            #[cfg(feature = "zstd")]
            Compression::Zstd(_) => Packing::Zstd,
        }
    }

    pub(crate) fn check(self) -> Result<()> {
        #[cfg(feature = "zstd")]
        if let Compression::Zstd(level @ (..-7 | 23..)) = self {
            let message = format!("Zstandard's level is {level}; use from -7 to 22");
            return Err(Error::new(ErrorKind::InvalidOptions, message));
        }
        Ok(())
    }
}

/// Fails, naming the feature, unless this build can read records that need `required`.
pub fn check_built_in(required: Required) -> Result<()> {
    let features = [
        (Required::LZ4, cfg!(feature = "lz4")),
        (Required::ZSTD, cfg!(feature = "zstd")),
        (Required::ENCRYPTION, cfg!(feature = "encryption")),
    ];
    let lacking = features.iter().filter(|&&(one, is_built)| !is_built && required.contains(one));
    let names = Vec::from_iter(lacking.flat_map(|(one, _)| one.names()));
    if names.is_empty() {
        return Ok(());
    }
    let names = names.join("` and `");
    let message = format!("the log needs pagewal's feature `{names}`; build with that turned on");
    Err(Error::new(ErrorKind::Unsupported, message))
}

pub struct Compressor {
    compression: Compression,
    /// As many as have been in use at once. Making one takes longer than using it.
    #[cfg(feature = "zstd")]
    contexts: parking_lot::Mutex<Vec<zstd::bulk::Compressor<'static>>>,
}

impl Compressor {
    pub fn new(compression: Compression) -> Option<Compressor> {
        (compression != Compression::None).then_some(Compressor {
            compression,
            #[cfg(feature = "zstd")]
            contexts: Default::default(),
        })
    }

    /// The spare capacity that [`shrink`](Self::shrink) needs for that much data.
    pub fn room_for(&self, len: usize) -> usize {
        match self.compression {
            Compression::None => len,
            #[cfg(feature = "lz4")]
            Compression::Lz4 => lz4_flex::block::get_maximum_output_size(len),
            #[cfg(feature = "zstd")]
            Compression::Zstd(_) => zstd::zstd_safe::compress_bound(len),
        }
    }

    /// Adds `data` to `out`, compressed, if that makes it smaller. If not it adds nothing.
    pub fn shrink(&self, data: &[u8], out: &mut Vec<u8>) -> Result<Packing> {
        let start = out.len();
        let compressed = if data.len() < LEAST_DATA { Ok(data.len()) } else { self.put(data, out) };
        let len = compressed.map_err(|cause| Error::io("compress", cause))?;
        let is_smaller = len < data.len();
        out.truncate(if is_smaller { start + len } else { start });
        Ok(if is_smaller { self.compression.packing() } else { Packing::None })
    }

    /// Gives the compressed length. It may add more to `out` than that.
    fn put(&self, data: &[u8], out: &mut Vec<u8>) -> std::io::Result<usize> {
        let start = out.len();
        match self.compression {
            Compression::None => Ok(data.len()),
            #[cfg(feature = "lz4")]
            Compression::Lz4 => {
                out.resize(start + self.room_for(data.len()), 0);
                Ok(lz4_flex::block::compress_into(data, &mut out[start..]).expect("there is room"))
            }
            #[cfg(feature = "zstd")]
            Compression::Zstd(level) => {
                let idle = self.contexts.lock().pop();
                let mut context = idle.map_or_else(|| zstd::bulk::Compressor::new(level), Ok)?;
                let mut end = std::io::Cursor::new(out);
                end.set_position(start as u64);
                let len = context.compress_to_buffer(data, &mut end)?;
                self.contexts.lock().push(context);
                Ok(len)
            }
        }
    }
}

/// Replaces `out` with the `size` bytes that `packed` holds. The inner error is for bytes that do not
/// hold that many.
pub fn expand(
    (packing, packed): (Packing, &[u8]),
    size: usize,
    out: &mut Vec<u8>,
) -> Result<Result<(), Flaw>> {
    const WRONG_SIZE: Flaw = Flaw::Broken("a frame does not hold the size that it states");
    check_built_in(packing.required())?;
    let is_possible = match packing {
        Packing::None => size == packed.len(),
        Packing::Lz4 => size <= packed.len().saturating_mul(255),
        Packing::Zstd => size <= packed.len().saturating_mul(1 << 15) && is_one_frame(packed, size),
    };
    if !is_possible {
        return Ok(Err(WRONG_SIZE));
    }
    out.clear();
    out.try_reserve_exact(size).map_err(|_| Error::out_of_memory(size))?;
    let found = match packing {
        #[cfg(feature = "lz4")]
        Packing::Lz4 => {
            out.resize(size, 0);
            lz4_flex::block::decompress_into(packed, out).ok()
        }
        #[cfg(feature = "zstd")]
        Packing::Zstd => zstd::zstd_safe::decompress(out, packed).ok(),
        _ => {
            out.extend_from_slice(packed);
            Some(size)
        }
    };
    Ok(if found == Some(size) { Ok(()) } else { Err(WRONG_SIZE) })
}

/// Whether `packed` is one Zstandard frame that states `size`.
fn is_one_frame(packed: &[u8], size: usize) -> bool {
    #[cfg(feature = "zstd")]
    return zstd::zstd_safe::find_frame_compressed_size(packed) == Ok(packed.len())
        && zstd::zstd_safe::get_frame_content_size(packed)
            .is_ok_and(|own| own == Some(size as u64));
    #[cfg(not(feature = "zstd"))]
    false
}
