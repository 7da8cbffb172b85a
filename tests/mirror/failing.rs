//! A half that fails, hangs, fills or is taken away under a running log.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use pagewal::ErrorKind::*;
use pagewal::sim::SimDisk;
use pagewal::{Health, inspect, offline};
use testkit::gate::Gate;
use testkit::tap::{Call, Tap};

use super::*;

/// Options under which `act` sees each call to one of the halves, while that half's flag is set.
fn troubled(
    halves: &Halves,
    act: impl Fn(Call<'_>) -> io::Result<()> + Send + Sync + 'static,
) -> (Options, Arc<[AtomicBool; 2]>) {
    let (dirs, flags) = (halves.dirs.clone(), Arc::<[AtomicBool; 2]>::default());
    let own = flags.clone();
    let tap = Tap::new(move |path, call| {
        let side = dirs.iter().position(|dir| path.starts_with(dir));
        if side.is_some_and(|side| own[side].load(SeqCst)) { act(call) } else { Ok(()) }
    });
    (halves.options().vfs(tap), flags)
}

fn dead(_: Call<'_>) -> io::Result<()> {
    Err(io::Error::other("the drive is gone"))
}

#[test]
fn the_log_goes_on_without_a_dead_half_and_catches_it_up() {
    for side in 0..2 {
        let mut halves = Halves::new();
        let (options, is_dead) = troubled(&halves, dead);
        let wal = options.open(&halves.dirs[0]).unwrap();
        halves.commit(&wal, 30);
        is_dead[side].store(true, SeqCst);
        halves.commit(&wal, 60);
        assert_replays(&wal, &halves.records);
        let Health::Degraded(cause) = wal.health() else { panic!("{}", wal.health()) };
        assert!(cause.to_string().contains("the drive is gone"), "{cause}");
        assert!(cause.path().unwrap().starts_with(&halves.dirs[side]));
        // From outside, each half tells which is the stale one.
        for dir in &halves.dirs {
            for half in inspect::open(dir).unwrap().halves().unwrap() {
                assert_eq!(half.state == HalfState::InService, half.dir != halves.dirs[side]);
            }
        }

        // It needs no promotion to open, and the stale half does not open in its place.
        wal.close().unwrap();
        is_dead[side].store(false, SeqCst);
        is_dead[1 - side].store(true, SeqCst);
        assert_fails(options.open(&halves.dirs[0]), Io, &["promote"]);
        is_dead.iter().for_each(|flag| _ = flag.fetch_not(SeqCst));
        let wal = options.open(&halves.dirs[0]).unwrap();
        halves.commit(&wal, 1);
        is_dead[side].store(false, SeqCst);
        await_both(&wal);
        assert!(matches!(wal.health(), Health::Healthy));
        drop(wal);
        halves.assert_each_is_whole();
    }
}

#[test]
fn the_log_stops_once_no_half_is_left() {
    let mut halves = Halves::new();
    let (options, is_dead) = troubled(&halves, dead);
    let wal = options.open(&halves.dirs[0]).unwrap();
    is_dead[0].store(true, SeqCst);
    halves.commit(&wal, 1);
    is_dead[1].store(true, SeqCst);
    assert_fails(wal.commit(b"lost"), Poisoned, &["the drive is gone"]);
    drop(wal);
    assert_replays(&halves.open(), &halves.records);
}

#[test]
fn a_half_that_hangs_holds_up_neither_commits_nor_the_close_and_stays_locked() {
    for side in 0..2 {
        let (mut halves, gate) = (Halves::new(), Arc::<Gate>::default());
        let own = gate.clone();
        let (options, hangs) = troubled(&halves, move |_| {
            own.pass();
            Ok(())
        });
        let options = options.mirror_timeout(Duration::from_secs(2));
        let wal = options.open(&halves.dirs[0]).unwrap();
        await_both(&wal);
        let shut = gate.shut();
        hangs[side].store(true, SeqCst);
        // Many times round the ring.
        halves.commit(&wal, 100);
        assert_replays(&wal, &halves.records);
        assert!(wal.halves()[side].cause.as_ref().unwrap().to_string().contains("lagged"));
        wal.close().unwrap();
        assert_fails(offline::promote(&halves.dirs[side]), Locked, &[]);

        let wal = options.open(&halves.dirs[0]).unwrap();
        halves.commit(&wal, 1);
        drop(shut);
        await_both(&wal);
        drop(wal);
        halves.assert_each_is_whole();
    }
}

#[test]
fn a_half_that_hangs_while_it_is_mended_holds_up_no_reader_truncation_or_reuse() {
    let ((mut halves, lsns), gate) = (Halves::filled(), Arc::<Gate>::default());
    halves.flip(0, lsns[7], 100);
    let own = gate.clone();
    let (options, hangs) = troubled(&halves, move |call| {
        matches!(call, Call::Write { .. }).then(|| own.pass());
        Ok(())
    });
    let options = options.mirror_timeout(Duration::from_secs(2)).max_size(8 * SEGMENT as u64);
    let wal = options.open(&halves.dirs[0]).unwrap();
    await_both(&wal);
    let shut = gate.shut();
    hangs[0].store(true, SeqCst);
    assert_replays(&wal, &halves.records);
    assert_eq!(states(&wal), [HalfState::OutOfService, HalfState::InService]);
    for _ in 0..20 {
        halves.commit(&wal, 20);
        wal.checkpoint(wal.end_lsn()).unwrap();
    }
    let wal = wal.truncate(wal.end_lsn()).unwrap();
    drop(shut);
    await_both(&wal);
}

#[cfg(unix)]
#[test]
fn a_disk_that_hangs_while_it_is_caught_up_is_replaced() {
    for is_asked in [true, false] {
        let (mut halves, gate) = (Halves::new(), Arc::<Gate>::default());
        let (own, hangs_once) = (gate.clone(), Arc::new(AtomicBool::new(false)));
        let (dir, hangs) = (halves.dirs[1].clone(), hangs_once.clone());
        drop(halves.open());
        fs::remove_file(halves.dirs[1].join("control")).unwrap();
        let tap = Tap::new(move |path, call| {
            let is_due = path.starts_with(&dir) && path.extension().is_some_and(|it| it == "wal");
            if is_due && matches!(call, Call::Write { .. }) && hangs.swap(false, SeqCst) {
                own.pass();
            }
            Ok(())
        });
        let shut = gate.shut();
        hangs_once.store(true, SeqCst);
        let options = halves.options().vfs(tap).mirror_timeout(Duration::from_secs(2));
        let wal = options.open(&halves.dirs[0]).unwrap();
        gate.await_arrival();
        halves.commit(&wal, 30);
        fs::rename(&halves.dirs[1], halves.root.path().join("old")).unwrap();
        match is_asked {
            true => assert!(offline::ask_to_promote(&halves.dirs[0], || true).unwrap()),
            false => wal.promote().unwrap(),
        }
        await_both(&wal);
        drop(shut);
        halves.commit(&wal, 30);
        drop(wal);
        halves.assert_each_is_whole();
    }
}

#[test]
fn a_full_half_refuses_appends_and_stays_in_service() {
    let halves = Halves::new();
    let (options, is_full) = troubled(&halves, |call| match call {
        Call::Allocate => Err(io::ErrorKind::StorageFull.into()),
        _ => Ok(()),
    });
    let wal = options.open(&halves.dirs[0]).unwrap();
    is_full[1].store(true, SeqCst);
    let refusal = (0..1000).find_map(|_| wal.commit(&[1; 3000]).err()).unwrap();
    assert_eq!((refusal.kind(), states(&wal)), (Full, vec![HalfState::InService; 2]));
    wal.checkpoint(wal.end_lsn()).unwrap();
    wal.commit(&[2; 3000]).unwrap();
}

#[cfg(unix)]
#[test]
fn a_disk_is_replaced_under_a_running_log() {
    type Loss = fn(&Path);
    let losses: [Loss; 2] = [
        // The log may be making a file there.
        |dir| eventually("it is deleted", || fs::remove_dir_all(dir).is_ok()),
        |dir| fs::rename(dir, dir.with_extension("old")).unwrap(),
    ];
    for (side, lose) in losses.into_iter().enumerate() {
        let mut halves = Halves::new();
        let wal = halves.open();
        halves.commit(&wal, 30);
        let (history, dir) = (wal.history(), halves.dirs[side].clone());
        lose(&dir);
        fs::create_dir(&dir).unwrap();
        eventually("the half is asked for", || {
            halves.commit(&wal, 1);
            wal.halves()[side].cause.as_ref().is_some_and(|it| it.to_string().contains("promoted"))
        });
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
        match side {
            0 => wal.promote().unwrap(),
            _ => assert!(offline::ask_to_promote(&halves.dirs[0], || true).unwrap()),
        }
        eventually("it is in service", || {
            halves.commit(&wal, 1);
            states(&wal) == [HalfState::InService; 2]
        });
        assert_eq!(wal.history(), history);
        drop(wal);
        halves.assert_each_is_whole();
    }
}

#[cfg(unix)]
#[test]
fn a_half_whose_files_are_taken_is_taken_out_of_service() {
    type Meddling = fn(&Path);
    let meddlings: [Meddling; 3] = [
        |file| fs::remove_file(file).unwrap(),
        |file| fs::File::options().write(true).open(file).unwrap().set_len(9000).unwrap(),
        |file| {
            fs::copy(file, file.with_extension("x"))
                .and_then(|_| fs::rename(file.with_extension("x"), file))
                .unwrap()
        },
    ];
    for (meddle, side) in meddlings.into_iter().flat_map(|it| [(it, 0), (it, 1)]) {
        let mut halves = Halves::new();
        let wal = halves.open();
        let lsns = halves.commit(&wal, 30);
        meddle(&halves.segment(side, lsns[29]));
        wal.checkpoint(wal.first_lsn()).unwrap();
        halves.commit(&wal, 1);
        await_both(&wal);
        halves.commit(&wal, 1);
        drop(wal);
        halves.assert_each_is_whole();
    }
}

fn simulated(seed: u64) -> (SimDisk, Wal) {
    let disk = SimDisk::new(seed);
    let wal =
        Options::new().vfs(disk.clone()).segment_size(64 << 10).mirror("b").open("a").unwrap();
    (disk, wal)
}

/// On the simulated clock.
fn time_of(disk: &SimDisk, work: impl FnOnce()) -> Duration {
    let began = disk.time();
    work();
    disk.time().duration_since(began).unwrap()
}

#[test]
fn a_stall_costs_one_timeout_and_two_slow_halves_are_both_kept() {
    for (seed, half) in (0..20).zip(["a", "b"].into_iter().cycle()) {
        let (disk, wal) = simulated(seed);
        let commit = || time_of(&disk, || _ = wal.commit(&[1; 3000]).unwrap());
        ["a", "b"].iter().for_each(|dir| disk.stall(dir, Duration::from_secs(10)));
        assert!(commit() >= Duration::from_secs(10));
        assert_eq!(states(&wal), [HalfState::InService; 2]);

        disk.stall(half, Duration::from_secs(10));
        let times = Vec::from_iter((0..200).map(|_| commit().as_millis()));
        assert!(
            (100..110).contains(&times[0]) && times[1..].iter().all(|&it| it < 10),
            "{times:?}"
        );
        disk.advance(Duration::from_secs(12));
        assert_eq!(states(&wal), [HalfState::InService; 2], "seed {seed}");
    }
}

#[test]
fn a_half_that_flaps_is_tried_less_and_less_often() {
    let (disk, wal) = simulated(0);
    let returns = Vec::from_iter((0..8).map(|_| {
        disk.stall("b", Duration::from_millis(101));
        wal.commit(b"record").unwrap();
        time_of(&disk, || {
            while states(&wal) != [HalfState::InService; 2] {
                disk.advance(Duration::from_millis(10));
            }
        })
    }));
    assert!(returns.is_sorted() && returns[7] > 64 * returns[0], "{returns:?}");
}

#[test]
fn a_block_that_one_half_cannot_read_is_read_from_the_other_and_written_again() {
    let (disk, wal) = simulated(0);
    let record = payload(0, 20_000);
    let lsn = wal.commit(&record).unwrap().lsn;
    disk.make_unreadable("a/0000000000000001.wal", 16_384).unwrap();
    assert_replays(&wal, &[record]);
    disk.advance(Duration::from_millis(1));
    assert_eq!((wal.halves()[0].mended_bytes, wal.first_lsn()), (4096, lsn));
    inspect::verify(pagewal::vfs::Dir::on(disk, "a")).unwrap();
}

#[test]
fn a_mirror_at_rest_makes_no_call() {
    let (disk, wal) = simulated(0);
    wal.commit(b"record").unwrap();
    disk.advance(Duration::from_secs(60));
    let calls = disk.calls();
    disk.advance(Duration::from_secs(3600));
    assert_eq!(disk.calls(), calls);
}
