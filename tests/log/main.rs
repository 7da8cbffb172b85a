//! The log on real files, through its public API alone.

mod appending;
mod bad_input;
mod checkpoints;
mod flushing;
mod io_shape;
mod kill;
mod lifecycle;
mod limits;
mod model;
mod reading;
mod spy;
mod support;
mod sync_methods;
mod types;
