//! Reading an open log at a position that a caller gave. A wrong position is never called damage.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use crate::codec::{Decoder, Frame};
use crate::error::{Error, ErrorKind, Result};
use crate::flush::{Flusher, Purpose};
use crate::format::control::Control;
use crate::format::record::{Epoch, HEADER_BYTES};
use crate::lsn::Lsn;
use crate::progress::Progress;
use crate::read::{
    Bookmark, Followers, MOST_BYTES, Origin, Reader, Scanner, Shortcut, Span, TimePosition, Times,
    boundary_at_or_after, replace,
};
use crate::retention::Boundaries;
use crate::runtime::Proxy;
use crate::store::{Checkpoint, Source, Store};

/// Records that start this close together are fetched together: the bytes between cost less than
/// another read.
const NEIGHBOURS: u64 = 32 << 10;
/// Through the page cache another read costs little, and only so many bytes between are worth it.
const CACHED_GAP: u64 = 4 << 10;
const RING_NEIGHBOURS: u64 = 512;

/// A small read that takes longer than this has waited for the device.
const LONGEST_COPY: Duration = Duration::from_micros(30);
/// How far the page cache is then asked to read ahead. Each segment takes an open file.
const READ_AHEAD: u64 = 16 << 20;
const READ_AHEAD_SEGMENTS: u64 = 16;
const DENSE: u64 = 5;

