//! Reading an open log at a position that a caller gave. A wrong position is never called damage.

use super::Log;
use crate::error::{Error, ErrorKind, Result};
use crate::format::record::Tag;
use crate::lsn::Lsn;
use crate::read::{Bookmark, Reader, Scanner};

impl Log {
    pub fn replay(&self) -> Result<Reader> {
        self.watch.check_open()?;
        Ok(self.reader(self.scanner(self.control().checkpoint), false))
    }

    /// A reader that follows the durable end from a boundary, of a batch if `whole_batches`.
    pub fn read_from(&self, lsn: Lsn, whole_batches: bool) -> Result<Reader> {
        self.check_retained(lsn)?;
        Ok(self.reader(self.scanner_at(lsn, whole_batches)?, true))
    }

    pub fn starting_bookmark(&self, lsn: Lsn) -> Result<Bookmark> {
        self.check_retained(lsn)?;
        self.scanner_at(lsn, true)?;
        self.flush_now(lsn)?;
        Ok(Bookmark::starting_at(self.control().history, self.epoch, lsn))
    }

    pub fn resume(&self, bookmark: &Bookmark) -> Result<Reader> {
        self.watch.check_open()?;
        bookmark.check_origin(self.control().history, self.epoch, self.head())?;
        let (start, end) = (bookmark.start(), bookmark.end());
        self.check_retained(start)?;
        if start == end {
            return self.read_from(start, true).map_err(|error| match error.kind() {
                ErrorKind::InvalidLsn => bookmark.diverged("no batch starts there"),
                _ => error,
            });
        }
        self.flush_now(end)?;
        let mut reader = self.reader(self.scanner(start), true);
        reader.retrace(bookmark).map_err(|error| self.explain(start, error))?;
        Ok(reader)
    }

    fn reader(&self, scanner: Scanner, follows: bool) -> Reader {
        Reader::of_open_log((scanner, self.control().history), self.watch.clone(), follows)
    }

    pub fn read_at(&self, lsn: Lsn, data: &mut Vec<u8>) -> Result<Lsn> {
        self.check_retained(lsn)?;
        self.read_record(lsn, data).map_err(|error| self.explain(lsn, error))
    }

    fn read_record(&self, lsn: Lsn, data: &mut Vec<u8>) -> Result<Lsn> {
        let mut scanner = self.scanner(lsn);
        loop {
            let target = self.target("read", scanner.position())?;
            if target == scanner.position() {
                let message = "this is the end of the log, where no record starts yet";
                return Err(Error::new(ErrorKind::InvalidLsn, message).at(lsn));
            }
            self.write_out(target)?;
            let limit = self.written.get();
            let header = scanner.peek_claimed(limit)?;
            if header.tag == Tag::PADDING {
                scanner.seek(header.end());
                continue;
            }
            scanner.load(&header, header.end()).map_err(|stop| scanner.damage(stop))?;
            let payload = scanner.payload(&header);
            let growth = payload.len().saturating_sub(data.len());
            data.try_reserve(growth).map_err(|_| Error::out_of_memory(payload.len()))?;
            data.clear();
            data.extend_from_slice(payload);
            return Ok(header.end());
        }
    }

    fn scanner(&self, position: Lsn) -> Scanner {
        Scanner::new(self.segments.clone(), self.epoch, position)
    }

    /// A scanner at `lsn`, once that is known to be a boundary.
    pub(super) fn scanner_at(&self, lsn: Lsn, whole_batches: bool) -> Result<Scanner> {
        let mut scanner = self.scanner(lsn);
        let target = self.target("read", lsn)?;
        if target > lsn && lsn != self.watch.end.get() && !self.control().names(lsn) {
            self.write_out(target)?;
            let checked = scanner.expect_boundary(self.written.get(), whole_batches);
            checked.map_err(|error| self.explain(lsn, error))?;
        }
        Ok(scanner)
    }

    pub(super) fn check_retained(&self, lsn: Lsn) -> Result<()> {
        self.watch.check_open()?;
        let first = self.control().first();
        if lsn < first { Err(Error::trimmed(lsn, Some(first))) } else { Ok(()) }
    }

    /// A failed read is its position's own fault only if the log still vouches for the bytes there.
    fn explain(&self, lsn: Lsn, error: Error) -> Error {
        let is_unsynced = (self.watch.end.get()..self.head()).contains(&lsn);
        let lost = self.watch.check_healthy().err().filter(|_| is_unsynced);
        self.check_retained(lsn).err().or(lost).unwrap_or(error)
    }
}
