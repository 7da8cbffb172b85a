#![doc = include_str!("../README.md")]

mod log;
mod opening;
mod row;
mod writer;

use std::sync::Arc;

pub use opening::LocalLog;
use slatedb::wal::WalError;

fn for_slatedb(error: pagewal::Error) -> WalError {
    match error.kind() {
        pagewal::ErrorKind::Closed => WalError::Closed,
        pagewal::ErrorKind::Damaged => WalError::DataError(Arc::new(error)),
        _ => WalError::Unavailable(Arc::new(error)),
    }
}

fn bad_data(message: String) -> WalError {
    WalError::DataError(Arc::new(std::io::Error::other(message)))
}

/// Runs what waits for the disk on tokio's pool for such work.
async fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, WalError> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| WalError::InternalError(Arc::new(error)))
}
