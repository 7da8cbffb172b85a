//! A plain model of streams in memory, and random changes for it to judge.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use pagewal::streams::{Change, Entries, Streams, View};

use crate::support::{payload, wordy};

/// Bytes that print briefly.
#[derive(Clone, PartialEq, Eq)]
pub struct Bytes(pub Arc<[u8]>);

#[derive(Clone, Debug)]
pub enum Step {
    Push(u64, Bytes),
    Put(u8, Bytes),
    Delete(u8),
    Cut(u64),
    Trim(u64),
    Remove,
}

/// Each with its stream.
pub type Steps = Vec<(u64, Step)>;

/// All that a caller can see of a stream.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Content {
    pub first: u64,
    pub entries: Vec<Bytes>,
    pub values: BTreeMap<Vec<u8>, Bytes>,
}

pub type Contents = BTreeMap<u64, Arc<Content>>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Model {
    pub contents: Contents,
    trim_points: BTreeMap<u64, u64>,
}

impl Content {
    pub fn range(&self) -> Range<u64> {
        self.first..self.first + self.entries.len() as u64
    }

    /// Those that it has of `range`.
    pub fn entries(&self, range: Range<u64>) -> impl Iterator<Item = (u64, &[u8])> {
        let entries = (self.first..).zip(&self.entries).map(|(index, entry)| (index, &*entry.0));
        entries.filter(move |(index, _)| range.contains(index))
    }

    fn read(
        range: Range<u64>,
        values: BTreeMap<Vec<u8>, Vec<u8>>,
        read: impl FnOnce(&mut Entries) -> pagewal::Result<()>,
    ) -> pagewal::Result<Arc<Content>> {
        let mut entries = Entries::new();
        read(&mut entries)?;
        assert_eq!(entries.range(), range);
        Ok(Arc::new(Content {
            first: range.start,
            entries: entries.iter().map(|(_, entry)| Bytes(entry.into())).collect(),
            values: values.into_iter().map(|(key, value)| (key, Bytes(value.into()))).collect(),
        }))
    }
}

/// The streams with these ids, which nobody else changes meanwhile.
pub fn contents_of(streams: &Streams, ids: Range<u64>) -> pagewal::Result<Contents> {
    let content = |id| {
        let range = streams.range(id).unwrap();
        let read = |entries: &mut _| streams.read(id, range.clone(), usize::MAX, entries);
        Ok((id, Content::read(range.clone(), streams.values(id)?, read)?))
    };
    streams.ids().into_iter().filter(|id| ids.contains(id)).map(content).collect()
}

pub fn contents_in(view: &View<'_>) -> pagewal::Result<Contents> {
    let content = |id| {
        let range = view.range(id).unwrap();
        let read = |entries: &mut _| view.read(id, range.clone(), usize::MAX, entries);
        Ok((id, Content::read(range.clone(), view.values(id), read)?))
    };
    view.ids().into_iter().map(content).collect()
}

/// Describes the first stream that differs, if one does.
pub fn difference(found: &Contents, expected: &Contents) -> Option<String> {
    let id = found.keys().chain(expected.keys()).find(|id| found.get(id) != expected.get(id))?;
    Some(format!("stream {id} is {:?}, and should be {:?}", found.get(id), expected.get(id)))
}

pub fn change_of(steps: &Steps) -> Change {
    let mut change = Change::new();
    for &(id, ref step) in steps {
        match *step {
            Step::Push(index, ref entry) => change.push(id, index, &entry.0),
            Step::Put(key, ref value) => change.put(id, &[key], &value.0),
            Step::Delete(key) => change.delete(id, &[key]),
            Step::Cut(index) => change.cut(id, index),
            Step::Trim(index) => change.trim(id, index),
            Step::Remove => change.remove(id),
        }
    }
    change
}

impl Model {
    /// `None` if the change has to be refused.
    pub fn after(&self, steps: &Steps) -> Option<Model> {
        let mut model = self.clone();
        steps.iter().all(|(id, step)| model.take(*id, step)).then_some(model)
    }

