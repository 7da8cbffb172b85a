//! A control file for records that have none, made up from the segments of one or more copies.

use std::collections::BTreeSet;
use std::ops::Range;

use super::remains::Remains;
use super::sources::Sources;
use super::weave::{Rules, Woven};
use crate::error::Result;
use crate::format::control::Control;
use crate::format::features::Features;
use crate::format::record::Epoch;
use crate::lsn::Lsn;
use crate::read::Traces;

/// Follows the records as far as any copy has them: from the start of `starts`, or from its end if they
/// do not get that far. Gives a control file for them, with the highest epoch of any copy, and with
/// the positions that the first copy's own has.
pub fn follow(sources: &mut Sources, starts: Range<Lsn>, believed_until: Lsn) -> Result<Control> {
    let known = sources.copies.iter().map(|copy| copy.epoch).fold(0, u32::max);
    let features = features_of(&sources.copies, &vec![Lsn::LIMIT; sources.copies.len()])?;
    sources.weave(&Rules {
        epoch: Epoch::new(u32::MAX, Lsn::LIMIT, 1, &features),
        start: starts.start,
        checkpoint: starts.end,
        mark: sources.own().control.as_ref().map_or(Lsn::ZERO, |control| control.mark),
        limit: Lsn::LIMIT,
        believed_until,
        latest_epoch: known,
        keeps_history: false,
    })?;
    let Woven { start, end, epoch, ref strays_at, .. } = sources.woven;
    let counted = Vec::from_iter(strays_at.iter().map(|&at| at.min(end)));
    let features = features_of(&sources.copies, &counted)?;
    Ok(ending_at(sources.own(), start..end, known.max(epoch), features))
}

/// The same for one copy alone, up to `end`, whatever damage lies before that.
pub fn of_one(copy: &Remains, end: Lsn) -> Result<Control> {
    let copies = std::slice::from_ref(copy);
    let (start, features) = (start_of(copies)?, features_of(copies, &[end])?);
    Ok(ending_at(copy, start..end.max(start), copy.epoch, features))
}

fn ending_at(own: &Remains, kept: Range<Lsn>, epoch: u32, features: Features) -> Control {
    let layout = own.layout();
    // With no record to go by, any will do that is as unlike common data as a new log's.
    let epoch = if epoch == 0 { Epoch::first_number(layout.log_id) } else { epoch };
    // A made-up history names what a repair saves, so each run has to find the same.
    let history = own.history.unwrap_or((layout.log_id ^ u64::from(own.epoch)).into());
    let empty = || Control::empty(layout, history, epoch, kept.start);
    let mut control = Control { features, ..own.control.clone().unwrap_or_else(empty) };
    (control.mark, control.highest) = (kept.end, layout.segment_before(kept.end));
    control.features.end_at(kept.end);
    // Without a key, a note can be neither sealed nor moved to another key.
    let Features { keys, note_seal, .. } = &mut control.features;
    if keys.as_ref().is_some_and(|keys| note_seal.is_none_or(|seal| !keys.has(seal.key.id()))) {
        (control.note, *note_seal) = (Vec::new(), None);
    }
    control.epoch = Epoch::new(epoch, Lsn::LIMIT, 1, &control.features);
    control
}

/// Where the first copy's records start: where it says, or else at the first batch start in its files
/// that any copy knows of. With none, they start past those files, so that no LSN is used again.
pub fn start_of(copies: &[Remains]) -> Result<Lsn> {
    let own = &copies[0];
    if let Some(control) = &own.control {
        return Ok(control.first());
    }
    let first_header = own.segments.first().map(|&first| own.header(first)).transpose()?.flatten();
    if let Some(stamp) = first_header.and_then(|header| header.stamp).filter(|_| own.is_archive) {
        return Ok(stamp.first);
    }
    let mut found = None;
    for copy in copies {
        let (range, mut traces) =
            (own.start()..found.unwrap_or(Lsn::LIMIT), Traces::new(&copy.source));
        let header = copy.search(&mut traces, range, |header| header.tag.starts_batch())?;
        found = header.map(|header| header.lsn).or(found);
    }
    Ok(found.unwrap_or(own.end()))
}

/// Those of the first copy's control file, with what the segments from its mark on add. Each other
/// copy counts for the segments that start below its position in `counted_until`.
fn features_of(copies: &[Remains], counted_until: &[Lsn]) -> Result<Features> {
    let (own, layout) = (&copies[0], copies[0].layout());
    let mut features = own.control.as_ref().map(|it| it.features.clone()).unwrap_or_default();
    let first = layout.segment_of(own.control.as_ref().map_or(own.start(), |it| it.mark));
    let numbers = copies.iter().flat_map(|copy| copy.segments.range(first..).copied());
    // A later epoch may have prepared a segment anew.
    let mut newest_first = Vec::from_iter(0..copies.len());
    newest_first.sort_by_key(|&copy| std::cmp::Reverse(copies[copy].epoch));
    for number in BTreeSet::from_iter(numbers) {
        let counts = |&&copy: &&usize| copy == 0 || layout.start_of(number) < counted_until[copy];
        let mut counted = newest_first.iter().filter(counts).map(|&copy| &copies[copy]);
        let found = counted.find_map(|copy| copy.features_of(number).transpose()).transpose()?;
        let last_start = |of: &Features| of.keys.as_ref().map(|keys| keys.last().start);
        if let Some(mut next) = found {
            next.keys = next.keys.clone().filter(|_| last_start(&next) >= last_start(&features));
            features.merge(next);
        }
    }
    Ok(features)
}
