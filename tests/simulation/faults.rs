//! Strikes I/O calls according to a plan, and remembers what the log has been put through.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;
use pagewal::sim::{Call, Fault, Op, SimDisk};
use pagewal::vfs::SyncKind;

use crate::intruder::{Deed, Intruder};

/// The worst that has happened since the log was opened, and so the most that it may complain of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    #[default]
    None,
    /// A new file was denied space: `Full`, and nothing worse.
    NoRoom,
    /// A call outside the log's directory failed. That must not stop the log.
    Elsewhere,
    /// Some call failed. The log may stop.
    Error,
    /// A write or sync failed. The log must stop.
    Fatal,
}

/// Which calls count towards a strike. Rare calls would otherwise be struck rarely.
#[derive(Clone, Copy, Debug)]
pub enum Aim {
    Any,
    Writes,
    Syncs,
    Control,
    Names,
}

#[derive(Clone, Copy, Debug)]
pub struct Strike {
    pub aim: Aim,
    /// How many such calls to let through first.
    pub after: u64,
    /// `None` empties the page cache instead.
    pub fault: Option<Fault>,
}

#[derive(Clone, Copy, PartialEq)]
enum Job {
    /// It began with a write at the start of the file.
    Preparing,
    /// It began with a read of a file that is open for writing, as erasing does.
    Overwriting,
}

#[derive(Default)]
pub struct State {
    pub plan: Vec<Strike>,
    /// Strikes and the intruder wait while this is set.
    pub calm: bool,
    pub dir: &'static str,
    pub intruder: Option<Intruder>,
    pub deeds: Vec<Deed>,
    pub harm: Harm,
    /// The log cannot fall back to buffered I/O.
    pub needs_direct: bool,
    /// The log was opened with `erase_freed`.
    pub erases: bool,
    /// What is being done to files, from its first call until their sync.
    jobs: BTreeMap<PathBuf, Job>,
    /// What was only written may be gone.
    pub cache_lost: bool,
    pub struck: Vec<Fault>,
    /// Whether the log's segments have been written direct, and buffered.
    pub modes: [bool; 2],
    pub trace: Option<Vec<String>>,
}

#[derive(Clone, Default)]
pub struct Faults(Arc<Mutex<State>>);

impl Strike {
    pub fn at(after: u64, fault: Fault) -> Strike {
        Strike { aim: Aim::Any, after, fault: Some(fault) }
    }

    /// One that is likely to land within `calls` calls.
    pub fn random(rng: &mut Rng, calls: u64) -> Strike {
        use Fault::*;
        let aims =
            [Aim::Any, Aim::Any, Aim::Any, Aim::Writes, Aim::Syncs, Aim::Control, Aim::Names];
        let aim = rng.choice(aims).unwrap();
        let after = rng.u64(..=if matches!(aim, Aim::Any) { calls } else { calls / 5 });
        let fault = match rng.u8(..16) {
            0..4 => Some(PowerCut),
            4..8 => Some(Kill),
            8..11 => Some(Io),
            11 => Some(NoSpace),
            12..15 => rng.choice([Short, Interrupted, RefuseDirect]),
            _ => None,
        };
        Strike { aim, after, fault }
    }
}

impl Aim {
    fn covers(self, call: &Call<'_>) -> bool {
        match self {
            Aim::Any => true,
            Aim::Writes => matches!(call.op, Op::Write { .. }),
            Aim::Syncs => matches!(call.op, Op::Sync(_) | Op::SyncDir),
            Aim::Control => call.path.ends_with("control"),
            Aim::Names => matches!(
                call.op,
                Op::Rename { .. } | Op::Remove | Op::SyncDir | Op::Allocate { .. }
            ),
        }
    }
}

impl State {
    fn follow_jobs(&mut self, call: &Call<'_>) {
        let job = match call.op {
            Op::Write { offset: 0, .. } => Job::Preparing,
            Op::Read { mode, .. } if mode.write => Job::Overwriting,
            // The same job goes on, through the cache.
            Op::Open(_) if self.struck.last() == Some(&Fault::RefuseDirect) => return,
            Op::Open(_) | Op::Sync(_) => {
                self.jobs.remove(call.path);
                return;
            }
            _ => return,
        };
        self.jobs.insert(call.path.into(), job);
    }
}

impl Faults {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn note(&self, line: impl FnOnce() -> String) {
        if let Some(trace) = &mut self.state().trace {
            trace.push(line());
        }
    }

    pub fn on_call(&self, disk: &SimDisk, call: &Call<'_>) -> Option<Fault> {
        let mut state = self.state();
        if state.calm {
            // Background work goes on meanwhile.
            state.follow_jobs(call);
            return None;
        }
        // Taken out meanwhile, because its own calls come back here.
        if let Some(mut intruder) = state.intruder.take() {
            let may_block = call.path.starts_with("copies");
            drop(state);
            let deeds = intruder.act(may_block);
            state = self.state();
            state.deeds.extend(deeds);
            state.intruder = Some(intruder);
        }
        if let (Op::Write { mode, offset: 1.., .. }, false) =
            (call.op, call.path.ends_with("control"))
        {
            state.modes[usize::from(mode.direct)] = true;
        }
        state.follow_jobs(call);
        let mut due = None;
        state.plan.retain_mut(|strike| {
            match (strike.aim.covers(call), strike.after) {
                (false, _) => {}
                (true, 0) => {
                    due = Some(strike.fault);
                    return false;
                }
                (true, _) => strike.after -= 1,
            }
            true
        });
        if let Some(trace) = &mut state.trace {
            trace.push(format!("    {:?} {:?} {due:?}", call.path, call.op));
        }
        let Some(fault) = due? else {
            disk.evict_cache();
            return None;
        };
        // An inspector that falls back reads through the cache beside a direct writer, as any other
        // program might. The log cannot prevent that, and then has to rely on the system.
        if fault == Fault::RefuseDirect {
            disk.set_stale_pages(false);
        }
        let harm = harm(fault, call, &state);
        state.harm = state.harm.max(harm);
        state.cache_lost |= fault == Fault::PowerCut || harm == Harm::Fatal;
        state.struck.push(fault);
        Some(fault)
    }
}

fn harm(fault: Fault, call: &Call<'_>, state: &State) -> Harm {
    let stores = matches!(call.op, Op::Write { .. } | Op::Sync(_) | Op::SyncDir);
    let job = state.jobs.get(call.path).copied();
    let prepares = !call.path.ends_with("control")
        && (job == Some(Job::Preparing) || matches!(call.op, Op::Sync(SyncKind::Full)));
    let may_erase = state.erases && job == Some(Job::Overwriting);
    match fault {
        Fault::Io | Fault::NoSpace if !call.path.starts_with(state.dir) => Harm::Elsewhere,
        Fault::NoSpace if prepares || !stores => Harm::NoRoom,
        // Erasing passes over a file that has no room for its zeros, so that a full log can be emptied.
        Fault::NoSpace if may_erase => Harm::Error,
        Fault::Io | Fault::NoSpace if stores => Harm::Fatal,
        Fault::Io | Fault::PowerCut | Fault::Kill => Harm::Error,
        Fault::RefuseDirect if state.needs_direct => Harm::Error,
        _ => Harm::None,
    }
}
