//! Copies of a log's files, and clones that share them.

use pagewal::{ErrorKind, Wal, offline};

use crate::fixtures::*;
use crate::operator::*;
use crate::support::*;

/// Commits 800 records with checkpoints, which reuses every file. Gives what the log then keeps.
fn churn(wal: &Wal) -> Vec<Entry> {
    for seed in 0..800 {
        let appended = wal.commit(&payload(seed, KIB)).unwrap();
        if seed % 100 == 0 {
            wal.checkpoint(appended.lsn).unwrap();
        }
    }
    entries(&mut wal.replay().unwrap())
}

#[test]
fn a_copy_of_a_closed_log_is_whole_and_independent() {
    let ((dir, expected), copy) = (filled_log(), temp_dir());
    copy_dir(&dir, &copy);
    assert_holds(&copy, &expected);
    assert_holds(&dir, &expected);
}

#[test]
fn a_snapshot_of_an_open_log_opens_as_after_a_crash() {
    let (dir, wal) = new_log();
    let expected = fill(&wal, 0);
    let snapshot = crashed_copy(&dir);
    fill(&wal, 1);
    assert!(!small().open(&snapshot).unwrap().recovery().clean);
    assert_holds(&snapshot, &expected);
}

#[test]
fn a_copy_of_an_open_log_that_checkpoints_overtake_is_damaged_and_a_backup_is_not() {
    let ((dir, wal), (_root, [copy, backup])) = (new_log(), paths(["copy", "backup"]));
    fill(&wal, 0);
    let control = std::fs::read(dir.path().join("control")).unwrap();
    let expected = churn(&wal);
    wal.backup(&backup).unwrap();
    wal.close().unwrap();
    copy_dir(&dir, &copy);
    std::fs::write(copy.join("control"), control).unwrap();
    assert_fails(small().open(&copy), ErrorKind::Damaged, &[]);
    assert_holds(&backup, &expected);
}

#[test]
fn a_clone_made_of_hard_links_and_its_original_are_both_whole_and_independent() {
    for writes_clone in [true, false] {
        let (original, wal) = new_log();
        fill(&wal, 0);
        // This leaves spares.
        wal.checkpoint(wal.end_lsn()).unwrap();
        let expected = fill(&wal, 1);
        drop(wal);
        let clone = temp_dir();
        link_files(&original, &clone);
        let (written, other) = if writes_clone { (clone, original) } else { (original, clone) };

        let before = Snapshot::of(&other);
        let kept = churn(&small().open(&written).unwrap());
        before.assert_unchanged(&other);
        assert_holds(&other, &expected);
        assert_holds(&written, &kept);
    }
}

/// Windows cannot lock a directory, so there the lock file that they share keeps one of them out.
#[cfg(unix)]
#[test]
fn linked_clones_can_be_open_at_once_and_each_has_one_writer() {
    let ((original, expected), clone) = (filled_log(), temp_dir());
    link_files(&original, &clone);
    let wals = [&original, &clone].map(|dir| small().open(dir).unwrap());
    let added = [fill(&wals[0], 1), fill(&wals[1], 2)];
    for dir in [&original, &clone] {
        assert_fails(small().open(dir), ErrorKind::Locked, &[]);
    }
    drop(wals);
    for (dir, added) in [original, clone].into_iter().zip(added) {
        assert_holds(dir, &[expected.clone(), added].concat());
    }
}

#[test]
fn changing_a_linked_clone_offline_leaves_the_original_as_it_was() {
    let (original, wal) = new_log();
    wal.create_slot("slot", wal.first_lsn()).unwrap();
    let records = fill(&wal, 0);
    drop(wal);
    let clone = || {
        let clone = temp_dir();
        link_files(&original, &clone);
        clone
    };
    let (before, truncated) = (Snapshot::of(&original), clone());
    offline::truncate(&truncated, records[2].lsn).unwrap();
    fill(&small().open(&truncated).unwrap(), 1);
    offline::remove_slot(clone().path(), "slot").unwrap();
    before.assert_unchanged(&original);

    flip_at(&original, records[4].lsn);
    let (before, repaired) = (Snapshot::of(&original), clone());
    offline::repair(&repaired).unwrap().apply().unwrap().unwrap();
    assert_holds(&repaired, &records[..4]);
    before.assert_unchanged(&original);
}

#[test]
fn opening_a_linked_clone_of_a_backup_leaves_the_backup_as_it_was() {
    let ((_dir, wal), (_root, [backup, clone])) = (new_log(), paths(["backup", "clone"]));
    fill(&wal, 0);
    wal.backup(&backup).unwrap();
    link_files(&backup, &clone);
    let before = Snapshot::of(&backup);
    churn(&small().open(&clone).unwrap());
    before.assert_unchanged(&backup);
}

#[test]
fn finished_segments_that_are_linked_while_the_log_is_open_are_not_reused() {
    let ((dir, wal), kept) = (new_log(), temp_dir());
    fill(&wal, 0);
    for number in 1..4 {
        std::fs::hard_link(segment_path(&dir, number), segment_path(&kept, number)).unwrap();
    }
    let before = Snapshot::of(&kept);
    churn(&wal);
    before.assert_unchanged(&kept);
}

/// Making a symbolic link takes a privilege on Windows.
#[cfg(unix)]
#[test]
fn a_clone_made_of_symbolic_links_leaves_the_original_as_it_was() {
    let ((original, _), clone) = (filled_log(), temp_dir());
    for entry in std::fs::read_dir(&original).unwrap().map(Result::unwrap) {
        std::os::unix::fs::symlink(entry.path(), clone.path().join(entry.file_name())).unwrap();
    }
    let before = Snapshot::of(&original);
    churn(&small().open(&clone).unwrap());
    before.assert_unchanged(&original);
}
