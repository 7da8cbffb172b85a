//! A restore from several copies: the first says where the log starts, and all give records.

use std::fmt;
use std::ops::Range;

use super::copy::restore_surveyed;
use super::outline;
use super::remains::Remains;
use super::sources::{Sources, Taken};
use super::survey::Survey;
use super::weave::{Span, Woven};
use crate::error::{Error, ErrorKind, Result};
use crate::format::control::Control;
use crate::lsn::Lsn;
use crate::vfs::Dir;

/// A planned restore that joins several copies of a log, from [`offline::join`](crate::offline::join).
///
/// It holds no lock, and its sources are only read.
#[must_use = "nothing is restored until `restore` is called"]
pub struct Join {
    sources: Sources,
    control: Control,
}

impl Join {
    pub(crate) fn plan(base: Dir, others: impl Iterator<Item = Dir>) -> Result<Join> {
        let mut sources = Sources::new(Remains::of(base)?);
        others.into_iter().try_for_each(|other| sources.add(other))?;
        let (start, proven) = (outline::start_of(&sources.copies)?, sources.own().proven);
        let control = outline::follow(&mut sources, start..start, proven)?;
        Ok(Join { sources, control })
    }

    /// The longest run of whole batches that the copies make together.
    pub fn kept(&self) -> Range<Lsn> {
        self.sources.woven.start..self.sources.woven.end
    }

    /// What a copy proves the log to have had after that. It lies behind a gap, or behind damage that
    /// no copy mends.
    pub fn lost(&self) -> Option<Range<Lsn>> {
        let Woven { end, needed_until, .. } = self.sources.woven;
        // An archive's last batch may end in a segment that it does not have yet.
        let goes_on = |&(copy, proof): &(&Remains, Lsn)| {
            proof > end && (!copy.is_archive || proof >= needed_until)
        };
        self.sources.proofs().filter(goes_on).map(|(_, proof)| proof).max().map(|reach| end..reach)
    }

    /// Where all that is kept comes from, in the log's order. What the first copy gives is never marked
    /// as a piece.
    pub fn taken(&self) -> impl Iterator<Item = Taken> {
        let Woven { spans, start, end, .. } = &self.sources.woven;
        let gaps = ([*start].into_iter().chain(spans.iter().map(|span| span.range.end)))
            .zip(spans.iter().map(|span| span.range.start).chain([*end]));
        let own = gaps.map(|(from, to)| Span { range: from..to, copy: 0, is_piece: false });
        let all = own.zip(spans.iter().cloned().map(Some).chain([None]));
        let all = all.flat_map(|(own, next)| [own].into_iter().chain(next));
        all.filter(|span| !span.range.is_empty()).map(|span| self.sources.taken(&span))
    }

    /// As [`Repair::passed_over`](super::Repair::passed_over).
    pub fn passed_over(&self) -> Vec<Error> {
        self.sources.passed_over()
    }

    /// Whether the new log lacks the note of the first copy's checkpoint. Keeping it would take a key
    /// if the log was encrypted after that copy was made.
    pub fn drops_note(&self) -> bool {
        self.sources.own().control.as_ref().is_some_and(|own| own.note != self.control.note)
    }

    pub(crate) fn survey(&self) -> Survey {
        let (own, kept) = (self.sources.own(), self.kept());
        let damage = self.lost().map(|lost| {
            let problem = format!(
                "no source has the batch here whole, though the log went on to {}; add another, or \
                 restore up to here",
                lost.end
            );
            Error::damaged_with(problem).in_file(own.path()).at(lost.start)
        });
        let files = (self.sources.overlay(kept.start), &own.segments);
        Survey::of_plan(files, self.control.clone(), kept.end, damage)
    }

    /// Makes a new log in `dir`, as [`offline::restore`](crate::offline::restore) does, and gives its
    /// end. It is safe to crash and to run again.
    ///
    /// # Errors
    /// Those of `offline::restore`. If anything is [lost](Self::lost), that is
    /// [`Damaged`](ErrorKind::Damaged) unless `end` lies before. With no `end`, a newer copy of another
    /// history is [`InvalidOptions`](ErrorKind::InvalidOptions).
    pub fn restore(&self, dir: impl Into<Dir>, end: Option<Lsn>) -> Result<Lsn> {
        let own = self.sources.own();
        self.control.features.check_fit().map_err(|error| error.in_file(own.path()))?;
        if let Some(newer) = self.sources.successor().filter(|_| end.is_none()) {
            let message = "this copy is newer than the others, and of another history, so its records would be \
                           left out; repair it instead, or say where the restore is to end";
            return Err(Error::new(ErrorKind::InvalidOptions, message).in_file(newer.path()));
        }
        if self.kept().is_empty()
            && own.is_archive
            && self.lost().is_none()
            && self.control.mark > own.end()
        {
            let message = "the archive holds only the middle of one batch; archive more segments";
            return Err(Error::new(ErrorKind::NotFound, message).in_file(own.path()));
        }
        restore_surveyed(&self.survey(), dir.into(), end)
    }
}

impl fmt::Debug for Join {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Join")
            .field("kept", &self.kept())
            .field("lost", &self.lost())
            .finish_non_exhaustive()
    }
}
