//! Copies of files that appear whole or not at all. The caller syncs their directory.

use super::Segments;
use crate::error::{Context, Result};
use crate::format::SEALED_SIZE;
use crate::format::segment::{SegmentHeader, SegmentNo, Stamp};
use crate::lsn::Lsn;
use crate::vfs::{AlignedBuf, Dir, OpenMode, SyncKind, transfer};

const PIECE: u64 = 1 << 20;

/// A file that has been written and synced under a name that nobody looks for.
#[must_use]
pub struct Draft<'a> {
    dir: &'a Dir,
    name: String,
}

fn draft_name(name: &str) -> String {
    format!("{name}.part")
}

impl<'a> Draft<'a> {
    /// Writes `head`, and then `size` bytes that `fill` gives piece by piece with their offset.
    fn write(
        (dir, name): (&'a Dir, String),
        head: &[u8],
        (size, align): (u64, u64),
        mut fill: impl FnMut(u64, &mut [u8]) -> Result<()>,
    ) -> Result<Draft<'a>> {
        let (draft, mut buffer) =
            (draft_name(&name), AlignedBuf::new(size.min(PIECE) as usize, align)?);
        let path = dir.join(&draft);
        dir.remove(&draft)?;
        let file = dir.open(&draft, OpenMode::CREATE)?;
        let write = |bytes: &[u8], at| {
            transfer::write_all(&*file, [bytes], at, 1).context("write a copy", &path)
        };
        let written = write(head, 0).and_then(|()| {
            for offset in (0..size).step_by(PIECE as usize) {
                let piece = &mut buffer[..(size - offset).min(PIECE) as usize];
                fill(offset, piece)?;
                write(piece, head.len() as u64 + offset)?;
            }
            file.sync(SyncKind::Full).context("sync a copy", &path)
        });
        drop(file);
        // Half a copy is of no use, and may be what filled the disk.
        written.inspect_err(|_| _ = dir.remove(&draft))?;
        Ok(Draft { dir, name })
    }

    /// A segment with a new header, and with zeros past `end`.
    pub fn of_segment(
        from: &Segments,
        (number, stamp): (SegmentNo, Option<Stamp>),
        end: Lsn,
        to: &'a Dir,
    ) -> Result<Draft<'a>> {
        let layout = from.layout;
        let mut page = vec![0; layout.page_size as usize];
        page[..SEALED_SIZE].copy_from_slice(&SegmentHeader { layout, number, stamp }.encode());
        Draft::write(
            (to, number.file_name()),
            &page,
            (layout.segment_size, from.block),
            |offset, piece| from.read_until(layout.start_of(number).plus(offset), piece, end),
        )
    }

    /// Any file, byte for byte.
    pub fn of_file(from: &Dir, name: &str, to: &'a Dir) -> Result<Draft<'a>> {
        let (file, path) = (from.open(name, OpenMode::READ)?, from.join(name));
        let size = file.size().context("find a file's size", &path)?;
        Draft::write((to, name.to_owned()), &[], (size, 1), |offset, piece| {
            transfer::read_all(&*file, piece, offset, 1).context("read a file", &path)
        })
    }

    /// Gives the file its real name.
    pub fn publish(self) -> Result<()> {
        self.dir.rename(&draft_name(&self.name), &self.name)
    }

    pub fn discard(self) -> Result<()> {
        self.dir.remove(&draft_name(&self.name))
    }
}
