//! An embeddable write-ahead log for storage engines.
//!
//! An engine writes each change here before it touches its own files. After a crash or a power cut
//! it gets every acknowledged change back, in order, and redoes them.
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
//! let a = wal.append(b"put a 1")?; // into memory only
//! wal.flush(a.lsn)?; // that record and all before it are durable
//! let b = wal.commit(b"put b 2")?; // append and flush
//! wal.checkpoint(b.end)?; // replay now starts after b
//! wal.close()?;
//! # Ok(()) }
//! ```
//!
//! # The model
//!
//! A log is one sequence of *records*, whose bytes mean nothing to it. An [`Lsn`] is a boundary
//! between two of them, so a record lies in `lsn..end`. Four boundaries only ever move forward:
//!
//! ```text
//!  first_lsn        last_checkpoint          durable_end             end_lsn
//!      |-- still readable --|-- replayed after a crash --|-- a crash may lose --|
//! ```
//!
//! 1. **Append** puts a record at the end, in memory. A [`Batch`] is several that survive all or not
//!    at all.
//! 2. **Flush** moves the durable end. Acknowledge a change only after that. Share one [`Wal`]
//!    between threads and hold no lock around it: flushes that meet share one write and one sync.
//! 3. **Checkpoint** once your own files hold the changes durably. The disk before it is reused,
//!    unless a [`Slot`] keeps it for a replica or an archiver.
//! 4. **Replay** after each open. It gives all that was flushed, and may give later records too,
//!    but never leaves a gap.
//!
//! # When something fails
//!
//! Match on [`Error::kind`]. Three kinds need a plan:
//!
//! - [`Full`](ErrorKind::Full): the append was refused and nothing is harmed. Checkpoint and retry.
//! - [`Poisoned`](ErrorKind::Poisoned): a write or sync failed, and the log acknowledges nothing
//!   more. Reopen it and replay.
//! - [`Damaged`](ErrorKind::Damaged): data that was durable is bad. An ordinary crash never causes
//!   this. Restore a backup, or [repair](offline::repair) the log.
//!
//! # Where to go next
//!
//! | To | See |
//! |---|---|
//! | Change a default | [`Options`], [`sync`] |
//! | Commit from async code | [`Wal::append_async`], [`Wal::flush_async`] |
//! | Keep many Raft groups or partitions in one log | [`streams`] |
//! | Follow, archive or back up | [`Wal::read_from`], [`Wal::finished_segments`], [`Wal::backup`] |
//! | Survive the loss of a disk | [`Options::mirror`] |
//! | Compress, encrypt, or find a time | [`Options::compression`], the feature `encryption`, [`Wal::lsn_at`] |
//! | Look at a log, or cut one | [`inspect`], [`offline`], or the `pagewal` command (feature `cli`) |
//! | Crash-test an engine | The module `sim` (feature `sim`) |
//! | Hear of recovery, fallbacks and slow syncs | The feature `tracing` |
//!
//! The package's `docs/` has a guide with a recipe for each task, the exact promises, and the format.

mod append;
mod codec;
mod custody;
mod engine;
mod error;
mod flush;
mod format;
mod in_order;
pub mod inspect;
mod io_mode;
mod lsn;
mod maintain;
mod mirror;
#[cfg(all(test, pagewal_loom))]
mod models;
pub mod offline;
mod options;
mod progress;
mod read;
mod recovery;
mod retention;
mod ring;
mod runtime;
#[cfg(feature = "sim")]
#[path = "vfs/sim/mod.rs"]
pub mod sim;
mod space;
mod stats;
mod store;
pub mod streams;
pub mod sync;
pub mod vfs;
mod wal;

pub use codec::{Batch, Compression};
#[cfg(feature = "encryption")]
pub use codec::{Key, KeySource, Keys};
pub use engine::{Health, Usage};
pub use error::{Error, ErrorKind, Result};
pub use flush::{Appended, CommitDelay, Flush};
pub use format::history::History;
pub use in_order::InOrder;
pub use io_mode::IoMode;
pub use lsn::Lsn;
pub use maintain::{FinishedSegment, FinishedSegments};
pub use mirror::{Half, HalfState, Scrubbed};
pub use options::Options;
pub use read::{Bookmark, Reader, Record, TimePosition};
pub use recovery::Recovery;
pub use runtime::Workers;
pub use stats::Stats;
pub use store::{Checkpoint, DirectIo, Slot};
pub use sync::SyncMethod;
pub use wal::Wal;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(all(doctest, feature = "encryption", feature = "lz4"))]
#[doc = include_str!("../docs/guide.md")]
struct Guide;

#[cfg(doctest)]
#[doc = include_str!("../docs/streams.md")]
struct StreamsGuide;

#[cfg(doctest)]
#[doc = include_str!("../docs/mirror.md")]
struct MirrorGuide;
