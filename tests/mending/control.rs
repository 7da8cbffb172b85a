//! Rebuilding a control file from the segments.

use std::time::Duration;

use pagewal::streams::Change;
use pagewal::{Compression, ErrorKind, inspect, offline};
use testkit::keys::keys;
use testkit::support::*;

use crate::rig::*;

const CONTROL: &str = "/log/control";

#[test]
fn a_control_file_that_is_missing_bad_or_foreign_is_rebuilt_and_a_sound_one_stays() {
    for kind in 0..4 {
        let (rig, records) = Rig::filled(kind);
        let history = rig.history(LOG);
        match kind {
            0 => rig.remove_control(LOG),
            1 => rig.edit(CONTROL, |bytes| bytes.fill(7)),
            2 => rig.edit(CONTROL, Vec::clear),
            _ => {
                drop(rig.open("/other"));
                rig.edit(CONTROL, |bytes| *bytes = rig.files("/other")["control"].clone());
            }
        }
        let advice: &[_] = if kind < 3 { &["--rebuild-control"] } else { &[] };
        assert_fails(rig.options().open(LOG), ErrorKind::Damaged, advice);
        let plan = rig.rebuild(&[]).unwrap();
        assert!(plan.rebuilds_control() && !plan.keeps_history() && plan.dropped().is_empty());
        plan.apply().unwrap();
        assert_ne!(rig.history(LOG), history);

        let (rebuilt, again) = (rig.files(LOG), rig.rebuild(&[]).unwrap());
        assert!(!again.rebuilds_control());
        assert_eq!(again.with_checkpoint(records[9].lsn).unwrap().apply().unwrap(), None);
        assert!(rig.files(LOG) == rebuilt);
        assert_eq!(rig.contents(LOG), records);
    }
}

#[test]
fn a_control_file_from_any_earlier_time_is_replaced() {
    for later in [(1, Compression::None), (40, Compression::None), (1, Compression::Lz4)] {
        for old in [TWIN, BACKUP] {
            let rig = Rig::new(1);
            let wal = rig.open(LOG);
            let mut records = commit(&wal, 0..3, 5000);
            rig.copy(LOG, TWIN);
            wal.backup(BACKUP).unwrap();
            records.extend(commit(&wal, 3..4, 5000));
            drop(wal);
            let wal = rig.options().compression(later.1).open(LOG).unwrap();
            records.extend(commit(&wal, 4..4 + later.0, 5000));
            drop(wal);
            rig.edit(CONTROL, |bytes| *bytes = rig.files(old)["control"].clone());
            rig.rebuild(&[]).unwrap().apply().unwrap();
            assert_eq!(rig.contents(LOG), records, "{later:?}, {old}");
        }
    }
}

#[test]
fn spares_come_back_unless_a_checkpoint_is_given_and_reused_files_revive_nothing() {
    let rig = Rig::new(2);
    let wal = rig.options().pad_flushes(true).open(LOG).unwrap();
    let mut records = Vec::new();
    for round in 0..6 {
        records.extend(commit(&wal, round * 30..round * 30 + 30, 5000));
        wal.checkpoint(records[records.len() - 3].lsn).unwrap();
    }
    assert!(wal.stats().segments_recycled > 0);
    rig.crash(wal);
    rig.remove_control(LOG);
    rig.copy(LOG, TWIN);
    rig.rebuild(&[]).unwrap().apply().unwrap();
    let found = rig.contents(LOG);
    assert!(found.len() > 10 && records.ends_with(&found), "{found:?}");

    // Damage in a spare would cost all that follows it.
    rig.copy(TWIN, LOG);
    rig.flip(LOG, found[1].lsn);
    assert!(rig.rebuild(&[]).unwrap().dropped()[0].contains(&records[177].lsn));
    let within = rig.rebuild(&[]).unwrap().with_checkpoint(shifted(records[177].lsn, 1));
    assert_fails(within, ErrorKind::InvalidLsn, &["no whole batch"]);
    rig.rebuild(&[]).unwrap().with_checkpoint(records[177].lsn).unwrap().apply().unwrap();
    assert_eq!(rig.contents(LOG), records[177..]);
}

