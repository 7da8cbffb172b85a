//! What an operator's commands do to a directory.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::support::{copy_dir, temp_dir};

/// A directory, and paths in it that do not exist yet.
pub fn paths<const N: usize>(names: [&str; N]) -> (TempDir, [PathBuf; N]) {
    let root = temp_dir();
    let paths = names.map(|name| root.path().join(name));
    (root, paths)
}

/// As `cp -al`.
pub fn link_files(from: impl AsRef<Path>, to: impl AsRef<Path>) {
    fs::create_dir_all(&to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        fs::hard_link(entry.path(), to.as_ref().join(entry.file_name())).unwrap();
    }
}

/// As a volume goes back to a snapshot.
pub fn roll_back(dir: impl AsRef<Path>, snapshot: impl AsRef<Path>) {
    fs::remove_dir_all(&dir).unwrap();
    copy_dir(snapshot, dir);
}
