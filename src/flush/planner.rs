//! What a round does next. It is a pure function: no I/O, no lock and no clock.
//!
//! A run of blocks is one write, cut only at a segment's end. A segment is really synced before the
//! next is written, so only the current file ever needs a sync. Recovery relies on that.

use std::ops::Range;

use crate::format::segment::{Layout, SegmentNo};
use crate::lsn::Lsn;

#[derive(Clone, Copy)]
pub struct Planner {
    pub layout: Layout,
    /// Whether the sync method is a real sync.
    pub is_durable: bool,
}

/// Where the writer stands.
#[derive(Clone, Debug, PartialEq)]
pub struct Tail {
    /// The end of the last write, which may be inside a batch.
    pub written: Lsn,
    /// The open file.
    pub segment: Option<SegmentNo>,
    pub writes: Writes,
}

/// How safe the writes to the open file are.
#[derive(Clone, Debug, PartialEq)]
pub enum Writes {
    /// All are through a real sync.
    Settled,
    /// All are through a sync method that is not one.
    WeaklySynced,
    /// All are through the method but this one, which was made to be synced by itself.
    OneUnsynced(Range<Lsn>),
    Unsynced,
}

#[derive(Clone, Copy, Debug)]
pub enum Goal {
    /// Hand the log to the operating system up to here.
    Write(Lsn),
    /// And take it through the sync method.
    Sync(Lsn),
    /// Take what is written through a real sync, whatever the method.
    Settle,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Leave the open file for this one.
    Enter(SegmentNo),
    /// One write of every block that these bytes touch. If `is_sole`, its own sync follows, and so
    /// a method that syncs by writing may do that.
    Write { bytes: Range<Lsn>, is_sole: bool },
    /// The method's sync of that one write.
    SyncWrite(Range<Lsn>),
    /// The method's sync of the whole file.
    SyncFile,
    /// A real sync of the file, in place of a weak method's.
    ForceSync,
}

impl Planner {
    /// `None` once the goal is reached.
    pub fn next(&self, tail: &Tail, goal: Goal) -> Option<Step> {
        match (goal, &tail.writes) {
            (Goal::Write(end) | Goal::Sync(end), _) if tail.written < end => {
                self.write_towards(tail, end, matches!(goal, Goal::Sync(_)))
            }
            (Goal::Write(_), _) | (_, Writes::Settled) | (Goal::Sync(_), Writes::WeaklySynced) => {
                None
            }
            (Goal::Sync(_), Writes::OneUnsynced(bytes)) => Some(Step::SyncWrite(bytes.clone())),
            (Goal::Settle, _) if !self.is_durable => Some(Step::ForceSync),
            (Goal::Sync(_) | Goal::Settle, _) => Some(Step::SyncFile),
        }
    }

    fn write_towards(&self, tail: &Tail, end: Lsn, will_sync: bool) -> Option<Step> {
        let number = self.layout.segment_of(tail.written);
        if tail.segment != Some(number) {
            return self.next(tail, Goal::Settle).or(Some(Step::Enter(number)));
        }
        let to = end.min(self.layout.end_of(number));
        // Syncing a write by itself says nothing of the writes before it.
        let follows_sync = matches!(tail.writes, Writes::Settled | Writes::WeaklySynced);
        Some(Step::Write {
            bytes: tail.written..to,
            is_sole: will_sync && to == end && follows_sync,
        })
    }

    /// Where the writer stands once `step` has succeeded.
    pub fn after(&self, tail: &Tail, step: &Step) -> Tail {
        let Tail { mut written, mut segment, .. } = *tail;
        let writes = match step {
            Step::Enter(number) => {
                segment = Some(*number);
                Writes::Settled
            }
            Step::Write { bytes, is_sole } => {
                written = bytes.end;
                if *is_sole { Writes::OneUnsynced(bytes.clone()) } else { Writes::Unsynced }
            }
            Step::SyncWrite(_) | Step::SyncFile if !self.is_durable => Writes::WeaklySynced,
            Step::SyncWrite(_) | Step::SyncFile | Step::ForceSync => Writes::Settled,
        };
        Tail { written, segment, writes }
    }
}

#[cfg(test)]
mod tests {
    use super::Step::{Enter, ForceSync, SyncFile};
    use super::Writes::{Settled, Unsynced, WeaklySynced};
    use super::*;

