//! Appending: encode, be admitted, fill.
//!
//! Every refusal comes before the reservation, so a refused append leaves no trace.

pub mod admission;
mod appender;
mod gate;
mod handover;
mod line;
mod stamper;

pub use admission::Admission;
pub use appender::Appender;
pub use gate::{Gate, Pass};
pub use handover::Handovers;
pub use line::Line;
pub use stamper::Stamper;
