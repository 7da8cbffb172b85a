//! A process of its own, for a test that changes the whole process.

use std::process::Command;
use std::{env, thread};

const MARK: &str = "PAGEWAL_IN_CHILD";

/// Runs the calling test again, alone in a child process, where it runs `work`.
pub fn in_own_process(work: impl FnOnce()) {
    if env::var_os(MARK).is_some() {
        return work();
    }
    let test = thread::current().name().unwrap().to_owned();
    let mut child = Command::new(env::current_exe().unwrap());
    // With one thread the test would run on the main one, which has no name to go by.
    child.args([&test, "--exact", "--nocapture", "--test-threads=2"]).env(MARK, "1");
    let output = child.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains("1 passed"), "{}: {text}", output.status);
}
