//! `info`, `dump`, `verify` and `backup`.

use std::io::{BufRead, BufReader};

use pagewal::Wal;
use serde_json::json;

use super::*;

#[test]
fn info_tells_positions_slots_and_whether_the_log_was_closed() {
    let (dir, wal) = new_log();
    let first = wal.commit(&[0; 1000]).unwrap();
    wal.create_slot("slow\x1b[2J", first.lsn).unwrap();
    wal.checkpoint_with(first.end, b"snap\x07").unwrap();
    let last = wal.commit(b"x").unwrap();
    assert_eq!(json(0, "info", &dir, &[])["status"], "not_closed");
    wal.close().unwrap();

    let info = json(0, "info", &dir, &[]);
    let slot =
        json!({"name": "slow\x1b[2J", "lsn": "0x10000", "held_bytes": 1024, "behind_bytes": 1049});
    assert_eq!((&info["status"], &info["slots"]), (&json!("closed"), &json!([slot])));
    assert_eq!(info["checkpoint_lsn"], first.end.to_string());
    assert_eq!(info["end_lsn"], last.end.to_string());
    assert_eq!(info["segment_files"], segment_count(&dir));
    assert!(info["disk_use_bytes"].as_u64().unwrap() > (segment_count(&dir) * SEGMENT) as u64);
    assert_says(
        &run(0, "info", &dir, &[]),
        &["closed cleanly", "snap\\x07", "holds back 1.00 KiB"],
    );
}

#[test]
fn every_format_but_raw_escapes_what_could_command_a_terminal() {
    let (dir, wal) = new_log();
    let records: [&[u8]; 2] = ["é\\\x1b\n\x7f\u{9b}\u{202e}😀".as_bytes(), b"\xff\0"];
    wal.flush(wal.append_batch(&mut batch_of(records)).unwrap().lsn).unwrap();

    let text = "0x10000     15+ é\\\\\\x1b\\n\\x7f\\u{9b}\\u{202e}😀\n0x10027      2  \\xff\\x00\n";
    assert_eq!(run(0, "dump", &dir, &[]), text);
    assert!(run(0, "dump", &dir, &["--format", "HEX"]).ends_with(" 2  ff00\n"));
    let raw = command("dump", &dir, &["--format", "raw"]).output().unwrap();
    assert_eq!(raw.stdout, records.concat());
    let lines = run(0, "dump", &dir, &["--format", "jsonl"]);
    assert!(lines.is_ascii());
    let lines = Vec::from_iter(lines.lines().map(|line| line.parse::<Value>().unwrap()));
    assert_eq!(lines[0]["text"].as_str().unwrap().as_bytes(), records[0]);
    let last =
        json!({"lsn": "0x10027", "end": "0x10041", "ends_batch": true, "size": 2, "hex": "ff00"});
    assert_eq!(lines[1], last);
}

#[test]
fn dump_takes_a_range_a_limit_and_sizes_as_people_type_them() {
    let (dir, [_, two, three]) = three_records();
    let raw = |rest: &[&str]| run(0, "dump", &dir, &[rest, &["--format", "raw"]].concat());
    assert_eq!(raw(&["--from", &u64::from(two.lsn).to_string()]), "twothree");
    assert_eq!(raw(&["--from", "0", "--to", &three.lsn.to_string()]), "onetwo");
    assert_eq!(raw(&["--limit", "1"]) + &raw(&["-n", "0"]), "one");
    assert_eq!(raw(&["--max-bytes", "2"]), "ontwth");

    small().open(&dir).unwrap().commit(&[b'x'; 5000]).unwrap();
    for size in [&["4KiB"][..], &["4k"], &["4 KB"], &["4", "kB"], &["4", "k"], &["4096"]] {
        assert_eq!(raw(&[&["--max-bytes"], size].concat()).len(), 11 + 4096, "{size:?}");
    }
    assert_eq!(raw(&["--max-bytes=1", "KB"]).len(), 11 + 1024);
    assert_eq!(json(0, "dump", &dir, &["--format", "hex"])["hex"], "6f6e65");
    let stats = json(0, "dump", &dir, &["--stats"]);
    let histogram =
        [(4, 2), (8, 1), (8192, 1)].map(|(size, n)| json!({"up_to_bytes": size, "records": n}));
    assert_eq!((&stats["data_bytes"], &stats["histogram"]), (&json!(5011), &json!(histogram)));
}

