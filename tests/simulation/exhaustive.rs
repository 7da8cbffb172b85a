//! Crashes a short script at every I/O call, and each recovery from that at every call of its own.

use pagewal::Wal;
use pagewal::sim::Fault;

use crate::faults::Strike;
use crate::model::Checked;
use crate::offline::Offline;
use crate::setup::Shape;
use crate::tally::Tally;
use crate::world::World;

const CRASHES: [Fault; 2] = [Fault::PowerCut, Fault::Kill];

/// Names of operations. The seed gives their arguments and the options.
pub type Script = &'static [&'static str];

/// Makes every strike at every call, and then, up to `depth` strikes, every further one after it.
/// `play` tells whether the last strike landed.
pub fn explore(
    (seed, adjust): (u64, fn(&mut Shape)),
    (before, depth): (&[Strike], usize),
    tally: &mut Tally,
    play: &impl Fn(&mut World<'_>, &[Strike]) -> Checked<bool>,
) -> Checked {
    for fault in CRASHES {
        for call in 0.. {
            tally.trace.iter_mut().for_each(Vec::clear);
            let strikes = [before, &[Strike::at(call, fault)]].concat();
            let landed = play(&mut World::new(seed, adjust, tally), &strikes);
            if !landed.map_err(|message| format!("{message}\nafter {strikes:?}"))? {
                break;
            }
            if strikes.len() < depth {
                explore((seed, adjust), (&strikes, depth), tally, play)?;
            }
        }
    }
    Ok(())
}

fn perform(world: &mut World<'_>, wal: &Wal, script: Script) -> Checked {
    script.iter().try_for_each(|name| world.perform_named(wal, name))
}

/// Runs the script to a kill, and gives the strikes to the offline operation that follows.
pub fn play_offline(
    world: &mut World<'_>,
    script: Script,
    operation: Offline,
    strikes: &[Strike],
) -> Checked<bool> {
    let wal = world.open()?.expect("there is no fault yet");
    perform(world, &wal, script)?;
    world.crash(Fault::Kill);
    world.exit(Some(wal))?;
    let landed = operation(world, strikes)?;
    world.finish().map(|()| landed)
}

/// Gives the script the first strike, and the recovery the second. Tells whether the last landed.
pub fn play(world: &mut World<'_>, script: Script, strikes: &[Strike]) -> Checked<bool> {
    let mut landed = false;
    for (life, &strike) in strikes.iter().enumerate() {
        world.faults.state().plan.push(strike);
        let wal = world.open()?;
        if let (Some(wal), 0) = (&wal, life) {
            perform(world, wal, script)?;
            world.close(wal)?;
        }
        landed = world.faults.state().plan.is_empty();
        if !landed {
            world.crash(Fault::PowerCut);
        }
        world.exit(wal)?;
    }
    world.finish().map(|()| landed)
}
