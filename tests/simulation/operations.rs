//! What a caller can do to an open log, each with what its result commits the log to.
//!
//! An operation joins the random runs, and can be named in a script, by being listed in [`ALL`].

use std::io::IoSlice;
use std::time::Duration;

use pagewal::{Appended, Batch, ErrorKind, Lsn, Wal};

use crate::faults::Harm;
use crate::model::{Checked, Placed, ensure, payload};
use crate::world::World;
use crate::{copies, features, futures, meddling, operating};

pub struct Operation {
    pub name: &'static str,
    weight: u32,
    run: fn(&mut World<'_>, &Wal) -> Checked,
}

macro_rules! operations {
    ($($weight:literal $run:path,)+) => {
        &[$(Operation { name: stringify!($run), weight: $weight, run: $run }),+]
    };
}

pub const ALL: &[Operation] = operations![
    16 append,
    3 append_vectored,
    8 append_batch,
    2 append_a_segment,
    14 commit,
    6 flush,
    3 flush_all,
    5 write_out,
    2 write_out_each,
    7 checkpoint,
    1 checkpoint_all,
    1 misplace_a_checkpoint,
    1 replay,
    2 read_from,
    3 follow,
    3 pause,
    2 idle,
    1 evict_cache,
    2 read_at,
    2 read_many,
    3 meddling::resume,
    3 features::lsn_at,
    4 futures::append_async,
    2 futures::cancel_an_append,
    3 futures::flush_async,
    2 futures::await_a_flush,
    2 operating::commit_async,
    1 operating::write_out_async,
    2 operating::checkpoint_async,
    2 operating::read_async,
    2 operating::seek,
    2 operating::limit_a_slot,
    1 operating::ask_to_remove_a_slot,
    1 operating::go_quiet,
    1 operating::look,
    1 copies::inspect,
    1 copies::move_a_slot,
    1 copies::switch_segment,
    12 copies::archive,
    5 copies::backup,
];

/// How many at the end of [`ALL`] make copies.
const COPYING: usize = 2;

impl World<'_> {
    pub fn pick_operation(&mut self) -> &'static Operation {
        let allowed = &ALL[..ALL.len() - if self.shape.copies { 0 } else { COPYING }];
        let mut ticket =
            self.rng.u32(..allowed.iter().map(|operation| operation.weight).sum::<u32>());
        let drawn = |operation: &&Operation| {
            ticket.checked_sub(operation.weight).map(|rest| ticket = rest).is_none()
        };
        allowed.iter().find(drawn).unwrap()
    }

    pub fn perform_named(&mut self, wal: &Wal, name: &str) -> Checked {
        let operation = ALL.iter().find(|operation| operation.name == name);
        if self.disk.is_down() {
            Ok(())
        } else {
            self.perform(wal, operation.expect("a known one"))
        }
    }

    pub fn perform(&mut self, wal: &Wal, operation: &Operation) -> Checked {
        self.faults.note(|| format!("{} at {wal:?}", operation.name));
        self.tally.add(operation.name, 1);
        let stopped_at = (self.harm() == Harm::Fatal).then(|| wal.durable_end());
        (operation.run)(self, wal)?;
        if let Some(end) = stopped_at {
            let moved = wal.durable_end() > end;
            ensure!(6, !moved, "the durable end moved past {end} after a failed write or sync");
            let flushed = wal.end_lsn() > end && wal.flush_all().is_ok();
            ensure!(6, !flushed, "a flush succeeded after a failed write or sync");
            let refused = wal.append(b"").is_err_and(|error| error.kind() == ErrorKind::Poisoned);
            ensure!(6, refused, "the log is not poisoned after a failed write or sync");
            self.tally.add("operations on a poisoned log", 1);
        }
        self.observe(wal)
    }

    pub fn record(&mut self) -> &'static [u8] {
        let len = self.shape.record_len(&mut self.rng, &self.setup);
        payload(&mut self.rng, len)
    }

    pub fn records(&mut self) -> Vec<&'static [u8]> {
        (0..self.rng.u8(1..6)).map(|_| self.record()).collect()
    }

    /// Makes one append of `records` by `call`, and gives its end. A full log is made to prove that it
    /// can go on.
    pub fn append_by(
        &mut self,
        wal: &Wal,
        records: &[&'static [u8]],
        mut call: impl FnMut() -> pagewal::Result<Placed>,
    ) -> Checked<Option<Lsn>> {
        let moment = self.moment(wal);
        let mut result = call();
        if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Full) {
            self.tally.add("appends refused as full", 1);
            // Only `max_size` tells beforehand of what can never fit.
            let size: usize = records.iter().map(|data| data.len()).sum();
            let fits = self.setup.capacity.is_none() || size as u64 <= self.shape.segment / 2;
            // An intruder would take the room.
            let intruder = self.faults.state().intruder.take();
            if fits && self.rng.bool() && self.make_room(wal)? {
                result = call();
                let failed = result.is_err() && self.harm() == Harm::None;
                ensure!(7, !failed, "a checkpoint at the end made no room: {result:?}");
                self.tally.add("appends retried after a checkpoint", 1);
            }
            self.faults.state().intruder = intruder;
        }
        let Some(placed) = self.outcome(result)? else { return Ok(None) };
        let (plain, end) = (Placed::plain(placed.0[0], records), placed.1);
        let fits = self.makes_frames() || (&plain.0, plain.1) == (&placed.0, end);
        ensure!(2, fits, "plain records went to {placed:?}");
        self.tally.add("batches compressed", (end < plain.1).into());
        self.model.append(placed, records, moment);
        Ok(Some(end))
    }

    fn make_room(&mut self, wal: &Wal) -> Checked<bool> {
        Ok(self.remove_slots(wal)?
            && self.outcome(wal.flush_all())?.is_some()
            && self.checkpoint_at(wal, wal.end_lsn())?)
    }

    fn checkpoint_at(&mut self, wal: &Wal, lsn: Lsn) -> Checked<bool> {
        let len = self.rng.u8(..3) * 100;
        let note = payload(&mut self.rng, len.into());
        let result =
            if note.is_empty() { wal.checkpoint(lsn) } else { wal.checkpoint_with(lsn, note) };
        self.stored(result, lsn, |stored| stored.set_checkpoint(lsn, note))
    }

    /// A position to flush, and the end that a flush of it must reach.
    pub fn pick_target(&mut self, wal: &Wal) -> (Lsn, Lsn) {
        let entry = self.model.pick(&mut self.rng, wal.durable_end());
        entry.map_or((wal.end_lsn(), wal.end_lsn()), |entry| (entry.lsn, entry.batch_end))
    }

    /// The start of a batch at or after `from`, or the end of the log.
    pub fn pick_boundary(&mut self, wal: &Wal, from: Lsn) -> Lsn {
        match self.model.pick(&mut self.rng, from).filter(|_| self.rng.u8(..4) > 0) {
            Some(entry) if entry.starts_batch => entry.lsn,
            Some(entry) => entry.batch_end,
            None => wal.end_lsn(),
        }
    }

    pub fn flushed(&mut self, wal: &Wal, result: pagewal::Result<()>, end: Lsn) -> Checked {
        if self.outcome(result)?.is_some() {
            ensure!(1, wal.durable_end() >= end, "a flush returned before {end} was durable");
        }
        Ok(())
    }
}

