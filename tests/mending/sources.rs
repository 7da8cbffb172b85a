//! What a repair takes from sources, and what its plan says.

use pagewal::streams::Change;
use pagewal::{ErrorKind, Lsn, inspect, offline};
use testkit::fixtures::segment_path;
use testkit::keys::keys;
use testkit::support::*;

use crate::rig::*;

#[test]
fn one_flipped_bit_costs_one_record_from_the_archive_and_archiving_goes_on() {
    let rig = Rig::new(1);
    let wal = rig.open(LOG);
    let records = commit(&wal, 0..40, 5000);
    rig.archive(&wal, ARCHIVE);
    drop(wal);
    let (before, bad) = (rig.files(LOG), &records[3]);
    rig.flip(LOG, shifted(bad.lsn, 100));
    let damaged = rig.files(LOG);
    assert_eq!(rig.repair(&[]).unwrap().kept().end, bad.lsn);

    let repair = offline::repair(rig.dir(LOG)).unwrap().with_sources([rig.dir(ARCHIVE)]).unwrap();
    assert_eq!(repair.damage().unwrap().lsn(), Some(bad.lsn));
    assert_eq!(taken(repair.taken()), [(bad.lsn..bad.end, ARCHIVE.to_owned())]);
    assert!(repair.keeps_history() && repair.dropped().is_empty());
    assert_eq!(entries(&mut repair.inspect().replay().unwrap()), records);
    assert!(rig.files(LOG) == damaged, "planning changed the log");

    let saved = repair.apply().unwrap().unwrap();
    assert!(rig.files(LOG) == before, "the files are not what they were");
    let name = "0000000000000001.wal";
    assert!(rig.disk.read_file(saved.join(name)).unwrap() == damaged[name]);
    assert_eq!(rig.repair(&[ARCHIVE]).unwrap().apply().unwrap(), None);
    let wal = rig.open(LOG);
    commit(&wal, 40..60, 5000);
    rig.archive(&wal, ARCHIVE);
}

#[test]
fn a_record_that_is_bad_in_every_copy_is_pieced_together() {
    for offsets in [[0, 1], [5, 23], [23, 24], [100, 101], [3000, 40]] {
        let (rig, records) = Rig::filled(2);
        let bad = &records[7];
        rig.flip(LOG, shifted(bad.lsn, offsets[0]));
        rig.flip(TWIN, shifted(bad.lsn, offsets[1]));
        let repair = rig.repair(&[TWIN]).unwrap();
        assert!(repair.keeps_history() && repair.taken().all(|it| it.is_piece), "{offsets:?}");
        repair.apply().unwrap();
        assert_eq!(rig.contents(LOG), records);
    }
}

#[test]
fn a_record_is_pieced_together_at_eight_joints_and_never_from_bytes_that_are_bad_everywhere() {
    for (flips, is_mended) in [(9, true), (10, false)] {
        let (rig, records) = Rig::filled(3);
        for (index, dir) in (1..=flips).zip([LOG, TWIN].into_iter().cycle()) {
            rig.flip(dir, shifted(records[7].lsn, index * 100));
        }
        assert_eq!(rig.repair(&[TWIN]).unwrap().keeps_history(), is_mended);
    }
    let (rig, records) = Rig::filled(3);
    rig.wipe(LOG, shifted(records[7].lsn, 100)..shifted(records[7].lsn, 900));
    rig.wipe(TWIN, shifted(records[7].lsn, 890)..records[7].end);
    assert_eq!(rig.repair(&[TWIN]).unwrap().kept().end, records[7].lsn);
}

#[test]
fn what_no_source_has_is_dropped_and_what_lies_before_it_is_mended() {
    let (rig, records) = Rig::filled(4);
    let history = rig.history(LOG);
    rig.remove_segment(LOG, 1);
    [LOG, TWIN].into_iter().for_each(|dir| rig.flip(dir, shifted(records[30].lsn, 50)));
    let repair = rig.repair(&[TWIN]).unwrap();
    assert_eq!(repair.dropped(), [records[30].lsn..records[39].end]);
    assert_eq!(taken(repair.taken()), [(records[0].lsn..records[13].end, TWIN.to_owned())]);
    assert!(!repair.keeps_history());
    repair.apply().unwrap();
    assert_ne!(rig.history(LOG), history);
    assert_eq!(rig.contents(LOG), records[..30]);
}

