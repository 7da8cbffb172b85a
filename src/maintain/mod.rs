//! Work on a log as a whole: looking at one from outside, copying it, archiving it, mending it and
//! cutting it.
//!
//! Whatever changes a directory can crash at any call and be run again.

mod archive;
mod ask;
mod assess;
mod carry_out;
mod copy;
mod cut;
mod intake;
mod join;
mod outline;
mod prune;
mod remains;
mod repair;
mod salvage;
mod sources;
mod subject;
mod survey;
mod weave;

pub use archive::{FinishedSegment, FinishedSegments};
pub use ask::ask_to_remove_slot;
pub use copy::{back_up, back_up_open_log, restore};
pub use cut::{remove_slot, truncate};
pub use join::Join;
pub use prune::Prune;
pub use repair::Repair;
pub use salvage::{Salvaged, Skipper};
pub use sources::Taken;
pub use survey::{Status, Survey, Verified};