fn append(world: &mut World<'_>, wal: &Wal) -> Checked {
    let data = world.record();
    world.append_by(wal, &[data], || wal.append(data).map(Placed::alone)).map(drop)
}

fn append_vectored(world: &mut World<'_>, wal: &Wal) -> Checked {
    let data = world.record();
    let (left, right) = data.split_at(world.rng.u32(..=data.len() as u32) as usize);
    let parts = [left, &[], right].map(IoSlice::new);
    world.append_by(wal, &[data], || wal.append_vectored(&parts).map(Placed::alone)).map(drop)
}

pub fn batch_of(records: &[&[u8]]) -> Batch {
    let mut batch = Batch::new();
    records.iter().for_each(|data| batch.push(data));
    batch
}

fn append_batch(world: &mut World<'_>, wal: &Wal) -> Checked {
    let records = world.records();
    let mut batch = batch_of(&records);
    let call = || wal.append_batch(&mut batch).map(|at| Placed::of(&batch, at));
    world.append_by(wal, &records, call).map(drop)
}

/// Takes the log into its next segment, or close to it.
fn append_a_segment(world: &mut World<'_>, wal: &Wal) -> Checked {
    let len = world.shape.record.filter(|&len| len > 1000).unwrap_or(9000);
    for _ in 0..world.shape.segment as usize / len {
        let data = payload(&mut world.rng, len);
        if world.append_by(wal, &[data], || wal.append(data).map(Placed::alone))?.is_none() {
            break;
        }
    }
    Ok(())
}

