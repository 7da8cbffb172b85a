//! `repair`. It shows what comes from where and what is lost, and acts only with `--yes`.

use std::path::Path;

use indicatif::BinaryBytes;
use pagewal::inspect::{self, Inspection};
use pagewal::offline::{self, Taken};
use serde_json::{Value, json};

use crate::args::Repair;
use crate::change::{check_owner, confirm, inspect_to_change, show_cut, show_new_history};
use crate::copy::is_within;
use crate::failure::{Failure, Outcome};
use crate::keys::Keychain;
use crate::report::Report;
use crate::streams;

/// The most stretches that text lists.
const MOST_LINES: usize = 20;
const REBUILDING: &str = "slots and the note are gone, and replay starts at the first record that is \
                          kept; any that were lost before it are not known of; a truncation is undone \
                          unless a record that followed it is left";

pub fn run(args: &Repair, report: &mut Report) -> Outcome {
    let (dir, keys) = (&args.log.dir, Keychain::read(&args.keys)?);
    check_places(args)?;
    let plan = if args.rebuild_control {
        check_owner(dir)?;
        offline::rebuild_control(dir)?
    } else {
        inspect_to_change(dir)?;
        offline::repair(dir)?
    };
    let mut plan = plan.with_sources(&args.from)?;
    if let Some(lsn) = args.checkpoint {
        plan = plan.with_checkpoint(lsn)?;
    }
    if let Some(elsewhere) = &args.save_to {
        plan = plan.saving_to(elsewhere);
    }
    // The plan holds the lock, so nothing can change the log from here on. Seen by itself, it can
    // name more of the streams that lose something.
    let is_by_itself = args.from.is_empty() && !plan.rebuilds_control();
    let mut log = if is_by_itself { inspect::open(dir)? } else { plan.inspect() };
    keys.unlock(&mut log, dir)?;

    match plan.damage() {
        Some(damage) => report.field("damage", Failure::from(damage.clone()).json(), damage),
        None => report.field("damage", Value::Null, "none; there is nothing to repair"),
    }
    show_sources(plan.taken(), &plan.passed_over(), &log, report);
    show_cut(plan.kept(), plan.dropped(), &log, report);
    let is_cut = plan.rebuilds_control() || plan.dropped().iter().any(|range| !range.is_empty());
    streams::show_losses(&log, is_cut.then_some(plan.kept().end), report);
    report.value("keeps_history", plan.keeps_history());
    report.value("rebuilds_control", plan.rebuilds_control());
    if plan.rebuilds_control() {
        let ids = log.key_ids();
        if !ids.is_empty() {
            report.field(
                "key_ids",
                ids.clone(),
                format_args!("{ids:?}, which it takes to open it"),
            );
        }
        report.text("warning", REBUILDING);
    } else if args.rebuild_control {
        report.labelled("control file", "sound, so it stays");
    }
    if plan.damage().is_none() {
        return Ok(());
    }

    let keeps_history = plan.keeps_history();
    let action = match keeps_history {
        true => "mend the log, which keeps its history",
        false => "repair the log and give it a new history",
    };
    confirm(args.yes, action, report)?;
    // Windows cannot replace a file that is open.
    let history = log.history();
    drop(log);
    if let Some(saved) = plan.apply()? {
        report.field("old_files", saved.to_string_lossy(), format_args!("{saved:?}"));
    }
    if !keeps_history {
        return show_new_history(dir, report);
    }
    report.value("applied", true);
    report.field("history", history.to_string(), format_args!("{history}, as before"));
    Ok(())
}

/// Fails if the repair would write into one of its sources.
fn check_places(args: &Repair) -> Outcome {
    for source in &args.from {
        let problem = if is_same(source, &args.log.dir) {
            "is the log itself; name a copy of it"
        } else if args.save_to.as_ref().is_some_and(|to| is_within(to, source)) {
            "is where old files would be saved; choose another place with --save-to"
        } else {
            continue;
        };
        return Err(Failure::Misuse(format!("the source {source:?} {problem}")));
    }
    Ok(())
}

fn is_same(one: &Path, other: &Path) -> bool {
    let real = |path: &Path| Path::new(".").join(path).canonicalize().ok();
    real(one).is_some_and(|one| Some(one) == real(other))
}

/// Shows what a plan takes from where, and why it leaves sources out.
pub fn show_sources(
    taken: impl Iterator<Item = Taken>,
    passed_over: &[pagewal::Error],
    log: &Inspection,
    report: &mut Report,
) {
    let (mut rows, mut count) = (Vec::new(), 0);
    for Taken { range, source, is_piece, .. } in taken {
        let (from, to, bytes) = (range.start, range.end, log.bytes_between(range.start, range.end));
        count += 1;
        if count <= MOST_LINES {
            let (size, piece) =
                (BinaryBytes(bytes), if is_piece { ", a piece of a record" } else { "" });
            report
                .labelled("takes", format_args!("{from} to {to}, {size}{piece}, from {source:?}"));
        }
        rows.extend(report.is_json().then(|| {
            json!({
                "from_lsn": from.to_string(),
                "to_lsn": to.to_string(),
                "bytes": bytes,
                "source": source.to_string_lossy(),
                "is_piece": is_piece,
            })
        }));
    }
    if count > MOST_LINES {
        report.labelled("takes", format_args!("{} more; --json lists all", count - MOST_LINES));
    }
    report.value("takes", rows);
    passed_over.iter().for_each(|cause| report.labelled("passes over", cause));
    let causes = passed_over.iter().map(|cause| Failure::from(cause.clone()).json());
    report.value("passes_over", Vec::from_iter(causes));
}
