//! The bytes that the store has written once, and so must always read.

use openraft::Vote;
use openraft::storage::{RaftLogStorage, RaftLogStorageExt};

use super::*;

const RECORDS: [&[u8]; 9] = [
    b"e\x00\0\0\0\0\0\0\0\x82\xa6log_id\x82\xa9leader_id\x82\xa4term\x07\xa7node_id\x01\xa5index\x00\
      \xa7payload\x81\xa6Normal\xaaentry 7/0:",
    b"e\x01\0\0\0\0\0\0\0\x82\xa6log_id\x82\xa9leader_id\x82\xa4term\x07\xa7node_id\x01\xa5index\x01\
      \xa7payload\x81\xa6Normal\xaaentry 7/1:",
    b"e\x02\0\0\0\0\0\0\0\x82\xa6log_id\x82\xa9leader_id\x82\xa4term\x07\xa7node_id\x01\xa5index\x02\
      \xa7payload\x81\xa6Normal\xaaentry 7/2:",
    b"c\x81\xa4Vote\x83\xa4term\x07\xa9voted_for\x02\xa9committed\xc3",
    b"c\xa7Witness",
    b"c\x81\xa9Committed\x82\xa9leader_id\x82\xa4term\x07\xa7node_id\x01\xa5index\x01",
    b"c\x81\xa8Truncate\x02",
    b"c\xa7Witness",
    b"c\x81\xa5Purge\x83\xa4vote\x83\xa4term\x07\xa9voted_for\x02\xa9committed\xc3\
      \xa9committed\x82\xa9leader_id\x82\xa4term\x07\xa7node_id\x01\xa5index\x01\
      \xa6purged\x82\xa9leader_id\x82\xa4term\x07\xa7node_id\x01\xa5index\x00",
];

#[tokio::test]
async fn each_kind_of_record_has_its_pinned_bytes_and_reads_back() {
    let (disk, vote) = (SimDisk::with_threads(1), Vote::new_committed(7, 2));
    let mut store = open_on(&disk).await.unwrap();
    store.blocking_append([0, 1, 2].map(|index| entry(7, index, 0))).await.unwrap();
    store.save_vote(&vote).await.unwrap();
    store.save_committed(Some(log_id(7, 1))).await.unwrap();
    store.truncate(log_id(7, 2)).await.unwrap();
    store.purge(log_id(7, 0)).await.unwrap();
    let (mut reader, mut written) = (store.wal().replay().unwrap(), Vec::new());
    while let Some(record) = reader.next_record().unwrap() {
        written.push(record.data().escape_ascii().to_string());
    }
    assert_eq!(written, RECORDS.map(|record| record.escape_ascii().to_string()));

    let disk = SimDisk::with_threads(2);
    let wal = small().vfs(disk.clone()).open("log").unwrap();
    RECORDS.iter().for_each(|record| _ = wal.commit(record).unwrap());
    drop(wal);
    let mut store = open_on(&disk).await.unwrap();
    assert_eq!(read(&mut store, ..).await, [entry(7, 1, 0)]);
    assert_eq!(store.read_vote().await.unwrap(), Some(vote));
    assert_eq!(store.read_committed().await.unwrap(), Some(log_id(7, 1)));
}