#[test]
fn what_a_truncation_dropped_stays_dropped_once_anything_follows_it() {
    let (rig, mut records) = Rig::filled(3);
    offline::truncate(rig.dir(LOG), records.split_off(2)[0].lsn).unwrap();
    // It ends just where a dropped record starts.
    records.extend(commit(&rig.open(LOG), 100..101, 5000));
    rig.edit("/log/0000000000000001.wal", |bytes| {
        let end = place(LOG, records[2].end).1;
        bytes[end..].copy_from_slice(&rig.files(TWIN)["0000000000000001.wal"][end..]);
    });
    rig.remove_control(LOG);
    let plan = rig.rebuild(&[]).unwrap();
    assert_eq!(plan.dropped(), []);
    plan.apply().unwrap();
    assert_eq!(rig.contents(LOG), records);
}

#[test]
fn keys_come_from_the_segments_and_a_wrong_one_is_still_told() {
    let rig = Rig::new(4);
    let mut records = commit(&rig.open(LOG), 0..3, 5000);
    for ids in [&[1][..], &[1, 2]] {
        let wal = rig.options().encryption(keys(ids)).encrypt_existing(true).open(LOG).unwrap();
        records.extend(commit(&wal, 0..3, 5000));
    }
    rig.remove_control(LOG);
    rig.rebuild(&[]).unwrap().apply().unwrap();
    assert_eq!(inspect::open(rig.dir(LOG)).unwrap().key_ids(), [1, 2]);
    let wrong = keys(&[2]).with_old(1, [0; 32]);
    assert_fails(rig.options().encryption(wrong).open(LOG), ErrorKind::WrongKey, &[]);
    assert_eq!(rig.contents_with(rig.options().encryption(keys(&[1, 2])), LOG), records);
}

#[test]
fn streams_are_whole_without_the_note_that_named_their_index() {
    let rig = Rig::new(5);
    let streams = rig.options().open_streams(LOG).unwrap();
    for index in 0..400 {
        let mut change = Change::new();
        change.push(7, index, &payload(index, 4000));
        change.trim(7, index.saturating_sub(5));
        if index == 0 {
            change.put(8, b"vote", b"3");
        }
        streams.commit(&mut change).unwrap();
        rig.disk.advance(Duration::from_millis(100));
    }
    assert!(streams.first_lsn() > segment_start(10));
    drop(streams);
    rig.remove_control(LOG);
    rig.rebuild(&[]).unwrap().apply().unwrap();
    assert_fails(rig.options().open(LOG), ErrorKind::Unsupported, &["streams"]);
    let streams = rig.options().open_streams(LOG).unwrap();
    assert_eq!((streams.range(7), streams.incomplete()), (Some(394..400), &[][..]));
    assert_eq!(streams.get(8, b"vote").unwrap().unwrap(), b"3");
}

#[test]
fn a_log_with_no_record_left_does_not_use_its_lsns_again() {
    let rig = Rig::new(6);
    let end = commit(&rig.open(LOG), 0..3, 100)[2].end;
    rig.wipe(LOG, segment_start(1)..end);
    rig.remove_control(LOG);
    rig.rebuild(&[]).unwrap().apply().unwrap();
    assert!(rig.open(LOG).end_lsn() >= end);
    assert_eq!(rig.contents(LOG), []);
}

#[test]
fn an_archive_a_live_log_and_a_directory_with_nothing_sound_are_refused() {
    let rig = Rig::new(7);
    assert_fails(rig.rebuild(&[]), ErrorKind::NotFound, &["no log here"]);
    let wal = rig.open(LOG);
    commit(&wal, 0..20, 5000);
    rig.archive(&wal, ARCHIVE);
    assert_fails(rig.rebuild(&[]), ErrorKind::Locked, &[]);
    drop(wal);
    let before = rig.files(ARCHIVE);
    assert_fails(
        offline::rebuild_control(rig.dir(ARCHIVE)),
        ErrorKind::InvalidOptions,
        &["archive"],
    );
    assert!(rig.files(ARCHIVE) == before);
    for name in rig.files(LOG).into_keys().filter(|name| name != "lock") {
        rig.edit(format!("{LOG}/{name}"), |bytes| bytes.fill(1));
    }
    assert_fails(rig.rebuild(&[]), ErrorKind::Damaged, &["--with"]);
}

#[test]
fn a_source_that_starts_before_the_files_names_the_checkpoint_to_give() {
    let (rig, records) = Rig::filled(1);
    rig.remove_control(LOG);
    rig.remove_segment(LOG, 1);
    let plan = rig.rebuild(&[TWIN]).unwrap();
    assert_passes_over(plan.passed_over(), &[(TWIN, &format!("give {}", records[0].lsn))]);
    plan.with_checkpoint(records[0].lsn).unwrap().apply().unwrap();
    assert_eq!(rig.contents(LOG), records);
}
