//! The log as SlateDB recovers and collects it. To SlateDB each write is a file, whose id is its end LSN.

use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use pagewal::{Lsn, Reader, Wal};
use slatedb::wal::{
    WalError, WalFileRange, WalGc, WalIterator, WalRows, WriterInit, WriterInitResult,
    WriterManifest,
};

use crate::writer::Writer;
use crate::{bad_data, for_slatedb, row, unblock};

/// The note of a checkpoint, which says that the log no longer has everything.
const IN_TABLES: &[u8] = b"in tables";

#[derive(Clone)]
pub struct Log(pub Arc<Wal>);

impl Log {
    /// Whether nothing has ever been written to it.
    pub fn is_new(&self) -> bool {
        let checkpoint = self.0.last_checkpoint();
        checkpoint.note.is_empty() && checkpoint.lsn == self.0.end_lsn()
    }
}

#[async_trait]
impl WriterInit for Log {
    /// There is nothing to fence: the log's lock has kept every other writer out since before the manifest.
    async fn fence_and_init(
        &self,
        manifest: &mut WriterManifest,
    ) -> Result<WriterInitResult, WalError> {
        let (wal, checkpoint, end) = (self.0.clone(), self.0.last_checkpoint(), self.0.end_lsn());
        let in_tables = Lsn::from(manifest.replay_after_wal_id());
        let seen =
            Lsn::from(manifest.manifest().next_wal_sst_id().saturating_sub(1)).max(in_tables);
        if seen > end {
            return Err(bad_data(format!(
                "the log ends at {end}, and the manifest has seen it reach {seen}; it is an older copy"
            )));
        } else if in_tables < checkpoint.lsn && checkpoint.note == IN_TABLES {
            return Err(bad_data(format!(
                "the tables end at {in_tables}, and the log starts at {}; the object store has lost writes",
                checkpoint.lsn
            )));
        }
        let reader = unblock(move || wal.read_from(in_tables.max(checkpoint.lsn))).await?;
        Ok(WriterInitResult {
            replay_iterator: Box::new(Replay(reader.map_err(for_slatedb)?)),
            wal_writer: Box::new(Writer::start(self.0.clone())),
        })
    }
}

struct Replay(Reader);

#[async_trait]
impl WalIterator for Replay {
    async fn next(&mut self) -> Result<Option<WalRows>, WalError> {
        let mut rows = Vec::new();
        while let Some(record) = self.0.next_async().await.map_err(for_slatedb)? {
            rows.push(row::decode(&record)?);
            if record.ends_batch() {
                return Ok(Some(WalRows { rows, last_consumed_wal_file_id: record.end().into() }));
            }
        }
        Ok(None)
    }
}

#[async_trait]
impl WalGc for Log {
    /// Only the writer can read this log. So only its range counts, which is the one with no end, and
    /// nothing is kept for its age.
    async fn collect(
        &self,
        ranges: Vec<WalFileRange>,
        _: Duration,
        dry_run: bool,
    ) -> Result<(), WalError> {
        let starts = ranges.into_iter().filter_map(|range| match range {
            WalFileRange(Bound::Included(id) | Bound::Excluded(id), Bound::Unbounded) => {
                Some(id.into())
            }
            WalFileRange(Bound::Unbounded, Bound::Unbounded) => Some(Lsn::ZERO),
            _ => None,
        });
        match starts.min().filter(|&start| !dry_run && start > self.0.last_checkpoint().lsn) {
            Some(start) => {
                self.0.checkpoint_with_async(start, IN_TABLES).await.map_err(for_slatedb)
            }
            None => Ok(()),
        }
    }
}
