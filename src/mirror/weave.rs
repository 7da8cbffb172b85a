//! Walks both halves at once, and writes what is sound in one into the other.
//!
//! A record's checksums decide which half is right. Only its own bytes are replaced, since either half
//! may be the sound one for its neighbours.

use std::ops::Range;
use std::sync::Arc;

use super::table::Side;
use crate::error::{Error, ErrorKind, Result};
use crate::format::record::{Epoch, Header};
use crate::format::segment::{Layout, SegmentNo};
use crate::lsn::Lsn;
use crate::read::{Scanner, Stop, piece_together};
use crate::store::Source;
use crate::vfs::{AlignedBuf, OpenMode, SyncKind};

const PIECE: u64 = 1 << 20;

/// Is asked to run a write-back into a half, of the bytes at a position. It may decline. The write-back
/// tells how many bytes it has changed.
pub type Permit<'a> = &'a dyn Fn(Side, Lsn, &mut dyn FnMut() -> Result<u64>) -> Result<()>;

pub struct Weaver<'a> {
    /// Both are read for salvage.
    halves: [Arc<Source>; 2],
    scanners: [Scanner; 2],
    permit: Permit<'a>,
    /// From this block on the log may be writing, so bad bytes there are an error. Catching up mends them.
    finished: Lsn,
    /// The log may read the segments below this through the page cache, which a direct write could miss.
    pub cached_end: Lsn,
    /// Bytes that are yet to be written back, and the half in which they are sound.
    run: Option<(Range<Lsn>, Side)>,
}

/// How far a walk goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Whole,
    /// To the first record that is sound in both halves.
    BadSpan,
}

