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
    assert_says(&run(3, "truncate", &dir, &[&from, "--yes"]), &["repair"]);
    assert_says(&run(4, "repair", &dir, &[]), &[&format!("{from} to {to}"), "--yes"]);
    before.assert_unchanged(&dir);
    let repaired = json(0, "repair", &dir, &["--yes"]);
    assert_eq!(repaired["drops"], json!([{"from_lsn": from, "to_lsn": to, "bytes": 56}]));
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
    assert_eq!(json(1, "truncate", &dir, &[&at])["error"]["kind"], "locked");
    let mut batch = batch_of(["a", "b"]);
    wal.append_batch(&mut batch).unwrap();
    drop(wal);

    let before = Snapshot::of(&dir);
    let inside = batch.lsns().last().unwrap().to_string();
    assert_says(&run(2, "truncate", &dir, &[&inside]), &["middle of a batch"]);
    let plan = json(4, "truncate", &dir, &[&at]);
    let shown = ["drops_records", "moves_slots", "moves_checkpoint"].map(|key| &plan[key]);
    assert_eq!(json!(shown), json!([4, ["replica"], true]));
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

    assert_eq!(json(4, "remove-slot", &dir, &["old"])["drops"][0]["to_lsn"], two.lsn.to_string());
    assert_eq!(json(4, "remove-slot", &dir, &["newer"])["drops"], json!([]));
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
    run(0, "restore", &archive, &[to.to_str().unwrap(), "--to", &three.lsn.to_string()]);
    assert_replays(&Wal::open(&to).unwrap(), &["one", "two"]);
}

#[test]
fn a_damaged_source_restores_up_to_where_verify_says_that_it_is_whole() {
    let ((dir, [_, two, _]), to) = (three_records(), temp_dir());
    damage(&dir, two.lsn);
    let (whole, path) =
        (json(3, "verify", &dir, &[])["whole_to_lsn"].take(), to.path().to_str().unwrap());
    run(3, "restore", &dir, &[path]);
    run(2, "restore", &dir, &[path, "--to", &shifted(two.lsn, -1).to_string()]);
    run(0, "restore", &dir, &[path, "--to", whole.as_str().unwrap()]);
    assert_replays(&Wal::open(&to).unwrap(), &["one"]);
}

#[test]
fn a_lost_control_file_is_rebuilt_only_on_request() {
    let (dir, _) = three_records();
    std::fs::write(dir.path().join("control"), "").unwrap();
    assert_says(&run(3, "repair", &dir, &["--yes"]), &["--rebuild-control"]);
}

#[test]
#[cfg(target_os = "linux")] // Only Linux has both `/dev/full` and a root.
fn nothing_is_dropped_unseen_or_by_root_from_the_log_of_another() {
    let (dir, [_, two, _]) = three_records();
    let (before, rest) = (Snapshot::of(&dir), [&two.lsn.to_string(), "--yes"]);
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let output = command("truncate", &dir, &rest).stdout(full).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    // Only root may give a file away.
    if std::os::unix::fs::chown(dir.path().join("control"), Some(4321), None).is_ok() {
        assert_says(&run(2, "truncate", &dir, &rest), &["user 4321"]);
    }
    before.assert_unchanged(&dir);
}
