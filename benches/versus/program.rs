//! The same rows on two builds of the log. The earlier one runs twice, to show the noise.

#[allow(dead_code, reason = "shared with `cargo bench`")]
#[path = "../log/harness.rs"]
mod harness;

#[path = "."]
mod earlier {
    #[cfg(not(feature = "alone"))]
    use before as log;
    #[cfg(feature = "alone")]
    use pagewal as log;
    pub mod rows;
}

#[path = "."]
mod today {
    use pagewal as log;
    #[allow(clippy::duplicate_mod, reason = "it is compiled against each build")]
    pub mod rows;
}

use harness::{Outcome, contender, is_selected};

/// The median of one side's rate over the first's, and its 95% confidence interval.
fn ratio(outcome: &Outcome, side: usize) -> String {
    let pairs = outcome.0[side].1.iter().zip(&outcome.0[0].1);
    let mut ratios = Vec::from_iter(pairs.map(|(own, base)| own.per_second / base.per_second));
    ratios.sort_by(f64::total_cmp);
    let middle = ratios.len() / 2;
    let reach = ((ratios.len() as f64).sqrt().ceil() as usize).min(middle);
    format!("{:.3} ({:.3}-{:.3})", ratios[middle], ratios[middle - reach], ratios[middle + reach])
}

fn main() {
    #[cfg(feature = "metrics")]
    metrics_exporter_prometheus::PrometheusBuilder::new().install_recorder().expect("a recorder");
    let rounds = std::env::var("PAGEWAL_ROUNDS").map_or(41, |text| text.parse().expect("a count"));
    println!("{:<46}{:>12}{:>22}{:>22}", "", "earlier, /s", "itself again", "today");
    for (&(title, earlier), &(_, today)) in earlier::rows::ALL.iter().zip(today::rows::ALL) {
        if is_selected(title) {
            let sides = [earlier, earlier, today].map(|turn| contender("", turn));
            let outcome = Outcome::of(rounds | 1, sides.into());
            let rate = outcome.median(0, |turn| turn.per_second);
            println!("{title:<46}{rate:>12.0}{:>22}{:>22}", ratio(&outcome, 1), ratio(&outcome, 2));
        }
    }
}
