//! The public reader: a gap-free run of durable records, or an error.

use std::fmt;
use std::time::Duration;

use super::bookmark::{Bookmark, Trail};
use super::origin::Origin;
use super::outside;
use super::scanner::{Scanner, Stop};
use crate::error::{Error, ErrorKind, Result};
use crate::format::history::History;
use crate::format::record::{Header, Tag};
use crate::lsn::Lsn;

/// One record, borrowed from its [`Reader`].
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    data: &'a [u8],
    lsn: Lsn,
    end: Lsn,
    ends_batch: bool,
    history: History,
    trail: Trail,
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

    /// A value to store, from which [`Wal::resume`](crate::Wal::resume) reads on after this record.
    #[inline]
    pub fn bookmark(&self) -> Bookmark {
        Bookmark::new(self.history, self.trail, self.end)
    }
}

/// Reads durable records in order.
///
/// A reader holds nothing back and never slows the writer. It takes up to 4 MiB for reading ahead,
/// or the size of the current record if that is more.
pub struct Reader {
    scanner: Scanner,
    limit: Lsn,
    origin: Origin,
    /// Whether the limit keeps up with an open log by itself. If not, only a wait moves it.
    follows: bool,
    /// What is known to lie at the limit.
    damage: Option<Error>,
    history: History,
    trail: Trail,
}

impl Reader {
    /// One that reads up to `limit`.
    pub(crate) fn new(scanner: Scanner, limit: Lsn, origin: Origin, history: History) -> Reader {
        let trail = Trail::empty(scanner.position(), scanner.epoch().number);
        Reader { scanner, limit, origin, follows: false, damage: None, history, trail }
    }

    pub(crate) fn following(mut self) -> Reader {
        if let Origin::Open { progress, .. } = &self.origin {
            self.scanner.use_ring(&progress.ring);
        }
        Reader { follows: true, ..self }
    }

    pub(crate) fn ending_in(self, damage: Option<Error>) -> Reader {
        Reader { damage, ..self }
    }

    /// Moves from the start of what `bookmark` vouches for to its end, checking that.
    pub(crate) fn retrace(&mut self, bookmark: &Bookmark) -> Result<()> {
        self.trail = bookmark.retrace(&mut self.scanner)?;
        Ok(())
    }

    /// The next record, or `None` once the reader has caught up.
    ///
    /// After an error the reader is where it was, so trying again never skips a record.
    ///
    /// # Errors
    /// - [`Damaged`](ErrorKind::Damaged), with the file, offset and LSN.
    /// - [`Trimmed`](ErrorKind::Trimmed) if checkpoints have released the segment that it is in.
    /// - [`Closed`](ErrorKind::Closed) once the log is.
    /// - [`Unsupported`](ErrorKind::Unsupported) at a record of a later format.
    /// - [`Io`](ErrorKind::Io), also if there is no memory for the record.
    #[inline]
    pub fn next_record(&mut self) -> Result<Option<Record<'_>>> {
        let header = loop {
            match self.step()? {
                None => return Ok(None),
                Some(header) if header.tag == Tag::PADDING => {}
                Some(header) => break header,
            }
        };
        self.trail.add(&header);
        Ok(Some(Record {
            data: self.scanner.payload(&header),
            lsn: header.lsn,
            end: header.end(),
            ends_batch: header.tag.ends_batch(),
            history: self.history,
            trail: self.trail,
        }))
    }

    /// Where reading goes on. A new reader from here continues this one.
    pub fn position(&self) -> Lsn {
        self.scanner.position()
    }

    /// Blocks until there is more to read, and tells whether that was within `timeout`.
    ///
    /// What came may be only padding, so [`next_record`](Self::next_record) can still give `None`.
    /// A reader from `replay` reads on past its original end after this. While commits come in quick
    /// succession, it returns for several at once, up to 2 ms late.
    ///
    /// # Errors
    /// - [`Closed`](ErrorKind::Closed) or [`Poisoned`](ErrorKind::Poisoned) if nothing more can come.
    /// - From [`inspect`](crate::inspect): those of `next_record`, and
    ///   [`Unsupported`](ErrorKind::Unsupported) at the end of an archive.
    pub fn wait(&mut self, timeout: Duration) -> Result<bool> {
        self.check_process()?;
        if self.position() >= self.limit {
            self.damage.clone().map_or(Ok(()), Err)?;
            self.limit = match &self.origin {
                Origin::Open { progress, followers, .. } => {
                    self.scanner.use_ring(&progress.ring);
                    followers.wait(self.position().plus(1), timeout)?;
                    progress.durable()
                }
                Origin::Outside { .. } => {
                    outside::wait_for_more(&self.scanner, &self.origin, timeout)?
                        .unwrap_or(self.limit)
                }
                Origin::Archive => return Err(cannot_follow("an archive")),
            };
        }
        Ok(self.position() < self.limit)
    }

    /// Like [`wait`](Self::wait) with no timeout, on any runtime. Cancelling it loses nothing.
    ///
    /// Reading the records afterwards blocks for the disk only if they have left the ring.
    ///
    /// # Errors
    /// Those of `wait`, and [`Unsupported`](ErrorKind::Unsupported) for a reader from
    /// [`inspect`](crate::inspect) that has caught up.
    pub async fn wait_async(&mut self) -> Result<()> {
        self.check_process()?;
        if self.position() < self.limit {
            return Ok(());
        }
        let Origin::Open { progress, .. } = &self.origin else {
            return Err(cannot_follow("an inspected log without blocking"));
        };
        self.scanner.use_ring(&progress.ring);
        let (mut place, target) = (None, self.position().plus(1));
        std::future::poll_fn(|cx| progress.poll(&mut place, target, cx.waker())).await?;
        self.limit = progress.durable();
        Ok(())
    }

    /// Moves past the next record, padding too, and holds its payload.
    #[inline(always)]
    fn step(&mut self) -> Result<Option<Header>> {
        // From outside, asking costs a read of the control file, so it waits for a failure.
        if let Origin::Open { .. } = self.origin {
            self.origin.check_kept(self.position())?;
        }
        if self.position() >= self.limit {
            if let (Origin::Open { progress, .. }, true) = (&self.origin, self.follows) {
                self.limit = progress.durable();
            }
            if self.position() >= self.limit {
                return self.damage.clone().map_or(Ok(None), Err);
            }
        }
        match self.parse() {
            Ok(header) => Ok(Some(header)),
            Err(stop) => Err(self.explain(stop)),
        }
    }

    #[inline(always)]
    fn parse(&mut self) -> Result<Header, Stop> {
        let header = self.scanner.peek(self.limit)?;
        if header.tag == Tag::PADDING {
            self.scanner.check(&header, self.limit)?;
        } else {
            self.scanner.load(&header, self.limit)?;
        }
        Ok(header)
    }

    fn check_process(&self) -> Result<()> {
        match &self.origin {
            Origin::Open { progress, .. } => progress.host.process.check(),
            _ => Ok(()),
        }
    }

    #[cold]
    fn explain(&mut self, stop: Stop) -> Error {
        self.scanner.forget();
        self.origin.explain(self.position(), self.scanner.damage(stop))
    }
}

fn cannot_follow(what: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("cannot follow {what}; inspect it again later"))
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("position", &self.position()).finish_non_exhaustive()
    }
}
