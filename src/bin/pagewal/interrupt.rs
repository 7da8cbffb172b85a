//! Ctrl-C, for the commands that have something to take back. It ends any other at once, which is safe.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::failure::{Failure, Outcome};

static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// From now on it is only noted.
pub fn catch() -> Outcome {
    let caught = ctrlc::set_handler(|| IS_INTERRUPTED.store(true, Relaxed));
    caught.map_err(|error| Failure::Other(format!("cannot catch Ctrl-C: {error}")))
}

pub fn check() -> Outcome {
    if IS_INTERRUPTED.load(Relaxed) { Err(Failure::Interrupted) } else { Ok(()) }
}
