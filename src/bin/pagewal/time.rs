//! Times as they are typed and printed: RFC 3339.

use std::io::{self, Write};
use std::time::SystemTime;

use jiff::{Timestamp, civil};
use pagewal::Lsn;
use pagewal::inspect::Inspection;

use crate::failure::Outcome;

pub fn parse(text: &str) -> Result<SystemTime, String> {
    const EXAMPLES: &str = "2026-03-01T12:00:00Z or '2026-03-01 13:00:00+01:00'";
    match text.trim().parse::<Timestamp>() {
        Ok(time) => SystemTime::try_from(time).map_err(|error| error.to_string()),
        Err(_) if text.trim().parse::<civil::DateTime>().is_ok() => {
            Err(format!("a time without a zone is ambiguous; write it as {EXAMPLES}"))
        }
        Err(error) => Err(format!("{error}; write a time as {EXAMPLES}")),
    }
}

pub fn show(time: SystemTime) -> String {
    Timestamp::try_from(time).expect("from a stamp or from `parse`").to_string()
}

/// Where `log` was at `time`, with a warning if that is doubtful.
pub fn position(log: &Inspection, time: SystemTime) -> Outcome<Lsn> {
    let position = log.lsn_at(time)?;
    if position.is_doubtful {
        let _ = writeln!(io::stderr(), "pagewal: {DOUBT}");
    }
    Ok(position.lsn)
}

pub const DOUBT: &str = "the clock was set back while the log was written, so the position for \
                         that time may be much too early";
