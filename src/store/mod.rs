//! The log's directory: its lock, its control file and its segment files.
//!
//! A file is used only after the control file names it, and reused only after the control file has
//! let go of it, in both cases durably. Nothing here knows what a record is.

mod control_file;
mod copy;
mod listing;
mod lock;
mod locked;
mod positions;
mod requests;
mod segments;
mod source;
mod unreadable;

pub use control_file::{
    ControlFile, HALF, NAME as CONTROL, UNFINISHED_COPY, read_control, read_kept, replace_kept,
    unreadable_copy,
};
pub use copy::{Draft, replace_linked};
pub use listing::{Listing, no_control, no_log};
pub use lock::{LOCK, Lock};
pub use locked::{Store, UpdateError};
pub use positions::{Checkpoint, Slot, no_slot, remove_slot};
pub use requests::Request;
pub use segments::{DirectIo, Handle, Segments, is_refusal, read_header};
pub use source::{Mender, Purpose, Source};
