//! What pagewal's tests and benchmarks share. It uses only the public API.
//!
//! - [`tap`] is the one file system that wraps another. [`spy`] and [`gate`] build on it.
//! - The oracle says what a log owes. [`model`] is for a test that makes every call itself, and
//!   [`ledger`] for one that only hears from a writer in another process. [`streams`] is that of streams,
//!   and [`writers`] that of the engines.
//! - [`support`], [`keys`] and [`fixtures`] have directories, payloads, checks, keys and logs with known content.

pub mod fixtures;
pub mod gate;
pub mod keys;
pub mod ledger;
pub mod model;
pub mod spy;
pub mod streams;
pub mod support;
pub mod tap;
pub mod writers;
