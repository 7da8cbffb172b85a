//! The calls on names, each relative to a directory: the working one, or one that is held open.

use std::ffi::OsString;
use std::path::Path;
use std::{fs, io, thread};

use super::family::{self, Base};
use super::file::OsFile;
use super::system::{self, PLATFORM};
use crate::vfs::{File, Identity, OpenMode, SyncKind};

/// Runs `call`, and on Windows retries it while another program briefly holds the file.
pub fn patiently<T>(call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    PLATFORM.patiently(thread::sleep, call)
}

/// A path, and the directory that it starts from.
#[derive(Clone, Copy)]
pub struct At<'a>(pub Base<'a>, pub &'a Path);

impl At<'_> {
    pub fn open(self, mode: OpenMode) -> io::Result<Box<dyn File>> {
        let file = patiently(|| system::open(self.0, self.1, mode))?;
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        Ok(Box::new(OsFile::new(file, mode)))
    }

    pub fn list(self) -> io::Result<Vec<OsString>> {
        family::list(self.0, self.1)
    }

    pub fn create_dir(self) -> io::Result<()> {
        family::create_dir(self.0, self.1)
    }

    pub fn rename(self, to: At<'_>) -> io::Result<()> {
        patiently(|| family::rename((self.0, self.1), (to.0, to.1)))
    }

    pub fn remove(self) -> io::Result<()> {
        let At(base, path) = self;
        let Some(aside) = PLATFORM.name_for_removal(path) else {
            return family::remove(base, path);
        };
        // The rename can need space. On a full disk, where a removal matters most, remove the file
        // under its own name.
        match self.rename(At(base, &aside)) {
            Err(error) if error.kind() == io::ErrorKind::StorageFull => {
                return family::remove(base, path);
            }
            renamed => renamed?,
        }
        patiently(|| family::remove(base, &aside))
            .inspect_err(|_| _ = family::rename((base, &aside), (base, path)))
    }

    /// `held` is the directory, if that is open already.
    pub fn sync_dir(self, held: Option<&fs::File>) -> io::Result<()> {
        family::with_dir(self.0, self.1, held, |dir| {
            PLATFORM.sync(SyncKind::Full, false, |call| system::sync(dir, call))
        })
    }

    pub fn identify(self) -> io::Result<Identity> {
        family::identify(self.0, self.1)
    }
}
