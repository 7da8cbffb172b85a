//! The built-in sync methods by name, and one that a user brings.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::{io, thread};

use pagewal::sync::{Guarantee, Method};
use pagewal::vfs::{File, SyncKind};
use pagewal::{ErrorKind, SyncMethod};

use crate::support::*;

#[test]
fn the_default_method_is_listed_first_and_is_durable() {
    assert_eq!(Method::available()[0], Method::default());
    assert_eq!(Method::default().guarantee(), Guarantee::PowerLoss);
}

#[test]
#[cfg(target_os = "linux")] // Other platforms have other calls, with other guarantees.
fn linux_has_four_durable_methods_and_two_that_say_they_are_not() {
    for name in ["fdatasync", "fsync", "open_datasync", "open_sync"] {
        assert!(name.parse::<Method>().unwrap().guarantee().is_durable(), "{name}");
    }
    for name in ["sync_file_range", "none"] {
        let guarantee = name.parse::<Method>().unwrap().guarantee();
        assert!(!guarantee.is_durable() && guarantee.to_string().contains("not durable"), "{name}");
    }
    assert_eq!(Method::default(), Method::Fdatasync);
}

#[test]
fn every_method_parses_from_its_name_in_any_spelling() {
    for &method in Method::available() {
        let name = method.to_string();
        for text in [name.to_uppercase(), name.replace('_', "-"), format!(" {name}\n"), name] {
            assert_eq!(text.parse::<Method>().unwrap(), method);
        }
    }
}

#[test]
fn an_unknown_name_is_refused_with_the_list_of_methods() {
    let mut words: Vec<&str> = Method::available().iter().map(|method| method.name()).collect();
    words.push("fastest");
    assert_fails("fastest".parse::<Method>(), ErrorKind::InvalidOptions, &words);
}

#[test]
fn a_method_that_the_platform_lacks_is_refused_with_those_that_it_has() {
    let lacking = if cfg!(target_os = "linux") { "fsync_writethrough" } else { "sync_file_range" };
    let mut words: Vec<&str> = Method::available().iter().map(|method| method.name()).collect();
    words.push(lacking);
    let dir = temp_dir();
    let opened =
        small().sync_method(lacking.parse::<Method>().unwrap()).open(dir.path().join("log"));
    assert_fails(opened, ErrorKind::Unsupported, &words);
    assert!(!dir.path().join("log").exists());
}

#[test]
fn io_mode_reports_the_method_and_its_guarantee() {
    let dir = temp_dir();
    for &method in Method::available() {
        let mode = small().sync_method(method).open(&dir).unwrap().io_mode();
        assert_eq!((&*mode.sync_method, mode.guarantee), (method.name(), method.guarantee()));
        assert!(mode.to_string().starts_with(&format!("{method} ({})", method.guarantee())));
    }
}

/// Counts its syncs, and fails only the one whose number, from 1, is `fails_at`.
#[derive(Debug, Default)]
struct Counting {
    syncs: AtomicU32,
    fails_at: u32,
}

impl SyncMethod for Counting {
    fn name(&self) -> &str {
        "counting"
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::PowerLoss
    }

    fn sync_all(&self, file: &dyn File) -> io::Result<()> {
        if self.syncs.fetch_add(1, SeqCst) + 1 == self.fails_at {
            return Err(io::Error::other("the cable fell out"));
        }
        file.sync(SyncKind::Full)
    }
}

#[test]
fn a_users_own_method_is_called_once_for_each_commit() {
    let (dir, method) = (temp_dir(), Arc::new(Counting::default()));
    let chosen_at_run_time: Box<dyn SyncMethod> = Box::new(method.clone());
    let wal = small().sync_method(chosen_at_run_time).open(&dir).unwrap();
    assert_eq!(wal.io_mode().sync_method, "counting");
    for commits in 1..=3 {
        wal.commit(b"record").unwrap();
        assert_eq!(method.syncs.load(SeqCst), commits);
    }
    assert_replays(&wal, &["record"; 3]);
}

#[test]
fn a_failed_sync_reaches_every_committer_and_is_never_retried() {
    let (dir, method) = (temp_dir(), Arc::new(Counting { fails_at: 2, ..Counting::default() }));
    let wal = small().sync_method(method.clone()).open(&dir).unwrap();
    let acknowledged = wal.commit(b"acknowledged").unwrap();
    let words = ["counting", "the cable fell out", "reopened"];
    let commit = || assert_fails(wal.commit(b"in doubt"), ErrorKind::Poisoned, &words);
    thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(commit)));
    for _ in 0..2 {
        assert_fails(wal.close(), ErrorKind::Poisoned, &words);
    }
    assert_eq!((method.syncs.load(SeqCst), wal.durable_end()), (2, acknowledged.end));

    let wal = small().open(&dir).unwrap();
    assert!(!wal.recovery().clean);
    assert_eq!(entries(&mut wal.replay().unwrap())[0].data, b"acknowledged");
}
