//! Reading: one parser, under the reader and under recovery's verdict.
//!
//! No byte is handed on before its checksum has passed, and nothing here ever skips a record.

mod bookmark;
mod outside;
mod reader;
mod scanner;
mod tally;
mod verdict;
mod window;

pub use bookmark::Bookmark;
pub use outside::{current_control, scanner_within};
pub use reader::{Reader, Record};
pub use scanner::Scanner;
pub use tally::tally;
pub use verdict::{Verdict, judge, records_past_highest, whole_until};
