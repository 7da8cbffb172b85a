//! A directory or a file that is moved, replaced or deleted under a writer.

use std::time::Duration;

use pagewal::sim::SimDisk;
use pagewal::{ErrorKind, Wal};

use crate::fixtures::*;
use crate::operator::*;
use crate::support::*;

const SECOND: Duration = Duration::from_secs(1);

/// Windows refuses to move or replace what is in use, so most of these have no counterpart there.
#[cfg(unix)]
mod on_unix {
    use std::{fs, thread};

    use pagewal::{inspect, offline};

    use super::*;

    #[track_caller]
    fn assert_stops(wal: &Wal, words: &[&str]) {
        thread::sleep(SECOND);
        assert_fails(wal.commit(b"lost"), ErrorKind::Poisoned, words);
        assert_fails(wal.checkpoint(wal.durable_end()), ErrorKind::Poisoned, words);
        assert_fails(wal.close(), ErrorKind::Poisoned, words);
    }

    #[test]
    fn a_writer_whose_directory_is_swapped_for_a_backup_stops_and_leaves_that_untouched() {
        let (_root, [log, backup, moved]) = paths(["log", "backup", "moved"]);
        let old = small().open(&log).unwrap();
        let mut expected = fill(&old, 0);
        old.backup(&backup).unwrap();
        fs::rename(&log, &moved).unwrap();
        fs::rename(&backup, &log).unwrap();

        let new = small().open(&log).unwrap();
        (1..4).for_each(|seed| expected.extend(fill(&new, seed)));
        new.close().unwrap();
        let before = Snapshot::of(&log);
        (0..60).for_each(|seed| drop(old.commit(&payload(seed, 10 * KIB))));
        assert_stops(&old, &["the directory", "while in use"]);
        before.assert_unchanged(&log);
        assert_holds(&log, &expected);
    }

    #[test]
    fn a_log_that_is_moved_while_open_stops_and_has_all_that_it_acknowledged_at_its_new_place() {
        for moves_parent in [false, true] {
            let (_root, [parent, moved]) = paths(["parent", "moved"]);
            let log = parent.join("log");
            let wal = small().open(&log).unwrap();
            let mut reader = wal.read_from(wal.end_lsn()).unwrap();
            fs::rename(if moves_parent { &parent } else { &log }, &moved).unwrap();
            let commit = |seed| wal.commit(&payload(seed, 10 * KIB)).ok();
            let acknowledged = (0..30).map_while(commit).count();
            assert_eq!(entries(&mut reader).len(), acknowledged);
            assert_stops(&wal, &["the directory", "moved or deleted"]);
            assert!(!log.exists());

            let found = inspect::verify(if moves_parent { moved.join("log") } else { moved });
            assert!(found.unwrap().records >= acknowledged as u64);
        }
    }

    #[test]
    fn a_writer_stops_when_its_directory_its_segment_or_its_control_file_is_deleted() {
        for (name, what) in
            [("", "the directory"), ("0000000000000001.wal", "a segment"), ("control", "control")]
        {
            let (_root, [log]) = paths(["log"]);
            let wal = small().open(&log).unwrap();
            wal.commit(b"first").unwrap();
            fs::remove_file(log.join(name)).or_else(|_| fs::remove_dir_all(&log)).unwrap();
            assert_stops(&wal, &[what, "moved or deleted"]);
        }
    }

    #[test]
    fn a_checkpoint_and_a_close_notice_a_deleted_file_at_once_also_an_older_one() {
        for name in ["0000000000000002.wal", "0000000000000004.wal", "control"] {
            for closes in [false, true] {
                let (dir, wal) = new_log();
                let records = fill(&wal, 0);
                fs::remove_file(dir.path().join(name)).unwrap();
                let result = if closes { wal.close() } else { wal.checkpoint(records[2].lsn) };
                assert_fails(result, ErrorKind::Poisoned, &[name, "moved or deleted"]);
            }
        }
    }

    #[test]
    fn a_writer_stops_when_a_file_is_replaced_by_a_copy_or_cut_short() {
        for name in ["0000000000000001.wal", "control"] {
            let (dir, wal) = new_log();
            wal.commit(b"first").unwrap();
            let (path, copy) = (dir.path().join(name), dir.path().join("copy"));
            fs::copy(&path, &copy).and_then(|_| fs::rename(&copy, &path)).unwrap();
            assert_stops(&wal, &[name, "replaced"]);
        }
        let (dir, wal) = new_log();
        wal.commit(b"first").unwrap();
        fs::write(segment_path(&dir, 1), []).unwrap();
        assert_stops(&wal, &["a segment", "resized"]);
    }

    #[test]
    fn a_writer_stops_when_a_backup_is_copied_over_its_files() {
        let ((dir, wal), (_root, [backup])) = (new_log(), paths(["backup"]));
        wal.commit(b"first").unwrap();
        wal.backup(&backup).unwrap();
        wal.checkpoint(wal.commit(b"second").unwrap().end).unwrap();
        // File times are coarse.
        thread::sleep(SECOND);
        copy_dir(&backup, &dir);
        assert_stops(&wal, &["the control file", "overwritten"]);
    }

    #[test]
    fn a_writer_stops_when_a_snapshot_with_the_same_control_file_is_copied_over_its_files() {
        // With a record in the last block, and with several blocks that are lost.
        for (len, closes) in [(10, true), (10, false), (10 * KIB, true), (10 * KIB, false)] {
            let ((dir, wal), snapshot) = (new_log(), temp_dir());
            wal.commit(b"first").unwrap();
            fs::copy(segment_path(&dir, 1), segment_path(&snapshot, 1)).unwrap();
            wal.commit(&payload(0, len)).unwrap();
            thread::sleep(SECOND);
            copy_dir(&snapshot, &dir);
            if closes {
                assert_fails(wal.close(), ErrorKind::Poisoned, &["overwritten"]);
            } else {
                assert_stops(&wal, &["a segment", "overwritten"]);
            }
        }
    }

