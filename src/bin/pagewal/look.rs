//! `info` and `verify`. They take no lock, and write nothing.

use std::fs;
use std::path::Path;

use indicatif::BinaryBytes;
use pagewal::inspect::{self, Status};
use pagewal::{Error, ErrorKind, Lsn};
use serde_json::json;

use crate::escape::{Hex, Text};
use crate::failure::Outcome;
use crate::report::{Report, progress_bar};

pub fn info(dir: &Path, report: &mut Report) -> Outcome {
    let log = inspect::open(dir)?;
    let (name, text) = match log.status() {
        Status::Closed => ("closed", "closed cleanly"),
        Status::Backup => ("backup", "a backup that has not been opened"),
        Status::Archive => ("archive", "an archive"),
        _ => ("not_closed", "not closed: it is in use, or its writer crashed"),
    };
    let checkpoint = log.last_checkpoint();
    report.field("status", name, text);
    report.text("history", log.history());
    report.text("first_lsn", log.first_lsn());
    report.text("checkpoint_lsn", checkpoint.lsn);
    report.value("note_hex", Hex(&checkpoint.note).to_string());
    if !checkpoint.note.is_empty() {
        report.labelled("note", Text(&checkpoint.note));
    }
    report.text("durable_lsn", log.durable_end());
    report.text("end_lsn", log.end_lsn());
    report.bytes("to_replay", log.bytes_between(checkpoint.lsn, log.end_lsn()));
    let slots = log.slots().into_iter().map(|slot| {
        let [held, behind] =
            [checkpoint.lsn, log.end_lsn()].map(|to| log.bytes_between(slot.lsn, to));
        let text = format!(
            "{:?} at {}: holds back {}, and is {} behind the end",
            slot.name,
            slot.lsn,
            BinaryBytes(held),
            BinaryBytes(behind)
        );
        report.labelled("slot", text);
        let lsn = slot.lsn.to_string();
        json!({"name": slot.name, "lsn": lsn, "held_bytes": held, "behind_bytes": behind})
    });
    let slots = Vec::from_iter(slots);
    report.value("slots", slots);
    report.bytes("page", log.page_size() as u64);
    report.bytes("segment", log.segment_size());
    report.count("segment_files", log.segment_file_count());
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
            whole_until(dir).inspect(|end| report.text("whole_to_lsn", end));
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
    report.bytes("torn", verified.torn_bytes);
    Ok(())
}

fn locate(damage: &Error, report: &mut Report) {
    damage.path().inspect(|path| report.labelled("file", format_args!("{path:?}")));
    damage.offset().inspect(|offset| report.labelled("offset", offset));
    damage.lsn().inspect(|lsn| report.labelled("lsn", lsn));
}

/// The end of the last batch before the damage.
fn whole_until(dir: &Path) -> Option<Lsn> {
    let log = inspect::open(dir).ok()?;
    let mut end = log.first_lsn();
    let mut reader = log.read_from(end).ok()?;
    while let Ok(Some(record)) = reader.next_record() {
        if record.ends_batch() {
            end = record.end();
        }
    }
    Some(end)
}
