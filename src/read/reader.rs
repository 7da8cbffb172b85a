//! The public reader: a gap-free run of durable records, or an error.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::bookmark::{Bookmark, Trail};
use super::outside;
use super::scanner::{Scanner, Stop};
use crate::error::{Error, ErrorKind, Result};
use crate::format::history::History;
use crate::format::record::{Header, Tag};
use crate::lsn::Lsn;
use crate::runtime::{Place, Watch};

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
    history: History,
    trail: Trail,
}

enum Origin {
    /// A log of this process. Unless the reader `follows`, only a wait moves its limit.
    Open { watch: Arc<Watch>, follows: bool },
    /// Files alone. `damage` is what is known to lie at the limit.
    Outside { damage: Option<Error>, is_archive: bool },
}

impl Reader {
    fn new((scanner, history): (Scanner, History), limit: Lsn, origin: Origin) -> Reader {
        let trail = Trail::empty(scanner.position(), scanner.epoch().number);
        Reader { scanner, limit, origin, history, trail }
    }

    pub(crate) fn of_open_log(
        from: (Scanner, History),
        watch: Arc<Watch>,
        follows: bool,
    ) -> Reader {
        Reader::new(from, watch.end.get(), Origin::Open { watch, follows })
    }

    pub(crate) fn from_outside(
        from: (Scanner, History),
        limit: Lsn,
        damage: Option<Error>,
        is_archive: bool,
    ) -> Reader {
        Reader::new(from, limit, Origin::Outside { damage, is_archive })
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
            match self.step(true)? {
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
    /// A reader from `replay` reads on past its original end after this.
    ///
    /// # Errors
    /// - [`Closed`](ErrorKind::Closed) or [`Poisoned`](ErrorKind::Poisoned) if nothing more can come.
    /// - From [`inspect`](crate::inspect): those of `next_record`, and
    ///   [`Unsupported`](ErrorKind::Unsupported) at the end of an archive.
    pub fn wait(&mut self, timeout: Duration) -> Result<bool> {
        self.check_process()?;
        if self.position() >= self.limit {
            match &self.origin {
                Origin::Open { watch, .. } => {
                    watch.wait_near(self.position().plus(1), timeout)?;
                    self.limit = watch.end.get();
                }
                Origin::Outside { damage: Some(damage), .. } => return Err(damage.clone()),
                Origin::Outside { is_archive: true, .. } => {
                    return Err(cannot_follow("an archive"));
                }
                Origin::Outside { .. } => {
                    self.limit =
                        outside::wait_for_more(&self.scanner, timeout)?.unwrap_or(self.limit);
                }
            }
        }
        Ok(self.position() < self.limit)
    }

    /// Like [`wait`](Self::wait) with no timeout, on any runtime. Cancelling it loses nothing.
    ///
    /// Reading the records afterwards does block, for as long as the disk takes.
    ///
    /// # Errors
    /// Those of `wait`, and [`Unsupported`](ErrorKind::Unsupported) for a reader from
    /// [`inspect`](crate::inspect) that has caught up.
    pub async fn wait_async(&mut self) -> Result<()> {
        struct Waiting<'a>(&'a Watch, Place);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.wakers.leave(&mut self.1);
            }
        }
        self.check_process()?;
        if self.position() < self.limit {
            return Ok(());
        }
        let Origin::Open { watch, .. } = &self.origin else {
            return Err(cannot_follow("an inspected log without blocking"));
        };
        let (mut waiting, target) = (Waiting(watch, Place::default()), self.position().plus(1));
        std::future::poll_fn(|cx| watch.poll(&mut waiting.1, target, cx.waker())).await?;
        self.limit = watch.end.get();
        Ok(())
    }

    /// Moves past the next record, padding too, and holds its payload if asked to `load` it.
    #[inline(always)]
    pub(crate) fn step(&mut self, load: bool) -> Result<Option<Header>> {
        self.check_state()?;
        if self.position() >= self.limit {
            match &self.origin {
                Origin::Open { watch, follows: true } => self.limit = watch.end.get(),
                Origin::Outside { damage: Some(damage), .. } => return Err(damage.clone()),
                _ => {}
            }
            if self.position() >= self.limit {
                return Ok(None);
            }
        }
        match self.parse(load) {
            Ok(header) => Ok(Some(header)),
            Err(stop) => Err(self.explain(stop)),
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

    fn check_process(&self) -> Result<()> {
        match &self.origin {
            Origin::Open { watch, .. } => watch.process.check(),
            Origin::Outside { .. } => Ok(()),
        }
    }

    #[inline]
    fn check_state(&self) -> Result<()> {
        if let Origin::Open { watch, .. } = &self.origin {
            watch.check_open()?;
        }
        let retained = self.scanner.segments().retained.get();
        if self.position() < retained { Err(Error::trimmed(self.position(), None)) } else { Ok(()) }
    }

    /// Bad bytes are damage only if the log has not moved on since they were asked for.
    #[cold]
    fn explain(&mut self, stop: Stop) -> Error {
        self.scanner.forget();
        let scanner = &self.scanner;
        let moved_on = match self.origin {
            Origin::Outside { is_archive: false, .. } => {
                outside::current_control(scanner.segments(), scanner.epoch(), scanner.position())
                    .err()
            }
            _ => self.check_state().err(),
        };
        moved_on.unwrap_or_else(|| scanner.damage(stop))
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
