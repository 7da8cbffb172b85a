//! A locked log directory, and the one way to change its control file.
//!
//! A change is visible only once it is durable in both copies.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;

use super::control_file::{self, ControlFile, DRAFT, NAME as CONTROL, UNFINISHED_COPY};
use super::lock::Lock;
use crate::error::{Error, Result};
use crate::format::control::Control;
use crate::runtime::{Baton, Host, Process};
use crate::vfs::{Dir, OpenMode};

pub struct Store {
    pub dir: Dir,
    process: Process,
    /// An error once the store is closed, or a write has failed.
    file: Baton<Result<ControlFile>>,
    /// The control file's id. `None` while the file is being replaced, or if it has no known id.
    file_id: Mutex<Option<u128>>,
    current: Mutex<Arc<Control>>,
    /// The state at open. A forked child falls back on it if the fork left `current` locked.
    opened: Arc<Control>,
    lock: Baton<Option<Lock>>,
    times_shrunk: AtomicU64,
}

/// Why an update did not happen.
#[derive(Debug)]
pub enum UpdateError {
    /// Nothing was written.
    Refused(Error),
    /// A crash may now leave the old state or the new, so the log must not go on from either.
    Failed(Error),
}

impl From<UpdateError> for Error {
    fn from(error: UpdateError) -> Error {
        let (UpdateError::Refused(error) | UpdateError::Failed(error)) = error;
        error
    }
}

impl Store {
    /// Writes a new log's control file. It appears whole or not at all.
    pub fn create(lock: &Lock, control: &Control) -> Result<()> {
        // A draft left by a crash may be linked into another directory, which must not be changed.
        if lock.dir.is_unfit_for_reuse(DRAFT) {
            lock.dir.remove(DRAFT)?;
        }
        control_file::write_draft(&lock.dir, DRAFT, control)?;
        lock.dir.rename(DRAFT, CONTROL)
    }

    /// Marks the directory as an unfinished copy, durably.
    pub fn begin_copy(lock: &Lock) -> Result<()> {
        lock.dir.open(UNFINISHED_COPY, OpenMode::CREATE)?;
        lock.dir.sync()
    }

    /// Turns that marker into the control file, in one durable step.
    pub fn finish_copy(lock: &Lock, control: &Control) -> Result<()> {
        control_file::write_draft(&lock.dir, UNFINISHED_COPY, control)?;
        lock.dir.rename(UNFINISHED_COPY, CONTROL)?;
        lock.dir.sync()
    }

    /// Reads the control file and changes nothing. The state that was read may be in the page cache
    /// only, until [`confirm`](Self::confirm) is called.
    pub fn open(host: &Host, lock: Lock) -> Result<Store> {
        let (file, control) = ControlFile::open(&lock.dir)?;
        let opened = Arc::new(control);
        Ok(Store {
            dir: lock.dir.clone(),
            process: host.process,
            file_id: Mutex::new(file.id()),
            file: Baton::new(host, Ok(file)),
            current: Mutex::new(opened.clone()),
            opened,
            lock: Baton::new(host, Some(lock)),
            times_shrunk: AtomicU64::new(0),
        })
    }

    pub fn control(&self) -> Arc<Control> {
        if self.process.is_current() {
            return self.current.lock().clone();
        }
        self.current.try_lock().as_deref().unwrap_or(&self.opened).clone()
    }

    /// Fails if someone has moved, deleted or replaced the directory or the control file, has
    /// overwritten that file, or has taken the lock. A check that would have to wait is skipped.
    pub fn check(&self) -> Result<()> {
        self.check_names()?;
        match self.file.try_take().as_deref_mut() {
            Some(Ok(file)) => file.check_unchanged(&self.control()),
            _ => Ok(()),
        }
    }

    fn check_names(&self) -> Result<()> {
        self.process.check()?;
        self.dir.check_in_place()?;
        let id = *self.file_id.lock();
        let named = id.map_or(Ok(()), |id| self.dir.check_named(id, CONTROL, "the control file"));
        // The answer counts only if the id is still the log's. Otherwise:
        //   checker: reads the id
        //   updater: replaces a control file that has gained a link
        //   checker: finds another file under the name, and stops the log
        if *self.file_id.lock() == id {
            named?;
        }
        self.lock.try_take().map_or(Ok(()), |mut lock| lock.as_mut().map_or(Ok(()), Lock::renew))
    }

