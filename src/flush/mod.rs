//! From the ring to the disk: who leads a round, what the round does, and the I/O itself.
//!
//! Two rights keep it free of deadlock. The *lead* of a round may be held while waiting for an append
//! to finish its copy. The *writer's baton* may not, because that append may need it to make room.
//! The baton's holder may wait for rounds in *flight*, which wait for nothing but the device.

mod caching;
mod calls;
mod channel;
mod device;
mod filler;
pub mod flights;
mod flusher;
mod future;
pub mod group;
mod output;
mod overlap;
mod pacer;
mod planner;
mod writer;

pub use device::Device;
pub use filler::{Appended, Filler, headroom};
pub use flusher::Flusher;
pub use future::Flush;
pub use group::Group;
pub use pacer::CommitDelay;
pub use planner::Planner;
pub use writer::{Purpose, Writer};
