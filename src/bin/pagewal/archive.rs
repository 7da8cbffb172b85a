//! `archive` and `prune`: adding to an archive from outside the log's process, and dropping its start.

use std::path::Path;
use std::time::Duration;

use pagewal::inspect::{self, Inspection, Status};
use pagewal::{ErrorKind, Lsn, offline};
use serde_json::json;

use crate::args::Prune;
use crate::change::confirm;
use crate::copy::check_outside;
use crate::failure::{Failure, Outcome};
use crate::report::{Report, progress_bar};
use crate::{streams, time};

pub fn copy(dir: &Path, archive: &Path, follows: bool, report: &mut Report) -> Outcome {
    check_outside(dir, archive)?;
    let (mut copied, mut history) = (0, None);
    let outcome = loop {
        let log = inspect::open(dir)?;
        if *history.get_or_insert(log.history()) != log.history() {
            let message = "the log has a new history; archive it into a new directory";
            break Err(Failure::Other(message.into()));
        }
        match copy_epoch(&log, archive, follows, (&mut copied, report)) {
            // The writer has been restarted.
            Err(failure) if failure.is(ErrorKind::Closed) => {}
            Err(Failure::Log(error)) if error.kind() == ErrorKind::Trimmed => {
                break Err(Failure::Missed(error));
            }
            outcome => break outcome,
        }
    };
    report.count("segments", copied);
    outcome
}

fn copy_epoch(
    log: &Inspection,
    archive: &Path,
    follows: bool,
    (copied, report): (&mut u64, &mut Report),
) -> Outcome {
    let mut finished = log.segments_to_archive(archive)?;
    let bar = progress_bar(0, "{wide_bar} {pos} of {len} segments, {eta} left");
    loop {
        while let Some(segment) = finished.next_segment()? {
            segment.copy_to(archive)?;
            *copied += 1;
            let (name, end) = (segment.file_name(), segment.resume_lsn());
            bar.set_length(*copied + log.bytes_between(end, log.end_lsn()) / log.segment_size());
            bar.set_position(*copied);
            bar.suspend(|| match follows && report.is_json() {
                true => report.json_line(&json!({"file": name, "resume_lsn": end.to_string()})),
                false => report.labelled("archived", &name),
            });
            report.value("resume_lsn", end.to_string());
            // A busy log could otherwise keep it going for ever.
            if !follows && end >= log.end_lsn() {
                return Ok(());
            }
        }
        bar.finish_and_clear();
        if !follows {
            return Ok(());
        }
        finished.wait(Duration::MAX)?;
    }
}

pub fn prune(prune: &Prune, report: &mut Report) -> Outcome {
    let (before, warning) = point(prune)?;
    let plan = offline::prune(&prune.archive, before)?;
    let (dropped, files) = (plan.dropped(), plan.file_count());
    let (from, to) = (dropped.start.to_string(), dropped.end.to_string());
    let shown = json!({"from_lsn": from, "to_lsn": to, "bytes": u64::from(dropped.end) - u64::from(dropped.start)});
    match dropped.is_empty() {
        true => report.field("drops", json!([]), "nothing"),
        false => report.field("drops", json!([shown]), format_args!("{from} to {to}")),
    }
    report.count("drops_files", files);
    report.bytes("frees", plan.freed_bytes());
    if let Some(warning) = warning {
        report.text("warning", warning);
    }
    report.value("applied", false);
    if files == 0 {
        return Ok(());
    }
    confirm(prune.yes, "delete those files, keeping no copy", report)?;
    let bar = progress_bar(files, "{wide_bar} {pos} of {len} files, {eta} left");
    plan.apply(|done| bar.set_position(done))?;
    drop(bar);
    report.field("applied", true, "yes");
    Ok(())
}

/// The position from which the archive is to stay, and what is doubtful about it.
fn point(prune: &Prune) -> Outcome<(Lsn, Option<&'static str>)> {
    let archive = inspect::open(&prune.archive);
    if let Some(lsn) = prune.before {
        let warning = "this archive holds streams, which lose old entries unless the LSN was once the log's checkpoint";
        // One that cannot be inspected can still be pruned, and that may be the cure.
        return Ok((
            lsn,
            archive.is_ok_and(|archive| streams::are_in(&archive)).then_some(warning),
        ));
    }
    let archive = archive?;
    let Some(path) = &prune.before_backup else {
        if streams::are_in(&archive) {
            let message = "this archive holds streams, which at any time need entries from long before; use --before-backup";
            return Err(Failure::Misuse(message.into()));
        }
        let position =
            time::position(&archive, prune.before_time.expect("one of the three is required"))?;
        // A restore to that time needs the stamp that ends there.
        return Ok(((u64::from(position) - 1).into(), None));
    };
    let backup = inspect::open(path)?;
    if backup.status() != Status::Backup || backup.history() != archive.history() {
        let message =
            format!("{path:?} is not an unopened backup of the archive's log and history");
        return Err(Failure::Misuse(message));
    }
    backup.damage().cloned().map_or(Ok(()), Err)?;
    let checkpoint = backup.last_checkpoint().lsn;
    // The segment that holds the checkpoint need not be finished yet.
    let is_behind = archive.bytes_between(archive.end_lsn(), checkpoint) >= archive.segment_size();
    let warning = "this archive does not go on from that backup's checkpoint";
    let is_apart = is_behind || checkpoint < archive.first_lsn();
    Ok((checkpoint.min(archive.end_lsn()), is_apart.then_some(warning)))
}
