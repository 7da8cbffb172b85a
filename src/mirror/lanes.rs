//! The threads that make one half's calls, so that no caller hangs with its disk.
//!
//! Each call that is under way has a thread of its own, so a commit never waits behind housekeeping.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::runtime::{Errands, Scheduler};

pub struct Lanes {
    scheduler: Arc<dyn Scheduler>,
    dir: PathBuf,
    /// The last to have had a call comes last. `None` once they are closed.
    idle: Arc<Mutex<Option<Vec<Errands>>>>,
}

impl Lanes {
    pub fn new(scheduler: &Arc<dyn Scheduler>, dir: &Path) -> Lanes {
        let idle = Arc::new(Mutex::new(Some(Vec::new())));
        Lanes { scheduler: scheduler.clone(), dir: dir.to_owned(), idle }
    }

    /// Runs `call`, and then `tell` with what came of it. By then `call` has let go of all that it had,
    /// and its thread can take the next.
    pub fn post<T>(
        &self,
        call: impl FnOnce() -> T + Send + 'static,
        tell: impl FnOnce(T) + Send + 'static,
    ) {
        let lane = self.idle.lock().as_mut().and_then(Vec::pop).unwrap_or_else(|| {
            let dir = self.dir.clone();
            Errands::new(&self.scheduler, move |on, task| on.start_for(&dir, "pagewal-half", task))
        });
        let (idle, own) = (self.idle.clone(), lane.clone());
        lane.post(move || {
            let outcome = call();
            match idle.lock().as_mut() {
                Some(idle) => idle.push(own),
                None => drop(own.close()),
            }
            tell(outcome);
        });
    }

    /// Ends the threads that have no call. The others end with theirs.
    pub fn close(&self) {
        let idle = self.idle.lock().take();
        idle.into_iter().flatten().filter_map(|lane| lane.close()).for_each(|join| join());
    }
}
