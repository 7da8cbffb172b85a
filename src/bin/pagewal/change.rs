//! `repair`, `truncate`, `restore` and `remove-slot`. What drops data shows it first, and needs `--yes`.

use std::ops::Range;
use std::path::Path;

use indicatif::BinaryBytes;
use pagewal::inspect::{self, Inspection, Status};
use pagewal::{ErrorKind, Lsn, offline};
use serde_json::{Value, json};

use crate::failure::{Failure, Outcome};
use crate::report::Report;

fn confirm(yes: bool, action: &'static str) -> Outcome {
    if yes { Ok(()) } else { Err(Failure::NeedsYes(action)) }
}

fn inspect_log(dir: &Path) -> Outcome<Inspection> {
    let log = inspect::open(dir)?;
    if log.status() == Status::Archive {
        let message = format!("{dir:?} is an archive; `pagewal restore` makes a log from it");
        return Err(Failure::Misuse(message));
    }
    Ok(log)
}

fn show_range(key: &str, range: &Range<Lsn>, log: &Inspection, report: &mut Report) -> Value {
    let (from, to) = (range.start, range.end);
    let bytes = log.bytes_between(from, to);
    report.labelled(key, format_args!("{from} to {to}, {}", BinaryBytes(bytes)));
    json!({"from": from.to_string(), "to": to.to_string(), "bytes": bytes})
}

/// Shows all that a log loses by being cut down to `kept`.
fn show_cut(kept: Range<Lsn>, dropped: &[Range<Lsn>], log: &Inspection, report: &mut Report) {
    let shown = show_range("keeps", &kept, log, report);
    report.value("keeps", shown);
    let shown = Vec::from_iter(dropped.iter().map(|range| show_range("drops", range, log, report)));
    if shown.is_empty() {
        report.labelled("drops", "nothing");
    }
    report.value("drops", shown);
    let moved = log.slots().into_iter().filter(|slot| slot.lsn < kept.start || slot.lsn > kept.end);
    let moved = Vec::from_iter(moved.map(|slot| slot.name));
    moved.iter().for_each(|name| report.labelled("moves_slot", format_args!("{name:?}")));
    report.value("moves_slots", moved);
    let moves_checkpoint = log.last_checkpoint().lsn > kept.end;
    if moves_checkpoint {
        report.labelled("moves_checkpoint", "back to the new end, and drops its note");
    }
    report.value("moves_checkpoint", moves_checkpoint);
}

pub fn repair(dir: &Path, yes: bool, report: &mut Report) -> Outcome {
    // The plan holds the lock, so the log is inspected again once nothing can change it.
    inspect_log(dir)?;
    let (plan, log) = (offline::repair(dir)?, inspect::open(dir)?);
    let Some(damage) = plan.damage() else {
        report.field("damage", Value::Null, "none; there is nothing to repair");
        return Ok(());
    };
    report.text("damage", damage);
    show_cut(plan.kept(), plan.dropped(), &log, report);
    confirm(yes, "repair the log")?;
    if let Some(saved) = plan.apply()? {
        report.field("old_files", saved.to_string_lossy(), format_args!("{saved:?}"));
    }
    report.text("new_history", inspect::open(dir)?.history());
    Ok(())
}

pub fn truncate(dir: &Path, end: Lsn, yes: bool, report: &mut Report) -> Outcome {
    let log = inspect_log(dir)?;
    let (mut reader, mut records) = (log.read_from(end).map_err(Failure::of_argument)?, 0);
    let is_whole = loop {
        match reader.next_record() {
            Ok(Some(_)) => records += 1,
            Ok(None) => break true,
            Err(error) if error.kind() == ErrorKind::Damaged => break false,
            Err(error) => return Err(error.into()),
        }
    };
    let dropped = (end < log.end_lsn()).then(|| end..log.end_lsn());
    show_cut(log.first_lsn()..end, dropped.as_slice(), &log, report);
    if is_whole {
        report.count("drops_records", records);
    } else {
        report.field("drops_records", Value::Null, format!("{records}, and all after the damage"));
    }
    confirm(yes, "truncate the log")?;
    offline::truncate(dir, end)?;
    report.text("new_history", inspect::open(dir)?.history());
    Ok(())
}

/// The source is only read and the target holds no log, so nothing is lost.
pub fn restore(source: &Path, to: &Path, until: Option<Lsn>, report: &mut Report) -> Outcome {
    let log = inspect::open(source)?;
    if let Some(until) = until {
        log.read_from(until).map_err(Failure::of_argument)?;
    }
    let end = offline::restore(source, to, until)?;
    let shown = show_range("restored", &(log.first_lsn()..end), &log, report);
    report.value("restored", shown);
    report.bytes("left_out", log.bytes_between(end, log.end_lsn()));
    report.text("new_history", inspect::open(to)?.history());
    Ok(())
}

pub fn remove_slot(dir: &Path, name: &str, yes: bool, report: &mut Report) -> Outcome {
    let log = inspect_log(dir)?;
    let (found, others): (Vec<_>, Vec<_>) =
        log.slots().into_iter().partition(|slot| slot.name == name);
    let Some(slot) = found.first() else {
        let names = Vec::from_iter(others.iter().map(|slot| &slot.name));
        return Err(Failure::Misuse(format!("there is no slot {name:?}; the log has {names:?}")));
    };
    let still_kept = others.iter().map(|slot| slot.lsn).fold(log.last_checkpoint().lsn, Lsn::min);
    report.field("slot", name, format_args!("{name:?}"));
    let shown = show_range("drops", &(slot.lsn..still_kept.max(slot.lsn)), &log, report);
    report.value("drops", vec![shown]);
    confirm(yes, "remove the slot")?;
    offline::remove_slot(dir, name)?;
    report.line("The slot is removed. The next open of the log frees its segments.");
    Ok(())
}
