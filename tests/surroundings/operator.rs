//! What an operator's commands do to a directory.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::support::temp_dir;

/// A directory, and paths in it that do not exist yet.
pub fn paths<const N: usize>(names: [&str; N]) -> (TempDir, [PathBuf; N]) {
    let root = temp_dir();
    let paths = names.map(|name| root.path().join(name));
    (root, paths)
}

fn for_each_file(from: &Path, to: &Path, make: impl Fn(&Path, &Path)) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        make(&entry.path(), &to.join(entry.file_name()));
    }
}

/// As `cp -a`, which writes into the files that are there.
pub fn copy_files(from: impl AsRef<Path>, to: impl AsRef<Path>) {
    for_each_file(from.as_ref(), to.as_ref(), |from, to| _ = fs::copy(from, to).unwrap());
}

/// As `cp -al`.
pub fn link_files(from: impl AsRef<Path>, to: impl AsRef<Path>) {
    for_each_file(from.as_ref(), to.as_ref(), |from, to| fs::hard_link(from, to).unwrap());
}

/// As a volume goes back to a snapshot.
pub fn roll_back(dir: impl AsRef<Path>, snapshot: impl AsRef<Path>) {
    fs::remove_dir_all(&dir).unwrap();
    copy_files(snapshot, dir);
}
