//! The sole right to change a directory.
//!
//! The directory itself is locked, since a lock file can be deleted. The file `lock` is locked too,
//! because some file systems cannot lock a directory, and release 0.1.0 checks only that file.

use std::any::Any;

use crate::error::{Error, ErrorKind, Result};
use crate::runtime::Process;
use crate::vfs::{Blocks, Dir};

pub const LOCK: &str = "lock";

type Token = Box<dyn Any + Send + Sync>;

pub struct Lock {
    /// The locked directory, held open where the file system allows. Every change goes through this
    /// value, so that none reaches another directory that has taken over the path.
    pub dir: Dir,
    process: Process,
    file: Token,
    file_id: Option<u128>,
    on_dir: Option<Token>,
}

impl Lock {
    pub fn take(dir: &Dir) -> Result<Lock> {
        let (process, dir) = (Process::current(), dir.held()?);
        let on_dir = dir.is_held().then(|| dir.lock(None)).transpose()?;
        dir.create_if_narrow(LOCK)?;
        let file = dir.lock(Some(LOCK))?;
        let file_id = dir.identify(LOCK).map(|file| file.id);
        Ok(Lock { dir, process, file, file_id, on_dir })
    }

    pub fn blocks(&self) -> Result<Blocks> {
        self.dir.blocks(LOCK)
    }

    pub fn is_on_dir(&self) -> bool {
        self.on_dir.is_some()
    }

    /// Creates and locks the lock file again if it has been deleted or replaced. Fails if another
    /// writer has locked the new file first.
    pub fn renew(&mut self) -> Result<()> {
        if self.file_id.is_none_or(|id| self.dir.check_named(id, LOCK, "the lock file").is_ok()) {
            return Ok(());
        }
        match self.dir.lock(Some(LOCK)) {
            Ok(file) => {
                (self.file, self.file_id) = (file, self.dir.identify(LOCK).map(|file| file.id));
                Ok(())
            }
            Err(error) if error.kind() == ErrorKind::Locked => {
                let error = Error::taken("the lock file", "replaced and locked by another writer");
                Err(error.in_file(self.dir.join(LOCK)))
            }
            // This error does not show that another writer has the lock. The next check tries
            // again.
            Err(_) => Ok(()),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.dir.let_go(self.process.is_current());
    }
}
