//! What the events say that the log must hold, and the check of a reader against that.

pub mod event;
pub mod record;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use pagewal::{Lsn, Reader};

use event::Event;
use record::Id;

#[derive(Default)]
pub struct Ledger {
    /// Each run by where it started. Whatever an earlier run wrote past there was discarded.
    runs: BTreeMap<Lsn, u64>,
    /// The records that are known to be durable, by their ends.
    records: BTreeMap<Lsn, Id>,
    /// Everything below was acknowledged, read or recovered.
    durable: Lsn,
    checkpoint: Lsn,
    checkpoints_asked: BTreeSet<Lsn>,
    pub slot: Option<Lsn>,
    /// Where the archiver would resume after each segment that it has copied.
    pub archived: BTreeMap<u64, Lsn>,
    /// By the run that asked for it.
    pub backups: BTreeMap<u64, Backup>,
    /// How many changes to streams are durable, by their author.
    pub changes: BTreeMap<u64, u64>,
}

#[derive(Clone, Copy)]
pub struct Backup {
    pub durable_before: Lsn,
    /// Known once it is complete.
    pub end: Option<Lsn>,
}

impl FromIterator<Event> for Ledger {
    fn from_iter<I: IntoIterator<Item = Event>>(events: I) -> Ledger {
        let mut ledger = Ledger::default();
        events.into_iter().for_each(|event| ledger.add(event));
        ledger
    }
}

impl Ledger {
    pub fn add(&mut self, event: Event) {
        let durable = match event {
            Event::Opened(end, run) => {
                self.check_recovered(end);
                self.runs.insert(end, run);
                end
            }
            Event::Committed(end, id) | Event::Followed(end, id) => {
                let known = *self.records.entry(end).or_insert(id);
                assert_eq!(known, id, "two records were durable that end at {end}");
                end
            }
            Event::Checkpointing(lsn) => {
                self.checkpoints_asked.insert(lsn);
                return;
            }
            Event::Checkpointed(lsn) => {
                self.checkpoint = self.checkpoint.max(lsn);
                lsn
            }
            Event::Slot(lsn) => {
                self.slot = self.slot.max(Some(lsn));
                lsn
            }
            Event::Archived(resume, segment) => {
                self.archived.insert(segment, resume);
                resume
            }
            Event::BackingUp(durable_before, run) => {
                self.backups.insert(run, Backup { durable_before, end: None });
                durable_before
            }
            Event::BackedUp(end, run) => {
                self.backups.get_mut(&run).expect("asked for").end = Some(end);
                end
            }
            Event::Recycled(end) | Event::Closed(end) => end,
            Event::Changed(author, count) => {
                let before = self.changes.insert(author, count);
                return assert!(before <= Some(count), "author {author} fell back from {before:?}");
            }
            Event::Overlapped | Event::Buffered => return,
        };
        self.durable = self.durable.max(durable);
    }

    /// Where the log began, if it was ever opened.
    pub fn origin(&self) -> Option<Lsn> {
        self.runs.keys().next().copied()
    }

    pub fn check_recovered(&self, end: Lsn) {
        assert!(end >= self.durable, "the log ends at {end}, but was durable to {}", self.durable);
    }

    pub fn check_checkpoint(&self, found: Lsn) {
        assert!(found >= self.checkpoint, "the checkpoint {} fell to {found}", self.checkpoint);
        let is_origin = self.origin().is_none_or(|origin| found == origin);
        let was_asked = self.checkpoints_asked.contains(&found);
        assert!(is_origin || was_asked, "nobody asked for the checkpoint at {found}");
    }

    /// Checks that `reader` gives whole batches of the durable log, with no gap, and gives their
    /// range. Every later reader must agree with them.
    pub fn check_records(&mut self, what: &str, mut reader: Reader) -> Range<Lsn> {
        let start = reader.position();
        let mut known = self.records.iter().skip_while(|&(&end, _)| end <= start).peekable();
        let mut numbers = HashMap::new();
        let (mut open_batch, mut read) = (None, Vec::new());
        while let Some(record) = reader.next_record().unwrap_or_else(|e| panic!("{what}: {e}")) {
            let (id, lsn) = (Id::of(&record), record.lsn());
            let owner = self.runs.range(..=lsn).next_back();
            let Some((&run_start, _)) = owner.filter(|&(_, &run)| run == id.run) else {
                panic!("{what} has a record at {lsn} that an earlier open discarded");
            };

            let author = (id.run, id.thread);
            let first = if run_start >= start { 0 } else { id.number };
            let due = numbers.insert(author, id.number + 1).unwrap_or(first);
            assert_eq!(id.number, due, "{what} skips or repeats a record before {lsn}");
            assert!(open_batch.is_none_or(|open| open == author), "{what} splits a batch at {lsn}");
            open_batch = (!record.ends_batch()).then_some(author);

            if let Some(durable) = known.next_if(|&(&end, _)| end <= record.end()) {
                assert_eq!((&record.end(), &id), durable, "{what} differs from what was durable");
            }
            read.push((record.end(), id));
        }
        let end = reader.position();
        assert!(open_batch.is_none(), "{what} ends inside a batch, at {end}");
        let missed = known.next_if(|&(&durable, _)| durable <= end);
        assert!(missed.is_none(), "{what} lacks {missed:?}");
        self.records.extend(read);
        start..end
    }
}
