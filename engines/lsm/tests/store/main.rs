//! The store through its public API.

mod crashes;
mod kills;
mod model;
mod using;

use pagewal_lsm::Options;

/// A few dozen batches fill a memtable, and a few memtables a segment.
fn small(log: pagewal::Options) -> Options {
    Options::new().log(log.segment_size(64 << 10).buffer_size(64 << 10)).memtable_size(16 << 10)
}
