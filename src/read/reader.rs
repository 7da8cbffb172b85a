//! The public reader: a gap-free run of durable records, or an error.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use super::bookmark::{Bookmark, Trail};
use super::origin::Origin;
use super::outside;
use super::scanner::{Scanner, Stop};
use crate::error::{Error, ErrorKind, Result};
use crate::format::Flaw;
use crate::format::history::History;
use crate::format::record::Header;
use crate::lsn::Lsn;
use crate::runtime::Answer;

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
/// or the size of the current record if that is more. A compressed or encrypted record takes up to
/// twice its size besides.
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
    /// Where reading goes on, if that is within a frame. Once the frame has been loaded the scanner
    /// is at its end, and until then at its start.
    within: Option<Within>,
    /// A read in the background whose future was cancelled, and the position that it is for.
    errand: Option<(Lsn, Answer<Loaded>)>,
}

/// What a reader has loaded in the background, and that reader.
type Loaded = (Result<Option<Header>>, Reader);

#[derive(Clone, Copy)]
struct Within {
    next: Lsn,
    /// The frame's header, once it has been loaded.
    loaded: Option<Header>,
}

impl Reader {
    /// One that reads `range`. The scanner is at its start, or at the frame that holds that.
    pub(crate) fn new(
        scanner: Scanner,
        range: Range<Lsn>,
        origin: Origin,
        history: History,
    ) -> Reader {
        let (trail, limit) = (Trail::empty(scanner.position(), scanner.epoch().number), range.end);
        let mut reader = Reader {
            scanner,
            limit,
            origin,
            follows: false,
            damage: None,
            history,
            trail,
            within: None,
            errand: None,
        };
        reader.go_on_at(range.start);
        reader
    }

    fn go_on_at(&mut self, next: Lsn) {
        self.within = (next > self.scanner.position()).then_some(Within { next, loaded: None });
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
        self.trail = bookmark.retrace(&mut self.scanner, self.limit)?;
        self.go_on_at(bookmark.end());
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
    /// - [`Unsupported`](ErrorKind::Unsupported) at a record of a later format, or one that needs a
    ///   feature that this build lacks.
    /// - [`WrongKey`](ErrorKind::WrongKey) in an inspection that lacks the record's key.
    /// - [`Io`](ErrorKind::Io), also if there is no memory for the record.
    #[inline]
    pub fn next_record(&mut self) -> Result<Option<Record<'_>>> {
        Ok(self.load()?.map(|header| self.take(header)))
    }

    /// Like [`next_record`](Self::next_record), but never blocks for the disk, on any runtime. Cancelling it
    /// loses nothing, not even a read that is under way. At `None`, go on with [`wait_async`](Self::wait_async).
    ///
    /// What is not in memory is read by a background thread, which a log's readers share.
    ///
    /// # Errors
    /// Those of `next_record`, and [`Unsupported`](ErrorKind::Unsupported) for a reader from
    /// [`inspect`](crate::inspect).
    pub async fn next_async(&mut self) -> Result<Option<Record<'_>>> {
        self.scanner.set_may_block(false);
        let mut loaded = match self.origin {
            Origin::Open { .. } => self.load(),
            _ => Err(cannot_follow("an inspected log without blocking")),
        };
        self.scanner.set_may_block(true);
        if let (true, Origin::Open { proxy, .. }) = (self.scanner.take_would_block(), &self.origin)
        {
            let position = self.position();
            let errand = self.errand.take().filter(|(at, _)| *at == position);
            let errand = errand.unwrap_or_else(|| {
                // This reader stays where it is until the other is back, in case that never happens.
                let (scanner, origin, damage) =
                    (self.scanner.split_off(), self.origin.clone(), self.damage.clone());
                let mut other = Reader { scanner, origin, damage, errand: None, ..*self };
                (position, proxy.post(move || Ok((other.load(), other))))
            });
            let answered = self.errand.insert(errand).1.wait().await;
            self.errand = None;
            (loaded, *self) = answered?;
        }
        Ok(loaded?.map(|header| self.take(header)))
    }

    /// Has the scanner hold the next record, and gives its header or that of its frame.
    #[inline(always)]
    fn load(&mut self) -> Result<Option<Header>> {
        if let Some(Within { loaded: Some(header), .. }) = self.within {
            return self.check_kept().map(|()| Some(header));
        }
        loop {
            match self.step()? {
                None => return Ok(None),
                Some(header) if header.tag.is_data() || header.tag.is_frame() => {
                    self.trail.add(&header);
                    return Ok(Some(header));
                }
                Some(_) => {}
            }
        }
    }

    #[inline(always)]
    fn take(&mut self, header: Header) -> Record<'_> {
        if !header.tag.is_data() {
            return self
                .next_in_frame(header, self.within.map_or(header.lsn, |within| within.next));
        }
        Record {
            data: self.scanner.payload(&header),
            lsn: header.lsn,
            end: header.end(),
            ends_batch: header.tag.ends_batch(),
            history: self.history,
            trail: self.trail,
        }
    }

    fn next_in_frame(&mut self, header: Header, lsn: Lsn) -> Record<'_> {
        let (data, end) =
            self.scanner.frame.record(lsn).expect("it was checked to be in the frame");
        let is_last = end == header.end();
        self.within = (!is_last).then_some(Within { next: end, loaded: Some(header) });
        let ends_batch = is_last && header.tag.ends_batch();
        Record { data, lsn, end, ends_batch, history: self.history, trail: self.trail }
    }

    /// Where reading goes on. A new reader from here continues this one.
    #[inline]
    pub fn position(&self) -> Lsn {
        self.within.map_or(self.scanner.position(), |within| within.next)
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
                    progress.check_uncut(self.position().plus(1))?;
                    progress.acknowledged()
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
        self.limit = progress.acknowledged();
        Ok(())
    }

    #[inline(always)]
    fn check_kept(&self) -> Result<()> {
        // From outside, asking costs a read of the control file, so it waits for a failure.
        match self.origin {
            Origin::Open { .. } => self.origin.check_kept(self.position()),
            _ => Ok(()),
        }
    }

    /// Moves past the next record, padding too, and holds its payload or its frame.
    #[inline(always)]
    fn step(&mut self) -> Result<Option<Header>> {
        self.check_kept()?;
        if self.position() >= self.limit {
            if let (Origin::Open { progress, .. }, true) = (&self.origin, self.follows) {
                self.limit = progress.acknowledged();
            }
            if self.position() >= self.limit {
                self.damage.clone().map_or(Ok(()), Err)?;
                let is_whole = self.scanner.frame.check_followed_by(self.position(), None);
                return is_whole.map(|()| None).map_err(|flaw| self.explain(flaw.into()));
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
        if header.tag.is_data() && self.within.is_none() {
            self.scanner.load(&header, self.limit)?;
        } else {
            self.parse_other(header)?;
        }
        Ok(header)
    }

    fn parse_other(&mut self, header: Header) -> Result<(), Stop> {
        self.scanner.frame.check_followed_by(header.lsn, Some(&header))?;
        // From outside, the files can have been replaced since the position was checked.
        if self.within.is_some_and(|within| within.next.since(header.lsn) >= header.tag.records()) {
            return Err(Flaw::Invalid("a frame has changed while it was read").into());
        }
        match header.tag.is_frame() {
            true => self.scanner.load_frame(&header, self.limit),
            false => self.scanner.check(&header, self.limit),
        }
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
