//! What the log keeps: the checkpoint, slots, holds for copies in progress, and the mark.
//!
//! A stored position is always a verified batch boundary at or below the mark. Every change of an
//! open log's control file goes through [`Retention::update`], except the last one of a truncation.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::codec::Sealer;
use crate::custody::{Custody, FILES_PER_CHECK};
use crate::error::{Error, ErrorKind, Result};
use crate::format::control::{Control, MAX_NOTE};
use crate::format::features::Required;
use crate::format::segment::SegmentNo;
use crate::format::slots::{MAX_SLOT_NAME, MAX_SLOTS, SlotState};
use crate::lsn::Lsn;
use crate::progress::Progress;
use crate::runtime::{Event, event};
use crate::store::{self, Request, Source, Store, UpdateError, no_slot};

pub struct Retention {
    progress: Arc<Progress>,
    store: Arc<Store>,
    source: Arc<Source>,
    custody: Arc<Custody>,
    /// The oldest segment of each [`Hold`]: a backup's, a truncation's, or that of a mirror's write-back.
    holds: Arc<Mutex<Vec<SegmentNo>>>,
    /// Rung when segments may have come free.
    keeper_bell: Arc<Event>,
    sealer: Option<Arc<Sealer>>,
    /// That of the latest stamp. It is stored, so that times still rise once all stamps are trimmed.
    /// A stamp is noted before it is published, which orders this.
    latest_time: AtomicU64,
    /// How many checkpoints have been asked for. It orders nothing.
    checkpoints: AtomicU64,
}

/// The log's records, as far as storing a position in them goes.
pub trait Boundaries {
    /// Checks that `lsn` is a batch boundary, and has the log synced up to there.
    fn make_storable(&self, action: &str, lsn: Lsn) -> Result<()>;
}

/// Keeps the segments of one state of the log from being reused, until it is dropped.
pub struct Hold {
    holds: Arc<Mutex<Vec<SegmentNo>>>,
    keeper_bell: Arc<Event>,
    pub control: Arc<Control>,
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut holds = self.holds.lock();
        if let Some(index) = holds.iter().position(|&held| held == self.control.oldest()) {
            holds.swap_remove(index);
        }
        self.keeper_bell.notify();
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
            holds: Arc::default(),
            keeper_bell: keeper_bell.clone(),
            sealer,
            latest_time: store.control().features.latest_time.into(),
            checkpoints: AtomicU64::new(0),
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

    pub fn checkpoints(&self) -> u64 {
        self.checkpoints.load(Relaxed)
    }

    /// Changes the control file. The same write brings the mark up to date, and loses the slots that are due.
    pub fn update(&self, change: impl FnOnce(&mut Control) -> Result<()>) -> Result<()> {
        let mut lost = Vec::new();
        let change = |control: &mut Control| {
            self.progress.check_healthy()?;
            change(control)?;
            control.mark = control.mark.max(self.progress.synced());
            control.features.latest_time = self.latest_time();
            let (checkpoint, head) = (control.checkpoint, self.progress.head());
            for (name, slot) in &mut control.slots {
                if is_due_to_be_lost(slot, checkpoint, head) {
                    slot.is_lost = true;
                    lost.push(name.clone());
                }
            }
            Ok(())
        };
        let control = self.progress.guard(|| match self.store.update(change) {
            Ok(control) => Ok(Ok(control)),
            Err(UpdateError::Refused(error)) => Ok(Err(error)),
            Err(UpdateError::Failed(error)) => Err(error),
        })??;
        self.announce(&control);
        for slot in lost {
            let dir = self.store.dir.path.clone();
            let event =
                event!(WARN, dir = dir, slot = slot; "a slot has passed its limit, and is lost");
            self.progress.host.notifier.report(event);
            self.keeper_bell.notify();
        }
        Ok(())
    }

    /// The keeper's share: lets go of the slots that have passed their limit.
    pub fn lose_slots(&self) -> Result<()> {
        let (control, head) = (self.control(), self.progress.head());
        let is_due = |slot| is_due_to_be_lost(slot, control.checkpoint, head);
        if control.slots.values().any(is_due) { self.update(|_| Ok(())) } else { Ok(()) }
    }

    /// Whether another process could ask for something, and be heard.
    pub fn expects_requests(&self) -> bool {
        self.store.dir.is_held() && !self.control().slots.is_empty()
    }

