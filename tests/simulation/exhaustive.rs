//! Crashes a short script at every I/O call, and each recovery from that at every call of its own.

use pagewal::sim::Fault;

use crate::faults::Strike;
use crate::model::Checked;
use crate::operations::ALL;
use crate::setup::Shape;
use crate::tally::Tally;
use crate::world::World;

const CRASHES: [Fault; 2] = [Fault::PowerCut, Fault::Kill];

/// Names of operations. The seed gives their arguments and the options.
pub type Script = &'static [&'static str];

pub fn explore(seed: u64, script: Script, adjust: fn(&mut Shape), tally: &mut Tally) -> Checked {
    let mut attempt = |strikes: &[Strike]| {
        if let Some(trace) = &mut tally.trace {
            trace.clear();
        }
        let landed = play(&mut World::new(seed, adjust, tally), script, strikes);
        landed.map_err(|message| format!("{message}\nafter {strikes:?}"))
    };
    for first in CRASHES {
        for call in 0.. {
            let first = Strike::at(call, first);
            if !attempt(&[first])? {
                break;
            }
            for second in CRASHES {
                let mut call = 0;
                while attempt(&[first, Strike::at(call, second)])? {
                    call += 1;
                }
            }
        }
    }
    Ok(())
}

/// Gives the script the first strike, and the recovery the second. Tells whether the last landed.
fn play(world: &mut World<'_>, script: Script, strikes: &[Strike]) -> Checked<bool> {
    let mut landed = false;
    for (life, &strike) in strikes.iter().enumerate() {
        world.faults.state().plan.push(strike);
        let wal = world.open()?;
        match &wal {
            Some(wal) if life == 0 => {
                for name in script {
                    let operation = ALL.iter().find(|operation| operation.name == *name);
                    if !world.disk.is_down() {
                        world.perform(wal, operation.expect("a known operation"))?;
                    }
                }
                world.close(wal)?;
            }
            _ => {}
        }
        landed = world.faults.state().plan.is_empty();
        if !landed {
            world.crash(Fault::PowerCut);
        }
        world.exit(wal)?;
    }
    world.finish().map(|()| landed)
}
