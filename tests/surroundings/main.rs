//! What operators, other programs and the platform do to a log, each with its right outcome. It runs
//! on real files, and on the simulated disk where it needs a clock, a power cut or a bad block.

#[cfg(target_os = "linux")]
mod child;
mod copies;
#[cfg(target_os = "linux")]
mod descriptors;
#[allow(dead_code, reason = "shared with the tests of the log")]
#[path = "../log/fixtures.rs"]
mod fixtures;
#[cfg(target_os = "linux")]
mod forks;
mod links;
#[cfg(target_os = "linux")]
mod linux;
mod operator;
mod rollbacks;
#[allow(dead_code, reason = "shared with the tests of the log")]
#[path = "../log/support.rs"]
mod support;
mod taken;
mod unreadable;
