//! Healing a running mirror: of a bad span that a reader has met, of a failed read, or of all in a scrub.
//!
//! It reads with no lock and no hold, so a half that hangs under it keeps nothing from the log. Each
//! write-back then checks that its segment is still kept, which also shows that what it read was.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use super::call::{Reach, call};
use super::link::{Link, Place, WriteBack, at_fault};
use super::pair::{Pair, Poll};
use super::served::{Served, View};
use super::table::{Phase, Side};
use super::weave::{Extent, Weaver};
use crate::error::{Error, ErrorKind, Result};
use crate::format::segment::SegmentNo;
use crate::lsn::Lsn;
use crate::runtime::{Event, catching_panic};
use crate::store::{DirectIo, Mender, Purpose};
use crate::vfs::AlignedBuf;

const MOST_TRIES: u32 = 4;
/// How often a caller that waits for healing looks whether a half hangs.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(50);

/// What a scrub has done. Every record that it read is now sound in both halves.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Scrubbed {
    /// How many bytes of the log it read in each half.
    pub checked_bytes: u64,
    /// How many were bad or missing in one half, and have been taken from the other.
    pub mended_bytes: u64,
}

/// What is read.
#[derive(Clone, Copy, PartialEq)]
enum Sight {
    /// What the log would read.
    Log,
    /// Past the page cache if possible, which hides rot.
    Device,
}

impl Sight {
    fn io(self, view: &View) -> DirectIo {
        if self == Sight::Device { DirectIo::Auto } else { view.io }
    }
}

pub struct Healer {
    pair: Arc<Pair>,
    served: Arc<Served>,
    /// For each half. They order nothing.
    pub mended: [AtomicU64; 2],
    /// The segments in which each half has failed a read.
    doubts: [Mutex<BTreeSet<SegmentNo>>; 2],
}

impl Healer {
    pub fn new(pair: &Arc<Pair>, served: &Arc<Served>, mended: [u64; 2]) -> Healer {
        let (pair, served, doubts) = (pair.clone(), served.clone(), Default::default());
        Healer { pair, served, mended: mended.map(AtomicU64::new), doubts }
    }

    /// Waits for the write-backs into halves in service, before a truncation gives their bytes a new meaning.
    pub fn settle(&self) {
        while self.watch_write_backs() {
            self.pair.scheduler.sleep_until(self.pair.scheduler.now() + PAUSE);
        }
    }

    /// Takes out a half whose write-back hangs, and tells whether any was under way.
    fn watch_write_backs(&self) -> bool {
        let mut is_writing = false;
        for (side, link) in self.pair.with(|state| state.links.clone()).into_iter().enumerate() {
            let since = link.as_ref().and_then(|it| Some(it.write_back.lock().as_ref()?.since));
            is_writing |= since.is_some();
            if let Some(link) = link.filter(|_| since.is_some_and(|it| self.pair.is_overdue(it))) {
                self.pair.lose(side, &Arc::downgrade(&link), self.pair.lag(side));
            }
        }
        is_writing
    }

    /// Reads at `lsn` in both halves, which takes out one whose reads hang.
    fn probe(&self, (lsn, sight): (Lsn, Sight)) {
        let Some(view) = self.served.view_to_heal() else { return };
        let (layout, io) = (view.control.layout, sight.io(&view));
        let read = move |link: &Link| {
            let source = link.place.source(layout, io, Purpose::Salvage)?;
            let block = source.files.block;
            source.read(lsn.align_down(block), &mut AlignedBuf::new(block as usize, block)?)
        };
        let _ = call(&self.pair, Reach::Look, move |_, link| Ok(read(link)));
    }

    /// Takes note that a half has failed to read the file `name`.
    pub fn doubt(&self, side: Side, name: &str) {
        if self.pair.with(|state| state.phase == Phase::Paired) {
            self.doubts[side].lock().extend(SegmentNo::parse(name.as_ref()));
            self.pair.bells[side].notify();
        }
    }

