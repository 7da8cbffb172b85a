//! The log's directory: its lock, its control file, and the life cycle of its segments.
//!
//! A file is used only after the control file names it, and reused only after the control file has
//! let go of it, in both cases durably. Nothing here knows what a record is.

mod control_file;
mod copy;
mod positions;
mod segments;
mod supply;

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use control_file::{ControlFile, DRAFT, UNFINISHED_COPY};
pub use control_file::{NAME as CONTROL, read_control};
pub use copy::Draft;
pub use positions::{Checkpoint, Slot, no_slot, remove_slot};
pub use segments::{DirectIo, Handle, Segments, read_header};
pub use supply::{Fill, Prepared, Supply};

use crate::error::{Context, Error, ErrorKind, Result};
use crate::format::control::Control;
use crate::format::segment::SegmentNo;
use crate::vfs::{Blocks, Dir, OpenMode};

pub const LOCK: &str = "lock";

/// The log's files in a directory. Any others are left alone.
#[derive(Default)]
pub struct Listing {
    pub has_control: bool,
    pub is_unfinished_copy: bool,
    pub segments: BTreeSet<SegmentNo>,
}

impl Listing {
    /// A directory that does not exist is empty.
    pub fn of(dir: &Dir) -> Result<Listing> {
        let names = dir.list()?.unwrap_or_default();
        Ok(Listing {
            has_control: names.iter().any(|name| name == CONTROL),
            is_unfinished_copy: names.iter().any(|name| name == UNFINISHED_COPY),
            segments: names.iter().filter_map(|name| SegmentNo::parse(name)).collect(),
        })
    }

    /// Whether there is a log. What is left of one is an error, and never a place for a new one.
    pub fn has_log(&self, dir: &Dir) -> Result<bool> {
        if self.has_control || self.segments.is_empty() && !self.is_unfinished_copy {
            return Ok(self.has_control);
        }
        if self.is_unfinished_copy {
            let message = "a backup or restore into this directory did not finish; run it again";
            return Err(Error::new(ErrorKind::NotFound, message).in_file(&dir.path));
        }
        let message = "there are segments but no control file; an archive opens only once it is \
                       restored, and a log that lost that file needs a backup or an archive";
        Err(Error::new(ErrorKind::Damaged, message).in_file(dir.join(CONTROL)))
    }

    pub fn expect_log(&self, dir: &Dir) -> Result<()> {
        if self.has_log(dir)? { Ok(()) } else { Err(no_log(dir)) }
    }
}

pub fn no_log(dir: &Dir) -> Error {
    Error::new(ErrorKind::NotFound, "there is no log here; check the path").in_file(&dir.path)
}

/// The sole right to change a directory.
pub struct Lock {
    pub dir: Dir,
    _held: Box<dyn Any + Send + Sync>,
}

impl Lock {
    pub fn take(dir: &Dir) -> Result<Lock> {
        Ok(Lock { _held: dir.lock(LOCK)?, dir: dir.clone() })
    }

    pub fn blocks(&self) -> Result<Blocks> {
        let path = self.dir.join(LOCK);
        self.dir.vfs.blocks(&path).context("find the block size", &path)
    }
}

/// A locked log directory, and the one way to change its control file.
pub struct Store {
    /// Held across I/O. An error once the store is closed, or a write has failed.
    file: Mutex<Result<ControlFile>>,
    /// Never held across I/O.
    current: Mutex<Arc<Control>>,
    lock: Mutex<Option<Lock>>,
}

/// Why an update did not happen.
#[derive(Debug)]
pub enum UpdateError {
    /// Nothing was written.
    Refused(Error),
    /// Either state may be found after a crash, so nothing more may be built on either.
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
        control_file::create(&lock.dir, DRAFT, control)
    }

    /// Marks the directory as an unfinished copy, durably.
    pub fn begin_copy(lock: &Lock) -> Result<()> {
        lock.dir.open(UNFINISHED_COPY, OpenMode::CREATE)?;
        lock.dir.sync()
    }

    /// Turns that marker into the control file, in one durable step.
    pub fn finish_copy(lock: &Lock, control: &Control) -> Result<()> {
        control_file::create(&lock.dir, UNFINISHED_COPY, control)?;
        lock.dir.sync()
    }

    /// Changes nothing. What it reads may be in the page cache only, until it is confirmed.
    pub fn open(lock: Lock) -> Result<Store> {
        let (file, control) = ControlFile::open(&lock.dir)?;
        Ok(Store {
            file: Mutex::new(Ok(file)),
            current: Mutex::new(Arc::new(control)),
            lock: Mutex::new(Some(lock)),
        })
    }

    pub fn control(&self) -> Arc<Control> {
        self.current.lock().clone()
    }

    /// Makes what was read durable. That comes before any write to a segment: a truncation that is
    /// only in the page cache calls bytes dead that the disk's control file still vouches for.
    pub fn confirm(&self) -> Result<()> {
        self.file.lock().as_mut().map_err(|error| error.clone())?.confirm(&self.control())
    }

    /// Makes `change` durable in both copies, and only then visible.
    pub fn update(
        &self,
        change: impl FnOnce(&mut Control) -> Result<()>,
    ) -> Result<Arc<Control>, UpdateError> {
        let mut guard = self.file.lock();
        let file = guard.as_mut().map_err(|error| UpdateError::Refused(error.clone()))?;
        let before = self.control();
        let mut after = Control::clone(&before);
        change(&mut after).map_err(UpdateError::Refused)?;
        if after == *before {
            return Ok(before);
        }
        if let Err(error) = file.write(&after) {
            *guard = Err(error.clone().into_poison());
            return Err(UpdateError::Failed(error));
        }
        let after = Arc::new(after);
        *self.current.lock() = after.clone();
        Ok(after)
    }

    #[cfg_attr(not(feature = "sim"), allow(dead_code, reason = "only a simulation asks"))]
    pub fn is_updating(&self) -> bool {
        self.file.is_locked()
    }

    /// Waits for an update in progress, refuses later ones, and unlocks the directory.
    pub fn close(&self) {
        *self.file.lock() = Err(Error::closed());
        *self.lock.lock() = None;
    }
}
