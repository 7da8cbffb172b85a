//! One disk, one log on it and one model of that log, from open through crash to open.

use std::sync::Arc;

use fastrand::Rng;
use pagewal::sim::{Fault, SimDisk};
use pagewal::{Error, ErrorKind, Flush, Lsn, Options, Reader, Wal};

use crate::copies::Copy;
use crate::faults::{Faults, Harm};
use crate::features::Keychain;
use crate::intruder::Intruder;
use crate::meddling::{Linked, Replica};
use crate::model::{Checked, Model, Stored, ensure};
use crate::setup::{Setup, Shape};
use crate::tally::Tally;

pub struct World<'a> {
    pub disk: SimDisk,
    pub faults: Faults,
    pub rng: Rng,
    pub shape: Shape,
    pub setup: Setup,
    pub model: Model,
    pub tally: &'a mut Tally,
    /// How far a follower has got. It outlives crashes, as a replica would.
    pub followed: Lsn,
    pub follower: Option<Reader>,
    /// The intruder's flushes in progress, each with the end that it must reach.
    pub flushes: Vec<(Flush, Lsn)>,
    pub archive: Option<Copy>,
    pub backup: Option<Copy>,
    pub linked: Linked,
    pub replica: Option<Replica>,
    pub keychain: Keychain,
    has_failed_to_open: bool,
}

impl<'a> World<'a> {
    pub fn new(seed: u64, adjust: impl Fn(&mut Shape), tally: &'a mut Tally) -> World<'a> {
        let mut rng = Rng::with_seed(seed);
        let (disk, faults) = (SimDisk::new(rng.u64(..)), Faults::default());
        let mut shape = Shape::random(&mut rng);
        adjust(&mut shape);
        let setup = Setup::random(&mut rng, &shape);
        faults.state().trace = tally.trace.take();
        faults.note(|| format!("seed {seed}: {shape:?}"));
        let (own_disk, own_faults) = (disk.clone(), faults.clone());
        disk.on_call(move |call| own_faults.on_call(&own_disk, call));
        faults.state().dir = shape.dir;
        let (model, followed, follower, flushes, archive, backup) = Default::default();
        World {
            disk,
            faults,
            rng,
            shape,
            setup,
            model,
            tally,
            followed,
            follower,
            flushes,
            archive,
            backup,
            linked: Linked::new(),
            replica: None,
            keychain: Keychain::default(),
            has_failed_to_open: false,
        }
    }

    pub fn harm(&self) -> Harm {
        self.faults.state().harm
    }

    /// Runs `work` with no faults and no intruder.
    pub fn calmly<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let before = std::mem::replace(&mut self.faults.state().calm, true);
        let result = work(self);
        self.faults.state().calm = before;
        result
    }

    /// Judges a call that was to make `change` to the control file, with the log durable up to `lsn`.
    pub fn stored(
        &mut self,
        result: pagewal::Result<()>,
        lsn: Lsn,
        change: impl FnOnce(&mut Stored),
    ) -> Checked<bool> {
        let done = self.outcome(result)?.is_some();
        let mut stored = self.model.stored.clone();
        change(&mut stored);
        stored.lose_slots();
        if done {
            self.model.stored = stored;
            self.model.acknowledge(lsn, true);
        } else {
            self.model.attempted.push(stored);
        }
        Ok(done)
    }

    /// Gives `None` for an error that the faults so far excuse.
    pub fn outcome<T>(&mut self, result: pagewal::Result<T>) -> Checked<Option<T>> {
        self.catch_up()?;
        match result {
            Ok(value) => Ok(Some(value)),
            Err(error) => self.excuse(&error).map(|()| None),
        }
    }

    pub fn excuse(&mut self, error: &Error) -> Checked {
        self.faults.note(|| format!("  {error}"));
        ensure!(6, !error.to_string().contains("panicked"), "{error}");
        let harm = self.harm();
        match error.kind() {
            ErrorKind::Full => {
                ensure!(7, harm > Harm::None || self.setup.is_limited(), "there is room: {error}");
            }
            ErrorKind::TooLarge => {
                ensure!(7, self.setup.max_size.is_some(), "there is no limit: {error}");
            }
            ErrorKind::Io if harm == Harm::Elsewhere => {}
            ErrorKind::Poisoned | ErrorKind::Io | ErrorKind::Unsupported => {
                ensure!(7, harm >= Harm::Error, "nothing worse than {harm:?} happened: {error}");
            }
            kind => {
                let promise = match kind {
                    ErrorKind::Damaged => 5,
                    ErrorKind::Closed => 6,
                    _ => 2,
                };
                ensure!(promise, false, "nothing but crashes and faults happened: {error}");
            }
        }
        Ok(())
    }