    /// For the half's own task: looks into one such file, and tells whether there was one.
    pub fn resolve_doubt(&self, side: Side) -> bool {
        let Some(number) = self.doubts[side].lock().pop_first() else { return false };
        if let Some(View { control, .. }) = self.served.view() {
            let _ = self.heal((control.layout.start_of(number), Sight::Log), |weaver, view| {
                weaver.mend_file(number, &Range::default(), view.written)
            });
        }
        true
    }

    /// Runs `work` on the two halves, unless one is out of service. A half that fails under it is taken
    /// out. The result is `None` then, and if a checkpoint has let go of `lsn` meanwhile.
    fn heal<T>(
        &self,
        (lsn, sight): (Lsn, Sight),
        work: impl FnOnce(&mut Weaver<'_>, &View) -> Result<T>,
    ) -> Result<Option<T>> {
        let links = self.pair.with(|state| {
            state.links.clone().map(|it| it.filter(|_| state.phase == Phase::Paired))
        });
        let ([Some(a), Some(b)], Some(view)) = (links, self.served.view_to_heal()) else {
            return Ok(None);
        };
        let [(a, link_a), (b, link_b)] =
            [a, b].map(|link| (link.place.clone(), Arc::downgrade(&link)));
        let (links, layout) = ([link_a, link_b], view.control.layout);
        let source = |place: &Place| place.source(layout, sight.io(&view), Purpose::Salvage);
        let permit = |side: Side, at: Lsn, write: &mut dyn FnMut() -> Result<u64>| {
            let Some(link) = links[side].upgrade() else { return Ok(()) };
            let (_healing, since) = (link.healing.lock(), self.pair.scheduler.now());
            // Before each check, so that whoever cuts the log or loses the half afterwards finds it.
            *link.write_back.lock() = Some(WriteBack { since, hold: None });
            let is_kept = self.served.keep(at).is_some_and(|hold| {
                link.write_back.lock().as_mut().map(|own| own.hold = hold).is_some()
            });
            let changed =
                (is_kept && self.pair.with(|state| state.has(side, &links[side]))).then(|| {
                    let _traffic =
                        (!link.place.blocks.syncs_beside_writes).then(|| link.traffic.write());
                    catching_panic(write)
                });
            link.write_back.lock().take();
            self.mended[side].fetch_add(changed.transpose()?.unwrap_or(0), Relaxed);
            Ok(())
        };
        let mut weaver =
            Weaver::new([source(&a)?, source(&b)?], (view.control.epoch, view.finished), &permit);
        weaver.cached_end = view.cached_end;
        let outcome = catching_panic(|| work(&mut weaver, &view));
        if self.served.keep(lsn).is_none() {
            return Ok(None);
        }
        let Err(error) = outcome else { return outcome.map(Some) };
        match at_fault(&self.pair.dirs, &error) {
            Some(side) => self.pair.lose(side, &links[side], error),
            None => return Err(error),
        }
        Ok(None)
    }

    /// The same on a half's thread. It waits only as long as both halves are in service.
    fn have_healed<T: Send + 'static>(
        self: &Arc<Self>,
        task: (Lsn, Sight),
        work: impl FnOnce(&mut Weaver<'_>, &View) -> Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        let (outcome, bell) = (Arc::new(Mutex::new(None)), Arc::<Event>::default());
        let (healer, told, rung) = (self.clone(), outcome.clone(), bell.clone());
        let is_paired = || self.pair.with(|state| state.phase == Phase::Paired && !state.is_closed);
        if is_paired() {
            self.pair.lanes[1].post(
                move || healer.heal(task, work),
                move |healed| {
                    *told.lock() = Some(healed);
                    rung.notify();
                },
            );
        }
        loop {
            let deadline = self.pair.scheduler.now() + WATCH_INTERVAL;
            let healed = self.pair.wait(&bell, || match outcome.lock().take() {
                None if !is_paired() => Poll::Ready(Some(Ok(None))),
                None if self.pair.scheduler.now() < deadline => Poll::Until(Some(deadline)),
                healed => Poll::Ready(healed),
            });
            match healed {
                Some(healed) => return healed,
                None if self.watch_write_backs() => {}
                None => self.probe(task),
            }
        }
    }

    /// Mends what an open reads of a log that is cut at `end`. The caller holds its segments.
    pub fn prepare_cut(self: &Arc<Self>, end: Lsn) {
        let _ =
            self.have_healed((end, Sight::Log), move |weaver, View { control, written, .. }| {
                let mut tail = control.layout.segment_of(end).through(control.highest);
                tail.try_for_each(|number| weaver.mend_header(number))?;
                weaver.mend_last_block(control.first().min(end)..end.min(*written))
            });
    }

    /// Mends each half's file `mirror`, which nothing else reads before the next open.
    pub fn mend_ranks(&self) -> Result<()> {
        let pair = self.pair.clone();
        let mend = move |side: Side, link: &Arc<Link>| {
            let rank = || pair.with(|state| (state.phase == Phase::Paired).then_some(state.rank));
            Ok(link.mend_rank(&pair.dirs[1 - side].path, rank).or_else(|error| {
                if error.kind() == ErrorKind::Full || at_fault(&pair.dirs, &error).is_none() {
                    return Err(error);
                }
                pair.lose(side, &Arc::downgrade(link), error);
                Ok(())
            }))
        };
        call(&self.pair, Reach::Look, mend).into_iter().flatten().collect()
    }

    /// Checks and mends all that the log keeps. A half that is out of service gets a few tries to come back.
    pub fn scrub(self: &Arc<Self>) -> Result<Scrubbed> {
        let mended = || self.mended.iter().map(|bytes| bytes.load(Relaxed)).sum::<u64>();
        let mut tries = 0..MOST_TRIES;
        let mut view = || {
            while let Some(cause) = self.pair.with(|state| state.cause.clone()) {
                tries.next().ok_or(cause)?;
                // Its last calls may only just be returning.
                if !self.pair.await_catching_up() {
                    self.pair.scheduler.sleep_until(self.pair.scheduler.now() + PAUSE);
                }
            }
            self.served.view().ok_or_else(Error::closed)
        };
        let (before, end) = (mended(), view()?.written);
        let (mut at, mut checked_bytes, mut damage) = (Lsn::ZERO, 0, None);
        while at < end {
            let control = view()?.control;
            at = at.max(control.first());
            let (from, layout) = (at, control.layout);
            let until = layout.end_of(layout.segment_of(from)).min(end);
            let piece = move |weaver: &mut Weaver<'_>, _: &View| {
                let (reached, damage) = weaver.weave_all(from..until, end)?;
                for number in layout.segment_of(from).through(layout.segment_before(reached)) {
                    weaver.sync(number)?;
                    weaver.mend_file(number, &(from..reached), end)?;
                }
                Ok((reached, damage))
            };
            if let Some((reached, found)) = self.have_healed((from, Sight::Device), piece)? {
                checked_bytes += reached.since(from);
                (at, damage) = (reached, damage.or(found));
            }
        }
        damage.map_or(Ok(Scrubbed { checked_bytes, mended_bytes: mended() - before }), Err)
    }
}

impl Mender for Healer {
    fn mend(self: Arc<Self>, at: Lsn) {
        let _ = self.have_healed((at, Sight::Log), move |weaver, view| {
            let (limit, layout) = (view.written, view.control.layout);
            let at = weaver.start_of_record(at, view.control.first()..limit)?;
            let reached = weaver.weave(at..limit, limit, Extent::BadSpan)?;
            let mut files = layout.segment_of(at).through(layout.segment_before(reached));
            files.try_for_each(|number| weaver.mend_header(number))
        });
    }
}
