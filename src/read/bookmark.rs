//! Bookmarks: positions that can prove that a log still holds what came before them.

use super::scanner::{Scanner, Stop};
use crate::error::{Error, ErrorKind, Result};
use crate::format::history::History;
use crate::format::record::{Epoch, Header};
use crate::format::{Flaw, crc};
use crate::lsn::Lsn;

/// Names one record of one log, so that a replica can [resume](crate::Wal::resume) after it.
///
/// A history and an LSN do not do that. A volume that is rolled back, or a power cut under a weak
/// sync method, gives the same LSNs to other records. So a bookmark also holds a checksum of the
/// record's header, and of those before it in its batch, which cover their content.
///
/// It cannot tell of a change further back if the log, rolled back while it was closed, then got
/// the very same batch at the very same place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bookmark {
    history: History,
    trail: Trail,
    end: Lsn,
}

/// What a reader has seen of the batch that it is in, or has just left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Trail {
    /// The first record that the reader saw of the batch.
    start: Lsn,
    /// Whether `start` is the batch's first record.
    is_whole: bool,
    epoch: u32,
    checksum: u32,
}

impl Trail {
    /// The trail of a reader at `start` that has read nothing, in a log that is in `epoch`.
    pub fn empty(start: Lsn, epoch: u32) -> Trail {
        Trail { start, is_whole: false, epoch, checksum: 0 }
    }

    #[inline(always)]
    pub fn add(&mut self, header: &Header) {
        if header.tag.starts_batch() {
            (self.start, self.is_whole, self.checksum) = (header.lsn, true, 0);
        }
        // Users store this checksum in bookmarks, so the formula must never change. The
        // multiplication makes it depend on the order of the records.
        self.checksum = self.checksum.wrapping_mul(0x9e37_79b1).wrapping_add(header.checksum);
        self.epoch = header.epoch;
    }
}

/// The first byte of a stored bookmark, indexed by `is_whole`. Other values are for later formats.
const KINDS: [u8; 2] = *b"bB";

impl Bookmark {
    #[inline]
    pub(crate) fn new(history: History, trail: Trail, end: Lsn) -> Bookmark {
        Bookmark { history, trail, end }
    }

    /// A bookmark at the batch boundary `lsn` that names no record.
    pub(crate) fn starting_at(history: History, epoch: Epoch, lsn: Lsn) -> Bookmark {
        Bookmark::new(history, Trail { is_whole: true, ..Trail::empty(lsn, epoch.number) }, lsn)
    }

    /// Where reading goes on: the end of the record.
    pub fn end(&self) -> Lsn {
        self.end
    }

    /// Where to advance the replica's slot: the start of the record's batch, so that the record is
    /// still there to be checked.
    ///
    /// If the reader began within that batch, this is [`Lsn::ZERO`], which leaves a slot where it
    /// is.
    pub fn slot_lsn(&self) -> Lsn {
        if self.trail.is_whole { self.trail.start } else { Lsn::ZERO }
    }

    /// Its stored form, of 37 bytes, which every later release reads. A later one may be longer.
    pub fn to_bytes(&self) -> Vec<u8> {
        let Trail { start, is_whole, epoch, checksum } = self.trail;
        let mut bytes = vec![KINDS[usize::from(is_whole)]];
        bytes.extend(
            [self.history.into(), start.into(), self.end.into()]
                .map(u64::to_le_bytes)
                .as_flattened(),
        );
        bytes.extend([epoch, checksum].map(u32::to_le_bytes).as_flattened());
        bytes.extend(crc::of(&bytes).to_le_bytes());
        bytes
    }

    /// Reads what [`to_bytes`](Self::to_bytes) gave.
    ///
    /// # Errors
    /// [`InvalidLsn`](ErrorKind::InvalidLsn) for any other bytes.
    pub fn from_bytes(bytes: &[u8]) -> Result<Bookmark> {
        let parse = || {
            let (&kind, rest) = bytes.split_first()?;
            let (wide, narrow) = rest.split_at_checked(24)?;
            let [history, start, end] = wide
                .as_chunks()
                .0
                .try_into()
                .map(|all: [_; 3]| all.map(u64::from_le_bytes))
                .ok()?;
            let [epoch, checksum, _] = narrow
                .as_chunks()
                .0
                .try_into()
                .map(|all: [_; 3]| all.map(u32::from_le_bytes))
                .ok()?;
            let trail = Trail { start: start.into(), is_whole: kind == KINDS[1], epoch, checksum };
            let bookmark = Bookmark::new(history.into(), trail, end.into());
            let is_possible = trail.start <= bookmark.end && bookmark.end < Lsn::LIMIT;
            (is_possible && bookmark.to_bytes() == bytes).then_some(bookmark)
        };
        let message = "these bytes are not a bookmark; pass all that `Bookmark::to_bytes` gave";
        parse().ok_or_else(|| Error::new(ErrorKind::InvalidLsn, message))
    }

    /// The start of the records that the bookmark's checksum covers.
    pub(crate) fn start(&self) -> Lsn {
        self.trail.start
    }

    /// Checks the bookmark against a log that ends at `head`, as far as is possible without reading
    /// records.
    pub(crate) fn check_origin(&self, history: History, epoch: Epoch, head: Lsn) -> Result<()> {
        let cause = if self.history != history {
            format!("its history is {history}, and that of the bookmark {}", self.history)
        } else if self.end > head {
            format!("it ends at {head}, before the bookmark")
        } else if self.trail.epoch > epoch.number
            || self.trail.epoch < epoch.number && epoch.start < self.end
        {
            "it has lost what it held up to the bookmark".to_owned()
        } else {
            return Ok(());
        };
        Err(self.diverged(&cause))
    }

    /// Moves `scanner` from the bookmark's start to its end, or to the frame that holds that, and gives
    /// the trail up to there. Fails unless the records between are the ones that the bookmark was
    /// made from. The log can be read up to `limit`.
    pub(crate) fn retrace(&self, scanner: &mut Scanner, limit: Lsn) -> Result<Trail> {
        let mut trail = Trail::empty(self.trail.start, self.trail.epoch);
        if self.trail.start == self.end {
            return Ok(trail);
        }
        while scanner.position() < self.end {
            let header = match scanner.peek(limit) {
                Ok(header) => header,
                Err(Stop::Flaw(Flaw::Invalid(_))) => break,
                Err(stop) => return Err(scanner.damage(stop)),
            };
            let before = trail;
            trail.add(&header);
            if self.end.since(header.lsn) < header.tag.records() && trail == self.trail {
                return Ok(before);
            }
            scanner.seek(header.end());
        }
        if scanner.position() == self.end && trail == self.trail {
            return Ok(trail);
        }
        Err(self.diverged("it has other records there, unless it is damaged"))
    }

    pub(crate) fn diverged(&self, cause: &str) -> Error {
        let message = format!(
            "the log has diverged from the bookmark: {cause}; start the replica again from a snapshot"
        );
        Error::new(ErrorKind::Diverged, message).at(self.end)
    }
}