#[test]
fn damage_before_the_checkpoint_that_no_source_mends_does_not_stop_the_mending_after_it() {
    let rig = Rig::new(5);
    let wal = rig.open(LOG);
    wal.create_slot("replica", wal.end_lsn()).unwrap();
    let records = commit(&wal, 0..40, 5000);
    wal.checkpoint(records[20].lsn).unwrap();
    drop(wal);
    rig.copy(LOG, TWIN);
    [LOG, TWIN].into_iter().for_each(|dir| rig.flip(dir, records[5].lsn));
    rig.flip(LOG, records[30].lsn);
    let repair = rig.repair(&[TWIN]).unwrap();
    assert_eq!(repair.dropped(), [records[0].lsn..records[20].lsn]);
    repair.apply().unwrap();
    assert_eq!(rig.contents(LOG), records[20..]);
}

#[test]
fn a_last_flush_that_looks_torn_comes_back_from_a_source() {
    let rig = Rig::new(6);
    let wal = rig.open(LOG);
    let records = commit(&wal, 0..3, 100);
    rig.crash(wal);
    rig.copy(LOG, TWIN);
    rig.flip(LOG, records[2].lsn);
    assert!(rig.repair(&[]).unwrap().damage().is_none());
    let repair = rig.repair(&[TWIN]).unwrap();
    assert!(repair.damage().is_some() && repair.keeps_history());
    repair.apply().unwrap();
    assert_eq!(rig.contents(LOG), records);
}

#[test]
fn one_that_a_source_proves_durable_but_lacks_is_a_loss() {
    let rig = Rig::new(6);
    let wal = rig.open(LOG);
    let records = commit(&wal, 0..3, 100);
    wal.backup(BACKUP).unwrap();
    rig.crash(wal);
    [LOG, BACKUP].into_iter().for_each(|dir| rig.flip(dir, records[2].lsn));
    assert!(rig.repair(&[]).unwrap().damage().is_none());
    let repair = rig.repair(&[BACKUP]).unwrap();
    assert_eq!(repair.dropped(), [records[2].lsn..records[2].end]);
    repair.apply().unwrap();
    assert_ne!(rig.history(LOG), rig.history(BACKUP));
}

#[test]
fn a_source_that_goes_on_past_a_closed_log_is_named_and_left_to_a_restore() {
    let (rig, records) = Rig::filled(6);
    commit(&rig.open(TWIN), 40..45, 100);
    let repair = rig.repair(&[TWIN]).unwrap();
    assert_eq!((repair.kept().end, repair.damage().is_none()), (records[39].end, true));
    assert_passes_over(repair.passed_over(), &[(TWIN, "restore --with")]);
}

#[test]
fn a_crashed_log_that_has_lost_its_last_file_cannot_be_known_to_lose_nothing() {
    let rig = Rig::new(7);
    let wal = rig.open(LOG);
    let records = commit(&wal, 0..3, 100);
    rig.copy(LOG, TWIN);
    commit(&wal, 3..4, 100);
    rig.crash(wal);
    rig.remove_segment(LOG, 1);
    let repair = rig.repair(&[TWIN]).unwrap();
    assert!(!repair.keeps_history());
    repair.apply().unwrap();
    assert_ne!(rig.history(LOG), rig.history(TWIN));
    assert_eq!(rig.contents(LOG), records);
}

#[test]
fn a_missing_first_segment_comes_back_with_the_bytes_before_the_checkpoint_too() {
    let rig = Rig::new(8);
    let wal = rig.open(LOG);
    let records = commit(&wal, 0..40, 5000);
    wal.checkpoint(records[20].lsn).unwrap();
    drop(wal);
    rig.copy(LOG, TWIN);
    rig.remove_segment(LOG, 2);
    rig.repair(&[TWIN]).unwrap().apply().unwrap();
    assert!(rig.files(LOG) == rig.files(TWIN));
}

#[test]
fn encrypted_streams_are_mended_without_the_key() {
    let rig = Rig::new(9);
    let options = rig.options().encryption(keys(&[1]));
    let streams = options.clone().open_streams(LOG).unwrap();
    for index in 0..40 {
        let mut change = Change::new();
        change.push(7, index, &payload(index, 5000));
        streams.commit(&mut change).unwrap();
    }
    streams.backup(BACKUP).unwrap();
    drop(streams);
    rig.remove_segment(LOG, 2);
    let repair = rig.repair(&[BACKUP]).unwrap();
    let mut mended = repair.inspect();
    mended.unlock(keys(&[1])).unwrap();
    assert_eq!(mended.streams().unwrap().range(7), Some(0..40));
    repair.apply().unwrap();
    assert_eq!(options.open_streams(LOG).unwrap().range(7), Some(0..40));
}

