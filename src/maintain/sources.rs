//! A log and the other copies of it that a plan draws on, and the one run of bytes that they make.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::remains::Remains;
use super::weave::{Rules, Span, Woven, weave};
use crate::error::{Error, ErrorKind, Result};
use crate::lsn::Lsn;
use crate::store::Source;
use crate::vfs::{AlignedBuf, Dir};

const SECTOR: usize = 512;

/// A stretch of the log that a plan takes from one directory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Taken {
    /// Where it lies in the log.
    pub range: Range<Lsn>,
    /// The directory, by its absolute path.
    pub source: PathBuf,
    /// It is a part of a record that is whole nowhere. The parts fit the record's checksums, as wrong
    /// ones would for at most one such record in 131,072.
    pub is_piece: bool,
}

pub struct Sources {
    /// The log's own files come first.
    pub copies: Vec<Remains>,
    /// Why sources that were named are not among them.
    left_out: Vec<Error>,
    /// The one of those with the highest epoch.
    newest_left_out: Option<Remains>,
    pub woven: Woven,
}

impl Sources {
    pub fn new(own: Remains) -> Sources {
        Sources {
            copies: vec![own],
            left_out: Vec::new(),
            newest_left_out: None,
            woven: Woven::default(),
        }
    }

    pub fn own(&self) -> &Remains {
        &self.copies[0]
    }

    /// Whether any source has been named.
    pub fn has_others(&self) -> bool {
        self.copies.len() > 1 || !self.left_out.is_empty()
    }

    /// Another history is no error, so that a repair which has got as far as to change the log's can
    /// be run again with the same words.
    pub fn add(&mut self, dir: Dir) -> Result<()> {
        let (layout, history) = (self.own().layout(), self.own().history);
        let copy = Remains::of_log(dir, layout, history)?;
        match history.zip(copy.history).filter(|(own, other)| own != other) {
            Some((own, other)) => {
                let message = format!(
                    "the source does not count: it has the history {other}, and the log has {own}; \
                     one of them has been truncated, repaired, restored or promoted since the copy was made"
                );
                self.left_out.push(Error::new(ErrorKind::Diverged, message).in_file(copy.path()));
                let earlier = self.newest_left_out.take();
                self.newest_left_out = earlier.into_iter().chain([copy]).max_by_key(|it| it.epoch);
            }
            None => self.copies.push(copy),
        }
        Ok(())
    }

    /// A source of another history that was opened after all that count.
    pub fn successor(&self) -> Option<&Remains> {
        self.newest_left_out
            .as_ref()
            .filter(|it| self.copies.iter().all(|copy| copy.epoch < it.epoch))
    }

    /// Fails if `dir`, which is to be written, is a source under any name.
    pub fn check_apart(&self, dir: &Dir) -> Result<()> {
        let id = |dir: &Dir| dir.identify("").map(|it| it.id);
        let mut sources = self.copies[1..].iter().map(|copy| &copy.source.files.dir);
        if sources.any(|source| {
            source.path == dir.path || id(dir).is_some_and(|it| Some(it) == id(source))
        }) {
            let message =
                "this source is where old files would be saved; save them to another place";
            return Err(Error::new(ErrorKind::InvalidOptions, message).in_file(&dir.path));
        }
        Ok(())
    }

    pub fn weave(&mut self, rules: &Rules) -> Result<()> {
        self.woven = weave(&self.copies, rules)?;
        Ok(())
    }

    pub fn passed_over(&self) -> Vec<Error> {
        self.left_out.iter().chain(&self.woven.passed_over).cloned().collect()
    }

    pub fn taken(&self, span: &Span) -> Taken {
        let source = self.copies[span.copy].path().to_owned();
        Taken { range: span.range.clone(), source, is_piece: span.is_piece }
    }

    /// Each copy, and how far it proves that the log went.
    pub fn proofs(&self) -> impl Iterator<Item = (&Remains, Lsn)> {
        let copies = self.copies.iter().zip(&self.woven.strays_at);
        copies.map(|(copy, &strays_at)| (copy, copy.proven.min(strays_at)))
    }

    /// The log's own files, with each span from its source. `first` is where its records start.
    pub fn overlay(&self, first: Lsn) -> Arc<Source> {
        let sources = Vec::from_iter(self.copies.iter().map(|copy| copy.source.clone()));
        let spans = self.woven.spans.clone();
        let lead_in = first.align_down(self.own().layout().segment_size)..first;
        let has_lead_in = |(_, proof): &(&Remains, Lsn)| *proof > first;
        let fillers = self.proofs().skip(1).filter(has_lead_in).map(|(it, _)| it.source.clone());
        let fillers = Vec::from_iter(fillers);
        self.own().source.overlaid(Box::new(move |from, bytes| {
            // No walk checks what the first segment has before `first`, but an archive needs it.
            for filler in &fillers {
                borrow(filler, &lead_in, (from, bytes), |own, other| {
                    let sectors = own.chunks_mut(SECTOR).zip(other.chunks(SECTOR));
                    let lost = sectors.filter(|(own, _)| own.iter().all(|&byte| byte == 0));
                    lost.for_each(|(own, other)| own.copy_from_slice(other));
                })?;
            }
            let (skipped, to) = (
                spans.partition_point(|span| span.range.end <= from),
                from.plus(bytes.len() as u64),
            );
            spans[skipped..].iter().take_while(|span| span.range.start < to).try_for_each(|span| {
                borrow(&sources[span.copy], &span.range, (from, bytes), <[u8]>::copy_from_slice)
            })
        }))
    }
}

/// Gives `merge` the part of `bytes`, which lie at `from`, that is in `range`, and what `source` has there.
fn borrow(
    source: &Source,
    range: &Range<Lsn>,
    (from, bytes): (Lsn, &mut [u8]),
    merge: impl FnOnce(&mut [u8], &[u8]),
) -> Result<()> {
    let (start, end) = (range.start.max(from), range.end.min(from.plus(bytes.len() as u64)));
    if start >= end {
        return Ok(());
    }
    let block = source.files.block;
    let (aligned, len) = (start.align_down(block), end.since(start) as usize);
    let mut other = AlignedBuf::new(end.align_up(block).since(aligned) as usize, block)?;
    source.read(aligned, &mut other)?;
    let own = &mut bytes[start.since(from) as usize..][..len];
    merge(own, &other[start.since(aligned) as usize..][..len]);
    Ok(())
}
