//! Restores that join a backup, an archive and what is left of the old log.

use std::time::Duration;

use pagewal::{ErrorKind, inspect};
use testkit::keys::keys;
use testkit::support::*;

use crate::rig::*;

/// A backup of 10 records, an archive to the 52nd, and a crashed log that has let go of the first 45 of 60.
pub fn scattered(seed: u64) -> (Rig, Vec<Entry>) {
    let rig = Rig::new(seed);
    let wal = rig.open(LOG);
    let mut records = commit(&wal, 0..10, 5000);
    wal.checkpoint_with(records[2].lsn, b"snapshot 2").unwrap();
    wal.backup(BACKUP).unwrap();
    records.extend(commit(&wal, 10..60, 5000));
    rig.archive(&wal, ARCHIVE);
    wal.checkpoint(records[45].lsn).unwrap();
    rig.crash(wal);
    (1..4).for_each(|number| _ = rig.disk.delete_path(place(LOG, segment_start(number)).0));
    (rig, records.split_off(2))
}

#[test]
fn each_copy_gives_its_part_and_the_backup_its_checkpoint() {
    let (rig, records) = scattered(1);
    let join = rig.join(BACKUP, &[ARCHIVE, LOG]).unwrap();
    let parts = [(0, 7, BACKUP), (8, 49, ARCHIVE), (50, 57, LOG)];
    let parts =
        parts.map(|(first, last, dir)| (records[first].lsn..records[last].end, dir.to_owned()));
    assert_eq!((taken(join.taken()), join.lost()), (parts.into(), None));
    for _ in 0..2 {
        assert_eq!(join.restore(rig.dir(NEW), None).unwrap(), records[57].end);
    }
    assert_eq!(inspect::open(rig.dir(NEW)).unwrap().last_checkpoint().note, b"snapshot 2");
    assert_ne!(rig.history(NEW), rig.history(LOG));
    assert_eq!(rig.contents(NEW), records);
}

#[test]
fn an_archive_that_ends_within_a_batch_has_lost_nothing() {
    let (rig, records) = scattered(2);
    let join = rig.join(BACKUP, &[ARCHIVE]).unwrap();
    assert_eq!((join.kept().end, join.lost()), (records[49].end, None));
}

#[test]
fn a_gap_between_the_copies_is_damage_unless_the_restore_ends_before_it() {
    let (rig, records) = scattered(3);
    rig.remove_segment(ARCHIVE, 2);
    let (join, end) = (rig.join(BACKUP, &[ARCHIVE, LOG]).unwrap(), records[11].lsn);
    assert_eq!(join.lost().unwrap().start, end);
    let error = assert_fails(join.restore(rig.dir(NEW), None), ErrorKind::Damaged, &["no source"]);
    assert_eq!(error.lsn(), Some(end));
    assert_fails(inspect::open(rig.dir(NEW)), ErrorKind::NotFound, &[]);
    join.restore(rig.dir(NEW), Some(end)).unwrap();
    assert_eq!(rig.contents(NEW), records[..11]);
}

#[test]
fn an_archive_with_a_bad_first_header_can_come_first() {
    let (rig, records) = scattered(4);
    rig.edit(place(ARCHIVE, segment_start(1)).0, |bytes| bytes[..PAGE].fill(0));
    rig.join(ARCHIVE, &[LOG]).unwrap().restore(rig.dir(NEW), None).unwrap();
    assert_eq!(rig.contents(NEW)[2..], records);
}

#[test]
fn the_joined_log_has_the_times_and_keys_that_came_after_the_backup() {
    let rig = Rig::new(5);
    let wal = rig.open(LOG);
    let mut records = commit(&wal, 0..3, 100);
    wal.checkpoint_with(records[0].lsn, b"plain").unwrap();
    wal.backup(BACKUP).unwrap();
    drop(wal);
    let options = rig.options().encryption(keys(&[1])).encrypt_existing(true);
    let wal = options.clone().record_times(Duration::from_secs(1)).open(LOG).unwrap();
    records.extend(commit(&wal, 3..6, 100));
    rig.disk.advance(Duration::from_secs(10));
    let time = rig.disk.time();
    rig.disk.advance(Duration::from_secs(10));
    commit(&wal, 6..9, 100);
    drop(wal);

    let join = rig.join(BACKUP, &[LOG]).unwrap();
    assert!(join.drops_note());
    join.restore(rig.dir(NEW), Some(join.inspect().lsn_at(time).unwrap().lsn)).unwrap();
    assert_eq!(rig.contents_with(options, NEW), records);
}

#[test]
fn a_copy_of_a_half_is_a_log_without_a_mirror() {
    let rig = Rig::new(6);
    let records = commit(&rig.options().mirror(TWIN).open(LOG).unwrap(), 0..20, 5000);
    rig.flip(LOG, records[3].lsn);
    rig.flip(TWIN, records[9].lsn);
    rig.join(LOG, &[TWIN]).unwrap().restore(rig.dir(NEW), None).unwrap();
    assert_eq!(rig.contents(NEW), records);

    rig.repair(&[TWIN]).unwrap().apply().unwrap();
    inspect::open(rig.dir(LOG)).unwrap().backup(rig.dir(BACKUP)).unwrap();
    assert_eq!(rig.contents(BACKUP), records);
    assert_eq!(
        entries(&mut rig.options().mirror(TWIN).open(LOG).unwrap().replay().unwrap()),
        records
    );
}
