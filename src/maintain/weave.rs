//! Follows a log's records through several copies, taking each from the first that has it sound.
//!
//! Valid bytes are not enough: a copy can hold a record that the log dropped and replaced. So every
//! copy is compared with every record. One that differs is passed over from where it last agreed
//! with the log, and the walk starts again.
//!
//! | A source's record | Counts |
//! |---|---|
//! | has its header in the log too | always |
//! | lies below what the source proves durable | unless the source disagrees on either side, or ends unconfirmed before the log goes on |
//! | lies past that | only if no recovery can have dropped it |

use std::ops::Range;
use std::sync::Arc;

use super::remains::Remains;
use crate::error::{Error, ErrorKind, Result};
use crate::format::Flaw;
use crate::format::record::{Epoch, HEADER_BYTES, Header};
use crate::lsn::Lsn;
use crate::read::{Patch, Scanner, Stop, Traces, piece_together};

/// What is known of the log, apart from its records.
pub struct Rules {
    pub epoch: Epoch,
    /// A batch boundary.
    pub start: Lsn,
    /// Another, where the walk goes on if it stops before.
    pub checkpoint: Lsn,
    /// Another, which no record crosses.
    pub mark: Lsn,
    pub limit: Lsn,
    /// Below this the first copy is the log, and is believed. Past it, it is one more source.
    pub believed_until: Lsn,
    /// The log has had no epoch after this.
    pub latest_epoch: u32,
    /// Whether a source that has lost its history has to prove that it shares the log's.
    pub keeps_history: bool,
}

/// A stretch of the log that comes from another copy than the first.
#[derive(Clone)]
pub struct Span {
    pub range: Range<Lsn>,
    pub copy: usize,
    /// It is a part of a record that no copy has whole.
    pub is_piece: bool,
}

#[derive(Default)]
pub struct Woven {
    /// In order, and all below `end`.
    pub spans: Vec<Span>,
    pub start: Lsn,
    /// The last batch end.
    pub end: Lsn,
    /// The end of the record that could not be had, or of its header if that could not either.
    pub needed_until: Lsn,
    /// That of the last record.
    pub epoch: u32,
    /// For each copy, where it has been shown to leave the log.
    pub strays_at: Vec<Lsn>,
    pub passed_over: Vec<Error>,
}

impl Woven {
    /// Takes nothing from the sources past `end`.
    pub fn end_at(&mut self, end: Lsn) {
        self.spans.retain(|span| span.range.start < end);
        self.spans.last_mut().into_iter().for_each(|last| last.range.end = last.range.end.min(end));
    }
}

/// A copy that counts only below `at`.
struct Objection {
    copy: usize,
    at: Lsn,
    /// Otherwise it may be right.
    is_refuted: bool,
    cause: String,
}

pub fn weave(copies: &[Remains], rules: &Rules) -> Result<Woven> {
    let (mut trusted_until, mut passed_over) = (vec![Lsn::LIMIT; copies.len()], Vec::new());
    let mut strays_at = trusted_until.clone();
    loop {
        let mut walk = Walk::new(copies, rules, &trusted_until);
        let objections = walk.run()?;
        if objections.is_empty() {
            passed_over.extend(walk.cursors.into_iter().filter_map(|cursor| cursor.unproven));
            return Ok(Woven { strays_at, passed_over, ..walk.woven });
        }
        for Objection { copy, at, is_refuted, cause } in objections {
            trusted_until[copy] = at;
            strays_at[copy] = if is_refuted { at } else { strays_at[copy] };
            passed_over.push(passing_over(&copies[copy], at, &cause));
        }
    }
}

fn passing_over(copy: &Remains, at: Lsn, cause: &str) -> Error {
    let message = format!("the source does not count from here on: {cause}");
    Error::new(ErrorKind::Diverged, message).in_file(copy.path()).at(at)
}

/// One copy, as far as a walk has got in it.
struct Cursor<'a> {
    copy: &'a Remains,
    traces: Traces,
    scanner: Scanner,
    trusted_until: Lsn,
    /// The end of the last record whose header both it and the log have.
    agreed_until: Lsn,
    /// The epoch of the last record whose header it shares with a copy of known history.
    shared_epoch: u32,
    /// The first record since then that rests on its word alone.
    unconfirmed: Option<Lsn>,
    /// The epoch of the last record that any other copy bears out.
    borne_out_epoch: u32,
    /// The first record that it has given since, in another epoch.
    lone: Option<Lsn>,
    /// Why the first valid record that did not count did not.
    unproven: Option<Error>,
}

