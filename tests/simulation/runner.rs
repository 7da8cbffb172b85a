//! Random runs: many short lives of one log, each with its own options, faults and end.

use std::env;
use std::panic::{AssertUnwindSafe, catch_unwind};

use pagewal::sim::Fault;

use crate::faults::{Harm, Strike};
use crate::model::{Checked, ensure};
use crate::offline;
use crate::setup::{Setup, Shape};
use crate::tally::Tally;
use crate::world::World;

pub fn number_from_env(name: &str) -> Option<u64> {
    env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} is no number")))
}

/// Runs seeds from `PAGEWAL_FIRST_SEED` up until the tally has `count` of `what`. Given
/// `PAGEWAL_SEED`, it instead prints the trace of that one, and gives no tally.
pub fn for_seeds(
    (what, count): (&str, u64),
    run: impl Fn(u64, &mut Tally) -> Checked,
) -> Option<Tally> {
    let check = |seed, tally: &mut Tally| {
        let result = catch_unwind(AssertUnwindSafe(|| run(seed, tally)));
        tally.trace.iter().flatten().for_each(|line| println!("{line}"));
        if let Err(message) = result.unwrap_or(Err("the run panicked".to_owned())) {
            panic!("{message}\nreplay it with PAGEWAL_SEED={seed}");
        }
    };
    if let Some(seed) = number_from_env("PAGEWAL_SEED") {
        check(seed, &mut Tally::tracing());
        return None;
    }
    let first = number_from_env("PAGEWAL_FIRST_SEED").unwrap_or(0);
    let (mut tally, mut seed) = (Tally::default(), first);
    while tally.get(what) < count {
        check(seed, &mut tally);
        seed += 1;
        assert!(tally.get(what) > 0 || seed < first + 100, "never exercised: {what}");
    }
    println!("{tally}");
    Some(tally)
}

pub fn run(seed: u64, adjust: impl Fn(&mut Shape), tally: &mut Tally) -> Checked {
    let mut world = World::new(seed, adjust, tally);
    world.tally.add("seeds", 1);
    for _ in 0..world.rng.u8(2..60) {
        world.live()?;
    }
    world.finish()
}

impl World<'_> {
    fn live(&mut self) -> Checked {
        if self.rng.bool() {
            self.setup = Setup::random(&mut self.rng, &self.shape);
        }
        if self.rng.u8(..3) > 0 {
            self.plan(25);
        }
        let wal = self.open()?;
        if let Some(wal) = &wal {
            let most = [1, 2, 2, 4, 4, 8, 8, 32][usize::from(self.rng.u8(..8))];
            let operations = self.rng.u64(..most);
            self.plan(3 * operations + 5);
            let mut patience = 3;
            for _ in 0..operations {
                patience -= u8::from(self.harm() == Harm::Fatal);
                if self.disk.is_down() || patience == 0 {
                    break;
                }
                let operation = self.pick_operation();
                self.perform(wal, operation)?;
            }
            match self.rng.u8(..5) {
                _ if self.disk.is_down() => {}
                0 | 1 => self.crash(Fault::PowerCut),
                2 | 3 => self.crash(Fault::Kill),
                _ if self.rng.u8(..4) == 0 => self.take_files(wal)?,
                _ => {}
            }
        }
        self.exit(wal)?;
        match self.rng.u8(..16) {
            0 => self.disk.evict_cache(),
            1 => self.cut_while_closed(),
            2 | 7 => {
                self.cut_while_closed();
                self.damage()?;
            }
            8 | 9 if self.shape.copies => {
                self.cut_while_closed();
                self.link_clone()?;
            }
            10 if self.keychain.current > 0 => self.try_wrong_keys()?,
            3 if self.model.history.is_some() => {
                self.faults.state().harm = Harm::None;
                self.inspect()?;
            }
            4..7 if self.model.history.is_some() && self.shape.copies => {
                let operation = offline::ALL[usize::from(self.rng.u8(..4))];
                let strikes: Vec<_> =
                    (0..self.rng.u8(..4)).map(|_| Strike::random(&mut self.rng, 60)).collect();
                operation(self, &strikes)?;
            }
            _ => {}
        }
        Ok(())
    }

    pub fn plan(&mut self, calls: u64) {
        let strikes = (0..self.rng.u8(..3)).map(|_| Strike::random(&mut self.rng, calls));
        self.faults.state().plan.extend(strikes);
    }

    /// With no more faults the log must open, and what it returns must survive one more cut.
    pub fn finish(&mut self) -> Checked {
        for _ in 0..2 {
            let wal = self.open()?;
            ensure!(5, wal.is_some(), "the log does not open");
            self.crash(Fault::PowerCut);
            self.exit(wal)?;
        }
        self.check_clone()?;
        self.check_copies()
    }
}
