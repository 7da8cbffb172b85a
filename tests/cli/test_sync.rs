//! `test-sync`. No test here judges a speed.

use pagewal::sync::{Method, SyncMethod};

use super::*;

const QUICK: [&str; 4] = ["--seconds", "0.001", "--file-size", "64k"];

fn file_count(dir: impl AsRef<Path>) -> usize {
    std::fs::read_dir(dir).unwrap().count()
}

#[test]
fn every_test_runs_for_every_method_and_leaves_no_file() {
    let (dir, methods) = (temp_dir(), Method::available());
    let report = json(0, "test-sync", &dir, &QUICK);
    let sections = ["one_write", "two_writes", "pieces", "other_descriptor", "unsynced"];
    for (key, count) in sections.into_iter().zip([methods.len(), methods.len(), 5, 2, 1]) {
        let rows = report[key].as_array().unwrap();
        assert_eq!(rows.len(), count, "{key}");
        assert!(rows.iter().all(|row| row["buffered"].as_f64().unwrap() > 0.0), "{key}");
    }
    for (row, method) in report["one_write"].as_array().unwrap().iter().zip(methods) {
        assert_eq!(row["name"], method.name());
        assert_eq!(row["durable"], method.guarantee().is_durable());
    }
    assert_eq!(report["one_write"][0]["direct"].is_number(), new_log().1.io_mode().direct);
    assert_eq!(file_count(&dir), 0);
}

#[test]
fn chosen_methods_run_beside_the_default_and_weak_ones_are_marked() {
    let chosen = ["--method", "NONE,None"];
    let dir = temp_dir();
    let text = run(0, "test-sync", &dir, &[&QUICK[..], &chosen].concat());
    let rows = Vec::from_iter(text.lines().skip(3).take_while(|line| !line.is_empty()));
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row.contains("not durable"))), [false, true]);
    assert_says(&text, &["Recommended: Options::new()"]);
}

#[test]
#[cfg(unix)] // On Windows a Ctrl-C goes to all that share a console, and so to the test too.
fn a_signal_leaves_no_file() {
    for signal in ["-INT", "-TERM"] {
        let dir = temp_dir();
        let child = command("test-sync", &dir, &["--seconds", "3600"]).spawn().unwrap();
        eventually("the file is made", || file_count(&dir) == 1);
        let kill =
            Command::new("sh").arg("-c").arg(format!("kill {signal} {}", child.id())).status();
        assert!(kill.unwrap().success());
        assert_eq!(child.wait_with_output().unwrap().status.code(), Some(130));
        assert_eq!(file_count(&dir), 0);
    }
}