    fn take(&mut self, id: u64, step: &Step) -> bool {
        if matches!(step, Step::Cut(_) | Step::Delete(_)) && !self.contents.contains_key(&id) {
            return true;
        }
        let stream = Arc::make_mut(self.contents.entry(id).or_default());
        let (trim_point, held) = (self.trim_points.entry(id).or_default(), stream.range());
        let below = |index: u64| (index.clamp(held.start, held.end) - held.start) as usize;
        match *step {
            Step::Push(index, _) if index < held.start => return false,
            Step::Push(index, _) if index > held.end && !held.is_empty() => return false,
            Step::Push(index, ref entry) => {
                stream.entries.truncate(below(index));
                stream.first = index - stream.entries.len() as u64;
                stream.entries.push(entry.clone());
            }
            Step::Put(key, ref value) => _ = stream.values.insert(vec![key], value.clone()),
            Step::Delete(key) => _ = stream.values.remove(&[key][..]),
            Step::Cut(index) => stream.entries.truncate(below(index)),
            Step::Trim(index) => {
                stream.entries.drain(..below(index));
                (stream.first, *trim_point) = (held.start.max(index), index.max(*trim_point));
            }
            Step::Remove => {
                self.contents.remove(&id);
                self.trim_points.remove(&id);
                return true;
            }
        }
        if stream.entries.is_empty() {
            stream.first = *trim_point;
        }
        true
    }

    /// A change with up to about `bytes` of data, which now and then has to be refused. Low ids are hot
    /// and high ones nearly idle. One step in `hoarding` is a trim.
    pub fn random_steps(
        &self,
        rng: &mut Rng,
        ids: Range<u64>,
        (bytes, hoarding): (u32, u8),
    ) -> Steps {
        let (mut model, count) = (self.clone(), 1 + rng.u32(..8).saturating_sub(3));
        let mut step = |_| {
            let id = ids.start + ((ids.end - ids.start) as f64 * rng.f64().powi(6)) as u64;
            let Range { start, end } =
                model.contents.get(&id).map_or(0..0, |stream| stream.range());
            let data = |rng: &mut Rng, most: u32| {
                let fill = if rng.bool() { wordy } else { payload };
                Bytes(fill(rng.u64(..), rng.u32(..=most) as usize).into())
            };
            let (near, most) = (rng.u64(start.saturating_sub(1)..end + 2), bytes / count);
            let step = match rng.u8(..64) {
                _ if rng.u8(..hoarding) == 0 => Step::Trim(near),
                0 if rng.bool() => Step::Remove,
                0..3 => Step::Cut(near),
                3..5 => Step::Delete(rng.u8(..3)),
                5..9 => Step::Put(rng.u8(..3), data(rng, most.min(100))),
                9..13 => Step::Push(near, data(rng, most)),
                _ if start == end => {
                    Step::Push(end + rng.u64(..2) * rng.u64(..200), data(rng, most))
                }
                _ => Step::Push(end, data(rng, most)),
            };
            model.take(id, &step);
            (id, step)
        };
        (0..count).map(&mut step).collect()
    }
}

/// One author's changes, which follow from their numbers. Each stores its number, so that the log
/// itself says what it should hold.
pub struct Script {
    pub model: Model,
    pub done: u64,
    ids: Range<u64>,
}

impl Script {
    const STREAMS: u64 = 8;

    /// Takes up where `author` has got to in `streams`. Panics unless they are as they should be there.
    pub fn resume(streams: &Streams, author: u64) -> Script {
        let ids = author * Script::STREAMS..(author + 1) * Script::STREAMS;
        let done = streams.get(ids.start, &[0]).unwrap();
        let done = done.map_or(0, |bytes| u64::from_le_bytes(bytes.try_into().unwrap()));
        let mut script = Script { model: Model::default(), done: 0, ids };
        (0..done).for_each(|_| _ = script.next_steps());
        script.check(streams);
        script
    }

    pub fn check(&self, streams: &Streams) {
        let found = contents_of(streams, self.ids.clone()).unwrap();
        assert_eq!(difference(&found, &self.model.contents), None, "after {} changes", self.done);
    }

    pub fn next_steps(&mut self) -> Steps {
        self.done += 1;
        let mut rng = Rng::with_seed(self.ids.start << 32 | self.done);
        loop {
            let mut steps =
                self.model.random_steps(&mut rng, self.ids.start + 1..self.ids.end, (6000, 4));
            steps.push((self.ids.start, Step::Put(0, Bytes(self.done.to_le_bytes().into()))));
            if let Some(model) = self.model.after(&steps) {
                self.model = model;
                return steps;
            }
        }
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{:02x?}", self.0.len(), &self.0[..self.0.len().min(2)])
    }
}
