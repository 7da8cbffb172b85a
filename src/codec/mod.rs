//! Callers' records to the log's bytes, and back: as they are, or in frames that may be compressed
//! and sealed.

mod batch;
#[cfg(feature = "encryption")]
mod cipher;
mod compression;
mod decoder;
mod encoder;
mod frames;
mod keyring;
#[cfg(feature = "encryption")]
mod keys;
mod plain;

pub use batch::Batch;
pub use compression::{Compression, check_built_in};
pub use decoder::{Decoder, Frame, stated_size};
pub use encoder::Codec;
pub use keyring::{KeyProvider, Keyring, Sealer, Secret};
#[cfg(feature = "encryption")]
pub use keys::{Key, KeySource, Keys, provider};
pub use plain::{Encoded, Sink, padding, time_stamp};