    /// Makes the state that was read durable, in a control file that has no other link.
    ///
    /// Call this before any write to a segment. If a truncation is only in the page cache, the log
    /// would overwrite records that the control file on disk still counts as durable.
    pub fn confirm(&self) -> Result<()> {
        self.check()?;
        let (mut file, control) = (self.file.take(), self.control());
        if file.as_ref().is_ok_and(ControlFile::needs_replacing) {
            self.replace(&mut file)?;
        }
        file.as_mut().map_err(|error| error.clone())?.confirm(&control)
    }

    /// Puts a new control file with the same state in the place of `file`, durably.
    fn replace(&self, file: &mut Result<ControlFile>) -> Result<(), UpdateError> {
        let drafted = self.dir.remove(DRAFT).and_then(|()| {
            control_file::write_draft(&self.dir, DRAFT, &*self.control())
                .inspect_err(|_| _ = self.dir.remove(DRAFT))
        });
        drafted.map_err(UpdateError::Refused)?;
        // Closed first, since nothing is renamed onto an open file.
        (*self.file_id.lock(), *file) = (None, Err(Error::closed()));
        let renamed = self.dir.rename(DRAFT, CONTROL).and_then(|()| self.dir.sync());
        let (new, _) =
            renamed.and_then(|()| ControlFile::<Control>::open(&self.dir)).map_err(|error| {
                *file = Err(error.clone().into_poison());
                UpdateError::Failed(error)
            })?;
        (*self.file_id.lock(), *file) = (new.id(), Ok(new));
        Ok(())
    }

    /// Makes `change` durable in both copies, and only then visible.
    pub fn update(
        &self,
        change: impl FnOnce(&mut Control) -> Result<()>,
    ) -> Result<Arc<Control>, UpdateError> {
        let mut guard = self.file.take();
        guard.as_ref().map_err(|error| UpdateError::Refused(error.clone()))?;
        let before = self.control();
        let mut after = Control::clone(&before);
        change(&mut after).map_err(UpdateError::Refused)?;
        if after == *before {
            return Ok(before);
        }
        if let Err(error) = self.write(&mut guard, &before, &after) {
            *guard = Err(error.clone().into_poison());
            return Err(UpdateError::Failed(error));
        }
        let after = Arc::new(after);
        *self.current.lock() = after.clone();
        self.times_shrunk.fetch_add((after.highest < before.highest).into(), SeqCst);
        Ok(after)
    }

    /// How often the highest segment has been lowered. It rises before the files past that may go.
    pub fn times_shrunk(&self) -> u64 {
        self.times_shrunk.load(SeqCst)
    }

    /// Makes a last change, which is never visible here, and gives up the lock without unlocking it.
    /// Whatever fails, the store is closed. No update may follow, since it would start from the old state.
    pub fn hand_over(&self, change: impl FnOnce(&mut Control) -> Result<()>) -> Result<Lock> {
        let (mut file, before) = (self.file.take(), self.control());
        let mut after = Control::clone(&before);
        let written = change(&mut after).and_then(|()| self.write(&mut file, &before, &after));
        *file = Err(Error::closed());
        let lock = self.lock.take().take();
        written.and_then(|()| lock.ok_or_else(Error::closed))
    }

    fn write(
        &self,
        file: &mut Result<ControlFile>,
        before: &Control,
        after: &Control,
    ) -> Result<()> {
        self.check_names()?;
        file.as_mut().map_or(Ok(()), |file| file.check_unchanged(before))?;
        // The file may have gained a link since the log was opened. If no replacement can be
        // drafted, say on a full disk, the linked file is written anyway: keeping this log going
        // comes first.
        if file.as_ref().is_ok_and(ControlFile::needs_replacing)
            && let Err(UpdateError::Failed(error)) = self.replace(file)
        {
            return Err(error);
        }
        file.as_mut().map_err(|error| error.clone())?.write(after)
    }

    pub fn is_updating(&self) -> bool {
        self.file.is_taken()
    }

    /// Waits for an update in progress, refuses later ones, and unlocks the directory.
    pub fn close(&self) {
        *self.file.take() = Err(Error::closed());
        *self.lock.take() = None;
    }

    /// For a forked child: closes its copies of the locks, so that the locks end when the parent
    /// does. This is done only for locks taken through a directory handle, because only for those
    /// does `Vfs` promise that dropping them in a child leaves the parent's in force.
    pub fn abandon(&self) {
        self.lock.if_at_rest(|lock| drop(lock.take_if(|lock| lock.is_on_dir())));
    }
}
