//! `info` and `verify`. They take no lock, and write nothing.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use indicatif::BinaryBytes;
use pagewal::inspect::{self, Inspection, Status};
use pagewal::{ErrorKind, Lsn, Slot};
use serde_json::{Value, json};

use crate::args::KeyFiles;
use crate::escape::{Hex, Text};
use crate::failure::{Failure, Outcome};
use crate::keys::Keychain;
use crate::report::{Report, progress_bar};
use crate::{mirror, streams, time, writer};

pub fn info(dir: &Path, keys: &KeyFiles, report: &mut Report) -> Outcome {
    let (keys, mut log) = (Keychain::read(keys)?, inspect::open(dir)?);
    // Damage is told last, so that it hides nothing.
    let unlocked = match keys.unlock(&mut log, dir) {
        Err(failure) if !failure.is(ErrorKind::Damaged) => return Err(failure),
        unlocked => unlocked,
    };
    let (name, text) = match log.status() {
        Status::Closed => ("closed", "closed cleanly"),
        Status::Backup => ("backup", "a backup that has not been opened"),
        Status::Archive => ("archive", "an archive"),
        _ => ("not_closed", "not closed: it is in use, or its writer crashed"),
    };
    let checkpoint = log.last_checkpoint();
    report.field("status", name, text);
    // An archiver locks its archive as a writer does a log.
    let is_running = writer::is_running(dir).map(|is| is && log.status() != Status::Archive);
    report.value("writer_is_running", is_running);
    report
        .labelled("writer", is_running.map_or("unknown", |is| if is { "running" } else { "none" }));
    report.text("history", log.history());
    report.text("first_lsn", log.first_lsn());
    report.text("checkpoint_lsn", checkpoint.lsn);
    report.value("note_hex", Hex(&checkpoint.note).to_string());
    report.value("note_is_hidden", checkpoint.is_note_hidden);
    if checkpoint.is_note_hidden {
        report.labelled("note", "encrypted");
    } else if !checkpoint.note.is_empty() {
        report.labelled("note", Text(&checkpoint.note));
    }
    report.text("durable_lsn", log.durable_end());
    report.text("end_lsn", log.end_lsn());
    let usage = log.usage();
    report.bytes("to_replay", usage.to_replay_bytes);
    let slots = Vec::from_iter(log.slots().iter().map(|slot| show_slot(slot, &log, report)));
    report.value("slots", slots);
    report.bytes("page", log.page_size() as u64);
    report.bytes("segment", log.segment_size());
    report.count("segment_files", log.segment_file_count());
    report.bytes("disk", usage.disk_bytes);
    report.bytes("spare", usage.spare_bytes);
    let cuts = show_cuts(dir, report);
    report.bytes("disk_use", disk_use(dir) + cuts);
    let shown = unlocked.and(show_features(&log, report));
    let shown = shown.and(mirror::show_halves(&log, report).map(drop));
    let shown = shown.and(streams::list(&log, dir, &keys, report));
    log.damage().map_or(shown, |damage| Err(damage.clone().into()))
}

fn show_slot(slot: &Slot, log: &Inspection, report: &mut Report) -> Value {
    let Slot { name, lsn, limit, .. } = slot;
    let (held, behind) = (log.usage().held_bytes[name], log.bytes_between(*lsn, log.end_lsn()));
    let state = match slot.is_lost() {
        true => "lost, and holds nothing".to_owned(),
        false => format!(
            "holds back {}, and is {} behind the end",
            BinaryBytes(held),
            BinaryBytes(behind)
        ),
    };
    let most = limit.map(|limit| format!("; its limit is {}", BinaryBytes(limit)));
    report.labelled("slot", format_args!("{name:?} at {lsn}: {state}{}", most.unwrap_or_default()));
    let mut shown =
        json!({"name": name, "lsn": lsn.to_string(), "held_bytes": held, "behind_bytes": behind});
    if limit.is_some() || slot.is_lost() {
        (shown["limit_bytes"], shown["is_lost"]) = (json!(limit), json!(slot.is_lost()));
    }
    shown
}

