//! A directory on some file system, with errors that name the operation and the path.

use std::any::Any;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{File, OpenMode, OsVfs, Vfs};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::wait::Scheduler;

/// A directory and the file system that it is on.
///
/// Any path converts into one on the real file system, so only users of another [`Vfs`] name this
/// type.
#[derive(Clone, Debug)]
pub struct Dir {
    pub(crate) vfs: Arc<dyn Vfs>,
    pub(crate) path: PathBuf,
}

impl<P: AsRef<Path>> From<P> for Dir {
    fn from(path: P) -> Dir {
        Dir::on(OsVfs, path)
    }
}

impl Dir {
    /// The directory `path` on `vfs`.
    pub fn on(vfs: impl Vfs, path: impl AsRef<Path>) -> Dir {
        Dir { vfs: Arc::new(vfs), path: path.as_ref().to_owned() }
    }

    /// The same directory by a path that still holds if the process changes its own.
    pub(crate) fn anchored(mut self) -> Result<Dir> {
        if self.path.as_os_str().is_empty() {
            let message = "the path is empty; name a directory for the log";
            return Err(Error::new(ErrorKind::InvalidOptions, message));
        }
        self.path = self.vfs.absolute(&self.path).context("resolve a path", &self.path)?;
        Ok(self)
    }

    /// Another directory on the same file system.
    pub(crate) fn sibling(&self, path: &Path) -> Dir {
        Dir { vfs: self.vfs.clone(), path: path.to_owned() }
    }

    pub(crate) fn scheduler(&self) -> Arc<dyn Scheduler> {
        self.vfs.runtime().0
    }

    pub(crate) fn join(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// `None` if the directory does not exist.
    pub(crate) fn list(&self) -> Result<Option<Vec<OsString>>> {
        match self.vfs.list(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) if error.kind() == io::ErrorKind::NotADirectory => {
                let action = "keep a log in a file; pass the path of a directory";
                Err(Error::io(action, error).in_file(&self.path))
            }
            listing => listing.map(Some).context("list a directory", &self.path),
        }
    }

    /// Makes the directory exist, durably, along with any missing parents.
    pub(crate) fn create(&self) -> Result<()> {
        let parent = self.path.parent().map(|path| self.sibling(path));
        let Some(parent) = parent.filter(|parent| !parent.path.as_os_str().is_empty()) else {
            return Ok(());
        };
        let exists =
            !matches!(self.vfs.list(&self.path), Err(e) if e.kind() == io::ErrorKind::NotFound);
        if !exists {
            parent.create()?;
            match self.vfs.create_dir(&self.path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                made => made.context("create a directory", &self.path)?,
            }
        }
        // One that exists may have been made by a process that was killed before this sync. In a
        // parent that cannot be synced, it was not.
        use io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
        match self.vfs.sync_dir(&parent.path) {
            Err(e)
                if exists
                    && matches!(
                        e.kind(),
                        PermissionDenied | ReadOnlyFilesystem | InvalidInput | Unsupported
                    ) =>
            {
                Ok(())
            }
            synced => synced.context("sync a directory", &parent.path),
        }
    }

    pub(crate) fn open(&self, name: &str, mode: OpenMode) -> Result<Box<dyn File>> {
        let path = self.join(name);
        self.vfs.open(&path, mode).context("open a file", &path)
    }

    pub(crate) fn rename(&self, from: &str, to: &str) -> Result<()> {
        let from = self.join(from);
        self.vfs.rename(&from, &self.join(to)).context("rename a file", &from)
    }

    /// Succeeds if the file is already gone.
    pub(crate) fn remove(&self, name: &str) -> Result<()> {
        let path = self.join(name);
        match self.vfs.remove(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.context("remove a file", &path),
        }
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.vfs.sync_dir(&self.path).context("sync a directory", &self.path)
    }

    pub(crate) fn lock(&self, name: &str) -> Result<Box<dyn Any + Send + Sync>> {
        let path = self.join(name);
        match self.vfs.lock(&path) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                let message = "the directory is in use, in this process or another; close the log there first";
                Err(Error::new(ErrorKind::Locked, message).in_file(&self.path))
            }
            lock => lock.context("take a lock", &path),
        }
    }
}
