//! Copies of files that appear whole or not at all. The caller syncs their directory.

use super::control_file::NAME as CONTROL;
use super::segments::is_refusal;
use super::source::Source;
use super::unreadable::read_again;
use crate::error::{Context, Error, ErrorKind, Result};
use crate::format::control::COPY_OFFSETS;
use crate::format::segment::{SegmentHeader, SegmentNo};
use crate::format::{CHECKSUMMED_SIZE, crc};
use crate::lsn::Lsn;
use crate::vfs::{AlignedBuf, Dir, LARGEST_BLOCK, OpenMode, SyncKind, transfer};

const PIECE: u64 = 1 << 20;

/// A file that has been written and synced under a name that nobody looks for.
#[must_use]
pub struct Draft<'a> {
    dir: &'a Dir,
    name: String,
    size: u64,
    checksum: u32,
}

fn draft_name(name: &str) -> String {
    format!("{name}.part")
}

impl<'a> Draft<'a> {
    /// Writes `head`, and then a body of `size` bytes. `fill` supplies the body piece by piece,
    /// given each piece's offset in the body and a buffer whose length is a multiple of `align`.
    fn write(
        (dir, name): (&'a Dir, String),
        head: &[u8],
        (size, align): (u64, u64),
        mut fill: impl FnMut(u64, &mut [u8]) -> Result<()>,
    ) -> Result<Draft<'a>> {
        let draft = draft_name(&name);
        let mut buffer = AlignedBuf::new(size.min(PIECE).next_multiple_of(align) as usize, align)?;
        let path = dir.join(&draft);
        dir.remove(&draft)?;
        let file = dir.open(&draft, OpenMode::CREATE)?;
        let mut checksum = 0;
        let mut write = |bytes: &[u8], at| {
            checksum = crc::extend(checksum, bytes);
            transfer::write_all(&*file, [bytes], at, 1).context("write a copy", &path)
        };
        let written = write(head, 0).and_then(|()| {
            for offset in (0..size).step_by(PIECE as usize) {
                let len = (size - offset).min(PIECE);
                fill(offset, &mut buffer[..len.next_multiple_of(align) as usize])?;
                write(&buffer[..len as usize], head.len() as u64 + offset)?;
            }
            file.sync(SyncKind::Full).context("sync a copy", &path)
        });
        drop(file);
        // Half a copy is of no use, and may be what filled the disk.
        written.inspect_err(|_| _ = dir.remove(&draft))?;
        Ok(Draft { dir, name, size: head.len() as u64 + size, checksum })
    }

    /// A segment with a new header, and with zeros past `end`.
    pub fn of_segment(
        from: &Source,
        header: &SegmentHeader,
        end: Lsn,
        to: &'a Dir,
    ) -> Result<Draft<'a>> {
        Draft::of_body(from, (header.number, &header.encode()), end, to)
    }

    /// The same, with any bytes for a header.
    pub fn of_body(
        from: &Source,
        (number, head): (SegmentNo, &[u8; CHECKSUMMED_SIZE]),
        end: Lsn,
        to: &'a Dir,
    ) -> Result<Draft<'a>> {
        let layout = from.files.layout;
        let mut page = vec![0; layout.page_size as usize];
        page[..CHECKSUMMED_SIZE].copy_from_slice(head);
        Draft::write(
            (to, number.file_name()),
            &page,
            (layout.segment_size, from.files.block),
            |offset, piece| from.read_until(layout.start_of(number).plus(offset), piece, end),
        )
    }

    /// A segment's file, byte for byte, whatever its header and size.
    pub fn of_raw_segment(from: &Source, number: SegmentNo, to: &'a Dir) -> Result<Draft<'a>> {
        let size = from.files.size(&from.files.open(number, OpenMode::READ)?)?;
        Draft::write((to, number.file_name()), &[], (size, from.files.block), |offset, piece| {
            from.read_raw(number, piece, offset)
        })
    }

    /// The control file, byte for byte, with zeros for a block that is unreadable.
    pub fn of_control(from: &Dir, to: &'a Dir) -> Result<Draft<'a>> {
        let (file, path) = (from.open(CONTROL, OpenMode::READ)?, from.join(CONTROL));
        let size = file.size().context("find a file's size", &path)?;
        let mut read = |block: &mut [u8], at| {
            let read = transfer::read_all(&*file, block, at, 1);
            read.context("read a file", &path).map_err(|error| error.at_offset(at))
        };
        Draft::write((to, CONTROL.to_owned()), &[], (size, 1), |offset, piece| {
            let Err(failure) = read(piece, offset) else { return Ok(()) };
            let mut outcome = Err(failure);
            for (at, block) in
                (offset..).step_by(CHECKSUMMED_SIZE).zip(piece.chunks_mut(CHECKSUMMED_SIZE))
            {
                match read_again(&mut read, (block, at), COPY_OFFSETS) {
                    Err(error) if error.is_unreadable() => {
                        block.fill(0);
                        outcome = Ok(());
                    }
                    again => again?,
                }
            }
            outcome
        })
    }

    /// Checks that a draft of a segment reads back as it was written, from the device if possible.
    pub fn read_back(self) -> Result<Draft<'a>> {
        let path = self.dir.join(&draft_name(&self.name));
        let mut buffer = AlignedBuf::new(self.size.min(PIECE) as usize, LARGEST_BLOCK)?;
        let mut checksum_of = |direct| {
            let file = self.dir.vfs().open(&path, OpenMode { direct, ..OpenMode::READ })?;
            let align = if direct { CHECKSUMMED_SIZE as u64 } else { 1 };
            (0..self.size).step_by(PIECE as usize).try_fold(0, |checksum, offset| {
                let piece = &mut buffer[..(self.size - offset).min(PIECE) as usize];
                transfer::read_all(&*file, piece, offset, align)?;
                Ok(crc::extend(checksum, piece))
            })
        };
        let found = checksum_of(true)
            .or_else(|error| if is_refusal(&error) { checksum_of(false) } else { Err(error) });
        let error = match found.context("read a copy back", &path) {
            Ok(checksum) if checksum == self.checksum => return Ok(self),
            Ok(_) => {
                let message = "a copy does not read back as it was written; check that disk";
                Error::new(ErrorKind::Io, message).in_file(path)
            }
            Err(error) => error,
        };
        let _ = self.discard();
        Err(error)
    }

    /// Gives the file its real name.
    pub fn publish(self) -> Result<()> {
        self.dir.rename(&draft_name(&self.name), &self.name).inspect_err(|_| _ = self.discard())
    }

    pub fn discard(&self) -> Result<()> {
        self.dir.remove(&draft_name(&self.name))
    }
}

/// Puts a copy in the place of each of these segments that has another link, so that writing to it
/// changes no other log.
pub fn replace_linked(source: &Source, numbers: impl Iterator<Item = SegmentNo>) -> Result<()> {
    let dir = &source.files.dir;
    for number in numbers.filter(|number| dir.is_linked(&number.file_name())) {
        let draft = Draft::of_raw_segment(source, number, dir)?.read_back()?;
        source.close_files();
        draft.publish()?;
    }
    Ok(())
}