/// Lists the directories in which repairs have saved files, and gives their size.
fn show_cuts(dir: &Path, report: &mut Report) -> u64 {
    let names = fs::read_dir(dir)
        .into_iter()
        .flatten()
        .filter_map(|file| file.ok()?.file_name().into_string().ok());
    let cuts = names.filter(|name| name.starts_with("cut-") && dir.join(name).is_dir());
    let cuts = BTreeMap::from_iter(cuts.map(|name| (name.clone(), disk_use(&dir.join(name)))));
    for (name, &bytes) in &cuts {
        report.labelled("saved by repair", format_args!("{name:?}: {}", BinaryBytes(bytes)));
    }
    let shown = cuts.iter().map(|(name, bytes)| json!({"name": name, "bytes": bytes}));
    report.value("cut_directories", Vec::from_iter(shown));
    cuts.values().sum()
}

fn show_features(log: &Inspection, report: &mut Report) -> Outcome {
    let (features, ids) = (log.features(), log.key_ids());
    report.count("format_version", log.format_version().into());
    let lists = [
        ("features", json!(features), features.join(", ")),
        ("key_ids", json!(ids), Vec::from_iter(ids.iter().map(u32::to_string)).join(", ")),
    ];
    for (key, value, text) in lists {
        report.field(key, value, if text.is_empty() { "none" } else { &text });
    }
    let span = match log.time_span() {
        // A live log has let go of its first stamps meanwhile.
        Err(error) if error.kind() == ErrorKind::Trimmed => None,
        span => span?,
    };
    let (first, last) = span.map(|span| span.into_inner()).unzip();
    for (key, stamp) in [("first_time", first), ("last_time", last)] {
        report.value(key, stamp.map(time::show));
        stamp.inspect(|&stamp| report.labelled(key, time::show(stamp)));
    }
    Ok(())
}

/// A live log's files come and go, so one that cannot be measured counts as nothing.
fn disk_use(dir: &Path) -> u64 {
    let files =
        fs::read_dir(dir).into_iter().flatten().filter_map(|file| file.ok()?.metadata().ok());
    files.filter(fs::Metadata::is_file).map(|file| file.len()).sum()
}

pub fn verify(dir: &Path, keys: &KeyFiles, report: &mut Report) -> Outcome {
    let keys = Keychain::read(keys)?;
    let bar = progress_bar(0, "{wide_bar} {binary_bytes} of {binary_total_bytes}, {eta} left");
    let verified = keys.inspect(dir).and_then(|log| {
        let verified = log.verify(|done, total| {
            bar.set_length(total);
            bar.set_position(done);
        });
        Ok((verified?, log))
    });
    drop(bar);
    let (verified, log) = verified.inspect_err(|failure| {
        if show_damage(failure, report) {
            whole_until(dir, &keys).inspect(|end| report.text("whole_to_lsn", end));
        }
    })?;
    // Every record is whole by now, so damage in the index has no `whole_to_lsn`.
    let index_checked = streams::check_index(&log, dir, &keys).inspect_err(|failure| {
        show_damage(failure, report);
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
    if let Err(stale) = mirror::refuse_stale(&log) {
        report.text("warning", stale);
    }
    if !log.key_ids().is_empty() {
        let text = if keys.is_empty() {
            "no: only checksums, without --key-file"
        } else {
            "yes: all that is encrypted"
        };
        report.field("authenticated", !keys.is_empty(), text);
    }
    if let Some(is_checked) = index_checked {
        let text = if is_checked {
            "yes: it agrees with the records"
        } else {
            "no: that needs --key-file"
        };
        report.field("index_checked", is_checked, text);
    }
    Ok(())
}

/// Tells whether `failure` is damage.
fn show_damage(failure: &Failure, report: &mut Report) -> bool {
    let damage = match failure {
        Failure::Log(error) if error.kind() == ErrorKind::Damaged => error,
        _ => return false,
    };
    report.text("verdict", "damaged");
    damage.path().inspect(|path| report.labelled("file", format_args!("{path:?}")));
    damage.offset().inspect(|offset| report.labelled("offset", offset));
    damage.lsn().inspect(|lsn| report.labelled("lsn", lsn));
    true
}

/// The end of the last batch before the damage.
fn whole_until(dir: &Path, keys: &Keychain) -> Option<Lsn> {
    let log = keys.inspect(dir).ok()?;
    log.count_whole_from(log.first_lsn()).ok().map(|whole| whole.end)
}
