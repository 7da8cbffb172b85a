#![doc = include_str!("../README.md")]

mod groups;
mod reader;
mod store;

pub use groups::Groups;
pub use reader::LogReader;
pub use store::LogStore;

/// The keys of a group's values. Its entries are those of its stream, under their own indices.
const VOTE: &str = "vote";
const COMMITTED: &str = "committed";
const PURGED: &str = "purged";

/// Runs what waits for the disk on tokio's pool for such work.
async fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> std::io::Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(std::io::Error::other)
}
