//! `test-sync`: the tests of PostgreSQL's `pg_test_fsync`, and what to conclude from them.

use std::io;
use std::time::Duration;

use pagewal::sync::{Method, SyncMethod};
use serde_json::json;

use crate::args::TestSync;
use crate::failure::{Failure, Outcome};
use crate::interrupt;
use crate::probe::{PAGE, Probe, Work};
use crate::report::{Report, progress_bar};

/// The tests of a section take turns, so that a slow moment of the disk hits them alike.
const ROUNDS: u32 = 5;
/// Durable syncs a second that hardly any drive reaches.
const TOO_FAST: f64 = 50_000.0;
/// How much faster than the defaults another choice must be, to be more than noise.
const WORTH_CHANGING: f64 = 1.2;
const ONE_WRITE: Work = Work::OneSync(1, PAGE);

struct Row {
    name: String,
    work: Work,
    method: Method,
    /// Operations a second, direct and buffered. `None` if it was refused.
    rates: [Option<f64>; 2],
}

/// Each with its key in JSON and its title.
fn sections(methods: &[Method]) -> [(&'static str, String, Vec<Row>); 5] {
    let row =
        |name: &str, work, method| Row { name: name.to_owned(), work, method, rates: [None; 2] };
    let each = |work| methods.iter().map(|method| row(method.name(), work, *method)).collect();
    let has = |method: &Method| Method::available().contains(method);
    let through =
        [Method::OpenSync, Method::OpenDatasync].into_iter().find(has).unwrap_or_default();
    let pieces = [1, 2, 4, 8, 16].map(|count| {
        let work = Work::EachSynced(count, 2 * PAGE / count);
        row(&format!("{count} x {} KiB", 16 / count), work, through)
    });
    let reopened = vec![
        row("write, sync, close", Work::SyncBeforeReopen, Method::Fsync),
        row("write, close, sync", Work::SyncAfterReopen, Method::Fsync),
    ];
    [
        ("one_write", "One 8 KiB write".into(), each(ONE_WRITE)),
        ("two_writes", "Two 8 KiB writes".into(), each(Work::OneSync(2, PAGE))),
        ("pieces", format!("16 KiB, {through}"), pieces.into()),
        ("other_descriptor", "fsync and reopening".into(), reopened),
        ("unsynced", "8 KiB, not synced".into(), vec![row("write", ONE_WRITE, Method::None)]),
    ]
}

pub fn run(test: &TestSync, report: &mut Report) -> Outcome {
    if !test.dir.is_dir() {
        return Err(Failure::Misuse(format!("there is no directory {:?}", test.dir)));
    }
    interrupt::catch()?;
    let failed = |error: io::Error| {
        let failure = Failure::Other(format!("cannot test in {:?}: {error}", test.dir));
        interrupt::check().err().unwrap_or(failure)
    };
    let probe = Probe::create(&test.dir, test.file_size).map_err(failed)?;
    let is_chosen = |method: &Method| {
        test.method.is_empty() || test.method.contains(method) || *method == Method::default()
    };
    let mut sections =
        sections(&Vec::from_iter(Method::available().iter().copied().filter(is_chosen)));
    report.line("Operations a second, and the time for each. A dash is what the system refuses.");
    for (key, title, rows) in &mut sections {
        report.line(format_args!("\n{title:<22}{:>22}{:>22}", "direct", "buffered"));
        if report.is_unread() {
            return Ok(());
        }
        measure(&probe, rows, test.seconds).map_err(failed)?;
        let shown = Vec::from_iter(rows.iter().map(|row| show(row, report)));
        report.value(key, shown);
    }

    let [(.., one_write), _, _, (.., reopened), (.., unsynced)] = &sections;
    let mut warnings = Vec::from_iter(probe.caveat.map(|caveat| format!("{caveat}.")));
    warnings.extend(self::warnings(one_write, reopened, &unsynced[0]));
    warnings.iter().for_each(|warning| report.line(format_args!("\nWarning: {warning}")));
    report.value("warnings", warnings);
    report.value("caveat", probe.caveat);
    let options = recommend(one_write);
    report.line(format_args!("\nRecommended: {options}"));
    report.value("recommended", options);
    Ok(())
}

fn measure(probe: &Probe, rows: &mut [Row], time: Duration) -> io::Result<()> {
    let bar = progress_bar(2 * rows.len() as u64 * u64::from(ROUNDS), "{bar:66} {eta}");
    let mut totals = vec![[(0, Duration::ZERO); 2]; rows.len()];
    for _ in 0..ROUNDS {
        for (row, totals) in rows.iter_mut().zip(&mut totals) {
            for (column, (count, spent)) in totals.iter_mut().enumerate() {
                let turn = probe.run((row.work, row.method, column == 0), time / ROUNDS)?;
                row.rates[column] = turn.map(|turn| {
                    (*count, *spent) = (*count + turn.0, *spent + turn.1);
                    *count as f64 / spent.as_secs_f64()
                });
                bar.inc(1);
            }
        }
    }
    Ok(())
}

fn show(row: &Row, report: &mut Report) -> serde_json::Value {
    let cell = |rate: f64| format!("{rate:.0} {:>8.1} us", 1e6 / rate);
    let [direct, buffered] = row.rates.map(|rate| rate.map_or("-".into(), cell));
    let guarantee = row.method.guarantee();
    let mark = if guarantee.is_durable() { String::new() } else { format!("  {guarantee}") };
    report.line(format_args!("  {:<20}{direct:>22}{buffered:>22}{mark}", row.name));
    json!({
        "name": row.name,
        "method": row.method.name(),
        "durable": guarantee.is_durable(),
        "direct": row.rates[0],
        "buffered": row.rates[1],
    })
}

fn durable(rows: &[Row]) -> impl Iterator<Item = &Row> {
    rows.iter().filter(|row| row.method.guarantee().is_durable())
}

fn warnings(one_write: &[Row], reopened: &[Row], unsynced: &Row) -> Vec<String> {
    let buffered = |row: &Row| row.rates[1].unwrap_or(f64::NAN);
    let limit = TOO_FAST.min(buffered(unsynced) / 2.0);
    let suspects =
        durable(one_write).filter(|row| row.rates.iter().flatten().any(|&rate| rate > limit));
    let suspects = Vec::from_iter(suspects.map(|row| row.method.name()));
    let too_fast = (!suspects.is_empty()).then(|| {
        format!(
            "too fast to be true: {}. Unless this disk has a protected cache, it or the file system \
             ignores flushes, and a power cut will lose data.",
            suspects.join(", ")
        )
    });
    let is_ignored = buffered(&reopened[1]) > 4.0 * buffered(&reopened[0]);
    let ignored = "a sync through another descriptor is far faster, and may do nothing. The log \
                   relies on it when it opens, and with the open_ methods.";
    too_fast.into_iter().chain(is_ignored.then(|| ignored.to_owned())).collect()
}

/// A line of Rust. The defaults win unless a durable choice is clearly faster.
fn recommend(one_write: &[Row]) -> String {
    let scores = durable(one_write).flat_map(|row| {
        // Where direct I/O is refused, the default falls back by itself.
        let rates = [(row.rates[0].or(row.rates[1]), true), (row.rates[1], false)];
        rates.into_iter().filter_map(|(rate, is_auto)| {
            let changes = i32::from(row.method != Method::default()) + i32::from(!is_auto);
            Some((rate? / WORTH_CHANGING.powi(changes), row.method, is_auto))
        })
    });
    let mut options = "Options::new()".to_owned();
    if let Some((_, method, is_auto)) = scores.max_by(|left, right| left.0.total_cmp(&right.0)) {
        if method != Method::default() {
            options += &format!(".sync_method(Method::{method:?})");
        }
        if !is_auto {
            options += ".direct_io(DirectIo::Never)";
        }
    }
    options
}

#[cfg(all(test, target_os = "linux"))] // These are Linux's methods.
mod tests {
    use super::*;

    fn row(method: Method, direct: f64, buffered: f64) -> Row {
        let rates = [direct, buffered].map(|rate| Some(rate).filter(|&rate| rate > 0.0));
        Row { name: String::new(), work: ONE_WRITE, method, rates }
    }

    #[test]
    fn only_a_durable_choice_that_is_clearly_faster_is_recommended() {
        let beside_default = |other| recommend(&[row(Method::Fdatasync, 100.0, 90.0), other]);
        assert_eq!(beside_default(row(Method::SyncFileRange, 900.0, 900.0)), "Options::new()");
        assert_eq!(beside_default(row(Method::OpenSync, 110.0, 130.0)), "Options::new()");
        assert_eq!(
            beside_default(row(Method::OpenSync, 100.0, 200.0)),
            "Options::new().sync_method(Method::OpenSync).direct_io(DirectIo::Never)"
        );
        assert_eq!(recommend(&[row(Method::Fdatasync, 0.0, 90.0)]), "Options::new()");
    }

    #[test]
    fn only_rates_that_are_too_good_bring_a_warning() {
        let count = |synced, reopened, unsynced| {
            let reopened = [100.0, reopened].map(|rate| row(Method::Fsync, 0.0, rate));
            let rows = [row(Method::Fsync, 0.0, synced), row(Method::None, 9e9, 9e9)];
            warnings(&rows, &reopened, &row(Method::None, 0.0, unsynced)).len()
        };
        assert_eq!(count(9e3, 120.0, 1e6), 0);
        assert_eq!(
            [count(9e4, 120.0, 1e6), count(9e3, 120.0, 1e4), count(9e3, 900.0, 1e6)],
            [1; 3]
        );
    }
}
