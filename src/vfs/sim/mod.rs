//! A simulated disk, for crash-testing the log and the engine on top of it.
//!
//! [`SimDisk`] is a [`Vfs`](crate::vfs::Vfs) in memory that promises only what POSIX does. At a
//! power cut it keeps any subset of unsynced sectors and directory changes, whether they were in
//! the page cache or the drive's. It also takes over the log's clock, randomness and background
//! work, so that one seed replays a whole run. A sync or flag that stops at the drive's cache on
//! the platform does so here too.
//!
//! ```
//! use pagewal::Options;
//! use pagewal::sim::{Fault, SimDisk};
//!
//! for seed in 0..20 {
//!     let disk = SimDisk::new(seed);
//!     let options = Options::new().vfs(disk.clone()).segment_size(64 << 10);
//!     let wal = options.open("log")?;
//!     disk.inject(seed, Fault::PowerCut);
//!     let mut acknowledged = wal.end_lsn();
//!     while let Ok(commit) = wal.commit(b"record") {
//!         acknowledged = commit.end;
//!     }
//!     drop(wal);
//!     disk.restart();
//!     assert!(options.open("log")?.durable_end() >= acknowledged, "seed {seed}");
//! }
//! # Ok::<(), pagewal::Error>(())
//! ```

mod calls;
mod inode;
mod meddling;
mod tree;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fmt, io};

use fastrand::Rng;
use parking_lot::Mutex;

use crate::runtime::{Scheduler, Steps, Threads};
use crate::vfs::{OpenMode, SyncKind};
use inode::SECTOR;
use tree::{Tree, normal};

/// How often a thread that hangs looks whether it still has to.
const NAP: Duration = Duration::from_millis(1);

/// A simulated disk. Clones share it.
#[derive(Clone)]
pub struct SimDisk {
    state: Arc<Mutex<Machine>>,
    /// `None` on real threads.
    steps: Option<Arc<Steps>>,
    /// Set if this is a directory handle: the path by which the directory was opened, and its id.
    held: Option<(PathBuf, u64)>,
}

type Hook = Arc<dyn Fn(&Call<'_>) -> Option<Fault> + Send + Sync>;

struct Machine {
    tree: Tree,
    rng: Rng,
    down: bool,
    /// Counts crashes. A file opened before one is dead after it.
    boots: u64,
    /// The ids of what is locked.
    locks: BTreeSet<u128>,
    calls: u64,
    faults: BTreeMap<u64, Fault>,
    hook: Option<Hook>,
    capacity: u64,
    sector_size: u64,
    direct_io: bool,
    garbling: bool,
    stale_pages: bool,
    overlap: f64,
    /// Until when the calls within each directory hang, by `clock`.
    stalls: BTreeMap<PathBuf, Duration>,
    clock: Arc<dyn Scheduler>,
}

/// Something that goes wrong with one call. A fault that does not fit its call has no effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// The power fails during the call. The disk is down until [`SimDisk::restart`].
    PowerCut,
    /// The process dies during the call, and the caches live. The disk is down until the restart.
    Kill,
    /// `EIO`. A write may be partly done. A sync loses some unsynced data for good, but leaves
    /// buffered pages cached and clean, so that they still read back. The next sync of each other
    /// handle to the file then fails too.
    Io,
    /// `ENOSPC`, with the same effects. It spares calls that only read or remove.
    NoSpace,
    /// A read or write transfers only some of its bytes, and a write perhaps none.
    Short,
    /// `EINTR` from a read or write.
    Interrupted,
    /// `EINVAL` from a direct open, read or write.
    RefuseDirect,
}

/// A call that is about to be made. See [`SimDisk::on_call`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Call<'a> {
    /// What it does.
    pub op: Op,
    /// Its file or directory, from the root and without a leading separator. An open file keeps the
    /// name that it was opened by.
    pub path: &'a Path,
}

/// What a call does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is named for its method of `Vfs` or `File`")]
pub enum Op {
    Open(OpenMode),
    #[non_exhaustive]
    Read {
        offset: u64,
        len: usize,
        mode: OpenMode,
    },
    #[non_exhaustive]
    Write {
        offset: u64,
        len: usize,
        mode: OpenMode,
    },
    #[non_exhaustive]
    Allocate,
    Sync(SyncKind),
    List,
    CreateDir,
    #[non_exhaustive]
    Rename,
    Remove,
    SyncDir,
    Lock,
}

impl SimDisk {
    /// An empty disk for use from one thread. Logs on it start no threads: their background work
    /// runs while a call waits, inside I/O calls, and in [`advance`](Self::advance).
    ///
    /// A call that can never return panics instead.
    pub fn new(seed: u64) -> SimDisk {
        let (steps, disk) = (Steps::new(!seed), SimDisk::with_threads(seed));
        disk.state.lock().clock = steps.clone();
        SimDisk { steps: Some(steps), ..disk }
    }

