//! Streams on the simulated disk: crashes and faults fall on changes, saves, copies, checkpoints and
//! recovery, and a second caller makes changes inside their I/O calls.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::task::Poll;
use std::time::Duration;

use fastrand::Rng;
use pagewal::sim::Fault;
use pagewal::streams::{Entries, Streams};
use pagewal::{Appended, ErrorKind, Lsn, offline};
use testkit::streams::{
    Bytes, Contents, Model, Step, Steps, change_of, contents_in, contents_of, difference,
};

use crate::faults::Harm;
use crate::features::Features;
use crate::intruder::poll_once;
use crate::model::{Checked, ensure};
use crate::runner::{for_seeds, number_from_env};
use crate::setup::{CONTROL_FILE, KIB, Setup, Shape, one_of};
use crate::tally::Tally;
use crate::world::World;

/// A change of so many bytes fits a quarter of any ring, so no I/O call is made under its locks.
const SMALL: u32 = 1600;

/// What the streams were after each change, and the second caller.
struct Oracle {
    /// By the change's end. The first is from before any that could be lost or cut.
    states: VecDeque<(Lsn, Model)>,
    durable: Lsn,
    /// An open that failed may have put something else where the later changes were.
    is_doubtful: bool,
    rng: Rng,
    ids: u64,
    /// The most bytes in a change, and how rare trims are.
    appetite: (u32, u8),
    /// With how many more changes it makes.
    intruder: Option<(Weak<Streams>, u8)>,
    intrusions: u64,
    verdict: Checked,
}

impl Oracle {
    fn model(&self) -> &Model {
        &self.states.back().unwrap().1
    }

    fn steps(&mut self) -> Steps {
        self.states.back().unwrap().1.random_steps(&mut self.rng, 0..self.ids, self.appetite)
    }

    /// Passes on an error that is not about the steps.
    fn judge(
        &mut self,
        steps: &Steps,
        result: pagewal::Result<Appended>,
    ) -> Checked<pagewal::Result<()>> {
        match (result, self.model().after(steps)) {
            (Ok(appended), Some(model)) => self.states.push_back((appended.end, model)),
            (Ok(_), None) => return Err(format!("promise 2 broken: {steps:?} was not refused")),
            (Err(error), None) if error.kind() == ErrorKind::InvalidIndex => {}
            (Err(error), _) => return Ok(Err(error)),
        }
        while self.states.len() > 60 && self.states[1].0 <= self.durable {
            self.states.pop_front();
        }
        Ok(Ok(()))
    }

    fn intrude(oracle: &Mutex<Oracle>) {
        let mut this = oracle.lock().unwrap();
        let Some((weak, turns @ 1..)) = this.intruder.take() else { return };
        let (acts, streams) = (this.rng.u8(..3) == 0, weak.upgrade().unwrap());
        if acts {
            let steps = this.steps();
            drop(this);
            let polled = poll_once(streams.append_async(&mut change_of(&steps)));
            this = oracle.lock().unwrap();
            if let Poll::Ready(result) = polled {
                this.intrusions += u64::from(result.is_ok());
                if let Err(message) = this.judge(&steps, result) {
                    this.verdict = Err(message);
                }
            }
        }
        this.intruder = Some((weak, turns - u8::from(acts)));
    }

    fn place_at(&self, end: Lsn) -> usize {
        self.states.iter().rposition(|&(lsn, _)| lsn <= end).unwrap_or(0)
    }

    /// Tells whether it is clear which changes were recovered.
    fn recover(&mut self, found: &Contents, end: Lsn) -> Checked<bool> {
        ensure!(
            1,
            end >= self.durable,
            "the log ends at {end}, and was durable to {}",
            self.durable
        );
        let last = self.place_at(end);
        let first = if self.is_doubtful { self.place_at(self.durable) } else { last };
        let mut fitting = self.states.range(first..=last).filter(|(_, it)| it.contents == *found);
        let Some((lsn, model)) = fitting.next().cloned() else {
            let difference = difference(found, &self.states[last].1.contents).unwrap();
            return Err(format!("promise 2 broken: {difference}"));
        };
        let is_clear = fitting.all(|(_, other)| *other == model);
        self.states.truncate(self.place_at(lsn) + 1);
        (self.durable, self.is_doubtful) = (end, false);
        Ok(is_clear)
    }
}

