//! What the store writes: a byte for the kind, an entry's index if it is one, then MessagePack.
//!
//! Fields are written by name, so that an application's types can gain fields. A later format gets
//! new kinds, which this one refuses.

use std::io;

use openraft::{LogId, NodeId, Vote};
use pagewal::Lsn;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const ENTRY: u8 = b'e';
const CHANGE: u8 = b'c';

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

/// All that the store knows besides its entries.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct State<N: NodeId> {
    pub vote: Option<Ballot<N>>,
    pub committed: Option<LogId<N>>,
    pub purged: Option<LogId<N>>,
}

#[derive(Serialize, Deserialize)]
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

pub fn encode_entry(to: &mut Vec<u8>, index: u64, entry: &impl Serialize) -> io::Result<()> {
    to.clear();
    to.push(ENTRY);
    to.extend(index.to_le_bytes());
    rmp_serde::encode::write_named(to, entry).map_err(io::Error::other)
}

pub fn encode_change<N: NodeId>(to: &mut Vec<u8>, change: &Change<N>) -> io::Result<()> {
    to.clear();
    to.push(CHANGE);
    rmp_serde::encode::write_named(to, change).map_err(io::Error::other)
}

/// Leaves an entry's content alone.
pub fn decode<N: NodeId>(lsn: Lsn, bytes: &[u8]) -> io::Result<Record<N>> {
    match bytes {
        [CHANGE, body @ ..] => parse(lsn, body).map(Record::Change),
        _ => split_entry(lsn, bytes).map(|(index, _)| Record::Entry { index }),
    }
}

pub fn decode_entry<E: DeserializeOwned>(lsn: Lsn, bytes: &[u8]) -> io::Result<E> {
    parse(lsn, split_entry(lsn, bytes)?.1)
}

fn split_entry(lsn: Lsn, bytes: &[u8]) -> io::Result<(u64, &[u8])> {
    let split = bytes.strip_prefix(&[ENTRY]).and_then(<[u8]>::split_first_chunk);
    let (index, body) = split.ok_or_else(|| foreign(lsn, "its kind is unknown"))?;
    Ok((u64::from_le_bytes(*index), body))
}

fn parse<T: DeserializeOwned>(lsn: Lsn, body: &[u8]) -> io::Result<T> {
    rmp_serde::from_slice(body).map_err(|error| foreign(lsn, error))
}

fn foreign(lsn: Lsn, cause: impl ToString) -> io::Error {
    let message = format!(
        "the record at LSN {lsn} is whole, but is not one of this Raft store with these types: {:?}",
        cause.to_string()
    );
    io::Error::new(io::ErrorKind::InvalidData, message)
}
