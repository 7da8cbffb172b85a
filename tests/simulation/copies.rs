//! Archives, backups and inspections: each must hold a gap-free piece of the log, and a copy must
//! hold only what is durable there and keep it through any crash.

use std::path::Path;

use pagewal::inspect::{self, Inspection};
use pagewal::vfs::{Dir, Vfs};
use pagewal::{ErrorKind, Lsn, Wal};

use crate::faults::Harm;
use crate::model::{Checked, Stored, ensure};
use crate::world::World;

pub const ARCHIVE: &str = "copies/archive";
pub const BACKUP: &str = "copies/backup";
const ARCHIVER: &str = "archiver";

#[derive(Clone)]
pub struct Copy {
    /// The checkpoint and slots that a log restored from it has.
    pub stored: Stored,
    /// It has been said to hold every batch that ends by here.
    pub reach: Option<Lsn>,
}

impl World<'_> {
    pub fn dir(&self, path: &str) -> Dir {
        Dir::on(self.disk.clone(), path)
    }

    /// Removes the files in a directory, durably.
    pub fn wipe(&mut self, dir: impl AsRef<Path>) {
        let (disk, dir) = (self.disk.clone(), dir.as_ref());
        self.calmly(|_| {
            for name in disk.list(dir).unwrap_or_default() {
                // The simulated disk keeps its directories.
                let _ = disk.remove(&dir.join(name));
            }
            let _ = disk.sync_dir(dir);
        });
    }

    /// An inspection also reads what is not durable, which a failed sync can take from under it.
    fn inspected<T>(&mut self, result: pagewal::Result<T>) -> Checked<Option<T>> {
        let lsn = result.as_ref().err().and_then(|error| error.lsn());
        let lost = self.harm() == Harm::Fatal && lsn >= Some(self.model.durable);
        if lost { Ok(None) } else { self.outcome(result) }
    }

    /// Reads all that an inspection holds, and gives its end unless a fault got in the way.
    fn check_inspection(&mut self, inspection: &Inspection) -> Checked<Option<Lsn>> {
        ensure!(5, inspection.damage().is_none(), "{}", inspection.damage().unwrap());
        let opened = inspection.read_from(inspection.first_lsn());
        let Some(mut reader) = self.inspected(opened)? else { return Ok(None) };
        loop {
            let position = reader.position();
            match self.inspected(reader.next_record())? {
                Some(Some(record)) => drop(self.model.check_record(position, &record)?),
                Some(None) => {
                    let end = inspection.end_lsn();
                    let due = if self.may_end_in_padding() { self.model.durable } else { end };
                    return self.model.check_caught_up(position, due.min(end)).map(|()| Some(end));
                }
                None => return Ok(None),
            }
        }
    }

    /// Looks at the log itself from outside, whether it is live or has crashed.
    pub fn inspect(&mut self) -> Checked {
        let durable = self.model.durable;
        let opened = self.open_inspection(self.shape.dir);
        let Some(inspection) = self.outcome(opened)? else { return Ok(()) };
        if let Some(end) = self.check_inspection(&inspection)? {
            ensure!(1, end >= durable, "{durable} is durable, but an inspection ends at {end}");
            self.inspected(inspection.verify(|_, _| {}))?;
            self.tally.add("inspections", 1);
        }
        Ok(())
    }

    /// Gives where the copy ends, if there is one to read.
    pub fn check_copy(&mut self, path: &str, copy: &Copy) -> Checked<Option<Lsn>> {
        self.calmly(|world| {
            let inspection = match world.open_inspection(path) {
                Ok(inspection) => inspection,
                Err(error) => {
                    ensure!(1, copy.reach.is_none(), "{path} was made, but: {error}");
                    let unfinished = error.to_string().contains("did not finish");
                    ensure!(5, unfinished || error.kind() == ErrorKind::NotFound, "{error}");
                    return Ok(None);
                }
            };
            let (first, reach) = (inspection.first_lsn(), copy.reach.unwrap_or_default());
            ensure!(2, first == copy.stored.first(), "{path} starts at {first}");
            let end = world.check_inspection(&inspection)?;
            ensure!(1, end.is_some(), "{path} cannot be read");
            let missing = end.and_then(|end| world.model.next(end));
            ensure!(1, missing.is_none_or(|e| e.batch_end > reach), "{path} ends before {reach}");
            // Whatever a copy holds, the log may never lose.
            world.model.acknowledge(end.unwrap(), true);
            world
                .tally
                .add(if path == ARCHIVE { "archives checked" } else { "backups checked" }, 1);
            Ok(end)
        })
    }

    pub fn check_copies(&mut self) -> Checked {
        for (path, copy) in [(ARCHIVE, self.archive.clone()), (BACKUP, self.backup.clone())] {
            copy.map(|copy| self.check_copy(path, &copy)).transpose()?;
        }
        Ok(())
    }

    /// Lets go of every slot, and so of the archive.
    pub fn remove_slots(&mut self, wal: &Wal) -> Checked<bool> {
        self.archive = None;
        for slot in wal.slots() {
            let forget = |stored: &mut Stored| stored.remove_slot(&slot.name);
            if !self.stored(wal.remove_slot(&slot.name), Lsn::ZERO, forget)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Creates the slot, or advances it.
    pub fn set_slot(&mut self, wal: &Wal, name: &str, lsn: Lsn) -> Checked<bool> {
        let before = self.model.stored.slots.get(name).copied();
        let result = match before {
            Some(_) => wal.advance_slot(name, lsn),
            None => wal.create_slot(name, lsn),
        };
        let lsn = lsn.max(before.unwrap_or_default());
        self.stored(result, lsn, |stored| _ = stored.slots.insert(name.to_owned(), lsn))
    }
}

pub fn move_a_slot(world: &mut World<'_>, wal: &Wal) -> Checked {
    if world.rng.u8(..4) == 0 {
        return world.remove_slots(wal).map(drop);
    }
    let lsn = world.pick_boundary(wal, wal.first_lsn());
    world.set_slot(wal, "replica", lsn).map(drop)
}

pub fn inspect(world: &mut World<'_>, _: &Wal) -> Checked {
    world.inspect()
}

pub fn archive(world: &mut World<'_>, wal: &Wal) -> Checked {
    // A long archive is only slow to check.
    let most = 4 * world.shape.segment;
    let is_long = |copy: &Copy| {
        copy.reach.is_some_and(|reach| u64::from(reach) > u64::from(copy.stored.first()) + most)
    };
    if world.archive.as_ref().is_none_or(is_long) {
        if !world.remove_slots(wal)? {
            return Ok(());
        }
        let first = wal.first_lsn();
        if !world.set_slot(wal, ARCHIVER, first)? || world.disk.is_down() {
            return Ok(());
        }
        world.wipe(ARCHIVE);
        let stored = Stored { checkpoint: first, ..Stored::default() };
        world.archive = Some(Copy { stored, reach: None });
    }
    let listed = wal.finished_segments(world.model.stored.slots[ARCHIVER]);
    let Some(mut finished) = world.outcome(listed)? else { return Ok(()) };
    for _ in 0..3 {
        let position = world.model.stored.slots[ARCHIVER].max(world.model.durable);
        let segment = match finished.next_segment() {
            Ok(Some(segment)) => segment,
            Ok(None) => break,
            Err(error) => return world.excuse_read(wal, &error, position),
        };
        if world.outcome(segment.copy_to(ARCHIVE))?.is_none() {
            break;
        }
        let number = u64::from_str_radix(&segment.file_name()[..16], 16).unwrap();
        let reach = &mut world.archive.as_mut().unwrap().reach;
        *reach = Some(Lsn::from((number + 1) * world.shape.segment)).max(*reach);
        world.model.acknowledge(segment.resume_lsn(), true);
        world.tally.add("segments archived", 1);
        if !world.set_slot(wal, ARCHIVER, segment.resume_lsn())? {
            break;
        }
    }
    Ok(())
}

/// A backup that failed is run again over what it left.
pub fn backup(world: &mut World<'_>, wal: &Wal) -> Checked {
    let is_whole =
        |world: &mut World<'_>| world.calmly(|world| inspect::open(world.dir(BACKUP)).is_ok());
    if world.backup.is_none() || is_whole(world) {
        world.wipe(BACKUP);
    }
    let (stored, durable) = (world.model.stored.clone(), wal.durable_end());
    world.backup = Some(Copy { stored: stored.clone(), reach: None });
    if let Some(end) = world.outcome(wal.backup(BACKUP))? {
        ensure!(1, end >= durable, "{durable} was durable, but a backup ends at {end}");
        world.model.acknowledge(end, true);
        world.backup = Some(Copy { stored, reach: Some(end) });
    }
    Ok(())
}

pub fn switch_segment(world: &mut World<'_>, wal: &Wal) -> Checked {
    let end = wal.end_lsn();
    world.flushed(wal, wal.switch_segment().map(drop), end)
}