    #[test]
    fn a_close_notices_a_finished_segment_that_was_emptied_or_replaced() {
        for fate in ["resized", "replaced"] {
            let (dir, wal) = new_log();
            fill(&wal, 0);
            let (path, other) = (segment_path(&dir, 2), dir.path().join("other"));
            if fate == "resized" {
                fs::write(&path, []).unwrap();
            } else {
                fs::write(&other, vec![0; SEGMENT + PAGE]).unwrap();
                fs::rename(&other, &path).unwrap();
            }
            assert_fails(wal.close(), ErrorKind::Poisoned, &["02.wal", fate]);
        }
    }

    #[test]
    fn nothing_is_acknowledged_from_a_next_segment_that_was_replaced_before_its_turn() {
        let (dir, wal) = new_log();
        wal.commit(b"first").unwrap();
        let (path, copy) = (segment_path(&dir, 2), dir.path().join("copy"));
        fs::copy(&path, &copy).and_then(|_| fs::rename(&copy, &path)).unwrap();
        assert_fails(wal.commit(&payload(0, SEGMENT)), ErrorKind::Poisoned, &["replaced"]);
    }

    #[test]
    fn deleting_the_lock_file_lets_no_second_writer_in_and_the_first_goes_on() {
        let (dir, wal) = new_log();
        let mut expected = fill(&wal, 0);
        fs::remove_file(dir.path().join("lock")).unwrap();
        assert_fails(small().open(&dir), ErrorKind::Locked, &["in use"]);
        assert_fails(offline::truncate(&dir, expected[0].lsn), ErrorKind::Locked, &[]);
        assert_fails(offline::repair(&dir), ErrorKind::Locked, &[]);

        thread::sleep(SECOND);
        expected.extend(fill(&wal, 1));
        // Release 0.1.0 goes by the file alone.
        assert!(fs::File::open(dir.path().join("lock")).unwrap().try_lock().is_err());
        wal.close().unwrap();
        assert_holds(&dir, &expected);
    }

    #[test]
    fn a_writer_stops_when_a_program_that_knows_only_the_lock_file_takes_a_new_one() {
        let (dir, wal) = new_log();
        let other = fs::File::create(dir.path().join("other")).unwrap();
        other.try_lock().unwrap();
        fs::rename(dir.path().join("other"), dir.path().join("lock")).unwrap();
        assert_stops(&wal, &["another writer"]);
    }

    #[test]
    fn a_repair_whose_directory_is_swapped_after_the_plan_changes_neither_log() {
        let (_root, [log, moved]) = paths(["log", "moved"]);
        let records = fill(&small().open(&log).unwrap(), 0);
        flip_at(&log, records[4].lsn);
        let repair = offline::repair(&log).unwrap();
        fs::rename(&log, &moved).unwrap();
        fill(&small().open(&log).unwrap(), 1);
        let before = [&log, &moved].map(Snapshot::of);
        assert_fails(repair.apply(), ErrorKind::Io, &["the directory", "replaced"]);
        before[0].assert_unchanged(&log);
        before[1].assert_unchanged(&moved);
    }

    #[test]
    fn a_link_to_the_directory_that_is_pointed_elsewhere_stops_the_writer() {
        let (_root, [first, second, link, draft]) = paths(["first", "second", "link", "draft"]);
        [&first, &second].into_iter().for_each(|dir| fs::create_dir(dir).unwrap());
        std::os::unix::fs::symlink(&first, &link).unwrap();
        let wal = small().open(&link).unwrap();
        fill(&wal, 0);
        // In one step, or the log might look in between and find the link deleted.
        std::os::unix::fs::symlink(&second, &draft).unwrap();
        fs::rename(&draft, &link).unwrap();
        assert_stops(&wal, &["the directory", "replaced"]);
        assert_eq!(fs::read_dir(&second).unwrap().count(), 0);
    }
}

#[test]
fn a_closed_log_can_be_moved_and_can_lose_its_lock_file() {
    let (_root, [log, moved]) = paths(["log", "moved"]);
    // A closed `Wal` that is not yet dropped holds nothing.
    let wal = small().open(&log).unwrap();
    let expected = fill(&wal, 0);
    wal.close().unwrap();
    std::fs::rename(&log, &moved).unwrap();
    std::fs::remove_file(moved.join("lock")).unwrap();
    assert_holds(&moved, &expected);
}

#[test]
fn a_closed_log_that_has_lost_a_file_is_damaged() {
    for name in ["0000000000000004.wal", "control"] {
        let (dir, _) = filled_log();
        std::fs::remove_file(dir.path().join(name)).unwrap();
        assert_fails(small().open(&dir), ErrorKind::Damaged, &[]);
    }
}

#[test]
fn nothing_is_acknowledged_a_second_after_any_file_that_the_log_keeps_is_deleted() {
    for path in ["log", "log/control", "log/0000000000000002.wal", "log/0000000000000004.wal"] {
        for step in [1, 30, 300].map(Duration::from_millis) {
            let disk = SimDisk::new(0);
            let wal: Wal = small().vfs(disk.clone()).open("log").unwrap();
            fill(&wal, 0);
            disk.delete_path(path).unwrap();
            let mut elapsed = Duration::ZERO;
            while wal.commit(b"").is_ok() {
                assert!(elapsed < SECOND, "still acknowledging without {path}");
                disk.advance(step);
                elapsed += step;
            }
            assert_fails(wal.close(), ErrorKind::Poisoned, &["moved or deleted"]);
        }
    }
}
