//! Callers' records to the log's bytes, and back.

mod batch;
mod plain;

pub use batch::Batch;
pub use plain::{Codec, Encoded, Sink, padding, records_in};
