//! The one walk over a run of records, and counting them with it. Both take constant memory.

use std::ops::Range;
use std::sync::Arc;

use super::scanner::{OVERRUN, Scanner, Stop};
use crate::codec::Decoder;
use crate::error::{Error, ErrorKind, Result};
use crate::format::Flaw;
use crate::format::record::{Epoch, Header};
use crate::lsn::Lsn;
use crate::store::Source;

const PROGRESS_STEP: u64 = 1 << 20;

/// Goes from a batch boundary to the first one at or past `until`, reading no further than `limit`.
/// `visit` sees each record that passes every check, and the bytes of data in it.
///
/// Gives the flaw if bad bytes stop it sooner. The scanner is then at those.
#[inline]
pub fn walk(
    scanner: &mut Scanner,
    (until, limit): (Lsn, Lsn),
    mut visit: impl FnMut(&Header, u64),
) -> Result<Option<Flaw>> {
    let mut in_batch = false;
    while in_batch || scanner.position() < until {
        let (header, data_bytes) = match scanner.skip(limit) {
            Ok(skipped) => skipped,
            Err(Stop::Flaw(flaw @ (Flaw::Invalid(_) | Flaw::Broken(_)))) => return Ok(Some(flaw)),
            Err(stop) => return Err(scanner.damage(stop)),
        };
        if header.tag.starts_batch() == in_batch {
            scanner.seek(header.lsn);
            return Ok(Some(Flaw::Invalid("a record does not fit its batch")));
        }
        in_batch = !header.tag.ends_batch();
        visit(&header, data_bytes);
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

/// Counts a range that ought to be whole, by its checksums alone. Damage is part of the result; any
/// other failure is an error.
pub fn tally(source: &Arc<Source>, epoch: Epoch, range: Range<Lsn>) -> Result<Tally> {
    tally_with(Scanner::new(source.clone(), epoch, range.start), range.end, &mut |_| {})
}

/// The same, but it also decodes the frames that `decoder` can.
pub fn tally_decoding(
    (source, decoder): (&Arc<Source>, &Decoder),
    epoch: Epoch,
    range: Range<Lsn>,
    progress: &mut dyn FnMut(Lsn),
) -> Result<Tally> {
    tally_with(
        Scanner::new(source.clone(), epoch, range.start).decoding(decoder),
        range.end,
        progress,
    )
}

fn tally_with(mut scanner: Scanner, limit: Lsn, progress: &mut dyn FnMut(Lsn)) -> Result<Tally> {
    let (mut whole, mut records, mut data_bytes) = ((scanner.position(), 0, 0), 0, 0);
    let walked = walk(&mut scanner, (limit, limit), |header, bytes| {
        records += header.tag.records();
        data_bytes += bytes;
        if header.tag.ends_batch() {
            whole = (header.end(), records, data_bytes);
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
    let (end, records, data_bytes) = whole;
    Ok(Tally { end, records, data_bytes, damage, overran })
}
