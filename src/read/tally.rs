//! Checks a run of records that ought to be whole, and counts them, in constant memory.

use std::ops::Range;
use std::sync::Arc;

use super::scanner::{OVERRUN, Scanner, Stop};
use crate::error::{Error, ErrorKind, Result};
use crate::format::record::{Epoch, Tag};
use crate::lsn::Lsn;
use crate::store::Segments;

const PROGRESS_STEP: u64 = 1 << 20;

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

/// Damage is part of the result; any other failure is an error.
pub fn tally(
    segments: &Arc<Segments>,
    epoch: Epoch,
    range: Range<Lsn>,
    progress: &mut dyn FnMut(Lsn),
) -> Result<Tally> {
    let mut scanner = Scanner::new(segments.clone(), epoch, range.start);
    let mut tally =
        Tally { end: range.start, records: 0, data_bytes: 0, damage: None, overran: false };
    while tally.end < range.end {
        let header = match scanner.skip(range.end) {
            Ok(header) => header,
            Err(stop) => {
                tally.overran = matches!(stop, Stop::Flaw(OVERRUN));
                let error = scanner.damage(stop);
                if error.kind() != ErrorKind::Damaged {
                    return Err(error);
                }
                return Ok(Tally { damage: Some(error), ..tally });
            }
        };
        if header.tag != Tag::PADDING {
            tally.records += 1;
            tally.data_bytes += u64::from(header.len);
        }
        if header.tag.ends_batch() {
            tally.end = header.end();
        }
        if header.lsn < header.end().align_down(PROGRESS_STEP) {
            progress(header.end());
        }
    }
    Ok(tally)
}
