//! A mirror: two directories that each hold the whole log, shown to the log as one.
//!
//! A change returns only once each half in service has made it. A half leaves the service only once the
//! other has stored, durably, that it goes on alone. `table.rs` has the protocol.

mod buffers;
mod call;
mod config;
mod copier;
mod device;
mod file;
mod found;
mod handle;
mod heal;
mod lanes;
mod link;
#[cfg(all(test, not(pagewal_loom)))]
mod model;
mod names;
mod opening;
mod pair;
mod promote;
mod reconcile;
mod served;
mod status;
mod table;
mod tender;
mod twin;
mod weave;

pub use config::{Config, DEFAULT_TIMEOUT, halves_in};
pub use handle::{Mirror, scrub};
pub use heal::Scrubbed;
pub use promote::{ask_to_promote, is_half, promote, promote_closed};
pub use served::Log;
pub use status::{Half, HalfState, halves_from_outside};
