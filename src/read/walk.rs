//! The one walk over a run of records, and counting them with it. Both take constant memory.

use std::ops::Range;
use std::sync::Arc;

use super::scanner::{OVERRUN, Scanner, Stop};
use crate::codec::records_in;
use crate::error::{Error, ErrorKind, Result};
use crate::format::Flaw;
use crate::format::record::{Epoch, Header};
use crate::lsn::Lsn;
use crate::store::Source;

const PROGRESS_STEP: u64 = 1 << 20;

/// Goes from a batch boundary to the first one at or past `until`, reading no further than `limit`.
/// `visit` sees each record that passes every check.
///
/// Gives the flaw if bad bytes stop it sooner. The scanner is then at those.
#[inline]
pub fn walk(
    scanner: &mut Scanner,
    (until, limit): (Lsn, Lsn),
    mut visit: impl FnMut(&Header),
) -> Result<Option<Flaw>> {
    let mut in_batch = false;
    while in_batch || scanner.position() < until {
        let header = match scanner.skip(limit) {
            Ok(header) => header,
            Err(Stop::Flaw(flaw @ Flaw::Invalid(_))) => return Ok(Some(flaw)),
            Err(stop) => return Err(scanner.damage(stop)),
        };
        if header.tag.starts_batch() == in_batch {
            scanner.seek(header.lsn);
            return Ok(Some(Flaw::Invalid("a record does not fit its batch")));
        }
        in_batch = !header.tag.ends_batch();
        visit(&header);
    }
    Ok(None)
}

pub struct Tally {
    /// The last batch end up to which all is whole.
    pub end: Lsn,
    pub records: u64,
    pub data_bytes: u64,
    /// Why `end` is short of the end of the range.
    pub damage: Option<Error>,
    /// Whether that is only because the range ends inside a batch.
    pub overran: bool,
}

/// Counts a range that ought to be whole. Damage is part of the result; any other failure is an
/// error.
pub fn tally(
    source: &Arc<Source>,
    epoch: Epoch,
    range: Range<Lsn>,
    progress: &mut dyn FnMut(Lsn),
) -> Result<Tally> {
    let mut scanner = Scanner::new(source.clone(), epoch, range.start);
    let (mut end, mut records, mut data_bytes) = (range.start, 0, 0);
    let walked = walk(&mut scanner, (range.end, range.end), |header| {
        if records_in(header) > 0 {
            records += records_in(header);
            data_bytes += u64::from(header.len);
        }
        if header.tag.ends_batch() {
            end = header.end();
        }
        if header.lsn < header.end().align_down(PROGRESS_STEP) {
            progress(header.end());
        }
    });
    let overran = matches!(walked, Ok(Some(OVERRUN)));
    let damage = match walked {
        Ok(flaw) => flaw.map(|flaw| scanner.damage(flaw.into())),
        Err(error) if error.kind() == ErrorKind::Damaged => Some(error),
        Err(error) => return Err(error),
    };
    Ok(Tally { end, records, data_bytes, damage, overran })
}
