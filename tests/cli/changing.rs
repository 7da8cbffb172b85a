//! `repair`, `truncate`, `restore` and `remove-slot`.

use pagewal::{ErrorKind, Wal, inspect};
use serde_json::json;

use super::*;

/// The steps of `docs/command-line.md`.
#[test]
fn a_damaged_log_is_diagnosed_repaired_and_reopened() {
    let (dir, [_, two, three]) = three_records();
    assert_says(&run(0, "repair", &dir, &["--yes"]), &["nothing to repair"]);
    let offset = damage(&dir, two.lsn).to_string();
    let (before, [from, to]) =
        (Snapshot::of(&dir), [two.lsn, three.end].map(|lsn| lsn.to_string()));
    assert_fails(inspect::verify(&dir), ErrorKind::Damaged, &[]);

    assert_says(&run(3, "verify", &dir, &[]), &["damaged", "0000000000000001.wal", &offset, &from]);
    assert_says(&run(4, "repair", &dir, &[]), &[&format!("{from} to {to}"), "--yes"]);
    before.assert_unchanged(&dir);
    let repaired = json(0, "repair", &dir, &["--yes"]);
    assert_eq!(repaired["drops"], json!([{"from": from, "to": to, "bytes": 56}]));
    assert!(Path::new(repaired["old_files"].as_str().unwrap()).join("control").exists());
    assert_says(&run(0, "verify", &dir, &[]), &["whole"]);

    let wal = Wal::open(&dir).unwrap();
    wal.commit(b"new").unwrap();
    assert_replays(&wal, &["one", "new"]);
}

#[test]
fn truncate_shows_all_that_it_would_drop_and_acts_only_with_yes_on_a_closed_log() {
    let (dir, [_, two, three]) = three_records();
    let (wal, at) = (small().open(&dir).unwrap(), two.lsn.to_string());
    wal.create_slot("behind", two.lsn).unwrap();
    wal.create_slot("replica", three.end).unwrap();
    wal.checkpoint(three.lsn).unwrap();
    assert_says(&run(1, "truncate", &dir, &[&at, "--yes"]), &["in use"]);
    drop(wal);

    let before = Snapshot::of(&dir);
    let plan = json(4, "truncate", &dir, &[&at]);
    let shown = ["drops_records", "moves_slots", "moves_checkpoint"].map(|key| &plan[key]);
    assert_eq!(json!(shown), json!([2, ["replica"], true]));
    before.assert_unchanged(&dir);
    run(0, "truncate", &dir, &[&at, "--yes"]);
    assert_eq!(Wal::open(&dir).unwrap().end_lsn(), two.lsn);
}

#[test]
fn remove_slot_shows_what_only_that_slot_keeps() {
    let (dir, [one, two, three]) = three_records();
    let wal = small().open(&dir).unwrap();
    wal.create_slot("old", one.lsn).unwrap();
    wal.create_slot("newer", two.lsn).unwrap();
    wal.checkpoint(three.end).unwrap();
    drop(wal);

    assert_eq!(json(4, "remove-slot", &dir, &["old"])["drops"][0]["to"], two.lsn.to_string());
    assert_eq!(json(4, "remove-slot", &dir, &["newer"])["drops"][0]["bytes"], 0);
    run(0, "remove-slot", &dir, &["old", "--yes"]);
    let slots = Wal::open(&dir).unwrap().slots();
    assert_eq!(Vec::from_iter(slots.iter().map(|slot| &slot.name)), ["newer"]);
}

#[test]
fn restore_makes_a_log_up_to_a_point_and_overwrites_none() {
    let ((dir, [one, _, three]), parent) = (three_records(), temp_dir());
    let [archive, to] = ["archive", "restored"].map(|name| parent.path().join(name));
    let wal = small().open(&dir).unwrap();
    wal.switch_segment().unwrap();
    let segment = wal.finished_segments(one.lsn).unwrap().next_segment().unwrap().unwrap();
    segment.copy_to(&archive).unwrap();
    drop(wal);

    assert_says(&run(2, "repair", &archive, &["--yes"]), &["is an archive"]);
    assert_says(&run(2, "restore", &archive, &[dir.path().to_str().unwrap()]), &["already holds"]);
    run(0, "restore", &archive, &[to.to_str().unwrap(), "--until", &three.lsn.to_string()]);
    assert_replays(&Wal::open(&to).unwrap(), &["one", "two"]);
}
