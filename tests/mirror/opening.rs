//! Gaining a mirror, giving it up, and what an open makes of each pair of directories.

use std::fs;

use pagewal::ErrorKind::*;
use pagewal::{Health, Keys, inspect, offline};

use super::*;

#[test]
fn each_half_is_a_whole_log_of_format_2() {
    let (halves, _) = Halves::filled();
    halves.assert_each_is_whole();
    for dir in &halves.dirs {
        let half = inspect::open(dir).unwrap();
        assert_eq!((half.format_version(), half.features()), (2, vec!["mirror"]));
        let seen = half.halves().unwrap();
        assert_eq!(seen[0].dir, *dir);
        assert!(
            seen.iter().all(|it| it.state == HalfState::InService && halves.dirs.contains(&it.dir))
        );
    }
    // In either order.
    let wal = small().mirror(&halves.dirs[0]).open(&halves.dirs[1]).unwrap();
    assert_replays(&wal, &halves.records);
    assert!(matches!(wal.health(), Health::Healthy) && wal.recovery().clean);
}

#[test]
fn a_log_gains_a_mirror_and_gives_it_up() {
    let mut halves = Halves::new();
    let plain = small().open(&halves.dirs[0]).unwrap();
    halves.commit(&plain, 50);
    assert!(plain.halves().is_empty());
    assert_fails(plain.scrub(), InvalidOptions, &["no mirror"]);
    let history = plain.history();
    drop(plain);

    let wal = halves.open();
    assert_eq!((states(&wal), wal.history()), (vec![HalfState::InService; 2], history));
    assert_fails(wal.promote(), InvalidOptions, &["both halves are in service"]);
    drop(wal);
    halves.assert_each_is_whole();

    for dir in &halves.dirs {
        let before = Snapshot::of(dir);
        assert_fails(small().open(dir), InvalidOptions, &["half of a mirror", "promote"]);
        before.assert_unchanged(dir);
    }
    let wal = small().promote(true).open(&halves.dirs[1]).unwrap();
    assert_replays(&wal, &halves.records);
    assert_ne!(wal.history(), history);
    drop(wal);
    assert_eq!(inspect::open(&halves.dirs[1]).unwrap().format_version(), 1);
    assert_replays(&small().open(&halves.dirs[1]).unwrap(), &halves.records);
}

#[test]
fn a_half_that_is_missing_or_empty_is_replaced_only_after_a_promotion() {
    for (lost, is_empty) in [(0, false), (0, true), (1, false), (1, true)] {
        let (mut halves, _) = Halves::filled();
        let (gone, rest) = (halves.dirs[lost].clone(), halves.dirs[1 - lost].clone());
        fs::remove_dir_all(&gone).unwrap();
        is_empty.then(|| fs::create_dir(&gone).unwrap());
        let (before, history) = (Snapshot::of(&rest), inspect::open(&rest).unwrap().history());
        let refusal = assert_fails(halves.options().open(&halves.dirs[0]), NotFound, &["promote"]);
        assert_eq!(refusal.path(), Some(&*gone));
        before.assert_unchanged(&rest);
        assert_eq!(fs::read_dir(&gone).ok().map(Iterator::count), is_empty.then_some(0));

        // Twice does no more than once.
        offline::promote(&rest).unwrap();
        let promoted = inspect::open(&rest).unwrap().history();
        offline::promote(&rest).unwrap();
        let wal = halves.open();
        assert!(wal.history() == promoted && promoted != history);
        assert_eq!(states(&wal), [HalfState::InService; 2]);
        halves.commit(&wal, 1);
        drop(wal);
        halves.assert_each_is_whole();
    }
}

#[test]
fn two_halves_that_each_went_on_alone_are_refused_with_both_ends() {
    let (halves, _) = Halves::filled();
    let ends = [1, 2].map(|len| {
        let wal = small().promote(true).open(&halves.dirs[len - 1]).unwrap();
        wal.commit(&vec![0; len]).unwrap().end.to_string()
    });
    let before = halves.dirs.each_ref().map(Snapshot::of);
    for options in [halves.options(), halves.options().promote(true)] {
        assert_fails(
            options.open(&halves.dirs[0]),
            Damaged,
            &["each gone on alone", &ends[0], &ends[1]],
        );
    }
    before.iter().zip(&halves.dirs).for_each(|(before, dir)| before.assert_unchanged(dir));
}

#[test]
fn a_partner_that_comes_back_after_a_promotion_is_neither_read_nor_overwritten() {
    let (mut halves, _) = Halves::filled();
    let wal = small().promote(true).open(&halves.dirs[1]).unwrap();
    halves.commit(&wal, 30);
    drop(wal);
    let (before, wal) = (Snapshot::of(&halves.dirs[0]), halves.open());
    assert_replays(&wal, &halves.records);
    assert_fails(wal.scrub(), AlreadyExists, &["given up"]);
    drop(wal);
    before.assert_unchanged(&halves.dirs[0]);
    fs::remove_dir_all(&halves.dirs[0]).unwrap();
    drop(halves.open());
    halves.assert_each_is_whole();
}

#[test]
fn a_half_that_is_rolled_back_is_caught_up() {
    for side in 0..2 {
        let (mut halves, _) = Halves::filled();
        let snapshot = halves.root.path().join("snapshot");
        copy_dir(&halves.dirs[side], &snapshot);
        halves.commit(&halves.open(), 30);
        fs::remove_dir_all(&halves.dirs[side]).unwrap();
        fs::rename(&snapshot, &halves.dirs[side]).unwrap();
        let wal = halves.open();
        assert_replays(&wal, &halves.records);
        await_both(&wal);
        drop(wal);
        halves.assert_each_is_whole();
    }
}

