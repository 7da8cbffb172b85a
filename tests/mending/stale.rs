//! Sources whose records are valid, but are not the log's. `tests/sabotage` takes each check out, and
//! looks for the words of [`assert_none_revived`].

use pagewal::offline;
use testkit::support::*;

use crate::rig::*;

const OTHER: &str = "/other";

/// Applies `repair`, and checks that the log then has its own first `count` records and no others.
#[track_caller]
fn assert_none_revived(rig: &Rig, repair: offline::Repair, (records, count): (&[Entry], usize)) {
    repair.apply().unwrap();
    let found = rig.contents(LOG);
    let foreign = found.iter().find(|record| !records.contains(record));
    assert!(foreign.is_none(), "\npromise 2 broken: a stale source has given {foreign:?}");
    assert_eq!(found, records[..count]);
}

/// A log whose twin has a third record, which a recovery has dropped and replaced. Two opens follow.
fn replaced_by_a_recovery() -> (Rig, Vec<Entry>) {
    let rig = Rig::new(1);
    let wal = rig.open(LOG);
    let mut records = commit(&wal, 0..3, 100);
    rig.crash(wal);
    rig.copy(LOG, TWIN);
    let torn = records.pop().unwrap();
    rig.wipe(LOG, torn.lsn..torn.end);
    records.extend(commit(&rig.open(LOG), 10..11, 100));
    drop(rig.open(LOG));
    drop(rig.open(LOG));
    (rig, records)
}

/// A log and a twin that have each gone on after five records, in the same history and epoch.
fn forked(len: usize) -> (Rig, Vec<Entry>) {
    let rig = Rig::new(2);
    let mut records = commit(&rig.open(LOG), 0..5, 100);
    rig.copy(LOG, TWIN);
    commit(&rig.open(TWIN), 100..110, len);
    records.extend(commit(&rig.open(LOG), 5..10, 100));
    drop(rig.open(LOG));
    (rig, records)
}

#[test]
fn a_record_that_its_source_does_not_prove_durable_is_not_taken() {
    let (rig, records) = replaced_by_a_recovery();
    rig.wipe(LOG, records[2].lsn..records[2].end);
    let repair = rig.repair(&[TWIN]).unwrap();
    let causes = repair.passed_over();
    assert_none_revived(&rig, repair, (&records, 2));
    assert_passes_over(causes, &[(TWIN, "does not prove")]);
}

#[test]
fn a_stale_source_does_not_hide_a_good_one() {
    let (rig, records) = replaced_by_a_recovery();
    rig.copy(LOG, OTHER);
    rig.wipe(LOG, records[2].lsn..records[2].end);
    assert_none_revived(&rig, rig.repair(&[TWIN, OTHER]).unwrap(), (&records, 3));
}

#[test]
fn a_source_that_disagrees_before_the_damage_is_passed_over() {
    let (rig, records) = forked(100);
    rig.wipe(LOG, records[7].lsn..records[9].end);
    let repair = rig.repair(&[TWIN]).unwrap();
    let causes = repair.passed_over();
    assert_none_revived(&rig, repair, (&records, 7));
    assert_eq!(causes[0].lsn(), Some(records[5].lsn));
    assert_passes_over(causes, &[(TWIN, "disagrees")]);
}

#[test]
fn so_is_one_that_disagrees_only_after_it_with_records_of_any_size() {
    for len in [100, 37, 400] {
        let (rig, records) = forked(len);
        rig.wipe(LOG, records[5].lsn..records[6].end);
        assert_none_revived(&rig, rig.repair(&[TWIN]).unwrap(), (&records, 5));
    }
}

#[test]
fn so_is_one_whose_records_do_not_end_where_the_log_does() {
    let (rig, records) = forked(400);
    rig.wipe(LOG, records[5].lsn..records[9].end);
    assert_none_revived(&rig, rig.repair(&[TWIN]).unwrap(), (&records, 5));
}

