//! The log as SlateDB recovers and collects it. To SlateDB each write is a file, whose id is its end LSN.

use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use pagewal::{Lsn, Reader, Wal};
use slatedb::VersionedManifest;
use slatedb::wal::{
    WalError, WalFileRange, WalGc, WalIterator, WalRows, WriterInit, WriterInitResult,
    WriterManifest,
};

use crate::writer::Writer;
use crate::{bad_data, for_slatedb, row, unblock};

/// How the notes of checkpoints start: that a database has taken the log, and that it no longer has everything.
/// The rest is the history by which the database knows the log.
const OWNED: &str = "owned ";
const IN_TABLES: &str = "in tables ";

#[derive(Clone)]
pub struct Log(pub Arc<Wal>);

impl Log {
    /// Whether no database has ever had it.
    pub fn is_new(&self) -> bool {
        let checkpoint = self.0.last_checkpoint();
        checkpoint.note.is_empty() && checkpoint.lsn == self.0.end_lsn()
    }

    /// Whether it had `history` when a database last opened it, whatever it has now.
    pub fn was_known_by(&self, history: &str) -> bool {
        let note = self.0.last_checkpoint().note;
        [OWNED, IN_TABLES].iter().any(|start| note == format!("{start}{history}").as_bytes())
    }

    /// Keeps it from being new to any other database.
    pub async fn mark_owned(&self) -> pagewal::Result<()> {
        if self.was_known_by(&self.0.history().to_string()) {
            return Ok(());
        }
        let start = if self.has_let_go() { IN_TABLES } else { OWNED };
        self.checkpoint(self.0.last_checkpoint().lsn, start).await
    }

    fn has_let_go(&self) -> bool {
        self.0.last_checkpoint().note.starts_with(IN_TABLES.as_bytes())
    }

    async fn checkpoint(&self, lsn: Lsn, start: &str) -> pagewal::Result<()> {
        self.0.checkpoint_with_async(lsn, format!("{start}{}", self.0.history()).as_bytes()).await
    }

    /// Where the writes start that the tables lack, or why the log and the manifest do not fit.
    pub fn start_of_replay(&self, manifest: &VersionedManifest) -> Result<Lsn, String> {
        let (start, end) = (self.0.last_checkpoint().lsn, self.0.end_lsn());
        let in_tables = Lsn::from(manifest.replay_after_wal_id());
        let seen = Lsn::from(manifest.next_wal_sst_id().saturating_sub(1)).max(in_tables);
        if seen > end {
            Err(format!(
                "the log ends at {end}, and the manifest has seen {seen}; it is an older copy"
            ))
        } else if in_tables < start && self.has_let_go() {
            Err(format!(
                "the tables end at {in_tables}, and the log starts at {start}; the object store has lost writes"
            ))
        } else {
            Ok(in_tables.max(start))
        }
    }
}

#[async_trait]
impl WriterInit for Log {
    /// There is nothing to fence: the log's lock has kept every other writer out since before the manifest.
    async fn fence_and_init(
        &self,
        manifest: &mut WriterManifest,
    ) -> Result<WriterInitResult, WalError> {
        let (wal, start) =
            (self.0.clone(), self.start_of_replay(&manifest.manifest()).map_err(bad_data)?);
        let reader = unblock(move || wal.read_from(start)).await?;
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
            Some(start) => self.checkpoint(start, IN_TABLES).await.map_err(for_slatedb),
            None => Ok(()),
        }
    }
}
