//! Counts of what the runs exercised, so that a run that did nothing cannot pass.

use std::collections::BTreeMap;
use std::fmt;

use pagewal::sim::Fault;

#[derive(Default)]
pub struct Tally {
    counts: BTreeMap<&'static str, u64>,
    /// Every operation and I/O call, if this is set beforehand.
    pub trace: Option<Vec<String>>,
}

impl Tally {
    pub fn tracing() -> Tally {
        Tally { trace: Some(Vec::new()), ..Tally::default() }
    }

    pub fn add(&mut self, what: &'static str, count: u64) {
        *self.counts.entry(what).or_default() += count;
    }

    pub fn add_fault(&mut self, fault: Fault) {
        let what = match fault {
            Fault::PowerCut => "power cuts",
            Fault::Kill => "kills",
            Fault::Io => "I/O errors",
            Fault::NoSpace => "ENOSPC errors",
            _ => "short, interrupted and refused calls",
        };
        self.add(what, 1);
    }

    pub fn get(&self, what: &str) -> u64 {
        self.counts.get(what).copied().unwrap_or(0)
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.counts
            .iter()
            .filter(|(_, count)| **count > 0)
            .try_for_each(|(what, count)| writeln!(f, "{count:>12}  {what}"))
    }
}
