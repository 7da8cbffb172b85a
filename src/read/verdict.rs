//! Where a log ends after a crash, and whether what stops there is torn or damaged.
//!
//! | First bad record | A later record of this epoch says it was durable | Verdict |
//! |---|---|---|
//! | below the mark | | damage, which a reader reports |
//! | at or past the mark | yes | damage |
//! | at or past the mark | no | a torn tail: dropped from the last batch end |
//!
//! Judging changes nothing, and reads nothing below the mark.

use std::ops::Range;
use std::sync::Arc;

use super::scanner::{OVERRUN, Scanner, Stop};
use super::walk::walk;
use crate::error::{Error, ErrorKind, Result};
use crate::format::Flaw;
use crate::format::control::{Control, LogState};
use crate::format::features::Required;
use crate::format::record::{Epoch, HEADER_BYTES};
use crate::lsn::Lsn;
use crate::store::{Listing, Source};

#[derive(Clone, Copy, Debug)]
pub struct Verdict {
    /// The last batch end that may have been acknowledged.
    pub end: Lsn,
    /// Up to here the log is known to be on the disk, rather than only in its cache.
    pub proven: Lsn,
    /// How far past `end` anything was found.
    pub dropped_bytes: u64,
    /// How many records of this epoch had their header there.
    pub dropped_records: u64,
}

impl Verdict {
    pub fn at(end: Lsn) -> Verdict {
        Verdict { end, proven: end, dropped_bytes: 0, dropped_records: 0 }
    }
}

pub fn judge(source: &Arc<Source>, control: &Control) -> Result<Verdict> {
    let mut verdict = Verdict::at(control.mark);
    if control.state != LogState::Open {
        return Ok(verdict);
    }
    let limit = control.prepared_end();
    let mut scanner = Scanner::new(source.clone(), control.epoch, control.mark);
    if let flaw @ Flaw::Broken(_) = extend(&mut scanner, &mut verdict, limit)? {
        return Err(scanner.damage(flaw.into()));
    }
    while let Some(claim) = find_witness(&mut scanner, &mut verdict, limit)? {
        // A live writer may have got there in the meantime, so look once more.
        scanner.forget();
        scanner.seek(verdict.end);
        let flaw = extend(&mut scanner, &mut verdict, limit)?;
        if verdict.end < claim {
            return Err(scanner.damage(flaw.into()));
        }
    }
    Ok(verdict)
}

/// Searches past the verdict's end for a valid record that claims that the log was durable beyond
/// that end, and returns the claim. If there is no such record, what lies past the end is a torn
/// tail, and its size is stored in `verdict`.
fn find_witness(scanner: &mut Scanner, verdict: &mut Verdict, limit: Lsn) -> Result<Option<Lsn>> {
    // Writes fill their last block with zeros, so anything else there is part of a lost record.
    let stop = scanner.position();
    let zeroed =
        stop.align_up(scanner.source().files.block).max(stop.plus(HEADER_BYTES)).min(limit);
    let (mut found_end, mut records) = (stop.plus(scanner.debris(zeroed)?), 0);

    scanner.seek(verdict.end);
    while let Some(header) = scanner.search(limit)? {
        if header.claim > verdict.end {
            match scanner.check(&header, limit) {
                Ok(()) => return Ok(Some(header.claim)),
                Err(Stop::Flaw(_)) => {}
                Err(Stop::Failed(error)) => return Err(error),
            }
        }
        records += header.tag.records().max(1);
        found_end = found_end.max(header.end());
        scanner.seek(header.end());
    }
    (verdict.dropped_bytes, verdict.dropped_records) = (found_end.since(verdict.end), records);
    Ok(None)
}

/// Fails if the control file lacks a feature that its segments require. Their records cannot be judged by
/// it, so only a new one mends that.
pub fn check_features(source: &Source, control: &Control, required: Required) -> Result<()> {
    if control.features.required.contains(required) {
        return Ok(());
    }
    Err(source.files.locate_file(stale_control(", and lacks their features"), control.highest))
}

fn stale_control(detail: &str) -> Error {
    Error::damaged_with(format_args!(
        "the control file is older than the segments{detail}; put the right one back, or run \
         `pagewal repair --rebuild-control`"
    ))
}

/// Returns the damage if a file past the highest prepared segment holds records of this epoch or a
/// later one. Such a file is normally left half prepared by a crash, and an open removes it.
/// Records in it mean that the control file is an old copy, and that the file must stay.
pub fn records_past_highest(
    source: &Arc<Source>,
    control: &Control,
    listing: &Listing,
) -> Result<Option<Error>> {
    for &number in listing.segments.range(control.highest.next()..) {
        let mut scanner =
            Scanner::new(source.clone(), control.epoch, control.layout.start_of(number));
        let found = scanner.search_later_epochs(control.layout.end_of(number));
        // An open removes this file and reuses its name, so no handle to it may stay cached.
        source.close_files();
        match found {
            Ok(Some(header)) => {
                return Ok(Some(source.files.locate(stale_control(""), header.lsn)));
            }
            Err(error) if error.kind() != ErrorKind::Damaged => return Err(error),
            _ => {}
        }
    }
    Ok(None)
}

/// The last batch end up to which `range` reads back whole.
pub fn whole_until(source: &Arc<Source>, epoch: Epoch, range: Range<Lsn>) -> Result<Lsn> {
    let mut verdict = Verdict::at(range.start);
    let mut scanner = Scanner::new(source.clone(), epoch, range.start);
    extend(&mut scanner, &mut verdict, range.end)?;
    Ok(verdict.end)
}

/// Moves the verdict's end over whole batches as far as they go, and tells what stopped it.
fn extend(scanner: &mut Scanner, verdict: &mut Verdict, limit: Lsn) -> Result<Flaw> {
    let pad_unit = scanner.epoch().pad_unit;
    let flaw = walk(scanner, (limit, limit), |header, _| {
        verdict.proven = verdict.proven.max(header.claim.min(verdict.end));
        if header.tag.ends_batch() && header.end().offset_in(pad_unit) == 0 {
            verdict.end = header.end();
        }
    });
    Ok(flaw?.unwrap_or(OVERRUN))
}
