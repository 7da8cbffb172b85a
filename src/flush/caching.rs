//! Whether a segment is better written through the page cache. Pure policy: it affects speed only.
//!
//! A direct write waits for the device, which makes `write_out` ten times slower or more, and it
//! keeps readers from using the cache. A commit gains only a few percent by it.

/// This many calls make a load.
const ENOUGH: u64 = 4;

/// What has happened in the open segment.
#[derive(Default)]
pub struct Caching {
    /// Writes for callers of `write_out`.
    pub write_outs: u64,
    /// Rounds with a sync.
    pub rounds: u64,
    /// Reads that had to go to the device.
    pub slow_reads: u64,
    /// The last segment's load called for the cache.
    is_inherited: bool,
    /// The cache has been asked for, with whatever result.
    is_settled: bool,
}

impl Caching {
    /// Whether to go over to the cache now. It says so at most once in a segment.
    pub fn take_wish(&mut self) -> bool {
        let wishes = !self.is_settled
            && (self.is_inherited || self.has_write_outs() || self.slow_reads >= 2 * ENOUGH);
        self.is_settled |= wishes;
        wishes
    }

    /// Starts on the next segment.
    pub fn turn_over(&mut self) {
        *self = Caching { is_inherited: self.has_write_outs(), ..Caching::default() };
    }

    fn has_write_outs(&self) -> bool {
        self.write_outs >= ENOUGH && self.write_outs * 8 >= self.rounds
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_load_gets_the_cache_or_not_in_this_segment_and_the_next() {
        for (write_outs, rounds, slow_reads, wishes) in [
            (0, 100, 0, [false, false]),
            (3, 0, 7, [false, false]),
            (4, 0, 0, [true, true]),
            (10, 80, 0, [true, true]),
            (10, 81, 0, [false, false]),
            (0, 100, 8, [true, false]),
        ] {
            let mut caching = Caching { write_outs, rounds, slow_reads, ..Caching::default() };
            for wish in wishes.into_iter().chain([false]) {
                assert_eq!(caching.take_wish(), wish, "{write_outs} {rounds} {slow_reads}");
                assert!(!caching.take_wish());
                caching.turn_over();
            }
        }
    }
}
