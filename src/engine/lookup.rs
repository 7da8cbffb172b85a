//! Reading an open log at a position that a caller gave. A wrong position is never called damage.

use std::sync::Arc;

use crate::error::{Error, ErrorKind, Result};
use crate::flush::{Flusher, Purpose};
use crate::format::control::Control;
use crate::format::record::{Epoch, Tag};
use crate::lsn::Lsn;
use crate::progress::Progress;
use crate::read::{Bookmark, Followers, MOST_BYTES, Origin, Reader, Scanner, Shortcut, Span};
use crate::retention::Boundaries;
use crate::store::{Source, Store};

/// Records that start this close together are fetched together: the bytes between cost less than
/// another read.
const NEIGHBOURS: u64 = 32 << 10;

pub struct Lookup {
    pub progress: Arc<Progress>,
    pub source: Arc<Source>,
    pub origin: Origin,
    store: Arc<Store>,
    flusher: Arc<Flusher>,
    shortcut: Shortcut,
    epoch: Epoch,
}

impl Lookup {
    pub fn new(
        progress: &Arc<Progress>,
        (store, source): (&Arc<Store>, &Arc<Source>),
        flusher: &Arc<Flusher>,
    ) -> Lookup {
        let (segment_size, epoch) = (source.files.layout.segment_size, store.control().epoch);
        let followers = Arc::new(Followers::new(progress));
        Lookup {
            progress: progress.clone(),
            source: source.clone(),
            origin: Origin::Open { progress: progress.clone(), followers, segment_size },
            store: store.clone(),
            flusher: flusher.clone(),
            shortcut: Shortcut::new(progress, source, epoch),
            epoch,
        }
    }

    pub fn control(&self) -> Arc<Control> {
        self.store.control()
    }

    pub fn replay(&self) -> Result<Reader> {
        self.progress.check_open()?;
        Ok(self.reader(self.scanner(self.control().checkpoint)))
    }

    pub fn read_from(&self, lsn: Lsn) -> Result<Reader> {
        self.check_readable(lsn)?;
        let is_recent = self.shortcut.finds_header(lsn);
        let scanner = if is_recent { self.scanner(lsn) } else { self.scanner_at(lsn, false)? };
        Ok(self.reader(scanner).following())
    }

    pub fn starting_bookmark(&self, lsn: Lsn) -> Result<Bookmark> {
        self.scanner_at(lsn, true)?;
        self.flusher.flush_now(lsn)?;
        Ok(Bookmark::starting_at(self.control().history, self.epoch, lsn))
    }

    pub fn resume(&self, bookmark: &Bookmark) -> Result<Reader> {
        self.progress.check_open()?;
        bookmark.check_origin(self.control().history, self.epoch, self.progress.head())?;
        let (start, end) = (bookmark.start(), bookmark.end());
        if start == end {
            let scanner = self.scanner_at(start, true).map_err(|error| match error.kind() {
                ErrorKind::InvalidLsn => bookmark.diverged("no batch starts there"),
                _ => error,
            });
            return Ok(self.reader(scanner?).following());
        }
        self.check_readable(start)?;
        self.flusher.flush_now(end)?;
        let mut reader = self.reader(self.scanner(start)).following();
        reader.retrace(bookmark).map_err(|error| self.explain(start, error))?;
        Ok(reader)
    }

    pub fn read_at(&self, lsn: Lsn, data: &mut Vec<u8>) -> Result<Lsn> {
        self.check_readable(lsn)?;
        if let Some(end) = self.shortcut.read(lsn, data) {
            return Ok(end);
        }
        let end = self.read_record(lsn, data).map_err(|error| self.explain(lsn, error))?;
        if end.since(lsn) <= MOST_BYTES {
            self.flusher.note_slow_read(end);
        }
        Ok(end)
    }

