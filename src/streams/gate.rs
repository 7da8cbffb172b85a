//! Takes a batch of records into the index. Its streams are locked, in the order of their ids, from
//! its check until it is in the ring and the index. So index and log have a stream's changes in one order.

use std::sync::Arc;

use parking_lot::{ArcMutexGuard, RawMutex};

use super::index::{Index, Slot};
use super::locations::Location;
use super::record::{MAX_STREAMS, Op, ops_of};
use super::reserve::{Claim, Reserve};
use super::stream::{Bounds, STREAM_WEIGHT, Stream, value_weight};
use super::summons::Summons;
use crate::append::Pass;
use crate::codec::Batch;
use crate::error::{Error, ErrorKind, Result};
use crate::flush::Appended;
use crate::lsn::Lsn;

/// The most that an entry adds to the weight of the index.
const ENTRY_WEIGHT: u64 = 16;

/// What appends share. It does not hold the log, which holds it while a large batch is handed over.
pub struct State {
    pub index: Index,
    pub reserve: Reserve,
    pub summons: Summons,
}

struct Held {
    id: u64,
    slot: ArcMutexGuard<RawMutex, Slot>,
    /// As the steps that have been checked leave them.
    bounds: Option<Bounds>,
}

/// A batch's streams, by rising id.
struct Locked {
    state: Arc<State>,
    held: Vec<Held>,
    /// How many streams the count has for these, whether or not they exist.
    counted: u64,
}

/// The gate for a caller's change.
pub fn for_change(state: &Arc<State>, batch: &Batch) -> Result<Pass> {
    let mut locked = Locked::take(state, batch)?;
    let (mut weight, mut emptied) = (0, 0);
    for (id, op) in ops_of(batch) {
        let bounds = &mut locked.of(id).bounds;
        Bounds::check(*bounds, id, op)?;
        let (old, new) = (*bounds, Bounds::after(*bounds, op));
        weight += match op {
            Op::Push(..) => ENTRY_WEIGHT,
            Op::Put(key, value) => value_weight(key, value),
            _ => 0,
        };
        weight += if old.is_none() && new.is_some() { STREAM_WEIGHT } else { 0 };
        let is_emptied = |old: Bounds| new.is_none_or(|new| new.is_empty() && !old.is_empty());
        emptied += usize::from(old.is_some_and(is_emptied));
        *bounds = new;
    }
    locked.count_new_streams()?;
    let claim = match weight {
        0 if batch.len() <= 2 * emptied => Claim::Emptying,
        0 => Claim::Shrinking,
        _ => Claim::Growth,
    };
    Ok(locked.into_pass(state.reserve.keep_free(claim, weight), true))
}

/// The gate for copies of the entries at `originals`. It refuses them as `InvalidIndex` if one has been
/// cut or removed, since its copy could take the place of another.
pub fn for_copies(
    state: &Arc<State>,
    batch: &Batch,
    originals: &[Lsn],
    claim: Claim,
) -> Result<Pass> {
    let mut locked = Locked::take(state, batch)?;
    for ((id, op), &original) in ops_of(batch).zip(originals) {
        let Op::Copy(index, _) = op else { unreachable!("it holds only copies") };
        let is_current = |stream: &Stream| {
            index < stream.bounds.trimmed
                || stream.from(index).next().is_some_and(|at| at.lsn == original)
        };
        if !locked.of(id).slot.stream.as_ref().is_some_and(is_current) {
            return Err(Error::new(
                ErrorKind::InvalidIndex,
                "an entry was cut while it was copied",
            ));
        }
    }
    Ok(locked.into_pass(state.reserve.keep_free(claim, 0), false))
}

impl Locked {
    fn take(state: &Arc<State>, batch: &Batch) -> Result<Locked> {
        let mut ids = Vec::new();
        for (id, _) in ops_of(batch) {
            ids.extend((ids.last() != Some(&id)).then_some(id));
        }
        ids.sort_unstable();
        ids.dedup();
        if ids.len() as u64 > MAX_STREAMS {
            let message = format!("a change names {} streams; keep it to {MAX_STREAMS}", ids.len());
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        let held = Vec::from_iter(ids.into_iter().map(|id| {
            let slot = state.index.slot(id).lock_arc();
            Held { id, bounds: slot.stream.as_ref().map(|stream| stream.bounds), slot }
        }));
        let counted = held.iter().filter(|held| held.bounds.is_some()).count() as u64;
        Ok(Locked { state: state.clone(), held, counted })
    }

    #[inline]
    fn of(&mut self, id: u64) -> &mut Held {
        let place = self.held.binary_search_by_key(&id, |held| held.id);
        &mut self.held[place.expect("each of the batch's streams is held")]
    }

    /// Counts them before they exist, so that changes which meet cannot pass the limit together.
    fn count_new_streams(&mut self) -> Result<()> {
        let after = self.held.iter().filter(|held| held.bounds.is_some()).count() as u64;
        let new = after.saturating_sub(self.counted);
        self.counted += new;
        if new == 0 || self.state.reserve.add_streams(new) <= MAX_STREAMS {
            return Ok(());
        }
        let message = format!("the log has its limit of {MAX_STREAMS} streams; remove one");
        Err(Error::new(ErrorKind::Full, message))
    }

    fn weight(&self) -> u64 {
        self.held.iter().filter_map(|held| held.slot.stream.as_ref()).map(Stream::weight).sum()
    }

    fn into_pass(self, keep_free: u64, is_callers: bool) -> Pass {
        let sequel = move |batch: &Batch, appended| self.apply(batch, appended, is_callers);
        Pass { keep_free, sequel: Some(Box::new(sequel)) }
    }

    fn apply(mut self, batch: &Batch, appended: Appended, is_callers: bool) {
        let (before, mut has_shrunk) = (self.weight(), false);
        for ((id, op), lsn) in ops_of(batch).zip(batch.lsns()) {
            let Slot { stream, watches, removed_at } = &mut *self.of(id).slot;
            let cut = Stream::apply(stream, op, Location::of(op, appended.lsn, lsn));
            if matches!(op, Op::Remove) {
                *removed_at = lsn;
            }
            has_shrunk |= cut.is_some() || matches!(op, Op::Trim(_));
            for (watch, index) in watches.iter_mut().filter_map(|watch| Some((watch, cut?))) {
                watch.cut = Some((watch.cut.map_or(index, |(lowest, _)| lowest.min(index)), lsn));
            }
        }
        let State { reserve, summons, .. } = &*self.state;
        reserve.change_weight(before, self.weight());
        if is_callers {
            summons.note_change(appended.end, has_shrunk);
        }
        let watches = self.held.iter().flat_map(|held| &held.slot.watches);
        let queues = Vec::from_iter(watches.map(|watch| watch.queue.clone()));
        drop(self);
        queues.iter().for_each(|queue| queue.wake_all());
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        let gone = self.held.iter().filter(|held| held.slot.stream.is_none());
        let gone = Vec::from_iter(gone.map(|held| held.id));
        if let excess @ 1.. = self.counted - (self.held.len() - gone.len()) as u64 {
            self.state.reserve.remove_streams(excess);
        }
        self.held.clear();
        self.state.index.release(&gone);
    }
}
