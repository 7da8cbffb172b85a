//! Reading past damage, for a person who wants to see what is left. It gives only whole batches, and
//! names each stretch that it skips.

use std::ops::Range;

use super::outline;
use super::remains::Remains;
use super::survey::{Status, Survey};
use crate::error::{Error, Result};
use crate::format::Flaw;
use crate::format::control::LogState;
use crate::format::record::{HEADER_BYTES, Header};
use crate::lsn::Lsn;
use crate::read::{Origin, Reader, Record, Scanner, Traces, walk};
use crate::vfs::Dir;

/// How much is checked before any of it is given out, unless one batch is more.
const RUN: u64 = 4 << 20;

/// What a [`Salvage`](crate::inspect::Salvage) finds next.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Salvaged<'a> {
    /// A record of a batch that is whole.
    Record(Record<'a>),
    /// A stretch in which no batch is whole.
    #[non_exhaustive]
    Gap {
        /// From the end of one whole batch to the start of the next, or to the log's end.
        range: Range<Lsn>,
        /// The first damage in it, with file, offset and LSN.
        damage: Error,
    },
}

pub struct Skipper {
    remains: Remains,
    traces: Traces,
    /// The end of the batches that have been checked.
    checked_until: Lsn,
    /// Their reader, and the end of its last record. Only padding and time stamps follow that.
    run: Option<(Reader, Lsn)>,
    /// That of the last whole batch. Records of lower ones after it are leftovers.
    epoch: u32,
}

/// How far batches are whole from some position, and what stops them there.
struct Checked {
    end: Lsn,
    /// The end of the last record that a reader gives out.
    last_data: Option<Lsn>,
    epoch: u32,
    stop: Option<(Lsn, Flaw)>,
}

impl Skipper {
    pub fn open(dir: Dir) -> Result<(Skipper, Survey)> {
        let remains = Remains::of(dir)?;
        let end = remains.reach.max(remains.proven);
        let control = remains.control.clone().map_or_else(|| outline::of_one(&remains, end), Ok)?;
        let end = if control.state == LogState::Open { end } else { control.mark };
        let first = control.first();
        let files = (remains.source.clone(), &remains.segments);
        let mut survey = Survey::of_plan(files, control, end, None);
        survey.status = if remains.is_archive { Status::Archive } else { survey.status };
        let traces = Traces::new(&remains.source);
        Ok((Skipper { remains, traces, checked_until: first, run: None, epoch: 0 }, survey))
    }

    pub fn skip_to(&mut self, log: &Survey, lsn: Lsn) -> Result<()> {
        if lsn > self.position() {
            (self.checked_until, self.run) =
                (self.next_whole(log, lsn.min(log.verdict.end))?, None);
        }
        Ok(())
    }

    pub fn position(&self) -> Lsn {
        self.run.as_ref().map_or(self.checked_until, |(reader, _)| reader.position())
    }

    pub fn next(&mut self, log: &Survey) -> Result<Option<Salvaged<'_>>> {
        while self.run.as_ref().is_none_or(|(reader, end)| reader.position() >= *end) {
            let from = self.checked_until;
            self.run = None;
            if from >= log.verdict.end {
                return Ok(None);
            }
            let Checked { end, last_data, epoch, stop } = self.check(log, from, from.plus(RUN))?;
            if let Some(stop) = stop.filter(|_| end == from) {
                return self.skip_gap(log, stop);
            }
            let scanner = Scanner::new(log.source.clone(), log.control.epoch, from);
            let scanner = scanner.decoding(&log.decoder);
            let reader = Reader::new(scanner, from..end, Origin::Archive, log.control.history);
            (self.checked_until, self.epoch) = (end, epoch);
            self.run = last_data.map(|end| (reader, end));
        }
        let record = self.run.as_mut().map(|(reader, _)| reader.next_record()).transpose()?;
        Ok(record.flatten().map(Salvaged::Record))
    }

    /// Gives the gap that follows the checked batches, or `None` if the log just ends there.
    fn skip_gap(&mut self, log: &Survey, (at, flaw): (Lsn, Flaw)) -> Result<Option<Salvaged<'_>>> {
        let (from, proven) = (self.checked_until, self.remains.proven);
        let needed_until = self.traces.at(at)?.map_or(at.plus(HEADER_BYTES), |header| header.end());
        // A torn tail, or a batch whose end is yet to be archived.
        let is_end = from >= proven || self.remains.is_archive && needed_until > proven;
        if is_end && !matches!(flaw, Flaw::Broken(_)) {
            return Ok(None);
        }
        let to = self.next_whole(log, from.plus(1))?;
        let (files, layout) = (&log.source.files, log.control.layout);
        let mut numbers = layout.segment_of(at).through(layout.segment_before(needed_until));
        let missing = numbers.find(|number| !self.remains.segments.contains(number));
        let damage = missing.map_or_else(|| files.locate(flaw.into(), at), |it| files.missing(it));
        self.checked_until = to;
        Ok(Some(Salvaged::Gap { range: from..to, damage }))
    }

    /// The start of the first whole batch from `from` on, or the log's end.
    fn next_whole(&mut self, log: &Survey, mut from: Lsn) -> Result<Lsn> {
        let (epoch, previous, end) = (log.control.epoch, self.epoch, log.verdict.end);
        let starts = |header: &Header| header.tag.starts_batch() && epoch.admits(header, previous);
        while let Some(Header { lsn, .. }) =
            self.remains.search(&mut self.traces, from..end, starts)?
        {
            if self.check(log, lsn, lsn.plus(1))?.end > lsn {
                return Ok(lsn);
            }
            from = lsn.plus(1);
        }
        Ok(end)
    }

    fn check(&self, log: &Survey, from: Lsn, until: Lsn) -> Result<Checked> {
        let scanner = Scanner::new(log.source.clone(), log.control.epoch, from);
        let (mut scanner, limit) = (scanner.decoding(&log.decoder), log.verdict.end);
        let mut checked = Checked { end: from, last_data: None, epoch: self.epoch, stop: None };
        let flaw = walk(&mut scanner, (until.min(limit), limit), |header, _| {
            if header.epoch < checked.epoch {
                let flaw = Flaw::Invalid("a record is left over from an earlier epoch");
                checked.stop.get_or_insert((header.lsn, flaw));
            } else if header.tag.ends_batch() {
                (checked.end, checked.epoch) = (header.end(), header.epoch);
                checked.last_data =
                    (header.tag.records() > 0).then_some(header.end()).or(checked.last_data);
            }
        })?;
        checked.stop = checked.stop.or(flaw.map(|flaw| (scanner.position(), flaw)));
        Ok(checked)
    }
}
