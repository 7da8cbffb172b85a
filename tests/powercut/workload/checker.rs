//! Opens what a cut left, and holds it against the ledger. Then appends, crashes and checks again,
//! because a stale record shows only once new ones lead up to it.

use std::env;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use fastrand::Rng;
use pagewal::Wal;
use testkit::support::shifted;

use crate::event::Event;
use crate::ledger::Ledger;
use crate::record::{self, Id};
use crate::{LOG, copies, mirror, options, streams};

/// How many block boundaries past a torn tail's start are tried.
const MOST_PROBES: usize = 4;

/// A log with one more record committed, still open.
pub struct Probe {
    _wal: Wal,
    events: [Event; 2],
}

/// `probe_events` is how many of the ledger's events come from earlier probes.
pub fn check(root: &Path, mut ledger: Ledger, probe_events: usize, rng: &mut Rng) -> Option<Probe> {
    let is_promoted = probe_events == 0 && mirror::lose_a_half(&root.join(LOG), rng);
    let wal = options::open(&root.join(LOG), rng);
    let (end, checkpoint) = (wal.recovery().end, wal.replay().unwrap().position());
    assert!(!wal.recovery().created || ledger.origin().is_none(), "the log has vanished");
    ledger.check_recovered(end);
    ledger.check_checkpoint(checkpoint);
    let read = ledger.check_records("the log", wal.read_from(wal.first_lsn()).unwrap());
    // An open that brings a feature adds padding or a stamp.
    let is_all = read.start <= checkpoint && (end..=wal.end_lsn()).contains(&read.end);
    assert!(is_all, "{read:?} is not {checkpoint}..{end}");

    let probes = probe_events / 2;
    if probes == 0 {
        // A promotion may have changed the history.
        if !is_promoted {
            copies::check_archive(root, &wal, &mut ledger);
        }
        copies::check_backups(root, &wal, &mut ledger);
        streams::check(root, &ledger, rng);
    }
    let has_debris = wal.recovery().dropped_bytes > 0;
    (probes == 0 || has_debris && probes < MOST_PROBES).then(|| {
        let id = Id { run: rng.u64(..), thread: 0, number: 0 };
        let len = record::len_to_boundary(shifted(wal.end_lsn(), options::overhead(&wal) as i64));
        let appended = wal.commit(&id.payload(len, true)).unwrap();
        let events = [Event::Opened(end, id.run), Event::Committed(appended.end, id)];
        Probe { _wal: wal, events }
    })
}

impl Probe {
    /// Becomes this program again, with the events added to `args`. That closes nothing: after a
    /// close, recovery would not look for the end.
    pub fn crash_into(self, args: &[&str]) -> ! {
        let events = self.events.map(|event| event.to_string());
        let error = Command::new(env::current_exe().unwrap()).args(args).args(events).exec();
        panic!("cannot start the next check: {error}");
    }
}
