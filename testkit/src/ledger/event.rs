//! What the writer tells the checker: one line for each thing that the log has promised.

use std::fmt;
use std::io::{self, Write};

use pagewal::Lsn;

use super::record::Id;

#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// A run recovered the log up to here. Printed before its first append.
    Opened(Lsn, u64),
    /// A flush returned for the record that ends here.
    Committed(Lsn, Id),
    /// A follower was given the record that ends here.
    Followed(Lsn, Id),
    /// A checkpoint is about to be asked for.
    Checkpointing(Lsn),
    Checkpointed(Lsn),
    /// The durable end, once it was seen that a segment had been reused.
    Recycled(Lsn),
    /// The archiver's slot was created or advanced.
    Slot(Lsn),
    /// The segment with this number was archived, and the archiver would resume here.
    Archived(Lsn, u64),
    /// A run is about to ask for its backup, with the log durable up to here.
    BackingUp(Lsn, u64),
    /// A run's backup is complete, and ends here.
    BackedUp(Lsn, u64),
    /// The durable end after a close.
    Closed(Lsn),
    /// In the log of streams, so many of this author's changes are durable.
    Changed(u64, u64),
    /// These promise nothing, and show what a run has exercised: a write beside another, and one
    /// through the page cache.
    Overlapped,
    Buffered,
}

impl Event {
    pub fn print(self) {
        io::stdout().write_all(format!("{self}\n").as_bytes()).unwrap();
    }

    pub fn parse(line: &str) -> Event {
        let (word, numbers) = line.split_once(' ').expect("a word and numbers");
        let numbers: Vec<u64> = numbers.split(' ').map(|text| text.parse().unwrap()).collect();
        let lsn = Lsn::from(numbers[0]);
        let id = || Id { run: numbers[1], thread: numbers[2] as u8, number: numbers[3] as u32 };
        match word {
            "opened" => Event::Opened(lsn, numbers[1]),
            "committed" => Event::Committed(lsn, id()),
            "followed" => Event::Followed(lsn, id()),
            "checkpointing" => Event::Checkpointing(lsn),
            "checkpointed" => Event::Checkpointed(lsn),
            "recycled" => Event::Recycled(lsn),
            "slot" => Event::Slot(lsn),
            "archived" => Event::Archived(lsn, numbers[1]),
            "backing-up" => Event::BackingUp(lsn, numbers[1]),
            "backed-up" => Event::BackedUp(lsn, numbers[1]),
            "closed" => Event::Closed(lsn),
            "changed" => Event::Changed(numbers[1], numbers[2]),
            "overlapped" => Event::Overlapped,
            "buffered" => Event::Buffered,
            _ => panic!("not an event: {line}"),
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let of_id = |id: Id| vec![id.run, id.thread.into(), id.number.into()];
        let (word, lsn, numbers) = match *self {
            Event::Opened(lsn, run) => ("opened", lsn, vec![run]),
            Event::Committed(lsn, id) => ("committed", lsn, of_id(id)),
            Event::Followed(lsn, id) => ("followed", lsn, of_id(id)),
            Event::Checkpointing(lsn) => ("checkpointing", lsn, vec![]),
            Event::Checkpointed(lsn) => ("checkpointed", lsn, vec![]),
            Event::Recycled(lsn) => ("recycled", lsn, vec![]),
            Event::Slot(lsn) => ("slot", lsn, vec![]),
            Event::Archived(lsn, segment) => ("archived", lsn, vec![segment]),
            Event::BackingUp(lsn, run) => ("backing-up", lsn, vec![run]),
            Event::BackedUp(lsn, run) => ("backed-up", lsn, vec![run]),
            Event::Closed(lsn) => ("closed", lsn, vec![]),
            Event::Changed(author, count) => ("changed", Lsn::ZERO, vec![author, count]),
            Event::Overlapped => ("overlapped", Lsn::ZERO, vec![]),
            Event::Buffered => ("buffered", Lsn::ZERO, vec![]),
        };
        write!(f, "{word} {}", u64::from(lsn))?;
        numbers.iter().try_for_each(|number| write!(f, " {number}"))
    }
}
