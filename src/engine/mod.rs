//! What takes several parts at once: opening, wiring them up, the background task, reading at a
//! caller's position, telling how the log is doing, and closing.

mod background;
mod close;
#[cfg(feature = "metrics")]
mod dashboard;
mod health;
mod lookup;
mod monitor;
mod open;
mod settings;
mod start;
mod upgrade;
mod usage;

pub use health::Health;
pub use lookup::Lookup;
pub use open::Site;
pub use settings::{DEFAULT_PAGE_SIZE, Layer, Settings};
pub use start::{Parts, start};
pub use usage::Usage;
