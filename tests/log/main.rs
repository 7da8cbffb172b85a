//! The log on real files, through its public API alone.

mod appending;
mod archiving;
mod bad_input;
mod caching;
mod checkpoints;
mod crowds;
#[cfg(feature = "tracing")]
mod events;
mod flushing;
mod following;
mod forged;
mod futures;
mod inspecting;
mod io_shape;
mod kill;
mod lifecycle;
mod model;
mod observing;
mod offline;
mod overlapping;
mod random_reads;
mod reading;
mod retention;
mod room;
mod sharing;
mod sync_methods;
mod types;

use testkit::{fixtures, gate, spy, support};
