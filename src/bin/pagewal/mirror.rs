//! `scrub` and `promote`, and the halves that `info` shows.

use std::path::Path;
use std::time::Duration;

use pagewal::inspect::{self, Inspection};
use pagewal::{ErrorKind, Half, HalfState, offline};
use serde_json::json;

use crate::change::{ask_writer, check_owner, confirm, inspect_to_change};
use crate::failure::{Failure, Outcome};
use crate::report::Report;

/// Shows nothing for a log that has no mirror.
pub fn show_halves(log: &Inspection, report: &mut Report) -> Outcome<Vec<Half>> {
    let halves = log.halves()?;
    let show = |Half { dir, state, cause, .. }: &Half| {
        let cause = cause.as_ref().map(ToString::to_string);
        let because = cause.as_ref().map_or(String::new(), |cause| format!(": {cause}"));
        report.labelled("half", format_args!("{dir:?} is {state}{because}"));
        json!({"dir": dir.to_string_lossy(), "state": state.name(), "cause": cause})
    };
    let shown = Vec::from_iter(halves.iter().map(show));
    if !shown.is_empty() {
        report.value("halves", shown);
    }
    Ok(halves)
}

/// Fails for a half that the other is known to be ahead of.
pub fn refuse_stale(log: &Inspection) -> Outcome {
    match &log.halves().unwrap_or_default()[..] {
        [own, other] if own.state != HalfState::InService => Err(Failure::Misuse(format!(
            "{:?} is a mirror's half that is out of service; use {:?}",
            own.dir, other.dir
        ))),
        _ => Ok(()),
    }
}

pub fn scrub(dir: &Path, mirror: &Path, report: &mut Report) -> Outcome {
    check_owner(dir).and_then(|()| check_owner(mirror))?;
    let scrubbed = offline::scrub(dir, mirror).inspect_err(|error| {
        let hint = match error.kind() {
            ErrorKind::Locked => "a running engine scrubs its mirror with `Wal::scrub`",
            ErrorKind::Damaged => {
                "repair the half that is named --from the other, and from any backup"
            }
            _ => return,
        };
        report.labelled("hint", hint);
    })?;
    report.bytes("checked", scrubbed.checked_bytes);
    report.bytes("mended", scrubbed.mended_bytes);
    Ok(())
}

fn show_promotion(log: &Inspection, report: &mut Report) -> Outcome {
    report.text("end_lsn", log.end_lsn());
    // A half that has lost its file `mirror` is one that needs promoting.
    let halves = match show_halves(log, report) {
        Err(failure) if failure.is(ErrorKind::Damaged) => Vec::new(),
        halves => halves?,
    };
    let is_ahead = |other: &Half| {
        other.state == HalfState::InService
            && inspect::open(&other.dir).is_ok_and(|other| other.end_lsn() > log.end_lsn())
    };
    let is_stale =
        matches!(&halves[..], [own, other] if own.state != HalfState::InService || is_ahead(other));
    if is_stale {
        report.labelled("warning", "this half lacks records that the other has; promote that one");
    }
    report.value("is_stale", is_stale);
    Ok(())
}

/// With `live`, it asks the writer, and waits so long. That keeps the history. Without, the log may get a new
/// one, in which no earlier copy counts as a source, so the records are verified first.
pub fn promote(
    dir: &Path,
    (live, yes): (Option<Duration>, bool),
    despite_damage: bool,
    report: &mut Report,
) -> Outcome {
    report.value("applied", false);
    let log = inspect_to_change(dir).and_then(|log| {
        show_promotion(&log, report)?;
        if live.is_none() && !despite_damage {
            log.verify(|_, _| {})?;
        }
        Ok(log)
    });
    let log = match log {
        Err(failure) if failure.is(ErrorKind::Damaged) && despite_damage => {
            check_owner(dir).map(|()| None)?
        }
        Err(failure) if failure.is(ErrorKind::Damaged) => {
            let hint = "first repair it --from its backups and archives, which may not count after a \
                        promotion; if no copy mends it, add --despite-damage";
            report.labelled("hint", hint);
            return Err(failure);
        }
        log => Some(log?),
    };
    confirm(yes, "give up the other half for good", report)?;
    let history = log.as_ref().map(Inspection::history);
    match log.zip(live) {
        Some((log, timeout)) => {
            ask_writer(&log, timeout, |wait| offline::ask_to_promote(dir, wait))?
        }
        None => offline::promote(dir).inspect_err(|error| {
            if error.kind() == ErrorKind::Locked {
                report.labelled("hint", "--live asks a running writer to do it");
            }
        })?,
    }
    report.field("applied", true, "yes");
    if let Some(before) = history
        && let now = inspect::open(dir)?.history()
        && now != before
    {
        report.text("new_history", now);
    }
    Ok(())
}
