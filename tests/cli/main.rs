//! The `pagewal` command as a child process, on real files.

mod changing;
mod keys_and_times;
mod mending;
mod mirror;
mod operating;
mod reading;
mod streams;
mod surroundings;
mod test_sync;

use std::path::Path;
use std::process::{Command, Stdio};

use pagewal::{Appended, Lsn};
use serde_json::Value;
use support::*;
use testkit::support;

fn command(name: &str, dir: impl AsRef<Path>, rest: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_pagewal"));
    command.arg(name).arg(dir.as_ref()).args(rest).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Checks the exit code, and gives standard output and then standard error.
#[track_caller]
fn run(code: i32, name: &str, dir: impl AsRef<Path>, rest: &[&str]) -> String {
    let output = command(name, dir, rest).output().unwrap();
    let text = String::from_utf8([&output.stdout[..], &output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(code), "{name} {rest:?}: {text}");
    assert_eq!(output.stderr.is_empty(), code == 0, "{text}");
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
    text
}

#[track_caller]
fn json(code: i32, name: &str, dir: impl AsRef<Path>, rest: &[&str]) -> Value {
    let text = run(code, name, dir, &[rest, &["--json"]].concat());
    serde_json::from_str(text.lines().next().unwrap()).unwrap()
}

#[track_caller]
fn assert_says(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "{word:?} is missing from: {text}");
    }
}

/// A closed log of the records `one`, `two` and `three`.
fn three_records() -> (tempfile::TempDir, [Appended; 3]) {
    let (dir, wal) = new_log();
    (dir, ["one", "two", "three"].map(|text| wal.commit(text.as_bytes()).unwrap()))
}

/// Flips a bit at the end of a header at `lsn`, in the first segment. Gives the offset of `lsn`.
fn damage(dir: impl AsRef<Path>, lsn: Lsn) -> usize {
    let path = dir.as_ref().join("0000000000000001.wal");
    let (mut bytes, offset) =
        (std::fs::read(&path).unwrap(), u64::from(lsn) as usize - SEGMENT + PAGE);
    bytes[offset + HEADER - 1] ^= 1;
    std::fs::write(path, bytes).unwrap();
    offset
}

#[test]
fn misuse_has_its_own_code_and_names_its_cause() {
    let (dir, _) = three_records();
    let other = dir.path().join("notes.txt");
    std::fs::write(&other, "").unwrap();
    assert_says(&run(2, "info", &other, &[]), &["no segment"]);
    assert_says(&run(2, "info", dir.path().join("missing"), &[]), &["no log here", "missing"]);
    assert_says(&run(2, "test-sync", dir.path().join("missing"), &[]), &["no directory"]);
    for (name, rest, cause) in [
        ("dump", &["--from", "1000a"][..], "not an LSN"),
        ("dump", &["--from", "0x10001"], "record"),
        ("dump", &["--from", "7"], "trimmed"),
        ("dump", &["--from", "0xffffffffffffffff"], "past the end"),
        ("dump", &["--from", "0x10018", "--to", "5"], "lies after"),
        ("dump", &["--max-bytes", "16 furlongs"], "16MiB"),
        ("dump", &["--format", "raw", "--json"], "disagree"),
        ("dump", &["--stats", "--follow"], "cannot be used with"),
        ("truncate", &["0x10001", "--yes"], "record"),
        ("remove-slot", &["nobody", "--yes"], "no slot"),
        ("test-sync", &["--method", "fsink"], "choose from"),
        ("test-sync", &["--seconds", "NaN"], "0.001"),
        ("test-sync", &["--file-size", "1e18"], "1 GiB"),
    ] {
        assert_says(&run(2, name, &dir, rest), &[cause]);
    }
}

#[test]
fn each_shell_gets_its_completions() {
    for shell in ["bash", "zsh", "fish", "PowerShell"] {
        let output = command("completions", shell, &[]).output().unwrap();
        assert_says(&String::from_utf8(output.stdout).unwrap(), &["remove-slot", "max-bytes"]);
    }
}