struct Run<'a> {
    /// For its disk, options and faults.
    world: World<'a>,
    oracle: Arc<Mutex<Oracle>>,
    max_size: Option<u64>,
    capacity: Option<u64>,
    features: Features,
    is_over: bool,
}

impl<'a> Run<'a> {
    fn new(seed: u64, tally: &'a mut Tally) -> Run<'a> {
        let shape = |shape: &mut Shape| {
            (shape.page, shape.segment) = (shape.page.min(8 * KIB), 64 * KIB);
            shape.padded = shape.padded.or(Some(false));
        };
        let mut world = World::new(seed, shape, tally);
        let (rng, file) = (&mut world.rng, world.shape.file_size());
        let oracle = Arc::new(Mutex::new(Oracle {
            states: [(Lsn::default(), Model::default())].into(),
            durable: Lsn::default(),
            is_doubtful: false,
            rng: rng.fork(),
            ids: if world.shape.padded == Some(true) { 4 } else { one_of(rng, [2, 8, 8, 40]) },
            appetite: (one_of(rng, [SMALL, SMALL, 12_000, 40_000]), one_of(rng, [3, 5, 10, 60])),
            intruder: None,
            intrusions: 0,
            verdict: Ok(()),
        }));
        let (disk, faults, shared) = (world.disk.clone(), world.faults.clone(), oracle.clone());
        world.disk.on_call(move |call| {
            if !faults.state().calm {
                Oracle::intrude(&shared);
            }
            faults.on_call(&disk, call)
        });
        let max_size = rng.bool().then(|| rng.u64(6..12) * file);
        let capacity = (rng.u8(..6) == 0).then(|| CONTROL_FILE + rng.u64(7..12) * file);
        Run { features: world.setup.features, world, oracle, max_size, capacity, is_over: false }
    }

    fn oracle(&self) -> MutexGuard<'_, Oracle> {
        self.oracle.lock().unwrap()
    }

    fn open(&mut self) -> Checked<Option<Arc<Streams>>> {
        let world = &mut self.world;
        (world.setup.max_size, world.setup.capacity) = (self.max_size, self.capacity);
        let opened = world.open_with(|options, dir| options.open_streams(dir));
        let Some(streams) = world.outcome(opened)?.filter(|_| !world.disk.is_down()) else {
            ensure!(7, world.harm() > Harm::None, "a full log does not open");
            world.tally.add("crashes in recovery", world.disk.is_down().into());
            self.oracle().is_doubtful = true;
            return Ok(None);
        };
        ensure!(1, streams.incomplete().is_empty(), "{:?} are incomplete", streams.incomplete());
        // Background work may have met a fault already.
        let found = world.calmly(|_| contents_of(&streams, 0..u64::MAX));
        let Some(found) = world.outcome(found)? else {
            self.oracle().is_doubtful = true;
            return Ok(None);
        };
        let is_clear = self.oracle().recover(&found, streams.recovery().end)?;
        self.is_over |= !is_clear;
        Ok(Some(Arc::new(streams)))
    }

    fn append(&mut self, streams: &Streams, steps: &Steps) -> Checked<pagewal::Result<()>> {
        self.world.faults.note(|| format!("append {steps:?}"));
        let result = streams.append(&mut change_of(steps));
        self.world.faults.note(|| format!("  {result:?}"));
        self.oracle().judge(steps, result)
    }

    fn flush(&mut self, streams: &Streams) -> Checked {
        let end = streams.end_lsn();
        if self.world.outcome(streams.flush_all())?.is_some() && self.world.setup.is_durable() {
            self.oracle().durable = end;
        }
        Ok(())
    }

