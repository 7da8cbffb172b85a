//! Counters. None is touched by an append that finds room, so they cost the fast path nothing.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// What a log has done since it was opened. See [`Wal::stats`](crate::Wal::stats).
///
/// The counters are read one after another, so under load they are not one instant's values.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// Records appended.
    pub records: u64,
    /// Bytes appended, including record headers and padding.
    pub bytes_appended: u64,
    /// Bytes of records handed to the operating system. A block written twice counts twice.
    pub bytes_written: u64,
    /// Writes of records.
    pub writes: u64,
    /// Pages that those writes touched.
    pub pages_written: u64,
    /// Syncs of records, including the one that ends each segment.
    pub syncs: u64,
    /// Commits and flushes that needed a sync.
    pub commits: u64,
    /// Times that an append found the ring full.
    pub ring_full_waits: u64,
    /// Segment files created.
    pub segments_created: u64,
    /// Segment files reused.
    pub segments_recycled: u64,
    latencies: Latencies,
}

#[derive(Clone, Default)]
struct Latencies(Vec<u64>);

impl fmt::Debug for Latencies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl Stats {
    /// How many commits shared a sync, on average. Zero before the first sync.
    pub fn commits_per_sync(&self) -> f64 {
        ratio(self.commits, self.syncs)
    }

    /// How many pages were gathered into a write, on average. Zero before the first write.
    pub fn pages_per_write(&self) -> f64 {
        ratio(self.pages_written, self.writes)
    }

    /// The time within which `percentile` percent of flushes wrote and synced their records.
    ///
    /// `percentile` is clamped to `0.0..=100.0`. The result errs upward by at most an eighth, and
    /// is `None` before the first flush.
    pub fn sync_latency(&self, percentile: f64) -> Option<Duration> {
        let total: u64 = self.latencies.0.iter().sum();
        let rank = ((total as f64 * percentile.clamp(0.0, 100.0) / 100.0).ceil() as u64).max(1);
        let mut seen = 0;
        let bucket = self.latencies.0.iter().position(|count| {
            seen += count;
            seen >= rank
        })?;
        Some(Duration::from_nanos(bucket_start(bucket + 1)))
    }

    /// The same times as a histogram: in rising order, a time, and how many flushes took less than that but
    /// not less than the time before. The buckets are always the same, and the last takes all that is longer.
    pub fn sync_latency_buckets(&self) -> impl Iterator<Item = (Duration, u64)> + '_ {
        let count = |bucket| self.latencies.0.get(bucket).copied().unwrap_or(0);
        (0..BUCKETS)
            .map(move |bucket| (Duration::from_nanos(bucket_start(bucket + 1)), count(bucket)))
    }
}

fn ratio(amount: u64, per: u64) -> f64 {
    if per == 0 { 0.0 } else { amount as f64 / per as f64 }
}

/// Each power of two of nanoseconds is cut into eight buckets, up to 18 minutes.
const BUCKETS: usize = 8 * 38;

fn bucket_of(nanos: u64) -> usize {
    let shift = nanos.max(8).ilog2() - 3;
    (8 * shift as usize + (nanos >> shift) as usize).min(BUCKETS - 1)
}

fn bucket_start(bucket: usize) -> u64 {
    let shift = (bucket / 8).saturating_sub(1);
    ((bucket - 8 * shift) as u64) << shift
}

/// A count that orders nothing.
#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

pub(crate) struct Histogram([Counter; BUCKETS]);

impl Default for Histogram {
    fn default() -> Self {
        Histogram(std::array::from_fn(|_| Counter::default()))
    }
}

impl Histogram {
    pub fn record(&self, time: Duration) {
        self.0[bucket_of(time.as_nanos().try_into().unwrap_or(u64::MAX))].add(1);
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(Counter::get).sum()
    }
}

#[derive(Default)]
pub(crate) struct Counters {
    pub bytes_written: Counter,
    pub writes: Counter,
    pub pages_written: Counter,
    pub syncs: Counter,
    pub commits: Counter,
    pub ring_full_waits: Counter,
    pub segments_created: Counter,
    pub segments_recycled: Counter,
    pub flushes: Histogram,
}

impl Counters {
    pub fn snapshot(&self, records: u64, bytes_appended: u64) -> Stats {
        Stats {
            records,
            bytes_appended,
            bytes_written: self.bytes_written.get(),
            writes: self.writes.get(),
            pages_written: self.pages_written.get(),
            syncs: self.syncs.get(),
            commits: self.commits.get(),
            ring_full_waits: self.ring_full_waits.get(),
            segments_created: self.segments_created.get(),
            segments_recycled: self.segments_recycled.get(),
            latencies: Latencies(self.flushes.0.iter().map(Counter::get).collect()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_errs_upward_by_at_most_an_eighth() {
        let counters = Counters::default();
        assert_eq!(counters.snapshot(0, 0).sync_latency(50.0), None);
        for micros in 1..=1000 {
            counters.flushes.record(Duration::from_micros(micros));
        }
        for (percentile, exact) in [(-1.0, 1), (50.0, 500), (99.0, 990), (200.0, 1000)] {
            let exact = Duration::from_micros(exact);
            let found = counters.snapshot(0, 0).sync_latency(percentile).unwrap();
            assert!(exact <= found && found <= exact + exact / 8, "{percentile}: {found:?}");
        }
    }
}
