//! `scrub`, `promote`, and what `info` shows of a mirror.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use pagewal::Options;

use super::*;

fn mirrored() -> (tempfile::TempDir, [PathBuf; 2], Options) {
    let root = temp_dir();
    let dirs = ["a", "b"].map(|name| root.path().join(name));
    let options = small().mirror(&dirs[1]).mirror_timeout(Duration::MAX);
    (root, dirs, options)
}

fn states(dir: &Path) -> Vec<Value> {
    let info = json(0, "info", dir, &[]);
    info["halves"].as_array().unwrap().iter().map(|half| half["state"].clone()).collect()
}

#[test]
fn scrub_mends_a_closed_mirror_and_names_what_both_halves_lack() {
    let (_root, [a, b], options) = mirrored();
    let (wal, other) = (options.open(&a).unwrap(), b.to_str().unwrap());
    let lsns = ["one", "two", "three"].map(|text| wal.commit(text.as_bytes()).unwrap().lsn);
    assert_says(&run(1, "scrub", &a, &[other]), &["Wal::scrub"]);
    drop(wal);
    damage(&a, lsns[0]);
    damage(&b, lsns[1]);
    assert_says(&run(2, "repair", &a, &["--yes"]), &["one half of a mirror"]);
    let report = json(0, "scrub", &a, &[other]);
    assert_eq!((&report["checked_bytes"], &report["mended_bytes"]), (&83.into(), &2.into()));
    for dir in [&a, &b] {
        assert_eq!(json(0, "verify", dir, &[])["records"], 3);
        assert_eq!(states(dir), ["in_service"; 2]);
        damage(dir, lsns[1]);
    }
    assert_eq!(json(3, "scrub", &a, &[other])["error"]["lsn"], lsns[1].to_string());
    assert_says(&run(3, "scrub", &a, &[other]), &["--from the other"]);
}

#[test]
fn promote_asks_first_and_then_lets_an_empty_directory_be_filled() {
    let (_root, [a, b], options) = mirrored();
    options.open(&a).unwrap().commit(b"kept").unwrap();
    fs::remove_dir_all(&a).unwrap();
    assert_eq!(states(&b), ["in_service", "out_of_service"]);
    assert_eq!(json(4, "promote", &b, &[])["applied"], false);
    assert!(options.open(&a).is_err());
    let history = json(0, "promote", &b, &["--yes"])["new_history"].clone();
    let wal = options.open(&a).unwrap();
    assert_eq!(history, wal.history().to_string());
    assert_replays(&wal, &["kept"]);
    assert_eq!(states(&a), ["in_service"; 2]);
    assert_says(&run(2, "promote", &three_records().0, &["--yes"]), &["no half"]);
}

#[cfg(unix)]
#[test]
fn promote_asks_a_running_writer() {
    let (root, [a, b], options) = mirrored();
    let wal = options.open(&a).unwrap();
    assert_says(&run(2, "promote", &a, &["--live", "--yes"]), &["gone on alone"]);
    fs::rename(&b, root.path().join("gone")).unwrap();
    eventually("the log goes on alone", || {
        wal.commit(b"more").unwrap();
        wal.halves()[1].state == pagewal::HalfState::OutOfService
    });
    wal.commit(b"alone").unwrap();
    let (gone, copy) = (root.path().join("gone"), root.path().join("copy"));
    assert_says(&run(2, "backup", &gone, &[copy.to_str().unwrap()]), &["out of service"]);
    assert_says(&run(0, "verify", &gone, &[]), &["out of service"]);
    assert_says(&run(1, "promote", &a, &["--yes"]), &["--live"]);
    let report = json(0, "promote", &a, &["--live", "--yes"]);
    assert_eq!((&report["applied"], &report["new_history"]), (&true.into(), &Value::Null));
    eventually("the new half is filled", || states(&a) == ["in_service"; 2]);
    assert_eq!(json(0, "verify", &b, &[])["end_lsn"], wal.end_lsn().to_string());
}

/// A mirror that has lost its first half and has a bad record in its second, and a backup from before that.
fn damaged_survivor(is_closed: bool) -> (tempfile::TempDir, [PathBuf; 3], Options) {
    let (root, [a, b], options) = mirrored();
    let (wal, [backup, crashed]) =
        (options.open(&a).unwrap(), ["backup", "crashed"].map(|name| root.path().join(name)));
    let lsns = ["one", "two", "three"].map(|text| wal.commit(text.as_bytes()).unwrap().lsn);
    run(0, "backup", &b, &[backup.to_str().unwrap()]);
    wal.commit(b"four").unwrap();
    fs::create_dir(&crashed).unwrap();
    for name in fs::read_dir(&b).unwrap().map(|file| file.unwrap().file_name()) {
        if name != "lock" {
            fs::copy(b.join(&name), crashed.join(name)).unwrap();
        }
    }
    drop(wal);
    if !is_closed {
        fs::remove_dir_all(&b).and_then(|()| fs::rename(crashed, &b)).unwrap();
    }
    fs::remove_dir_all(&a).unwrap();
    damage(&b, lsns[1]);
    (root, [a, b, backup], options)
}

#[test]
fn promote_has_a_damaged_half_mended_first_while_its_backup_counts() {
    for is_closed in [true, false] {
        let (_root, [a, b, backup], options) = damaged_survivor(is_closed);
        assert_says(&run(3, "promote", &b, &["--yes"]), &["--from", "--despite-damage"]);
        run(0, "repair", &b, &["--from", backup.to_str().unwrap(), "--yes"]);
        run(0, "promote", &b, &["--yes"]);
        assert_replays(&options.open(&a).unwrap(), &["one", "two", "three", "four"]);
    }
}

#[test]
fn a_half_that_no_copy_mends_is_promoted_on_request_and_then_repaired() {
    for is_closed in [true, false] {
        let (_root, [a, b, _], options) = damaged_survivor(is_closed);
        assert_says(&run(2, "repair", &b, &["--yes"]), &["promote"]);
        assert_eq!(json(4, "promote", &b, &["--despite-damage"])["applied"], false);
        assert!(json(0, "promote", &b, &["--despite-damage", "--yes"])["applied"] == true);
        run(0, "repair", &b, &["--yes"]);
        assert_replays(&options.open(&a).unwrap(), &["one"]);
    }
}

#[test]
fn a_half_that_was_promoted_with_its_damage_can_still_be_joined_to_a_backup() {
    let (root, [_, b, backup], _) = damaged_survivor(true);
    pagewal::offline::promote(&b).unwrap();
    assert_says(&run(4, "repair", &b, &["--from", backup.to_str().unwrap()]), &["promoted"]);
    fs::rename(b.join("control"), root.path().join("control")).unwrap();
    let joined = root.path().join("joined");
    run(0, "restore", &backup, &[joined.to_str().unwrap(), "--with", b.to_str().unwrap()]);
    assert_replays(&small().open(joined).unwrap(), &["one", "two", "three", "four"]);
}

#[test]
fn a_half_with_a_rebuilt_control_file_is_not_said_to_be_the_one_to_give_up() {
    let (root, [a, b], options) = mirrored();
    options.open(&a).unwrap().commit(b"kept").unwrap();
    fs::remove_file(a.join("control")).unwrap();
    run(0, "repair", &a, &["--rebuild-control", "--yes"]);
    let refusal = options.open(&a).unwrap_err().to_string();
    assert!(refusal.contains("newer") && !refusal.contains("empty"), "{refusal}");
    fs::rename(&b, root.path().join("old")).unwrap();
    assert_replays(&options.open(&a).unwrap(), &["kept"]);
    assert_eq!(states(&b), ["in_service"; 2]);
}
