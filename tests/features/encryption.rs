//! What is hidden, which keys it takes, and that no nonce comes twice.

use std::collections::BTreeSet;
use std::io;

use pagewal::{Compression, ErrorKind, Key, KeySource, Keys, inspect, offline};
use testkit::fixtures::{archive_of, crashed_copy};
use testkit::keys::{AllKeys, key, keys};

use crate::forge::{self, SALT};
use crate::support::*;
use crate::{commit, holds, kept, sealed};

const RECORD: &[u8] = b"the launch code";
const NOTE: &[u8] = b"where the snapshot is";

#[test]
fn no_file_of_a_log_its_archive_or_its_backup_has_a_record_a_note_or_a_key() {
    let (lz4, none) = (Compression::Lz4, Compression::None);
    for (options, is_hidden) in [
        (small(), false),
        (sealed(&[1]).compression(none), true),
        (sealed(&[1]).compression(lz4), true),
    ] {
        let (dir, backup) = (temp_dir(), temp_dir());
        let wal = options.open(&dir).unwrap();
        let first = wal.commit(RECORD).unwrap();
        commit(&wal, [RECORD.repeat(9000), RECORD.to_vec()]);
        wal.checkpoint_with(first.lsn, NOTE).unwrap();
        wal.backup(&backup).unwrap();
        let archive = archive_of(&wal);
        for place in [&dir, &backup, &archive] {
            assert_eq!(holds(place, RECORD), !is_hidden);
            assert!(!holds(place, &key(1)[..8]));
        }
        assert_eq!([&dir, &backup].map(|place| holds(place, NOTE)), [!is_hidden; 2]);
        assert_eq!(wal.last_checkpoint().note, NOTE);
    }
}

#[test]
fn a_wrong_or_missing_key_changes_not_one_byte_of_a_closed_or_a_crashed_log() {
    let dir = temp_dir();
    commit(&sealed(&[1]).open(&dir).unwrap(), [RECORD]);
    let wal = sealed(&[1, 2]).open(&dir).unwrap();
    commit(&wal, [RECORD]);
    let crashed = crashed_copy(&dir);
    drop(wal);
    for dir in [dir, crashed] {
        let before = Snapshot::of(&dir);
        for (options, words) in [
            (small(), "needs key 1 and key 2"),
            (sealed(&[2]), "needs key 1"),
            (sealed(&[1]), "needs key 2"),
            (sealed(&[3]).encrypt_existing(true), "needs key 1 and key 2"),
            (small().encryption(Keys::new(2, key(9)).with_old(1, key(1))), "key 2 is not"),
            (small().encryption(Keys::new(3, key(3)).with_old(1, key(2))), "key 1 is not"),
        ] {
            assert_fails(options.erase_freed(true).open(&dir), ErrorKind::WrongKey, &[words]);
            before.assert_unchanged(&dir);
        }
        assert_replays(&sealed(&[1, 2]).open(&dir).unwrap(), &[RECORD; 2]);
    }
}

#[test]
fn an_old_key_is_needed_until_the_checkpoint_and_every_slot_have_passed_its_records() {
    let dir = temp_dir();
    let wal = sealed(&[7]).open(&dir).unwrap();
    wal.create_slot("replica", wal.first_lsn()).unwrap();
    wal.checkpoint_with(wal.commit(b"old").unwrap().end, NOTE).unwrap();
    drop(wal);
    let wal = sealed(&[7, 3]).open(&dir).unwrap();
    let new = commit(&wal, [b"new"]);
    assert_eq!((wal.key_ids(), inspect::open(&dir).unwrap().key_ids()), (vec![3, 7], vec![3, 7]));
    wal.remove_slot("replica").unwrap();
    assert_eq!(wal.key_ids(), [3]);
    drop(wal);
    let wal = sealed(&[3]).open(&dir).unwrap();
    assert_eq!((kept(&wal), wal.last_checkpoint().note), (new, NOTE.to_vec()));
}

#[test]
fn a_33rd_key_is_refused_until_a_checkpoint_lets_go_of_the_first() {
    let dir = temp_dir();
    let open = |id| small().encryption(AllKeys(id)).open(&dir);
    let all = Vec::from_iter((1..=32).flat_map(|id| commit(&open(id).unwrap(), [[id as u8]])));
    assert_fails(open(33), ErrorKind::Full, &["32 keys"]);
    let wal = open(32).unwrap();
    assert_eq!(kept(&wal), all);
    wal.checkpoint(all[2].lsn).unwrap();
    drop(wal);
    assert_eq!(open(33).unwrap().key_ids(), Vec::from_iter(3..=33));
}

