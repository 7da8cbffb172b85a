//! The command on logs and archives that an operator has been at.

use std::fs;

use super::*;

/// Only a directory's lock outlasts its lock file, and Windows refuses to delete that file for good.
#[cfg(unix)]
#[test]
fn a_live_log_whose_lock_file_was_deleted_is_not_changed() {
    let (dir, wal) = new_log();
    wal.create_slot("slot", wal.first_lsn()).unwrap();
    let lsn = wal.commit(b"record").unwrap().lsn.to_string();
    for (name, rest) in [
        ("truncate", &[&lsn, "--yes"][..]),
        ("repair", &["--yes"]),
        ("remove-slot", &["slot", "--yes"]),
    ] {
        let _ = fs::remove_file(dir.path().join("lock"));
        assert_says(&run(1, name, &dir, rest), &["in use"]);
    }
    wal.close().unwrap();
    assert_eq!(json(0, "verify", &dir, &[])["records"], 1);
}

#[test]
fn truncating_a_clone_made_of_hard_links_leaves_the_original_as_it_was() {
    let ((dir, records), clone) = (three_records(), temp_dir());
    for entry in fs::read_dir(&dir).unwrap().map(Result::unwrap) {
        fs::hard_link(entry.path(), clone.path().join(entry.file_name())).unwrap();
    }
    let before = Snapshot::of(&dir);
    run(0, "truncate", &clone, &[&records[1].lsn.to_string(), "--yes"]);
    assert_eq!(json(0, "verify", &clone, &[])["records"], 1);
    before.assert_unchanged(&dir);
}

#[test]
fn an_archive_whose_newest_file_is_cut_short_restores_to_an_earlier_point() {
    let ((_dir, wal), archive, restored) = (new_log(), temp_dir(), temp_dir());
    let mut finished = wal.finished_segments(wal.first_lsn()).unwrap();
    let archived = [(); 5].map(|()| {
        let end = wal.commit(b"record").unwrap().end;
        wal.switch_segment().unwrap();
        (end, finished.next_segment().unwrap().unwrap().copy_to(&archive).unwrap())
    });
    for len in [SEGMENT as u64 / 2, 0] {
        fs::File::options().write(true).open(&archived[4].1).unwrap().set_len(len).unwrap();
        let to = restored.path().join(len.to_string());
        let (path, end) = (to.to_str().unwrap(), archived[1].0.to_string());
        assert_says(&run(3, "restore", &archive, &[path]), &["0000000000000005.wal"]);
        run(0, "restore", &archive, &[path, "--to", &end]);
        assert_eq!(json(0, "verify", &to, &[])["records"], 2);
    }
}

/// Only there is a file system in memory sure to be at hand.
#[cfg(target_os = "linux")]
#[test]
fn test_sync_says_that_a_file_system_in_memory_keeps_nothing() {
    let quick = ["--seconds", "0.001", "--file-size", "64k"];
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    assert_says(&run(0, "test-sync", &dir, &quick), &["Warning: this file system is in memory"]);
    assert_says(json(0, "test-sync", &dir, &quick)["caveat"].as_str().unwrap(), &["tmpfs"]);
    assert!(json(0, "test-sync", temp_dir().path(), &quick)["caveat"].is_null());
}