#[test]
fn a_path_may_have_spaces_accents_or_a_slash_or_name_a_segment() {
    let parent = temp_dir();
    let dir = parent.path().join("journal d'été");
    small().open(&dir).unwrap().commit(b"one").unwrap();
    for path in [dir.clone(), dir.join(""), dir.join("0000000000000001.wal")] {
        assert_eq!(json(0, "verify", path, &[])["records"], 1);
    }
    let inside = command("verify", "0000000000000001.wal", &[]).current_dir(&dir).output();
    assert!(inside.unwrap().status.success());
}

#[test]
fn verify_tells_a_torn_tail_from_damage() {
    let (dir, [_, two, _]) = three_records();
    let control = std::fs::read(dir.path().join("control")).unwrap();
    assert_eq!(json(0, "verify", &dir, &[])["verdict"], "whole");

    // The control file of a writer that has not closed, and a last record that is not all there.
    let wal = small().open(&dir).unwrap();
    let while_open = std::fs::read(dir.path().join("control")).unwrap();
    let last = wal.commit(b"torn").unwrap();
    drop(wal);
    std::fs::write(dir.path().join("control"), while_open).unwrap();
    damage(&dir, shifted(last.lsn, 1));
    let torn = json(0, "verify", &dir, &[]);
    assert_eq!((&torn["verdict"], &torn["records"]), (&json!("torn_tail"), &json!(3)));

    std::fs::write(dir.path().join("control"), control).unwrap();
    let offset = damage(&dir, two.lsn);
    let error = &json(3, "verify", &dir, &[])["error"];
    assert_eq!((&error["offset"], &error["lsn"]), (&json!(offset), &json!(two.lsn.to_string())));
    assert!(error["file"].as_str().unwrap().ends_with("0000000000000001.wal"));
    assert_says(&run(3, "dump", &dir, &[]), &["one\n", "damaged"]);
    assert_says(&run(3, "dump", &dir, &["--format", "json"]), &[r#"{"error":{"kind":"damaged""#]);
}

#[test]
fn the_reading_commands_change_nothing_and_work_on_a_live_log() {
    let ((dir, _), copies) = (three_records(), temp_dir());
    let read_all = |copy: &str| {
        let copy = copies.path().join(copy);
        ["info", "dump", "verify"].iter().for_each(|name| _ = run(0, name, &dir, &[]));
        run(0, "backup", &dir, &[copy.to_str().unwrap()]);
        assert_says(&run(2, "backup", &dir, &[copy.to_str().unwrap()]), &["already holds"]);
        Wal::open(copy).unwrap()
    };
    std::fs::remove_file(dir.path().join("lock")).unwrap();
    let before = Snapshot::of(&dir);
    let inside = dir.path().join("copy");
    assert_says(&run(2, "backup", &dir, &[inside.to_str().unwrap()]), &["within the source"]);
    assert_replays(&read_all("of closed"), &["one", "two", "three"]);
    before.assert_unchanged(&dir);

    let wal = small().open(&dir).unwrap();
    wal.commit(b"four").unwrap();
    assert_replays(&read_all("of live"), &["one", "two", "three", "four"]);
}

#[test]
fn follow_goes_on_across_a_restart_and_stops_at_a_new_history() {
    let (dir, [one, _, three]) = three_records();
    let from = three.lsn.to_string();
    let mut child = command("dump", &dir, &["--follow", "--from", &from]).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().ends_with("three"));
    for text in ["four", "five"] {
        let wal = small().open(&dir).unwrap();
        wal.commit(text.as_bytes()).unwrap();
        assert!(lines.next().unwrap().ends_with(text));
    }
    pagewal::offline::truncate(&dir, one.end).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_says(&String::from_utf8(output.stderr).unwrap(), &["new history"]);
}

#[test]
fn a_closed_pipe_ends_the_output_quietly_and_hides_no_damage() {
    let (dir, [_, two, _]) = three_records();
    let into_closed_pipe = |name, rest: &[&str]| {
        let (_, pipe) = std::io::pipe().unwrap();
        let output = command(name, &dir, rest).stdout(pipe).output().unwrap();
        (output.status.code().unwrap(), output.stderr.is_empty())
    };
    for name in ["info", "dump", "verify"] {
        assert_eq!(
            [into_closed_pipe(name, &[]), into_closed_pipe(name, &["--json"])],
            [(0, true); 2]
        );
    }
    damage(&dir, two.lsn);
    assert_eq!(into_closed_pipe("verify", &[]), (3, false));
}
