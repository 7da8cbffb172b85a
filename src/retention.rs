//! What the log keeps: the checkpoint, slots, holds for copies in progress, and the mark.
//!
//! A stored position is always a verified batch boundary at or below the mark. Every change of an
//! open log's control file goes through [`Retention::update`].

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::codec::Sealer;
use crate::custody::{Custody, FILES_PER_CHECK};
use crate::error::{Error, ErrorKind, Result};
use crate::format::control::{Control, MAX_NOTE, MAX_SLOT_NAME, MAX_SLOTS};
use crate::format::segment::SegmentNo;
use crate::lsn::Lsn;
use crate::progress::Progress;
use crate::runtime::Event;
use crate::store::{self, Source, Store, UpdateError, no_slot};

pub struct Retention {
    progress: Arc<Progress>,
    store: Arc<Store>,
    source: Arc<Source>,
    custody: Arc<Custody>,
    /// The oldest segment of each copy in progress.
    holds: Mutex<Vec<SegmentNo>>,
    /// Rung when segments may have come free.
    keeper_bell: Arc<Event>,
    sealer: Option<Arc<Sealer>>,
    /// That of the latest stamp. It is stored, so that times still rise once all stamps are trimmed.
    /// A stamp is noted before it is published, which orders this.
    latest_time: AtomicU64,
}

/// The log's records, as far as storing a position in them goes.
pub trait Boundaries {
    /// Checks that `lsn` is a batch boundary, and has the log synced up to there.
    fn make_storable(&self, action: &str, lsn: Lsn) -> Result<()>;
}

/// Keeps the segments of one state of the log from being reused, until it is dropped.
pub struct Hold<'a> {
    retention: &'a Retention,
    pub control: Arc<Control>,
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        let mut holds = self.retention.holds.lock();
        if let Some(index) = holds.iter().position(|&held| held == self.control.oldest()) {
            holds.swap_remove(index);
        }
        self.retention.keeper_bell.notify();
    }
}

impl Retention {
    pub fn new(
        progress: &Arc<Progress>,
        (store, source): (&Arc<Store>, &Arc<Source>),
        custody: &Arc<Custody>,
        keeper_bell: &Arc<Event>,
        sealer: Option<Arc<Sealer>>,
    ) -> Retention {
        Retention {
            progress: progress.clone(),
            store: store.clone(),
            source: source.clone(),
            custody: custody.clone(),
            holds: Mutex::default(),
            keeper_bell: keeper_bell.clone(),
            sealer,
            latest_time: store.control().features.latest_time.into(),
        }
    }

    pub fn latest_time(&self) -> u64 {
        self.latest_time.load(Relaxed)
    }

    pub fn note_time(&self, time: u64) {
        self.latest_time.store(time, Relaxed);
    }

    pub fn control(&self) -> Arc<Control> {
        self.store.control()
    }

    /// Whether an update would have to wait for another.
    pub fn is_updating(&self) -> bool {
        self.store.is_updating()
    }

    /// Changes the control file, and brings the mark up to date with the same write.
    pub fn update(&self, change: impl FnOnce(&mut Control) -> Result<()>) -> Result<()> {
        let change = |control: &mut Control| {
            self.progress.check_healthy()?;
            change(control)?;
            control.mark = control.mark.max(self.progress.synced());
            control.features.latest_time = self.latest_time();
            Ok(())
        };
        let control = self.progress.guard(|| match self.store.update(change) {
            Ok(control) => Ok(Ok(control)),
            Err(UpdateError::Refused(error)) => Ok(Err(error)),
            Err(UpdateError::Failed(error)) => Err(error),
        })??;
        self.announce(&control);
        Ok(())
    }

    /// Tells the other parts of a state that is durable. Whoever relies on that does it again, since
    /// the update may not have got this far:
    ///
    /// ```text
    /// first call:  stores a checkpoint
    /// second call: returns at once for an older one, appends, and asks for a segment
    /// keeper:      has not been told of the checkpoint, and answers `Full`
    /// ```
    fn announce(&self, control: &Control) {
        // Before the keeper can see that they are free, since an open file keeps its space.
        self.source.close_files_below(control.oldest());
        self.progress.raise_stored(control.first(), control.mark);
    }

