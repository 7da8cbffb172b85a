//! How pagewal's two Raft stores write values. It is theirs alone, and promises no API to anyone else.
//!
//! Fields are written by name, so that an application's types can gain fields. MessagePack through serde
//! cannot read back all that it writes, so each value is decoded and compared before it is stored.

mod compare;
mod depth;

use std::fmt::Display;
use std::{io, panic, thread};

pub use rmp_serde::decode::Error as DecodeError;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Decoding takes far more stack for a level than encoding, and an executor's thread has little. A
/// value with this many levels is decoded on a thread of its own, with `DEEP_STACK` bytes.
const DEEP: usize = 128;
const DEEP_STACK: usize = 64 << 20;

/// Adds `value` to `to`, and gives what a later read will. To serde that is the same.
///
/// # Errors
/// Those of [`write_and_read`], and [`refused`] with the place where the two differ.
pub fn write_exactly<T>(to: &mut Vec<u8>, value: &T, what: &impl Display) -> io::Result<T>
where
    T: Serialize + DeserializeOwned + Send,
{
    let back = write_and_read(to, value, what)?;
    match compare::difference(value, &back).map_err(io::Error::other)? {
        Some(difference) => Err(refused(what, difference)),
        None => Ok(back),
    }
}

/// Adds `value` to `to`, and gives what a later read will, for the caller to compare.
///
/// # Errors
/// If it cannot be serialized, and [`refused`] if it cannot be read.
pub fn write_and_read<T>(to: &mut Vec<u8>, value: &T, what: &impl Display) -> io::Result<T>
where
    T: Serialize + DeserializeOwned + Send,
{
    let start = to.len();
    rmp_serde::encode::write_named(to, value).map_err(io::Error::other)?;
    let unreadable = |error| refused(what, format_args!("reading it would fail: {error}"));
    read(&to[start..])?.map_err(unreadable)
}

/// The error for a value that would not come back as it is.
pub fn refused(what: impl Display, cause: impl Display) -> io::Error {
    let message = format!("{what} is refused, since MessagePack cannot keep it as it is: {cause}");
    io::Error::new(io::ErrorKind::InvalidInput, message)
}

/// Decodes a value, however deep.
///
/// # Errors
/// The outer error is that of starting a thread.
pub fn read<T: DeserializeOwned + Send>(bytes: &[u8]) -> io::Result<Result<T, DecodeError>> {
    let decode = || rmp_serde::from_slice(bytes);
    if !depth::reaches(bytes, DEEP) {
        return Ok(decode());
    }
    thread::scope(|scope| {
        let decoding = thread::Builder::new().stack_size(DEEP_STACK).spawn_scoped(scope, decode)?;
        Ok(decoding.join().unwrap_or_else(|payload| panic::resume_unwind(payload)))
    })
}
