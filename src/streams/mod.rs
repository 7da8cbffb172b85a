//! Thousands of Raft groups, partitions or tenants in one log, sharing its syncs, threads and files.
//!
//! A *stream* has a `u64` id, a run of *entries* with dense indices, and small *values* by key. A
//! [`Change`] alters any number of streams, all or nothing. Space comes back by itself as streams are
//! trimmed.
//!
//! ```
//! use pagewal::streams::{Change, Entries, Streams};
//!
//! # let dir = tempfile::tempdir()?;
//! let streams = Streams::open(&dir)?;
//! let mut change = Change::new();
//! change.push(7, 1, b"first");
//! change.push(7, 2, b"second");
//! change.put(7, b"vote", b"2");
//! streams.commit(&mut change)?;
//!
//! let mut entries = Entries::new();
//! streams.read(7, 2..3, usize::MAX, &mut entries)?;
//! assert!(entries.iter().eq([(2, &b"second"[..])]));
//! assert_eq!(streams.range(7), Some(1..3));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The package's `docs/streams.md` has a recipe for each task.

mod change;
mod copy;
mod entries;
mod follower;
mod gate;
mod handle;
mod index;
mod locations;
mod plan;
mod reclaimer;
mod record;
mod replay;
mod reserve;
mod save;
mod stream;
mod summons;
mod survey;
mod upkeep;
mod view;

pub use change::Change;
pub use entries::Entries;
pub use follower::{Followed, Follower};
pub use handle::Streams;
pub use view::{Losses, View};
