//! The public reader: a gap-free run of durable records, or an error.

use std::fmt;
use std::sync::Arc;

use super::scanner::{Scanner, Stop};
use crate::error::{Error, Result};
use crate::format::record::{Header, Tag};
use crate::lsn::Lsn;
use crate::wait::Watch;

/// One record, borrowed from its [`Reader`].
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    data: &'a [u8],
    lsn: Lsn,
    end: Lsn,
    ends_batch: bool,
}

impl<'a> Record<'a> {
    /// The bytes that were appended.
    #[inline]
    pub fn data(&self) -> &'a [u8] {
        self.data
    }

    /// Where the record starts.
    #[inline]
    pub fn lsn(&self) -> Lsn {
        self.lsn
    }

    /// Where the record ends. Reading from here gives the next one.
    #[inline]
    pub fn end(&self) -> Lsn {
        self.end
    }

    /// Whether this is the last record of its batch. A record appended alone is.
    #[inline]
    pub fn ends_batch(&self) -> bool {
        self.ends_batch
    }
}

/// Reads durable records in order.
///
/// A reader holds nothing back and never slows the writer. It takes up to 4 MiB for reading ahead,
/// or the size of the current record if that is more.
pub struct Reader {
    scanner: Scanner,
    limit: Lsn,
    follows: bool,
    watch: Arc<Watch>,
}

impl Reader {
    /// A reader that stops at the durable end as of now or, if it `follows`, keeps up with it.
    pub(crate) fn new(scanner: Scanner, watch: Arc<Watch>, follows: bool) -> Reader {
        Reader { scanner, limit: watch.end.get(), follows, watch }
    }

    /// The next record, or `None` once the reader has caught up.
    ///
    /// After an error the reader is where it was, so trying again never skips a record.
    ///
    /// # Errors
    /// - [`Damaged`](crate::ErrorKind::Damaged), with the file, offset and LSN.
    /// - [`Trimmed`](crate::ErrorKind::Trimmed) if checkpoints have released the segment that it is in.
    /// - [`Closed`](crate::ErrorKind::Closed) once the log is.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) at a record of a later format.
    /// - [`Io`](crate::ErrorKind::Io), also if there is no memory for the record.
    #[inline]
    pub fn next_record(&mut self) -> Result<Option<Record<'_>>> {
        let Some(header) = self.advance(true)? else { return Ok(None) };
        Ok(Some(Record {
            data: self.scanner.payload(&header),
            lsn: header.lsn,
            end: header.end(),
            ends_batch: header.tag.ends_batch(),
        }))
    }

    /// Where reading goes on. A new reader from here continues this one.
    pub fn position(&self) -> Lsn {
        self.scanner.position()
    }

    /// Moves past the next data record, and holds its payload if asked to `load` it.
    #[inline(always)]
    pub(crate) fn advance(&mut self, load: bool) -> Result<Option<Header>> {
        loop {
            self.check_state()?;
            if self.position() >= self.limit {
                if self.follows {
                    self.limit = self.watch.end.get();
                }
                if self.position() >= self.limit {
                    return Ok(None);
                }
            }
            let header = match self.parse(load) {
                Ok(header) => header,
                Err(stop) => return Err(self.explain(stop)),
            };
            if header.tag != Tag::PADDING {
                return Ok(Some(header));
            }
        }
    }

    #[inline(always)]
    fn parse(&mut self, load: bool) -> Result<Header, Stop> {
        let header = self.scanner.peek(self.limit)?;
        if load && header.tag != Tag::PADDING {
            self.scanner.load(&header, self.limit)?;
        } else {
            self.scanner.check(&header, self.limit)?;
        }
        Ok(header)
    }

    #[inline]
    fn check_state(&self) -> Result<()> {
        self.watch.check_open()?;
        let retained = self.scanner.segments().retained.get();
        if self.position() < retained { Err(Error::trimmed(self.position(), None)) } else { Ok(()) }
    }

    /// Bad bytes are damage only if the log has not moved on since they were asked for.
    #[cold]
    fn explain(&mut self, stop: Stop) -> Error {
        self.scanner.forget();
        self.check_state().err().unwrap_or_else(|| self.scanner.damage(stop))
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("position", &self.position()).finish_non_exhaustive()
    }
}
