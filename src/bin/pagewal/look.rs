//! `info`, `verify` and `backup`. They take no lock, and write nothing into the log's directory.

use std::fs;
use std::path::Path;

use indicatif::BinaryBytes;
use pagewal::inspect::{self, Status};
use pagewal::{Error, ErrorKind};
use serde_json::json;

use crate::escape::{Hex, Text};
use crate::failure::Outcome;
use crate::report::{Report, progress_bar};

/// How often a backup starts again when checkpoints overtake it.
const BACKUP_TRIES: u32 = 10;

pub fn info(dir: &Path, report: &mut Report) -> Outcome {
    let log = inspect::open(dir)?;
    let (name, text) = match log.status() {
        Status::Closed => ("closed", "closed cleanly"),
        Status::Backup => ("backup", "a backup that has not been opened"),
        Status::Archive => ("archive", "an archive"),
        _ => ("open", "not closed: it is in use, or its writer crashed"),
    };
    let checkpoint = log.last_checkpoint();
    report.field("status", name, text);
    report.text("history", log.history());
    report.text("first_lsn", log.first_lsn());
    report.text("checkpoint", checkpoint.lsn);
    report.value("note_hex", Hex(&checkpoint.note).to_string());
    if !checkpoint.note.is_empty() {
        report.labelled("note", Text(&checkpoint.note));
    }
    report.text("durable_end", log.durable_end());
    report.text("end_lsn", log.end_lsn());
    report.bytes("to_replay", log.bytes_between(checkpoint.lsn, log.end_lsn()));
    let slots = log.slots().into_iter().map(|slot| {
        let [held, behind] = [checkpoint.lsn, log.end_lsn()].map(|to| log.bytes_between(slot.lsn, to));
        let text = format!(
            "{:?} at {}: holds back {}, and is {} behind the end",
            slot.name,
            slot.lsn,
            BinaryBytes(held),
            BinaryBytes(behind)
        );
        report.labelled("slot", text);
        json!({"name": slot.name, "lsn": slot.lsn.to_string(), "holds_back": held, "behind": behind})
    });
    let slots = Vec::from_iter(slots);
    report.value("slots", slots);
    report.bytes("page_size", log.page_size() as u64);
    report.bytes("segment_size", log.segment_size());
    report.count("segment_files", log.segment_files());
    report.bytes("disk_use", disk_use(dir));
    log.damage().map_or(Ok(()), |damage| Err(damage.clone().into()))
}

/// A live log's files come and go, so one that cannot be measured counts as nothing.
fn disk_use(dir: &Path) -> u64 {
    let files =
        fs::read_dir(dir).into_iter().flatten().filter_map(|file| file.ok()?.metadata().ok());
    files.filter(fs::Metadata::is_file).map(|file| file.len()).sum()
}

pub fn verify(dir: &Path, report: &mut Report) -> Outcome {
    let bar = progress_bar(0, "{wide_bar} {binary_bytes} of {binary_total_bytes}, {eta} left");
    let verified = inspect::open(dir).and_then(|log| {
        log.verify(|done, total| {
            bar.set_length(total);
            bar.set_position(done);
        })
    });
    drop(bar);
    let verified = verified.inspect_err(|error| {
        if error.kind() == ErrorKind::Damaged {
            report.text("verdict", "damaged");
            locate(error, report);
        }
    })?;
    if verified.torn_bytes == 0 {
        report.text("verdict", "whole");
    } else {
        let text = "whole, with a torn tail: a write that had not ended, which opening drops";
        report.field("verdict", "torn_tail", text);
    }
    report.text("first_lsn", verified.first);
    report.text("end_lsn", verified.end);
    report.count("records", verified.records);
    report.bytes("data", verified.data_bytes);
    report.bytes("torn_tail", verified.torn_bytes);
    Ok(())
}

fn locate(damage: &Error, report: &mut Report) {
    damage.path().inspect(|path| report.labelled("file", format_args!("{path:?}")));
    damage.offset().inspect(|offset| report.labelled("offset", offset));
    damage.lsn().inspect(|lsn| report.labelled("lsn", lsn));
}

pub fn backup(dir: &Path, to: &Path, report: &mut Report) -> Outcome {
    let mut tries = 1;
    loop {
        let log = inspect::open(dir)?;
        match log.backup(to) {
            Err(error) if error.kind() == ErrorKind::Trimmed && tries < BACKUP_TRIES => tries += 1,
            copied => {
                let end = copied?;
                report.text("first_lsn", log.first_lsn());
                report.text("end_lsn", end);
                report.bytes("copied", log.bytes_between(log.first_lsn(), end));
                return Ok(());
            }
        }
    }
}
