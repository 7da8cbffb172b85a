//! Encrypted logs, key files and times.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;
use testkit::keys::{key, keys};

use crate::support::*;
use crate::{assert_says, damage, json, run};

/// A third of its 795 records is plain, a third under key 1, and a third under key 2, with times.
fn rotated() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join("golden").join("v2-rotated")
}

fn key_file(dir: impl AsRef<Path>, name: &str, content: impl AsRef<[u8]>) -> String {
    let path = dir.as_ref().join(name);
    fs::write(&path, content).unwrap();
    path.into_os_string().into_string().unwrap()
}

#[test]
fn info_shows_the_version_the_features_the_keys_and_the_times() {
    let info = json(0, "info", rotated(), &[]);
    assert_eq!(info["format_version"], 2);
    assert_eq!(info["features"], json!(["lz4", "encryption", "times"]));
    assert_eq!((&info["key_ids"], &info["note_is_hidden"]), (&json!([1, 2]), &json!(true)));
    let [first, last] = ["first_time", "last_time"].map(|key| info[key].as_str().unwrap());
    assert!(first.starts_with("2026-03-01T12:00:00.") && first != last);
    assert_says(
        &run(0, "info", rotated(), &[]),
        &["lz4, encryption, times", "1, 2", "encrypted", last],
    );

    let (dir, _wal) = new_log();
    let info = json(0, "info", &dir, &[]);
    let found =
        ["format_version", "features", "key_ids", "first_time"].map(|key| info[key].clone());
    assert_eq!(found, [json!(1), json!([]), json!([]), json!(null)]);
}

#[test]
fn a_key_file_is_taken_as_people_save_it_with_or_without_its_id() {
    let (dir, digits) = (temp_dir(), hex::encode(key(1)));
    let second = key_file(&dir, "second", key(2));
    for content in [
        key(1).to_vec(),
        [&key(1)[..], b"\n"].concat(),
        digits.clone().into(),
        format!("{}\r\n", digits.to_uppercase()).into(),
        format!("\u{feff}{digits}\n\n").into(),
    ] {
        let first = key_file(&dir, "first", content);
        for words in
            [[second.clone(), first.clone()], [format!("1={first}"), format!("2={second}")]]
        {
            let words = ["--stats", "--key-file", &words[0], "--key-file", &words[1]];
            assert_eq!(json(0, "dump", rotated(), &words)["records"], 795);
        }
    }
}

#[test]
fn a_key_that_is_missing_wrong_or_no_key_names_its_cause_and_is_never_printed() {
    let (dir, digits) = (temp_dir(), hex::encode(key(1)));
    let [first, second, other] = [1, 2, 3].map(|id| key_file(&dir, &id.to_string(), key(id)));
    let short = key_file(&dir, "short", &digits[2..]);
    let (mislabelled, unneeded) = (format!("2={first}"), format!("3={other}"));
    for (word, kind, cause) in [
        (&first, "wrong_key", "needs key 2"),
        (&other, "wrong_key", "[1, 2]"),
        (&unneeded, "wrong_key", "[1, 2]"),
        (&mislabelled, "wrong_key", "key 2 is not"),
        (&short, "misuse", "64 hexadecimal digits"),
        (&digits, "misuse", "never an argument"),
        (&"missing".to_owned(), "misuse", "cannot read"),
    ] {
        let said = run(2, "verify", rotated(), &["--json", "--key-file", word]);
        assert_says(&said, &[kind, cause]);
        assert!(!said.contains(&digits[2..20]), "{said}");
    }
    assert_says(&run(2, "dump", rotated(), &["--stats"]), &["needs key 1", "--key-file"]);
    let all = ["--key-file", &first, "--key-file", &second, "--key-file", &unneeded];
    assert_eq!(json(0, "verify", rotated(), &all)["authenticated"], true);
    let (plain, _wal) = new_log();
    assert_says(&run(2, "dump", &plain, &["--key-file", &first]), &["not encrypted"]);
}

