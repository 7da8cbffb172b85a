//! Imports point only downward, in the order of `docs/architecture.md`.

use std::fs;
use std::path::Path;

/// The top first. Those on one level may use each other.
const LEVELS: [&[&str]; 10] = [
    &["options", "wal", "inspect", "offline"],
    &["maintain"],
    &["write"],
    &["read"],
    &["store"],
    &["sync"],
    &["vfs", "sim"],
    &["runtime"],
    &["format"],
    &["stats", "events", "error", "lsn"],
];

fn level_of(module: &str) -> Option<usize> {
    LEVELS.iter().position(|level| level.contains(&module))
}

/// Gives how many paths it checked.
fn check(path: &Path, level: usize) -> usize {
    if let Ok(entries) = fs::read_dir(path) {
        return entries.map(|entry| check(&entry.unwrap().path(), level)).sum();
    }
    let text = fs::read_to_string(path).unwrap();
    let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
    let used = code.flat_map(|line| line.split("crate::").skip(1)).inspect(|rest| {
        let module = rest.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap();
        assert!(level_of(module) >= Some(level), "{path:?} uses crate::{rest}");
    });
    used.count()
}

#[test]
fn no_module_uses_one_above_it() {
    let mut checked = 0;
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        if !["lib", "bin"].contains(&module) {
            checked += check(&path, level_of(module).expect("a module with no level"));
        }
    }
    assert!(checked > 100);
}
