//! Where each entry is in the log, and the bytes of the newest ones.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use openraft::NodeId;
use pagewal::Lsn;

use crate::record::{Change, State};

/// What a cached record takes besides its bytes.
const CACHE_OVERHEAD: usize = 64;

#[derive(Clone, Copy)]
pub struct Place {
    pub lsn: Lsn,
    /// The start of its batch: a checkpoint can be there.
    pub batch: Lsn,
    pub size: usize,
}

#[derive(Default)]
pub struct Index {
    pub places: BTreeMap<u64, Place>,
    /// In the log's order. An LSN is never reused, so nothing here goes stale.
    cache: VecDeque<(Lsn, Arc<[u8]>)>,
    cached_bytes: usize,
}

impl Index {
    /// The one way in which a change takes effect, when it is made and when it is replayed.
    pub fn apply<N: NodeId>(&mut self, state: &mut State<N>, change: Change<N>) {
        match change {
            Change::Vote(vote) => state.vote = Some(vote),
            Change::Witness => {}
            Change::Committed(committed) => state.committed = committed,
            Change::Truncate(index) => drop(self.places.split_off(&index)),
            Change::Purge(whole) => {
                *state = whole;
                if let Some(purged) = &state.purged {
                    self.places = self.places.split_off(&purged.index);
                    self.places.remove(&purged.index);
                }
            }
        }
    }

    /// The oldest position that an entry needs.
    pub fn oldest(&self) -> Option<Lsn> {
        self.places.values().map(|place| place.batch).min()
    }

    /// Where to end a read of `start..end`, to take `most_bytes` or else one entry.
    pub fn end_within(&self, start: u64, end: u64, most_bytes: usize) -> u64 {
        let mut total = 0;
        let mut places = self.places.range(start..end.max(start));
        let past = places.find(|(_, place)| {
            let is_first = total == 0;
            total += place.size;
            !is_first && total > most_bytes
        });
        past.map_or(end, |(&index, _)| index)
    }

    pub fn cache(&mut self, lsn: Lsn, bytes: Arc<[u8]>, most_bytes: usize) {
        self.cached_bytes += bytes.len() + CACHE_OVERHEAD;
        self.cache.push_back((lsn, bytes));
        while self.cached_bytes > most_bytes
            && let Some((_, oldest)) = self.cache.pop_front()
        {
            self.cached_bytes -= oldest.len() + CACHE_OVERHEAD;
        }
    }

    /// Each entry in `range`, with its record if that is cached.
    pub fn find(&self, range: &impl RangeBounds<u64>) -> Vec<(Lsn, Option<Arc<[u8]>>)> {
        let cached = |lsn| {
            let at = self.cache.binary_search_by_key(&lsn, |(lsn, _)| *lsn).ok()?;
            Some(self.cache[at].1.clone())
        };
        // The map panics at a range that ends before it starts.
        let from_start = self.places.range((range.start_bound(), Bound::Unbounded));
        let places = from_start.take_while(|(index, _)| range.contains(*index));
        places.map(|(_, place)| (place.lsn, cached(place.lsn))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_keeps_the_newest_entries_that_fit() {
        let mut index = Index::default();
        for number in 0..10 {
            let lsn = Lsn::from(number);
            index.places.insert(number, Place { lsn, batch: lsn, size: 100 });
            index.cache(lsn, vec![0; 100].into(), 3 * (100 + CACHE_OVERHEAD));
        }
        let cached = index.find(&(5..)).into_iter().map(|(_, bytes)| bytes.is_some());
        assert_eq!(Vec::from_iter(cached), [false, false, true, true, true]);
    }
}
