//! A database opens only with its own log, and moves to another only when it is told to.

use std::fs;

use futures::TryStreamExt;
use pagewal::sync::Method;
use slatedb::object_store::ObjectStoreExt;

use testkit::fixtures::archive_of;
use testkit::support::copy_dir;

use super::*;

async fn open(log: LocalLog, store: &Store) -> Result<Db, String> {
    let builder = log.builder("db", store.clone()).await.map_err(|error| error.to_string())?;
    builder.build().await.map_err(|error| error.to_string())
}

async fn assert_refused(log: LocalLog, store: &Store, cause: &str) {
    let refusal = open(log, store).await.err().expect("it opened");
    assert!(refusal.contains(cause), "{refusal}");
}

async fn put(db: &Db, key: &str) {
    db.put(key, "").await.unwrap().await_durable().await.unwrap();
}

async fn keys(db: &Db) -> String {
    let (mut pairs, mut keys) = (db.scan(..).await.unwrap(), String::new());
    while let Some(pair) = pairs.next().await.unwrap() {
        keys += str::from_utf8(&pair.key).unwrap();
    }
    keys
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_writer_is_refused_and_does_not_fence_the_first() {
    let (store, root) = (in_memory(), tempfile::tempdir().unwrap());
    let log = |name: &str| LocalLog::new(root.path().join(name));
    let db = open(log("first"), &store).await.unwrap();
    put(&db, "a").await;
    assert_refused(log("first"), &store, "in use").await;
    assert_refused(log("second"), &store, "another log").await;
    assert!(!root.path().join("second").exists());
    put(&db, "b").await;
    db.close().await.unwrap();

    assert_refused(log("first"), &in_memory(), "used before").await;
    let weak = Options::new().sync_method(Method::None);
    assert_refused(log("first").options(weak), &store, "not durable").await;
    assert_eq!(keys(&open(log("first"), &store).await.unwrap()).await, "ab");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_database_moves_between_logs_and_keeps_what_its_tables_hold() {
    let (store, root) = (in_memory(), tempfile::tempdir().unwrap());
    let log = |name: &str| LocalLog::new(root.path().join(name));
    let db = Db::open("db", store.clone()).await.unwrap();
    put(&db, "a").await;
    db.close().await.unwrap();

    assert_refused(log("first"), &store, "another log").await;
    let db = open(log("first").take_over(true), &store).await.unwrap();
    put(&db, "b").await;
    abandon(db).await;
    let db = open(log("first"), &store).await.unwrap();
    put(&db, "c").await;
    db.close().await.unwrap();
    let db = open(log("first"), &store).await.unwrap();
    put(&db, "x").await;
    abandon(db).await;

    let db = open(log("second").take_over(true), &store).await.unwrap();
    for _ in 0..200 {
        db.put("d", "").await.unwrap();
    }
    assert_eq!(keys(&db).await, "abcd");
    db.close().await.unwrap();
    assert_refused(log("first"), &store, "another log").await;
    assert_refused(log("first").take_over(true), &store, "used before").await;

    let db = Db::open("db", store.clone()).await.unwrap();
    put(&db, "e").await;
    assert_eq!(keys(&db).await, "abcde");
    db.close().await.unwrap();
    assert_refused(log("second"), &store, "SlateDB's own log").await;
    assert_eq!(keys(&open(log("third").take_over(true), &store).await.unwrap()).await, "abcde");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_older_copy_of_the_log_or_of_the_object_store_is_refused() {
    let (store, older_store, root) = (in_memory(), in_memory(), tempfile::tempdir().unwrap());
    let [now, older] = ["now", "older"].map(|name| root.path().join(name));
    let log = |dir| busy(dir, Options::new());
    abandon(open(log(&now), &store).await.unwrap()).await;
    copy_dir(&now, &older);
    for object in store.list(None).try_collect::<Vec<_>>().await.unwrap() {
        let bytes = store.get(&object.location).await.unwrap().bytes().await.unwrap();
        older_store.put(&object.location, bytes.into()).await.unwrap();
    }
    let db = open(log(&now), &store).await.unwrap();
    put(&db, "a").await;
    db.close().await.unwrap();
    let db = open(log(&now), &store).await.unwrap();
    let collected = async {
        while !pagewal::inspect::open(&now)
            .unwrap()
            .last_checkpoint()
            .note
            .starts_with(b"in tables")
        {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), collected).await.unwrap();
    db.close().await.unwrap();

    let db = open(log(&now), &store).await.unwrap();
    assert_refused(log(&older), &store, "older copy").await;
    put(&db, "b").await;
    db.close().await.unwrap();
    assert_refused(log(&now), &older_store, "has lost writes").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_database_with_no_table_yet_keeps_its_log_to_itself_and_notices_slatedbs_own() {
    let (store, dir) = (in_memory(), tempfile::tempdir().unwrap());
    let log = LocalLog::new(dir.path());
    open(log.clone(), &store).await.unwrap().close().await.unwrap();
    assert_refused(log.clone(), &in_memory(), "used before").await;

    let db = open(log.clone(), &store).await.unwrap();
    put(&db, "a").await;
    abandon(db).await;
    abandon(Db::open("db", store.clone()).await.unwrap()).await;
    assert_refused(log, &store, "SlateDB's own log").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_promoted_half_of_a_mirror_takes_over_with_all_its_writes() {
    let (store, root) = (in_memory(), tempfile::tempdir().unwrap());
    let [first, second, aside] = ["first", "second", "aside"].map(|name| root.path().join(name));
    let options = Options::new().mirror(&second).mirror_timeout(Duration::MAX);
    let log = || LocalLog::new(&first).options(options.clone());
    // Twice, since the log must be known again in its new history.
    for (key, all) in [("a", "a"), ("b", "ab")] {
        let db = open(log(), &store).await.unwrap();
        put(&db, key).await;
        abandon(db).await;
        let _ = fs::remove_dir_all(&aside);
        fs::rename(&first, &aside).unwrap();
        pagewal::offline::promote(&second).unwrap();

        assert_refused(log(), &store, "`take_over` with this directory").await;
        assert_refused(log().take_over(true), &in_memory(), "used before").await;
        let db = open(log().take_over(true), &store).await.unwrap();
        assert_eq!(keys(&db).await, all);
        abandon(db).await;
        pagewal::offline::promote(&aside).unwrap();
        assert_refused(LocalLog::new(&aside).take_over(true), &store, "used before").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_restored_from_an_archive_goes_on_as_its_refusal_advises() {
    let (store, root) = (in_memory(), tempfile::tempdir().unwrap());
    let [lost, restored] = ["lost", "restored"].map(|name| root.path().join(name));
    let db = open(LocalLog::new(&lost), &store).await.unwrap();
    put(&db, "a").await;
    abandon(db).await;
    let archive = archive_of(&Options::new().open(&lost).unwrap());
    pagewal::offline::restore(archive.path(), &restored, None).unwrap();

    assert_refused(LocalLog::new(&restored).take_over(true), &store, "the first word").await;
    let (place, history) =
        ("db/pagewal".into(), pagewal::inspect::open(&restored).unwrap().history());
    let owner = store.get(&place).await.unwrap().bytes().await.unwrap();
    let (_, rest) = str::from_utf8(&owner).unwrap().split_once(' ').unwrap();
    store.put(&place, format!("{history} {rest}").into()).await.unwrap();
    assert_eq!(keys(&open(LocalLog::new(&restored), &store).await.unwrap()).await, "a");
}
