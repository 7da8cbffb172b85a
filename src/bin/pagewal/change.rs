//! `truncate` and `remove-slot`, and what `repair` and `promote` share with them. Each shows what it would drop, and acts only with `--yes`.

use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use pagewal::inspect::{self, Inspection, Status};
use pagewal::{ErrorKind, Lsn, offline};

use crate::args::KeyFiles;
use crate::failure::{Failure, Outcome};
use crate::keys::Keychain;
use crate::mirror::refuse_stale;
use crate::report::Report;
use crate::{interrupt, streams};

/// Nothing is dropped unless what would be has been shown.
pub fn confirm(yes: bool, action: &'static str, report: &mut Report) -> Outcome {
    report.check()?;
    if yes { Ok(()) } else { Err(Failure::NeedsYes(action)) }
}

pub fn inspect_to_change(dir: &Path) -> Outcome<Inspection> {
    let log = inspect::open(dir)?;
    if log.status() == Status::Archive {
        return Err(Failure::Misuse(format!(
            "{dir:?} is an archive; `pagewal restore` makes a log of it, or with --to of its start"
        )));
    }
    check_owner(dir).map(|()| log)
}

pub fn check_owner(dir: &Path) -> Outcome {
    owner_other_than_root(dir).map_or(Ok(()), |owner| {
        Err(Failure::Misuse(format!(
            "files made by root would lock out the log's owner; run this as user {owner}"
        )))
    })
}

/// The log's owner, if this is root's process and not root's log.
#[cfg(unix)]
fn owner_other_than_root(dir: &Path) -> Option<u32> {
    let files = dir.read_dir().into_iter().flatten().flatten().map(|file| file.path());
    let segments = files.filter(|file| file.extension().is_some_and(|it| it == "wal"));
    let found = [dir.join("control")].into_iter().chain(segments).find_map(|it| it.metadata().ok());
    let owner = std::os::unix::fs::MetadataExt::uid(&found?);
    (owner != 0 && rustix::process::geteuid().is_root()).then_some(owner)
}

/// Here a new file takes its rights from its directory.
#[cfg(not(unix))]
fn owner_other_than_root(_: &Path) -> Option<u32> {
    None
}

fn show_drops(dropped: &[Range<Lsn>], log: &Inspection, report: &mut Report) {
    let dropped = dropped.iter().filter(|range| !range.is_empty());
    let shown = Vec::from_iter(dropped.map(|range| report.range("drops", range, log)));
    if shown.is_empty() {
        report.labelled("drops", "nothing");
    }
    report.value("drops", shown);
    report.value("applied", false);
}

/// Shows all that a log loses by being cut down to `kept`.
pub fn show_cut(kept: Range<Lsn>, dropped: &[Range<Lsn>], log: &Inspection, report: &mut Report) {
    let shown = report.range("keeps", &kept, log);
    report.value("keeps", shown);
    show_drops(dropped, log, report);
    let held = log.slots().into_iter().filter(|slot| !slot.is_lost());
    let moved = held.filter(|slot| slot.lsn < kept.start || slot.lsn > kept.end);
    let moved = Vec::from_iter(moved.map(|slot| slot.name));
    moved.iter().for_each(|name| report.labelled("moves slot", format_args!("{name:?}")));
    report.value("moves_slots", moved);
    let moves_checkpoint = log.last_checkpoint().lsn > kept.end;
    if moves_checkpoint {
        report.labelled("moves checkpoint", "back to the new end, and drops its note");
    }
    report.value("moves_checkpoint", moves_checkpoint);
}

pub fn show_new_history(dir: &Path, report: &mut Report) -> Outcome {
    report.value("applied", true);
    report.text("new_history", inspect::open(dir)?.history());
    Ok(())
}

pub fn truncate(dir: &Path, end: Lsn, keys: &KeyFiles, yes: bool, report: &mut Report) -> Outcome {
    let keys = Keychain::read(keys)?;
    // Planning a repair takes the lock, and finds damage that a truncation would leave behind.
    refuse_stale(&inspect_to_change(dir)?)?;
    let (lock, log) = (offline::repair(dir)?, keys.inspect(dir)?);
    lock.damage().cloned().map_or(Ok(()), Err)?;
    let records = log.count_whole_from(end).map_err(Failure::of_argument)?.records;
    show_cut(log.first_lsn()..end, std::slice::from_ref(&(end..log.end_lsn())), &log, report);
    streams::show_losses(&log, (end < log.end_lsn()).then_some(end), report);
    report.count("drops_records", records);
    confirm(yes, "truncate the log, keeping no copy, and give it a new history", report)?;
    // The files too, since Windows cannot replace one that is open.
    drop((lock, log));
    offline::truncate(dir, end)?;
    show_new_history(dir, report)
}

/// With `live`, it asks the writer, and waits so long.
pub fn remove_slot(
    dir: &Path,
    name: &str,
    (live, yes): (Option<Duration>, bool),
    report: &mut Report,
) -> Outcome {
    let log = inspect_to_change(dir)?;
    refuse_stale(&log)?;
    let (found, others): (Vec<_>, Vec<_>) =
        log.slots().into_iter().partition(|slot| slot.name == name);
    if let Some(slot) = found.first() {
        let held = others.iter().filter(|slot| !slot.is_lost());
        let kept = held.map(|slot| slot.lsn).fold(log.last_checkpoint().lsn, Lsn::min);
        let from = if slot.is_lost() { kept } else { slot.lsn };
        show_drops(std::slice::from_ref(&(from..kept)), &log, report);
        confirm(yes, "remove the slot", report)?;
    } else if !yes || live.is_some() {
        let names = Vec::from_iter(others.iter().map(|slot| &slot.name));
        return Err(Failure::Misuse(format!("there is no slot {name:?}; the log has {names:?}")));
    }
    match live {
        Some(timeout) => {
            ask_writer(&log, timeout, |wait| offline::ask_to_remove_slot(dir, name, wait))?
        }
        // Even for a slot that is not there, since that makes an interrupted removal durable.
        None => offline::remove_slot(dir, name).inspect_err(|error| {
            if error.kind() == ErrorKind::Locked {
                report.labelled("hint", "--live asks a running writer to remove it");
            }
        })?,
    }
    report.field("applied", true, "yes");
    Ok(())
}

/// `ask` tells whether it was answered, and waits as long as its argument says.
pub fn ask_writer(
    log: &Inspection,
    timeout: Duration,
    ask: impl FnOnce(&dyn Fn() -> bool) -> pagewal::Result<bool>,
) -> Outcome {
    if log.status() != Status::Open {
        return Err(Failure::NoAnswer(
            "no writer answers, since the log is closed; drop --live".into(),
        ));
    }
    interrupt::catch()?;
    let asked = Instant::now();
    if ask(&|| interrupt::check().is_ok() && asked.elapsed() < timeout)? {
        return Ok(());
    }
    interrupt::check()?;
    Err(Failure::NoAnswer(format!(
        "no writer has answered in {timeout:?}, and the request is withdrawn; if none is running, drop --live"
    )))
}
