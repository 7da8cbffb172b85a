//! Truncating, repairing and restoring a log that is not open. Each is struck by faults and run
//! again until it succeeds, and must then have left exactly the log that it was asked for.

use pagewal::sim::Fault;
use pagewal::vfs::{Dir, Vfs};
use pagewal::{Lsn, offline};

use crate::copies::{ARCHIVE, BACKUP};
use crate::faults::{Harm, Strike};
use crate::model::{Checked, ensure};
use crate::world::World;

/// Gives each attempt one of the strikes. Tells whether the last one landed.
pub type Offline = fn(&mut World<'_>, &[Strike]) -> Checked<bool>;

pub const ALL: [Offline; 4] = [truncate, truncate_live, repair, restore];

impl World<'_> {
    /// Runs `call` once with the strike, and tells whether that landed.
    fn attempt<T>(
        &mut self,
        strike: Option<Strike>,
        call: impl FnOnce(Dir) -> pagewal::Result<T>,
    ) -> Checked<(Option<T>, bool)> {
        // Cutting a padded log rewrites one block, and takes direct reads.
        self.shape.garbling = false;
        self.disk.set_garbling(false);
        self.disk.set_direct_io(true);
        self.disk.set_sector_size(512);
        let mut state = self.faults.state();
        (state.harm, state.needs_direct, state.plan) = (Harm::None, true, Vec::from_iter(strike));
        drop(state);
        self.faults.note(|| format!("offline, with {strike:?}"));
        let result = call(self.dir(self.shape.dir));
        let (done, landed) = (self.outcome(result)?, self.faults.state().plan.is_empty());
        ensure!(7, done.is_some() || self.harm() > Harm::None, "it failed with no fault");
        self.tally.add("crashes in offline operations", self.disk.is_down().into());
        self.model.closed = false;
        self.exit(None).map(|()| (done, landed))
    }

    /// Gives the result, and whether the last strike landed.
    fn persist<T>(
        &mut self,
        strikes: &[Strike],
        mut call: impl FnMut(Dir) -> pagewal::Result<T>,
    ) -> Checked<(T, bool)> {
        let mut landed = false;
        for &strike in strikes {
            let done;
            (done, landed) = self.attempt(Some(strike), &mut call)?;
            if let Some(value) = done {
                return Ok((value, landed));
            }
        }
        Ok((self.attempt(None, call)?.0.unwrap(), landed))
    }

    /// Opens a log that has a new history and ends at `end`, or else, if it `may_be_old`, is as it was.
    fn reopen_cut(&mut self, end: Lsn, may_be_old: bool) -> Checked {
        let opened = self.open_unchecked();
        ensure!(5, opened.is_ok(), "the log does not open: {}", opened.unwrap_err());
        let (wal, old) = (opened.unwrap(), self.model.history);
        if Some(wal.history()) == old {
            ensure!(2, may_be_old, "the log was cut at {end}, but has its old history");
        } else {
            let found = wal.recovery().end;
            ensure!(2, found == end, "the log was cut at {end}, but ends at {found}");
            self.model.cut(end);
            (self.archive, self.backup) = (None, None);
        }
        self.accept(&wal)?;
        self.exit(Some(wal.into()))
    }

    /// A batch boundary from `first` to `last`.
    fn pick_cut(&mut self, first: Lsn, last: Lsn) -> Lsn {
        let entry = self.model.pick(&mut self.rng, first);
        entry
            .map_or(last, |entry| if entry.starts_batch { entry.lsn } else { entry.batch_end })
            .min(last)
    }
}

pub fn truncate(world: &mut World<'_>, strikes: &[Strike]) -> Checked<bool> {
    let first = world.model.maybe_stored().map(|stored| stored.first()).max().unwrap();
    if first > world.model.durable {
        // A failed checkpoint leaves no position that is sure to be in the log.
        return Ok(false);
    }
    let end = world.pick_cut(first, world.model.durable);
    world.tally.add("truncations", 1);
    // Truncation is atomic, so it can also be given up half way.
    if let ([strike], true) = (strikes, world.rng.bool()) {
        let (done, landed) = world.attempt(Some(*strike), |dir| offline::truncate(dir, end))?;
        return world.reopen_cut(end, done.is_none()).map(|()| landed);
    }
    let ((), landed) = world.persist(strikes, |dir| offline::truncate(dir, end))?;
    world.cut_while_closed();
    world.reopen_cut(end, false).map(|()| landed)
}

