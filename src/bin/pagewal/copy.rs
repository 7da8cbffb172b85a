//! `backup` and `restore`. Sources are only read and the target holds no log, so nothing is lost.

use std::path::Path;
use std::time::SystemTime;

use pagewal::inspect::{self, Inspection};
use pagewal::{ErrorKind, Lsn, offline};
use serde_json::Value;

use crate::args::Restore;
use crate::failure::{Failure, Outcome};
use crate::keys::Keychain;
use crate::mirror::refuse_stale;
use crate::report::Report;
use crate::{repair, streams, time};

/// How often a backup starts again when checkpoints overtake it.
const BACKUP_TRIES: u32 = 10;

/// Whether `path`, which need not exist, is `dir` or lies in it.
pub fn is_within(path: &Path, dir: &Path) -> bool {
    let absolute = std::path::absolute(path).unwrap_or_default();
    let existing = absolute.ancestors().find_map(|path| path.canonicalize().ok());
    existing.zip(dir.canonicalize().ok()).is_some_and(|(path, dir)| path.starts_with(dir))
}

pub fn check_outside(source: &Path, to: &Path) -> Outcome {
    if is_within(to, source) {
        return Err(Failure::Misuse(format!("{to:?} is within the source; copy to another place")));
    }
    Ok(())
}

pub fn backup(dir: &Path, to: &Path, report: &mut Report) -> Outcome {
    check_outside(dir, to)?;
    let mut tries = 1;
    loop {
        let log = inspect::open(dir)?;
        refuse_stale(&log)?;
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

/// Where `log` was at `time`. Before its first stamp that is not known.
fn end_at(log: &Inspection, time: SystemTime, report: &mut Report) -> Outcome<Lsn> {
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
    let has_unstamped =
        is_last && log.count_whole_from(position.lsn).is_ok_and(|rest| rest.records > 0);
    report.value("time_is_doubtful", position.is_doubtful || has_unstamped);
    if position.is_doubtful {
        report.labelled("warning", time::DOUBT);
    } else if has_unstamped {
        report
            .labelled("warning", "the records after the last stamp have no time, and are left out");
    }
    Ok(position.lsn)
}

pub fn restore(args: &Restore, report: &mut Report) -> Outcome {
    let (source, to) = (&args.log.dir, &args.new_dir);
    [source].into_iter().chain(&args.with).try_for_each(|source| check_outside(source, to))?;
    let keys = Keychain::read(&args.keys)?;
    if !args.with.is_empty() {
        return join(args, &keys, report);
    }
    // A wrong key is refused before anything is made. The source may be damaged after the end.
    if !keys.is_empty()
        && let Err(failure) = keys.inspect(source)
        && !failure.is(ErrorKind::Damaged)
    {
        return Err(failure);
    }
    let end = args.to_time.map(|time| end_at(&inspect::open(source)?, time, report)).transpose()?;
    let end = offline::restore(source, to, end.or(args.end)).map_err(Failure::of_argument)?;
    show_restored((to, end), keys.inspect(source).ok(), &keys, report)
}

/// A restore `--with` other copies. Its plan is shown before anything is made.
fn join(args: &Restore, keys: &Keychain, report: &mut Report) -> Outcome {
    let plan = offline::join(&args.log.dir, &args.with)?;
    let mut log = plan.inspect();
    keys.unlock(&mut log, &args.log.dir)?;
    repair::show_sources(plan.taken(), &plan.passed_over(), &log, report);
    let lost = plan.lost().map(|lost| report.range("lost", &lost, &log));
    if lost.is_none() {
        let is_sure = plan.passed_over().is_empty();
        report.labelled("lost", if is_sure { "nothing" } else { "only what is passed over" });
    }
    report.value("lost", lost);
    if plan.drops_note() {
        report
            .labelled("drops note", "the log was encrypted later, and it takes a key to seal one");
    }
    report.value("drops_note", plan.drops_note());
    let mut end = args.end;
    if let Some(time) = args.to_time {
        // With no later stamp, records from before that time may be among those that are lost.
        let is_passed = log.time_span()?.is_some_and(|span| *span.end() > time);
        log.damage().filter(|_| !is_passed).cloned().map_or(Ok(()), Err)?;
        end = Some(end_at(&log, time, report)?);
    }
    report.check()?;
    let end = plan.restore(&args.new_dir, end).map_err(Failure::of_argument)?;
    show_restored((&args.new_dir, end), Some(log), keys, report)
}

/// `source` is `None` if what follows `end` there does not fit together.
fn show_restored(
    (to, end): (&Path, Lsn),
    source: Option<Inspection>,
    keys: &Keychain,
    report: &mut Report,
) -> Outcome {
    let restored = inspect::open(to)?;
    let shown = report.range("copied", &(restored.first_lsn()..end), &restored);
    report.value("copied", shown);
    if let Some(log) = source {
        report.bytes("left_out", log.bytes_between(end, log.end_lsn()));
        streams::show_losses(&log, Some(end), report);
    } else {
        report.field("left_out_bytes", Value::Null, "unknown: the rest does not fit together");
        if streams::are_in(&restored) {
            streams::show_all_set_back(to, keys, report);
        }
    }
    report.text("new_history", restored.history());
    Ok(())
}
