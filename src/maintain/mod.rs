//! Work on a log as a whole: looking at one from outside, copying it, archiving it and cutting it.
//!
//! Whatever changes a directory can crash at any call and be run again.

mod archive;
mod copy;
mod cut;
mod intake;
mod repair;
mod survey;

pub use archive::{FinishedSegment, FinishedSegments};
pub use copy::{back_up, back_up_open_log, restore};
pub use cut::{remove_slot, truncate};
pub use repair::Repair;
pub use survey::{Status, Survey, Verified};
