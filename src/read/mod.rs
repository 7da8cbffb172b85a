//! Reading: one parser, under the reader and under recovery's verdict.
//!
//! No byte is handed on before its checksum has passed, and nothing here ever skips a record.

mod reader;
mod scanner;
mod verdict;
mod window;

pub use reader::{Reader, Record};
pub use scanner::Scanner;
pub use verdict::{Verdict, judge, whole_until};
