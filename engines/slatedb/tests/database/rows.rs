//! Every kind of row comes back from the log as it went in, and nothing else does.

use bytes::Bytes;
use slatedb::config::{PutOptions, Ttl, WriteOptions};
use slatedb::{MergeOperator, MergeOperatorError};

use super::*;

struct Join;

impl MergeOperator for Join {
    fn merge(
        &self,
        _: &Bytes,
        old: Option<Bytes>,
        new: Bytes,
    ) -> Result<Bytes, MergeOperatorError> {
        Ok([old.unwrap_or_default(), new].concat().into())
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn puts_merges_deletes_and_times_are_replayed() {
    let (store, dir) = (in_memory(), tempfile::tempdir().unwrap());
    let open = async || {
        let builder = LocalLog::new(dir.path()).builder("db", store.clone()).await.unwrap();
        builder.with_merge_operator(Arc::new(Join)).build().await
    };
    let db = open().await.unwrap();
    let expiring = PutOptions { ttl: Ttl::ExpireAfterMillis(1 << 40) };
    db.put_with_options("expiring", vec![7; 1 << 20], &expiring, &WriteOptions::default())
        .await
        .unwrap();
    db.put("merged", "a").await.unwrap();
    db.merge("merged", "b").await.unwrap();
    db.put("deleted", "").await.unwrap();
    db.delete("deleted").await.unwrap().await_durable().await.unwrap();
    let before = db.get_key_value("expiring").await.unwrap().unwrap();
    assert!(before.expire_ts.is_some());
    abandon(db).await;

    let db = open().await.unwrap();
    assert!(db.get_key_value("expiring").await.unwrap() == Some(before));
    assert_eq!(db.get("merged").await.unwrap().unwrap(), "ab");
    assert_eq!(db.get("deleted").await.unwrap(), None);
    abandon(db).await;

    pagewal::Wal::open(&dir).unwrap().commit(b"put a 1").unwrap();
    assert!(open().await.err().unwrap().to_string().contains("is no row"));
}
