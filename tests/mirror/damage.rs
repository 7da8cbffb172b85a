//! Rot in either half, or in both.

use pagewal::ErrorKind::*;
use pagewal::{Compression, DirectIo, offline};
use testkit::gate::block_on;

use super::*;

#[test]
fn every_way_of_reading_takes_a_bad_record_from_the_other_half_and_mends_it() {
    type Read = fn(&Wal, Lsn) -> Vec<u8>;
    let reads: [Read; 4] = [
        |wal, lsn| {
            entries(&mut wal.replay().unwrap()).into_iter().find(|it| it.lsn == lsn).unwrap().data
        },
        |wal, lsn| {
            block_on(wal.read_from(lsn).unwrap().next_async()).unwrap().unwrap().data().to_vec()
        },
        |wal, lsn| {
            let mut data = Vec::new();
            wal.read_at(lsn, &mut data).map(|_| data).unwrap()
        },
        |wal, lsn| {
            let mut data = Vec::new();
            wal.read_many(&[lsn], |_, record| data = record.to_vec()).map(|()| data).unwrap()
        },
    ];
    for (read, io) in reads.into_iter().zip([DirectIo::Auto, DirectIo::Never].into_iter().cycle()) {
        // In the header, and in the payload.
        for after in [3, 1000] {
            let (halves, lsns) = Halves::filled();
            halves.flip(0, lsns[7], after);
            let wal = halves.options().direct_io(io).open(&halves.dirs[0]).unwrap();
            assert!(read(&wal, lsns[7]) == halves.records[7]);
            assert_eq!(Vec::from_iter(wal.halves().iter().map(|it| it.mended_bytes)), [1, 0]);
            drop(wal);
            halves.assert_each_is_whole();
        }
    }
}

#[test]
fn a_record_within_a_frame_whose_header_is_bad_is_found() {
    let halves = Halves::new();
    let options = halves.options().compression(Compression::Lz4);
    let (wal, mut batch) = (options.open(&halves.dirs[0]).unwrap(), batch_of([[1; 500], [2; 500]]));
    wal.append_batch(&mut batch).and_then(|_| wal.commit(&payload(0, 9000))).unwrap();
    drop(wal);
    let (lsns, mut data) = (Vec::from_iter(batch.lsns()), Vec::new());
    halves.flip(0, lsns[0], 10);
    options.open(&halves.dirs[0]).unwrap().read_at(lsns[1], &mut data).unwrap();
    assert_eq!(data, [2; 500]);
}

#[test]
fn a_scrub_mends_each_half_from_the_other_even_within_one_record() {
    for is_live in [true, false] {
        let (halves, lsns) = Halves::filled();
        for (side, record, after) in
            [(0, 2, 9), (1, 3, 30), (0, 25, 100), (1, 25, 2000), (1, 30, 0)]
        {
            halves.flip(side, lsns[record], after);
        }
        flip_in(&halves.segment(1, lsns[0]), 20);
        let scrub = || match is_live {
            true => halves.open().scrub().unwrap(),
            false => offline::scrub(&halves.dirs[0], &halves.dirs[1]).unwrap(),
        };
        let scrubbed = scrub();
        assert_eq!((scrubbed.checked_bytes, scrubbed.mended_bytes), (50 * 3024, 5 + PAGE as u64));
        halves.assert_each_is_whole();
        assert_eq!(scrub().mended_bytes, 0);
    }
}

#[test]
fn damage_to_the_same_byte_of_both_is_reported_and_the_rest_is_mended() {
    let (halves, lsns) = Halves::filled();
    (0..2).for_each(|side| halves.flip(side, lsns[5], 100));
    halves.flip(1, lsns[6], 100);
    let wal = halves.open();
    assert_eq!(assert_fails(wal.scrub(), Damaged, &["both halves"]).lsn(), Some(lsns[5]));
    assert_fails(wal.read_at(lsns[5], &mut Vec::new()), Damaged, &[]);
    assert_eq!((states(&wal), wal.halves()[1].mended_bytes), (vec![HalfState::InService; 2], 1));
}

