//! What operators, other programs and the platform do to a log, each with its right outcome. It runs
//! on real files, and on the simulated disk where it needs a clock, a power cut or a bad block.

#[cfg(target_os = "linux")]
mod child;
mod copies;
#[cfg(target_os = "linux")]
mod descriptors;
#[cfg(target_os = "linux")]
mod forks;
mod links;
#[cfg(target_os = "linux")]
mod linux;
mod operator;
mod rollbacks;
mod taken;
mod unreadable;

use testkit::{fixtures, support};