    /// Opens the log with the current setup, and nothing else.
    pub fn open_unchecked(&mut self) -> pagewal::Result<Wal> {
        self.open_with(|options, dir| options.open(dir))
    }

    pub fn open_with<T>(&mut self, open: impl FnOnce(Options, &str) -> T) -> T {
        self.faults.note(|| format!("open {:?}", self.setup));
        self.faults.state().harm = Harm::None;
        self.faults.state().erases = self.setup.features.erases;
        self.faults.state().needs_direct = self.setup.needs_direct(true);
        let opened = open(self.options(), self.shape.dir);
        self.faults.state().needs_direct = self.setup.needs_direct(false);
        opened
    }

    /// Opens the log and checks what it holds. Gives `None` if a fault got in the way.
    pub fn open(&mut self) -> Checked<Option<Arc<Wal>>> {
        let opened = self.open_unchecked();
        if let (Err(error), Harm::None) = (&opened, self.harm()) {
            ensure!(7, error.kind() != ErrorKind::Full, "a full log does not open: {error}");
        }
        // A crash in a call whose failure does not matter lets open return, but to nobody.
        let Some(wal) = self.outcome(opened)?.filter(|_| !self.disk.is_down()) else {
            (self.model.closed, self.has_failed_to_open) = (false, true);
            self.tally
                .add(if self.disk.is_down() { "crashes in recovery" } else { "failed opens" }, 1);
            return Ok(None);
        };
        // What an earlier open returned was read then, and is read again only now and then.
        let known = if self.rng.u8(..4) == 0 { Lsn::ZERO } else { self.model.opened };
        self.withdraw_requests();
        self.accept(&wal)?;
        self.read_recovered(&wal, known)?;
        if self.rng.u8(..3) == 0 {
            self.check_copies()?;
        }
        self.faults.state().modes = [false; 2];
        let wal = Arc::new(wal);
        self.faults.state().intruder = self.setup.intrusions.map(|rarity| Intruder {
            wal: Arc::downgrade(&wal),
            rng: self.rng.fork(),
            rarity,
            turns: 1 << self.rng.u8(1..5),
            durable: self.setup.is_durable(),
            largest: self.setup.ring as usize / 4 - if self.makes_frames() { 64 } else { 0 },
            time: self.disk.time(),
        });
        Ok(Some(wal))
    }

    /// Judges what an open says of itself.
    pub fn accept(&mut self, wal: &Wal) -> Checked {
        let recovery = wal.recovery();
        self.faults.note(|| format!("  {recovery:?}"));
        ensure!(6, self.harm() < Harm::Fatal, "open succeeded after a failed write or sync");
        let cache_lost = std::mem::take(&mut self.faults.state().cache_lost);
        let durable = self.model.durable;
        let mut found = recovery.clone();
        found.end = self.end_before_padding(wal);
        let discarded = self.model.recover(&found, cache_lost)?;
        // Within the padding no reader can start.
        self.model.opened = recovery.end;
        self.model.acknowledge(recovery.end, true);
        if let Some(replica) = &mut self.replica {
            let is_new = self.model.history != Some(wal.history());
            replica.has_diverged |= is_new || replica.bookmark.end() > found.end;
        }
        self.model.recover_stored(wal)?;
        if self.model.doubtful.is_some() {
            self.read_recovered(wal, durable)?;
            self.model.doubtful = None;
        }
        if self.followed > found.end {
            // Under a weak method, or after a cut, a follower can be ahead.
            self.followed = found.end;
        }
        self.tally.add("recoveries", 1);
        self.tally.add("records discarded", discarded as u64);
        self.tally.add("torn tails reported", (recovery.dropped_bytes > 0).into());
        self.tally.add("fallbacks to buffered I/O", wal.io_mode().fallback.is_some().into());
        Ok(())
    }

    /// An open that brings a feature pads the log from the end that it finds. If it then fails, that
    /// padding may lie in the place of records that the model still has, and that were never durable.
    pub fn may_end_in_padding(&self) -> bool {
        self.has_failed_to_open && self.shape.features
    }

    fn end_before_padding(&mut self, wal: &Wal) -> Lsn {
        let end = wal.recovery().end;
        let is_padded = self.may_end_in_padding();
        self.has_failed_to_open = false;
        if !is_padded {
            return end;
        }
        self.calmly(|world| world.model.end_before_padding(wal)).unwrap_or(end)
    }