fn commit(world: &mut World<'_>, wal: &Wal) -> Checked {
    commit_by(world, wal, |data| wal.commit(data))
}

pub fn commit_by(
    world: &mut World<'_>,
    wal: &Wal,
    commit: impl Fn(&[u8]) -> pagewal::Result<Appended>,
) -> Checked {
    let (data, healthy) = (world.record(), world.harm() < Harm::Fatal);
    let mut doubtful = false;
    let call = || {
        commit(data)
            .map(Placed::alone)
            .inspect_err(|error| doubtful = error.kind() == ErrorKind::Poisoned)
    };
    match world.append_by(wal, &[data], call)? {
        Some(end) => return world.flushed(wal, Ok(()), end),
        None if doubtful && healthy => drop(world.model.doubtful.get_or_insert(data)),
        None => {}
    }
    Ok(())
}

fn flush(world: &mut World<'_>, wal: &Wal) -> Checked {
    let (lsn, end) = world.pick_target(wal);
    ensure!(1, wal.is_durable(lsn) == (wal.durable_end() >= end), "`is_durable` is wrong at {lsn}");
    world.flushed(wal, wal.flush(lsn), end)
}

fn flush_all(world: &mut World<'_>, wal: &Wal) -> Checked {
    let end = wal.end_lsn();
    world.flushed(wal, wal.flush_all(), end)
}

fn write_out(world: &mut World<'_>, wal: &Wal) -> Checked {
    let (lsn, end) = world.pick_target(wal);
    if world.outcome(wal.write_out(lsn))?.is_some() {
        world.model.acknowledge(end, false);
    }
    Ok(())
}

/// The load under which the log goes through the page cache.
fn write_out_each(world: &mut World<'_>, wal: &Wal) -> Checked {
    (0..6).try_for_each(|_| append(world, wal).and_then(|()| write_out(world, wal)))
}

fn checkpoint(world: &mut World<'_>, wal: &Wal) -> Checked {
    let lsn = world.pick_boundary(wal, world.model.stored.checkpoint);
    world.checkpoint_at(wal, lsn).map(drop)
}

fn checkpoint_all(world: &mut World<'_>, wal: &Wal) -> Checked {
    world.checkpoint_at(wal, wal.end_lsn()).map(drop)
}

fn misplace_a_checkpoint(world: &mut World<'_>, wal: &Wal) -> Checked {
    let Some(entry) = world.model.pick(&mut world.rng, world.model.stored.checkpoint) else {
        return Ok(());
    };
    let lsn = (u64::from(entry.lsn) + u64::from(entry.starts_batch)).into();
    let result = wal.checkpoint(lsn);
    ensure!(3, result.is_err(), "a checkpoint inside a batch, at {lsn}, was accepted");
    let error = result.unwrap_err();
    if error.kind() == ErrorKind::InvalidLsn { Ok(()) } else { world.excuse(&error) }
}

