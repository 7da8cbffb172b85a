//! Following a log that someone else is writing, with only its files to go by.

use std::time::Duration;

use super::origin::{Origin, current_control};
use super::scanner::Scanner;
use super::verdict::whole_until;
use crate::error::Result;
use crate::format::control::LogState;
use crate::lsn::Lsn;
use crate::vfs::Dir;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Looks again and again, until `look` finds something or `timeout` has passed.
pub fn poll<T>(
    dir: &Dir,
    timeout: Duration,
    mut look: impl FnMut() -> Result<Option<T>>,
) -> Result<Option<T>> {
    let scheduler = dir.scheduler();
    let deadline = scheduler.now().saturating_add(timeout);
    loop {
        let found = look()?;
        if found.is_some() || scheduler.now() >= deadline {
            return Ok(found);
        }
        scheduler.sleep_until(deadline.min(scheduler.now() + POLL_INTERVAL));
    }
}

/// Waits for a whole batch to appear at the scanner, and gives its end or a later one.
pub fn wait_for_more(scanner: &Scanner, origin: &Origin, timeout: Duration) -> Result<Option<Lsn>> {
    let (source, epoch, from) = (scanner.source(), scanner.epoch(), scanner.position());
    poll(&source.files.dir, timeout, || {
        let control = current_control(&source.files, epoch, from)?;
        let mut end = control.mark;
        if end <= from && control.state == LogState::Open {
            end = whole_until(source, epoch, from..control.prepared_end())
                .map_err(|error| origin.explain(from, error))?;
        }
        Ok(Some(end).filter(|&end| end > from))
    })
}
