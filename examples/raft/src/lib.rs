#![doc = include_str!("../README.md")]
#![allow(clippy::result_large_err, reason = "the error type is openraft's")]

mod index;
mod reader;
mod record;
mod store;

pub use reader::LogReader;
pub use store::LogStore;

/// Runs what waits for the disk on tokio's pool for such work.
async fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> std::io::Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(std::io::Error::other)
}
