//! Dropping the start of an archive. The oldest file goes first, each durably, so a crash leaves no gap.

use std::fmt;
use std::ops::Range;

use crate::error::{Error, ErrorKind, Result};
use crate::format::segment::{Layout, SegmentHeader, SegmentNo, Stamp};
use crate::lsn::Lsn;
use crate::store::{self, Listing};
use crate::vfs::Dir;

/// A planned pruning of an archive, from [`offline::prune`](crate::offline::prune). Nothing has changed yet.
#[must_use = "nothing is dropped until `apply` is called"]
pub struct Prune {
    dir: Dir,
    layout: Layout,
    files: Vec<SegmentNo>,
    dropped: Range<Lsn>,
}

impl Prune {
    pub(crate) fn plan(dir: Dir, before: Lsn) -> Result<Prune> {
        let dir = dir.anchored()?;
        let refusal = |kind, message: &str| Error::new(kind, message).in_file(&dir.path);
        let listing = Listing::of(&dir)?;
        if listing.has_control || listing.is_unfinished_copy {
            let message = "this is a log or a backup, and only an archive is pruned";
            return Err(refusal(ErrorKind::InvalidOptions, message));
        }
        let no_archive =
            || refusal(ErrorKind::NotFound, "there is no archive here; check the path");
        let (dir, last) = (
            dir.held().map_err(|_| no_archive())?,
            *listing.segments.last().ok_or_else(no_archive)?,
        );
        let (layout, newest) = stamp_of(&dir, last)?;
        if before > layout.end_of(last) {
            return Err(Error::past_end("prune", before, layout.end_of(last)).in_file(&dir.path));
        }

        // The archive will start at the first boundary of its first file, which must not be past `before`.
        let (mut files, mut dropped) = (Vec::new(), None::<Range<Lsn>>);
        let mut passed = Vec::new();
        for &number in listing.segments.range(..=layout.segment_of(before)) {
            match stamp_of(&dir, number) {
                Ok((own, stamp)) if (own, stamp.history) != (layout, newest.history) => {
                    let message = "the archive holds two logs or histories; move one to a directory of its own";
                    return Err(Error::damaged_with(message).in_file(dir.join(&number.file_name())));
                }
                Ok((_, Stamp { first, .. }))
                    if first <= before && first < layout.end_of(number) =>
                {
                    files.append(&mut passed);
                    dropped = Some(dropped.map_or(first, |dropped| dropped.start)..first);
                }
                Err(error) if error.kind() != ErrorKind::Damaged => return Err(error),
                _ => {}
            }
            passed.push(number);
        }
        Ok(Prune { dir, layout, files, dropped: dropped.unwrap_or(before..before) })
    }

    /// What can no longer be read afterwards. Unless it is empty, the archive will start at its end.
    pub fn dropped(&self) -> Range<Lsn> {
        self.dropped.clone()
    }

    /// How many files will be deleted.
    pub fn file_count(&self) -> u64 {
        self.files.len() as u64
    }

    /// Their size together, if they are whole.
    pub fn freed_bytes(&self) -> u64 {
        self.file_count() * self.layout.file_size()
    }

    /// Deletes the files, telling `progress` how many are gone. It is safe to crash, and an archiver may
    /// go on meanwhile.
    ///
    /// # Errors
    /// [`Io`](ErrorKind::Io). What is left is a whole archive.
    pub fn apply(self, mut progress: impl FnMut(u64)) -> Result<()> {
        // An earlier run may have been killed between a removal and its sync.
        self.dir.sync()?;
        for (done, number) in (1..).zip(self.files) {
            self.dir.remove(&number.file_name())?;
            self.dir.sync()?;
            progress(done);
        }
        Ok(())
    }
}

fn stamp_of(dir: &Dir, number: SegmentNo) -> Result<(Layout, Stamp)> {
    let SegmentHeader { layout, stamp, number: own, .. } = store::read_header(dir, number)?;
    let message = "this file is not an archived segment of that name; move it away";
    let refusal =
        || Error::new(ErrorKind::InvalidOptions, message).in_file(dir.join(&number.file_name()));
    Ok((layout, stamp.filter(|_| own == number).ok_or_else(refusal)?))
}

impl fmt::Debug for Prune {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prune").field("dropped", &self.dropped).finish_non_exhaustive()
    }
}
