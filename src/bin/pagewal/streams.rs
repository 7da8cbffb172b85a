//! What `info`, `verify` and the plans say of a log of streams. Of any other log they say nothing here.

use std::path::Path;

use indicatif::BinaryBytes;
use pagewal::inspect::Inspection;
use pagewal::streams::{Losses, View};
use pagewal::{ErrorKind, Lsn};
use serde_json::{Value, json};

use crate::failure::{Failure, Outcome};
use crate::keys::Keychain;
use crate::report::Report;

/// How often a live log is inspected when its checkpoints keep overtaking the work.
const TRIES: u32 = 10;
/// The most ids in a line of text.
const MOST_IDS: usize = 20;

pub fn are_in(log: &Inspection) -> bool {
    log.features().contains(&"streams")
}

/// Gives `work` the streams of `log`, and those of `dir` anew if a writer has moved what it reads.
pub fn with_view<T>(
    (log, dir, keys): (&Inspection, &Path, &Keychain),
    mut work: impl FnMut(&View<'_>) -> Outcome<T>,
) -> Outcome<T> {
    let mut attempt = |log: &Inspection| work(&log.streams()?);
    let mut outcome = attempt(log);
    for _ in 1..TRIES {
        if !outcome.as_ref().is_err_and(|failure| failure.is(ErrorKind::Trimmed)) {
            break;
        }
        let again = keys.inspect(dir)?;
        if again.history() != log.history() {
            break;
        }
        outcome = attempt(&again);
    }
    outcome
}

/// Without any key, what needs one is left undone. With too few, it has failed.
fn unless_keyless(failure: Failure, keys: &Keychain) -> Outcome {
    if keys.is_empty() && failure.is(ErrorKind::WrongKey) { Ok(()) } else { Err(failure) }
}

pub fn list(log: &Inspection, dir: &Path, keys: &Keychain, report: &mut Report) -> Outcome {
    if !are_in(log) {
        return Ok(());
    }
    let listed = with_view((log, dir, keys), |view| {
        show_all(view, report);
        Ok(())
    });
    listed.or_else(|failure| {
        report.field("streams", Value::Null, format_args!("cannot be listed: {failure}"));
        report.value("incomplete_streams", Value::Null);
        unless_keyless(failure, keys)
    })
}

fn show_all(view: &View<'_>, report: &mut Report) {
    let (ids, mut rows) = (view.ids(), Vec::new());
    report.labelled("streams", ids.len());
    for id in ids {
        let range = view.range(id).unwrap_or_default();
        let (first, end) = (range.start, range.end);
        let (bytes, values) = (view.entry_bytes(id), view.values(id).len());
        let entries = format!("entries {} ({})", end - first, BinaryBytes(bytes));
        report.labelled("stream", format_args!("{id}: {range:?}, {entries}, values {values}"));
        rows.extend(report.is_json().then(
            || json!({"id": id, "first_index": first, "end_index": end, "entry_bytes": bytes, "values": values}),
        ));
    }
    report.value("streams", rows);
    show_ids(("incomplete_streams", "incomplete"), view.incomplete(), report);
}

fn show_ids((key, label): (&str, &str), ids: &[u64], report: &mut Report) {
    let shown = Vec::from_iter(ids.iter().take(MOST_IDS).map(u64::to_string)).join(", ");
    let text = match ids.len() {
        0 => "none".to_owned(),
        1..=MOST_IDS => shown,
        count => format!("{shown} and {} more; --json lists all", count - MOST_IDS),
    };
    report.labelled(label, text);
    report.value(key, ids);
}

/// Checks the index against the records. Tells whether it could; `None` if there is none.
pub fn check_index(log: &Inspection, dir: &Path, keys: &Keychain) -> Outcome<Option<bool>> {
    if !are_in(log) {
        return Ok(None);
    }
    match with_view((log, dir, keys), |view| Ok(view.verify()?)) {
        Ok(()) => Ok(Some(true)),
        Err(failure) => unless_keyless(failure, keys).map(|()| Some(false)),
    }
}

/// Names the streams that suffer if `log` ends at `end`.
///
/// With no `end`, nothing is dropped.
pub fn show_losses(log: &Inspection, end: Option<Lsn>, report: &mut Report) {
    if are_in(log) {
        let losses =
            end.map_or(Ok(Losses::default()), |end| log.stream_losses(end)).map_err(Failure::from);
        show_lists(losses.map(|losses| (losses.set_back, losses.incomplete)), report);
    }
}

/// The same for the log in `dir`, when what was left out of it is unknown.
pub fn show_all_set_back(dir: &Path, keys: &Keychain, report: &mut Report) {
    let lists = keys.inspect(dir).and_then(|log| {
        let view = log.streams()?;
        Ok((view.ids(), view.incomplete().to_vec()))
    });
    show_lists(lists, report);
}

/// A cut needs no key and no sound index, so it goes ahead without the names.
fn show_lists(lists: Outcome<(Vec<u64>, Vec<u64>)>, report: &mut Report) {
    match lists {
        Ok((set_back, incomplete)) => {
            show_ids(("set_back_streams", "streams set back"), &set_back, report);
            show_ids(("incomplete_streams", "left incomplete"), &incomplete, report);
        }
        Err(failure) => {
            report.labelled("streams set back", format_args!("cannot be named: {failure}"));
            report.value("set_back_streams", Value::Null);
            report.value("incomplete_streams", Value::Null);
        }
    }
}
