//! Reading: one scanner, and one walk over it, under the readers and under recovery's verdict.
//!
//! No byte is handed on before its checksum has passed, and no reader ever skips a record.

mod bookmark;
mod followers;
mod origin;
mod outside;
mod patch;
mod reader;
mod scanner;
mod seek;
mod shortcut;
mod times;
mod traces;
mod verdict;
mod walk;
mod window;

pub use bookmark::Bookmark;
pub use followers::Followers;
pub use origin::{Origin, current_control};
pub use outside::poll;
pub use patch::{Patch, piece_together};
pub use reader::{Reader, Record};
pub use scanner::{Scanner, Stop, replace};
pub use seek::boundary_at_or_after;
pub use shortcut::{MOST_BYTES, Shortcut, Span};
pub use times::{TimePosition, Times};
pub use traces::Traces;
pub use verdict::{Verdict, check_features, judge, records_past_highest, whole_until};
pub use walk::{Tally, tally, tally_decoding, walk};
