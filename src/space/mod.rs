//! Room on the disk: segments that are prepared ahead, spares, and `max_size`.
//!
//! Appends only compare with one position, and ask when that is not enough. The keeper does the
//! work, except for deleting, which has a queue of its own.

mod demand;
mod erase;
mod files;
mod keeper;
mod reminder;
mod spares;
mod supply;
mod thrift;

pub use demand::{Request, Space};
pub use erase::erase_past;
pub use files::{Files, Segment};
pub use keeper::Keeper;
pub use reminder::Reminder;
pub use spares::{Remover, Spares};
pub use supply::{Fill, Prepared, Supply};
