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
