//! What the store writes: a byte for the kind, an entry's index if it is one, then MessagePack.
//!
//! A later format gets new kinds, which this one refuses.

use std::io;

use openraft::entry::RaftPayload;
use openraft::{LogId, NodeId, RaftLogId, RaftTypeConfig, Vote};
use pagewal::Lsn;
use pagewal_msgpack::{read, refused, write_and_read, write_exactly};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const ENTRY: u8 = b'e';
const CHANGE: u8 = b'c';

const OTHER_ID: &str = "a node id would come back as another";

/// openraft's own layout depends on its features, and one can misread the other as "no vote".
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Ballot<N: NodeId> {
    term: u64,
    voted_for: Option<N>,
    committed: bool,
}

impl<N: NodeId> Ballot<N> {
    pub fn of(Vote { leader_id, committed }: &Vote<N>) -> Self {
        Ballot { term: leader_id.term, voted_for: leader_id.voted_for(), committed: *committed }
    }

    pub fn vote(&self) -> Vote<N> {
        let mut vote = self.voted_for.clone().map(|node| Vote::new(0, node)).unwrap_or_default();
        (vote.leader_id.term, vote.committed) = (self.term, self.committed);
        vote
    }
}

/// As votes: an id that is written as nil comes back as no id, which stands for the default one.
impl<N: NodeId> PartialEq for Ballot<N> {
    fn eq(&self, other: &Self) -> bool {
        self.vote() == other.vote()
    }
}

/// All that the store knows besides its entries.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct State<N: NodeId> {
    pub vote: Option<Ballot<N>>,
    pub committed: Option<LogId<N>>,
    pub purged: Option<LogId<N>>,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(bound = "")]
pub enum Change<N: NodeId> {
    Vote(Ballot<N>),
    /// Changes nothing. Like any record, it proves that what was durable before it was so.
    Witness,
    Committed(Option<LogId<N>>),
    /// Drops the entries from this index on.
    Truncate(u64),
    /// Drops the entries up to `purged`. It repeats the rest, whose records may be dropped too.
    Purge(State<N>),
}

pub enum Record<N: NodeId> {
    Entry { index: u64 },
    Change(Change<N>),
}

pub fn encode_entry<C: RaftTypeConfig>(to: &mut Vec<u8>, entry: &C::Entry) -> io::Result<()> {
    let index = entry.get_log_id().index;
    to.clear();
    to.push(ENTRY);
    to.extend(index.to_le_bytes());
    let what = format_args!("entry {index}");
    let back = write_exactly(to, entry, &what)?;
    if have_same_ids::<C>(entry, &back) { Ok(()) } else { Err(refused(what, OTHER_ID)) }
}

/// Node ids have `Eq`, which sees more than serde does.
fn have_same_ids<C: RaftTypeConfig>(one: &C::Entry, other: &C::Entry) -> bool {
    let members = |entry: &C::Entry| {
        let members = entry.get_membership()?;
        let ids = Vec::from_iter(members.nodes().map(|(id, _)| id.clone()));
        Some((members.get_joint_config().clone(), ids))
    };
    one.get_log_id() == other.get_log_id() && members(one) == members(other)
}

pub fn encode_change<N: NodeId>(to: &mut Vec<u8>, change: &Change<N>) -> io::Result<()> {
    to.clear();
    to.push(CHANGE);
    let what = match change {
        Change::Vote(_) => "the vote",
        _ => "the log id",
    };
    if write_and_read(to, change, &what)? == *change {
        Ok(())
    } else {
        Err(refused(what, OTHER_ID))
    }
}

/// Leaves an entry's content alone.
pub fn decode<N: NodeId>(lsn: Lsn, bytes: &[u8]) -> io::Result<Record<N>> {
    match bytes {
        [CHANGE, body @ ..] => parse(lsn, body).map(Record::Change),
        _ => split_entry(lsn, bytes).map(|(index, _)| Record::Entry { index }),
    }
}

pub fn decode_entry<E: DeserializeOwned + Send>(lsn: Lsn, bytes: &[u8]) -> io::Result<E> {
    parse(lsn, split_entry(lsn, bytes)?.1)
}

fn split_entry(lsn: Lsn, bytes: &[u8]) -> io::Result<(u64, &[u8])> {
    let split = bytes.strip_prefix(&[ENTRY]).and_then(<[u8]>::split_first_chunk);
    let (index, body) = split.ok_or_else(|| foreign(lsn, "its kind is unknown"))?;
    Ok((u64::from_le_bytes(*index), body))
}

fn parse<T: DeserializeOwned + Send>(lsn: Lsn, body: &[u8]) -> io::Result<T> {
    read(body)?.map_err(|error| foreign(lsn, error))
}

fn foreign(lsn: Lsn, cause: impl ToString) -> io::Error {
    let message = format!(
        "the record at LSN {lsn} is whole, but is not one of this Raft store with these types: {:?}",
        cause.to_string()
    );
    io::Error::new(io::ErrorKind::InvalidData, message)
}