/// The one operation here that opens the log. Only the first strike is made.
pub fn truncate_live(world: &mut World<'_>, strikes: &[Strike]) -> Checked<bool> {
    (world.shape.garbling, world.setup.intrusions) = (false, None);
    let Some(old) = world.open()? else { return world.exit(None).map(|()| false) };
    ["commit", "append_batch"].iter().try_for_each(|name| world.perform_named(&old, name))?;
    let (end, history) = (world.pick_boundary(&old, old.first_lsn()), old.history());
    let (head, waiting) = (old.end_lsn(), old.flush_async(old.end_lsn()));
    world.faults.note(|| format!("truncate {old:?} at {end}, with {:?}", strikes.first()));
    world.faults.state().needs_direct = world.setup.needs_direct(true);
    world.faults.state().plan.extend(strikes.first());
    let result = old.truncate(end);
    let landed = std::mem::take(&mut world.faults.state().plan).is_empty();
    let new = world.outcome(result)?.filter(|_| !world.disk.is_down());
    world.tally.add("live truncations", new.is_some().into());
    world.tally.add("crashes in offline operations", world.disk.is_down().into());
    let cut = |world: &mut World<'_>| {
        world.model.cut(end);
        world.model.records.split_off(&end);
        world.followed = world.followed.min(end);
        (world.archive, world.backup, world.model.doubtful) = (None, None, None);
    };
    if let Some(new) = new {
        ensure!(2, new.history() != history, "the log was cut at {end}, but has its old history");
        ensure!(2, new.recovery().end == end, "cut at {end}, it ends at {}", new.recovery().end);
        ensure!(6, waiting.wait().is_err() == (end < head), "a flush of {head} outlived a cut");
        cut(world);
        world.accept(&new)?;
        ["commit", "replay"].iter().try_for_each(|name| world.perform_named(&new, name))?;
        world.crash(Fault::PowerCut);
        return world.exit(Some(new.into())).map(|()| landed);
    }
    // It is whole either way, and its history tells which.
    drop((waiting, old));
    world.exit(None)?;
    let opened = world.open_unchecked();
    ensure!(5, opened.is_ok(), "the log does not open: {}", opened.unwrap_err());
    let wal = opened.unwrap();
    if wal.history() != history {
        ensure!(1, wal.recovery().end >= end, "cut at {end}, it ends at {}", wal.recovery().end);
        cut(world);
    }
    world.accept(&wal)?;
    world.perform_named(&wal, "replay")?;
    world.exit(Some(wal.into())).map(|()| landed)
}

pub fn repair(world: &mut World<'_>, strikes: &[Strike]) -> Checked<bool> {
    world.cut_while_closed();
    let Some((victim, at)) = world.pick_victim() else { return Ok(false) };
    // A bad header costs no record, but its file has to be replaced.
    let in_header = world.rng.u8(..3) == 0;
    // Damage before a checkpoint costs the slots their records, which the model does not follow.
    let block = Lsn::from(at - at % 4096);
    let is_past_checkpoint = world.model.maybe_stored().all(|stored| stored.checkpoint <= block);
    let (least, most) = if in_header {
        world.flip_header(at);
        (world.model.durable, None)
    } else if world.rng.bool() && is_past_checkpoint {
        let start = world.spoil(at)?;
        (start, Some(victim.lsn))
    } else {
        world.flip(at);
        (victim.lsn, Some(victim.lsn))
    };
    world.tally.add("repairs", 1);
    let plan = |dir| offline::repair(dir).map(|plan| (plan.damage().is_some(), plan.kept().end));
    let ((damaged, end), _) = world.persist(&[], plan)?;
    ensure!(
        5,
        damaged && most.is_none_or(|most| end <= most),
        "repair overlooks damage at {}",
        victim.lsn
    );
    // A padded log goes back to the end of a flush.
    let wasteful = world.model.next(end).is_some_and(|entry| entry.batch_end <= least);
    let padded = world.shape.padded != Some(false) && !in_header;
    ensure!(1, padded || !wasteful, "damage at {} costs all from {end}", victim.lsn);

    let (saved, landed) = world.persist(strikes, |dir| offline::repair(dir)?.apply())?;
    // A run that found nothing left to do has written nothing, and leaves syncing to the open.
    if let Some(saved) = saved {
        world.cut_while_closed();
        let kept = world.disk.read_file(saved.join("control")).is_ok_and(|file| !file.is_empty());
        ensure!(1, kept, "what a repair cut is not in {saved:?}");
        world.wipe(saved);
    }
    world.reopen_cut(end, false).map(|()| landed)
}

/// Restores the backup or the archive, and goes on with the result in place of the log.
pub fn restore(world: &mut World<'_>, strikes: &[Strike]) -> Checked<bool> {
    let copies = [(ARCHIVE, world.archive.clone()), (BACKUP, world.backup.clone())];
    let mut made: Vec<_> =
        copies.into_iter().filter_map(|(path, copy)| Some((path, copy?))).collect();
    made.retain(|(_, copy)| copy.reach > Some(copy.stored.first()));
    if made.is_empty() {
        return Ok(false);
    }
    let (path, copy) = made.swap_remove(world.rng.u8(..made.len() as u8).into());
    // A copy that was interrupted may show a file whose name is not durable, and was never said to be.
    world.calmly(|world| world.disk.sync_dir(path.as_ref())).unwrap();
    let last = world.check_copy(path, &copy)?.unwrap();
    let asked = world.rng.bool().then(|| world.pick_cut(copy.stored.first(), last));
    world.tally.add(if path == ARCHIVE { "archives restored" } else { "backups restored" }, 1);

    world.wipe(world.shape.dir);
    world.keychain.kept = (1..=world.keychain.current).collect();
    world.shape.dir = if world.shape.dir == "restored" { "log" } else { "restored" };
    world.faults.state().dir = world.shape.dir;
    let source = world.dir(path);
    let (end, landed) =
        world.persist(strikes, |dir| offline::restore(source.clone(), dir, asked))?;
    ensure!(2, end == asked.unwrap_or(last), "restoring to {asked:?} of {last} gave {end}");
    world.cut_while_closed();
    (world.model.stored, world.model.attempted) = (copy.stored, Vec::new());
    world.reopen_cut(end, false).map(|()| landed)
}
