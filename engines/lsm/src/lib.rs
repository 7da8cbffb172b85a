#![doc = include_str!("../README.md")]

mod batch;
mod engine;
mod pairing;
mod store;

pub use batch::Batch;
pub use engine::Durability;
pub use lsm_tree::Slice;
pub use store::{Options, Store};
