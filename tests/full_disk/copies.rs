//! Copies of a log on a disk that is full: with holes, with shared files, or left unfinished.

use std::fs;
use std::path::Path;
use std::process::Command;

use pagewal::{ErrorKind, Options, Wal};

use crate::disk::Disk;
use crate::support::*;
use crate::{append_until_full, assert_goes_on_after_checkpoints, direct_and_buffered, record};

/// Makes the disk's log with `cp`, from one beside it that holds a single record.
pub fn copy_in(disk: &Disk, options: &Options, flag: &str) {
    let original = disk.log().with_file_name("original");
    options.open(&original).unwrap().commit(b"first").unwrap();
    let copied = Command::new("cp").args(["-a", flag]).arg(original).arg(disk.log()).status();
    assert!(copied.unwrap().success());
}

fn assert_fills_up_and_goes_on(disk: &Disk, wal: Wal, options: &Options) {
    let accepted = append_until_full(&wal, record, true);
    assert_replays(&wal, &[vec![b"first".to_vec()], accepted].concat());
    assert_goes_on_after_checkpoints(disk, wal, options);
}

#[test]
fn sparse_copy_is_refused_appends_on_a_full_disk_and_goes_on_after_a_checkpoint() {
    for options in direct_and_buffered().map(|options| options.segment_size(1 << 20)) {
        let disk = Disk::new();
        copy_in(&disk, &options, "--sparse=always");
        let wal = options.open(disk.log()).unwrap();
        // Its holes are filled in the background.
        std::thread::sleep(std::time::Duration::from_secs(1));
        disk.fill();
        assert_fills_up_and_goes_on(&disk, wal, &options);
    }
}

#[test]
fn sparse_copy_opens_with_no_room_for_its_holes_and_takes_appends_once_there_is() {
    for options in direct_and_buffered().map(|options| options.segment_size(1 << 20)) {
        let disk = Disk::new();
        copy_in(&disk, &options, "--sparse=always");
        disk.fill();
        let wal = options.open(disk.log()).unwrap();
        assert_fails(wal.commit(&record(0)), ErrorKind::Full, &[]);
        disk.free();
        wal.commit(b"second").unwrap();
        assert_replays(&wal, &["first", "second"]);
    }
}

#[test]
fn linked_clone_with_no_room_for_its_own_files_does_not_open_and_harms_nothing() {
    let disk = Disk::new();
    copy_in(&disk, &small(), "--link");
    let original = disk.log().with_file_name("original");
    let before = Snapshot::of(&original);
    disk.fill();
    assert_fails(small().open(disk.log()), ErrorKind::Full, &[]);
    disk.free();
    assert_fills_up_and_goes_on(&disk, small().open(disk.log()).unwrap(), &small());
    before.assert_unchanged(&original);
}

fn bytes_in(dir: &Path) -> u64 {
    fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().metadata().unwrap().len()).sum()
}

#[test]
fn backup_or_restore_that_does_not_fit_leaves_nothing_behind() {
    let (source, disk) = (temp_dir(), Disk::new());
    let wal = Options::new().segment_size(1 << 20).open(&source).unwrap();
    (0..32).for_each(|seed| _ = wal.commit(&payload(seed, 1 << 20)).unwrap());
    assert_fails(wal.backup(disk.log()), ErrorKind::Full, &[]);
    assert_eq!(bytes_in(&disk.log()), 0);
    wal.close().unwrap();
    for name in ["backup", "restore"] {
        let output = crate::pagewal(name, &source).arg(disk.log()).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains(r#""kind":"full""#), "{output:?}");
        assert_eq!(bytes_in(&disk.log()), 0);
    }
}
