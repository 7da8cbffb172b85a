//! Writing one group. Each call is one change, so a crash leaves the state after some call.

use std::marker::PhantomData;
use std::{fmt, io};

use openraft::entry::RaftEntry;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{LogIdOf, VoteOf};
use openraft::{LogState, OptionalSend, RaftLogReader, RaftTypeConfig};
use pagewal::streams::Change;
use pagewal_msgpack::{refused, write_and_read, write_exactly};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::groups::Claim;
use crate::{COMMITTED, Groups, LogReader, PURGED, VOTE};

const OTHER_ID: &str = "a term or a node id would come back as another";

/// The log store of one group, from [`Groups::store`].
pub struct LogStore<C> {
    reader: LogReader<C>,
    change: Change,
    encoded: Vec<u8>,
    _claim: Claim,
}

impl<C: RaftTypeConfig> LogStore<C> {
    pub(crate) fn new(groups: Groups, group: u64, _claim: Claim) -> Self {
        let reader = LogReader { groups, group, config: PhantomData };
        LogStore { reader, change: Change::new(), encoded: Vec::new(), _claim }
    }

    /// Starts the next change, with a value.
    fn put<T>(&mut self, key: &str, value: &T) -> io::Result<()>
    where
        T: Serialize + DeserializeOwned + PartialEq + Send,
    {
        let what = format_args!("the value `{key}`");
        self.encoded.clear();
        if write_and_read(&mut self.encoded, value, &what)? != *value {
            return Err(refused(what, OTHER_ID));
        }
        self.change.clear();
        self.change.put(self.reader.group, key.as_bytes(), &self.encoded);
        Ok(())
    }

    fn push(&mut self, entry: &C::Entry) -> io::Result<()> {
        let index = entry.index();
        let what = format_args!("entry {index}");
        self.encoded.clear();
        let back = write_exactly(&mut self.encoded, entry, &what)?;
        // Ids have `Eq`, which sees more than serde does.
        if back.log_id_parts() != entry.log_id_parts() {
            return Err(refused(what, OTHER_ID));
        }
        self.change.push(self.reader.group, index, &self.encoded);
        Ok(())
    }

    async fn commit(&mut self) -> io::Result<()> {
        Ok(self.reader.groups.streams().commit_async(&mut self.change).await.map(drop)?)
    }

    /// Damage to a log's very last flush looks like a torn tail. The second flush proves the first.
    async fn commit_twice(&mut self) -> io::Result<()> {
        self.commit().await?;
        self.commit().await
    }
}

impl<C: RaftTypeConfig> RaftLogStorage<C> for LogStore<C> {
    type LogReader = LogReader<C>;

    async fn get_log_state(&mut self) -> io::Result<LogState<C>> {
        let last_purged_log_id: Option<LogIdOf<C>> = self.reader.value(PURGED)?;
        let last_index = self.reader.held().end.saturating_sub(1);
        let last = self.reader.try_get_log_entries(last_index..).await?.pop();
        let last_log_id = last.map(|entry| entry.log_id()).or(last_purged_log_id.clone());
        Ok(LogState { last_purged_log_id, last_log_id })
    }

    async fn get_log_reader(&mut self) -> LogReader<C> {
        self.reader.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<C>) -> io::Result<()> {
        self.put(VOTE, vote)?;
        self.commit_twice().await
    }

    /// It becomes durable with any group's next flush.
    async fn save_committed(&mut self, committed: Option<LogIdOf<C>>) -> io::Result<()> {
        self.put(COMMITTED, &committed)?;
        Ok(self.reader.groups.streams().append_async(&mut self.change).await.map(drop)?)
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogIdOf<C>>> {
        Ok(self.reader.value(COMMITTED)?.flatten())
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<C>) -> io::Result<()>
    where
        I: IntoIterator<Item = C::Entry> + OptionalSend,
        I::IntoIter: OptionalSend,
    {
        self.change.clear();
        entries.into_iter().try_for_each(|entry| self.push(&entry))?;
        let groups = &self.reader.groups;
        let appended = groups.streams().append_async(&mut self.change).await?;
        groups.when_durable(appended.lsn, Box::new(|result| callback.io_completed(result)))
    }

    /// It is durable when it returns, because a snapshot that contradicts these entries may follow.
    async fn truncate_after(&mut self, last: Option<LogIdOf<C>>) -> io::Result<()> {
        self.change.clear();
        self.change.cut(self.reader.group, last.map_or(0, |last| last.index.saturating_add(1)));
        self.commit_twice().await
    }

    async fn purge(&mut self, last: LogIdOf<C>) -> io::Result<()> {
        let purged: Option<LogIdOf<C>> = self.reader.value(PURGED)?;
        if purged.is_some_and(|purged| purged.index > last.index) {
            return Ok(());
        }
        self.put(PURGED, &last)?;
        self.change.trim(self.reader.group, last.index.saturating_add(1));
        self.commit().await
    }
}

impl<C> fmt::Debug for LogStore<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LogStore").field("group", &self.reader.group).finish_non_exhaustive()
    }
}
