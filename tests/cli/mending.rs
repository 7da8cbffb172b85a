//! `repair --from`, `--rebuild-control` and `--save-to`, `restore --with` and `dump --skip-damage`.

use std::fs;
use std::path::Path;

use pagewal::{inspect, offline};
use serde_json::{Value, json};
use testkit::fixtures::*;

use crate::support::*;
use crate::{assert_says, damage, json, run, three_records};

fn text(dir: &impl AsRef<Path>) -> &str {
    dir.as_ref().to_str().unwrap()
}

#[test]
fn a_log_is_mended_from_two_damaged_copies_which_stay_as_they_are() {
    let ((dir, wal), backup) = (new_log(), temp_dir());
    let records = fill(&wal, 0);
    wal.backup(&backup).unwrap();
    let archive = archive_of(&wal);
    let history = wal.history();
    drop(wal);
    flip_at(&dir, shifted(records[1].lsn, 100));
    flip_at(&backup, shifted(records[1].lsn, 200));
    fs::remove_file(segment_path(&archive, 1)).unwrap();
    fs::remove_file(segment_path(&dir, 3)).unwrap();
    fs::write(segment_path(&backup, 3), "").unwrap();
    let before = [&dir, &backup, &archive].map(Snapshot::of);

    let from = ["--from", text(&backup), "--from", text(&archive)];
    assert_says(
        &run(4, "repair", &dir, &from),
        &["takes", "a piece of a record", "keeps its history"],
    );
    before[0].assert_unchanged(&dir);
    let done = json(0, "repair", &dir, &[&from[..], &["--yes"]].concat());
    assert_eq!((&done["drops"], &done["keeps_history"]), (&json!([]), &json!(true)));
    assert_eq!(
        (&done["history"], &done["new_history"]),
        (&json!(history.to_string()), &Value::Null)
    );
    let last = done["takes"].as_array().unwrap().last().unwrap();
    assert_eq!((&last["source"], &last["is_piece"]), (&json!(text(&archive)), &json!(false)));
    assert_says(&run(0, "repair", &dir, &from), &["nothing to repair"]);
    before[1].assert_unchanged(&backup);
    before[2].assert_unchanged(&archive);
    assert_holds(&dir, &records);
}

#[test]
fn a_source_that_cannot_serve_is_refused_or_passed_over_with_the_cause() {
    let ((dir, [_, two, three]), (other, _)) = (three_records(), three_records());
    let older = crashed_copy(&dir);
    offline::truncate(&dir, three.lsn).unwrap();
    damage(&dir, two.lsn);
    let inside = older.path().join("saved");
    for (rest, cause) in [
        (&["--from", text(&other)][..], "another log"),
        (&["--from", text(&dir)], "the log itself"),
        (&["--from", text(&inside)], "no log here"),
        (&["--from", text(&older), "--save-to", text(&inside)], "--save-to"),
        (&["--checkpoint", "0x10000"], "--rebuild-control"),
    ] {
        assert_says(&run(2, "repair", &dir, &[rest, &["--yes"]].concat()), &[cause]);
    }
    let plan = json(4, "repair", &dir, &["--from", text(&older)]);
    let cause = &plan["passes_over"][0];
    assert_eq!((&cause["kind"], &cause["file"]), (&json!("diverged"), &json!(text(&older))));
    assert_says(cause["message"].as_str().unwrap(), &["history"]);
    assert_eq!(plan["drops"][0]["from_lsn"], two.lsn.to_string());
}

#[test]
fn a_control_file_is_rebuilt_and_old_files_go_where_they_are_sent() {
    let ((dir, records), elsewhere) = (filled_log(), temp_dir());
    fs::write(dir.path().join("control"), "bad").unwrap();
    assert_says(&run(3, "verify", &dir, &[]), &["--rebuild-control"]);
    let checkpoint = records[4].lsn.to_string();
    let rest = ["--rebuild-control", "--checkpoint", &checkpoint, "--save-to", text(&elsewhere)];
    assert_says(&run(4, "repair", &dir, &rest), &["truncation", "slots"]);
    let done = json(0, "repair", &dir, &[&rest[..], &["--yes"]].concat());
    assert_eq!(
        (&done["rebuilds_control"], &done["drops"][0]["to_lsn"]),
        (&json!(true), &json!(checkpoint))
    );
    assert_eq!(done["new_history"], inspect::open(&dir).unwrap().history().to_string());
    let saved = Path::new(done["old_files"].as_str().unwrap());
    assert_eq!(saved.parent(), Some(elsewhere.path()));
    assert_eq!(fs::read(saved.join("control")).unwrap(), b"bad");
    assert_says(&run(0, "repair", &dir, &rest), &["nothing to repair", "it stays"]);
    assert_holds(&dir, &records[4..]);
}

#[test]
fn a_restore_joins_copies_and_stops_at_what_none_has() {
    let ((dir, wal), [backup, whole, part]) = (new_log(), [(); 3].map(|()| temp_dir()));
    wal.backup(&backup).unwrap();
    let mut records = fill(&wal, 0);
    let archive = archive_of(&wal);
    records.extend(fill(&wal, 1));
    drop(wal);
    fs::remove_file(dir.path().join("control")).unwrap();
    fs::remove_file(segment_path(&dir, 2)).unwrap();

    let done = json(
        0,
        "restore",
        &backup,
        &[text(&whole), "--with", text(&archive), "--with", text(&dir)],
    );
    let sources = Vec::from_iter(done["takes"].as_array().unwrap().iter().map(|it| &it["source"]));
    assert_eq!(
        (sources, &done["lost"]),
        (vec![&json!(text(&archive)), &json!(text(&dir))], &Value::Null)
    );
    assert_holds(&whole, &records);

    let rest = [text(&part), "--with", text(&dir)];
    let lost = json(3, "restore", &backup, &rest)["lost"]["from_lsn"].take();
    run(0, "restore", &backup, &[&rest[..], &["--to", lost.as_str().unwrap()]].concat());
    assert_holds(&part, &records[..6]);
    let inside = dir.path().join("new");
    assert_says(&run(2, "restore", &backup, &[text(&inside), "--with", text(&dir)]), &["within"]);
}

#[test]
fn a_dump_that_skips_damage_shows_each_gap_and_still_fails() {
    let (dir, [_, two, three]) = three_records();
    assert_eq!(run(0, "dump", &dir, &["--skip-damage"]), run(0, "dump", &dir, &[]));
    damage(&dir, two.lsn);
    let gap = format!("{} gap to {}", two.lsn, three.lsn);
    assert_says(&run(3, "dump", &dir, &["--skip-damage"]), &["one\n", &gap, "three\n"]);
    assert!(run(3, "dump", &dir, &["--skip-damage", "--format", "raw"]).starts_with("onethree0x"));
    let lines = run(3, "dump", &dir, &["--skip-damage", "--json"]);
    let item: Value = serde_json::from_str(lines.lines().nth(1).unwrap()).unwrap();
    assert_eq!(item["gap"]["to_lsn"], three.lsn.to_string());
    let stats = json(3, "dump", &dir, &["--skip-damage", "--stats"]);
    assert_eq!((&stats["records"], &stats["gaps"][0]), (&json!(2), &item["gap"]));
    let after =
        run(0, "dump", &dir, &["--skip-damage", "--from", &shifted(two.lsn, 1).to_string()]);
    assert_eq!(after.lines().count(), 1);
    assert!(
        !run(0, "dump", &dir, &["--skip-damage", "--to", &two.lsn.to_string()]).contains("gap")
    );
}
