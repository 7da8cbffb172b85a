//! Spares: files below the retained range, which wait to be reused or deleted. No record in
//! them is ever read. With `erase_freed`, each is erased before either.
//!
//! Deleting thousands of files takes seconds, so it has a task of its own. The keeper goes on taking
//! spares from the same queue meanwhile.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use super::erase::{erase_from, open_to_erase};
use crate::error::{Error, Result};
use crate::format::segment::{Layout, SegmentNo};
use crate::lsn::Lsn;
use crate::progress::Progress;
use crate::runtime::{Baton, Errands, Host};
use crate::store::Segments;

/// How many times as long as a deletion took the remover rests after it.
const REST_FACTOR: u32 = 15;
/// Closing waits for a rest to end.
const LONGEST_REST: Duration = Duration::from_millis(100);

pub struct Spares {
    files: Arc<Segments>,
    erases: bool,
    stock: Mutex<Stock>,
    /// Held while a file that has left the queue is being deleted or erased.
    removal: Baton<()>,
    /// The first write or sync that failed while erasing.
    failure: OnceLock<Error>,
}

struct Stock {
    numbers: BTreeSet<SegmentNo>,
    /// The spares that have yet to be erased, whether or not they are in `numbers` just now.
    unerased: BTreeSet<SegmentNo>,
    /// How many may stay.
    allowed: u64,
    /// No file from here up has been a spare.
    in_use: SegmentNo,
}

impl Stock {
    fn has_excess(&self) -> bool {
        self.numbers.len() as u64 > self.allowed
    }
}

/// The most segments to prepare ahead of need, and also the most spares to keep.
pub fn most_spares(layout: &Layout) -> u64 {
    ((128 << 20) / layout.segment_size).clamp(1, 8)
}

impl Spares {
    pub fn new(host: &Host, files: &Arc<Segments>, erases: bool) -> Arc<Spares> {
        let (numbers, unerased) = Default::default();
        let stock =
            Mutex::new(Stock { numbers, unerased, allowed: u64::MAX, in_use: SegmentNo::FIRST });
        let (removal, failure) = (Baton::new(host, ()), OnceLock::new());
        Arc::new(Spares { files: files.clone(), erases, stock, removal, failure })
    }

    /// Adds files that lie below `in_use`, where those in use now begin.
    pub fn add(&self, numbers: impl Iterator<Item = SegmentNo>, in_use: SegmentNo) {
        let mut stock = self.stock.lock();
        stock.in_use = in_use;
        for number in numbers {
            stock.numbers.insert(number);
            stock.unerased.extend(self.erases.then_some(number));
        }
    }

    /// How many there are, and the first file that is in use.
    pub fn count(&self) -> (u64, SegmentNo) {
        let stock = self.stock.lock();
        (stock.numbers.len() as u64, stock.in_use)
    }

    /// Takes the oldest out of the queue, erased if it has to be. With `None`, no spare takes up any
    /// space either.
    pub fn take(&self) -> Result<Option<SegmentNo>> {
        let pop = || self.stock.lock().numbers.pop_first();
        let Some(number) = pop().or_else(|| {
            let _removal = self.removal.take();
            pop()
        }) else {
            return Ok(None);
        };
        self.erase(number).inspect_err(|_| self.put_back(number)).map(|()| Some(number))
    }

    pub fn put_back(&self, number: SegmentNo) {
        self.stock.lock().numbers.insert(number);
    }

    /// For a spare that has left the queue.
    fn erase(&self, number: SegmentNo) -> Result<()> {
        if self.stock.lock().unerased.contains(&number) {
            self.erase_from(number, self.files.layout.start_of(number))?;
            self.stock.lock().unerased.remove(&number);
        }
        Ok(())
    }

    fn erase_from(&self, number: SegmentNo, from: Lsn) -> Result<()> {
        let Some(handle) = open_to_erase(&self.files, number)? else { return Ok(()) };
        erase_from(&self.files, handle, from)
            .inspect_err(|error| _ = self.failure.set(error.clone()))
    }

