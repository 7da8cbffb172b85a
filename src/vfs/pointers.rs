//! Lets a file system be chosen at run time, or be shared with the engine's own files.

use std::any::Any;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Blocks, File, Identity, OpenMode, Runtime, Vfs};

macro_rules! forward {
    ($pointer:ident) => {
        impl<V: Vfs + ?Sized> Vfs for $pointer<V> {
            fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn File>> {
                (**self).open(path, mode)
            }
            fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
                (**self).list(dir)
            }
            fn create_dir(&self, dir: &Path) -> io::Result<()> {
                (**self).create_dir(dir)
            }
            fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
                (**self).rename(from, to)
            }
            fn remove(&self, path: &Path) -> io::Result<()> {
                (**self).remove(path)
            }
            fn sync_dir(&self, dir: &Path) -> io::Result<()> {
                (**self).sync_dir(dir)
            }
            fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
                (**self).lock(path)
            }
            fn blocks(&self, path: &Path) -> io::Result<Blocks> {
                (**self).blocks(path)
            }
            fn absolute(&self, path: &Path) -> io::Result<PathBuf> {
                (**self).absolute(path)
            }
            fn open_dir(&self, dir: &Path) -> io::Result<Box<dyn Vfs>> {
                (**self).open_dir(dir)
            }
            fn identify(&self, path: &Path) -> io::Result<Identity> {
                (**self).identify(path)
            }
            fn runtime(&self) -> Runtime {
                (**self).runtime()
            }
        }
    };
}

forward!(Arc);
forward!(Box);
