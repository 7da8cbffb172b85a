//! Which of the oldest segments are worth clearing, by moving what is live in them: a pure function.

use super::locations::Location;
use crate::format::record::HEADER_BYTES;
use crate::format::varint;

/// How much room is wanted, and so how much may be written for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Calm,
    /// The log is close to `max_size`.
    Tight,
    /// A push has been refused.
    Refused,
    /// Even a trim has been refused.
    Stuck,
}

impl Need {
    /// The most bytes that may be written to free `span`.
    fn allowance(self, span: u64) -> u64 {
        match self {
            Need::Calm => span / 16,
            Need::Tight => span / 2,
            Need::Refused => span - span / 16,
            Need::Stuck => span,
        }
    }
}

/// What the entry at `location`, of the stream `id` that ends at `end`, takes as a plain record.
#[inline]
pub fn cost_of(id: u64, end: u64) -> impl Fn(Location) -> u64 {
    let overhead = HEADER_BYTES + 1 + varint::len(id) + varint::len(end);
    move |location| overhead + u64::from(location.len)
}

/// How many segments to clear next, given what it costs to clear each of those that may be.
///
/// It aims for the point where the allowance most exceeds the cost, so that sparse segments pay for
/// dense ones before them, and never for those after. It goes there about a segment's cost at a time.
pub fn segments_to_clear(costs: &[u64], segment: u64, need: Need) -> usize {
    let (mut spent, mut best, mut affordable) = (0, (0, 0), 0);
    for (count, &cost) in (1..).zip(costs) {
        let is_first_cost = spent == 0;
        spent += cost;
        if is_first_cost || spent <= segment {
            affordable = count;
        }
        let surplus = need.allowance(count as u64 * segment).saturating_sub(spent);
        if surplus > best.0 {
            best = (surplus, count);
        }
    }
    best.1.min(affordable)
}

/// The heaviest of these streams, each with what it holds of `span`, without which that is worth clearing.
pub fn heaviest(mut held: Vec<(u64, u64)>, span: u64) -> Vec<u64> {
    held.sort_by_key(|&(id, bytes)| (std::cmp::Reverse(bytes), id));
    let mut rest: u64 = held.iter().map(|&(_, bytes)| bytes).sum();
    let mut is_in_the_way = |bytes| {
        rest -= bytes;
        rest + bytes > Need::Calm.allowance(span)
    };
    held.into_iter().take_while(|&(_, bytes)| is_in_the_way(bytes)).map(|(id, _)| id).collect()
}

#[cfg(test)]
mod tests {
    use super::Need::*;
    use super::*;

    #[test]
    fn sparse_segments_pay_for_dense_ones_before_them_only() {
        let sparse = [0; 20];
        for (costs, need, count) in [
            (vec![], Stuck, 0),
            (vec![0, 0, 160], Calm, 2),
            (vec![5, 5, 5], Calm, 3),
            (vec![20, 0], Calm, 0),
            (vec![20, 0, 0], Calm, 3),
            ([&sparse[..], &[100, 100]].concat(), Calm, 20),
            ([&[150], &sparse[..]].concat(), Calm, 21),
            ([&[0, 150, 150], &sparse[..]].concat(), Tight, 2),
            ([&[500], &sparse[..]].concat(), Tight, 1),
            (vec![100, 100], Tight, 0),
            (vec![100, 100], Refused, 1),
            (vec![155, 155], Refused, 0),
            (vec![155, 155], Stuck, 1),
            (vec![160, 160], Stuck, 0),
        ] {
            assert_eq!(segments_to_clear(&costs, 160, need), count, "{costs:?}, {need:?}");
        }
    }

    #[test]
    fn only_those_in_the_way_are_heavy() {
        assert_eq!(heaviest(vec![(1, 4), (2, 50), (3, 6), (4, 70)], 160), [4, 2]);
        assert_eq!(heaviest(vec![(1, 4), (3, 6)], 160), [0u64; 0]);
    }
}