#[test]
fn upkeep_needs_no_key() {
    let (dir, copies) = (temp_dir(), temp_dir());
    let options = small().encryption(keys(&[1]));
    let wal = options.open(&dir).unwrap();
    let batches = [(); 3].map(|()| wal.append_batch(&mut batch_of(["one", "two"])).unwrap());
    drop(wal);
    let verified = json(0, "verify", &dir, &[]);
    assert_eq!((&verified["records"], &verified["authenticated"]), (&json!(6), &json!(false)));
    let [backup, restored] = ["backup", "restored"].map(|name| copies.path().join(name));
    run(0, "backup", &dir, &[backup.to_str().unwrap()]);
    run(0, "restore", &backup, &[restored.to_str().unwrap()]);

    let within = shifted(batches[1].lsn, 1).to_string();
    assert_says(&run(2, "truncate", &restored, &[&within, "--yes"]), &["middle of a batch"]);
    let cut = json(0, "truncate", &restored, &[&batches[1].lsn.to_string(), "--yes"]);
    assert_eq!(cut["drops_records"], 4);
    damage(&dir, batches[1].lsn);
    assert_eq!(json(3, "verify", &dir, &[])["whole_to_lsn"], batches[0].end.to_string());
    run(0, "repair", &dir, &["--yes"]);
    for dir in [dir.path(), &restored] {
        assert_replays(&options.open(dir).unwrap(), &["one", "two"]);
    }
}

#[test]
fn a_time_picks_what_is_dumped_and_restored_however_it_is_spelled() {
    // Its batches of 1, 3, 260 and 1 records are 10 ms apart.
    let log = rotated().with_file_name("v2-zstd");
    let count =
        |words: &[&str]| json(0, "dump", &log, &[words, &["--stats"]].concat())["records"].clone();
    for time in [
        "2026-03-01T12:00:00.0199Z",
        "2026-03-01 12:00:00.0199z",
        " 2026-03-01t13:30:00.0199+01:30 ",
    ] {
        assert_eq!([count(&["--to-time", time]), count(&["--from-time", time])], [4, 261]);
        let dir = temp_dir();
        let restored = json(0, "restore", &log, &[dir.path().to_str().unwrap(), "--to-time", time]);
        assert_eq!(restored["time_is_doubtful"], false);
        assert_eq!(json(0, "verify", &dir, &[])["records"], 4);
    }
    assert_eq!(
        count(&["--from-time", "1700-01-01T00:00:00Z", "--to-time", "9000-01-01T00:00:00Z"]),
        265
    );
}

#[test]
fn a_time_that_cannot_be_used_names_its_cause() {
    let ((plain, _wal), target) = (new_log(), temp_dir());
    let (noon, target) = ("2026-03-01T12:00:00Z", target.path().join("new"));
    for (words, cause) in [
        (&["--to-time", "2026-03-01 12:00:00"][..], "ambiguous"),
        (&["--from-time", "2026-03-01"], "ambiguous"),
        (&["--from-time", "yesterday"], "2026-03-01T12:00:00Z"),
        (&["--from-time", "2027-01-01T00:00:00Z", "--to-time", noon], "lies after"),
        (&["--from-time", noon, "--from", "0"], "cannot be used with"),
    ] {
        assert_says(&run(2, "dump", rotated(), words), &[cause]);
    }
    let words = [target.to_str().unwrap(), "--to-time", noon];
    assert_says(&run(2, "restore", rotated(), &words), &["first time stamp is later"]);
    assert_says(&run(2, "restore", &plain, &words), &["no time stamps"]);
    assert!(!target.exists());
}

#[test]
fn a_restore_to_a_time_warns_of_records_that_have_no_stamp() {
    let (dir, to) = (temp_dir(), temp_dir());
    let timed = small().record_times(std::time::Duration::from_secs(1));
    timed.open(&dir).unwrap().commit(b"stamped").unwrap();
    small().open(&dir).unwrap().commit(b"not stamped").unwrap();
    let words = [to.path().to_str().unwrap(), "--to-time", "9000-01-01T00:00:00Z"];
    assert_eq!(json(0, "restore", &dir, &words)["time_is_doubtful"], true);
}

#[test]
fn a_key_that_is_mistaken_for_a_path_is_not_printed_however_it_is_spelt() {
    let digits = "ab".repeat(32);
    for word in [format!("0x{digits}"), format!("key:{digits}"), digits[1..].to_owned()] {
        let output = run(2, "verify", rotated(), &["--key-file", &word]);
        assert_says(&output, &["never an argument"]);
    }
}