#[test]
fn a_directory_that_holds_anything_else_is_left_alone() {
    let ((ours, _), (theirs, _)) = (Halves::filled(), Halves::filled());
    let [plain, other, empty] = ["plain", "other", "empty"].map(|name| ours.root.path().join(name));
    [&plain, &other].iter().for_each(|dir| drop(small().open(dir).unwrap()));
    for (dir, mirror, kind, words) in [
        (&plain, &other, AlreadyExists, "no half"),
        (&plain, &ours.dirs[1], AlreadyExists, "no half"),
        (&ours.dirs[0], &plain, AlreadyExists, "no half"),
        (&empty, &plain, AlreadyExists, "swap"),
        (&ours.dirs[0], &theirs.dirs[1], Damaged, "different mirrors"),
        (&plain, &plain, InvalidOptions, "own directory"),
    ] {
        let before = Snapshot::of(mirror);
        assert_fails(small().mirror(mirror).open(dir), kind, &[words]);
        before.assert_unchanged(mirror);
    }
    assert_fails(small().mirror("").open(&plain), InvalidOptions, &["empty"]);
    assert_fails(small().mirror_timeout(Duration::ZERO).open(&plain), InvalidOptions, &["1 ms"]);
    assert_fails(small().create(false).mirror(empty.join("b")).open(&empty), NotFound, &["no log"]);
    assert_fails(offline::promote(&plain), InvalidOptions, &["no half"]);
    assert_fails(offline::scrub(&plain, &empty), InvalidOptions, &["no mirror"]);
    assert!(!empty.exists());
    assert_eq!(inspect::open(&plain).unwrap().format_version(), 1);
}

#[test]
fn both_halves_are_locked() {
    let halves = Halves::new();
    let wal = halves.open();
    assert_fails(halves.options().promote(true).open(&halves.dirs[0]), Locked, &[]);
    for dir in &halves.dirs {
        assert_fails(offline::promote(dir), Locked, &[]);
    }
    wal.close().unwrap();
    halves.open();
}

#[test]
fn a_truncation_reaches_both_halves_whether_it_is_live_or_made_on_one() {
    let (mut halves, lsns) = Halves::filled();
    let wal = halves.open().truncate(lsns[40]).unwrap();
    halves.records.truncate(40);
    halves.commit(&wal, 1);
    assert_eq!(states(&wal), [HalfState::InService; 2]);
    drop(wal);
    halves.assert_each_is_whole();

    offline::truncate(&halves.dirs[1], lsns[10]).unwrap();
    halves.records.truncate(10);
    await_both(&halves.open());
    halves.assert_each_is_whole();
}

#[test]
fn backups_archives_and_restores_have_no_mirror() {
    let mut halves = Halves::new();
    let wal = halves.open();
    halves.commit(&wal, 30);
    let copies =
        ["live", "of a half", "archive", "restored", "again"].map(|it| halves.root.path().join(it));
    wal.switch_segment().unwrap();
    wal.backup(&copies[0]).unwrap();
    let mut finished = wal.finished_segments(wal.first_lsn()).unwrap();
    while let Some(segment) = finished.next_segment().unwrap() {
        segment.copy_to(&copies[2]).unwrap();
    }
    drop((finished, wal));
    inspect::open(&halves.dirs[1]).unwrap().backup(&copies[1]).unwrap();
    offline::restore(&copies[2], &copies[3], None).unwrap();
    (0..2).for_each(|_| _ = offline::restore(&halves.dirs[0], &copies[4], None).unwrap());
    for copy in &copies {
        assert_eq!(inspect::open(copy).unwrap().format_version(), 1, "{copy:?}");
    }
    assert_replays(&small().open(&copies[0]).unwrap(), &halves.records);
}

#[test]
fn encrypted_streams_are_mirrored_and_scrubbed_without_the_key() {
    let halves = Halves::new();
    let options = halves.options().encryption(Keys::new(1, [7; 32]));
    let streams = options.open_streams(&halves.dirs[0]).unwrap();
    let mut change = pagewal::streams::Change::new();
    change.put(7, b"vote", &[2; 9000]);
    let lsn = streams.commit(&mut change).unwrap().lsn;
    assert_eq!((streams.halves().len(), streams.scrub().unwrap().mended_bytes), (2, 0));
    drop(streams);
    halves.flip(1, lsn, 500);
    assert_eq!(offline::scrub(&halves.dirs[0], &halves.dirs[1]).unwrap().mended_bytes, 1);
    fs::remove_dir_all(&halves.dirs[0]).unwrap();
    let streams = options.promote(true).open_streams(&halves.dirs[0]).unwrap();
    assert_eq!(streams.get(7, b"vote").unwrap().unwrap(), [2; 9000]);
}

#[cfg(unix)]
#[test]
fn a_new_half_gets_the_permissions_of_the_other() {
    use std::os::unix::fs::PermissionsExt;
    let halves = Halves::new();
    drop(small().file_mode(0o600).open(&halves.dirs[0]).unwrap());
    drop(halves.open());
    for entry in halves.dirs.iter().flat_map(|dir| fs::read_dir(dir).unwrap()).map(Result::unwrap) {
        assert_eq!(entry.metadata().unwrap().permissions().mode() & 0o777, 0o600, "{entry:?}");
    }
}
