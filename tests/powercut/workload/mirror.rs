//! The logs' mirrors, on a second file system.

use std::path::{Path, PathBuf};
use std::{env, fs};

use fastrand::Rng;
use pagewal::{HalfState, Options, inspect, offline};

fn other_half(dir: &Path) -> Option<PathBuf> {
    Some(Path::new(&env::var_os("PAGEWAL_MIRROR")?).join(dir.file_name()?))
}

pub fn add_to(options: Options, dir: &Path) -> Options {
    other_half(dir).into_iter().fold(options, Options::mirror)
}

/// Often destroys one half of the log in `dir`, if its files show that the other is in service. Whatever was
/// acknowledged must still be there. Tells whether it did.
pub fn lose_a_half(dir: &Path, rng: &mut Rng) -> bool {
    let Some(other) = other_half(dir).filter(|_| rng.u8(..4) > 0) else { return false };
    let (kept, lost) = if rng.bool() { (dir, &*other) } else { (&*other, dir) };
    let halves = inspect::open(kept).and_then(|half| half.halves()).unwrap_or_default();
    let is_current = halves.first().is_some_and(|half| half.state == HalfState::InService);
    if is_current {
        fs::remove_dir_all(lost)
            .or_else(|error| if lost.exists() { Err(error) } else { Ok(()) })
            .unwrap();
        offline::promote(kept).unwrap();
    }
    is_current
}
