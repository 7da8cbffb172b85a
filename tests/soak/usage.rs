//! What the process and the log hold while no call is in progress.

use std::alloc::System;
use std::fs;
use std::path::Path;

use cap::Cap;

use crate::support::{KIB, eventually};

#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

/// Control and lock, the current segment, and at most nine prepared ones and eight spares.
const MOST_FILES: usize = 20;
/// Control and lock, two for the writer, one for the keeper, and eight that readers share.
const MOST_DESCRIPTORS: usize = 13;
/// For buffers that grow to a bound: the reader's, and the lists of files.
const HEAP_SLACK: usize = 256 * KIB;
/// For freed memory that the allocator keeps.
const RESIDENT_SLACK: usize = 64 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    heap_bytes: usize,
    files: usize,
    /// These two come from `/proc`, so they are zero off Linux.
    resident_bytes: usize,
    descriptors: usize,
}

impl Usage {
    /// Waits for the log to remove the files that the last checkpoint freed.
    pub fn settled(dir: &Path) -> Usage {
        let count = |dir: &Path| fs::read_dir(dir).unwrap().count();
        eventually("excess segments are removed", || count(dir) <= MOST_FILES);
        let on_linux = cfg!(target_os = "linux");
        // QEMU keeps memory for every thread that has run, and that counts as the process's.
        let is_own = on_linux && std::env::var_os("PAGEWAL_UNDER_QEMU").is_none();
        Usage {
            heap_bytes: HEAP.allocated(),
            files: count(dir),
            resident_bytes: if is_own { resident_bytes() } else { 0 },
            descriptors: if on_linux { count(Path::new("/proc/self/fd")) } else { 0 },
        }
    }

    /// `closed` is from before the log was opened, and `warm` from after the first round.
    pub fn assert_bounded(self, closed: Usage, warm: Usage) {
        let bounded = self.heap_bytes <= warm.heap_bytes + HEAP_SLACK
            && self.resident_bytes <= warm.resident_bytes + RESIDENT_SLACK
            && self.descriptors <= closed.descriptors + MOST_DESCRIPTORS
            && self.files <= MOST_FILES;
        assert!(bounded, "closed: {closed:?}, warm: {warm:?}, now: {self:?}");
    }
}

fn resident_bytes() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() * KIB
}
