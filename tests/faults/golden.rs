//! Logs that earlier releases wrote, in `tests/golden`. Every release must open them whole, so a
//! directory there is never changed or removed. To add one, add its writer to `WRITERS` and run
//! `cargo test --test faults -- --ignored absent_golden_logs`.

use std::fs;
use std::path::{Path, PathBuf};

use pagewal::inspect::{self, Status};
use pagewal::{Wal, offline};
use tempfile::TempDir;

use crate::rig::*;
use crate::spec;
use crate::support::*;

/// Each gives the directory that it wrote.
type Writer = fn(&Rig) -> &'static str;

const WRITERS: [(&str, Writer); 7] = [
    ("v1-closed", write_closed),
    ("v1-torn", write_torn),
    ("v1-padded", write_padded),
    ("v1-recycled", write_recycled),
    ("v1-slots", write_slots),
    ("v1-backup", write_backup),
    ("v1-archive", write_archive),
];

/// A record's length stands for it. It is mostly zeros, which git packs well.
fn record(len: usize) -> Vec<u8> {
    (0..len).map(|at| if at % 1000 < 8 { (len + at / 7) as u8 | 1 } else { 0 }).collect()
}

fn commit_each(wal: &Wal, lens: &[usize]) {
    for &len in lens {
        wal.commit(&record(len)).unwrap();
    }
}

fn commit_batch(wal: &Wal, lens: &[usize]) {
    wal.append_batch(&mut batch_of(lens.iter().copied().map(record))).unwrap();
    wal.flush_all().unwrap();
}

fn write_closed(rig: &Rig) -> &'static str {
    commit_each(&rig.open(), &[5, 0, 9000]);
    commit_batch(&rig.open(), &[1, 2, 3]);
    DIR
}

fn write_torn(rig: &Rig) -> &'static str {
    let wal = rig.open();
    commit_each(&wal, &[10, 20]);
    wal.write_out(wal.append(&record(9000)).unwrap().end).unwrap();
    rig.cut_keeping(wal, |offset| offset < BLOCK);
    DIR
}

fn write_padded(rig: &Rig) -> &'static str {
    let wal = rig.with(|options| options.page_size(BLOCK).pad_flushes(true)).open();
    commit_each(&wal, &[10, 4072, 4060]);
    rig.kill(wal);
    DIR
}

fn write_recycled(rig: &Rig) -> &'static str {
    let wal = rig.with(|options| options.max_size(2 * FILE_SIZE as u64)).open();
    commit_each(&wal, &[40_000, 40_001, 40_002]);
    wal.checkpoint(wal.end_lsn()).unwrap();
    commit_batch(&wal, &[8000, 8001, 8002]);
    assert_eq!(wal.stats().segments_recycled, 1);
    rig.kill(wal);
    DIR
}

fn write_slots(rig: &Rig) -> &'static str {
    let wal = rig.open();
    commit_each(&wal, &[76, 176, 276]);
    wal.create_slot("réplica", at(100)).unwrap();
    wal.create_slot("archiver", at(600)).unwrap();
    wal.checkpoint_with(at(300), b"snapshot 7").unwrap();
    DIR
}

fn write_backup(rig: &Rig) -> &'static str {
    let wal = rig.open();
    commit_each(&wal, &[11, 12]);
    wal.backup("/backup").unwrap();
    "/backup"
}

fn write_archive(rig: &Rig) -> &'static str {
    commit_each(&rig.open(), &[60_000]);
    let wal = rig.open();
    commit_batch(&wal, &[4000, 4001]);
    wal.switch_segment().unwrap();
    let mut finished = wal.finished_segments(at(0)).unwrap();
    while let Some(segment) = finished.next_segment().unwrap() {
        segment.copy_to("/archive").unwrap();
    }
    "/archive"
}

fn golden(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join("golden").join(name)
}

fn load(name: &str) -> Files {
    let entries = fs::read_dir(golden(name)).unwrap().map(Result::unwrap);
    let read = |file: &fs::DirEntry| fs::read(file.path()).unwrap();
    entries.map(|file| (file.file_name().into_string().unwrap(), read(&file))).collect()
}

fn store(files: &Files, dir: &Path) {
    files.iter().for_each(|(name, content)| fs::write(dir.join(name), content).unwrap());
}

