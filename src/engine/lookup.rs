//! Reading an open log at a position that a caller gave. A wrong position is never called damage.

use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;

use crate::codec::{Decoder, Frame};
use crate::error::{Error, ErrorKind, Result};
use crate::flush::{Flusher, Purpose};
use crate::format::control::Control;
use crate::format::record::Epoch;
use crate::lsn::Lsn;
use crate::progress::Progress;
use crate::read::{
    Bookmark, Followers, MOST_BYTES, Origin, Reader, Scanner, Shortcut, Span, TimePosition, Times,
    replace,
};
use crate::retention::Boundaries;
use crate::store::{Checkpoint, Source, Store};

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
    decoder: Decoder,
    /// The frame of the last `read_at`, whose neighbour is likely to be read next.
    recent: Mutex<Frame>,
}

impl Lookup {
    pub fn new(
        progress: &Arc<Progress>,
        (store, source): (&Arc<Store>, &Arc<Source>),
        (flusher, decoder): (&Arc<Flusher>, Decoder),
    ) -> Lookup {
        let (segment_size, epoch) = (source.files.layout.segment_size, store.control().epoch);
        let followers = Arc::new(Followers::new(progress));
        Lookup {
            progress: progress.clone(),
            source: source.clone(),
            origin: Origin::Open { progress: progress.clone(), followers, segment_size },
            store: store.clone(),
            flusher: flusher.clone(),
            shortcut: Shortcut::new(progress, source, epoch, &decoder),
            epoch,
            decoder,
            recent: Mutex::default(),
        }
    }

    pub fn control(&self) -> Arc<Control> {
        self.store.control()
    }

    pub fn checkpoint(&self) -> Checkpoint {
        let control = self.control();
        Checkpoint::new(control.checkpoint, self.decoder.note(&control).ok())
    }

    pub fn lsn_at(&self, time: SystemTime) -> Result<TimePosition> {
        loop {
            self.progress.check_open()?;
            let first = self.progress.first();
            self.flusher.write_out(self.progress.head(), Purpose::Own)?;
            let (source, kept) = (&self.source, first..self.progress.written());
            let found = Times { source, epoch: self.epoch, kept }.position_at(time);
            // A reused segment has no stamps to find, so even an answer counts only if none was.
            if self.origin.check_kept(first).is_ok() {
                return found;
            }
        }
    }

    pub fn replay(&self) -> Result<Reader> {
        self.progress.check_open()?;
        let start = self.control().checkpoint;
        Ok(self.reader(self.scanner(start), start))
    }

    pub fn read_from(&self, lsn: Lsn) -> Result<Reader> {
        self.check_readable(lsn)?;
        let is_recent = self.shortcut.finds_header(lsn);
        let scanner = if is_recent { self.scanner(lsn) } else { self.scanner_at(lsn, false)? };
        Ok(self.reader(scanner, lsn).following())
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
            return Ok(self.reader(scanner?, start).following());
        }
        self.check_readable(start)?;
        self.flusher.flush_now(end)?;
        let mut reader = self.reader(self.scanner(start), start).following();
        reader.retrace(bookmark).map_err(|error| self.explain(start, error))?;
        Ok(reader)
    }

    pub fn read_at(&self, lsn: Lsn, data: &mut Vec<u8>) -> Result<Lsn> {
        if !self.epoch.required.has_frames() {
            return self.read_with(lsn, data, &mut Frame::default());
        }
        let mut frame = std::mem::take(&mut *self.recent.lock());
        let read = self.read_with(lsn, data, &mut frame);
        if frame.is_small() {
            std::mem::swap(&mut *self.recent.lock(), &mut frame);
        }
        read
    }

    #[inline]
    fn read_with(&self, lsn: Lsn, data: &mut Vec<u8>, frame: &mut Frame) -> Result<Lsn> {
        self.check_readable(lsn)?;
        if let Some(end) = self.shortcut.read(lsn, data, frame) {
            return Ok(end);
        }
        let end = self.read_record(lsn, data, frame).map_err(|error| self.explain(lsn, error))?;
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
        let mut frame = Frame::default();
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
                if self
                    .shortcut
                    .fetch(self.shortcut.earliest_start(start)..last.plus(guess), &mut span)
                {
                    self.flusher.note_slow_read(last);
                }
            }
            for &index in rest.split_off(..count).expect("counted") {
                match self.shortcut.find(lsns[index], &span, &mut frame) {
                    Some(payload) => visit(index, payload),
                    None => self
                        .read_with(lsns[index], &mut data, &mut frame)
                        .map(|_| visit(index, &data))?,
                }
            }
        }
        Ok(())
    }

    fn read_record(&self, lsn: Lsn, data: &mut Vec<u8>, frame: &mut Frame) -> Result<Lsn> {
        let mut scanner = self.scanner(lsn).decoding(&self.decoder);
        loop {
            let limit = self.write_out_at(scanner.position())?;
            if limit == scanner.position() {
                let message = "this is the end of the log, where no record starts yet";
                return Err(Error::new(ErrorKind::InvalidLsn, message).at(lsn));
            }
            let header = scanner.peek_claimed(self.progress.first()..limit)?;
            if header.tag.is_frame() {
                scanner.load_frame(&header, header.end()).map_err(|stop| scanner.damage(stop))?;
                *frame = scanner.frame;
                let (record, end) = frame.record(lsn.max(header.lsn)).expect("its frame was found");
                return replace(data, record).map(|()| end);
            }
            if header.tag.is_data() {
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

    fn reader(&self, scanner: Scanner, start: Lsn) -> Reader {
        Reader::new(
            scanner.decoding(&self.decoder),
            start..self.progress.durable(),
            self.origin.clone(),
            self.control().history,
        )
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
