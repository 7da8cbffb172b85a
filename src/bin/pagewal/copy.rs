//! `backup` and `restore`. The source is only read and the target holds no log, so nothing is lost.

use std::path::Path;
use std::time::SystemTime;

use pagewal::{ErrorKind, Lsn, inspect, offline};
use serde_json::Value;

use crate::failure::{Failure, Outcome};
use crate::report::Report;
use crate::time;

/// How often a backup starts again when checkpoints overtake it.
const BACKUP_TRIES: u32 = 10;

fn check_outside(source: &Path, to: &Path) -> Outcome {
    let absolute = std::path::absolute(to).unwrap_or_default();
    let existing = absolute.ancestors().find_map(|path| path.canonicalize().ok());
    if existing.zip(source.canonicalize().ok()).is_some_and(|(to, source)| to.starts_with(source)) {
        return Err(Failure::Misuse(format!("{to:?} is within the source; copy to another place")));
    }
    Ok(())
}

pub fn backup(dir: &Path, to: &Path, report: &mut Report) -> Outcome {
    check_outside(dir, to)?;
    let mut tries = 1;
    loop {
        let log = inspect::open(dir)?;
        match log.backup(to) {
            Err(error) if error.kind() == ErrorKind::Trimmed && tries < BACKUP_TRIES => tries += 1,
            end => {
                let shown = report.range("copied", &(log.first_lsn()..end?), &log);
                report.value("copied", shown);
                return Ok(());
            }
        }
    }
}

/// Where `source` was at `time`. Before its first stamp that is not known.
fn end_at(source: &Path, time: SystemTime, report: &mut Report) -> Outcome<Lsn> {
    let log = inspect::open(source)?;
    let position = log.lsn_at(time)?;
    let Some(stamped) = position.time else {
        let first = log.time_span()?.map(|span| time::show(*span.start()));
        let message = first.map_or("the source keeps no time stamp; use --to".to_owned(), |first| {
            format!("the source's first time stamp is later, at {first}; use an older source, or --to")
        });
        return Err(Failure::Misuse(message));
    };
    report.text("stamp_time", time::show(stamped));
    report.value("time_is_doubtful", position.is_doubtful);
    if position.is_doubtful {
        report.labelled("warning", time::DOUBT);
    }
    Ok(position.lsn)
}

pub fn restore(
    source: &Path,
    to: &Path,
    (end, time): (Option<Lsn>, Option<SystemTime>),
    report: &mut Report,
) -> Outcome {
    check_outside(source, to)?;
    let end = time.map(|time| end_at(source, time, report)).transpose()?.or(end);
    let end = offline::restore(source, to, end).map_err(Failure::of_argument)?;
    let restored = inspect::open(to)?;
    let shown = report.range("copied", &(restored.first_lsn()..end), &restored);
    report.value("copied", shown);
    match inspect::open(source) {
        Ok(log) => report.bytes("left_out", log.bytes_between(end, log.end_lsn())),
        Err(_) => {
            report.field("left_out_bytes", Value::Null, "unknown: the rest does not fit together")
        }
    }
    report.text("new_history", restored.history());
    Ok(())
}
