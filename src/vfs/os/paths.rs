//! The real file system, by paths alone.

use std::any::Any;
use std::ffi::OsString;
use std::io;
use std::path::Path;

use super::at::At;
use super::family::CWD;
use super::handle::Handle;
use super::lock::{Lock, Sharing};
use super::system;
use crate::vfs::{Blocks, File, Identity, OpenMode, Vfs};

/// The operating system's file system: the default [`Vfs`].
#[derive(Clone, Copy, Debug, Default)]
pub struct OsVfs;

impl Vfs for OsVfs {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn File>> {
        At(CWD, path).open(mode)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        At(CWD, dir).list()
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        At(CWD, dir).create_dir()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        At(CWD, from).rename(At(CWD, to))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        At(CWD, path).remove()
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        At(CWD, dir).sync_dir(None)
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        Ok(Box::new(Lock::file(At(CWD, path), Sharing::Exclusive)?))
    }

    fn blocks(&self, path: &Path) -> io::Result<Blocks> {
        system::blocks(path)
    }

    fn open_dir(&self, dir: &Path) -> io::Result<Box<dyn Vfs>> {
        Handle::open(At(CWD, dir), dir)
    }

    fn identify(&self, path: &Path) -> io::Result<Identity> {
        At(CWD, path).identify()
    }
}
