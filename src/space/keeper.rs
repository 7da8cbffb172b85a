//! The keeper: a task that prepares segments ahead of the appends, gives back those that go unused, moves
//! the mark, and checks the files. It has a timer only while there is space to give back, or a slot.

use std::sync::Arc;
use std::time::Duration;

use super::demand::{Demand, Shortage, Space};
use super::files::Files;
use super::reminder::Reminder;
use super::spares::{Remover, most_spares};
use super::supply::{Fill, Supply};
use super::thrift::Thrift;
use crate::custody::{Custody, FILES_PER_CHECK};
use crate::error::{ErrorKind, Result};
use crate::format::segment::{Layout, SegmentNo};
use crate::lsn::Lsn;
use crate::progress::{Fate, Progress};
use crate::retention::Retention;
use crate::runtime::{Event, Moment, Next, Task};

/// With this many bytes to a flush, zero-filling costs more than the journal commits it saves.
const LARGE_FLUSH: u64 = 24 << 10;
/// With this many, the load is one of bulk.
const BULK_FLUSH: u64 = 512 << 10;

/// While commits go on, zero-filling rests this many times as long as it wrote.
const REST_FACTOR: u32 = 3;
const LONGEST_REST: Duration = Duration::from_millis(2);

/// How far the mark may fall behind under bulk load. It bounds what an open has to read.
const MOST_MARK_LAG: u64 = 64 << 20;

/// How often it looks whether another process has asked for something.
const REQUEST_INTERVAL: Duration = Duration::from_secs(1);

pub struct Keeper {
    progress: Arc<Progress>,
    retention: Arc<Retention>,
    custody: Arc<Custody>,
    space: Arc<Space>,
    files: Arc<Files>,
    supply: Supply,
    remover: Remover,
    reminder: Arc<Reminder>,
    thrift: Thrift,
    requests_due: Moment,
    /// How many segments to keep prepared past the one being appended to, and the reserve.
    ahead: u64,
    /// Where the appends had got to, and the count of flushes, at the last preparation.
    last: (Lsn, u64),
}

impl Keeper {
    pub fn new(
        (progress, retention, custody): (&Arc<Progress>, &Arc<Retention>, &Arc<Custody>),
        (space, files, reminder): (&Arc<Space>, &Arc<Files>, &Arc<Reminder>),
        (supply, remover): (Supply, &Remover),
    ) -> Keeper {
        let (layout, now) = (retention.control().layout, progress.host.scheduler.now());
        Keeper {
            progress: progress.clone(),
            retention: retention.clone(),
            custody: custody.clone(),
            space: space.clone(),
            files: files.clone(),
            supply,
            remover: remover.clone(),
            reminder: reminder.clone(),
            thrift: Thrift::new(layout.segment_size, progress.head(), now),
            requests_due: now + REQUEST_INTERVAL,
            ahead: 1,
            last: (progress.head(), 0),
        }
    }

    /// Tells when there is next something to do unasked.
    fn work(&mut self, now: Moment) -> Result<Option<Moment>> {
        // The demand first, then what is free. In the other order:
        //   keeper:   finds no segment free
        //   appender: checkpoints, then asks for a segment
        //   keeper:   takes that request, and answers `Full`
        let demand = self.space.take_demand();
        if now >= self.requests_due && self.retention.expects_requests() {
            self.retention.answer_requests()?;
            self.requests_due = now + REQUEST_INTERVAL;
        }
        self.retention.lose_slots()?;
        let has_retired = self.supply.retire_below(self.retention.oldest_needed());
        if demand.wants_check {
            self.custody.check_all_files(Lsn::ZERO, FILES_PER_CHECK)?;
        }
        // Also before preparing, which takes long.
        self.admit();
        let shortage = self.prepare(demand)?;
        let shortage = self.admit().or(shortage);
        self.answer(demand, shortage);

        let now = self.progress.host.scheduler.now();
        let quiet_at = self.thrift.due(self.progress.head(), now, has_retired || demand.is_awaited);
        let has_excess = self.give_back(now >= quiet_at)?;
        self.supply.limit_spares(now < quiet_at);
        self.remover.tend();
        let has_spares = now < quiet_at && self.supply.has_spares();
        let timers = [
            (has_excess || has_spares).then(|| quiet_at.max(now + REQUEST_INTERVAL)),
            self.retention.expects_requests().then_some(self.requests_due),
        ];
        Ok(timers.into_iter().flatten().min())
    }

    fn answer(&self, demand: Demand, shortage: Option<Shortage>) {
        let layout = self.retention.control().layout;
        let next_end = layout.end_of(self.current(&layout).next());
        let trouble = shortage
            .as_ref()
            .filter(|(error, room)| error.io_error().is_some() && *room < next_end);
        self.space.set_trouble(trouble.map(|(error, _)| error.clone()));
        if let Some((error, room)) = &shortage
            && error.kind() == ErrorKind::Full
            && *room < demand.need
        {
            self.reminder.note_refusal();
        }
        let explain = |(error, room)| (self.retention.explain_full(error), room);
        self.space.answer(demand, shortage.map(explain));
    }

    /// The segment that the reserve ends in.
    fn current(&self, layout: &Layout) -> SegmentNo {
        layout.segment_of(self.progress.head().plus(self.space.reserve()))
    }

