//! A change of format, a rotation and erasing, each crashed at every call.

use pagewal::sim::{Fault, SimDisk};
use pagewal::vfs::{Dir, Vfs};
use pagewal::{Options, offline};

use crate::exhaustive::{Script, play, play_offline};
use crate::faults::Strike;
use crate::features::Features;
use crate::model::Checked;
use crate::setup::KIB;
use crate::world::World;
use crate::{COPYING, crash_everywhere, packed, padded};

const SHORT: Script = &["append_batch", "checkpoint", "commit"];

/// One whole life with these features, up to a kill.
fn live(world: &mut World<'_>, features: Features) -> Checked {
    (world.setup.features, world.setup.intrusions) = (features, None);
    let wal = world.open()?.expect("there is no fault yet");
    SHORT.iter().try_for_each(|name| world.perform_named(&wal, name))?;
    world.crash(Fault::Kill);
    world.exit(Some(wal))
}

#[test]
fn the_change_to_format_2_and_a_rotation_survive_a_crash_at_every_call() {
    // The second strike hits the open that has to finish the change.
    for (before, depth) in [(Features::default(), 2), (Features::all(), 1)] {
        let change = |world: &mut World<'_>, strikes: &[Strike]| {
            world.shape.record = Some(300);
            live(world, before)?;
            world.setup.features = Features::all();
            play(world, SHORT, strikes)
        };
        crash_everywhere("lives of an encrypted log", packed, depth, change);
        crash_everywhere("lives of an encrypted log", padded, 1, change);
    }
}

#[test]
fn upkeep_without_a_key_can_be_crashed_at_every_call_and_run_again() {
    for operation in crate::offline::ALL {
        crash_everywhere("crashes in offline operations", packed, 1, |world, strikes| {
            live(world, Features::all())?;
            world.setup.features = Features::all();
            play_offline(world, COPYING, operation, strikes)
        });
    }
}

#[test]
fn what_is_erased_stays_so_after_a_crash_at_any_call_and_a_power_cut() {
    const SECRET: &[u8] = b"freed or dropped";
    for seed in 0.. {
        let (disk, call) = (SimDisk::new(seed), seed / 2);
        let options = Options::new().vfs(disk.clone()).segment_size(64 * KIB).buffer_size(64 << 10);
        let wal = options.open("log").unwrap();
        wal.commit(&SECRET.repeat(10_000)).unwrap();
        let freed = wal.switch_segment().unwrap();
        let kept = wal.commit(b"kept").unwrap();
        wal.commit(&SECRET.repeat(5000)).unwrap();
        drop(wal);
        offline::truncate(Dir::on(disk.clone(), "log"), kept.end).unwrap();

        let options = options.erase_freed(true);
        let erase = || options.open("log").and_then(|wal| wal.checkpoint(freed).and(wal.close()));
        disk.inject(call, [Fault::Kill, Fault::PowerCut][seed as usize % 2]);
        let was_struck = erase().is_err() || disk.is_down();
        if was_struck {
            disk.restart();
            erase().unwrap();
        }
        disk.power_cut();
        disk.restart();
        for name in disk.list("log".as_ref()).unwrap() {
            let file = disk.read_file(std::path::Path::new("log").join(&name)).unwrap();
            let is_erased = !file.windows(SECRET.len()).any(|bytes| bytes == SECRET);
            assert!(is_erased, "promise 2 broken: seed {seed} leaves erased records in {name:?}");
        }
        let verified = pagewal::inspect::verify(Dir::on(disk.clone(), "log")).unwrap();
        assert_eq!((verified.first, verified.end), (freed, kept.end), "promise 1 broken: {seed}");
        if !was_struck {
            return assert!(call > 20);
        }
    }
}
