//! An open directory, through which its paths keep their meaning when it is moved or replaced.

use std::any::Any;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::{fs, io};

use parking_lot::Mutex;

use super::at::{At, patiently};
use super::family::{self, CWD};
use super::lock::{Lock, Sharing};
use super::system;
use crate::vfs::{Blocks, File, Identity, OpenMode, Vfs};

#[derive(Debug)]
pub struct Handle {
    dir: Arc<fs::File>,
    path: PathBuf,
    /// The lock on the directory itself, while there is one.
    lock: Mutex<Weak<Lock>>,
}

impl Handle {
    pub(super) fn open(at: At<'_>, path: &Path) -> io::Result<Box<dyn Vfs>> {
        let dir = Arc::new(patiently(|| family::hold_dir(at.0, at.1))?);
        Ok(Box::new(Handle { dir, path: path.to_owned(), lock: Mutex::default() }))
    }

    fn at<'a>(&'a self, path: &'a Path) -> At<'a> {
        let within = |rest| family::within(&self.dir, path, rest);
        let (base, path) = path.strip_prefix(&self.path).map_or((CWD, path), within);
        At(base, path)
    }
}

impl Vfs for Handle {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn File>> {
        self.at(path).open(mode)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        self.at(dir).list()
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        self.at(dir).create_dir()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.at(from).rename(self.at(to))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.at(path).remove()
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.at(dir).sync_dir((dir == self.path).then_some(&self.dir))
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        let mut own = self.lock.lock();
        let (at, is_locked) = (self.at(path), own.strong_count() > 0);
        if path != self.path {
            // Logs cloned with hard links share one lock file, so each takes a shared lock on it.
            // The lock on each directory keeps out a second writer, and the shared lock still keeps
            // out a writer that locks only the file.
            let is_shared = is_locked && at.identify().is_ok_and(|file| file.is_linked);
            let sharing = if is_shared { Sharing::Shared } else { Sharing::Exclusive };
            return Ok(Box::new(Lock::file(at, sharing)?));
        }
        if is_locked {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let lock = Lock::dir(&self.dir)?.map(Arc::new);
        *own = lock.as_ref().map_or_else(Weak::new, Arc::downgrade);
        Ok(Box::new(lock))
    }

    fn blocks(&self, path: &Path) -> io::Result<Blocks> {
        system::blocks(path)
    }

    fn open_dir(&self, dir: &Path) -> io::Result<Box<dyn Vfs>> {
        Handle::open(self.at(dir), dir)
    }

    fn identify(&self, path: &Path) -> io::Result<Identity> {
        if path == self.path { family::identify_open(&self.dir) } else { self.at(path).identify() }
    }
}
