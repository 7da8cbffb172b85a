//! `--grep` and `--tail`: which records or entries of a range `dump` takes.

use std::ops::Range;

use pagewal::Lsn;
use pagewal::inspect::Inspection;

use crate::args::Dump;
use crate::failure::{Failure, Outcome};

impl Dump {
    pub fn check_order(&self) -> Outcome {
        if let (Some(from), Some(to)) = (self.from, self.to)
            && from > to
        {
            return Err(Failure::Misuse(format!("--from {from} lies after --to {to}")));
        }
        if self.from_time.zip(self.to_time).is_some_and(|(from, to)| from > to) {
            return Err(Failure::Misuse("--from-time lies after --to-time".into()));
        }
        Ok(())
    }

    pub fn matches(&self, data: &[u8]) -> bool {
        self.grep.as_ref().is_none_or(|pattern| pattern.is_match(data))
    }
}

/// Where to start, and how many matches to skip from there, to be left with the last `wanted` of `range`.
///
/// It goes back in ever longer stretches, so its time does not grow with what lies before those.
/// `look` is given where one should start, and its end. It tells where it did start, and its matches.
pub fn tail(
    range: Range<u64>,
    (wanted, mut width): (u64, u64),
    mut look: impl FnMut(u64, u64) -> Outcome<(u64, u64)>,
) -> Outcome<(u64, u64)> {
    let (mut start, mut found) = (range.end, 0);
    while found < wanted && start > range.start {
        let (earlier, matches) = look(start.saturating_sub(width).max(range.start), start)?;
        (start, found, width) = (earlier.min(start), found + matches, width.saturating_mul(2));
    }
    Ok((start, found.saturating_sub(wanted)))
}

/// The same for records. `range` starts at one, and ends anywhere.
pub fn last_records(
    log: &Inspection,
    range: Range<Lsn>,
    dump: &Dump,
    wanted: u64,
) -> Outcome<(Lsn, u64)> {
    let look = |from: u64, to: u64| {
        let start = match Lsn::from(from) {
            from if from == range.start => from,
            from => log.boundary_at_or_after(from)?,
        };
        let (mut reader, mut matches) = (log.read_from(start)?, 0);
        while reader.position() < Lsn::from(to)
            && let Some(record) = reader.next_record()?
        {
            matches += u64::from(record.lsn() < Lsn::from(to) && dump.matches(record.data()));
        }
        Ok((start.into(), matches))
    };
    match tail(range.start.into()..range.end.into(), (wanted, 64 << 10), look)? {
        (end, 0) if end == u64::from(range.end) => Ok((log.boundary_at_or_after(range.end)?, 0)),
        (start, skip) => Ok((start.into(), skip)),
    }
}
