//! One writer at a time. Locks belong to the operating system, so these use real files.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::{env, io};

use pagewal::ErrorKind::Locked;

use crate::support::*;

#[test]
fn a_second_open_in_one_process_changes_nothing_and_leaves_the_lock_held() {
    let (dir, wal) = new_log();
    let before = Snapshot::of(&dir);
    for _ in 0..2 {
        let error = assert_fails(small().open(&dir), Locked, &["in use"]);
        assert_eq!(error.path(), Some(dir.path()));
    }
    before.assert_unchanged(&dir);
    wal.close().unwrap();
    small().open(&dir).unwrap();
}

#[test]
fn a_lock_held_by_a_child_process_refuses_an_open_and_dies_with_it() {
    const NAME: &str = "locking::a_lock_held_by_a_child_process_refuses_an_open_and_dies_with_it";
    const VARIABLE: &str = "PAGEWAL_HOLD_LOCK";
    if let Some(dir) = env::var_os(VARIABLE) {
        let _wal = small().open(dir).unwrap();
        println!("holding the lock");
        io::stdin().read_to_end(&mut Vec::new()).unwrap();
        return;
    }
    let dir = temp_dir();
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([NAME, "--exact", "--nocapture"]).env(VARIABLE, dir.path());
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().ends_with("holding the lock")));

    let before = Snapshot::of(&dir);
    assert_fails(small().open(&dir), Locked, &["in use"]);
    before.assert_unchanged(&dir);
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(!small().open(&dir).unwrap().recovery().clean);
}
