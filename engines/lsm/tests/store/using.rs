//! Reads, limits, and stores that have lost a part.

use std::fs;
use std::io::ErrorKind;
use std::ops::Bound::{Excluded, Included, Unbounded};

use pagewal_lsm::{Batch, Durability::Disk, Store};

#[test]
fn a_batch_with_a_bad_key_is_refused_whole_and_any_key_can_be_asked_for() {
    let dir = tempfile::tempdir().unwrap();
    let (store, longest, long) = (Store::open(&dir).unwrap(), vec![7; 65_535], vec![7; 65_536]);
    for key in [&[][..], &long] {
        let error = store.write(Batch::new().insert("a", "1").remove(key), Disk).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains("65,535"));
    }
    store.write(&Batch::new(), Disk).unwrap();
    store.write(Batch::new().insert(&longest, ""), Disk).unwrap();
    for _ in 0..2 {
        assert_eq!(store.iter().count(), 1);
        assert_eq!((store.get("").unwrap(), store.get(&long).unwrap()), (None, None));
        assert_eq!(store.get(&longest).unwrap().unwrap(), b"");
        assert_eq!(store.range::<&Vec<u8>, _>((Included(&long), Unbounded)).count(), 0);
        assert_eq!(store.range::<&Vec<u8>, _>((Unbounded, Excluded(&long))).count(), 1);
        assert_eq!((store.range(""..).count(), store.range("z".."a").count()), (1, 0));
        store.flush().unwrap();
    }
}

#[test]
fn an_iterator_keeps_its_moment_through_writes_flushes_and_compactions() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(&dir).unwrap();
    store.write(Batch::new().insert("a", "old"), Disk).unwrap();
    store.flush().unwrap();
    store.write(Batch::new().insert("b", "old"), Disk).unwrap();
    let pairs = store.iter();
    for _ in 0..10 {
        store.write(Batch::new().remove("a").insert("b", "new").insert("c", "new"), Disk).unwrap();
        store.flush().unwrap();
    }
    assert!(pairs.map(|pair| pair.unwrap().1).eq([b"old"; 2]));
    assert!(store.iter().map(|pair| pair.unwrap().1).eq([b"new"; 2]));
    assert_eq!(store.wal().usage().to_replay_bytes, 0);
}

#[test]
fn a_store_that_is_open_or_lacks_its_log_or_its_tree_is_refused() {
    let (dir, aside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let store = Store::open(&dir).unwrap();
    store.wal().backup(aside.path().join("older")).unwrap();
    store.write(Batch::new().insert("a", "1"), Disk).unwrap();
    store.flush().unwrap();
    let refusal = || Store::open(&dir).unwrap_err().to_string();
    assert!(refusal().contains("in use"));
    drop(store);

    for (part, cause) in [("tree", "is gone"), ("log", "no log here")] {
        fs::rename(dir.path().join(part), aside.path().join(part)).unwrap();
        assert!(refusal().contains(cause), "{}", refusal());
        fs::rename(aside.path().join(part), dir.path().join(part)).unwrap();
    }
    assert_eq!(Store::open(&dir).unwrap().get("a").unwrap().unwrap(), b"1");
    fs::remove_dir_all(dir.path().join("log")).unwrap();
    fs::rename(aside.path().join("older"), dir.path().join("log")).unwrap();
    assert!(refusal().contains("older than its tree"));
}

#[test]
fn a_log_of_something_else_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    pagewal::Wal::open(dir.path().join("log")).unwrap().commit(b"put a 1").unwrap();
    assert!(Store::open(&dir).unwrap_err().to_string().contains("is no batch"));
}

#[cfg(unix)]
#[test]
fn writers_hear_of_tables_that_cannot_be_written_and_go_on_once_they_can() {
    let dir = tempfile::tempdir().unwrap();
    let store = crate::small(pagewal::Options::new()).open(&dir).unwrap();
    let (tables, aside) = (dir.path().join("tree/tables"), dir.path().join("aside"));
    fs::rename(&tables, &aside).unwrap();
    let write = |key: u32| store.write(Batch::new().insert(key.to_be_bytes(), [0; 1000]), Disk);
    let refused = (0..1000).find(|&key| write(key).is_err()).expect("memory has no bound");
    fs::rename(&aside, &tables).unwrap();
    write(refused).unwrap();
    drop(store);
    assert_eq!(Store::open(&dir).unwrap().iter().count() as u32, refused + 1);
}