fn copy_of(name: &str) -> TempDir {
    let dir = temp_dir();
    store(&load(name), dir.path());
    dir
}

/// Checks that the log replays these records, and that it can be added to.
#[track_caller]
fn assert_whole(wal: Wal, dir: &TempDir, lens: &[usize]) {
    let mut expected: Vec<_> = lens.iter().copied().map(record).collect();
    assert_replays(&wal, &expected);
    commit_each(&wal, &[77]);
    expected.push(record(77));
    drop(wal);
    assert_replays(&open(dir), &expected);
}

fn open(dir: &TempDir) -> Wal {
    small().open(dir).unwrap()
}

#[test]
#[ignore = "writes into the source tree"]
fn absent_golden_logs_are_written() {
    for (seed, (name, write)) in (0..).zip(WRITERS) {
        if !golden(name).exists() {
            let rig = Rig::seeded(seed);
            let files = rig.files_in(write(&rig).as_ref());
            fs::create_dir_all(golden(name)).unwrap();
            store(&files, &golden(name));
            assert!(load(name) == files);
        }
    }
}

#[test]
fn a_closed_log_of_two_epochs_opens_whole() {
    let dir = copy_of("v1-closed");
    let wal = open(&dir);
    assert!(wal.recovery().clean);
    assert_eq!(replayed(&wal), spec::decode(&load("v1-closed")));
    let ends: Vec<_> = replayed(&wal).iter().map(|entry| entry.ends_batch).collect();
    assert_eq!(ends, [true, true, true, false, false, true]);
    assert_whole(wal, &dir, &[5, 0, 9000, 1, 2, 3]);
}

#[test]
fn a_log_with_a_torn_tail_opens_with_the_drop_reported() {
    let dir = copy_of("v1-torn");
    let wal = open(&dir);
    assert_eq!((wal.recovery().clean, verdict(&wal)), (false, (at(78), 9024, 1)));
    assert_whole(wal, &dir, &[10, 20]);
}

#[test]
fn a_padded_log_opens_whole() {
    let dir = copy_of("v1-padded");
    let wal = open(&dir);
    assert_eq!(verdict(&wal), (at(4 * BLOCK), 0, 0));
    assert_whole(wal, &dir, &[10, 4072, 4060]);
}

#[test]
fn a_log_with_a_batch_that_runs_into_a_reused_segment_opens_whole() {
    let dir = copy_of("v1-recycled");
    let wal = open(&dir);
    assert_eq!((wal.first_lsn(), verdict(&wal)), (at(120_075), (at(144_150), 0, 0)));
    assert_whole(wal, &dir, &[8000, 8001, 8002]);
}

#[test]
fn a_log_with_slots_and_a_note_opens_with_them() {
    let dir = copy_of("v1-slots");
    let wal = open(&dir);
    let slots: Vec<_> = wal.slots().into_iter().map(|slot| (slot.name, slot.lsn)).collect();
    assert_eq!(slots, [("archiver".to_owned(), at(600)), ("réplica".to_owned(), at(100))]);
    let checkpoint = wal.last_checkpoint();
    assert_eq!((checkpoint.lsn, &*checkpoint.note), (at(300), &b"snapshot 7"[..]));
    assert_reads(&mut wal.read_from(wal.first_lsn()).unwrap(), &[176, 276].map(record));
    assert_whole(wal, &dir, &[276]);
}

#[test]
fn a_backup_opens_whole_in_a_new_history() {
    let dir = copy_of("v1-backup");
    let found = inspect::open(&dir).unwrap();
    let history = spec::control::HISTORY.get(&load("v1-backup")[CONTROL]);
    assert_eq!((found.status(), found.history()), (Status::Backup, history.into()));
    let wal = open(&dir);
    assert_ne!(wal.history(), found.history());
    assert_whole(wal, &dir, &[11, 12]);
}

#[test]
fn an_archive_is_restored_whole() {
    let (archive, dir) = (copy_of("v1-archive"), temp_dir());
    assert_eq!(inspect::open(&archive).unwrap().status(), Status::Archive);
    assert_eq!(offline::restore(&archive, &dir, None).unwrap(), at(2 * SEGMENT));
    assert_whole(open(&dir), &dir, &[60_000, 4000, 4001]);
}
