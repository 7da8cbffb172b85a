//! What an archive holds, as far as that decides whether a segment may join it.
//!
//! A file's name proves nothing: a log that was rolled back writes other bytes under the same
//! names, in the same history. Normally only a segment's own file and the one before it are read,
//! so that the cost does not grow with the archive.

use std::any::Any;
use std::io;

use crate::error::{Context, Error, ErrorKind, Result};
use crate::format::CHECKSUMMED_SIZE;
use crate::format::history::History;
use crate::format::segment::{SegmentHeader, SegmentNo};
use crate::store::{self, Listing, Source};
use crate::vfs::{AlignedBuf, Dir, File, OpenMode, transfer};

const PIECE: u64 = 1 << 20;

/// How much of a segment the archive has.
#[derive(Clone, Copy, PartialEq)]
pub enum Holding {
    /// The file is missing, or holds the segment's start and then only zeros, as after an
    /// interrupted copy.
    Part,
    Whole,
}

pub struct Intake<'a> {
    pub dir: Dir,
    log: &'a Source,
    history: History,
}

impl<'a> Intake<'a> {
    /// Opens `dir` to receive the segment `number`, creating the directory if need be. Fails if it
    /// holds a log, or the archive of another log or history.
    pub fn open(
        dir: &Dir,
        log: &'a Source,
        history: History,
        number: SegmentNo,
    ) -> Result<Intake<'a>> {
        let held = dir.held();
        let intake = Intake { dir: held.clone().unwrap_or_else(|_| dir.clone()), log, history };
        let has_neighbour = held.is_ok() && intake.is_own(number.previous())?;
        if has_neighbour {
            if intake.file(store::CONTROL)?.or(intake.file(store::UNFINISHED_COPY)?).is_some() {
                return Err(intake.foreign());
            }
            return Ok(intake);
        }
        let listing = Listing::of(&intake.dir)?;
        if listing.has_control || listing.is_unfinished_copy {
            return Err(intake.foreign());
        }
        for &newest in listing.segments.iter().rev() {
            if intake.is_own(newest)? {
                return held.map(|_| intake);
            }
        }
        dir.create()?;
        Ok(Intake { dir: dir.held()?, ..intake })
    }

    /// Keeps other archivers out, where a directory can be locked. Two would write into each other's drafts.
    pub fn lock(&self) -> Result<Option<Box<dyn Any + Send + Sync>>> {
        let busy =
            "another archiver is at work in this directory; let that one go on, or stop it first";
        self.dir.is_held().then(|| self.dir.lock_or(None, busy)).transpose()
    }

    fn foreign(&self) -> Error {
        let message = "the directory holds a log, or the archive of another log or history; archive \
                       each history into a directory of its own";
        Error::new(ErrorKind::AlreadyExists, message).in_file(&self.dir.path)
    }

    fn file(&self, name: &str) -> Result<Option<Box<dyn File>>> {
        use io::ErrorKind::{NotADirectory, NotFound};
        let path = self.dir.join(name);
        match self.dir.vfs().open(&path, OpenMode::READ) {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
            file => file.map(Some).context("open a file", &path),
        }
    }

    /// The size of the archive's file, if there is one.
    pub fn size(&self, number: SegmentNo) -> Result<Option<u64>> {
        let size = self.file(&number.file_name())?.map(|file| file.size()).transpose();
        size.context("find a file's size", &self.dir.join(&number.file_name()))
    }

    /// Whether the archive has a file for `number` with a sound header. A header of another log or
    /// history is an error.
    fn is_own(&self, number: SegmentNo) -> Result<bool> {
        if self.file(&number.file_name())?.is_none() {
            return Ok(false);
        }
        match store::read_header(&self.dir, number) {
            Err(error) if error.kind() == ErrorKind::Damaged => Ok(false),
            header => {
                let SegmentHeader { layout, stamp, .. } = header?;
                let history = stamp.map(|stamp| stamp.history);
                let fits = layout == self.log.files.layout && history == Some(self.history);
                if fits { Ok(true) } else { Err(self.foreign()) }
            }
        }
    }

    /// Compares the archive's file with the log's. A difference is an error, unless the archive's
    /// file has only zeros from there on.
    pub fn compare(&self, number: SegmentNo) -> Result<Holding> {
        let Some(file) = self.file(&number.file_name())? else { return Ok(Holding::Part) };
        let (layout, path) = (self.log.files.layout, self.dir.join(&number.file_name()));
        let size = file.size().context("find a file's size", &path)?;
        let read = |buf: &mut [u8], offset: u64| {
            buf.fill(0);
            let len = size.saturating_sub(offset).min(buf.len() as u64) as usize;
            transfer::read_all(&*file, &mut buf[..len], offset, 1).context("read a segment", &path)
        };
        let differs = |offset: u64| {
            let message = "the archive has other bytes for this segment of this history: the log was \
                           rolled back, or that file is damaged; archive into a new directory";
            let error = Error::new(ErrorKind::AlreadyExists, message).in_file(&path);
            Err(error.at_offset(offset).at(layout.lsn_at(number, offset)))
        };

        // The header is not compared byte for byte, because two copies of one segment may have
        // different stamps. A header that was cut short can be checked only by its magic.
        let mut head = [0; CHECKSUMMED_SIZE];
        read(&mut head, 0)?;
        let mut first_difference = (!self.is_own(number)?).then_some(0);
        let is_sound = match SegmentHeader::decode(&head) {
            Ok(header) => header.number == number,
            Err(_) => SegmentHeader::could_start(&head),
        };
        if !is_sound || size > layout.file_size() {
            return differs(if is_sound { layout.file_size() } else { 0 });
        }

        let len = layout.segment_size.min(PIECE) as usize;
        let (mut ours, mut theirs) = (AlignedBuf::new(len, self.log.files.block)?, vec![0; len]);
        for offset in (layout.page_size..size).step_by(len) {
            read(&mut theirs, offset)?;
            let mut same = 0;
            if first_difference.is_none() {
                self.log.read(layout.lsn_at(number, offset), &mut ours)?;
                if *ours == *theirs {
                    continue;
                }
                same = ours.iter().zip(&theirs).take_while(|(ours, theirs)| ours == theirs).count();
                first_difference = Some(offset + same as u64);
            }
            if theirs[same..].iter().any(|&byte| byte != 0) {
                return differs(first_difference.unwrap_or(offset));
            }
        }
        let is_whole = first_difference.is_none() && size == layout.file_size();
        Ok(if is_whole { Holding::Whole } else { Holding::Part })
    }
}
