//! Work on a log as a whole: looking at one from outside, copying it, archiving it and cutting it.
//!
//! Whatever changes a directory can crash at any call and be run again.

mod archive;
mod ask;
mod copy;
mod cut;
mod intake;
mod prune;
mod repair;
mod subject;
mod survey;

pub use archive::{FinishedSegment, FinishedSegments};
pub use ask::ask_to_remove_slot;
pub use copy::{back_up, back_up_open_log, restore};
pub use cut::{remove_slot, truncate};
pub use prune::Prune;
pub use repair::Repair;
pub use survey::{Status, Survey, Verified};
