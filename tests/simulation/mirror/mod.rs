//! A mirror on two disks that fail, stall, fill, rot and vanish, while the machine crashes.
//!
//! While only one disk has troubles, no call may fail and nothing acknowledged may be lost. Now and then
//! that disk is put right and the other destroyed, which shows that catching up is complete. While both
//! have troubles, the log must be whole or refuse.

mod load;
mod troubles;

use std::time::Duration;

use fastrand::Rng;
use pagewal::sim::Fault;
use pagewal::vfs::Dir;
use pagewal::{Error, ErrorKind, Half, HalfState, Health, Lsn, Options, inspect};
use testkit::keys::AllKeys;

use crate::model::{Checked, ensure};
use crate::runner::{for_seeds, number_from_env};
use crate::setup::{KIB, Setup, Shape, one_of};
use crate::tally::Tally;
use load::{Log, Oracle};
use troubles::{Disks, HALVES, Trouble};

const TIMEOUT: Duration = Duration::from_millis(100);

struct Run<'a> {
    rng: Rng,
    tally: &'a mut Tally,
    disks: Disks,
    shape: Shape,
    setup: Setup,
    oracle: Oracle,
    /// Which disks may have troubles. None, until both halves are in service.
    is_frail: [bool; 2],
    /// Which have been damaged, and not been replaced or scrubbed since.
    is_rotten: [bool; 2],
    is_cache_lost: bool,
    /// The history may change at the next open that succeeds.
    is_promoting: bool,
    is_over: bool,
}

