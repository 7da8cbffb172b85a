//! Running a log for years: space, limits, health, many logs, async services and live truncation.

mod archives;
mod asynchrony;
mod health;
mod positions;
mod slots;
mod space;
mod truncating;
mod workers;

use pagewal::Options;
use pagewal::sim::SimDisk;
use testkit::support;

/// Small options on a simulated disk, whose clock a test moves.
fn simulated(seed: u64) -> (SimDisk, Options) {
    let disk = SimDisk::new(seed);
    (disk.clone(), support::small().vfs(disk))
}