pub struct Lookup {
    pub progress: Arc<Progress>,
    pub source: Arc<Source>,
    pub origin: Origin,
    store: Arc<Store>,
    flusher: Arc<Flusher>,
    pub shortcut: Shortcut,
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
        proxy: &Arc<Proxy>,
    ) -> Lookup {
        let (segment_size, epoch) = (source.files.layout.segment_size, store.control().epoch);
        let followers = Arc::new(Followers::new(progress));
        Lookup {
            progress: progress.clone(),
            source: source.clone(),
            origin: Origin::Open {
                progress: progress.clone(),
                followers,
                proxy: proxy.clone(),
                segment_size,
            },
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

    pub fn boundary_at_or_after(&self, lsn: Lsn) -> Result<Lsn> {
        loop {
            self.progress.check_open()?;
            let first = self.progress.first();
            let kept = first..self.write_out_at(lsn.max(first))?;
            let found = boundary_at_or_after((&self.source, self.epoch), kept, lsn);
            // It looks back from `lsn`, perhaps into a segment that has been reused meanwhile.
            if found.is_ok() || self.origin.check_kept(first).is_ok() {
                return found.map_err(|error| self.explain(lsn.max(first), error));
            }
        }
    }

    /// Fails unless the log could end at `end`, and be opened there. The caller holds its segments.
    pub fn check_cut(&self, end: Lsn) -> Result<()> {
        self.progress.check_accepting()?;
        self.scanner_at(end, true)?;
        loop {
            let times_shrunk = self.store.times_shrunk();
            let checked = self.source.check_tail(end, self.control().highest);
            // Otherwise the keeper has given prepared segments back meanwhile.
            if checked.is_ok() || self.store.times_shrunk() == times_shrunk {
                return checked.map(drop);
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
        let (mut frame, mut hinted, clock) =
            (Frame::default(), Lsn::ZERO, &self.progress.host.scheduler);
        // The least distance is a hint of the records' size.
        let distances = order.windows(2).map(|pair| lsns[pair[1]].since(lsns[pair[0]]));
        let near = distances
            .filter(|&it| it > 0)
            .fold(NEIGHBOURS, |least, it| least.min(it.saturating_add(CACHED_GAP)));
        while let Some(&first) = rest.first() {
            let is_cached = lsns[first] < self.source.files.cacheable_end();
            let (start, last, count) = neighbours(
                rest.iter().map(|&index| lsns[index]),
                if is_cached { near } else { NEIGHBOURS },
            );
            self.check_readable(start)?;
            let is_recent = self.progress.ring.holds(start);
            let began = (!is_recent && start >= hinted).then(|| clock.now());
            // From the ring, a record by itself costs less than the bytes between sparse ones.
            let is_sparse = last.since(start) > count as u64 * RING_NEIGHBOURS;
            if start < last && last < self.progress.head() && !(is_sparse && is_recent) {
                // The last record is taken to be no longer than twice the others.
                let guess = (2 * last.since(start) / (count as u64 - 1)).min(NEIGHBOURS);
                if self
                    .shortcut
                    .fetch(self.shortcut.earliest_start(start)..last.plus(guess), &mut span)
                {
                    self.flusher.note_slow_read(last);
                }
            }
            let mut size = 0;
            for &index in rest.split_off(..count).expect("counted") {
                let lsn = lsns[index];
                let record = match self.shortcut.find(lsn, &span, &mut frame) {
                    Some(record) => record,
                    None => self.read_with(lsn, &mut data, &mut frame).map(|_| &data)?,
                };
                size = record.len() as u64;
                visit(index, record);
            }
            let from_memory = LONGEST_COPY + Duration::from_nanos(last.since(start) / 4);
            // Where much of the log is wanted, the system reads ahead better by itself.
            let is_dense = || {
                rest.last()
                    .is_none_or(|&end| lsns[end].since(last) / DENSE < size * rest.len() as u64)
            };
            if began.is_some_and(|began| clock.now() - began > from_memory) && !is_dense() {
                hinted = self.read_ahead(rest.iter().map(|&index| lsns[index]), (size, near));
            }
        }
        Ok(())
    }

    /// Has the device work on many reads at once: those of the next records, which are taken to be of
    /// about `size`. Gives how far it got.
    fn read_ahead(&self, lsns: impl Iterator<Item = Lsn> + Clone, (size, near): (u64, u64)) -> Lsn {
        let head = self.progress.head();
        let mut lsns = lsns.take_while(move |&lsn| lsn < head);
        let (mut end, mut bytes) = (Lsn::ZERO, 0);
        let segments = READ_AHEAD_SEGMENTS * self.source.files.layout.segment_size;
        let limit = lsns.clone().next().map_or(end, |first| first.plus(segments));
        while bytes < READ_AHEAD && lsns.clone().next().is_some_and(|next| next < limit) {
            let (start, last, count) = neighbours(lsns.clone(), near);
            end = last.plus(HEADER_BYTES + size.min(MOST_BYTES));
            self.shortcut.will_read(self.shortcut.earliest_start(start)..end);
            bytes += end.since(start).max(self.source.files.block);
            lsns.nth(count - 1);
        }
        end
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
            start..self.progress.acknowledged(),
            self.origin.clone(),
            self.control().history,
        )
    }

    fn check_readable(&self, lsn: Lsn) -> Result<()> {
        self.progress.check_open()?;
        let first = self.progress.first();
        if lsn < first { Err(Error::trimmed(lsn, first)) } else { Ok(()) }
    }

    /// After a failure, what was written but not synced may be gone, through no fault of `lsn`. Under
    /// a weak method that includes what has been acknowledged.
    fn explain(&self, lsn: Lsn, error: Error) -> Error {
        let safe = self.progress.synced().min(self.progress.durable());
        let reached = error.lsn().map_or(lsn, |at| at.max(lsn));
        let is_unsynced = (safe..self.progress.head()).contains(&reached);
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

/// The first and the last of those at the start of `lsns` that are fetched together, and their number.
#[inline]
fn neighbours(mut lsns: impl Iterator<Item = Lsn>, near: u64) -> (Lsn, Lsn, usize) {
    let start = lsns.next().expect("there is one");
    let (mut last, mut count) = (start, 1);
    for lsn in lsns {
        if lsn.since(last) > near || lsn.since(start) > MOST_BYTES - NEIGHBOURS {
            break;
        }
        (last, count) = (lsn, count + 1);
    }
    (start, last, count)
}
