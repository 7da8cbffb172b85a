//! Reading entries: from the cache, or else from the log on a thread that may block.

use std::fmt::{self, Debug};
use std::io;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

use openraft::{OptionalSend, RaftLogReader, RaftTypeConfig, StorageError, StorageIOError};
use pagewal::{ErrorKind, Lsn, Reader, Wal};
use parking_lot::Mutex;

use crate::index::Index;
use crate::{record, unblock};

/// What one message to a follower takes from the log, unless a single entry is larger.
const MOST_SENT_BYTES: usize = 4 << 20;

pub struct Shared {
    pub wal: Arc<Wal>,
    pub index: Mutex<Index>,
}

impl Drop for Shared {
    /// Closing syncs, which an executor's thread must not wait for.
    fn drop(&mut self) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let wal = self.wal.clone();
            runtime.spawn_blocking(move || wal.close());
        }
    }
}

/// Reads a [`LogStore`](crate::LogStore)'s entries, for openraft's replication tasks.
#[derive(Clone)]
pub struct LogReader<C> {
    pub(crate) shared: Arc<Shared>,
    pub(crate) config: PhantomData<C>,
}

impl<C: RaftTypeConfig> LogReader<C> {
    async fn read(&self, range: impl RangeBounds<u64>) -> io::Result<Vec<C::Entry>> {
        loop {
            let mut found = self.shared.index.lock().find(&range);
            if let Some(&(first, _)) = found.iter().find(|(_, cached)| cached.is_none()) {
                let wal = self.shared.wal.clone();
                match unblock(move || fetch(&wal, &mut found).map(|()| found)).await? {
                    Ok(fetched) => found = fetched,
                    Err(error) if error.kind() == ErrorKind::Trimmed && self.is_purged(first) => {
                        continue;
                    }
                    Err(error) => return Err(error.into()),
                }
            }
            let decode = |(lsn, bytes): (Lsn, Option<Arc<[u8]>>)| {
                record::decode_entry(lsn, &bytes.unwrap_or_default())
            };
            return found.into_iter().map(decode).collect();
        }
    }

    fn is_purged(&self, lsn: Lsn) -> bool {
        self.shared.index.lock().oldest().is_none_or(|oldest| lsn < oldest)
    }
}

/// Fills in what was not cached. A follower that catches up wants a long run, which one reader
/// gets in a few large reads. `read_at` gets the rest: a first entry, and any that is not durable.
fn fetch(wal: &Wal, found: &mut [(Lsn, Option<Arc<[u8]>>)]) -> pagewal::Result<()> {
    let (mut run, mut data) = (None::<Reader>, Vec::new());
    let mut missing = found.iter_mut().filter(|(_, bytes)| bytes.is_none()).peekable();
    while let Some((lsn, bytes)) = missing.next() {
        if let Some(reader) = &mut run {
            while let Some(record) = reader.next_record()? {
                if record.lsn() >= *lsn {
                    *bytes = (record.lsn() == *lsn).then(|| record.data().into());
                    break;
                }
            }
        }
        if bytes.is_none() {
            let end = wal.read_at(*lsn, &mut data)?;
            *bytes = Some(data[..].into());
            run = missing.peek().map(|_| wal.read_from(end)).transpose()?;
        }
    }
    Ok(())
}

impl<C: RaftTypeConfig> RaftLogReader<C> for LogReader<C> {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + OptionalSend>(
        &mut self,
        range: R,
    ) -> Result<Vec<C::Entry>, StorageError<C::NodeId>> {
        self.read(range).await.map_err(|error| StorageIOError::read_logs(&error).into())
    }

    async fn limited_get_log_entries(
        &mut self,
        start: u64,
        end: u64,
    ) -> Result<Vec<C::Entry>, StorageError<C::NodeId>> {
        let end = self.shared.index.lock().end_within(start, end, MOST_SENT_BYTES);
        self.try_get_log_entries(start..end).await
    }
}

impl<C> Debug for LogReader<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LogReader").field("wal", &self.shared.wal).finish_non_exhaustive()
    }
}