impl<'a> Weaver<'a> {
    pub fn new(
        halves: [Arc<Source>; 2],
        (epoch, finished): (Epoch, Lsn),
        permit: Permit<'a>,
    ) -> Weaver<'a> {
        let scanners = halves.clone().map(|half| Scanner::new(half, epoch, Lsn::ZERO));
        Weaver { halves, scanners, permit, finished, cached_end: Lsn::ZERO, run: None }
    }

    fn layout(&self) -> Layout {
        self.halves[0].files.layout
    }

    /// Mends the records that start in `range` and end by `limit`. Gives where it stopped, which is
    /// within `range` if no valid record can be made there.
    pub fn weave(&mut self, range: Range<Lsn>, limit: Lsn, extent: Extent) -> Result<Lsn> {
        let mut at = range.start;
        while at < range.end {
            let pieces = match [self.record_in(0, at, limit)?, self.record_in(1, at, limit)?] {
                [Some(a), Some(b)] if a == b => {
                    at = a.end();
                    if extent == Extent::BadSpan {
                        break;
                    }
                    continue;
                }
                [Some(a), Some(b)] if a.epoch == b.epoch => return Err(self.disagreement(at)),
                // A half that lacks a record may have one there that a recovery has dropped.
                [Some(a), b] if b.is_none_or(|b| b.epoch < a.epoch) => vec![(at..a.end(), 0)],
                [_, Some(b)] => vec![(at..b.end(), 1)],
                _ => match piece_together(&self.halves, self.scanners[0].epoch(), at, limit)? {
                    Some(patch) => patch.pieces,
                    None => break,
                },
            };
            for (piece, sound) in pieces {
                at = piece.end;
                match &mut self.run {
                    Some((run, side)) if (run.end, *side) == (piece.start, sound) => run.end = at,
                    _ => self.replace_run(Some((piece, sound)))?,
                }
            }
        }
        self.replace_run(None).map(|()| at)
    }

    /// The same for a range that ought to be whole. It goes on past what is bad in both halves, and also
    /// gives the first such damage.
    pub fn weave_all(&mut self, range: Range<Lsn>, limit: Lsn) -> Result<(Lsn, Option<Error>)> {
        let (mut at, mut damage) = (range.start, None);
        loop {
            at = self.weave(at..range.end, limit, Extent::Whole)?;
            if at >= range.end {
                return Ok((at, damage));
            }
            let error = Error::damaged("a record is bad in both halves of the mirror");
            damage.get_or_insert(self.halves[0].files.locate(error, at));
            let mut next = limit;
            for scanner in &mut self.scanners {
                scanner.seek(at.plus(1));
                next = scanner.search_earlier_epochs(next)?.map_or(next, |header| header.lsn);
            }
            at = next;
        }
    }

    /// For a log that will go on at the end of `kept`. It writes its last block again from what it reads in
    /// one half, which would spread damage there to the other.
    pub fn mend_last_block(&mut self, kept: Range<Lsn>) -> Result<()> {
        let block = self.halves[0].files.block.max(self.halves[1].files.block);
        let start = kept.end.align_down(block);
        let read = |half: &Source| {
            let mut bytes = AlignedBuf::new(block as usize, block)?;
            half.read_until(start, &mut bytes, kept.end)?;
            Ok::<_, Error>(bytes[kept.start.since(start) as usize..].to_vec())
        };
        if read(&self.halves[0])? != read(&self.halves[1])? {
            // No nearer boundary is known.
            self.weave_all(kept.clone(), kept.end)?;
        }
        Ok(())
    }

    /// The start of the frame that holds a record at `lsn` in either half, or else `lsn`.
    pub fn start_of_record(&mut self, lsn: Lsn, kept: Range<Lsn>) -> Result<Lsn> {
        for scanner in &mut self.scanners {
            scanner.seek(lsn);
            match scanner.peek_claimed(kept.clone()) {
                Ok(header) => return Ok(header.lsn),
                Err(error) if error.kind() == ErrorKind::Io => return Err(error),
                Err(_) => {}
            }
        }
        Ok(lsn)
    }

    fn record_in(&mut self, side: Side, at: Lsn, limit: Lsn) -> Result<Option<Header>> {
        self.scanners[side].seek(at);
        match self.scanners[side].skip(limit) {
            Ok((header, _)) => Ok(Some(header)),
            Err(Stop::Flaw(_)) => Ok(None),
            Err(Stop::Failed(error)) => Err(error),
        }
    }

    fn disagreement(&self, at: Lsn) -> Error {
        let [a, b] = self.halves.each_ref().map(|half| &half.files.dir.path);
        Error::damaged_with(format_args!(
            "the halves {a:?} and {b:?} hold different records; promote the one that is right, and \
             move the other away"
        ))
        .at(at)
    }

    fn replace_run(&mut self, next: Option<(Range<Lsn>, Side)>) -> Result<()> {
        let Some((run, sound)) = std::mem::replace(&mut self.run, next) else { return Ok(()) };
        let (layout, mut at) = (self.layout(), run.start);
        while at < run.end {
            let end = run.end.min(layout.end_of(layout.segment_of(at))).min(at.plus(PIECE));
            let end = if at < self.finished { end.min(self.finished) } else { end };
            self.copy(at..end, sound)?;
            at = end;
        }
        Ok(())
    }

    /// Copies a range within one segment out of the half `sound`.
    fn copy(&self, range: Range<Lsn>, sound: Side) -> Result<()> {
        let (from, to) = (&self.halves[sound], &self.halves[1 - sound]);
        let block = from.files.block.max(to.files.block);
        let start = range.start.align_down(block);
        let size = range.end.align_up(block).since(start) as usize;
        let (mut good, mut bad) = (AlignedBuf::new(size, block)?, AlignedBuf::new(size, block)?);
        let own = range.start.since(start) as usize..range.end.since(start) as usize;
        from.read(start, &mut good)?;
        (self.permit)(1 - sound, range.start, &mut || {
            to.read(start, &mut bad)?;
            let pairs = good[own.clone()].iter().zip(&bad[own.clone()]);
            let changed = pairs.filter(|(good, bad)| good != bad).count() as u64;
            bad[own.clone()].copy_from_slice(&good[own.clone()]);
            if changed > 0 {
                self.write_back(
                    1 - sound,
                    &bad,
                    self.layout().segment_of(start),
                    self.layout().file_offset(start),
                )?;
            }
            Ok(changed)
        })
    }

    /// Mends a segment's header, and the blocks below `end` that one half cannot read. `known` is what
    /// [`weave`](Self::weave) has read already.
    pub fn mend_file(&self, number: SegmentNo, known: &Range<Lsn>, end: Lsn) -> Result<()> {
        self.mend_header(number)?;
        let layout = self.layout();
        for (side, (to, from)) in self.halves.iter().zip(self.halves.iter().rev()).enumerate() {
            to.sweep(number, known)?;
            let size = from.files.block.max(to.files.block);
            for (_, offset) in to.unreadable().into_iter().filter(|&(own, _)| own == number) {
                let (offset, mut block) =
                    (offset - offset % size, AlignedBuf::new(size as usize, size)?);
                let at = layout.lsn_at(number, offset);
                from.read_raw(number, &mut block, offset)?;
                if at < end && !from.unreadable().contains(&(number, offset)) {
                    self.replace_block(side, &block, number, offset)?;
                }
            }
        }
        Ok(())
    }

    /// Makes durable what was read. It may be an earlier write-back whose sync never came.
    pub fn sync(&self, number: SegmentNo) -> Result<()> {
        self.halves.iter().enumerate().try_for_each(|(side, half)| {
            let sync =
                || half.files.sync(&half.files.open(number, OpenMode::WRITE)?, SyncKind::Data);
            (self.permit)(side, self.layout().start_of(number), &mut || sync().map(|()| 0))
        })
    }

    pub fn mend_header(&self, number: SegmentNo) -> Result<()> {
        let (side, from) = match self.halves.each_ref().map(|half| half.checked_header(number)) {
            [Ok(_), Ok(_)] => return Ok(()),
            [Err(_), Err(_)] => {
                let error =
                    Error::damaged("a segment's header is bad in both halves of the mirror");
                return Err(error.at(self.layout().start_of(number)));
            }
            [Err(_), _] => (0, &self.halves[1]),
            [_, Err(_)] => (1, &self.halves[0]),
        };
        let layout = self.layout();
        let mut page = AlignedBuf::new(layout.page_size as usize, layout.page_size)?;
        from.read_raw(number, &mut page, 0)?;
        self.replace_block(side, &page, number, 0)?;
        // Its size may be wrong too.
        self.halves[side].checked_header(number).map(drop)
    }

    fn replace_block(
        &self,
        side: Side,
        bytes: &[u8],
        number: SegmentNo,
        offset: u64,
    ) -> Result<()> {
        let mut write =
            || self.write_back(side, bytes, number, offset).map(|()| bytes.len() as u64);
        (self.permit)(side, self.layout().lsn_at(number, offset), &mut write)
    }

    fn write_back(&self, side: Side, bytes: &[u8], number: SegmentNo, offset: u64) -> Result<()> {
        let (files, at) = (&self.halves[side].files, self.layout().lsn_at(number, offset));
        if offset >= self.layout().page_size && at >= self.finished {
            return Err(files.locate(Error::damaged_with("this half's last block is bad"), at));
        }
        let direct = self.layout().start_of(number) >= self.cached_end;
        let mut handle = files.open_as(number, OpenMode { direct, ..OpenMode::WRITE })?;
        files.write_at(&mut handle, [bytes], offset)?;
        files.sync(&handle, SyncKind::Data)
    }
}
