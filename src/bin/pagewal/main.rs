//! The `pagewal` command, as `docs/command-line.md` describes it. It uses only the public API.

mod archive;
mod args;
mod change;
mod copy;
mod dump;
mod dump_stream;
mod escape;
mod failure;
mod interrupt;
mod keys;
mod look;
mod mirror;
mod probe;
mod repair;
mod report;
mod select;
mod skip;
mod streams;
mod test_sync;
mod time;
mod writer;

use std::io::{self, Write};
use std::process::ExitCode;

use args::{Args, Command};
use clap::CommandFactory;
use failure::Outcome;
use report::Report;

fn main() -> ExitCode {
    let args = Args::from_command_line();
    let mut report = Report::new(args.wants_json());
    let outcome = run(args.command, &mut report);
    match report.finish(outcome) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            let _ = writeln!(io::stderr(), "pagewal: {failure}");
            ExitCode::from(failure.code())
        }
    }
}

fn run(command: Command, report: &mut Report) -> Outcome {
    match command {
        Command::Info { log, keys } => look::info(&log.dir, &keys, report),
        Command::Dump(dump) => match dump.stream {
            Some(id) => dump_stream::run(&dump, id, report),
            None => dump::run(&dump, report),
        },
        Command::Verify { log, keys } => look::verify(&log.dir, &keys, report),
        Command::Backup { log, new_dir } => copy::backup(&log.dir, &new_dir, report),
        Command::Restore(restore) => copy::restore(&restore, report),
        Command::Repair(repair) => repair::run(&repair, report),
        Command::Truncate { log, lsn, keys, yes } => {
            change::truncate(&log.dir, lsn, &keys, yes, report)
        }
        Command::RemoveSlot { log, name, live, timeout, yes } => {
            change::remove_slot(&log.dir, &name, (live.then_some(timeout), yes), report)
        }
        Command::Scrub { dir, mirror } => mirror::scrub(&dir, &mirror, report),
        Command::Promote { log, live, timeout, despite_damage, yes } => {
            mirror::promote(&log.dir, (live.then_some(timeout), yes), despite_damage, report)
        }
        Command::Archive { dir, archive, follow } => archive::copy(&dir, &archive, follow, report),
        Command::Prune(prune) => archive::prune(&prune, report),
        Command::TestSync(test) => test_sync::run(&test, report),
        Command::Completions { shell } => {
            // The generator panics if it cannot write.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "pagewal", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
    }
}
