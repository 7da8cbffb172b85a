//! The store gives back exactly what it acknowledged, or refuses it and writes nothing.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, HashSet};
use std::fmt::{self, Display};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use openraft::storage::RaftLogStorage;
use openraft::{Membership, RaftTypeConfig, Vote};
use pagewal_openraft::LogStore;
use serde::{Deserialize, Deserializer, Serialize};

use super::*;

const HOST: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 7);

/// Declares types that serde can write and read, and tests can compare.
macro_rules! data {
    ($($item:item)*) => { $(#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)] $item)* };
}

/// Appends a value of this type, and gives what a reopened store has for it, or the refusal.
macro_rules! store {
    ($type:ty, $value:expr) => {{
        openraft::declare_raft_types!(Types: D = $type, R = ());
        let entry = Entry { log_id: log_id(1, 1), payload: EntryPayload::Normal($value) };
        through_a_store::<Types>(entry).await.map(|entry| match entry.payload {
            EntryPayload::Normal(value) => value,
            _ => panic!("another kind of entry came back"),
        })
    }};
}

macro_rules! assert_kept {
    ($type:ty, $value:expr) => {{
        let value: $type = $value;
        assert!(store!($type, value.clone()).unwrap() == value);
    }};
}

macro_rules! assert_refused {
    ($type:ty, $value:expr, $cause:expr) => {
        assert_names(store!($type, $value).err(), $cause)
    };
}

#[track_caller]
fn assert_names(refusal: Option<io::Error>, cause: &str) {
    let error = refusal.expect("it was acknowledged");
    assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
    assert!(["entry 1 ", cause].iter().all(|part| error.to_string().contains(part)), "{error}");
}

async fn open_as<C: RaftTypeConfig>(disk: &SimDisk) -> LogStore<C> {
    LogStore::open_with("log", small().vfs(disk.clone())).await.unwrap()
}

/// Appends `entry` between two blanks in one call. A refusal must leave no trace of the three.
async fn through_a_store<C>(entry: Entry<C>) -> io::Result<Entry<C>>
where
    C: RaftTypeConfig<Entry = Entry<C>>,
{
    let leader = entry.log_id.leader_id.clone();
    let blank = |index| {
        let log_id = LogId::new(CommittedLeaderId::new(leader.term, Default::default()), index);
        Entry { log_id, payload: EntryPayload::Blank }
    };
    let disk = SimDisk::with_threads(1);
    let mut store = open_as::<C>(&disk).await;
    let end = store.wal().end_lsn();
    let appended = store.append_then([blank(0), entry, blank(2)], Result::unwrap).await;
    if appended.is_err() {
        assert_eq!(store.wal().end_lsn(), end);
        assert!(store.try_get_log_entries(..).await.unwrap().is_empty());
        store.append_then([blank(0)], Result::unwrap).await.unwrap();
    }
    store.close().await.unwrap();
    let mut entries = open_as::<C>(&disk).await.try_get_log_entries(..).await.unwrap();
    assert_eq!(entries.len(), if appended.is_ok() { 3 } else { 1 });
    appended.map(|()| entries.remove(1))
}

#[tokio::test]
async fn a_some_that_would_come_back_as_none_is_refused() {
    data! {
        struct Patch { name: String, limit: Option<Option<u32>> }
        struct Wrapper(Option<u8>);
        struct Nothing(());
    }
    let patch = Patch { name: "a".into(), limit: Some(None) };
    let cause = "`payload.Normal.limit` is `Some`, and would come back as `None`";
    assert_refused!(Patch, patch, cause);
    assert_refused!(Option<()>, Some(()), "`None`");
    assert_refused!(Option<Option<Option<u8>>>, Some(Some(None)), "`None`");
    assert_refused!(Option<Wrapper>, Some(Wrapper(None)), "`None`");
    assert_refused!(Option<Box<Nothing>>, Some(Box::new(Nothing(()))), "`None`");
    assert_refused!(Vec<Option<()>>, vec![None, Some(()), None], "`Some`");
    assert_refused!(HashSet<Option<()>>, [None, Some(())].into(), "`Some`");
    assert_refused!(BTreeMap<Option<()>, u8>, [(Some(()), 1)].into(), "`None`");
    assert_refused!(HashMap<u8, (u8, Option<()>)>, [(1, (2, Some(())))].into(), "`None`");
}

#[tokio::test]
async fn options_that_messagepack_tells_apart_are_kept() {
    data! { struct Marker; }
    assert_kept!(Vec<Option<Option<u8>>>, vec![None, Some(Some(0))]);
    assert_kept!(Vec<Option<Marker>>, vec![None, Some(Marker)]);
    assert_kept!(Option<Vec<()>>, Some(vec![()]));
}

#[tokio::test]
async fn what_a_tagged_enum_or_a_flattened_struct_cannot_read_is_refused() {
    data! {
        #[serde(tag = "type")]
        enum Tagged { Join { at: IpAddr }, Pay { sum: i128 }, Leave { id: u64 } }
        #[serde(untagged)]
        enum Untagged { At(SocketAddr) }
        struct Inner { at: Ipv4Addr }
        struct Flat { #[serde(flatten)] inner: Inner }
    }
    assert_refused!(Tagged, Tagged::Join { at: HOST.into() }, "expected IP address");
    assert_refused!(Tagged, Tagged::Pay { sum: -1 }, "i128");
    assert_refused!(Untagged, Untagged::At((HOST, 80).into()), "did not match any variant");
    assert_refused!(Flat, Flat { inner: Inner { at: HOST } }, "expected IPv4 address");
    assert_kept!(Tagged, Tagged::Leave { id: 7 });
    assert_kept!((IpAddr, SocketAddr), (HOST.into(), (HOST, 80).into()));
}

#[tokio::test]
async fn an_untagged_variant_that_would_come_back_as_another_is_refused() {
    data! {
        struct Deposit { sum: u8 }
        struct Withdrawal { sum: u8 }
        #[serde(untagged)]
        enum Any {
            Small(u8), Large(u64), Single(f32), Double(f64), Text(String), Letter(char),
            Set(BTreeSet<u8>), List(Vec<u8>), In(Deposit), Out(Withdrawal),
        }
        #[serde(untagged)]
        enum Shape { Point { x: u8 }, Line { x: u8, y: u8 } }
    }
    assert_refused!(Any, Any::Large(5), "is `u64`, and would come back as `u8`");
    assert_refused!(Any, Any::Double(0.1), "is `f64`, and would come back as `f32`");
    assert_refused!(Any, Any::Letter('a'), "`char`");
    assert_refused!(Any, Any::List(vec![2, 1]), "`set`");
    assert_refused!(Any, Any::Out(Withdrawal { sum: 1 }), "come back as `Deposit`");
    assert_refused!(Shape, Shape::Line { x: 1, y: 2 }, "`payload.Normal.y` would be lost");
    assert_kept!(Vec<Any>, vec![Any::Small(5), Any::Text("a".into()), Any::In(Deposit { sum: 1 })]);
}

#[tokio::test]
async fn a_field_that_is_left_out_must_come_back_as_it_was() {
    fn some() -> Option<u8> {
        Some(3)
    }
    data! {
        struct NoDefault { #[serde(skip_serializing_if = "Vec::is_empty")] tags: Vec<u8> }
        struct OtherDefault {
            #[serde(default = "some", skip_serializing_if = "Option::is_none")]
            tries: Option<u8>,
        }
        struct Unread { #[serde(skip_deserializing)] count: u8 }
        struct Sound { #[serde(default, skip_serializing_if = "Vec::is_empty")] tags: Vec<u8> }
    }
    assert_refused!(NoDefault, NoDefault { tags: vec![] }, "missing field `tags`");
    assert_refused!(OtherDefault, OtherDefault { tries: None }, "`payload.Normal.tries`");
    assert_refused!(Unread, Unread { count: 1 }, "count` would come back with another value");
    assert_kept!(NoDefault, NoDefault { tags: vec![1] });
    assert_kept!(Sound, Sound { tags: vec![] });
}

#[tokio::test]
async fn a_field_that_serde_skips_is_no_part_of_the_entry() {
    data! { struct Cached { key: u8, #[serde(skip)] hits: u8 } }
    assert_eq!(store!(Cached, Cached { key: 1, hits: 9 }).unwrap(), Cached { key: 1, hits: 0 });
}

#[tokio::test]
async fn collections_are_kept_in_whatever_order_they_iterate() {
    data! {
        struct Open { id: u8, #[serde(flatten)] rest: HashMap<String, HashSet<u16>> }
        #[serde(from = "Vec<u16>", into = "Vec<u16>")]
        struct AsList(HashSet<u16>);
    }
    impl From<Vec<u16>> for AsList {
        fn from(list: Vec<u16>) -> Self {
            AsList(HashSet::from_iter(list))
        }
    }
    impl From<AsList> for Vec<u16> {
        fn from(set: AsList) -> Self {
            Vec::from_iter(set.0)
        }
    }
    let rest = HashMap::from_iter((0..50).map(|at| (at.to_string(), HashSet::from_iter(0..at))));
    assert_kept!(HashMap<String, HashSet<u16>>, rest.clone());
    assert_kept!(Open, Open { id: 1, rest });
    assert_kept!(AsList, AsList(HashSet::from_iter(0..50)));
    let heap = store!(BinaryHeap<u8>, BinaryHeap::from_iter(0..50)).unwrap();
    assert_eq!(heap.into_sorted_vec(), Vec::from_iter(0..50));
}

#[tokio::test]
async fn extreme_numbers_are_kept_bit_for_bit() {
    assert_kept!((i128, u128, i64, u64), (i128::MIN, u128::MAX, i64::MIN, u64::MAX));
    let floats = [f64::NAN, f64::from_bits(0xfff8_0000_0000_0123), -0.0, f64::INFINITY];
    let (doubles, single) = store!(([f64; 4], f32), (floats, f32::NAN)).unwrap();
    assert_eq!(doubles.map(f64::to_bits), floats.map(f64::to_bits));
    assert_eq!(single.to_bits(), f32::NAN.to_bits());
}

/// A test's thread has the 2 MiB of stack that tokio's have.
#[tokio::test]
async fn deep_nesting_is_kept_up_to_the_decoders_limit_and_refused_past_it() {
    data! {
        struct Link { next: Option<Box<Link>> }
        enum Term { True, Not(Box<Term>) }
    }
    let chain =
        |len| (1..len).fold(Link { next: None }, |next, _| Link { next: Some(Box::new(next)) });
    // The decoder counts the entry as a level, and no variant.
    assert_kept!(Link, chain(1022));
    assert_refused!(Link, chain(1023), "depth limit exceeded");
    assert_kept!(Term, (0..1500).fold(Term::True, |term, _| Term::Not(Box::new(term))));
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(untagged)]
enum Id {
    #[default]
    Nobody,
    Server(u8),
    /// It comes back as a `Server`, which serde's view of the two does not show.
    Witness(u8),
    Host(IpAddr),
}

impl Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

openraft::declare_raft_types!(Odd: D = (), R = (), NodeId = Id, Node = Option<Option<u8>>);

fn led_by(id: Id) -> LogId<Id> {
    LogId::new(CommittedLeaderId::new(1, id), 1)
}

#[tokio::test]
async fn a_node_or_its_id_that_would_change_is_refused_in_an_entry() {
    let members = |id, node| {
        let members = Membership::new(vec![[id].into()], BTreeMap::from([(id, node)]));
        Entry::<Odd> { log_id: led_by(Id::Server(1)), payload: EntryPayload::Membership(members) }
    };
    let sound = members(Id::Server(1), Some(Some(2)));
    assert_eq!(through_a_store(sound.clone()).await.unwrap(), sound);
    for (entry, cause) in [
        (members(Id::Server(1), Some(None)), "`payload.Membership.nodes[]` is `Some`"),
        (members(Id::Host(HOST.into()), None), "did not match any variant"),
        (members(Id::Witness(1), None), "node id"),
        (Entry { log_id: led_by(Id::Witness(1)), payload: EntryPayload::Blank }, "node id"),
    ] {
        assert_names(through_a_store(entry).await.err(), cause);
    }
}

#[tokio::test]
async fn a_node_id_that_would_change_is_refused_in_a_vote_a_commit_and_a_purge() {
    let disk = SimDisk::with_threads(1);
    let mut store = open_as::<Odd>(&disk).await;
    // It is written as no id at all, for which a vote gets the default.
    let vote = Vote::new(1, Id::Nobody);
    store.save_vote(&vote).await.unwrap();
    let end = store.wal().end_lsn();
    for (id, cause) in [(Id::Host(HOST.into()), "any variant"), (Id::Witness(1), "node id")] {
        for refusal in [
            store.save_vote(&Vote::new(2, id)).await,
            store.save_committed(Some(led_by(id))).await,
            store.purge(led_by(id)).await,
        ] {
            let error = refusal.expect_err("it was acknowledged").to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
    assert_eq!((store.wal().end_lsn(), store.read_vote().await.unwrap()), (end, Some(vote)));
    store.close().await.unwrap();
    let mut store = open_as::<Odd>(&disk).await;
    assert_eq!(store.read_vote().await.unwrap(), Some(vote));
    assert_eq!(store.read_committed().await.unwrap(), None);
}

#[tokio::test]
async fn an_address_in_a_tagged_enum_reads_with_the_readmes_attribute() {
    fn compact<'de, D: Deserializer<'de>>(from: D) -> Result<IpAddr, D::Error> {
        #[derive(Deserialize)]
        enum Compact {
            V4([u8; 4]),
            V6([u8; 16]),
        }
        Ok(match Compact::deserialize(from)? {
            Compact::V4(octets) => octets.into(),
            Compact::V6(octets) => octets.into(),
        })
    }
    data! {
        #[serde(tag = "type")]
        enum Tagged { Join { #[serde(deserialize_with = "compact")] at: IpAddr } }
    }
    assert_kept!(Tagged, Tagged::Join { at: HOST.to_ipv6_mapped().into() });

    // As 0.1.0 stored it, without the attribute.
    let record = b"e\x01\0\0\0\0\0\0\0\x82\xa6log_id\x82\xa9leader_id\x82\xa4term\x01\xa7node_id\x01\
        \xa5index\x01\xa7payload\x81\xa6Normal\x82\xa4type\xa4Join\xa2at\x81\xa2V4\x94\xcc\xc0\x00\x02\x07";
    let disk = SimDisk::with_threads(1);
    small().vfs(disk.clone()).open("log").unwrap().commit(record).unwrap();
    openraft::declare_raft_types!(Joins: D = Tagged, R = ());
    let entries = open_as::<Joins>(&disk).await.try_get_log_entries(..).await.unwrap();
    assert_eq!(entries[0].payload, EntryPayload::Normal(Tagged::Join { at: HOST.into() }));
}