#[test]
fn a_plain_log_is_encrypted_only_when_that_is_asked_for_and_then_for_good() {
    let (dir, wal) = new_log();
    let mut all = commit(&wal, [b"from before"]);
    wal.checkpoint_with(all[0].lsn, NOTE).unwrap();
    drop(wal);
    let before = Snapshot::of(&dir);
    assert_fails(sealed(&[1]).open(&dir), ErrorKind::InvalidOptions, &["encrypt_existing"]);
    before.assert_unchanged(&dir);
    all.extend(commit(&sealed(&[1]).encrypt_existing(true).open(&dir).unwrap(), [RECORD]));
    assert_eq!(
        [b"from before", RECORD, NOTE].map(|bytes| holds(&dir, bytes)),
        [true, false, false]
    );
    assert_fails(small().open(&dir), ErrorKind::WrongKey, &[]);
    let wal = sealed(&[1]).open(&dir).unwrap();
    assert_eq!((kept(&wal), wal.last_checkpoint().note), (all, NOTE.to_vec()));
}

#[test]
fn a_position_that_is_used_again_after_a_crash_a_clone_a_restore_or_a_cut_has_a_new_salt() {
    let (dir, backup, restored) = (temp_dir(), temp_dir(), temp_dir());
    let wal = sealed(&[1]).open(&dir).unwrap();
    let lsn = wal.commit(b"shared").unwrap().end;
    let (clone, other_clone) = (crashed_copy(&dir), crashed_copy(&dir));
    wal.backup(&backup).unwrap();
    offline::restore(&backup, &restored, None).unwrap();
    wal.commit(RECORD).unwrap();
    drop(wal);
    let salt = |dir| forge::bytes_at(dir, lsn)[SALT..][..16].to_vec();
    let mut salts = BTreeSet::from([salt(&dir)]);
    offline::truncate(&dir, lsn).unwrap();
    for dir in [&dir, &clone, &other_clone, &backup, &restored] {
        assert_eq!(sealed(&[1]).open(dir).unwrap().commit(RECORD).unwrap().lsn, lsn);
        assert!(salts.insert(salt(dir)));
    }
}

#[test]
fn a_simulation_that_repeats_its_seed_still_gets_new_salts() {
    let files = [(); 2].map(|()| {
        let disk = pagewal::sim::SimDisk::new(1);
        sealed(&[1]).vfs(disk.clone()).open("log").unwrap().commit(RECORD).unwrap();
        disk.read_file("log/0000000000000001.wal").unwrap()
    });
    assert!(files[0][..PAGE + 16] == files[1][..PAGE + 16]);
    assert!(files[0][PAGE + SALT..][..16] != files[1][PAGE + SALT..][..16]);
}

#[test]
fn a_key_service_that_fails_changes_nothing_and_no_key_is_printed() {
    struct Down;
    impl KeySource for Down {
        fn current_id(&self) -> io::Result<u32> {
            Ok(1)
        }

        fn key(&self, _: u32) -> io::Result<Option<Key>> {
            Err(io::Error::other("the vault is sealed"))
        }
    }
    let dir = temp_dir();
    let refused = small().encryption(Down).open(dir.path().join("log"));
    assert_fails(refused, ErrorKind::Io, &["key 1", "the vault is sealed"]);
    assert!(!dir.path().join("log").exists());
    let keys = Keys::new(1, [171; 32]);
    let printed = format!("{keys:?} {:x?}", small().encryption(keys.clone()));
    assert!(!printed.contains("171") && !printed.contains("ab, ab"), "{printed}");
}

#[test]
fn an_inspection_reads_as_far_as_its_keys_go() {
    let dir = temp_dir();
    let old = commit(&sealed(&[1]).open(&dir).unwrap(), [b"old"]);
    let wal = sealed(&[1, 2]).open(&dir).unwrap();
    let new = commit(&wal, [b"new"]);
    wal.checkpoint_with(old[0].lsn, NOTE).unwrap();
    let mut log = inspect::open(&dir).unwrap();
    let note = |log: &inspect::Inspection| {
        (log.last_checkpoint().is_note_hidden, log.last_checkpoint().note)
    };
    assert_eq!(note(&log), (true, Vec::new()));
    assert_fails(log.replay().unwrap().next_record(), ErrorKind::WrongKey, &["key 1"]);
    assert_fails(log.unlock(Keys::new(2, key(1))), ErrorKind::WrongKey, &["key 2 is not"]);
    assert_fails(log.unlock(keys(&[5])), ErrorKind::WrongKey, &["key 1 and key 2"]);
    log.unlock(keys(&[2])).unwrap();
    assert_eq!(note(&log), (false, NOTE.to_vec()));
    assert_eq!(entries(&mut log.read_from(old[0].end).unwrap()), new);
    assert_fails(log.verify(|_, _| {}), ErrorKind::WrongKey, &["key 1"]);
    log.unlock(keys(&[1])).unwrap();
    assert_eq!(entries(&mut log.replay().unwrap()), [old, new].concat());

    let (plain, _wal) = new_log();
    let refused = inspect::open(&plain).unwrap().unlock(keys(&[1]));
    assert_fails(refused, ErrorKind::InvalidOptions, &["not encrypted"]);
}
