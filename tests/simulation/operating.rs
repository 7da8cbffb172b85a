//! The calls that keep a log running for years: space, limits, health, seeking and the async forms.

use std::path::Path;
use std::task::Poll;
use std::time::Duration;

use pagewal::vfs::Vfs;
use pagewal::{ErrorKind, Health, Lsn, Wal, offline};

use crate::faults::Harm;
use crate::futures::block_on;
use crate::intruder::poll_once;
use crate::model::{Checked, Stored, ensure};
use crate::operations::commit_by;
use crate::world::World;

const LIMITED: &str = "limited";

pub fn commit_async(world: &mut World<'_>, wal: &Wal) -> Checked {
    let disk = world.disk.clone();
    commit_by(world, wal, |data| block_on(&disk, wal.commit_async(data)))
}

pub fn write_out_async(world: &mut World<'_>, wal: &Wal) -> Checked {
    let (lsn, end) = world.pick_target(wal);
    if world.outcome(block_on(&world.disk, wal.write_out_async(lsn)))?.is_some() {
        world.model.acknowledge(end, false);
    }
    Ok(())
}

pub fn checkpoint_async(world: &mut World<'_>, wal: &Wal) -> Checked {
    let lsn = world.pick_boundary(wal, world.model.stored.checkpoint);
    let result = block_on(&world.disk, wal.checkpoint_with_async(lsn, b"note"));
    world.stored(result, lsn, |stored| stored.set_checkpoint(lsn, b"note")).map(drop)
}

/// Replays, giving up on some calls half way.
pub fn read_async(world: &mut World<'_>, wal: &Wal) -> Checked {
    let (end, mut reader) = (wal.durable_end(), wal.replay().unwrap());
    for _ in 0..30 {
        let position = reader.position();
        let is_cancelled = world.rng.u8(..4) == 0;
        let next = match is_cancelled {
            true => poll_once(reader.next_async()),
            false => block_on(&world.disk, reader.next_async()).into(),
        };
        world.catch_up()?;
        match next {
            Poll::Pending => {}
            Poll::Ready(Ok(Some(record))) => _ = world.model.check_record(position, &record)?,
            Poll::Ready(Ok(None)) => return world.model.check_caught_up(position, end),
            Poll::Ready(Err(error)) => return world.excuse_read(wal, &error, reader.position()),
        }
    }
    Ok(())
}

pub fn seek(world: &mut World<'_>, wal: &Wal) -> Checked {
    let lsn = Lsn::from(world.rng.u64(u64::from(wal.first_lsn())..=wal.end_lsn().into()));
    let found = wal.boundary_at_or_after(lsn);
    world.catch_up()?;
    let found = match found {
        Ok(found) => found,
        Err(error) => return world.excuse_read(wal, &error, lsn),
    };
    let passes =
        world.model.records.range(lsn..found.max(lsn)).any(|(_, entry)| entry.starts_batch);
    ensure!(2, lsn <= found && !passes, "seeking from {lsn} gave {found}");
    world.model.check_boundary("where seeking led", found)
}

/// With a limit of zero a slot is lost as soon as the checkpoint passes it, and at no other time.
pub fn limit_a_slot(world: &mut World<'_>, wal: &Wal) -> Checked {
    if world.model.stored.lost.contains(LIMITED) {
        let error = wal.advance_slot(LIMITED, wal.end_lsn()).unwrap_err();
        world.tally.add("slots lost", 1);
        return if error.kind() == ErrorKind::Trimmed { Ok(()) } else { world.excuse(&error) };
    }
    let lsn = world.pick_boundary(wal, wal.first_lsn());
    if world.set_slot(wal, LIMITED, lsn)? && !world.model.stored.lost.contains(LIMITED) {
        let limit = |stored: &mut Stored| _ = stored.limited.insert(LIMITED.to_owned());
        world.stored(wal.limit_slot(LIMITED, Some(0)), Lsn::ZERO, limit)?;
    }
    Ok(())
}

pub fn ask_to_remove_a_slot(world: &mut World<'_>, wal: &Wal) -> Checked {
    let Some(slot) = wal.slots().into_iter().find(|slot| slot.name != "archiver") else {
        return Ok(());
    };
    if world.harm() == Harm::Fatal && !world.model.attempted.is_empty() {
        // The control file may lack a slot that the stopped writer still has.
        return Ok(());
    }
    let (dir, mut looks) = (world.dir(world.shape.dir), 0..100);
    let answer = offline::ask_to_remove_slot(dir, &slot.name, || looks.next().is_some());
    let answer = world.outcome(answer)?;
    ensure!(7, answer == Some(true) || world.harm() > Harm::None, "the writer did not answer");
    if answer != Some(true) {
        // A request that could not be withdrawn is still answered.
        world.disk.advance(Duration::from_secs(2));
    }
    let mut stored = world.model.stored.clone();
    stored.remove_slot(&slot.name);
    if wal.slots().contains(&slot) {
        world.model.attempted.push(stored);
    } else {
        world.model.stored = stored;
        world.tally.add("slots removed on request", 1);
    }
    Ok(())
}

impl World<'_> {
    /// A request that a fault kept an open from deleting would be answered, at a time that the model lacks.
    pub fn withdraw_requests(&mut self) {
        if self.harm() > Harm::None {
            self.calmly(|world| {
                let dir = Path::new(world.shape.dir);
                let mut names = world.disk.list(dir).unwrap();
                names.retain(|name| name.to_string_lossy().starts_with("remove-slot-"));
                names.iter().for_each(|name| world.disk.remove(&dir.join(name)).unwrap());
            });
        }
    }
}

pub fn go_quiet(world: &mut World<'_>, wal: &Wal) -> Checked {
    // An append that asks for room and is then given up is use too.
    let activity = || (wal.end_lsn(), world.faults.state().intruder.as_ref().map(|it| it.turns));
    let (before, done) = (wal.usage(), activity());
    world.disk.advance(Duration::from_secs(33));
    let after = wal.usage();
    let is_quiet = world.harm() == Harm::None && activity() == done;
    ensure!(
        7,
        !is_quiet || after.spare_bytes <= 2 * world.shape.file_size(),
        "a quiet log has {after:?}"
    );
    world
        .tally
        .add("times that space was given back", (after.disk_bytes < before.disk_bytes).into());
    Ok(())
}

pub fn look(world: &mut World<'_>, wal: &Wal) -> Checked {
    let (health, harm) = (wal.health(), world.harm());
    let is_true = match health {
        Health::Healthy => harm < Harm::Fatal,
        Health::Degraded(_) => {
            harm < Harm::Fatal && (harm > Harm::None || world.setup.is_limited())
        }
        Health::Failed(_) => harm >= Harm::Error,
        _ => false,
    };
    ensure!(6, is_true, "after {harm:?} the log is {health}");
    let due = wal.wait_checkpoint_due(wal.usage().to_replay_bytes, Duration::ZERO);
    ensure!(7, world.outcome(due)? != Some(false), "no checkpoint is called for");
    Ok(())
}
