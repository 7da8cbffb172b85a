//! What befalls each of two disks, and the machine that has both.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use fastrand::Rng;
use pagewal::sim::{Call, Fault, Op, SimDisk};
use testkit::support::is_segment;

use crate::setup::{Shape, one_of};

pub const HALVES: [&str; 2] = ["one/log", "two/log"];
const AWAY: [&str; 2] = ["one/away", "two/away"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    /// One call has this fault. A crash is the whole machine's.
    Once(Fault),
    /// So has every call, until the disk is put right.
    Always(Fault),
    Stall(Duration),
    Vanish,
}

#[derive(Default)]
pub struct State {
    /// For each disk: after how many more of its calls, what.
    pub plan: [Vec<(u64, Trouble)>; 2],
    lasting: [Option<Fault>; 2],
    pub is_away: [bool; 2],
    /// Nothing strikes, and nothing lasts.
    pub is_calm: bool,
    /// Whether each disk has failed a call, been full or been away since it was last put right.
    pub has_failed: [bool; 2],
    /// Whether each has had an unreadable block, which may live on in a file that is reused.
    pub is_worn: [bool; 2],
    /// All that has struck since this was last emptied.
    pub struck: Vec<Trouble>,
    pub trace: Option<Vec<String>>,
}

#[derive(Clone)]
pub struct Disks {
    pub disk: SimDisk,
    state: Arc<Mutex<State>>,
}

impl Trouble {
    pub fn random(rng: &mut Rng) -> Trouble {
        let stall = Duration::from_millis(one_of(rng, [1, 30, 150, 150, 700, 10_000]));
        match rng.u8(..16) {
            0..4 => Trouble::Once(Fault::Io),
            4 => Trouble::Once(Fault::NoSpace),
            5 => Trouble::Once(one_of(rng, [Fault::Short, Fault::Interrupted])),
            6 | 7 => Trouble::Always(Fault::Io),
            8 => Trouble::Always(Fault::NoSpace),
            9 => Trouble::Vanish,
            _ => Trouble::Stall(stall),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Trouble::Once(Fault::PowerCut | Fault::Kill) => "crashes within a call",
            Trouble::Once(Fault::NoSpace) | Trouble::Always(Fault::NoSpace) => "full disks",
            Trouble::Once(_) => "failed calls",
            Trouble::Always(_) => "dead disks",
            Trouble::Stall(_) => "stalls",
            Trouble::Vanish => "halves that vanished",
        }
    }
}

