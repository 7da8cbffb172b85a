//! Spares: files below the retained range, which wait to be reused or deleted. None is ever read.
//!
//! Deleting thousands of files takes seconds, so it has a task of its own. The keeper goes on taking
//! spares from the same queue meanwhile.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::format::segment::{Layout, SegmentNo};
use crate::progress::Progress;
use crate::runtime::{Baton, Errands, Host};
use crate::store::Segments;

/// How many times as long as a deletion took the remover rests after it.
const REST_FACTOR: u32 = 15;
/// Closing waits for a rest to end.
const LONGEST_REST: Duration = Duration::from_millis(100);

pub struct Spares {
    files: Arc<Segments>,
    stock: Mutex<Stock>,
    /// Held while a file that has left the queue is being deleted.
    removal: Baton<()>,
}

struct Stock {
    /// The oldest first.
    numbers: VecDeque<SegmentNo>,
    /// How many may stay.
    allowed: u64,
}

impl Stock {
    fn has_excess(&self) -> bool {
        self.numbers.len() as u64 > self.allowed
    }
}

/// The most segments to prepare ahead of need, and also the most spares to keep.
pub fn reserve(layout: &Layout) -> u64 {
    ((128 << 20) / layout.segment_size).clamp(1, 8)
}

impl Spares {
    pub fn new(host: &Host, files: &Arc<Segments>) -> Arc<Spares> {
        let stock = Mutex::new(Stock { numbers: VecDeque::new(), allowed: u64::MAX });
        Arc::new(Spares { files: files.clone(), stock, removal: Baton::new(host, ()) })
    }

    pub fn add(&self, numbers: impl Iterator<Item = SegmentNo>) {
        self.stock.lock().numbers.extend(numbers);
    }

    /// Takes the oldest out of the queue. With `None`, no spare takes up any space either.
    pub fn take(&self) -> Option<SegmentNo> {
        let pop = || self.stock.lock().numbers.pop_front();
        pop().or_else(|| {
            drop(self.removal.take());
            pop()
        })
    }

    pub fn put_back(&self, number: SegmentNo) {
        self.stock.lock().numbers.push_front(number);
    }

    /// Sets how many files `max_size` leaves room for, beside those in use.
    pub fn limit_to(&self, room: u64) {
        self.stock.lock().allowed = room.min(reserve(&self.files.layout));
    }

    /// Whether [`take`](Self::take) might have to wait.
    pub fn is_removing(&self) -> bool {
        self.removal.is_taken()
    }

    /// Deletes the oldest if there are too many, and tells whether it did. A file that cannot be
    /// deleted harms nothing, and stays a spare.
    pub fn remove_one(&self) -> bool {
        let _removal = self.removal.take();
        let mut stock = self.stock.lock();
        let Some(number) = stock.has_excess().then(|| stock.numbers.pop_front()).flatten() else {
            return false;
        };
        drop(stock);
        self.files.dir.remove(&number.file_name()).inspect_err(|_| self.put_back(number)).is_ok()
    }
}

/// Deletes the spares that are too many, in the background.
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

    pub fn remove_excess(&self) {
        // The job in progress may have had its last look, so one more can be needed, but not two.
        if self.spares.stock.lock().has_excess() && self.errands.pending() < 2 {
            let (progress, spares) = (self.progress.clone(), self.spares.clone());
            self.errands.post(move || remove_in_turns(&progress, &spares));
        }
    }

    pub fn is_removing(&self) -> bool {
        self.spares.is_removing()
    }

    /// Waits until it is done.
    pub fn close(&self) {
        self.errands.close().into_iter().for_each(|join| join());
    }
}

/// Deleting takes the file system's journal and the disk from commits. So while the log is being
/// appended to, each deletion is followed by a rest.
fn remove_in_turns(progress: &Progress, spares: &Spares) {
    let (scheduler, mut head) = (&progress.host.scheduler, progress.head());
    loop {
        let began = scheduler.now();
        let Ok(true) = progress.guard(|| Ok(spares.remove_one())) else { return };
        if std::mem::replace(&mut head, progress.head()) != head {
            let now = scheduler.now();
            scheduler.sleep_until(now + ((now - began) * REST_FACTOR).min(LONGEST_REST));
        }
    }
}
