//! Reading a log that someone else may be writing, with only its files to go by.

use std::sync::Arc;
use std::time::Duration;

use super::scanner::Scanner;
use super::verdict::whole_until;
use crate::error::{Error, ErrorKind, Result};
use crate::format::control::{Control, LogState};
use crate::format::record::Epoch;
use crate::lsn::Lsn;
use crate::runtime::Event;
use crate::store::{self, Segments};

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The control file as it is now, provided that it still vouches for `lsn` as of `epoch`.
pub fn current_control(segments: &Segments, epoch: Epoch, lsn: Lsn) -> Result<Control> {
    let control = store::read_control(&segments.dir)?;
    if control.epoch != epoch || control.layout != segments.layout {
        let message = "the log has been reopened or cut since it was inspected; inspect it again";
        return Err(Error::new(ErrorKind::Closed, message).in_file(&segments.dir.path));
    }
    if control.layout.segment_of(lsn) < control.oldest() {
        return Err(Error::trimmed(lsn, Some(control.first())));
    }
    Ok(control)
}

/// Waits for a whole batch to appear at the scanner, and gives its end or a later one.
pub fn wait_for_more(scanner: &Scanner, timeout: Duration) -> Result<Option<Lsn>> {
    let (segments, epoch, from) = (scanner.segments(), scanner.epoch(), scanner.position());
    let scheduler = segments.dir.scheduler();
    let deadline = scheduler.now().saturating_add(timeout);
    loop {
        let control = current_control(segments, epoch, from)?;
        let mut end = control.mark;
        if end <= from && control.state == LogState::Open {
            end = whole_until(segments, epoch, from..control.prepared_end())
                .map_err(|error| current_control(segments, epoch, from).err().unwrap_or(error))?;
        }
        if end > from || scheduler.now() >= deadline {
            return Ok(Some(end).filter(|&end| end > from));
        }
        let nothing = Event::default();
        scheduler.wait(
            &nothing,
            nothing.ticket(),
            Some(deadline.min(scheduler.now() + POLL_INTERVAL)),
        );
    }
}

/// A scanner at `lsn`, once that is known to be a boundary of a log that ends at `end`.
pub fn scanner_within(
    segments: &Arc<Segments>,
    control: &Control,
    end: Lsn,
    lsn: Lsn,
    whole_batches: bool,
) -> Result<Scanner> {
    if lsn < control.first() {
        return Err(Error::trimmed(lsn, Some(control.first())));
    }
    if lsn > end {
        return Err(Error::past_end("go", lsn, end));
    }
    let mut scanner = Scanner::new(segments.clone(), control.epoch, lsn);
    if lsn < end && !control.names(lsn) {
        scanner.expect_boundary(end, whole_batches)?;
    }
    Ok(scanner)
}