struct Walk<'a> {
    rules: &'a Rules,
    cursors: Vec<Cursor<'a>>,
    woven: Woven,
    /// The epoch of the last record whose header the log has. Lower ones are leftovers.
    floor: u32,
    /// The sources that have given records since then.
    givers: Vec<usize>,
    /// The first record on which two sources differ while the log cannot tell.
    dispute: Option<(Lsn, [usize; 2])>,
    objections: Vec<Objection>,
}

impl<'a> Walk<'a> {
    fn new(copies: &'a [Remains], rules: &'a Rules, trusted_until: &[Lsn]) -> Walk<'a> {
        let cursor = |(copy, &trusted_until): (&'a Remains, &Lsn)| Cursor {
            copy,
            traces: Traces::new(&copy.source),
            scanner: Scanner::new(copy.source.clone(), rules.epoch, rules.start),
            trusted_until: trusted_until.min(copy.end()),
            agreed_until: rules.start,
            shared_epoch: 0,
            unconfirmed: None,
            borne_out_epoch: 0,
            lone: None,
            unproven: None,
        };
        let cursors = copies.iter().zip(trusted_until).map(cursor).collect();
        let (woven, givers, objections) = Default::default();
        Walk { rules, cursors, woven, floor: 0, givers, dispute: None, objections }
    }

    /// Goes as far as the records do, or until there is an objection.
    fn run(&mut self) -> Result<Vec<Objection>> {
        self.follow(self.rules.start)?;
        if self.woven.end < self.rules.checkpoint && self.objections.is_empty() {
            self.woven.spans.clear();
            self.follow(self.rules.checkpoint)?;
        }
        if self.objections.is_empty() {
            self.settle_doubts();
        }
        self.woven.end_at(self.woven.end);
        Ok(std::mem::take(&mut self.objections))
    }

    fn follow(&mut self, mut at: Lsn) -> Result<()> {
        (self.woven.start, self.woven.end) = (at, at);
        while at < self.rules.limit && self.objections.is_empty() {
            self.woven.needed_until = at.plus(HEADER_BYTES);
            let Some(Patch { header, pieces }) = self.find(at)? else { break };
            self.compare(&header, &pieces)?;
            let is_piece = pieces.len() > 1;
            for (range, copy) in pieces.into_iter().filter(|&(_, copy)| copy > 0) {
                match self.woven.spans.last_mut() {
                    Some(last)
                        if (last.range.end, last.copy, last.is_piece)
                            == (range.start, copy, is_piece) =>
                    {
                        last.range.end = range.end
                    }
                    _ => self.woven.spans.push(Span { range, copy, is_piece }),
                }
            }
            (at, self.woven.epoch) = (header.end(), header.epoch);
            if header.tag.ends_batch() {
                self.woven.end = at;
            }
        }
        Ok(())
    }

    fn is_log(&self, copy: usize, at: Lsn) -> bool {
        copy == 0 && at < self.rules.believed_until
    }

    /// Whether a copy's word counts for `header`.
    fn counts(&self, copy: usize, header: &Header) -> bool {
        let cursor = &self.cursors[copy];
        if self.is_log(copy, header.lsn) {
            return self.rules.epoch.admits(header, 0);
        }
        let is_proven = header.lsn < cursor.copy.proven || self.was_never_dropped(header);
        header.lsn < cursor.trusted_until && is_proven
    }

    /// Only the recovery that ends an epoch drops records of it, and it starts the next where those begin.
    fn was_never_dropped(&self, header: &Header) -> bool {
        let mut controls = self.cursors.iter().filter_map(|cursor| cursor.copy.control.as_ref());
        header.epoch >= self.rules.latest_epoch
            || controls
                .any(|it| it.epoch.number - 1 == header.epoch && header.end() <= it.epoch.start)
    }

    fn limit_at(&self, at: Lsn) -> Lsn {
        if at < self.rules.mark { self.rules.mark } else { self.rules.limit }
    }

    /// Whether `header` can follow the records so far.
    fn follows(&self, header: &Header) -> bool {
        header.epoch >= self.woven.epoch
            && header.tag.starts_batch() == (header.lsn == self.woven.end)
    }

    /// The record at `at`: whole from the first copy that has it, or else in pieces.
    fn find(&mut self, at: Lsn) -> Result<Option<Patch>> {
        let (epoch, limit, mut known) = (self.rules.epoch, self.limit_at(at), None);
        for copy in 0..self.cursors.len() {
            if at >= self.cursors[copy].trusted_until {
                continue;
            }
            let Some(header) = self.cursors[copy].traces.at(at)? else { continue };
            if !self.accepts(copy, &header, known)? {
                continue;
            }
            known = known.or(Some(header));
            self.woven.needed_until = header.end();
            match self.cursors[copy].scanner.check(&header, limit) {
                Ok(()) => {
                    return Ok(Some(Patch { header, pieces: vec![(at..header.end(), copy)] }));
                }
                Err(Stop::Flaw(_)) => {}
                Err(Stop::Failed(error)) => return Err(error),
            }
        }
        // First without the sources that prove nothing here, so that no stale record hides the right one.
        let trusted = (0..self.cursors.len()).filter(|&copy| at < self.cursors[copy].trusted_until);
        let all = Vec::from_iter(trusted);
        let is_proven =
            |&copy: &usize| self.is_log(copy, at) || at < self.cursors[copy].copy.proven;
        let proven = Vec::from_iter(all.iter().copied().filter(is_proven));
        for copies in [(proven != all).then_some(proven), Some(all)].into_iter().flatten() {
            let sources = copies.iter().map(|&copy| Arc::clone(&self.cursors[copy].copy.source));
            let patch = piece_together(&Vec::from_iter(sources), epoch, at, limit)?;
            let Some(Patch { header, mut pieces }) = patch else { continue };
            pieces.iter_mut().for_each(|(_, copy)| *copy = copies[*copy]);
            let counts = known.map_or_else(
                || pieces.iter().all(|&(_, copy)| self.counts(copy, &header)),
                |known| known == header,
            );
            if counts && self.follows(&header) {
                return Ok(Some(Patch { header, pieces }));
            }
        }
        Ok(None)
    }

    /// Whether a valid header in a copy can be the next record's. `known` is one that already is.
    fn accepts(&mut self, copy: usize, header: &Header, known: Option<Header>) -> Result<bool> {
        let (Rules { epoch, mark, .. }, at) = (self.rules, header.lsn);
        if known.is_some() || header.epoch < self.floor {
            return Ok(known == Some(*header));
        }
        let fits = epoch.admits(header, 0) && header.end() <= self.limit_at(at);
        if !self.counts(copy, header) {
            let cause =
                "it does not prove its records durable, and a recovery may have replaced them";
            let (is_source, cursor) = (!self.is_log(copy, at), &mut self.cursors[copy]);
            if is_source {
                cursor.unproven.get_or_insert_with(|| passing_over(cursor.copy, at, cause));
            }
            return Ok(false);
        }
        if !fits && at < *mark && !self.is_log(copy, at) {
            self.refute(copy, at);
        } else if fits && !self.follows(header) && self.is_log(copy, at) {
            self.givers.clone().into_iter().for_each(|giver| self.refute(giver, at));
        }
        match epoch.check_kind(header) {
            Err(flaw @ Flaw::Unknown(_)) if fits && self.is_log(copy, at) => {
                Err(self.cursors[copy].copy.source.files.locate(flaw.into(), at))
            }
            kind => Ok(fits && kind.is_ok() && self.follows(header)),
        }
    }

    /// Sets the record that has been found against what each copy has in its place.
    fn compare(&mut self, header: &Header, pieces: &[(Range<Lsn>, usize)]) -> Result<()> {
        let (at, floor) = (header.lsn, self.floor);
        let (mut holders, mut dissenters) = (Vec::new(), Vec::new());
        for copy in 0..self.cursors.len() {
            let Cursor { copy: remains, traces, trusted_until, .. } = &mut self.cursors[copy];
            let range = at..header.end().min(*trusted_until);
            match remains.search(traces, range, |found| found.epoch >= floor)? {
                Some(found) if found == *header => holders.push(copy),
                Some(found) if self.counts(copy, &found) => dissenters.push((copy, found.lsn)),
                _ => {}
            }
        }
        let givers = pieces.iter().map(|&(_, copy)| copy).filter(|&copy| !self.is_log(copy, at));
        let givers = Vec::from_iter(givers);
        let is_in_log = givers.is_empty() || holders.iter().any(|&copy| self.is_log(copy, at));
        if is_in_log {
            dissenters.into_iter().for_each(|(copy, lsn)| self.refute(copy, lsn));
            holders.iter().for_each(|&copy| self.cursors[copy].agreed_until = header.end());
            (self.floor, self.givers) = (header.epoch, Vec::new());
        } else if let Some(&(copy, lsn)) = dissenters.first() {
            if self.is_log(copy, lsn) {
                givers.iter().for_each(|&giver| self.refute(giver, lsn));
            }
            self.dispute.get_or_insert((at, [givers[0], copy]));
        }

        self.note_witnesses(header, &holders, pieces)?;

        let has_history = |&copy: &usize| self.cursors[copy].copy.history.is_some();
        if is_in_log || holders.iter().any(has_history) || givers.iter().all(has_history) {
            for &copy in &holders {
                let cursor = &mut self.cursors[copy];
                (cursor.shared_epoch, cursor.unconfirmed) = (header.epoch, None);
            }
        } else {
            // An epoch is written once, so a copy that shares one of its records shares the rest.
            let is_firm = self.was_never_dropped(header);
            for &giver in &givers {
                let cursor = &mut self.cursors[giver];
                if !is_firm || cursor.shared_epoch != header.epoch {
                    cursor.unconfirmed.get_or_insert(at);
                }
            }
        }
        for giver in givers.into_iter().filter(|_| !is_in_log) {
            self.givers.extend((!self.givers.contains(&giver)).then_some(giver));
        }
        Ok(())
    }

    /// Two copies that are opened apart get the same epoch, so a source's records of an epoch are the
    /// log's only if some other copy has a trace of one.
    fn note_witnesses(
        &mut self,
        header: &Header,
        holders: &[usize],
        pieces: &[(Range<Lsn>, usize)],
    ) -> Result<()> {
        if let ([] | [_], &[(_, giver)]) = (holders, pieces) {
            if self.is_log(giver, header.lsn) || self.cursors[giver].borne_out_epoch == header.epoch
            {
                return Ok(());
            }
            let limit = self.limit_at(header.lsn);
            match self.cursors[0].scanner.check(header, limit) {
                Ok(()) => {}
                Err(Stop::Flaw(_)) => {
                    self.cursors[giver].lone.get_or_insert(header.lsn);
                    return Ok(());
                }
                Err(Stop::Failed(error)) => return Err(error),
            }
        }
        for &copy in holders.iter().chain(pieces.iter().map(|(_, copy)| copy)) {
            let cursor = &mut self.cursors[copy];
            (cursor.borne_out_epoch, cursor.lone) = (header.epoch, None);
        }
        Ok(())
    }

    /// Notes that a copy has other records than the log at `lsn`. It may have left the log anywhere
    /// since it last agreed.
    fn refute(&mut self, copy: usize, lsn: Lsn) {
        let cause = format!(
            "it disagrees with the log at {lsn}, so it is stale, or was rolled back or opened on its own"
        );
        self.object(copy, self.cursors[copy].agreed_until, true, cause);
    }

    fn object(&mut self, copy: usize, at: Lsn, is_refuted: bool, cause: String) {
        // Only an objection that lowers a trust may start the walk again, so that there is an end.
        let cursor = &mut self.cursors[copy];
        if at < cursor.trusted_until {
            cursor.trusted_until = at;
            self.objections.push(Objection { copy, at, is_refuted, cause });
        }
    }

    /// Objects to what the rest of the log has not confirmed.
    fn settle_doubts(&mut self) {
        if let Some((at, pair)) = self.dispute {
            let confirmed = pair.map(|copy| self.cursors[copy].agreed_until > at);
            for (own, other) in [(0, 1), (1, 0)] {
                let cause = format!(
                    "it and {:?} hold different records here, and the log does not confirm it; \
                     name only the one that is right",
                    self.cursors[pair[other]].copy.path()
                );
                if !confirmed[own] || confirmed[other] {
                    self.object(pair[own], at, confirmed[other] && !confirmed[own], cause);
                }
            }
        }
        for copy in (0..self.cursors.len()).filter(|_| self.rules.keeps_history) {
            if let Cursor { unconfirmed: Some(at), copy: Remains { history: None, .. }, .. } =
                self.cursors[copy]
            {
                let cause = "it has lost its control file, and no record shows that it still has \
                             the log's history; `restore --with` takes it, into a new history";
                self.object(copy, at, false, cause.to_owned());
            }
            if let Some(at) =
                self.cursors[copy].lone.filter(|&at| at < self.cursors[0].agreed_until)
            {
                let cause = "no other copy has a trace of what it holds here, so it may have been opened \
                             on its own; `restore --with` takes it, into a new history";
                self.object(copy, at, false, cause.to_owned());
            }
        }
    }
}
