//! Finding a time in a log. Stamps never fall, and a search finds one from any position.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::SystemTime;

use super::scanner::Scanner;
use crate::error::{Error, ErrorKind, Result};
use crate::format::features::Required;
use crate::format::record::{Epoch, HEADER_BYTES, HeaderFormat, TIME_STAMP_SIZE};
use crate::format::time::{TimeStamp, nanoseconds};
use crate::lsn::Lsn;
use crate::store::Source;

/// Where a log was at some time. See [`Wal::lsn_at`](crate::Wal::lsn_at).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TimePosition {
    /// A batch boundary.
    pub lsn: Lsn,
    /// The time of the stamp that ends there, by which all below had been appended.
    ///
    /// `None` if the log keeps no stamp that early. `lsn` is then its first, and what has been trimmed
    /// may be from after the time that was asked for.
    pub time: Option<SystemTime>,
    /// The clock had been set back around there, or was still behind at the log's last stamp. So
    /// `lsn` may be much too early.
    pub is_doubtful: bool,
}

/// The stamps in the part of a log that can be read.
pub struct Times<'a> {
    pub source: &'a Arc<Source>,
    pub epoch: Epoch,
    pub kept: Range<Lsn>,
}

/// A stamp and its end.
type Found = (TimeStamp, Lsn);

impl Times<'_> {
    pub fn position_at(&self, time: SystemTime) -> Result<TimePosition> {
        if !self.epoch.required.contains(Required::TIMES) {
            let message = "the log has no time stamps; open it with `record_times` to get some";
            return Err(
                Error::new(ErrorKind::NotFound, message).in_file(&self.source.files.dir.path)
            );
        }
        let [before, after] = self.around(nanoseconds(time), self.kept.clone())?;
        // A stamp that was too late is not marked itself. Those that it held up are, and have its time.
        let held_up = after.map(|(stamp, end)| self.around(Some(stamp.time), end..self.kept.end));
        let held_up = held_up.transpose()?.and_then(|[last, _]| last);
        let witnesses = [before, after, held_up, self.last()?];
        Ok(TimePosition {
            lsn: before.map_or(self.kept.start, |(_, end)| end),
            time: before.map(|(stamp, _)| stamp.system_time()),
            is_doubtful: witnesses.iter().flatten().any(|(stamp, _)| stamp.is_held),
        })
    }

    /// The times of the first stamp and the last.
    pub fn span(&self) -> Result<Option<RangeInclusive<SystemTime>>> {
        let Some((last, _)) = self.last()? else { return Ok(None) };
        let (first, _) = self.first_in(self.kept.clone())?.unwrap_or((last, Lsn::ZERO));
        Ok(Some(first.system_time()..=last.system_time()))
    }

    /// It looks ever further back, since the last stamp is usually at the very end.
    pub fn last(&self) -> Result<Option<Found>> {
        let (mut end, mut width) = (self.kept.end, self.source.files.block);
        while end > self.kept.start && self.epoch.required.contains(Required::TIMES) {
            let start = end.minus(width).max(self.kept.start);
            if let [Some(last), _] = self.around(Some(u64::MAX), start..end)? {
                return Ok(Some(last));
            }
            (end, width) = (start, width * 2);
        }
        Ok(None)
    }

    /// Of the stamps that start in `range`, the last that is not later than `time`, and the next.
    fn around(&self, time: Option<u64>, mut range: Range<Lsn>) -> Result<[Option<Found>; 2]> {
        let (mut before, mut after) = (None, None);
        while !range.is_empty() {
            let middle = range.start.plus(range.end.since(range.start) / 2);
            match self.first_in(middle..range.end)? {
                Some((stamp, end)) if Some(stamp.time) <= time => {
                    (before, range.start) = (Some((stamp, end)), end);
                }
                later => (after, range.end) = (later.or(after), middle),
            }
        }
        Ok([before, after])
    }

    fn first_in(&self, range: Range<Lsn>) -> Result<Option<Found>> {
        let limit = range.end.plus(HEADER_BYTES + TIME_STAMP_SIZE as u64 - 1).min(self.kept.end);
        let mut scanner = Scanner::new(self.source.clone(), self.epoch, range.start);
        let Some(header) = scanner.search_for((&HeaderFormat::time_stamp_needle(), 0), limit)?
        else {
            return Ok(None);
        };
        scanner.load(&header, limit).map_err(|stop| scanner.damage(stop))?;
        let payload = scanner.payload(&header).try_into().expect("its length is in the needle");
        Ok(Some((TimeStamp::decode(payload), header.end())))
    }
}