#[test]
fn rot_in_the_block_that_is_written_again_does_not_spread() {
    for side in 0..2 {
        let (mut halves, lsns) = Halves::filled();
        halves.flip(side, lsns[49], 3020);
        let wal = halves.open();
        halves.commit(&wal, 1);
        // The same for the block at which the log is cut.
        halves.flip(side, lsns[30], -1);
        let wal = wal.truncate(lsns[30]).unwrap();
        halves.records.truncate(30);
        halves.commit(&wal, 1);
        drop(wal);
        halves.assert_each_is_whole();
    }
}

#[test]
fn a_half_that_has_lost_any_file_but_its_rank_gets_it_back() {
    for side in 0..2 {
        for name in ["control", "0000000000000001.wal", "0000000000000003.wal"] {
            let (halves, _) = Halves::filled();
            fs::remove_file(halves.dirs[side].join(name)).unwrap();
            let wal = halves.open();
            assert_replays(&wal, &halves.records);
            await_both(&wal);
            drop(wal);
            halves.assert_each_is_whole();
        }
    }
    let (halves, _) = Halves::filled();
    fs::remove_file(halves.dirs[1].join("mirror")).unwrap();
    assert_fails(halves.options().open(&halves.dirs[0]), Damaged, &["`mirror`", "promote"]);
}

#[test]
fn a_damaged_survivor_does_not_overwrite_the_only_sound_copy() {
    let (halves, lsns) = Halves::filled();
    fs::remove_file(halves.dirs[1].join("control")).unwrap();
    halves.flip(0, lsns[5], 100);
    let before = Snapshot::of(&halves.dirs[1]);
    let wal = halves.open();
    assert_eq!(assert_fails(wal.scrub(), Damaged, &[]).lsn(), Some(lsns[5]));
    drop(wal);
    before.assert_unchanged(&halves.dirs[1]);
}

#[test]
fn a_backup_is_sound_though_the_half_that_it_reads_is_not() {
    let (halves, lsns) = Halves::filled();
    halves.flip(0, lsns[5], 100);
    let backup = halves.root.path().join("backup");
    halves.open().backup(&backup).unwrap();
    assert_replays(&small().open(backup).unwrap(), &halves.records);
}

#[test]
fn a_repair_cuts_no_half_until_the_other_is_named_or_given_up() {
    let (mut halves, lsns) = Halves::filled();
    let [a, b] = halves.dirs.clone();
    halves.flip(0, lsns[7], 100);
    let error = offline::repair(&a).unwrap().apply().unwrap_err();
    assert!(error.kind() == InvalidOptions && error.to_string().contains("promote"), "{error}");
    let copy = halves.root.path().join("copy");
    copy_dir(&a, &copy);
    assert_fails(
        offline::repair(&a).unwrap().with_sources([&copy]).unwrap().apply(),
        InvalidOptions,
        &["promote"],
    );
    offline::repair(&a).unwrap().with_sources([&b]).unwrap().apply().unwrap();
    halves.assert_each_is_whole();

    (0..2).for_each(|side| halves.flip(side, lsns[40], 100));
    offline::repair(&a).unwrap().with_sources([&b]).unwrap().apply().unwrap();
    halves.records.truncate(40);
    await_both(&halves.open());
    halves.assert_each_is_whole();

    halves.flip(0, lsns[30], 100);
    offline::promote(&a).unwrap();
    offline::repair(&a).unwrap().apply().unwrap();
    assert_replays(&small().open(&a).unwrap(), &halves.records[..30]);
}

#[test]
fn a_close_does_not_take_one_halfs_garbage_for_an_overwritten_log() {
    let mut halves = Halves::new();
    let wal = halves.open();
    halves.commit(&wal, 3);
    let last = wal.commit(&payload(0, 3 * PAGE)).unwrap().lsn;
    halves.records.push(payload(0, 3 * PAGE));
    (0..16).for_each(|after| halves.flip(0, last, after));
    wal.close().unwrap();
    drop(wal);
    halves.assert_each_is_whole();
}

#[cfg(unix)]
#[test]
fn a_scrub_restores_the_files_that_only_an_open_would_miss() {
    for (name, side) in [("mirror", 0), ("mirror", 1), ("control", 1)] {
        let (mut halves, _) = Halves::filled();
        let wal = halves.open();
        halves.commit(&wal, 3);
        fs::remove_file(halves.dirs[side].join(name)).unwrap();
        wal.scrub().unwrap();
        assert!(halves.dirs[side].join(name).exists(), "{name} is still missing");
        drop(wal);
        halves.assert_each_is_whole();
    }
}
