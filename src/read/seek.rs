//! From any position to a batch boundary.
//!
//! It searches back for a record and walks on from there, so that damage is reported and never passed over.
//! That takes as long as the records nearby are large, however long the log is.

use std::ops::Range;
use std::sync::Arc;

use super::scanner::Scanner;
use crate::error::{Error, Result};
use crate::format::record::{Epoch, HEADER_BYTES};
use crate::lsn::Lsn;
use crate::store::Source;

/// The files hold `kept`, which lies between batch boundaries.
pub fn boundary_at_or_after(
    (source, epoch): (&Arc<Source>, Epoch),
    kept: Range<Lsn>,
    lsn: Lsn,
) -> Result<Lsn> {
    if lsn > kept.end {
        return Err(Error::past_end("seek", lsn, kept.end));
    }
    if lsn <= kept.start || lsn == kept.end {
        return Ok(lsn.max(kept.start));
    }
    let mut scanner = Scanner::new(source.clone(), epoch, lsn);
    let start = record_up_to(&mut scanner, &kept, lsn)?;
    scanner.seek(start);
    while scanner.position() < kept.end {
        let header = scanner.peek(kept.end).map_err(|stop| scanner.damage(stop))?;
        if header.lsn >= lsn && header.tag.starts_batch() {
            break;
        }
        scanner.seek(header.end());
    }
    Ok(scanner.position())
}

/// Where some record starts, at `lsn` or not far before.
fn record_up_to(scanner: &mut Scanner, kept: &Range<Lsn>, lsn: Lsn) -> Result<Lsn> {
    let (mut end, mut width) = (lsn.plus(1), scanner.source().files.block);
    while end.minus(width) > kept.start {
        let start = end.minus(width);
        scanner.seek(start);
        while let Some(header) =
            scanner.search_earlier_epochs(end.plus(HEADER_BYTES - 1).min(kept.end))?
        {
            // A second checksum, against bytes that pass for a header by chance.
            if scanner.skip(kept.end).is_ok() {
                return Ok(header.lsn);
            }
            scanner.seek(header.lsn.plus(1));
        }
        (end, width) = (start, 2 * width);
    }
    Ok(kept.start)
}