#[test]
fn so_is_one_that_went_its_own_way_and_ends_just_where_the_damage_does() {
    let rig = Rig::new(2);
    let mut records = commit(&rig.open(LOG), 0..5, 100);
    rig.copy(LOG, TWIN);
    commit(&rig.open(TWIN), 100..101, 100);
    let wal = rig.open(LOG);
    records.extend(commit(&wal, 5..6, 100));
    wal.backup(BACKUP).unwrap();
    records.extend(commit(&wal, 6..10, 100));
    drop(wal);
    rig.flip(LOG, records[5].lsn);
    // The log's own payload bears this one out.
    assert!(rig.repair(&[BACKUP]).unwrap().keeps_history());
    let repair = rig.repair(&[TWIN]).unwrap();
    let causes = repair.passed_over();
    assert_none_revived(&rig, repair, (&records, 5));
    assert_passes_over(causes, &[(TWIN, "no other copy")]);
}

#[test]
fn a_source_that_leaves_the_log_later_still_gives_what_they_share() {
    let (rig, records) = forked(100);
    rig.flip(LOG, records[2].lsn);
    assert_none_revived(&rig, rig.repair(&[TWIN]).unwrap(), (&records, 10));
}

#[test]
fn two_sources_that_differ_where_the_log_cannot_tell_are_both_passed_over() {
    for sources in [[TWIN, OTHER], [OTHER, TWIN]] {
        let (rig, records) = forked(100);
        rig.copy(LOG, OTHER);
        rig.wipe(LOG, records[5].lsn..records[9].end);
        let repair = rig.repair(&sources).unwrap();
        let causes = repair.passed_over();
        assert_none_revived(&rig, repair, (&records, 5));
        assert_passes_over(causes, &sources.map(|source| (source, "different records")));
    }
}

/// A log whose last five records have replaced those of its twin, after a truncation.
fn truncated() -> (Rig, Vec<Entry>) {
    let rig = Rig::new(3);
    let mut records = commit(&rig.open(LOG), 0..10, 100);
    rig.copy(LOG, TWIN);
    offline::truncate(rig.dir(LOG), records.split_off(5)[0].lsn).unwrap();
    records.extend(commit(&rig.open(LOG), 20..25, 100));
    drop(rig.open(LOG));
    rig.wipe(LOG, records[5].lsn..records[9].end);
    (rig, records)
}

#[test]
fn a_source_of_another_history_is_passed_over() {
    let (rig, records) = truncated();
    let repair = rig.repair(&[TWIN]).unwrap();
    let causes = repair.passed_over();
    assert_none_revived(&rig, repair, (&records, 5));
    assert_passes_over(causes, &[(TWIN, &rig.history(TWIN).to_string())]);
}

#[test]
fn a_join_passes_over_a_newer_copy_only_if_it_is_told_where_to_end() {
    let (rig, records) = truncated();
    let join = rig.join(TWIN, &[LOG]).unwrap();
    assert_fails(join.restore(rig.dir(NEW), None), pagewal::ErrorKind::InvalidOptions, &["newer"]);
    join.restore(rig.dir(NEW), Some(records[5].lsn)).unwrap();
    assert_eq!(rig.contents(NEW), records[..5]);
}

#[test]
fn a_source_that_has_lost_its_history_gives_only_what_the_log_confirms() {
    let (rig, records) = truncated();
    rig.remove_control(TWIN);
    rig.flip(LOG, records[1].lsn);
    let repair = rig.repair(&[TWIN]).unwrap();
    let causes = repair.passed_over();
    assert_none_revived(&rig, repair, (&records, 5));
    assert_passes_over(causes, &[(TWIN, "lost its control file")]);
}

#[test]
fn an_archive_of_two_histories_gives_only_the_files_of_the_logs() {
    let rig = Rig::new(4);
    let wal = rig.open(LOG);
    let mut records = commit(&wal, 0..40, 5000);
    rig.archive(&wal, OTHER);
    drop(wal);
    offline::truncate(rig.dir(LOG), records.split_off(13)[0].lsn).unwrap();
    let wal = rig.open(LOG);
    records.extend(commit(&wal, 100..127, 5000));
    rig.archive(&wal, ARCHIVE);
    drop(wal);
    let name = "0000000000000001.wal";
    rig.disk.write_file(format!("{ARCHIVE}/{name}"), &rig.files(OTHER)[name]).unwrap();
    rig.flip(LOG, records[20].lsn);
    assert_none_revived(&rig, rig.repair(&[ARCHIVE]).unwrap(), (&records, 40));
}
