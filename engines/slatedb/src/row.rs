//! A row as a record, in postcard's encoding. The rows of one write are one batch of the log.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use slatedb::wal::WalError;
use slatedb::{RowEntry, ValueDeletable};

use crate::bad_data;

/// The order of variants and fields is the format. A later one gets new variants, which this one refuses.
#[derive(Serialize, Deserialize)]
enum Value {
    Put(Bytes),
    Merge(Bytes),
    Tombstone,
}

#[derive(Serialize, Deserialize)]
struct Row {
    value: Value,
    key: Bytes,
    seq: u64,
    create_ts: Option<i64>,
    expire_ts: Option<i64>,
}

pub fn encode(row: &RowEntry, to: &mut Vec<u8>) -> Result<(), WalError> {
    let RowEntry { key, value, seq, create_ts, expire_ts } = row.clone();
    let value = match value {
        ValueDeletable::Value(bytes) => Value::Put(bytes),
        ValueDeletable::Merge(bytes) => Value::Merge(bytes),
        ValueDeletable::Tombstone => Value::Tombstone,
    };
    to.clear();
    let written = postcard::to_io(&Row { value, key, seq, create_ts, expire_ts }, to);
    written.map(drop).map_err(|cause| bad_data(format!("a row cannot be encoded: {cause}")))
}

pub fn decode(record: &pagewal::Record<'_>) -> Result<RowEntry, WalError> {
    let Ok((Row { value, key, seq, create_ts, expire_ts }, [])) =
        postcard::take_from_bytes(record.data())
    else {
        return Err(bad_data(format!(
            "the record at LSN {} is whole, but is no row",
            record.lsn()
        )));
    };
    let value = match value {
        Value::Put(bytes) => ValueDeletable::Value(bytes),
        Value::Merge(bytes) => ValueDeletable::Merge(bytes),
        Value::Tombstone => ValueDeletable::Tombstone,
    };
    Ok(RowEntry { key, value, seq, create_ts, expire_ts })
}