    /// The size of a segment, and so the start of the first.
    const S: u64 = 1 << 16;
    const LAYOUT: Layout = Layout { log_id: 0, page_size: 4096, segment_size: S };
    const DURABLE: bool = true;
    const WEAK: bool = false;

    #[test]
    fn each_case_takes_these_steps() {
        let segment = |lsn: u64| LAYOUT.segment_of(lsn.into());
        let range = |from: u64, to: u64| Lsn::from(from)..Lsn::from(to);
        let write = |from, to| Step::Write { bytes: range(from, to), is_sole: false };
        let sole = |from, to| Step::Write { bytes: range(from, to), is_sole: true };
        let sync_of = |from, to| Step::SyncWrite(range(from, to));
        let (sync, out) = (|end: u64| Goal::Sync(end.into()), |end: u64| Goal::Write(end.into()));
        let (a, b, next, far) = (S + 10, S + 50, 2 * S + 5, 3 * S + 5);

        // The writer is at `a`, in the first segment.
        #[rustfmt::skip]
        let cases = [
            ("a commit",               DURABLE, Settled,      sync(b),      vec![sole(a, b), sync_of(a, b)], Settled),
            ("after writing ahead",    DURABLE, Unsynced,     sync(b),      vec![write(a, b), SyncFile], Settled),
            ("all written ahead",      DURABLE, Unsynced,     sync(a),      vec![SyncFile], Settled),
            ("written past the goal",  DURABLE, Unsynced,     sync(S),      vec![SyncFile], Settled),
            ("nothing new",            DURABLE, Settled,      sync(a),      vec![], Settled),
            ("writing out",            DURABLE, Settled,      out(b),       vec![write(a, b)], Unsynced),
            ("written out already",    DURABLE, Unsynced,     out(a),       vec![], Unsynced),
            ("to a segment's end",     DURABLE, Settled,      sync(2 * S),  vec![sole(a, 2 * S), sync_of(a, 2 * S)], Settled),
            ("across an end",          DURABLE, Settled,      sync(next),   vec![
                write(a, 2 * S), SyncFile, Enter(segment(next)), sole(2 * S, next), sync_of(2 * S, next),
            ], Settled),
            ("writing across two",     DURABLE, Settled,      out(far),     vec![
                write(a, 2 * S), SyncFile, Enter(segment(next)),
                write(2 * S, 3 * S), SyncFile, Enter(segment(far)), write(3 * S, far),
            ], Unsynced),
            ("settling",               DURABLE, Unsynced,     Goal::Settle, vec![SyncFile], Settled),
            ("settled already",        DURABLE, Settled,      Goal::Settle, vec![], Settled),
            ("a weak commit",          WEAK,    WeaklySynced, sync(b),      vec![sole(a, b), sync_of(a, b)], WeaklySynced),
            ("weak, nothing new",      WEAK,    WeaklySynced, sync(a),      vec![], WeaklySynced),
            ("weak, written ahead",    WEAK,    Unsynced,     sync(a),      vec![SyncFile], WeaklySynced),
            ("weak, across an end",    WEAK,    WeaklySynced, sync(next),   vec![
                write(a, 2 * S), ForceSync, Enter(segment(next)), sole(2 * S, next), sync_of(2 * S, next),
            ], WeaklySynced),
            ("weak, settling",         WEAK,    WeaklySynced, Goal::Settle, vec![ForceSync], Settled),
        ];
        for (name, is_durable, writes, goal, steps, writes_after) in cases {
            let tail = Tail { written: a.into(), segment: Some(segment(a)), writes };
            assert_eq!(plan(is_durable, tail, goal), (steps, writes_after), "{name}");
        }

        let unopened = Tail { written: a.into(), segment: None, writes: Settled };
        let steps = vec![Enter(segment(a)), sole(a, b), sync_of(a, b)];
        assert_eq!(plan(DURABLE, unopened, sync(b)), (steps, Settled));
    }

    fn plan(is_durable: bool, mut tail: Tail, goal: Goal) -> (Vec<Step>, Writes) {
        let (planner, mut steps) = (Planner { layout: LAYOUT, is_durable }, Vec::new());
        while let Some(step) = planner.next(&tail, goal) {
            tail = planner.after(&tail, &step);
            steps.push(step);
            assert!(steps.len() < 10, "{steps:?}");
        }
        (steps, tail.writes)
    }
}