    /// Deletes the prepared segments that `max_size` does not allow, and in a quiet log all but one.
    /// Tells whether more than that one are left.
    fn give_back(&mut self, is_quiet: bool) -> Result<bool> {
        let control = self.retention.control();
        let (layout, current) = (control.layout, self.current(&control.layout));
        let allowed = Some(self.supply.highest_allowed()).filter(|&allowed| allowed > current);
        let wanted = is_quiet.then(|| current.next()).into_iter().chain(allowed).min();
        // A whole segment stays free, which is also room to pad a flush.
        if let Some(highest) = wanted.filter(|&wanted| wanted < control.highest)
            && self.space.withdraw_past(
                &self.progress.ring,
                layout.end_of(highest),
                layout.segment_size,
            )
        {
            self.files.close_past(highest);
            // Stored first, since a log that lacks a segment which it names does not open.
            self.retention.update(|control| {
                control.highest = highest;
                Ok(())
            })?;
            self.supply.give_back_past(highest);
            self.ahead = 1;
        }
        Ok(self.retention.control().highest > current.next())
    }

    /// Makes the segments that are due, and stores that they exist.
    fn prepare(&mut self, demand: Demand) -> Result<Option<Shortage>> {
        let control = self.retention.control();
        let layout = control.layout;
        let current = self.current(&layout);
        let needed = layout.segment_before(demand.need).max(current);
        let (mut highest, mut shortage) = (control.highest, None);
        let is_short = self.supply.usable_end() < control.prepared_end();
        if is_short || highest <= needed.plus(self.ahead / 2) {
            let fill = self.adapt(&layout, demand);
            let wanted = needed.max(current.plus(self.ahead));
            let keep = current.plus(most_spares(&layout));
            let mut give_way = giving_way(&self.progress, &self.space, demand);
            let prepared = self.supply.prepare(wanted, keep, fill, &mut give_way)?;
            (highest, shortage) = (prepared.highest, prepared.shortage);
        }
        // While pages are queueing for the device, the mark is not worth two more syncs of its own.
        let is_fresh = self.progress.synced().since(control.mark) < MOST_MARK_LAG;
        if highest != control.highest || !is_fresh || !self.progress.has_backlog() {
            self.retention.update(|control| {
                control.highest = highest;
                Ok(())
            })?;
        }
        Ok(shortage)
    }

    /// Admits appends as far as there are files for them. The control file must name those.
    fn admit(&self) -> Option<Shortage> {
        let usable_end = self.supply.usable_end();
        let shortage = self.files.open_ahead(usable_end);
        self.space.admit_until(shortage.as_ref().map_or(usable_end, |&(_, room)| room));
        shortage
    }

    /// Sets how far to prepare ahead, and chooses how, from the load since the last time.
    fn adapt(&mut self, layout: &Layout, demand: Demand) -> Fill {
        let need = demand.need.minus(self.space.reserve());
        let now = (self.progress.head().max(need), self.progress.counters.flushes.count());
        let (bytes, flushes) = (now.0.since(self.last.0), now.1 - self.last.1);
        self.last = now;
        let is_bulk = bytes > flushes * BULK_FLUSH;
        self.ahead = match (is_bulk, demand.is_awaited) {
            (true, _) => most_spares(layout),
            (false, true) => (self.ahead * 2).min(most_spares(layout)),
            (false, false) => (self.ahead - 1).max(1),
        };
        if bytes > flushes * LARGE_FLUSH { Fill::Allocate } else { Fill::Zeros }
    }
}

/// A commit's sync has to flush the zeros too. So while commits go on, and nothing else is wanted of
/// the keeper, they are spread over many.
fn giving_way(progress: &Progress, space: &Space, demand: Demand) -> impl FnMut() -> bool {
    let (clock, flushes) = (&progress.host.scheduler, &progress.counters.flushes);
    let (mut rounds, mut began, mut busy_until) = (flushes.count(), clock.now(), Moment::ZERO);
    move || {
        let now = clock.now();
        if std::mem::replace(&mut rounds, flushes.count()) < rounds {
            busy_until = now + 2 * LONGEST_REST;
        }
        let is_urgent =
            demand.is_awaited || space.has_urgent_demand() || progress.is(Fate::Closing);
        let gives_way = now < busy_until && !is_urgent;
        if gives_way {
            clock.sleep_until(now + ((now - began) * REST_FACTOR).min(LONGEST_REST));
        }
        began = clock.now();
        gives_way
    }
}

impl Task for Keeper {
    fn step(&mut self, now: Moment) -> Next {
        if self.progress.is(Fate::Stopping) {
            // So that the close erases what the last checkpoint has freed.
            self.supply.retire_below(self.retention.oldest_needed());
            return Next::Done;
        }
        // An error has poisoned the log, and reaches its callers that way.
        let timer = self.progress.clone().guard(|| self.work(now));
        timer.ok().flatten().map_or(Next::Bell, Next::BellOr)
    }

    fn bell(&self) -> Arc<Event> {
        self.space.keeper_bell.clone()
    }

    #[cfg_attr(not(feature = "sim"), allow(dead_code, reason = "only a simulation asks"))]
    fn would_wait(&self) -> bool {
        self.retention.is_updating() || self.remover.is_removing()
    }
}
