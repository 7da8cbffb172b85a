//! What the log keeps: the checkpoint, slots, and holds for copies in progress.
//!
//! A stored position is always a verified batch boundary at or below the mark.

use std::sync::Arc;

use super::Log;
use super::custody::FILES_PER_CHECK;
use crate::error::{Error, ErrorKind, Result};
use crate::format::control::{Control, MAX_NOTE, MAX_SLOT_NAME, MAX_SLOTS};
use crate::format::segment::SegmentNo;
use crate::lsn::Lsn;
use crate::store::{self, no_slot};

/// Keeps the segments of one state of the log from being reused, until it is dropped.
pub struct Hold<'a> {
    log: &'a Log,
    pub control: Arc<Control>,
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        let mut holds = self.log.holds.lock();
        if let Some(index) = holds.iter().position(|&held| held == self.control.oldest()) {
            holds.swap_remove(index);
        }
        self.log.keeper_bell.notify();
    }
}

impl Log {
    pub fn checkpoint(&self, lsn: Lsn, note: &[u8]) -> Result<()> {
        if note.len() > MAX_NOTE {
            let message =
                format!("a checkpoint's note has {} bytes; keep it to {MAX_NOTE}", note.len());
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        self.check_accepting()?;
        self.check_all_files(lsn, FILES_PER_CHECK)?;
        self.advance(
            "checkpoint",
            lsn,
            |control| Ok(control.checkpoint),
            |control| {
                control.checkpoint = lsn;
                control.note = note.to_vec();
            },
        )
    }

    pub fn advance_slot(&self, name: &str, lsn: Lsn) -> Result<()> {
        let current =
            |control: &Control| control.slots.get(name).copied().ok_or_else(|| no_slot(name));
        self.advance("move a slot", lsn, current, |control| {
            _ = control.slots.insert(name.to_owned(), lsn)
        })
    }

    /// Stores `lsn` with `store`, unless the `current` position is past it.
    fn advance(
        &self,
        action: &str,
        lsn: Lsn,
        current: impl Fn(&Control) -> Result<Lsn>,
        store: impl FnOnce(&mut Control),
    ) -> Result<()> {
        self.check_accepting()?;
        if lsn < current(&self.control())? {
            return Ok(());
        }
        let secured = self.secure(action, lsn);
        self.release(|control| {
            // Another call may have overtaken this one, and trimmed the log under its check.
            if lsn >= current(control)? {
                secured?;
                store(control);
            }
            Ok(())
        })
    }

    pub fn create_slot(&self, name: &str, lsn: Lsn) -> Result<()> {
        self.check_accepting()?;
        check_new_slot(&self.control(), name, lsn)?;
        self.secure("create a slot", lsn)?;
        self.update_control(|control| {
            check_new_slot(control, name, lsn)?;
            control.slots.insert(name.to_owned(), lsn);
            Ok(())
        })
    }

    pub fn remove_slot(&self, name: &str) -> Result<()> {
        self.check_accepting()?;
        self.release(|control| store::remove_slot(control, name))
    }

    /// A change of the control file that may let segments go.
    fn release(&self, change: impl FnOnce(&mut Control) -> Result<()>) -> Result<()> {
        self.update_control(change).inspect(|()| self.keeper_bell.notify())
    }

    /// Checks that `lsn` is a batch boundary, and puts the log behind a barrier up to there.
    fn secure(&self, action: &str, lsn: Lsn) -> Result<()> {
        self.check_retained(lsn)?;
        self.flush_now(self.target(action, lsn)?)?;
        self.scanner_at(lsn, true)?;
        self.raise_barrier()
    }

    pub fn hold(&self) -> Hold<'_> {
        let mut holds = self.holds.lock();
        let control = self.control();
        holds.push(control.oldest());
        Hold { log: self, control }
    }

    /// The oldest segment that must not be reused. A later hold starts at or after `control`'s.
    pub(super) fn oldest_needed(&self, control: &Control) -> SegmentNo {
        self.holds.lock().iter().copied().fold(control.oldest(), SegmentNo::min)
    }

    /// Names the slots, or the backup, that keep a full log from reusing its oldest segment.
    pub(super) fn blame_slots(&self, error: Error) -> Error {
        let control = self.control();
        let holding = control
            .slots
            .iter()
            .filter(|(_, lsn)| control.layout.segment_of(**lsn) == control.oldest());
        let names: Vec<String> = holding.map(|(name, lsn)| format!("{name:?} at {lsn}")).collect();
        if error.kind() != ErrorKind::Full {
            return error;
        }
        if self.oldest_needed(&control) < control.oldest() {
            return error.with_advice("wait for the backup in progress, which holds it back");
        }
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
        return Err(Error::trimmed(lsn, Some(control.first())));
    } else {
        return Ok(());
    };
    Err(Error::new(kind, message))
}