    /// What it gives was there at one moment of the call.
    fn read(&mut self, streams: &Streams) -> Checked {
        let (began, model) = self.oracle().states.back().unwrap().clone();
        let id = self.world.rng.u64(..self.oracle.lock().unwrap().ids);
        let range = model.contents.get(&id).map(|stream| stream.range());
        ensure!(
            2,
            streams.range(id) == range,
            "stream {id} is {:?}, not {range:?}",
            streams.range(id)
        );
        let (Some(range), mut entries) = (range, Entries::new()) else { return Ok(()) };
        let read = streams.read(id, range.clone(), usize::MAX, &mut entries);
        let oracle = self.oracle.lock().unwrap();
        let meanwhile = oracle.states.range(oracle.place_at(began)..);
        let (is_changed, mut then) =
            (meanwhile.len() > 1, meanwhile.filter_map(|(_, it)| it.contents.get(&id)));
        match read {
            Ok(()) => {
                ensure!(
                    2,
                    then.any(|it| entries.iter().eq(it.entries(range.clone()))),
                    "stream {id} differs"
                );
            }
            Err(error)
                if is_changed
                    && matches!(
                        error.kind(),
                        ErrorKind::Trimmed | ErrorKind::NotFound | ErrorKind::InvalidIndex
                    ) => {}
            // A failed sync can take with it whatever was not durable.
            Err(error)
                if error.kind() == ErrorKind::Damaged && self.world.harm() == Harm::Fatal => {}
            Err(error) => self.world.excuse(&error)?,
        }
        Ok(())
    }

    fn work(&mut self, streams: &Arc<Streams>) -> Checked {
        let is_small = self.oracle().appetite.0 == SMALL;
        let operations = self.world.rng.u64(..if is_small { 200 } else { 40 });
        self.oracle().intruder = is_small.then(|| (Arc::downgrade(streams), 40));
        self.world.plan(if is_small { operations } else { 4 * operations });
        for _ in 0..operations {
            match self.world.rng.u8(..32) {
                _ if self.world.disk.is_down() => break,
                0..3 => self.flush(streams)?,
                3..5 => self.read(streams)?,
                5..9 => self
                    .world
                    .disk
                    .advance(Duration::from_millis(one_of(&mut self.world.rng, [1, 1100]))),
                _ => {
                    let steps = self.oracle().steps();
                    if let Err(error) = self.append(streams, &steps)? {
                        self.world.tally.add(
                            "changes refused as full",
                            (error.kind() == ErrorKind::Full).into(),
                        );
                        self.world.excuse(&error)?;
                    }
                }
            }
        }
        self.oracle().intruder = None;
        self.oracle().verdict.clone()
    }

    fn exit(&mut self, streams: Option<Arc<Streams>>) -> Checked {
        if let Some(streams) = streams {
            if self.world.outcome(streams.close())?.is_some() {
                self.oracle().durable = streams.end_lsn();
            }
            self.world.keychain.kept = streams.key_ids();
            self.world
                .tally
                .add("lives of an encrypted log", (self.world.keychain.current > 0).into());
            self.world.tally.add("segments recycled", streams.stats().segments_recycled);
        }
        self.world.exit(None)
    }

    fn live(&mut self) -> Checked {
        let world = &mut self.world;
        if world.rng.bool() {
            world.setup = Setup::random(&mut world.rng, &world.shape);
        }
        // A new feature or key pads a segment, which a full log takes out of its reserve.
        if world.disk.calls() > 0 && (self.max_size.is_some() || self.capacity.is_some()) {
            world.setup.features = Features { brings_key: false, ..self.features };
        }
        self.features = world.setup.features;
        if world.rng.u8(..4) == 0 {
            world.plan(40);
        }
        let streams = self.open()?;
        if let Some(streams) = streams.as_ref().filter(|_| !self.is_over) {
            self.work(streams)?;
            match self.world.rng.u8(..8) {
                _ if self.world.disk.is_down() => {}
                0..4 => self.world.crash(Fault::PowerCut),
                4..7 => self.world.crash(Fault::Kill),
                _ => {}
            }
        }
        self.exit(streams)
    }

