//! Reads, limits, and stores that have lost a part.

use std::fs;
use std::io::ErrorKind;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::path::Path;

use pagewal_lsm::{Batch, Durability::Disk, Options, Store};
use testkit::support::copy_dir;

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
    copy_dir(dir.path().join("log"), aside.path().join("older"));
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
    assert!(refusal().contains("newer than its log"));
}

#[test]
fn an_older_tree_and_another_stores_log_are_refused() {
    let root = tempfile::tempdir().unwrap();
    let [ours, theirs, older] = ["ours", "theirs", "older"].map(|name| root.path().join(name));
    let fill = |dir: &Path| {
        let store = Store::open(dir).unwrap();
        store.write(Batch::new().insert("a", "1"), Disk).and_then(|()| store.flush()).unwrap();
    };
    fill(&ours);
    copy_dir(ours.join("tree"), &older);
    [&ours, &theirs].into_iter().for_each(|dir| fill(dir));
    for (dir, cause) in [(&ours, "older than its log"), (&theirs, "another log")] {
        fs::remove_dir_all(dir.join("tree")).unwrap();
        copy_dir(&older, dir.join("tree"));
        assert!(Store::open(dir).unwrap_err().to_string().contains(cause), "{cause}");
    }
}

#[test]
fn a_log_that_is_smaller_than_the_memtable_is_emptied_when_it_fills() {
    let (dir, log) = (tempfile::tempdir().unwrap(), pagewal::Options::new().segment_size(64 << 10));
    let weak = Options::new().log(log.clone().sync_method(pagewal::sync::Method::None));
    assert!(weak.open(&dir).unwrap_err().to_string().contains("durable"));
    let store = Options::new().log(log.max_size(300 << 10)).open(&dir).unwrap();
    for key in 0..200u8 {
        store.write(Batch::new().insert([key], [0; 10_000]), Disk).unwrap();
    }
    assert_eq!(store.iter().count(), 200);
}

#[test]
fn a_log_of_something_else_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    Store::open(&dir).unwrap().wal().commit(b"put a 1").unwrap();
    assert!(Store::open(&dir).unwrap_err().to_string().contains("is no batch"));
    fs::remove_dir_all(dir.path().join("tree")).unwrap();
    assert!(Store::open(&dir).unwrap_err().to_string().contains("is gone"));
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

#[test]
fn a_log_in_a_new_history_is_accepted_only_with_a_tree_that_fits() {
    let root = tempfile::tempdir().unwrap();
    let [ours, older, newer] = ["ours", "older", "newer"].map(|name| root.path().join(name));
    let (log, tree) = (ours.join("log"), ours.join("tree"));
    let options = Options::new().log(pagewal::Options::new().segment_size(64 << 10));
    for (keys, copied) in [(0..50u8, &older), (50..100, &newer)] {
        let store = options.open(&ours).unwrap();
        for key in keys {
            store.write(Batch::new().insert([key], [0; 10_000]), Disk).unwrap();
            store.flush().unwrap();
        }
        drop(store);
        copy_dir(&tree, copied);
    }
    // That loses the checkpoint's note too.
    fs::remove_file(log.join("control")).unwrap();
    pagewal::offline::rebuild_control(&log).unwrap().apply().unwrap();
    let refusal = || options.open(&ours).unwrap_err().to_string();

    fs::remove_dir_all(&tree).unwrap();
    assert!(refusal().contains("is gone"), "{}", refusal());
    copy_dir(&older, &tree);
    assert!(refusal().contains("older than") && !refusal().contains("delete"), "{}", refusal());
    fs::remove_dir_all(&tree).unwrap();
    copy_dir(&newer, &tree);
    assert!(refusal().contains("delete the tree's file `log`"), "{}", refusal());
    fs::remove_file(tree.join("log")).unwrap();
    assert_eq!(options.open(&ours).unwrap().iter().count(), 100);
}

#[test]
fn an_older_log_is_refused_even_if_the_tables_have_merged_its_keys_away() {
    let root = tempfile::tempdir().unwrap();
    let [ours, older] = ["ours", "older"].map(|name| root.path().join(name));
    let options = Options::new().log(pagewal::Options::new().segment_size(64 << 10));
    options.open(&ours).unwrap().write(Batch::new().insert("a", "1"), Disk).unwrap();
    copy_dir(&ours, &older);
    for _ in 0..12 {
        let store = options.open(&ours).unwrap();
        store.write(Batch::new().remove("a"), Disk).and_then(|()| store.flush()).unwrap();
        drop(store);
        fs::remove_dir_all(older.join("tree")).unwrap();
        copy_dir(ours.join("tree"), older.join("tree"));
        assert!(options.open(&older).unwrap_err().to_string().contains("newer than its log"));
    }
}
