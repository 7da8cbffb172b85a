//! The program whose power is cut, and the check of what it leaves. `../run` starts both.
//!
//! Anything on standard error fails the cut. With `PAGEWAL_MIRROR`, each log has a mirror in that directory.

mod checker;
mod copies;
mod mirror;
mod options;
mod streams;
mod writer;

use std::path::Path;
use std::{env, fs, panic, process};

use fastrand::Rng;
use testkit::ledger::{self, event, record};

const LOG: &str = "log";

fn main() {
    // A panic in any thread, the log's own included, ends the program.
    panic::set_hook(Box::new(|info| {
        let message = format!("{info}\n").replacen('\n', " ", 1);
        eprint!("{message}");
        process::exit(1);
    }));
    let args: Vec<String> = env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    let rng = |seed: &str| Rng::with_seed(seed.parse().expect("a decimal seed"));
    match args[..] {
        ["write", root, seed] => writer::write(Path::new(root), false, rng(seed)),
        ["write-remote", root, seed] => writer::write(Path::new(root), true, rng(seed)),
        ["write-streams", root, seed] => streams::write(Path::new(root), rng(seed)),
        ["check", root, seed, events, ref probes @ ..] => {
            let lines = fs::read_to_string(events).expect("a file of events");
            let ledger = lines.lines().chain(probes.iter().copied()).map(event::Event::parse);
            let mut rng = rng(seed);
            let probe = checker::check(Path::new(root), ledger.collect(), probes.len(), &mut rng);
            if let Some(probe) = probe {
                let seed = rng.u64(..).to_string();
                probe.crash_into(&[&["check", root, &seed, events], probes].concat());
            }
        }
        _ => panic!("usage: write[-remote|-streams] ROOT SEED | check ROOT SEED EVENTS"),
    }
}
