//! Reading one group: from the log's ring, or else on a thread that may block.

use std::fmt::{Debug, Display};
use std::io;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};

use openraft::type_config::alias::VoteOf;
use openraft::{OptionalSend, RaftLogReader, RaftTypeConfig};
use pagewal::ErrorKind::{InvalidIndex, Trimmed};
use pagewal::streams::Entries;
use serde::de::DeserializeOwned;

use crate::{Groups, VOTE, unblock};

/// What one message to a follower takes from the log, unless a single entry is larger.
const MOST_SENT_BYTES: usize = 4 << 20;

/// Reads a [`LogStore`](crate::LogStore)'s entries and vote, for openraft's other tasks.
#[derive(Clone, Debug)]
pub struct LogReader<C> {
    pub(crate) groups: Groups,
    pub(crate) group: u64,
    pub(crate) config: PhantomData<C>,
}

impl<C: RaftTypeConfig> LogReader<C> {
    pub(crate) fn held(&self) -> Range<u64> {
        self.groups.streams().range(self.group).unwrap_or_default()
    }

    pub(crate) fn value<T: DeserializeOwned + Send>(&self, key: &str) -> io::Result<Option<T>> {
        let bytes = self.groups.streams().get(self.group, key.as_bytes())?;
        bytes.map(|bytes| self.decode(format_args!("the value `{key}`"), &bytes)).transpose()
    }

    /// Those of `wanted` that the group has.
    async fn entries(&self, wanted: Range<u64>, max_bytes: usize) -> io::Result<Vec<C::Entry>> {
        loop {
            let held = self.held();
            let range = wanted.start.max(held.start)..wanted.end.min(held.end);
            if range.is_empty() {
                return Ok(Vec::new());
            }
            match self.fetch(range, max_bytes).await? {
                Ok(entries) => {
                    let decode = |(index, bytes)| self.decode(format_args!("entry {index}"), bytes);
                    return entries.iter().map(decode).collect();
                }
                // A purge or a truncation came between.
                Err(error)
                    if matches!(error.kind(), Trimmed | InvalidIndex) && self.held() != held => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    async fn fetch(&self, range: Range<u64>, max: usize) -> io::Result<pagewal::Result<Entries>> {
        let (streams, group, mut entries) = (self.groups.streams(), self.group, Entries::new());
        match streams.try_read(group, range.clone(), max, &mut entries) {
            Ok(false) => {
                let streams = streams.clone();
                unblock(move || streams.read(group, range, max, &mut entries).map(|()| entries))
                    .await
            }
            read => Ok(read.map(|_| entries)),
        }
    }

    fn decode<T: DeserializeOwned + Send>(
        &self,
        what: impl Display,
        bytes: &[u8],
    ) -> io::Result<T> {
        pagewal_msgpack::read(bytes)?.map_err(|cause| {
            let (group, cause) = (self.group, cause.to_string());
            let message = format!(
                "{what} of stream {group} is whole, but is not that of a Raft group with these types: {cause:?}"
            );
            io::Error::new(io::ErrorKind::InvalidData, message)
        })
    }
}

impl<C: RaftTypeConfig> RaftLogReader<C> for LogReader<C> {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + OptionalSend>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<C::Entry>> {
        let start = match range.start_bound() {
            Bound::Included(&first) => first,
            Bound::Excluded(before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => u64::MAX,
        };
        self.entries(start..end, usize::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<C::Entry>> {
        self.entries(start..end, MOST_SENT_BYTES).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<C>>> {
        self.value(VOTE)
    }
}