impl Disks {
    pub fn new(seed: u64, is_traced: bool) -> Disks {
        let state = State { trace: is_traced.then(Vec::new), ..State::default() };
        let disks = Disks { disk: SimDisk::new(seed), state: Arc::new(state.into()) };
        let own = disks.clone();
        disks.disk.on_call(move |call| own.on_call(call));
        disks
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn note(&self, line: impl FnOnce() -> String) {
        if let Some(trace) = &mut self.state().trace {
            trace.push(line());
        }
    }

    fn on_call(&self, call: &Call<'_>) -> Option<Fault> {
        let side = HALVES.iter().position(|half| call.path.starts_with(half))?;
        let mut state = self.state();
        if state.is_calm {
            return None;
        }
        state.plan[side].iter_mut().for_each(|(calls, _)| *calls = calls.saturating_sub(1));
        let due = state.plan[side].iter().position(|&(calls, _)| calls == 0);
        let trouble = due.map(|at| state.plan[side].remove(at).1);
        drop(state);
        let fault = trouble.and_then(|it| self.strike(side, it)).or(self.state().lasting[side]);
        // Overwriting takes no space on a disk that is merely full.
        let is_spared =
            matches!(call.op, Op::Sync(_) | Op::SyncDir | Op::Rename { .. }) && trouble.is_none();
        let fault = fault.filter(|&fault| !(fault == Fault::NoSpace && is_spared));
        self.note(|| format!("    {:?} {:?} {trouble:?} {fault:?}", call.path, call.op));
        fault
    }

    pub fn strike(&self, side: usize, trouble: Trouble) -> Option<Fault> {
        self.note(|| format!("{trouble:?} strikes {side}"));
        let mut state = self.state();
        state.struck.push(trouble);
        state.has_failed[side] |= !matches!(
            trouble,
            Trouble::Stall(_)
                | Trouble::Once(Fault::PowerCut | Fault::Kill | Fault::Short | Fault::Interrupted)
        );
        match trouble {
            Trouble::Once(fault) => return Some(fault),
            Trouble::Always(fault) => state.lasting[side] = Some(fault),
            Trouble::Stall(time) => self.disk.stall(HALVES[side], time),
            Trouble::Vanish => {
                state.is_away[side] |= self.disk.move_path(HALVES[side], AWAY[side]).is_ok();
            }
        }
        None
    }

    /// Ends all that lasts and is planned, and brings the half back unless another has its place.
    pub fn put_right(&self, side: usize) {
        self.note(|| format!("put {side} right"));
        let mut state = self.state();
        (state.plan[side], state.lasting[side]) = (Vec::new(), None);
        self.disk.stall(HALVES[side], Duration::ZERO);
        if std::mem::take(&mut state.is_away[side]) {
            let _ = self.disk.delete_path(HALVES[side]);
            self.disk.move_path(AWAY[side], HALVES[side]).unwrap();
        }
    }

    /// Leaves nothing of a half.
    pub fn replace(&self, side: usize) {
        self.put_right(side);
        self.state().is_worn[side] = false;
        let _ = self.disk.delete_path(HALVES[side]);
    }

    pub fn calmly<T>(&self, work: impl FnOnce() -> T) -> T {
        let was_calm = std::mem::replace(&mut self.state().is_calm, true);
        let outcome = work();
        self.state().is_calm = was_calm;
        outcome
    }

    /// Damages one of a half's files, in the log's `range` if it is a segment. Tells whether it did.
    pub fn rot(&self, side: usize, shape: &Shape, range: Range<u64>, rng: &mut Rng) -> bool {
        let dir = Path::new(HALVES[side]);
        if range.is_empty() {
            return false;
        }
        let lsn = if rng.bool() {
            rng.u64(range.clone())
        } else {
            range.end - 1 - rng.u64(..300.min(range.end - range.start))
        };
        let segment = format!("{:016x}.wal", lsn / shape.segment);
        let most = (range.end - lsn).min(shape.segment - lsn % shape.segment);
        let (name, offset, most) = match rng.u8(..16) {
            0 => ("control", one_of(rng, [0, 65_536]) + rng.u64(..4096), 1),
            1 => ("mirror", one_of(rng, [0, 65_536]) + rng.u64(..4096), 1),
            2 => (&*segment, rng.u64(..4096), 1),
            _ => (&*segment, shape.page + lsn % shape.segment, most),
        };
        let path: PathBuf = dir.join(name);
        let Some(mut content) =
            self.disk.read_file(&path).ok().filter(|it| it.len() as u64 >= offset + most)
        else {
            return false;
        };
        let (kind, len) = (rng.u8(..16), rng.u64(1..=most.min(9000)) as usize);
        self.note(|| format!("rot {kind} of {len} at {offset} in {path:?}"));
        match kind {
            0 if !is_segment(&path) || rng.u8(..4) == 0 => {
                return self.disk.delete_path(path).is_ok();
            }
            1..3 if most >= 4096 || most == 1 && offset < 4096 => {
                self.state().is_worn[side] = true;
                return self.disk.make_unreadable(path, offset).is_ok();
            }
            3..6 => content[offset as usize..][..len].fill(0),
            6..9 => rng.fill(&mut content[offset as usize..][..len]),
            _ => content[offset as usize] ^= 1 << rng.u8(..8),
        }
        self.disk.write_file(path, &content).is_ok()
    }

    pub fn has_rank(&self, side: usize) -> bool {
        self.disk.read_file(Path::new(HALVES[side]).join("mirror")).is_ok()
    }
}