    /// The keeper's share: removes the slots that another process has asked it to.
    pub fn answer_requests(&self) -> Result<()> {
        for name in self.control().slots.keys() {
            let request = Request::to_remove(&self.store.dir, name);
            if !request.is_made() {
                continue;
            }
            // Looked at again in the update, since the slot may be a new one of that name by now.
            self.update(|control| {
                request.is_made().then(|| control.slots.remove(name));
                Ok(())
            })?;
            // One that stays is tried again by whoever creates that slot.
            let _ = request.delete();
            let (dir, slot) = (self.store.dir.path.clone(), name.clone());
            let event = event!(WARN, dir = dir, slot = slot; "a slot was removed on request");
            self.progress.host.notifier.report(event);
        }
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

    /// What can be refused with no I/O.
    pub fn check_checkpoint(&self, note: &[u8]) -> Result<()> {
        if note.len() > MAX_NOTE {
            let message =
                format!("a checkpoint's note has {} bytes; keep it to {MAX_NOTE}", note.len());
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        self.progress.check_accepting()
    }

    pub fn checkpoint(&self, log: &impl Boundaries, lsn: Lsn, note: &[u8]) -> Result<()> {
        self.check_checkpoint(note)?;
        self.checkpoints.fetch_add(1, Relaxed);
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
        let current = |control: &Control| {
            let slot = control.slots.get(name).ok_or_else(|| no_slot(name))?;
            slot.held().ok_or_else(|| Error::new(ErrorKind::Trimmed, lost_slot(name)).at(slot.lsn))
        };
        self.advance(log, ("move a slot", lsn), current, |control| {
            control.slots.get_mut(name).expect("`current` has found it").lsn = lsn;
        })
    }

    pub fn limit_slot(&self, name: &str, limit: Option<u64>) -> Result<()> {
        self.progress.check_accepting()?;
        self.update(|control| {
            control.slots.get_mut(name).ok_or_else(|| no_slot(name))?.limit = limit;
            if limit.is_none() {
                return Ok(());
            }
            control.features.required = control.features.required | Required::SLOT_LIMITS;
            control.take_note_of_features();
            control.features.check_fit()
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
        // The keeper then looks out for requests.
        self.release(|control| {
            check_new_slot(control, name, lsn)?;
            Request::to_remove(&self.store.dir, name).delete()?;
            control.slots.insert(name.to_owned(), SlotState::at(lsn));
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

    pub fn hold(&self) -> Hold {
        // Read under the lock. Otherwise:
        //   backup: reads the control file's state
        //   keeper: sees a later checkpoint and no hold, and reuses the oldest segment
        //   backup: holds a segment that is gone
        let mut holds = self.holds.lock();
        let control = self.control();
        holds.push(control.oldest());
        Hold { holds: self.holds.clone(), keeper_bell: self.keeper_bell.clone(), control }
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
        // One that is past its limit holds only until the checkpoint passes it.
        let slots = control.slots.values().filter(|slot| !slot.is_past_limit(self.progress.head()));
        slots.filter_map(SlotState::held).chain(hold.map(|it| control.layout.start_of(it))).min()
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
        let held = control.slots.iter().filter_map(|(name, slot)| Some((name, slot.held()?)));
        let holding = held.filter(|(_, lsn)| control.layout.segment_of(*lsn) == control.oldest());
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

/// A slot at or past the checkpoint costs nothing, however far behind it is.
fn is_due_to_be_lost(slot: &SlotState, checkpoint: Lsn, head: Lsn) -> bool {
    !slot.is_lost && slot.lsn < checkpoint && slot.is_past_limit(head)
}

fn lost_slot(name: &str) -> String {
    format!(
        "the slot {name:?} has passed its limit and is lost; remove it, and start its reader again"
    )
}

fn check_new_slot(control: &Control, name: &str, lsn: Lsn) -> Result<()> {
    let (kind, message) = if name.is_empty() {
        (ErrorKind::InvalidOptions, "a slot's name is empty; give it one".to_owned())
    } else if name.len() > MAX_SLOT_NAME {
        let message = format!("a slot's name has {} bytes; keep it to {MAX_SLOT_NAME}", name.len());
        (ErrorKind::TooLarge, message)
    } else if control.slots.get(name).is_some_and(|slot| slot.is_lost) {
        (ErrorKind::AlreadyExists, lost_slot(name))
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
