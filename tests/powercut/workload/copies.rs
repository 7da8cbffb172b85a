//! The archive and the backups: making them beside the log, and checking that each is a piece of
//! the durable log.

use std::path::{Path, PathBuf};
use std::time::Duration;

use pagewal::{ErrorKind, Lsn, Options, Wal, inspect};
use testkit::keys::AllKeys;

use crate::event::Event;
use crate::ledger::Ledger;
use crate::options::open_with_keys;

/// The archive's directory, and its slot.
const ARCHIVE: &str = "archive";

fn backup_dir(root: &Path, run: u64) -> PathBuf {
    root.join(format!("backup-{run}"))
}

fn slot(wal: &Wal) -> Option<Lsn> {
    wal.slots().first().map(|slot| slot.lsn)
}

pub fn create_slot(wal: &Wal) {
    wal.create_slot(ARCHIVE, wal.first_lsn()).unwrap();
    Event::Slot(wal.first_lsn()).print();
}

/// Does nothing for a log without the slot.
pub fn archive(root: &Path, wal: &Wal, goes_on: impl Fn() -> bool) {
    let Some(from) = slot(wal) else { return };
    let mut finished = wal.finished_segments(from).unwrap();
    while goes_on() {
        let Some(segment) = finished.next_segment().unwrap() else {
            finished.wait(Duration::from_millis(10)).unwrap();
            continue;
        };
        segment.copy_to(root.join(ARCHIVE)).unwrap();
        let number = u64::from_str_radix(&segment.file_name()[..16], 16).unwrap();
        Event::Archived(segment.resume_lsn(), number).print();
        wal.advance_slot(ARCHIVE, segment.resume_lsn()).unwrap();
        Event::Slot(segment.resume_lsn()).print();
    }
}

pub fn back_up(root: &Path, wal: &Wal, run: u64) {
    Event::BackingUp(wal.durable_end(), run).print();
    Event::BackedUp(wal.backup(backup_dir(root, run)).unwrap(), run).print();
}

pub fn check_archive(root: &Path, wal: &Wal, ledger: &mut Ledger) {
    let (dir, slot) = (root.join(ARCHIVE), slot(wal));
    assert!(slot >= ledger.slot, "the slot fell from {:?} to {slot:?}", ledger.slot);
    assert!(slot.is_none_or(|slot| wal.first_lsn() <= slot), "the slot keeps nothing");
    for number in ledger.archived.keys() {
        assert!(dir.join(format!("{number:016x}.wal")).exists(), "the archive lost {number:x}");
    }
    let mut archive = match inspect::open(&dir) {
        Err(error) if error.kind() == ErrorKind::NotFound && ledger.archived.is_empty() => return,
        opened => opened.unwrap_or_else(|error| panic!("the archive: {error}")),
    };
    if !archive.key_ids().is_empty() {
        archive.unlock(AllKeys(0)).unwrap();
    }
    assert_eq!(archive.history(), wal.history(), "the archive's history");
    let read = ledger.check_records("the archive", archive.replay().unwrap());
    assert_eq!(Some(read.start), ledger.origin(), "the archive's start");
    // The batch that crosses the end of the last segment is not whole in the archive.
    let least = ledger.archived.values().nth_back(1).copied().unwrap_or(read.start);
    assert!(read.end >= least, "the archive ends at {}, short of {least}", read.end);
    assert!(read.end <= wal.end_lsn(), "the archive holds more than the log");
}

/// An unfinished backup must either be whole or not open.
pub fn check_backups(root: &Path, wal: &Wal, ledger: &mut Ledger) {
    for (run, promised) in ledger.backups.clone() {
        let what = format!("backup {run}");
        let mut backup = match inspect::open(backup_dir(root, run)) {
            Err(error) if error.kind() == ErrorKind::NotFound && promised.end.is_none() => continue,
            opened => opened.unwrap_or_else(|error| panic!("{what}: {error}")),
        };
        if !backup.key_ids().is_empty() {
            backup.unlock(AllKeys(0)).unwrap();
        }
        // Before it is opened, since an open under another key pads it.
        let read = ledger.check_records(&what, backup.read_from(backup.first_lsn()).unwrap());
        let options = Options::new().create(false).flush_interval(Duration::MAX);
        let backup = open_with_keys(&backup_dir(root, run), options, 1);
        let backup = backup.unwrap_or_else(|error| panic!("{what}: {error}"));
        assert_eq!(backup.recovery().end, read.end, "where {what} opens");
        assert!(read.start <= backup.last_checkpoint().lsn, "{what} cannot be replayed");
        assert!(read.end >= promised.durable_before, "{what} lacks what was durable before it");
        assert_eq!(read.end, promised.end.unwrap_or(read.end), "the end of {what}");
        assert!(read.end <= wal.end_lsn(), "{what} holds more than the log");
    }
}