    /// However full the log is, each stream can be emptied, and then there is room again.
    fn empty(&mut self, streams: &Streams) -> Checked {
        let mut changes =
            Vec::from_iter(streams.ids().into_iter().map(|id| match streams.range(id).unwrap() {
                range if range.is_empty() || self.world.rng.bool() => vec![(id, Step::Remove)],
                range => vec![(id, Step::Trim(range.end))],
            }));
        self.world.rng.shuffle(&mut changes);
        changes.push(vec![(u64::MAX - 1, Step::Push(0, Bytes([7; 20_000].into())))]);
        for steps in changes {
            let result = self.append(streams, &steps)?;
            ensure!(7, result.is_ok(), "{steps:?} gives {result:?} with {:?}", streams.usage());
            self.flush(streams)?;
        }
        self.world.tally.add("logs emptied", 1);
        Ok(())
    }

    /// A stream is then as it was there, or is named and has only lost what was old.
    fn truncate(&mut self) -> Checked {
        let place = self.world.rng.u64(..self.oracle.lock().unwrap().states.len() as u64);
        let (end, model) = self.oracle().states[place as usize].clone();
        let inspection = self.world.open_inspection(self.world.shape.dir).unwrap();
        if end < inspection.last_checkpoint().lsn {
            return Ok(());
        }
        let losses = inspection.stream_losses(end).unwrap();
        offline::truncate(self.world.dir(self.world.shape.dir), end).unwrap();
        self.world.keychain.kept = (1..=self.world.keychain.current).collect();
        let streams = self.world.open_with(|options, dir| options.open_streams(dir)).unwrap();
        let (found, last) =
            (contents_of(&streams, 0..u64::MAX).unwrap(), self.oracle().model().clone());
        for id in 0..self.oracle().ids {
            let (found, then) = (found.get(&id), model.contents.get(&id));
            let is_named = losses.set_back.contains(&id) || losses.incomplete.contains(&id);
            ensure!(1, is_named || found == last.contents.get(&id), "{losses:?} lacks {id}");
            if !losses.incomplete.contains(&id) {
                ensure!(2, found == then, "stream {id} is {found:?}, and was {then:?} at {end}");
            } else if let Some(found) = found {
                let had = then.into_iter().flat_map(|then| then.entries(found.range()));
                ensure!(
                    2,
                    found.entries(0..u64::MAX).eq(had),
                    "stream {id} is {found:?}, and was {then:?} at {end}"
                );
            }
        }
        self.world.tally.add("truncations", 1);
        self.world.tally.add("streams left incomplete", streams.incomplete().len() as u64);
        Ok(())
    }

    fn finish(&mut self) -> Checked {
        let streams = self.open()?.expect("there is no fault");
        let cuts = self.world.rng.u8(..3) == 0;
        if !cuts && !self.is_over {
            self.empty(&streams)?;
        }
        self.exit(Some(streams))?;
        let inspection = self.world.open_inspection(self.world.shape.dir).unwrap();
        let found =
            inspection.streams().and_then(|view| view.verify().and_then(|()| contents_in(&view)));
        let difference = difference(
            &found.map_err(|error| format!("promise 5 broken: {error}"))?,
            &self.oracle().model().contents,
        );
        ensure!(2, difference.is_none(), "an inspection finds that {difference:?}");
        let mut reader = inspection.read_from(inspection.last_checkpoint().lsn).unwrap();
        while let Some(record) = reader.next_record().unwrap() {
            self.world.tally.add("copies left in a log", (record.data()[0] == 7).into());
        }
        let intrusions = self.oracle().intrusions;
        self.world.tally.add("changes inside I/O calls", intrusions);
        if cuts && !self.is_over { self.truncate() } else { Ok(()) }
    }
}

#[test]
fn streams_lose_nothing_and_revive_nothing() {
    let crashes = number_from_env("PAGEWAL_CRASHES").unwrap_or(5000);
    let tally = for_seeds(("crashes", crashes), |seed, tally| {
        let mut run = Run::new(seed, tally);
        for _ in 0..run.world.rng.u8(2..60) {
            if !run.is_over {
                run.live()?;
            }
        }
        run.finish()
    });
    let events = [
        "changes inside I/O calls",
        "changes refused as full",
        "copies left in a log",
        "crashes in recovery",
        "lives of an encrypted log",
        "logs emptied",
        "segments recycled",
        "streams left incomplete",
    ];
    for what in events {
        assert!(tally.as_ref().is_none_or(|tally| tally.get(what) > 0), "never exercised: {what}");
    }
}
