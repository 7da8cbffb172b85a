//! Threads that step the tasks of many logs.
//!
//! A step may hang in I/O, or wait for another task. So a thread that has been in one step for long no
//! longer counts, and the *foreman*, who keeps the timers and takes no step, starts another if work waits.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};
use std::{fmt, io};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::errands::survive;
use super::process::Process;
use super::scheduler::{Join, Next, Task};
use crate::error::{Error, ErrorKind, Result};

/// A thread no longer counts after this long in one step.
const STUCK: Duration = Duration::from_millis(100);
/// A thread that is one too many ends after this long without work.
const LINGER: Duration = Duration::from_secs(1);

/// Background threads for many logs to share. See [`Options::workers`](crate::Options::workers).
///
/// Clones are the same threads. They start as work comes, and end once every clone and every log that
/// uses them has been dropped.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// let options = pagewal::Options::new().segment_size(64 << 10).workers(&pagewal::Workers::new(4));
/// let [first, second] = ["first", "second"].map(|name| options.open(dir.path().join(name)));
/// first?.commit(b"put a 1")?;
/// second?.commit(b"put b 2")?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Workers(Arc<Owner>);

/// Dropping it ends the threads.
struct Owner(Arc<Pool>);

struct Pool {
    threads: usize,
    process: Process,
    state: Mutex<State>,
    for_workers: Condvar,
    for_foreman: Condvar,
    task_ended: Condvar,
}

#[derive(Default)]
struct State {
    tasks: BTreeMap<u64, Entry>,
    last_id: u64,
    /// In the order of their turns.
    due: VecDeque<u64>,
    timers: BTreeSet<(Instant, u64)>,
    /// The tasks that are in a step: since when, and on which thread.
    stepping: BTreeMap<u64, (Instant, ThreadId)>,
    workers: usize,
    has_foreman: bool,
    /// When the foreman will next look by itself.
    next_look: Option<Instant>,
    is_closed: bool,
}

struct Entry {
    /// `None` during its step.
    task: Option<Box<dyn Task>>,
    /// That of its log's clock.
    origin: Instant,
    waker: Waker,
    /// It waits for its bell, and for `timer` if there is one.
    is_asleep: bool,
    timer: Option<Instant>,
}

struct Wakeup(Weak<Pool>, u64);

impl Workers {
    /// So many threads, at least one, and one more that keeps their timers.
    ///
    /// A thread that a disk or a waker holds up for over 100 ms does not count meanwhile: if work waits,
    /// another stands in for it.
    pub fn new(threads: usize) -> Workers {
        let (state, for_workers, for_foreman, task_ended) = Default::default();
        let process = Process::current();
        let pool = Pool { threads, process, state, for_workers, for_foreman, task_ended };
        Workers(Arc::new(Owner(Arc::new(pool))))
    }

    pub(crate) fn check(&self) -> Result<()> {
        let message = match &*self.0.0 {
            Pool { threads: 0, .. } => "`Workers::new` was given no threads; use one or more",
            pool if !pool.process.is_current() => {
                "the workers were made before a fork; make new ones after it"
            }
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::InvalidOptions, message))
    }

    /// Steps `task` until it is done, by a clock that began at `origin`.
    pub(super) fn start(&self, task: Box<dyn Task>, origin: Instant) -> io::Result<Join> {
        let pool = self.0.0.clone();
        let mut state = pool.state.lock();
        if !state.has_foreman {
            pool.spawn("pagewal-foreman", Pool::oversee)?;
            state.has_foreman = true;
        }
        if state.workers == 0 {
            pool.hire(&mut state)?;
        }
        state.last_id += 1;
        let id = state.last_id;
        let waker = Arc::new(Wakeup(Arc::downgrade(&pool), id)).into();
        let entry = Entry { task: Some(task), origin, waker, is_asleep: true, timer: None };
        state.tasks.insert(id, entry);
        pool.wake(&mut state, id);
        drop(state);
        Ok(Box::new(move || pool.join(id)))
    }
}

impl Pool {
    fn spawn(self: &Arc<Self>, name: &str, run: fn(&Arc<Pool>)) -> io::Result<()> {
        let pool = self.clone();
        thread::Builder::new().name(name.to_owned()).spawn(move || run(&pool)).map(drop)
    }

    fn hire(self: &Arc<Self>, state: &mut State) -> io::Result<()> {
        self.spawn("pagewal-worker", Pool::work).map(|()| state.workers += 1)
    }

    fn wake(&self, state: &mut State, id: u64) {
        let Some(entry) = state.tasks.get_mut(&id).filter(|entry| entry.is_asleep) else { return };
        entry.is_asleep = false;
        entry.timer.take().inspect(|&at| _ = state.timers.remove(&(at, id)));
        state.due.push_back(id);
        self.for_workers.notify_one();
        if state.is_short_handed() {
            let wait = if state.workers < self.threads { Duration::ZERO } else { STUCK };
            self.call_foreman(state, Instant::now() + wait);
        }
    }