impl<'a> Run<'a> {
    fn new(seed: u64, tally: &'a mut Tally) -> Run<'a> {
        let mut rng = Rng::with_seed(seed);
        let shape = Shape::random(&mut rng);
        let shape =
            Shape { page: shape.page.min(8 * KIB), segment: 64 * KIB, copies: true, ..shape };
        Run {
            disks: Disks::new(seed, tally.trace.is_some()),
            setup: Setup::random(&mut rng, &shape),
            oracle: Oracle::new(rng.u8(..4) == 0),
            rng,
            tally,
            shape,
            is_frail: [false; 2],
            is_rotten: [false; 2],
            is_cache_lost: false,
            is_promoting: false,
            is_over: false,
        }
    }

    fn are_both_frail(&self) -> bool {
        self.is_frail == [true; 2]
    }

    fn options(&mut self) -> Options {
        let features = self.setup.features;
        self.setup.max_size = None;
        let mut options = self.setup.apply(&self.disks.disk, &self.shape).mirror(HALVES[1]);
        options = options.create(self.oracle.model.opened == Lsn::ZERO);
        options = options.mirror_timeout(TIMEOUT).promote(self.is_promoting);
        options = options.compression(features.compression).erase_freed(features.erases);
        if self.shape.features && self.shape.encryption {
            options = options.encryption(AllKeys(self.rng.u32(1..3)));
        }
        features.step.into_iter().fold(options, Options::record_times)
    }

    fn plan(&mut self, calls: u64) {
        let crash = Trouble::Once(one_of(&mut self.rng, [Fault::PowerCut, Fault::Kill]));
        let (rng, mut state) = (&mut self.rng, self.disks.state());
        for side in (0..2).filter(|&side| self.is_frail[side]) {
            for _ in 0..one_of(rng, [0, 0, 0, 1, 1, 2]) {
                state.plan[side].push((rng.u64(1..=calls), Trouble::random(rng)));
            }
        }
        if rng.u8(..3) == 0 {
            state.plan[usize::from(rng.bool())].push((rng.u64(1..=calls), crash));
        }
    }

    /// Fails unless what has befallen the disks explains `error`.
    fn excuse(&mut self, error: &Error) -> Checked {
        self.disks.note(|| format!("  {error}"));
        let has_failed = self.disks.state().has_failed;
        let is_excused = self.disks.disk.is_down()
            || error.kind() == ErrorKind::Full && has_failed.contains(&true)
            || self.are_both_frail() && [has_failed, self.is_rotten].concat().contains(&true);
        ensure!(11, is_excused && !error.to_string().contains("panicked"), "{error}");
        Ok(())
    }

    fn check(&mut self, result: pagewal::Result<()>) -> Checked<bool> {
        result.as_ref().err().map_or(Ok(true), |error| self.excuse(error).map(|()| false))
    }

    fn open(&mut self) -> Checked<Option<Log>> {
        let options = self.options();
        self.disks.note(|| format!("open {:?}, promoting: {}", self.setup, self.is_promoting));
        let log = match self.oracle.open(&options) {
            Ok(log) if !self.disks.disk.is_down() => log,
            opened => {
                self.oracle.is_doubtful = true;
                return opened.map_or_else(|error| self.refused(&error), |_| Ok(())).map(|()| None);
            }
        };
        let history = self.oracle.model.history.replace(log.history());
        // A truncation that has failed leaves it unknown.
        let is_same = history.map_or(!self.is_promoting, |old| old == log.history());
        ensure!(2, std::mem::take(&mut self.is_promoting) || is_same, "the history has changed");
        if !is_same && self.are_both_frail() {
            // A stale half that says so.
            self.is_over = true;
            return Ok(Some(log));
        }
        let is_cache_lost = std::mem::take(&mut self.is_cache_lost) || self.are_both_frail();
        match self.oracle.recover(&log, is_cache_lost)? {
            Ok(is_clear) => self.is_over |= !is_clear,
            Err(error) => {
                self.excuse(&error)?;
                self.oracle.is_doubtful = true;
                self.is_over |= matches!(log, Log::Streams(_));
            }
        }
        self.tally
            .add("opens with one half", log.halves().iter().any(|it| it.cause.is_some()).into());
        Ok(Some(log))
    }

    /// An operator's answer to an open that has failed.
    fn refused(&mut self, error: &Error) -> Checked {
        self.disks.note(|| format!("  {error}"));
        if !error.to_string().contains("if it is gone for good") || self.disks.disk.is_down() {
            self.excuse(error)?;
            self.tally.add("opens refused", 1);
            self.is_over |= self.is_rotten.contains(&true) && self.rng.u8(..4) == 0;
            return Ok(());
        }
        let side = usize::from(error.path().unwrap().starts_with("/two"));
        let is_explained = self.disks.state().has_failed[side] || self.is_rotten[side];
        ensure!(11, is_explained, "{error}");
        self.tally.add("opens refused for a missing half", 1);
        if self.is_rotten[side] || self.rng.u8(..4) == 0 {
            self.replace(side);
        }
        Ok(())
    }

    fn replace(&mut self, side: usize) {
        self.disks.note(|| format!("replace {side}"));
        self.disks.replace(side);
        // Only a disk that stays sound can be filled from the other without a risk.
        (self.is_promoting, self.is_rotten[side]) = (true, false);
        self.disks.state().has_failed[side] = true;
        self.is_over |= self.are_both_frail() && self.rng.bool();
        self.tally.add("disks replaced", 1);
    }

    fn flush(&mut self, log: &Log) -> Checked {
        let (end, began) = (log.end_lsn(), self.disks.disk.time());
        if self.check(log.flush_all())? {
            self.oracle.model.acknowledge(end, self.setup.is_durable());
        }
        let time = self.disks.disk.time().duration_since(began).unwrap();
        // Here a stall also holds up a call that was under way, and with it the whole machine.
        let has_jumped = self.disks.state().struck.iter().any(|it| matches!(it, Trouble::Stall(_)));
        ensure!(
            11,
            time < 4 * TIMEOUT || has_jumped || self.disks.disk.is_down() || self.are_both_frail(),
            "a flush took {time:?}"
        );
        Ok(())
    }

    fn rot(&mut self, side: usize, kept: std::ops::Range<Lsn>) {
        // Damage to the last flushes in both halves looks like a torn tail.
        let end = if self.are_both_frail() { self.oracle.model.opened } else { kept.end };
        if self.is_frail[side]
            && self.disks.rot(side, &self.shape, kept.start.into()..end.into(), &mut self.rng)
        {
            self.is_rotten[side] = true;
            self.tally.add("rotten places", 1);
        }
    }

    fn operate(&mut self, log: &mut Log) -> Checked {
        let (choice, side) = (self.rng.u8(..40), usize::from(self.rng.bool()));
        self.disks.note(|| format!("operation {choice} on {side} at {}", log.end_lsn()));
        let is_down = |run: &Run<'_>| run.disks.disk.is_down();
        let result = match (choice, &*log) {
            (0..3, _) => self.oracle.read(log)?,
            (3..6, _) => {
                let millis = one_of(&mut self.rng, [1, 120, 1100, 1100, 12_000]);
                self.disks.disk.advance(Duration::from_millis(millis));
                Ok(())
            }
            (6..8, _) => {
                self.disks.put_right(side);
                Ok(())
            }
            (8, _) => {
                self.rot(side, log.first_lsn()..log.end_lsn());
                Ok(())
            }
            (9 | 10, _) if self.is_frail[side] => {
                let stall = Duration::from_millis(one_of(&mut self.rng, [150, 10_000]));
                self.disks.disk.stall(HALVES[side], stall);
                self.tally.add("stalls", 1);
                Ok(())
            }
            (11, _) if log.halves().iter().all(|half| half.cause.is_none()) => match log.scrub() {
                Err(_) if log.halves().iter().any(|half| half.cause.is_some()) => Ok(()),
                scrubbed => scrubbed
                    .map(|it| self.tally.add("scrubs that mended", (it.mended_bytes > 0).into())),
            },
            (12..14, Log::Records(wal)) => self.oracle.read_one(wal, &mut self.rng)?,
            (14..18, Log::Records(wal)) => {
                let entry = self.oracle.model.pick(&mut self.rng, wal.first_lsn());
                let end = entry.map_or(wal.first_lsn(), |entry| entry.batch_end);
                wal.checkpoint(end).map(|()| self.oracle.model.acknowledge(end, true))
            }
            (18, Log::Records(wal)) => {
                let end = wal.end_lsn();
                wal.write_out(end).map(|()| self.oracle.model.acknowledge(end, false))
            }
            // A truncation rewrites a block, which a garbling disk may then destroy.
            (19, Log::Records(wal)) if self.rng.bool() && !self.shape.garbling => {
                let Some(entry) = self.oracle.model.pick(&mut self.rng, wal.first_lsn()) else {
                    return Ok(());
                };
                let cut = wal.truncate(entry.batch_end);
                self.oracle.model.cut(entry.batch_end);
                // It ends in an open.
                self.oracle.is_doubtful |= cut.is_err();
                cut.map(|wal| {
                    self.oracle.model.records.split_off(&entry.batch_end);
                    self.oracle.model.history = Some(wal.history());
                    self.tally.add("live truncations", 1);
                    *log = Log::Records(wal);
                })
            }
            _ => {
                let appended = self.oracle.append(log, (&self.shape, &self.setup), &mut self.rng);
                if appended.is_ok() && self.rng.u8(..3) > 0 {
                    return self.flush(log);
                } else {
                    appended
                }
            }
        };
        self.check(result)?;
        for (side, half) in log.halves().iter().enumerate() {
            let is_due = self.is_frail == [side != 0, side == 0] && !is_down(self);
            ensure!(
                11,
                !is_due || half.state == HalfState::InService,
                "the sound half is {half:?}"
            );
        }
        Ok(())
    }

    /// Puts both disks right, and sees that the halves come level. Then any may be the frail one.
    fn settle(&mut self, log: &Log) -> Checked {
        self.disks.note(|| "settle".to_owned());
        (0..2).for_each(|side| self.disks.put_right(side));
        self.disks.disk.advance(Duration::ZERO);
        let is_hopeless = self.are_both_frail() && self.is_rotten.contains(&true);
        if matches!(log.health(), Health::Failed(_)) || is_hopeless {
            return Ok(());
        }
        let out = log.halves().iter().position(|half| half.state == HalfState::OutOfService);
        let replaced = out.filter(|_| self.rng.u8(..3) == 0);
        let mut scrubbed = replaced.is_none().then(|| log.scrub());
        if let Some(side) = log.halves().iter().position(|half| half.cause.is_some()) {
            // It has lost the file that shows whose it is, or failed just when a promotion looked for it.
            let is_lost = replaced.is_some()
                || self.disks.state().has_failed[side]
                    && format!("{scrubbed:?}").contains("given up")
                || self.is_rotten[side]
                || !self.disks.has_rank(side)
                || self.is_frail == [false; 2];
            ensure!(11, is_lost, "a half does not come back: {scrubbed:?}");
            self.disks.replace(side);
            scrubbed = Some(log.promote().and_then(|()| log.scrub()));
            self.tally.add("disks replaced under a running log", 1);
        }
        ensure!(11, matches!(scrubbed, Some(Ok(_))), "a scrub gives {scrubbed:?}");
        ensure!(
            11,
            matches!(log.health(), Health::Healthy | Health::Degraded(_)),
            "{}",
            log.health()
        );
        self.disks.state().has_failed = [false; 2];
        self.is_frail =
            one_of(&mut self.rng, [[true, false], [true, false], [false, true], [true, true]]);
        self.is_rotten = self.disks.state().is_worn;
        self.is_frail = [0, 1].map(|side| self.is_frail[side] || self.is_rotten[side]);
        self.disks.note(|| format!("frail: {:?}", self.is_frail));
        self.tally.add("mirrors that came level", 1);
        Ok(())
    }

    fn live(&mut self) -> Checked {
        if self.rng.bool() {
            self.setup = Setup::random(&mut self.rng, &self.shape);
        }
        if self.rng.u8(..3) == 0 {
            self.plan(50);
        }
        let mut log = self.open()?;
        let mut doomed = None;
        if let Some(log) = log.as_mut().filter(|_| !self.is_over) {
            let most = one_of(&mut self.rng, [2, 4, 8, 30]);
            let operations = self.rng.u64(..most);
            self.plan(6 * operations + 5);
            for _ in 0..operations {
                if !self.disks.disk.is_down() && !matches!(log.health(), Health::Closed) {
                    self.operate(log)?;
                }
            }
            let is_due = self.is_frail == [false; 2] || self.rng.u8(..6) == 0;
            if is_due && !self.disks.disk.is_down() && !matches!(log.health(), Health::Closed) {
                self.settle(log)?;
                doomed = (0..2)
                    .find(|&side| self.is_frail == [side == 0, side != 0] && self.rng.u8(..3) == 0);
            }
            match self.rng.u8(..6) {
                _ if self.disks.disk.is_down() => {}
                0..3 => self.disks.disk.power_cut(),
                3..5 => self.disks.disk.kill(),
                _ => {}
            }
        }
        self.exit(log)?;
        doomed.into_iter().for_each(|side| self.replace(side));
        Ok(())
    }

    fn exit(&mut self, log: Option<Log>) -> Checked {
        let kept = log.as_ref().map(|log| log.first_lsn()..log.end_lsn());
        if let Some(log) = log {
            self.tally.add("bytes mended", log.halves().iter().map(|half| half.mended_bytes).sum());
            self.tally.add("lives of streams", matches!(log, Log::Streams(_)).into());
            let is_open = !matches!(log.health(), Health::Closed) && !self.is_over;
            if self.check(log.close())? && is_open {
                self.oracle.model.acknowledge(log.end_lsn(), true);
            }
        }
        let disk = self.disks.disk.clone();
        if !disk.is_down() {
            // The process ends, and with it the calls that still hang.
            disk.kill();
        } else {
            self.tally.add("crashes", 1);
            self.is_cache_lost = true;
        }
        disk.restart();
        self.disks.note(|| "restart".to_owned());
        let struck = std::mem::take(&mut self.disks.state().struck);
        struck.into_iter().for_each(|trouble| self.tally.add(trouble.name(), 1));
        self.disks.state().plan = Default::default();
        self.check_halves()?;
        for side in 0..2 {
            match (self.rng.u8(..12), &kept) {
                (0, Some(kept)) => self.rot(side, kept.clone()),
                (1, _) if self.is_frail[side] && self.rng.u8(..3) == 0 => {
                    _ = self.disks.strike(side, Trouble::Vanish)
                }
                (2..9, _) => self.disks.put_right(side),
                _ => {}
            }
        }
        Ok(())
    }

    /// A half that its files show to be in service has all that was acknowledged.
    fn check_halves(&mut self) -> Checked {
        for (side, half) in HALVES.into_iter().enumerate() {
            let dir = Dir::on(self.disks.disk.clone(), half);
            let look = || {
                let half = inspect::open(dir)?;
                Ok::<_, Error>((half.halves()?, half.end_lsn(), half.damage().is_some()))
            };
            // It is taken at its word only if the other is there to be compared with, or it is alone.
            let Ok((halves, end, is_damaged)) = self.disks.calmly(look) else { continue };
            let is_sure = |other: &Half| {
                other.cause.as_ref().is_none_or(|it| it.to_string().contains("behind"))
            };
            let is_current =
                matches!(&halves[..], [own, other] if own.cause.is_none() && is_sure(other));
            // What rots in a survivor just before it is copied is then in both. An open refuses that.
            let has_caught_rot = is_damaged && self.are_both_frail() && self.is_rotten[1 - side];
            let is_sound = !self.is_rotten[side] && !has_caught_rot;
            let is_due = is_current && is_sound && !self.is_over && !self.is_promoting;
            let durable = self.oracle.model.durable;
            ensure!(
                11,
                !is_due || end >= durable,
                "{halves:?} ends at {end}, and {durable} was durable"
            );
            self.tally.add("halves checked by themselves", is_due.into());
        }
        Ok(())
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        self.disks.disk.on_call(|_| None);
        self.tally.trace = self.disks.state().trace.take();
    }
}

#[test]
fn a_mirror_loses_nothing_to_one_disk_and_serves_no_stale_half() {
    let crashes = number_from_env("PAGEWAL_CRASHES").unwrap_or(5000);
    let tally = for_seeds(("crashes", crashes), |seed, tally| {
        let mut run = Run::new(seed, tally);
        for _ in 0..run.rng.u8(5..60) {
            if !run.is_over {
                run.live()?;
            }
        }
        Ok(())
    });
    for what in [
        "bytes mended",
        "dead disks",
        "disks replaced",
        "disks replaced under a running log",
        "full disks",
        "halves checked by themselves",
        "halves that vanished",
        "live truncations",
        "lives of streams",
        "mirrors that came level",
        "opens refused for a missing half",
        "opens with one half",
        "scrubs that mended",
        "stalls",
    ] {
        assert!(tally.as_ref().is_none_or(|tally| tally.get(what) > 0), "never exercised: {what}");
    }
}
