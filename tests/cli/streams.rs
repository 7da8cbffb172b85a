//! Logs of streams: listing, dumping and verifying them, and what a cut costs them.

#[expect(dead_code)]
#[path = "../features/forge.rs"]
mod forge;

use std::io::Read;

use pagewal::streams::{Change, Streams};
use pagewal::{Options, inspect};
use serde_json::json;
use tempfile::TempDir;
use testkit::keys::{key, keys};

use super::*;

fn commit(streams: &Streams, fill: impl FnOnce(&mut Change)) -> Appended {
    let mut change = Change::new();
    fill(&mut change);
    streams.commit(&mut change).unwrap()
}

/// A closed log of the streams 7, 8 and 9, and the start of the changes that only 7 and 9 have.
fn three_streams(options: Options) -> (TempDir, Lsn) {
    let dir = temp_dir();
    let streams = options.open_streams(&dir).unwrap();
    commit(&streams, |change| {
        change.push(7, 1, b"gone");
        change.push(7, 2, b"two");
        change.trim(7, 2);
        change.put(7, b"vote\n", b"\x1b[2J");
        change.put(8, b"k", b"v");
    });
    let later = commit(&streams, |change| change.push(7, 3, b"\xff\x07"));
    commit(&streams, |change| change.push(9, 5, b"five"));
    (dir, later.lsn)
}