    pub fn checkpoint(&self, log: &impl Boundaries, lsn: Lsn, note: &[u8]) -> Result<()> {
        if note.len() > MAX_NOTE {
            let message =
                format!("a checkpoint's note has {} bytes; keep it to {MAX_NOTE}", note.len());
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        self.progress.check_accepting()?;
        self.custody.check_all_files(lsn, FILES_PER_CHECK)?;
        let mut note = note.to_vec();
        let seal =
            self.sealer.as_ref().map_or(Ok(None), |sealer| sealer.seal_note(lsn, &mut note))?;
        let current = |control: &Control| Ok(control.checkpoint);
        self.advance(log, ("checkpoint", lsn), current, |control| {
            (control.checkpoint, control.note, control.features.note_seal) = (lsn, note, seal);
        })
    }

    pub fn advance_slot(&self, log: &impl Boundaries, name: &str, lsn: Lsn) -> Result<()> {
        let current =
            |control: &Control| control.slots.get(name).copied().ok_or_else(|| no_slot(name));
        self.advance(log, ("move a slot", lsn), current, |control| {
            _ = control.slots.insert(name.to_owned(), lsn)
        })
    }

    /// Stores `lsn` with `store`, unless the `current` position is past it.
    fn advance(
        &self,
        log: &impl Boundaries,
        (action, lsn): (&str, Lsn),
        current: impl Fn(&Control) -> Result<Lsn>,
        store: impl FnOnce(&mut Control),
    ) -> Result<()> {
        self.progress.check_accepting()?;
        let control = self.control();
        if lsn < current(&control)? {
            self.announce(&control);
            return Ok(());
        }
        let storable = log.make_storable(action, lsn);
        self.release(|control| {
            // Its error counts only now. Otherwise:
            //   this call:    finds `lsn` ahead of the current position
            //   another call: stores a later one, which trims the log past `lsn`
            //   this call:    fails as `Trimmed`, where an older position is to be ignored
            if lsn >= current(control)? {
                storable?;
                store(control);
            }
            Ok(())
        })
    }

    pub fn create_slot(&self, log: &impl Boundaries, name: &str, lsn: Lsn) -> Result<()> {
        self.progress.check_accepting()?;
        check_new_slot(&self.control(), name, lsn)?;
        log.make_storable("create a slot", lsn)?;
        self.update(|control| {
            check_new_slot(control, name, lsn)?;
            control.slots.insert(name.to_owned(), lsn);
            Ok(())
        })
    }

    pub fn remove_slot(&self, name: &str) -> Result<()> {
        self.progress.check_accepting()?;
        self.release(|control| store::remove_slot(control, name))
    }

    /// An update that may let segments go.
    fn release(&self, change: impl FnOnce(&mut Control) -> Result<()>) -> Result<()> {
        self.update(change).inspect(|()| self.keeper_bell.notify())
    }

    pub fn hold(&self) -> Hold<'_> {
        // Read under the lock. Otherwise:
        //   backup: reads the control file's state
        //   keeper: sees a later checkpoint and no hold, and reuses the oldest segment
        //   backup: holds a segment that is gone
        let mut holds = self.holds.lock();
        let control = self.control();
        holds.push(control.oldest());
        Hold { retention: self, control }
    }

    /// The oldest segment that must not be reused. Readers already know that those before it are gone.
    pub fn oldest_needed(&self) -> SegmentNo {
        let control = self.control();
        self.announce(&control);
        self.holds.lock().iter().copied().fold(control.oldest(), SegmentNo::min)
    }

    /// The lowest position that a slot or a backup keeps, whatever the checkpoint.
    pub fn lowest_held(&self) -> Option<Lsn> {
        let (control, hold) = (self.control(), self.holds.lock().iter().copied().min());
        control.slots.values().copied().chain(hold.map(|it| control.layout.start_of(it))).min()
    }

    /// Names the slots, or the backup, that keep a full log from reusing its oldest segment.
    pub fn explain_full(&self, error: Error) -> Error {
        if error.kind() != ErrorKind::Full {
            return error;
        }
        let control = self.control();
        if self.holds.lock().iter().any(|&held| held <= control.oldest()) {
            return error.with_advice("wait for the backup in progress, which holds it back");
        }
        let holding = control
            .slots
            .iter()
            .filter(|(_, lsn)| control.layout.segment_of(**lsn) == control.oldest());
        let names: Vec<String> = holding.map(|(name, lsn)| format!("{name:?} at {lsn}")).collect();
        if names.is_empty() {
            return error;
        }
        error.with_advice(&format!(
            "advance or remove the slot {}, which holds it back",
            names.join(" and ")
        ))
    }
}

fn check_new_slot(control: &Control, name: &str, lsn: Lsn) -> Result<()> {
    let (kind, message) = if name.is_empty() {
        (ErrorKind::InvalidOptions, "a slot's name is empty; give it one".to_owned())
    } else if name.len() > MAX_SLOT_NAME {
        let message = format!("a slot's name has {} bytes; keep it to {MAX_SLOT_NAME}", name.len());
        (ErrorKind::TooLarge, message)
    } else if control.slots.contains_key(name) {
        (
            ErrorKind::AlreadyExists,
            format!("there is a slot {name:?}; advance it, or use another name"),
        )
    } else if control.slots.len() == MAX_SLOTS {
        (ErrorKind::Full, format!("the log has its limit of {MAX_SLOTS} slots; remove one"))
    } else if lsn < control.first() {
        return Err(Error::trimmed(lsn, control.first()));
    } else {
        return Ok(());
    };
    Err(Error::new(kind, message))
}