    fn call_foreman(&self, state: &mut State, by: Instant) {
        if state.next_look.is_none_or(|look| by < look) {
            state.next_look = Some(by);
            self.for_foreman.notify_one();
        }
    }

    /// Many tasks may be about to hang on one disk. So the stand-ins double for as long as they get stuck,
    /// and a task at the back of the queue is reached in a few steps.
    fn most_workers(&self, state: &State, now: Instant) -> usize {
        let stuck = state.stuck(now);
        stuck.saturating_add(stuck.max(self.threads))
    }

    fn oversee(self: &Arc<Self>) {
        let mut state = self.state.lock();
        while !state.is_closed {
            let now = Instant::now();
            while let Some(&(_, id)) = state.timers.first().filter(|(at, _)| *at <= now) {
                self.wake(&mut state, id);
            }
            // A thread that cannot be started is tried again at the next look.
            let most = self.most_workers(&state, now);
            while state.is_short_handed() && state.workers < most && self.hire(&mut state).is_ok() {
            }
            let again = state.is_short_handed().then(|| now + STUCK / 4);
            state.next_look =
                state.timers.first().map(|&(at, _)| at).into_iter().chain(again).min();
            match state.next_look {
                Some(look) => _ = self.for_foreman.wait_until(&mut state, look),
                None => self.for_foreman.wait(&mut state),
            }
        }
    }

    fn work(self: &Arc<Self>) {
        let (mut state, mut has_lingered) = (self.state.lock(), false);
        while !state.is_closed {
            let is_surplus = |state: &State| {
                state.workers > self.threads
                    && state.workers > self.most_workers(state, Instant::now())
            };
            if is_surplus(&state) && (has_lingered || !state.due.is_empty()) {
                break;
            }
            has_lingered = false;
            match state.due.pop_front() {
                Some(id) => self.step(&mut state, id),
                None if state.workers > self.threads => {
                    has_lingered = self.for_workers.wait_for(&mut state, LINGER).timed_out();
                }
                None => self.for_workers.wait(&mut state),
            }
        }
        state.workers -= 1;
        // It may have been woken for work that it leaves.
        self.for_workers.notify_one();
        self.call_foreman(&mut state, Instant::now());
    }

    fn step(&self, state: &mut MutexGuard<'_, State>, id: u64) {
        let began = Instant::now();
        state.stepping.insert(id, (began, thread::current().id()));
        let entry = state.tasks.get_mut(&id).expect("only its own step removes a task");
        let (mut task, origin) = (entry.task.take().expect("it is due once"), entry.origin);
        let stepped = MutexGuard::unlocked(state, || {
            let (bell, mut next) = (task.bell(), Next::Done);
            let ticket = bell.ticket();
            survive(|| next = task.step(began - origin));
            if let Next::Done = next {
                survive(|| drop(task));
                return None;
            }
            Some((task, next, bell, ticket))
        });
        state.stepping.remove(&id);
        let Some((task, next, bell, ticket)) = stepped else {
            state.tasks.remove(&id);
            self.task_ended.notify_all();
            return;
        };
        let entry = state.tasks.get_mut(&id).expect("only its own step removes a task");
        entry.task = Some(task);
        // Under the pool's lock, so that a bell which rings at once finds the task asleep.
        entry.is_asleep = !matches!(next, Next::Again) && bell.wake_on_notify(ticket, &entry.waker);
        if !entry.is_asleep {
            state.due.push_back(id);
        } else if let Next::BellOr(moment) = next
            && let Some(at) = origin.checked_add(moment)
        {
            entry.timer = Some(at);
            state.timers.insert((at, id));
            self.call_foreman(state, at);
        }
    }

    fn join(&self, id: u64) {
        let mut state = self.state.lock();
        // A caller's code may drop a log within one of that log's own steps.
        let is_own = state.stepping.get(&id).is_some_and(|(_, on)| *on == thread::current().id());
        while !is_own && state.tasks.contains_key(&id) {
            self.task_ended.wait(&mut state);
        }
    }
}

impl State {
    /// Whether more tasks are due than threads are free.
    fn is_short_handed(&self) -> bool {
        self.due.len() > self.workers - self.stepping.len()
    }

    fn stuck(&self, now: Instant) -> usize {
        self.stepping.values().filter(|(began, _)| now - *began >= STUCK).count()
    }
}

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        if let Some(pool) = self.0.upgrade() {
            pool.wake(&mut pool.state.lock(), self.1);
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // A forked child has no such threads, and may find the lock held for ever.
        if self.0.process.is_current() {
            self.0.state.lock().is_closed = true;
            self.0.for_workers.notify_all();
            self.0.for_foreman.notify_all();
        }
    }
}

impl fmt::Debug for Workers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workers").field("threads", &self.0.0.threads).finish()
    }
}