    pub fn read_many(&self, lsns: &[Lsn], mut visit: impl FnMut(usize, &[u8])) -> Result<()> {
        self.progress.check_open()?;
        let mut order = Vec::new();
        order.try_reserve_exact(lsns.len()).map_err(|_| Error::out_of_memory(size_of_val(lsns)))?;
        order.extend(0..lsns.len());
        order.sort_unstable_by_key(|&index| (lsns[index], index));

        let (mut span, mut data, mut rest) = (Span::default(), Vec::new(), &order[..]);
        while let Some(&first) = rest.first() {
            let (start, mut last, mut count) = (lsns[first], lsns[first], 0);
            for lsn in rest.iter().map(|&index| lsns[index]) {
                if lsn.since(last) > NEIGHBOURS || lsn.since(start) > MOST_BYTES - NEIGHBOURS {
                    break;
                }
                (last, count) = (lsn, count + 1);
            }
            self.check_readable(start)?;
            if start < last && last < self.progress.head() {
                // The last record is taken to be no longer than twice the others.
                let guess = (2 * last.since(start) / (count as u64 - 1)).min(NEIGHBOURS);
                if self.shortcut.fetch(start..last.plus(guess), &mut span) {
                    self.flusher.note_slow_read(last);
                }
            }
            for &index in rest.split_off(..count).expect("counted") {
                match self.shortcut.find(lsns[index], &span) {
                    Some(payload) => visit(index, payload),
                    None => self.read_at(lsns[index], &mut data).map(|_| visit(index, &data))?,
                }
            }
        }
        Ok(())
    }

    fn read_record(&self, lsn: Lsn, data: &mut Vec<u8>) -> Result<Lsn> {
        let mut scanner = self.scanner(lsn);
        loop {
            let limit = self.write_out_at(scanner.position())?;
            if limit == scanner.position() {
                let message = "this is the end of the log, where no record starts yet";
                return Err(Error::new(ErrorKind::InvalidLsn, message).at(lsn));
            }
            let header = scanner.peek_claimed(limit)?;
            if header.tag != Tag::PADDING {
                scanner.load_into(&header, data).map_err(|stop| scanner.damage(stop))?;
                return Ok(header.end());
            }
            scanner.seek(header.end());
        }
    }

    /// A scanner at `lsn`, once that is known to be a boundary, of a batch if `whole_batches`.
    pub fn scanner_at(&self, lsn: Lsn, whole_batches: bool) -> Result<Scanner> {
        self.check_readable(lsn)?;
        let control = self.control();
        // These need no proof, and so no I/O.
        let is_known = lsn == self.progress.durable() || control.names(lsn);
        let end = if is_known { lsn } else { self.write_out_at(lsn)? };
        Scanner::at_boundary(&self.source, &control, (lsn, end), whole_batches)
            .map_err(|error| self.explain(lsn, error))
    }

    /// Sees that the files hold the batch at `lsn`, and gives how far they hold the log. At the end
    /// of the log it writes nothing, and gives that end.
    fn write_out_at(&self, lsn: Lsn) -> Result<Lsn> {
        let target = self.progress.target("read", lsn)?;
        if target == lsn {
            return Ok(lsn);
        }
        self.flusher.write_out(target, Purpose::Own).map(|()| self.progress.written())
    }

    fn scanner(&self, position: Lsn) -> Scanner {
        Scanner::new(self.source.clone(), self.epoch, position)
    }

    fn reader(&self, scanner: Scanner) -> Reader {
        Reader::new(scanner, self.progress.durable(), self.origin.clone(), self.control().history)
    }

    fn check_readable(&self, lsn: Lsn) -> Result<()> {
        self.progress.check_open()?;
        let first = self.progress.first();
        if lsn < first { Err(Error::trimmed(lsn, first)) } else { Ok(()) }
    }

    /// After a failure, what was written but not synced may be gone, through no fault of `lsn`.
    fn explain(&self, lsn: Lsn, error: Error) -> Error {
        let is_unsynced = (self.progress.durable()..self.progress.head()).contains(&lsn);
        let lost = self.progress.check_healthy().err().filter(|_| is_unsynced);
        self.origin.explain(lsn, lost.unwrap_or(error))
    }
}

impl Boundaries for Lookup {
    fn make_storable(&self, action: &str, lsn: Lsn) -> Result<()> {
        self.check_readable(lsn)?;
        self.flusher.flush_now(self.progress.target(action, lsn)?)?;
        self.scanner_at(lsn, true)?;
        self.flusher.settle()
    }
}