    /// An empty disk for use from many threads. Logs on it use real threads and real time, so the
    /// seed fixes only the disk's own choices. A [hook](Self::on_call) that sleeps makes concurrent
    /// calls finish in any order.
    pub fn with_threads(seed: u64) -> SimDisk {
        let state = Machine {
            tree: Tree::new(),
            rng: Rng::with_seed(seed),
            down: false,
            boots: 0,
            locks: BTreeSet::new(),
            calls: 0,
            faults: BTreeMap::new(),
            hook: None,
            capacity: u64::MAX,
            sector_size: SECTOR as u64,
            direct_io: true,
            garbling: false,
            stale_pages: false,
            overlap: 0.25,
            stalls: BTreeMap::new(),
            clock: Arc::new(Threads::new()),
        };
        SimDisk { state: Arc::new(Mutex::new(state)), steps: None, held: None }
    }

    /// How many calls have been made.
    pub fn calls(&self) -> u64 {
        self.state.lock().calls
    }

    /// Lets `after` more calls through, and gives the next one `fault`.
    pub fn inject(&self, after: u64, fault: Fault) {
        let mut state = self.state.lock();
        let number = state.calls.saturating_add(after);
        state.faults.insert(number, fault);
    }

    /// Runs `hook` inside every call, before it takes effect, and gives the call the fault that it
    /// returns. It replaces any earlier hook.
    ///
    /// The hook may use the disk. On one thread it may use only those calls of a log that never
    /// block, because the interrupted call may hold what they would wait for.
    pub fn on_call(&self, hook: impl Fn(&Call<'_>) -> Option<Fault> + Send + Sync + 'static) {
        let earlier = self.state.lock().hook.replace(Arc::new(hook));
        // The old hook is dropped outside the lock: it may own a log, which does I/O as it closes.
        drop(earlier);
    }

    /// Has each call within `dir` hang until `time` from now, as if that were a disk of its own. A later
    /// stall of it replaces this one, and a [`restart`](Self::restart) after a crash ends it.
    ///
    /// On one thread, only a [mirror](crate::Options::mirror) goes on meanwhile. For any other call the time
    /// just passes.
    pub fn stall(&self, dir: impl AsRef<Path>, time: Duration) {
        let (dir, mut state) = (normal(dir.as_ref()), self.state.lock());
        let until = state.clock.now().saturating_add(time);
        self.steps.iter().for_each(|steps| steps.stall(Path::new("/").join(&dir), until));
        state.stalls.insert(dir, until);
    }

    /// Cuts the power now. The disk is down until [`restart`](Self::restart).
    pub fn power_cut(&self) {
        self.state.lock().power_cut();
    }

    /// Cuts the power now, keeping the unsynced changes that `survives` picks. It is asked with the
    /// path and offset of each sector and each new size, and with `None` for a change of names. It
    /// must not use the disk.
    pub fn power_cut_keeping(&self, mut survives: impl FnMut(&Path, Option<u64>) -> bool) {
        self.state.lock().cut(&mut survives);
    }

    /// Kills the process now. The disk is down until [`restart`](Self::restart).
    pub fn kill(&self) {
        self.state.lock().crash();
    }

    /// Whether there has been a crash since the last restart. Every call then fails.
    pub fn is_down(&self) -> bool {
        self.state.lock().down
    }

    /// Brings the disk up again, and forgets injected faults that have not struck.
    ///
    /// # Panics
    /// If a log from before the crash is still open. Drop it first, as the crash would have.
    pub fn restart(&self) {
        if self.is_down() {
            self.finish_calls();
        }
        let mut state = self.state.lock();
        assert!(!state.down || state.locks.is_empty(), "drop every log before restarting the disk");
        state.down = false;
        state.faults.clear();
    }

    /// A mirror's threads keep a half locked until its calls have returned, which they now do.
    fn finish_calls(&self) {
        self.state.lock().stalls.clear();
        match &self.steps {
            Some(steps) => steps.finish_calls(),
            None => {
                let is_locked = |_: &u32| !self.state.lock().locks.is_empty();
                (0..2000).take_while(is_locked).for_each(|_| self.advance(NAP));
            }
        }
    }

    /// Returns once no stall holds up a call on `path`.
    fn sit_out_stalls(&self, path: &Path) {
        loop {
            let state = self.state.lock();
            let ends = state.stalls.iter().filter(|(dir, _)| path.starts_with(dir));
            let Some(&end) = ends.map(|(_, end)| end).max() else { return };
            let left = end.saturating_sub(state.clock.now());
            drop(state);
            match &self.steps {
                _ if left.is_zero() => return,
                Some(steps) => steps.tick(left),
                None => self.advance(left.min(NAP)),
            }
        }
    }

    /// Lets `time` pass and runs the background work that falls due. On real threads it sleeps.
    pub fn advance(&self, time: Duration) {
        match &self.steps {
            Some(steps) => steps.run(steps.now().saturating_add(time), || false),
            None => std::thread::sleep(time),
        }
    }

    /// The time of day that logs on this disk see. It starts at the beginning of 2026, and on real
    /// threads it is the real one.
    pub fn time(&self) -> SystemTime {
        self.steps.as_ref().map_or_else(SystemTime::now, |steps| steps.time_of_day())
    }

    /// Sets that clock, forward or back. On real threads this does nothing.
    pub fn set_time(&self, time: SystemTime) {
        self.steps.iter().for_each(|steps| steps.set_time_of_day(time));
    }

    /// Drops clean pages from the page cache, which exposes what a failed sync lost.
    pub fn evict_cache(&self) {
        self.state.lock().tree.files().for_each(|(_, inode)| inode.lock().evict());
    }

    /// The bytes that all files take together.
    pub fn used(&self) -> u64 {
        self.state.lock().used()
    }

    /// Fails growth past `bytes` with `ENOSPC`. There is no limit by default.
    pub fn set_capacity(&self, bytes: u64) {
        self.state.lock().capacity = bytes;
    }

    /// What direct I/O must be aligned to; 512 by default. Misaligned requests are refused.
    pub fn set_sector_size(&self, bytes: u64) {
        self.state.lock().sector_size = bytes.max(1);
    }

    /// Whether direct I/O works, as it does by default. If not, it is refused when it is tried.
    pub fn set_direct_io(&self, works: bool) {
        self.state.lock().direct_io = works;
    }

    /// Whether a power cut may turn a 4 KiB block that is being written into noise, old bytes
    /// included. Off by default. A log needs [`pad_flushes`](crate::Options::pad_flushes) for this.
    pub fn set_garbling(&self, garbling: bool) {
        self.state.lock().garbling = garbling;
    }

    /// Whether a direct write leaves the page cache as it was while the file is also open for
    /// buffered reading, as it can when the two race. Buffered reads then see the old bytes, and dirty
    /// pages are written back over the new. Off by default.
    #[doc(hidden)]
    pub fn set_stale_pages(&self, stale_pages: bool) {
        self.state.lock().stale_pages = stale_pages;
    }

    /// The chance that due background work runs inside any one call; a quarter by default.
    pub fn set_overlap(&self, chance: f64) {
        self.state.lock().overlap = chance;
    }

    /// A file's content as a buffered read would see it. This is not counted as a call.
    ///
    /// # Errors
    /// If there is no such file.
    pub fn read_file(&self, path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
        let inode = self.state.lock().tree.file(&normal(path.as_ref()), false)?;
        let inode = inode.lock();
        let mut content = vec![0; inode.len()];
        inode.read(&mut content, 0, false);
        Ok(content)
    }

    /// Replaces or creates a file, durably and behind the log's back, as damage would. This is not
    /// counted as a call.
    ///
    /// # Errors
    /// If its directory does not exist.
    pub fn write_file(&self, path: impl AsRef<Path>, content: &[u8]) -> io::Result<()> {
        let (path, tree) = (normal(path.as_ref()), &mut self.state.lock().tree);
        let is_new = tree.find(&path)?.is_none();
        tree.file(&path, true)?.lock().replace(content.to_vec());
        path.parent().filter(|_| is_new).map_or(Ok(()), |parent| tree.sync(parent, u64::MAX))
    }
}

impl Machine {
    fn used(&self) -> u64 {
        let sizes =
            self.tree.files().map(|(_, inode)| (Arc::as_ptr(inode), inode.lock().len() as u64));
        BTreeMap::from_iter(sizes).into_values().sum()
    }

    fn crash(&mut self) {
        self.down = true;
        self.boots += 1;
    }

    fn power_cut(&mut self) {
        let mut rng = self.rng.fork();
        let odds = [0.0, 0.0, 0.2, 0.5, 0.5, 0.8, 0.9, 0.98, 1.0][rng.usize(..9)];
        let grain = [SECTOR as u64, inode::PAGE as u64][rng.usize(..2)];
        let mut kept = false;
        self.cut(&mut |_, offset| {
            if offset.is_none_or(|offset| offset % grain == 0) {
                kept = rng.f64() < odds;
            }
            kept
        });
    }

    fn cut(&mut self, survives: &mut dyn FnMut(&Path, Option<u64>) -> bool) {
        self.crash();
        self.tree.cut(&mut |path| survives(path, None));
        for (path, inode) in self.tree.files() {
            let garble = self.garbling.then_some(&mut self.rng);
            inode.lock().cut(&mut |offset| survives(&path, Some(offset as u64)), garble);
        }
    }
}

impl fmt::Debug for SimDisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SimDisk").finish_non_exhaustive()
    }
}
