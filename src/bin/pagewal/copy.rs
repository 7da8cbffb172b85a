//! `backup` and `restore`. The source is only read and the target holds no log, so nothing is lost.

use std::path::Path;
use std::time::SystemTime;

use pagewal::{ErrorKind, Lsn, inspect, offline};
use serde_json::Value;

use crate::args::KeyFiles;
use crate::failure::{Failure, Outcome};
use crate::keys::Keychain;
use crate::report::Report;
use crate::{streams, time};

/// How often a backup starts again when checkpoints overtake it.
const BACKUP_TRIES: u32 = 10;

pub fn check_outside(source: &Path, to: &Path) -> Outcome {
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
    let is_last = log.time_span().is_ok_and(|span| span.is_some_and(|span| *span.end() == stamped));
    let has_unstamped = is_last && log.whole_from(position.lsn).is_ok_and(|rest| rest.records > 0);
    report.value("time_is_doubtful", position.is_doubtful || has_unstamped);
    if position.is_doubtful {
        report.labelled("warning", time::DOUBT);
    } else if has_unstamped {
        report
            .labelled("warning", "the records after the last stamp have no time, and are left out");
    }
    Ok(position.lsn)
}

pub fn restore(
    source: &Path,
    to: &Path,
    (end, time): (Option<Lsn>, Option<SystemTime>),
    keys: &KeyFiles,
    report: &mut Report,
) -> Outcome {
    check_outside(source, to)?;
    let keys = Keychain::read(keys)?;
    // A wrong key is refused before anything is made. The source may be damaged after the end.
    if !keys.is_empty()
        && let Err(failure) = keys.inspect(source)
        && !failure.is(ErrorKind::Damaged)
    {
        return Err(failure);
    }
    let end = time.map(|time| end_at(source, time, report)).transpose()?.or(end);
    let end = offline::restore(source, to, end).map_err(Failure::of_argument)?;
    let restored = inspect::open(to)?;
    let shown = report.range("copied", &(restored.first_lsn()..end), &restored);
    report.value("copied", shown);
    match keys.inspect(source) {
        Ok(log) => {
            report.bytes("left_out", log.bytes_between(end, log.end_lsn()));
            streams::show_losses(&log, Some(end), report);
        }
        Err(_) => {
            report.field("left_out_bytes", Value::Null, "unknown: the rest does not fit together");
            if streams::are_in(&restored) {
                streams::show_all_set_back(to, &keys, report);
            }
        }
    }
    report.text("new_history", restored.history());
    Ok(())
}