    fn read_recovered(&mut self, wal: &Wal, from: Lsn) -> Checked {
        // This is no replica's reading.
        let replica = self.replica;
        self.calmly(|world| {
            let reader = world.outcome(wal.read_from(from.max(wal.first_lsn())))?;
            world.read(wal, &mut reader.expect("there is no fault"), wal.recovery().end, usize::MAX)
        })?;
        self.replica = replica;
        Ok(())
    }

    /// Reads and checks up to `most` records. If the reader stops first, it must be at `end`.
    pub fn read(&mut self, wal: &Wal, reader: &mut Reader, end: Lsn, most: usize) -> Checked {
        for _ in 0..most {
            let position = reader.position();
            let next = reader.next_record();
            self.catch_up()?;
            match next {
                Ok(Some(record)) => {
                    let entry = self.model.check_record(position, &record)?;
                    self.replica =
                        Some(Replica { bookmark: record.bookmark(), has_diverged: false });
                    self.model.acknowledge(entry.batch_end, self.setup.is_durable());
                }
                Ok(None) => return self.model.check_caught_up(position, end),
                Err(error) => return self.excuse_read(wal, &error, reader.position()),
            }
        }
        Ok(())
    }

    pub fn excuse_read(&mut self, wal: &Wal, error: &Error, position: Lsn) -> Checked {
        let lost = self.harm() == Harm::Fatal && position >= self.model.durable;
        match error.kind() {
            ErrorKind::Trimmed if position < wal.first_lsn() => {
                self.tally.add("readers overtaken", 1)
            }
            // A failed sync can take with it whatever was not durable.
            ErrorKind::Damaged | ErrorKind::InvalidLsn if lost => {}
            _ => self.excuse(error)?,
        }
        Ok(())
    }

    /// Takes note of what the log reports of itself between operations.
    pub fn observe(&mut self, wal: &Wal) -> Checked {
        self.catch_up()?;
        self.collect_flushes(wal, false)?;
        let found = Stored::of(wal);
        ensure!(1, found == self.model.stored, "{:?} was stored, not {found:?}", self.model.stored);
        let end = wal.durable_end();
        self.model.acknowledge(end, self.setup.is_durable());
        self.model.check_boundary("the durable end", end)
    }

    pub fn close(&mut self, wal: &Wal) -> Checked {
        self.faults.note(|| "close".to_owned());
        if self.outcome(wal.close())?.is_some() {
            ensure!(6, self.harm() < Harm::Fatal, "close succeeded after a failed write or sync");
            self.model.acknowledge(wal.end_lsn(), true);
            self.model.closed = true;
        }
        self.collect_flushes(wal, true)
    }

    /// Cuts the power or kills the process, between calls.
    pub fn crash(&mut self, fault: Fault) {
        self.faults.note(|| format!("{fault:?}"));
        let mut state = self.faults.state();
        state.struck.push(fault);
        state.harm = state.harm.max(Harm::Error);
        state.cache_lost |= fault == Fault::PowerCut;
        if fault == Fault::PowerCut { self.disk.power_cut() } else { self.disk.kill() }
    }

    pub fn cut_while_closed(&mut self) {
        self.faults.note(|| "cut while closed".to_owned());
        self.faults.state().cache_lost = true;
        self.disk.power_cut();
        self.disk.restart();
        self.tally.add("power cuts with no log open", 1);
    }

    /// Ends the process, which may have crashed already.
    pub fn exit(&mut self, wal: Option<Arc<Wal>>) -> Checked {
        self.follower = None;
        if let Some(wal) = wal {
            self.close(&wal)?;
            self.observe(&wal)?;
            self.check_headers(&wal)?;
            self.forget_keys(&wal);
            self.tally.add("segments recycled", wal.stats().segments_recycled);
            let modes = std::mem::take(&mut self.faults.state().modes);
            let has_both = modes == [true; 2] && wal.io_mode().direct;
            self.tally.add("direct logs that wrote through the cache", has_both.into());
            self.tally.add("waits for the ring", wal.stats().ring_full_waits);
        }
        if self.disk.is_down() {
            self.tally.add("crashes", 1);
            self.tally.add("crashes on a garbling disk", self.shape.garbling.into());
            self.tally.add("crashes under a weak method", (!self.setup.is_durable()).into());
        }
        let mut state = self.faults.state();
        state.plan.clear();
        state.intruder = None;
        state.struck.drain(..).for_each(|fault| self.tally.add_fault(fault));
        self.disk.restart();
        Ok(())
    }
}

impl Drop for World<'_> {
    fn drop(&mut self) {
        // The hook holds the disk.
        self.disk.on_call(|_| None);
        self.tally.add("I/O calls", self.disk.calls());
        self.tally.trace = self.faults.state().trace.take();
    }
}