#[test]
fn a_source_that_is_no_copy_of_the_log_is_refused() {
    let (rig, _) = Rig::filled(10);
    commit(&rig.open("/other"), 0..40, 5000);
    assert_fails(rig.repair(&["/other"]), ErrorKind::InvalidOptions, &["another log", "other"]);
    assert_fails(rig.repair(&["/nowhere"]), ErrorKind::NotFound, &["no log here", "nowhere"]);
}

#[test]
fn a_file_with_a_huge_number_in_a_source_takes_no_time() {
    let (rig, records) = Rig::filled(11);
    rig.disk.write_file(segment_path(TWIN, (1 << 44) - 1), b"stray").unwrap();
    rig.disk.write_file(segment_path(TWIN, 1 << 43), b"stray").unwrap();
    rig.flip(LOG, records[3].lsn);
    assert!(rig.repair(&[TWIN]).unwrap().keeps_history());
    assert_eq!(rig.join(LOG, &[TWIN]).unwrap().kept().end, records[39].end);
    rig.remove_control(TWIN);
    assert_eq!(offline::rebuild_control(rig.dir(TWIN)).unwrap().kept().end, records[39].end);
    let far = offline::rebuild_control(rig.dir(TWIN)).unwrap().with_checkpoint(Lsn::from(u64::MAX));
    assert_fails(far, ErrorKind::InvalidLsn, &[]);
}

#[test]
fn a_source_that_changes_after_the_plan_fails_the_repair_and_hides_nothing() {
    let (rig, records) = Rig::filled(12);
    rig.flip(LOG, records[3].lsn);
    let repair = rig.repair(&[TWIN]).unwrap();
    rig.flip(TWIN, shifted(records[3].lsn, 70));
    assert_fails(repair.apply(), ErrorKind::Damaged, &["plan it again"]);
    assert_fails(inspect::verify(rig.dir(LOG)), ErrorKind::Damaged, &[]);
}

#[test]
fn a_full_disk_is_mended_in_place_once_the_old_files_are_elsewhere() {
    let (rig, records) = Rig::filled(13);
    let (spare, linked) = (Rig::new(0), segment_path(LOG, 1));
    rig.flip(LOG, records[3].lsn);
    rig.edit(segment_path(LOG, 2), |bytes| bytes[20] ^= 1);
    rig.disk.link_file(&linked, "/link").unwrap();
    let damaged = rig.disk.read_file(&linked).unwrap();
    rig.disk.set_capacity(rig.disk.used());
    assert_fails(rig.repair(&[TWIN]).unwrap().apply(), ErrorKind::Full, &[]);

    let apply = || rig.repair(&[TWIN]).unwrap().saving_to(spare.dir("/saved")).apply();
    assert_fails(apply(), ErrorKind::Full, &[]);
    assert!(rig.disk.read_file("/link").unwrap() == damaged, "it wrote through a link");
    rig.disk.delete_path("/link").unwrap();
    rig.disk.set_capacity(rig.disk.used());
    let saved = apply().unwrap().unwrap();
    assert!(spare.disk.read_file(saved.join("0000000000000001.wal")).unwrap() == damaged);
    assert!(rig.files(LOG) == rig.files(TWIN));
}

#[test]
fn an_empty_file_in_an_archive_proves_nothing() {
    let rig = Rig::new(1);
    let wal = rig.open(LOG);
    let records = commit(&wal, 0..40, 5000);
    rig.archive(&wal, ARCHIVE);
    rig.crash(wal);
    rig.disk.write_file(format!("{ARCHIVE}/0000000000100000.wal"), &[]).unwrap();
    rig.flip(LOG, records[3].lsn);
    assert!(rig.repair(&[ARCHIVE]).unwrap().keeps_history());
}

#[test]
fn old_files_are_not_saved_into_a_source() {
    let (rig, records) = Rig::filled(1);
    rig.flip(LOG, records[3].lsn);
    let saved = rig.repair(&[TWIN]).unwrap().apply().unwrap().unwrap();
    rig.flip(LOG, records[5].lsn);
    let repair = rig.repair(&[saved.to_str().unwrap()]).unwrap();
    assert_fails(repair.apply(), pagewal::ErrorKind::InvalidOptions, &["would be saved"]);
    let repair = rig.repair(&[saved.to_str().unwrap()]).unwrap();
    repair.saving_to(rig.dir(NEW)).apply().unwrap();
    assert_eq!(rig.contents(LOG), records);
}