    /// Gives the error that must poison the log, if erasing has met one. Any other may pass.
    pub fn check(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// With `erase_freed`, erases these segments from `end` on.
    pub fn erase_past(&self, end: Lsn, numbers: impl Iterator<Item = SegmentNo>) -> Result<()> {
        let erase = |number| self.erase_from(number, self.files.layout.start_of(number).max(end));
        numbers.filter(|_| self.erases).try_for_each(erase)
    }

    /// Sets how many files `max_size` leaves room for, beside those in use.
    pub fn limit_to(&self, room: u64) {
        self.stock.lock().allowed = room.min(most_spares(&self.files.layout));
    }

    /// Whether [`take`](Self::take) might have to wait.
    pub fn is_removing(&self) -> bool {
        self.removal.is_taken()
    }

    /// Deletes the oldest if there are too many, or else erases one, and tells whether it did. A file
    /// that cannot be deleted harms nothing, and stays a spare.
    pub fn tend_one(&self) -> Result<bool> {
        let _removal = self.removal.take();
        let mut stock = self.stock.lock();
        let (is_excess, Stock { numbers, unerased, .. }) = (stock.has_excess(), &mut *stock);
        let due = if is_excess { numbers.first() } else { numbers.intersection(unerased).next() };
        let Some(number) = due.copied().and_then(|number| numbers.take(&number)) else {
            return Ok(false);
        };
        drop(stock);
        self.erase(number).inspect_err(|_| self.put_back(number))?;
        let is_removed = is_excess && self.files.dir.remove(&number.file_name()).is_ok();
        if !is_removed {
            self.put_back(number);
        }
        Ok(is_removed || !is_excess)
    }

    /// Erases all that have yet to be. Nobody else is at work on them.
    fn erase_all(&self) -> Result<()> {
        let unerased = self.stock.lock().unerased.clone();
        unerased.into_iter().try_for_each(|number| self.erase(number))
    }
}

/// Deletes the spares that are too many, and erases the others, in the background.
#[derive(Clone)]
pub struct Remover {
    progress: Arc<Progress>,
    spares: Arc<Spares>,
    errands: Errands,
}

impl Remover {
    pub fn new(progress: &Arc<Progress>, spares: &Arc<Spares>) -> Remover {
        let errands =
            Errands::new(&progress.host.scheduler, |on, task| on.start("pagewal-remover", task));
        Remover { progress: progress.clone(), spares: spares.clone(), errands }
    }

    pub fn tend(&self) {
        let stock = self.spares.stock.lock();
        let has_work = stock.has_excess() || !stock.unerased.is_empty();
        drop(stock);
        // The job in progress may have had its last look, so one more can be needed, but not two.
        if has_work && self.errands.pending() < 2 {
            let (progress, spares) = (self.progress.clone(), self.spares.clone());
            self.errands.post(move || remove_in_turns(&progress, &spares));
        }
    }

    pub fn is_removing(&self) -> bool {
        self.spares.is_removing()
    }

    /// Waits until it is done. Fails if a spare cannot be erased.
    pub fn close(&self) -> Result<()> {
        self.errands.close().into_iter().for_each(|join| join());
        guarded(&self.progress, &self.spares, Spares::erase_all)
    }
}

/// Does `work` unless the log has failed. Of its errors, only those that must poison the log do.
fn guarded<T>(progress: &Progress, spares: &Spares, work: fn(&Spares) -> Result<T>) -> Result<T> {
    progress.guard(|| {
        let done = work(spares);
        spares.check().map(|()| done)
    })?
}

/// Deleting takes the file system's journal and the disk from commits. So while the log is being
/// appended to, each deletion is followed by a rest.
fn remove_in_turns(progress: &Progress, spares: &Spares) {
    let (scheduler, mut head) = (&progress.host.scheduler, progress.head());
    loop {
        let began = scheduler.now();
        // A file that cannot be opened is tried again later, and last by the close.
        let Ok(true) = guarded(progress, spares, Spares::tend_one) else { return };
        if std::mem::replace(&mut head, progress.head()) != head {
            let now = scheduler.now();
            scheduler.sleep_until(now + ((now - began) * REST_FACTOR).min(LONGEST_REST));
        }
    }
}
