//! An embeddable write-ahead log for storage engines.
//!
//! ```
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let dir = tempfile::tempdir()?;
//! # let apply = |_: pagewal::Lsn, _: &[u8]| {};
//! let wal = pagewal::Wal::open(&dir)?; // creates or recovers
//! let mut reader = wal.replay()?; // from the last checkpoint
//! while let Some(record) = reader.next_record()? {
//!     apply(record.lsn(), record.data());
//! }
//! let a = wal.append(b"put a 1")?; // into memory, with no system call
//! wal.flush(a.lsn)?; // that record and all before it are durable
//! let b = wal.commit(b"put b 2")?; // append and flush
//! wal.checkpoint(b.end)?; // replay now starts after b
//! wal.close()?;
//! # Ok(()) }
//! ```

mod error;
mod events;
mod format;
pub mod inspect;
mod lsn;
mod maintain;
pub mod offline;
mod options;
mod read;
#[cfg(feature = "sim")]
#[path = "vfs/sim/mod.rs"]
pub mod sim;
mod stats;
mod store;
pub mod sync;
pub mod vfs;
mod wait;
mod wal;
mod write;

pub use error::{Error, ErrorKind, Result};
pub use format::control::History;
pub use lsn::Lsn;
pub use maintain::{FinishedSegment, FinishedSegments};
pub use options::Options;
pub use read::{Reader, Record};
pub use stats::Stats;
pub use store::{Checkpoint, DirectIo, Slot};
pub use sync::SyncMethod;
pub use wal::{IoMode, Wal};
pub use write::{Appended, Batch, CommitDelay, Flush, Recovery};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/guide.md")]
struct Guide;
