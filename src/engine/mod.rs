//! What takes several parts at once: opening, wiring them up, the background task, reading at a
//! caller's position, and closing.

mod background;
mod close;
mod lookup;
mod open;
mod settings;
mod start;
mod upgrade;
mod usage;

pub use lookup::Lookup;
pub use settings::{DEFAULT_PAGE_SIZE, Layer, Settings};
pub use start::{Parts, start};
pub use usage::Usage;
