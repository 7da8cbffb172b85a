//! The small file system that `run` mounts, and a neighbour that takes all its free space.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::Command;
use std::{env, slice};

use tempfile::TempDir;

/// More than the disk holds.
pub const MORE_THAN_FITS: usize = 16 << 20;

pub struct Disk(TempDir);

impl Disk {
    pub fn new() -> Disk {
        let mount = env::var_os("PAGEWAL_SMALL_DISK").expect("start this with tests/full_disk/run");
        let disk = Disk(tempfile::tempdir_in(mount).unwrap());
        File::create(disk.ballast()).unwrap();
        disk
    }

    pub fn log(&self) -> PathBuf {
        self.0.path().join("log")
    }

    fn ballast(&self) -> PathBuf {
        self.0.path().join("ballast")
    }

    /// Leaves no block free.
    pub fn fill(&self) {
        let mut ballast = File::options().append(true).open(self.ballast()).unwrap();
        // A sync gives back blocks that were freed, or set aside for writes that needed fewer.
        loop {
            let synced = Command::new("sync").arg("-f").arg(self.0.path()).status().unwrap();
            assert!(synced.success());
            if grow(&mut ballast, &[1; 64 << 10]) + grow(&mut ballast, slice::from_ref(&1)) == 0 {
                return;
            }
        }
    }

    pub fn free(&self) {
        fs::write(self.ballast(), []).unwrap();
    }
}

/// Writes `piece` until the disk is full, and tells how many bytes that took.
fn grow(file: &mut File, piece: &[u8]) -> usize {
    let mut total = 0;
    while total < MORE_THAN_FITS {
        match file.write(piece) {
            Ok(written) => total += written,
            Err(error) if error.kind() == ErrorKind::StorageFull => return total,
            Err(error) => panic!("{error}"),
        }
    }
    panic!("PAGEWAL_SMALL_DISK is not a small disk");
}