fn replay(world: &mut World<'_>, wal: &Wal) -> Checked {
    let (end, mut reader) = (wal.durable_end(), wal.replay().unwrap());
    world.read(wal, &mut reader, end, usize::MAX)
}

fn read_from(world: &mut World<'_>, wal: &Wal) -> Checked {
    let lsn = world.pick_boundary(wal, wal.first_lsn());
    match wal.read_from(lsn) {
        Ok(mut reader) => world.read(wal, &mut reader, wal.durable_end(), 5),
        Err(error) => world.excuse_read(wal, &error, lsn),
    }
}

fn read_at(world: &mut World<'_>, wal: &Wal) -> Checked {
    let mut data = Vec::new();
    for _ in 0..1 << world.rng.u8(..5) {
        let Some(entry) = world.model.pick(&mut world.rng, wal.first_lsn()) else { break };
        match wal.read_at(entry.lsn, &mut data) {
            Ok(end) => {
                let is_same = end == entry.end && data == entry.data;
                ensure!(2, is_same, "another record is at {}", entry.lsn);
            }
            Err(error) => return world.excuse_read(wal, &error, entry.lsn),
        }
    }
    Ok(())
}

fn read_many(world: &mut World<'_>, wal: &Wal) -> Checked {
    let count = world.rng.u8(..12);
    let picks = (0..count).filter_map(|_| world.model.pick(&mut world.rng, wal.first_lsn()));
    let entries = Vec::from_iter(picks);
    let lsns = Vec::from_iter(entries.iter().map(|entry| entry.lsn));
    let mut found = vec![None; lsns.len()];
    let result =
        wal.read_many(&lsns, |index, data| found[index] = Some(data == entries[index].data));
    ensure!(2, !found.contains(&Some(false)), "another record is at one of {lsns:?}");
    let missed = lsns.iter().zip(found).filter(|(_, found)| found.is_none()).map(|(&lsn, _)| lsn);
    let missed = missed.min();
    if let (Err(error), Some(lsn)) = (&result, missed) {
        return world.excuse_read(wal, error, lsn);
    }
    ensure!(2, result.is_ok() && missed.is_none(), "{result:?}, and {missed:?} was not visited");
    Ok(())
}

/// Reads on with a reader that stays open across other operations, and resumes after a crash.
fn follow(world: &mut World<'_>, wal: &Wal) -> Checked {
    let from = world.followed.max(wal.first_lsn());
    let mut reader = match world.follower.take().map_or_else(|| wal.read_from(from), Ok) {
        Ok(reader) => reader,
        Err(error) => return world.excuse_read(wal, &error, from),
    };
    let most = world.rng.u8(1..40).into();
    world.read(wal, &mut reader, wal.durable_end(), most)?;
    world.followed = reader.position();
    world.follower = Some(reader).filter(|_| world.followed >= wal.first_lsn());
    Ok(())
}

fn pause(world: &mut World<'_>, wal: &Wal) -> Checked {
    let (end, interval) = (wal.end_lsn(), world.setup.flush_interval);
    let time = Duration::from_micros(1 << world.rng.u8(8..19));
    world.disk.advance(time);
    let overdue = time / 2 > interval && time.as_millis() > 50 && world.harm() == Harm::None;
    ensure!(1, !overdue || wal.durable_end() >= end, "{end} was not flushed in {time:?}");
    Ok(())
}

/// A second of idleness makes what was flushed durable, whatever the method.
fn idle(world: &mut World<'_>, wal: &Wal) -> Checked {
    let (end, settled) = (wal.end_lsn(), wal.durable_end() == wal.end_lsn());
    world.disk.advance(Duration::from_secs(1));
    if settled && wal.end_lsn() == end && world.harm() == Harm::None {
        world.model.acknowledge(end, true);
    }
    Ok(())
}

fn evict_cache(world: &mut World<'_>, _: &Wal) -> Checked {
    world.disk.evict_cache();
    Ok(())
}
