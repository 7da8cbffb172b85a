//! What the log tells `tracing`.

use std::fmt::{Debug, Write};
use std::sync::{LazyLock, Mutex, Once};
use std::thread;
use std::time::Duration;

use tempfile::TempDir;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use crate::fixtures::*;
use crate::gate::{Gate, block_on, gated_log};
use crate::spy::{Refusal, Spy};
use crate::support::*;

/// The events of all tests, which tell theirs by the directory.
static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Holds up the events of a log in a directory named "stalls", once it is open.
static GATE: LazyLock<Gate> = LazyLock::new(Gate::default);

struct Recorder;

impl Subscriber for Recorder {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "pagewal"
    }
    fn event(&self, event: &Event<'_>) {
        let mut line = event.metadata().level().to_string();
        event.record(&mut |_: &Field, value: &dyn Debug| write!(line, " {value:?}").unwrap());
        LINES.lock().unwrap().push(line.clone());
        assert!(!line.contains("panics"), "this subscriber is meant to panic");
        if line.contains("stalls") {
            GATE.pass();
        }
    }
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

fn listen() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| tracing::subscriber::set_global_default(Recorder).unwrap());
}

#[track_caller]
fn assert_told_once(dir: &TempDir, start: &str) {
    let (lines, name) = (LINES.lock().unwrap().clone(), dir.path().file_name().unwrap());
    let lines: Vec<_> = lines.iter().filter(|line| line.contains(name.to_str().unwrap())).collect();
    assert_eq!(lines.iter().filter(|line| line.starts_with(start)).count(), 1, "{lines:#?}");
}

#[test]
fn recovery_and_a_dropped_tail_are_events() {
    listen();
    let (dir, wal) = new_log();
    let torn = wal.append(b"torn").unwrap();
    wal.write_out(torn.lsn).unwrap();
    let crashed = crashed_copy(&dir);
    flip_at(&crashed, torn.lsn);
    small().open(&crashed).unwrap();
    assert_told_once(&crashed, "INFO opened the log");
    assert_told_once(&crashed, "WARN dropped a torn tail");
}

#[test]
fn a_fallback_at_open_or_later_is_one_event() {
    listen();
    for is_later in [false, true] {
        let (dir, spy) = (temp_dir(), Spy::default());
        if !is_later {
            spy.refuse(Refusal::UpFront);
        }
        let wal = small().vfs(spy.vfs()).open(&dir).unwrap();
        spy.refuse(Refusal::AtWrite);
        wal.commit(b"a").unwrap();
        assert_told_once(&dir, "WARN fell back to buffered I/O");
    }
}

#[test]
fn a_slow_sync_and_poisoning_are_events() {
    listen();
    let (dir, gate, wal) = gated_log();
    let shut = gate.shut();
    thread::scope(|scope| {
        scope.spawn(|| wal.commit(b"a").unwrap_err());
        gate.await_arrival();
        thread::sleep(Duration::from_millis(600));
        gate.fail_syncs();
        drop(shut);
    });
    wal.commit(b"b").unwrap_err();
    assert_told_once(&dir, "WARN a sync was slow");
    assert_told_once(&dir, "ERROR the log is poisoned");
}

#[test]
fn a_subscriber_that_panics_or_blocks_costs_no_future_its_result() {
    listen();
    for name in ["panics", "stalls"] {
        let (dir, spy) = (temp_dir(), Spy::default());
        let wal = small().vfs(spy.vfs()).open(dir.path().join(name)).unwrap();
        let _shut = GATE.shut();
        // The background thread writes, and so meets the refusal.
        spy.refuse(Refusal::AtWrite);
        for _ in 0..2 {
            block_on(wal.flush_async(wal.append(b"a").unwrap().lsn)).unwrap();
        }
        wal.commit(b"b").unwrap();
        wal.close().unwrap();
        assert_told_once(&dir, "WARN fell back to buffered I/O");
    }
}

/// Only there is a file system in memory sure to be at hand.
#[cfg(target_os = "linux")]
#[test]
fn a_caveat_is_an_event() {
    listen();
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    small().open(&dir).unwrap();
    assert_told_once(&dir, "WARN a sync does less here than it promises");
}