fn lines(dir: impl AsRef<Path>, rest: &[&str]) -> Vec<Value> {
    let text = run(0, "dump", dir, &[rest, &["--json"]].concat());
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn losses(plan: &Value) -> Value {
    json!(["set_back_streams", "incomplete_streams"].map(|key| plan.get(key).unwrap()))
}

fn path(dir: &TempDir) -> &str {
    dir.path().to_str().unwrap()
}

#[test]
fn info_lists_the_streams_and_a_plain_log_has_no_word_of_them() {
    let (dir, _) = three_streams(small());
    let info = json(0, "info", &dir, &[]);
    let expected = json!([
        {"id": 7, "first_index": 2, "end_index": 4, "entry_bytes": 5, "values": 1},
        {"id": 8, "first_index": 0, "end_index": 0, "entry_bytes": 0, "values": 1},
        {"id": 9, "first_index": 5, "end_index": 6, "entry_bytes": 4, "values": 0},
    ]);
    assert_eq!((&info["streams"], &info["incomplete_streams"]), (&expected, &json!([])));
    assert_says(&run(0, "info", &dir, &[]), &["7: 2..4, entries 2 (5 B), values 1"]);

    let ((plain, [_, two, _]), to) = (three_records(), temp_dir());
    for (code, name, rest) in [
        (0, "info", &["--json"][..]),
        (0, "verify", &["--json"]),
        (0, "repair", &["--json"]),
        (0, "restore", &[path(&to), "--json"]),
        (4, "truncate", &[&two.lsn.to_string(), "--json"]),
    ] {
        let said = run(code, name, &plain, rest);
        assert!(!said.contains("stream") && !said.contains("index"), "{said}");
    }
}

#[test]
fn damage_that_hides_the_streams_leaves_the_rest_of_info() {
    let (dir, later) = three_streams(small());
    damage(&dir, later);
    let info = json(3, "info", &dir, &[]);
    assert_eq!((&info["features"], info.get("streams")), (&json!(["streams"]), Some(&Value::Null)));
    assert_eq!(info["error"]["lsn"], later.to_string());
}

#[test]
fn dump_prints_the_values_and_then_the_entries_of_one_stream() {
    let (dir, _) = three_streams(small());
    let dump = |rest: &[&str]| run(0, "dump", &dir, &[&["--stream", "7"], rest].concat());
    let values = "key        5  vote\\n\nvalue      4  \\x1b[2J\n";
    assert_eq!(dump(&[]), format!("{values}2          3  two\n3          2  \\xff\\x07\n"));
    assert_eq!(dump(&["--from-index", "4"]), values);
    assert_eq!(dump(&["--format", "raw", "--limit", "1"]), "two");
    assert_says(&dump(&["--format", "hex"]), &["766f74650a", "1b5b324a", "ff07"]);
    let key = json!({"size": 5, "text": "vote\n"});
    assert_eq!(
        lines(&dir, &["--stream", "7"]),
        [
            json!({"key": key, "value": {"size": 4, "text": "\x1b[2J"}}),
            json!({"index": 2, "size": 3, "text": "two"}),
            json!({"index": 3, "size": 2, "hex": "ff07"}),
        ]
    );
    assert_eq!(
        lines(&dir, &["--stream", "7", "--from-index", "3", "--max-bytes", "1"]),
        [
            json!({"key": key, "value": {"size": 4, "text": "\x1b"}}),
            json!({"index": 3, "size": 2, "hex": "ff"}),
        ]
    );
    let stats = json(0, "dump", &dir, &["--stream", "7", "--stats"]);
    assert_eq!((&stats["entries"], &stats["data_bytes"]), (&json!(2), &json!(5)));
}

#[test]
fn a_long_stream_of_a_live_log_is_dumped_whole() {
    let dir = temp_dir();
    let streams = Streams::open(&dir).unwrap();
    let size = |index| if index % 3000 == 0 { 700 * KIB } else { 0 };
    commit(&streams, |change| {
        (0..10_000).for_each(|index| change.push(1, index, &vec![b'x'; size(index)]))
    });
    let expected =
        (0..10_000).map(|index| json!({"index": index, "size": size(index), "text": ""}));
    assert!(lines(&dir, &["--stream", "1", "--max-bytes", "0"]).into_iter().eq(expected));
    assert_eq!(json(0, "dump", &dir, &["--stream", "1", "--stats", "-n", "5000"])["entries"], 5000);
}

#[test]
fn a_dump_goes_on_after_a_live_log_has_moved_its_entries() {
    let dir = temp_dir();
    // The limit makes copying begin soon.
    let streams = small().max_size(12 << 20).open_streams(&dir).unwrap();
    // More segments than a reader keeps open.
    let entries = Vec::from_iter((0..56).map(|index| payload(index, 64 * KIB)));
    for (index, entry) in (0..).zip(&entries) {
        commit(&streams, |change| change.push(1, index, entry));
    }
    // It waits at the full pipe, before its second read.
    let mut child = command("dump", &dir, &["--stream", "1", "--format", "raw"]).spawn().unwrap();
    let mut first = [0];
    child.stdout.as_mut().unwrap().read_exact(&mut first).unwrap();
    let (end, mut index) = (streams.end_lsn(), 0);
    eventually("their segments are gone", || {
        commit(&streams, |change| {
            change.push(2, index, &entries[0]);
            change.trim(2, index);
        });
        index += 1;
        streams.first_lsn() > shifted(end, SEGMENT as i64)
    });
    drop(streams);
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!([&first[..], &output.stdout].concat() == entries.concat());
}

#[test]
fn a_dump_of_a_stream_that_cannot_be_done_names_its_cause() {
    let ((dir, _), (plain, _)) = (three_streams(small()), three_records());
    assert_says(&run(2, "dump", &plain, &["--stream", "7"]), &["no streams"]);
    assert_says(&run(2, "dump", &dir, &["--stream", "6", "--json"]), &["no stream 6", "not_found"]);
    assert_says(&run(2, "dump", &dir, &["--from-index", "2"]), &["--stream"]);
    for (rest, cause) in [
        (&["--from-index", "1"][..], "2..4"),
        (&["--from-index", "5"], "2..4"),
        (&["--from-index", "18446744073709551615"], "2..4"),
        (&["--format", "raw", "--json"], "disagree"),
        (&["--from", "0"], "cannot be used with"),
        (&["--to", "0"], "cannot be used with"),
        (&["--from-time", "2026-03-01T12:00:00Z"], "cannot be used with"),
        (&["--to-time", "2026-03-01T12:00:00Z"], "cannot be used with"),
        (&["--follow"], "cannot be used with"),
    ] {
        assert_says(&run(2, "dump", &dir, &[&["--stream", "7"], rest].concat()), &[cause]);
    }
    // Nor is it ignored beside an option that `--stream` refuses.
    run(2, "dump", &dir, &["--from-index", "2", "--from", "0"]);
}

#[test]
fn verify_finds_a_saved_index_that_differs_from_the_records() {
    let dir = temp_dir();
    let streams = small().open_streams(&dir).unwrap();
    let note = || inspect::open(&dir).map(|log| log.last_checkpoint().note).ok();
    let first_note = note();
    for index in 0..80 {
        commit(&streams, |change| change.push(7, index, &payload(index, 4 * KIB)));
    }
    eventually("the index is saved again", || note().is_some_and(|it| Some(it) != first_note));
    drop(streams);
    assert_eq!(json(0, "verify", &dir, &[])["index_checked"], true);

    let (mut reader, mut locations) = (inspect::open(&dir).unwrap().replay().unwrap(), None);
    while let Some(record) = reader.next_record().unwrap() {
        locations = (record.data()[0] == 9).then_some(record.lsn()).or(locations);
    }
    // The length of the last entry that was saved.
    forge::record(&dir, locations.unwrap(), |bytes| bytes[bytes.len() - 2] += 1);
    inspect::verify(&dir).unwrap();
    let found = json(3, "verify", &dir, &[]);
    assert_eq!((&found["verdict"], found.get("whole_to_lsn")), (&json!("damaged"), None));
    assert_says(&run(3, "verify", &dir, &[]), &["stream 7"]);
}

#[test]
fn each_cut_names_the_streams_that_it_sets_back() {
    let ((dir, later), to) = (three_streams(small()), temp_dir());
    let (at, expected) = (later.to_string(), json!([[7, 9], []]));
    assert_eq!(losses(&json(0, "restore", &dir, &[path(&to), "--to", &at])), expected);
    assert_eq!(losses(&json(0, "repair", &dir, &[])), json!([[], []]));
    assert_says(&run(4, "truncate", &dir, &[&at]), &["streams set back  7, 9"]);
    assert_eq!(losses(&json(0, "truncate", &dir, &[&at, "--yes"])), expected);

    // The damage hides which streams the dropped changes were to.
    let (dir, later) = three_streams(small());
    damage(&dir, later);
    assert_eq!(losses(&json(4, "repair", &dir, &[])), json!([[7, 8], []]));
    assert_eq!(losses(&json(0, "repair", &dir, &["--yes"])), json!([[7, 8], []]));
    assert_eq!(small().open_streams(&dir).unwrap().ids(), [7, 8]);
}

#[test]
fn an_archive_that_starts_late_has_incomplete_streams_and_only_text_shortens_their_list() {
    let [dir, archive, to, again, short] = [(); 5].map(|()| temp_dir());
    let streams = small().open_streams(&dir).unwrap();
    streams.create_slot("archive", streams.first_lsn()).unwrap();
    let [_, second, _] = [0, 1, 2].map(|index| {
        let pushed = commit(&streams, |change| (0..100).for_each(|id| change.push(id, index, b"")));
        streams.switch_segment().unwrap();
        pushed
    });
    let mut finished = streams.finished_segments(second.lsn).unwrap();
    finished.next_segment().unwrap().unwrap().copy_to(&archive).unwrap();

    let all = Vec::from_iter(0..100);
    assert_eq!(json(0, "info", &archive, &[])["incomplete_streams"], json!(all));
    assert_eq!(losses(&json(0, "restore", &archive, &[path(&to)])), json!([[], all]));
    assert_says(&run(0, "restore", &archive, &[path(&again)]), &["18, 19 and 80 more"]);

    // Behind a gap, anything may have been done to any of them.
    finished.next_segment().unwrap();
    commit(&streams, |change| change.push(0, 3, b""));
    streams.switch_segment().unwrap();
    finished.next_segment().unwrap().unwrap().copy_to(&archive).unwrap();
    let plan = json(0, "restore", &archive, &[path(&short), "--to", &second.end.to_string()]);
    assert_eq!(losses(&plan), json!([all, all]));
}

#[test]
fn an_encrypted_log_names_its_streams_only_with_its_key() {
    let (dir, later) = three_streams(small().encryption(keys(&[1])));
    let ([files, to, again], at) = ([(); 3].map(|()| temp_dir()), later.to_string());
    let [right, wrong] = [1, 2].map(|id| {
        let file = files.path().join(id.to_string());
        std::fs::write(&file, key(id)).unwrap();
        format!("--key-file={}", file.display())
    });

    let info = json(0, "info", &dir, &[]);
    assert_eq!((&info["key_ids"], info.get("streams")), (&json!([1]), Some(&Value::Null)));
    assert_says(&run(0, "info", &dir, &[]), &["needs key 1", "--key-file"]);
    assert_eq!(json(0, "info", &dir, &[&right])["streams"][2]["id"], 9);
    assert_says(&run(2, "dump", &dir, &["--stream", "9"]), &["needs key 1"]);
    assert_eq!(lines(&dir, &["--stream", "9", &right])[0]["text"], "five");
    assert_eq!(json(0, "verify", &dir, &[])["index_checked"], false);
    assert_eq!(json(0, "verify", &dir, &[&right])["index_checked"], true);

    let before = Snapshot::of(&dir);
    run(2, "info", &dir, &[&wrong]);
    run(2, "truncate", &dir, &[&at, "--yes", &wrong]);
    run(2, "restore", &dir, &[path(&to), &wrong]);
    before.assert_unchanged(&dir);
    assert_eq!(segment_count(&to), 0);

    let (named, unnamed) = (json!([[7, 9], []]), json!([null, null]));
    assert_eq!(losses(&json(0, "restore", &dir, &[path(&to), "--to", &at, &right])), named);
    assert_eq!(losses(&json(0, "restore", &dir, &[path(&again), "--to", &at])), unnamed);
    assert_eq!(losses(&json(4, "truncate", &dir, &[&at, &right])), named);
    assert_says(&run(4, "truncate", &dir, &[&at]), &["cannot be named", "--key-file"]);
    damage(&dir, later);
    assert_eq!(losses(&json(4, "repair", &dir, &[&right])), json!([[7, 8], []]));
    assert_eq!(losses(&json(0, "repair", &dir, &["--yes"])), unnamed);
}

#[test]
fn a_repair_that_drops_nothing_sets_no_stream_back() {
    for number in [9, 11] {
        let dir = testkit::fixtures::copy_golden("v2-streams");
        testkit::fixtures::flip(testkit::fixtures::segment_path(&dir, number), 17);
        assert_eq!(losses(&json(4, "repair", &dir, &[])), json!([[], []]));
    }
}

#[test]
fn verify_finds_a_saved_value_that_was_never_put() {
    let dir = temp_dir();
    let streams = small().open_streams(&dir).unwrap();
    let first = streams.first_lsn();
    commit(&streams, |change| change.push(7, 0, b"holds the first segment"));
    commit(&streams, |change| change.put(7, b"vote", b"1"));
    eventually("the index has been saved again", || {
        commit(&streams, |change| {
            change.push(8, streams.range(8).map_or(0, |it| it.end), &[7; 4096])
        });
        streams.first_lsn() > first
    });
    drop(streams);
    let (mut reader, mut value) = (inspect::open(&dir).unwrap().replay().unwrap(), None);
    while let Some(record) = reader.next_record().unwrap() {
        value = (record.data()[0] == 10).then_some(record.lsn()).or(value);
    }
    forge::record(&dir, value.unwrap(), |bytes| bytes[bytes.len() - 1] += 1);
    assert_says(&run(3, "verify", &dir, &[]), &["stream 7"]);
}
